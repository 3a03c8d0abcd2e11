// Gather and scatter.
//
// A scatter sorts its indices, and one thread then applies all the writes to a given element, in order. So it needs no
// atomic additions, and matches the CPU bit for bit.
#pragma once

#include <cstdint>

#include "gradwell/ops/indexing/definitions.hpp"
#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell_kernels/fault.cuh"
#include "gradwell_kernels/places.cuh"

namespace gradwell::detail::cuda {

struct Indices {
  Lines<const std::int64_t> lines;
  std::int64_t limit;
  IndexingParameters how;
  FaultSink faults;

  /// The checked index at (i, j, k). Reports a fault and returns -1 if it is out of range.
  __device__ std::int64_t place(std::int64_t i, std::int64_t j, std::int64_t k) const {
    const std::int64_t index = lines.at(i, j, k);
    const std::int64_t found = how.place_of(index, limit);
    if (found < 0)
      faults.report(FaultKind::index,
                    {.index = index, .limit = limit, .position = how.dim, .op = static_cast<int>(how.op)});
    return found;
  }
};

template <class Word>
__global__ void __launch_bounds__(block_threads)
    gather_kernel(Word* output, Places places, Lines<const Word> source, Indices indices) {
  places.for_each([&](std::int64_t at, std::int64_t i, std::int64_t j, std::int64_t k) {
    const std::int64_t place = indices.place(i, j, k);
    output[at] = place < 0 ? Word{0} : source.at(i, place, k);
  });
}

/// Lists each write as (target index, source index), for sorting. Sets `is_spoiled`, initially 0, if any index is bad.
static __global__ void __launch_bounds__(block_threads)
    list_writes_kernel(Ranked* items, unsigned* is_spoiled, Places places, Indices indices) {
  places.for_each([&](std::int64_t /*at*/, std::int64_t i, std::int64_t j, std::int64_t k) {
    const std::int64_t place = indices.place(i, j, k);
    if (place < 0) atomicExch(is_spoiled, 1U);
    items[(i * places.inner.divisor + k) * places.length.divisor + j] = {static_cast<std::uint64_t>(place), j};
  });
}

template <class Word>
__global__ void __launch_bounds__(block_threads)
    scatter_kernel(Lines<Word> target, Places places, Lines<const Word> source, Lines<const Ranked> writes,
                   const unsigned* is_spoiled, bool adds) {
  if (*is_spoiled != 0) return;
  places.for_each([&](std::int64_t /*at*/, std::int64_t i, std::int64_t j, std::int64_t k) {
    const Ranked* const line = &writes.at(i, 0, k);
    const std::uint64_t place = line[j].key;
    Word& to = target.at(i, static_cast<std::int64_t>(place), k);
    if (!adds) {
      if (j + 1 == writes.length || line[j + 1].key != place) to = source.at(i, line[j].index, k);
    } else if (j == 0 || line[j - 1].key != place) {
      Word total = to;
      for (; j < writes.length && line[j].key == place; ++j)
        total = static_cast<Word>(total + source.at(i, line[j].index, k));
      to = total;
    }
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    scatter_reduce_kernel(Lines<T> target, Places places, Lines<const T> source, Lines<const Ranked> writes,
                          const unsigned* is_spoiled, ScatterReduction reduction) {
  if (*is_spoiled != 0) return;
  places.for_each([&](std::int64_t /*at*/, std::int64_t i, std::int64_t j, std::int64_t k) {
    const Ranked* const line = &writes.at(i, 0, k);
    const std::uint64_t key = line[j].key;
    if (j > 0 && line[j - 1].key == key) return;
    T& to = target.at(i, static_cast<std::int64_t>(key), k);
    T result = to;
    for (; j < writes.length && line[j].key == key; ++j)
      result = ops::ScatterReduce::combine(reduction, result, source.at(i, line[j].index, k));
    to = result;
  });
}

}  // namespace gradwell::detail::cuda
