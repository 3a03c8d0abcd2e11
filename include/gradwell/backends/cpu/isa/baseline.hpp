// 16-byte vectors: SSE2 on x86-64, and whatever the compiler makes of them elsewhere (NEON on Arm).
#pragma once

#include <cmath>

#include "gradwell/backends/cpu/isa/vector_types.hpp"

#if GRADWELL_X86
#include <emmintrin.h>
#endif

#define GRADWELL_TARGET

namespace gradwell::detail::cpu::baseline {

inline constexpr std::size_t vector_bytes = 16;
inline constexpr int vector_registers = GRADWELL_X86 ? 16 : 32;

template <class T>
using Vec = Vector<T, vector_bytes>;

template <class V>
GRADWELL_INLINE V multiply_add(V a, V b, V c) {
  return a * b + c;
}

template <class T>
GRADWELL_INLINE Vec<T> load_partial(const T* address, std::int64_t count) {
  Vec<T> v{};
  copy_few<vector_bytes, sizeof(T)>(&v, address, static_cast<std::size_t>(count) * sizeof(T));
  return v;
}

template <class T>
GRADWELL_INLINE Vec<T> load_flags(const std::uint8_t* address) {
  Vec<T> flags{};
  for (std::size_t i = 0; i < vector_bytes / sizeof(T); ++i) flags[i] = address[i];
  return flags;
}

template <class T>
GRADWELL_INLINE void store_partial(T* address, Vec<T> v, std::int64_t count) {
  copy_few<vector_bytes, sizeof(T)>(address, &v, static_cast<std::size_t>(count) * sizeof(T));
}

GRADWELL_INLINE Vec<float> zip_low(Vec<float> a, Vec<float> b) { return Vec<float>{a[0], b[0], a[1], b[1]}; }
GRADWELL_INLINE Vec<float> zip_high(Vec<float> a, Vec<float> b) { return Vec<float>{a[2], b[2], a[3], b[3]}; }
GRADWELL_INLINE Vec<double> zip_low(Vec<double> a, Vec<double> b) { return Vec<double>{a[0], b[0]}; }
GRADWELL_INLINE Vec<double> zip_high(Vec<double> a, Vec<double> b) { return Vec<double>{a[1], b[1]}; }

template <class T>
GRADWELL_INLINE Vec<T> load_pieces(const T* address, std::int64_t /*stride*/) {
  Vec<T> v;
  std::memcpy(&v, address, sizeof(v));
  return v;
}

#if GRADWELL_X86

GRADWELL_INLINE Vec<float> square_root(Vec<float> x) { return _mm_sqrt_ps(x); }
GRADWELL_INLINE Vec<double> square_root(Vec<double> x) { return _mm_sqrt_pd(x); }

template <class T>
GRADWELL_INLINE void store_streaming(T* address, Vec<T> v) {
  _mm_stream_si128(reinterpret_cast<__m128i*>(address), (__m128i)v);
}

GRADWELL_INLINE Vec<std::uint64_t> multiply_low_halves(Vec<std::uint64_t> a, Vec<std::uint64_t> b) {
  return (Vec<std::uint64_t>)_mm_mul_epu32((__m128i)a, (__m128i)b);
}

/// Non-temporal (streaming) stores are weakly ordered: call this fence before another thread may read them.
inline void finish_streaming() { _mm_sfence(); }

#else

template <class V>
GRADWELL_INLINE V square_root(V x) {
  for (std::size_t i = 0; i < sizeof(V) / sizeof(Lane<V>); ++i) x[i] = std::sqrt(x[i]);
  return x;
}

template <class T>
GRADWELL_INLINE void store_streaming(T* address, Vec<T> v) {
  std::memcpy(address, &v, sizeof(v));
}

GRADWELL_INLINE Vec<std::uint64_t> multiply_low_halves(Vec<std::uint64_t> a, Vec<std::uint64_t> b) {
  return (a & 0xFFFFFFFFU) * (b & 0xFFFFFFFFU);
}

inline void finish_streaming() {}

#endif

}  // namespace gradwell::detail::cpu::baseline

#undef GRADWELL_TARGET
