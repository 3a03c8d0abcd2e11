// The built-in variables and functions of device code.
#pragma once

#include <vector_types.h>

#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

namespace emulator {

struct CallSite {
  const char* file;
  int line;

  static CallSite here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

/// Returns whether any thread's `vote` was true.
bool wait_at_barrier(bool vote, CallSite site);
unsigned shuffle_xor(unsigned mask, unsigned value, int distance, CallSite site);

}  // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
inline void __syncthreads(emulator::CallSite site = emulator::CallSite::here()) {
  emulator::wait_at_barrier(false, site);
}

inline int __syncthreads_or(int vote, emulator::CallSite site = emulator::CallSite::here()) {
  return emulator::wait_at_barrier(vote != 0, site) ? 1 : 0;
}

inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance,
                                emulator::CallSite site = emulator::CallSite::here()) {
  return emulator::shuffle_xor(mask, value, distance, site);
}

// One thread runs at a time, so every write is seen at once.
inline void __threadfence() {}
inline void __threadfence_system() {}

inline std::uint64_t __umul64hi(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>(__uint128_t{a} * b >> 64);
}
inline void __stwb(uint4* address, uint4 value) { *address = value; }
inline double __dmul_rn(double a, double b) {
  const volatile double rounded = a * b;
  return rounded;
}
// NOLINTEND(bugprone-reserved-identifier)

inline unsigned atomicInc(unsigned* address, unsigned top) {
  return std::exchange(*address, *address >= top ? 0 : *address + 1);
}
inline unsigned atomicExch(unsigned* address, unsigned value) { return std::exchange(*address, value); }
inline unsigned long long atomicExch(unsigned long long* address, unsigned long long value) {
  return std::exchange(*address, value);
}

inline void sincospi(double x, double* sine, double* cosine) {
  *sine = static_cast<double>(std::sin(std::numbers::pi_v<long double> * x));
  *cosine = static_cast<double>(std::cos(std::numbers::pi_v<long double> * x));
}

inline void sincospif(float x, float* sine, float* cosine) {
  *sine = static_cast<float>(std::sin(std::numbers::pi * x));
  *cosine = static_cast<float>(std::cos(std::numbers::pi * x));
}
