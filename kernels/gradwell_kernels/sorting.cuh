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

inline constexpr int selected_run = 2048;

/// Sorts each run of `run` items with a bitonic network in shared memory, and keeps only its first `kept`. A block
/// takes one run, and `run` is a power of two up to `selected_run`.
static __global__ void __launch_bounds__(block_threads)
    select_in_runs_kernel(Ranked* to, const Ranked* from, std::int64_t length, FastDivmod runs_in_line, int run,
                          int kept) {
  __shared__ Ranked items[selected_run];
  const Division place = runs_in_line.divide(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  for (int i = thread; i < run; i += block_threads) {
    const std::int64_t at = place.remainder * run + i;
    items[i] = at < length ? from[place.quotient * length + at] : Ranked{UINT64_MAX, INT64_MAX};
  }
  for (int size = 2; size <= run; size *= 2) {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      __syncthreads();  // the last round's exchanges are done
      for (int pair = thread; pair < run / 2; pair += block_threads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Ranked first = items[low];
        const Ranked second = items[low + gap];
        if ((second < first) != ((low & size) == 0)) continue;
        items[low] = second;
        items[low + gap] = first;
      }
    }
  }
  __syncthreads();
  for (int i = thread; i < kept; i += block_threads) to[std::int64_t{blockIdx.x} * kept + i] = items[i];
}

static __global__ void __launch_bounds__(block_threads)
    read_order_kernel(std::int64_t* output, Places places, const Ranked* items, std::int64_t length) {
  places.for_each([&](std::int64_t at, std::int64_t i, std::int64_t j, std::int64_t k) {
    output[at] = items[(i * places.inner.divisor + k) * length + j].index;
  });
}

}  // namespace gradwell::detail::cuda
