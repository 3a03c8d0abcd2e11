// Attention for few queries, as in decoding, where tiles would be mostly padding. Each block handles one query, and
// splits the keys between its threads.
#pragma once

#include <cstdint>

#include "gradwell_kernels/attention.cuh"

namespace gradwell::detail::cuda {

/// How many output columns a block computes at a time.
inline constexpr int query_span = 64;

template <class T>
__device__ T score_of(const AttentionProblem<T>& p, std::int64_t head, std::int64_t row, std::int64_t key) {
  const HeadMatrix<T> queries = p.of_head(p.query, head);
  const HeadMatrix<T> keys = p.of_head(p.key, head);
  const HeadMatrix<T> added = p.of_head(p.mask, head);
  T product = 0;
  for (std::int64_t i = 0; i < p.features; ++i) product += queries.at(row, i) * keys.at(key, i);
  return product * p.scale + (added.data != nullptr ? added.at(row, key) : 0);
}

/// Does not support dropout. Each team is a whole block, and each "line" is `query_span` columns of one query's output.
template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    few_queries_kernel(const __grid_constant__ AttentionProblem<T> p, const __grid_constant__ StridedHeads<T> result,
                       Teams teams, FastDivmod queries, FastDivmod spans) {
  __shared__ T of_key[block_threads];
  const int thread = static_cast<int>(threadIdx.x);
  const Teams by_column{0, block_threads / query_span, query_span};
  teams.for_each_line([&](std::int64_t line, bool /*in_bounds*/) {
    const Division across = spans.divide(line);
    const Division place = queries.divide(across.quotient);
    const std::int64_t column = across.remainder * query_span + thread % query_span;
    const std::int64_t end = smaller(p.keys, place.remainder + p.causal_offset + 1);
    const HeadMatrix<T> values = p.of_head(p.value, place.quotient);
    Exponentials<T> summary{Exponentials<T>::floor, 0};
    T mixed = 0;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t first = 0; first < end; first += block_threads) {
      const T score =
          first + thread < end ? score_of(p, place.quotient, place.remainder, first + thread) : T{Extremes<T>::bottom};
      // The barriers in `combine` also separate the write to `of_key` from the reads before and after it.
      const T largest = teams.combine<Reducer<Reduce::amax, T>>(score > summary.largest ? score : summary.largest);
      const T shrink = exponential(summary.largest - largest);
      of_key[thread] = exponential(score - largest);
      summary = {largest, summary.total * shrink + teams.combine<Sum<T>>(of_key[thread])};
      mixed *= shrink;
      for (int k = by_column.member(); k < block_threads && first + k < end && column < p.values; k += by_column.size)
        mixed += of_key[k] * values.at(first + k, column);
    }
    const T factor = summary.total == 0 ? 0 : 1 / summary.total;
    mixed = by_column.combine<Sum<T>>(mixed);
    if (thread >= query_span || column >= p.values) return;
    p.of_head(result, place.quotient).at(place.remainder, column) = mixed * factor;
    if (column != 0) return;
    p.rows[2 * across.quotient] = summary.largest;
    p.rows[2 * across.quotient + 1] = factor;
  });
}

}  // namespace gradwell::detail::cuda
