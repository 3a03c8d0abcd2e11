// How kernels spread over the grid. Every block has `block_threads` threads, and any number of blocks does the job.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// For loops that seldom run twice, in kernels that are built hundreds of times over.
#if defined(__CUDA_ARCH__)
#define GRADWELL_KEEP_ROLLED _Pragma("unroll 1")
#else
#define GRADWELL_KEEP_ROLLED
#endif

namespace gradwell::detail::cuda {

inline constexpr int block_threads = 256;
inline constexpr int warp_threads = 32;

/// Calls `body(i)` once for each i below `count`, over the whole grid.
template <class Body>
__device__ void for_each_index(std::int64_t count, const Body& body) {
  const std::int64_t stride = std::int64_t{gridDim.x} * block_threads;
  GRADWELL_KEEP_ROLLED
  for (std::int64_t i = std::int64_t{blockIdx.x} * block_threads + threadIdx.x; i < count; i += stride) body(i);
}

/// Finds the block that finishes last, so that a kernel needs no second launch to conclude.
struct FinishLine {
  unsigned* arrivals;  ///< 0 between kernels

  /// All threads call this, once. Where it is true, every other block has done all that it did before the call.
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

__host__ __device__ constexpr std::int64_t pieces_of(std::int64_t count, std::int64_t piece) {
  return (count + piece - 1) / piece;
}

}  // namespace gradwell::detail::cuda
