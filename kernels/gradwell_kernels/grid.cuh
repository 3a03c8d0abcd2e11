// Grid-stride loops and related helpers. Every block has `block_threads` threads, and kernels work with any grid size.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Disables unrolling, for loops that seldom run twice in kernels that are instantiated hundreds of times.
#if defined(__CUDA_ARCH__)
#define GRADWELL_KEEP_ROLLED _Pragma("unroll 1")
#else
#define GRADWELL_KEEP_ROLLED
#endif

namespace gradwell::detail::cuda {

inline constexpr int block_threads = 256;
inline constexpr int warp_threads = 32;

/// A grid-stride loop: calls `body(i)` once for each i below `count`.
template <class Body>
__device__ void for_each_index(std::int64_t count, const Body& body) {
  const std::int64_t stride = std::int64_t{gridDim.x} * block_threads;
  GRADWELL_KEEP_ROLLED
  for (std::int64_t i = std::int64_t{blockIdx.x} * block_threads + threadIdx.x; i < count; i += stride) body(i);
}

/// Detects the last block to finish, so that a kernel can do its final step without a second launch.
struct LastBlockCounter {
  unsigned* arrivals;  ///< 0 between kernels

  /// Every thread must call this exactly once. It returns true in the last block to arrive, which can then see all that
  /// the other blocks wrote before their calls.
  __device__ bool is_last_block() const {
    __threadfence();
    __syncthreads();
    if (gridDim.x == 1) return true;
    // The count wraps to 0 with the last arrival.
    const bool last = threadIdx.x == 0 && atomicInc(arrivals, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
    return __syncthreads_or(last) != 0;
  }
};

template <class T>
__host__ __device__ constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

__host__ __device__ constexpr std::int64_t ceil_div(std::int64_t count, std::int64_t piece) {
  return (count + piece - 1) / piece;
}

}  // namespace gradwell::detail::cuda
