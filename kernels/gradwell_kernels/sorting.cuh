// A merge sort with no synchronization between threads. Each item computes its own rank: first by counting within a
// short run, and then, in each merge, by binary search in the other run.
#pragma once

#include <cstdint>

#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell_kernels/places.cuh"

namespace gradwell::detail::cuda {

/// Items are [outer, inner, length], so that each line is contiguous.
template <class T>
__global__ void __launch_bounds__(block_threads)
    make_keys_kernel(Ranked* items, const T* input, Places places, bool descending) {
  places.for_each([&](std::int64_t at, std::int64_t i, std::int64_t j, std::int64_t k) {
    items[(i * places.inner.divisor + k) * places.length.divisor + j] = {sort_key(input[at], descending), j};
  });
}

inline constexpr std::int64_t counted_run = 64;

/// Sorts each run of `run` items: by counting if `run` is `counted_run`, and otherwise by merging its sorted halves.
static __global__ void __launch_bounds__(block_threads)
    sort_runs_kernel(Ranked* to, const Ranked* from, std::int64_t count, FastDivmod length, std::int64_t run) {
  for_each_index(count, [&](std::int64_t at) {
    const Ranked item = from[at];
    const std::int64_t place = length.divide(at).remainder;
    const std::int64_t own = place & (run - 1);
    const std::int64_t size = smaller(run, length.divisor - (place - own));
    const Ranked* const items = from + (at - own);
    std::int64_t rank = 0;
    if (run == counted_run) {
      for (std::int64_t i = 0; i < size; ++i) rank += items[i] < item ? 1 : 0;
    } else if (const std::int64_t half = run / 2; own < half) {
      rank = own + first_place(size - half, [&](std::int64_t i) { return item < items[half + i]; });
    } else {
      rank = own - half + first_place(half, [&](std::int64_t i) { return item < items[i]; });
    }
    to[at - own + rank] = item;
  });
}

static __global__ void __launch_bounds__(block_threads)
    read_order_kernel(std::int64_t* output, Places places, const Ranked* items, std::int64_t length) {
  places.for_each([&](std::int64_t at, std::int64_t i, std::int64_t j, std::int64_t k) {
    output[at] = items[(i * places.inner.divisor + k) * length + j].index;
  });
}

}  // namespace gradwell::detail::cuda
