// Attention for few queries, as in decoding, where tiles would be mostly padding. A query's keys are split across
// blocks, and the last of those to finish merges their results (flash decoding; Dao and others, 2023).
#pragma once

#include <cstdint>

#include "gradwell_kernels/attention.cuh"
#include "gradwell_kernels/reals.cuh"

namespace gradwell::detail::cuda {

/// A block takes this many keys at a time, and computes this many columns of the output.
inline constexpr int query_span = 64;

/// A "line" is `query_span` columns of one query's output. There is no dropout.
template <class T>
struct FewQueries {
  /// What a block finds in its share of the keys.
  struct Part {
    Exponentials<T> summary;
    T mixed[query_span];
  };

  AttentionProblem<T> problem;
  Reals<T> result;
  StridedHeads<T> result_steps;  ///< without its data
  Part* parts;
  FastDivmod queries, spans, splits;
  // For a cache: how many keys it holds, and those that join them. `problem.keys` is then its capacity.
  std::int64_t* length;
  StridedHeads<T> new_key, new_value;

  __device__ void append(std::int64_t head, std::int64_t row, std::int64_t place) const {
    const AttentionProblem<T>& p = problem;
    for (std::int64_t i = threadIdx.x; i < p.features; i += block_threads)
      p.of_head(p.key, head).at(place, i) = p.of_head(new_key, head).at(row, i);
    for (std::int64_t i = threadIdx.x; i < p.values; i += block_threads)
      p.of_head(p.value, head).at(place, i) = p.of_head(new_value, head).at(row, i);
  }

  /// Attends to the keys from `first` to `end`. Those from `held` on are read from the new ones, since the blocks that
  /// copy them may not have run yet. Returns this thread's column of the output, before it is normalized.
  __device__ T attend(std::int64_t head, std::int64_t row, std::int64_t column, std::int64_t first, std::int64_t end,
                      std::int64_t held, Exponentials<T>& summary) const {
    __shared__ T of_key[query_span];
    constexpr int helpers = block_threads / query_span;
    const Teams whole_block{1, block_threads, 1};
    const Teams by_key{query_span, helpers, 1};
    const Teams by_column{query_span, helpers, query_span};
    const AttentionProblem<T>& p = problem;
    const HeadMatrix<T> query = p.of_head(p.query, head);
    const HeadMatrix<T> keys = p.of_head(p.key, head);
    const HeadMatrix<T> values = p.of_head(p.value, head);
    const HeadMatrix<T> late_keys = p.of_head(new_key, head);
    const HeadMatrix<T> late_values = p.of_head(new_value, head);
    const HeadMatrix<T> added = p.of_head(p.mask, head);
    T mixed = 0;
    GRADWELL_KEEP_ROLLED
    for (; first < end; first += query_span) {
      const std::int64_t key = first + by_key.team();
      T score = 0;
      for (std::int64_t i = by_key.member(); i < p.features && key < end; i += helpers)
        score += query.at(row, i) * (key < held ? keys.at(key, i) : late_keys.at(key - held, i));
      score = by_key.combine<Sum<T>>(score) * p.scale;
      score = key >= end ? T{Extremes<T>::bottom} : added.data != nullptr ? score + added.at(row, key) : score;
      // The barriers in `combine` also separate the write to `of_key` from the reads before and after it.
      const T largest =
          whole_block.combine<Reducer<Reduce::amax, T>>(score > summary.largest ? score : summary.largest);
      const T shrink = exponential(summary.largest - largest);
      const T weight = by_key.member() == 0 ? exponential(score - largest) : 0;
      if (by_key.member() == 0) of_key[by_key.team()] = weight;
      summary = {largest, summary.total * shrink + whole_block.combine<Sum<T>>(weight)};
      mixed *= shrink;
      for (int k = by_column.member(); k < query_span && first + k < end && column < p.values; k += helpers)
        mixed +=
            of_key[k] * (first + k < held ? values.at(first + k, column) : late_values.at(first + k - held, column));
    }
    return by_column.combine<Sum<T>>(mixed);
  }

  /// Joins a line's parts, in their order, for this thread's column.
  __device__ T merge(std::int64_t line, Exponentials<T>& summary) const {
    const volatile Part* const own = parts + line * splits.divisor;  // volatile bypasses L1: other blocks wrote them
    summary = {Exponentials<T>::floor, 0};
    for (int i = 0; i < splits.divisor; ++i) {
      const T largest = own[i].summary.largest;
      summary.largest = largest > summary.largest ? largest : summary.largest;
    }
    T mixed = 0;
    for (int i = 0; i < splits.divisor; ++i) {
      const T shrink = exponential(own[i].summary.largest - summary.largest);
      summary.total += own[i].summary.total * shrink;
      mixed += own[i].mixed[threadIdx.x] * shrink;
    }
    return mixed;
  }
};

/// There is one block for each split of each line.
template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    few_queries_kernel(const __grid_constant__ FewQueries<T> job, LastBlockCounter finish) {
  const AttentionProblem<T>& p = job.problem;
  const auto [line, split] = job.splits.divide(blockIdx.x);
  const auto [query, span] = job.spans.divide(line);
  const auto [head, row] = job.queries.divide(query);
  const std::int64_t column = span * query_span + threadIdx.x % query_span;
  const bool has_cache = job.length != nullptr;
  const std::int64_t held = has_cache ? smaller(*job.length, p.keys - p.queries) : p.keys;
  const std::int64_t seen =
      has_cache ? held + smaller(p.queries, row + p.causal_offset + 1) : smaller(p.keys, row + p.causal_offset + 1);
  if (has_cache && split == 0 && span == 0) job.append(head, row, held + row);

  const std::int64_t share = ceil_div(seen, job.splits.divisor);
  Exponentials<T> summary{Exponentials<T>::floor, 0};
  T mixed = job.attend(head, row, column, split * share, smaller(seen, (split + 1) * share), held, summary);
  const bool has_column = threadIdx.x < query_span && column < p.values;
  if (has_column) job.parts[blockIdx.x].mixed[threadIdx.x] = mixed;
  if (threadIdx.x == 0) job.parts[blockIdx.x].summary = summary;
  if (finish.is_last_of(line, static_cast<unsigned>(job.splits.divisor)) && has_column) {
    mixed = job.merge(line, summary);
    const T factor = summary.total == 0 ? 0 : 1 / summary.total;
    const StridedHeads<T>& steps = job.result_steps;
    job.result.set(p.head_offset(steps, head) + row * steps.row_stride + column * steps.column_stride, mixed * factor);
    if (column == 0) {
      p.rows[2 * query] = summary.largest;
      p.rows[2 * query + 1] = factor;
    }
  }
  if (has_cache && finish.is_last_block() && threadIdx.x == 0) *job.length = held + p.queries;
}

}  // namespace gradwell::detail::cuda
