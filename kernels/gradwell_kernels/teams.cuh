// Splits a block into "teams": groups of threads that together process and reduce one line of a tensor. A line is all
// the elements along one axis, with the other indices fixed.
//
// Accesses are coalesced in both directions: along rows a team's threads are adjacent, and down columns adjacent
// threads belong to adjacent teams. Results never depend on the grid size, or on the order in which blocks run.
#pragma once

#include <cstdint>
#include <cstring>

#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

/// A butterfly shuffle for any type: returns the value from lane (this lane ^ `distance`). The whole warp must call it.
template <class T>
__device__ T exchange_with_lane(T value, int distance) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  for (unsigned& word : words) word = __shfl_xor_sync(0xFFFFFFFFU, word, distance);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class T>
struct TwoSums {
  T terms;
  T products;

  __device__ static TwoSums combine(TwoSums a, TwoSums b) { return {a.terms + b.terms, a.products + b.products}; }
};

struct Teams {
  std::int64_t lines;
  int size;     ///< a power of two, up to a block
  int spacing;  ///< the stride between a team's threads: 1, or the number of teams in a block

  __host__ __device__ int per_block() const { return block_threads / size; }
  __device__ int member() const { return static_cast<int>(threadIdx.x) / spacing % size; }
  /// This thread's team, among those of its block.
  __device__ int team() const {
    const int thread = static_cast<int>(threadIdx.x);
    return spacing == 1 ? thread / size : thread % spacing;
  }

  /// Calls `body(line, in_bounds)` in a grid-stride loop. Surplus teams get line 0 and `in_bounds` false, since every
  /// thread must reach the barriers in `combine`.
  template <class Body>
  __device__ void for_each_line(const Body& body) const {
    const std::int64_t stride = std::int64_t{gridDim.x} * per_block();
    for (std::int64_t first = std::int64_t{blockIdx.x} * per_block(); first < lines; first += stride) {
      const bool in_bounds = first + team() < lines;
      body(in_bounds ? first + team() : 0, in_bounds);
    }
  }

  /// Reduces `value` over the team with `Fold::combine`, and returns the result to every member. All threads of the
  /// block must call it.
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
    __syncthreads();  // before the next call overwrites `of_thread`
    return value;
  }
};

}  // namespace gradwell::detail::cuda
