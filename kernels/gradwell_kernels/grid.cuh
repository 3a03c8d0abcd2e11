// Grid-stride loops and related helpers. Every block has `block_threads` threads, and kernels work with any grid size.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// The first is for loops that seldom run twice, in kernels that are instantiated hundreds of times. The second is for
// long loop bodies that index an array, which must stay in registers.
#if defined(__CUDA_ARCH__)
#define GRADWELL_KEEP_ROLLED _Pragma("unroll 1")
#define GRADWELL_UNROLLED _Pragma("unroll")
#else
#define GRADWELL_KEEP_ROLLED
#define GRADWELL_UNROLLED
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
  /// How many groups of a kernel's blocks can be counted apart.
  static constexpr unsigned most_groups = 512;

  unsigned* arrivals;  ///< for each group, and then for the whole grid; 0 between kernels

  /// Every thread must call this exactly once. It returns true in the last block to arrive, which can then see all that
  /// the other blocks wrote before their calls.
  __device__ bool is_last_block() const { return is_last_of(most_groups, gridDim.x); }

  /// The same among the `blocks` blocks of one group.
  __device__ bool is_last_of(std::int64_t group, unsigned blocks) const {
    __threadfence();
    __syncthreads();
    if (blocks == 1) return true;
    // The count wraps to 0 with the last arrival.
    const bool last = threadIdx.x == 0 && atomicInc(arrivals + group, blocks - 1) == blocks - 1;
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
