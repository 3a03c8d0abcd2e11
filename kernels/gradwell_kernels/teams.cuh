// A block split into teams of threads, each of which works along one line of a tensor and then pools its results.
//
// Neighbouring threads read neighbouring memory either way: along rows a team's members are neighbours, and down
// columns the teams are. Results never depend on the number of blocks, or on the order in which they run.
#pragma once

#include <cstdint>
#include <cstring>

#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

/// The value of the lane whose number differs from this one's by the bits of `distance`. The whole warp calls it.
template <class T>
__device__ T exchange_with_lane(T value, int distance) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  for (unsigned& word : words) word = __shfl_xor_sync(0xFFFFFFFFU, word, distance);
  memcpy(&value, words, sizeof(T));
  return value;
}

struct Teams {
  std::int64_t lines;
  int size;     ///< a power of two, up to a block
  int spacing;  ///< between a team's threads: 1, or the number of teams in a block

  __host__ __device__ int per_block() const { return block_threads / size; }
  __device__ int member() const { return static_cast<int>(threadIdx.x) / spacing % size; }

  /// Calls `body(line, is_real)`. Teams left over at the end get line 0 and false, since all must reach `combine`.
  template <class Body>
  __device__ void for_each_line(const Body& body) const {
    const int thread = static_cast<int>(threadIdx.x);
    const int team = spacing == 1 ? thread / size : thread % spacing;
    const std::int64_t stride = std::int64_t{gridDim.x} * per_block();
    for (std::int64_t first = std::int64_t{blockIdx.x} * per_block(); first < lines; first += stride) {
      const bool is_real = first + team < lines;
      body(is_real ? first + team : 0, is_real);
    }
  }

  /// Gives each member the whole team's values, folded by `Fold::combine`. The whole block calls it.
  template <class Fold, class T>
  __device__ T combine(T value) const {
    const int span = size * spacing;
    for (int distance = spacing; distance < span && distance < warp_threads; distance *= 2) {
      value = Fold::combine(value, exchange_with_lane(value, distance));
    }
    if (span <= warp_threads || size == 1) return value;

    __shared__ T of_thread[block_threads];
    const int thread = static_cast<int>(threadIdx.x);
    of_thread[thread] = value;
    __syncthreads();
    const int step = spacing > warp_threads ? spacing : warp_threads;
    const int first = thread - thread % span + thread % step;
    value = of_thread[first];
    for (int other = step; other < span; other += step) value = Fold::combine(value, of_thread[first + other]);
    __syncthreads();  // before the next call writes
    return value;
  }
};

}  // namespace gradwell::detail::cuda
