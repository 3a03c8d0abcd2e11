// FlashAttention-style tiled attention, as on the CPU. Each tile of a result is computed entirely by one block, so
// there are no atomic additions and results are deterministic.
#pragma once

#include <cstdint>

#include "gradwell/ops/attention/definitions.hpp"
#include "gradwell_kernels/random.cuh"
#include "gradwell_kernels/softmax.cuh"
#include "gradwell_kernels/tiles.cuh"

namespace gradwell::detail::cuda {

template <class T>
struct StridedHeads {
  T* data;  ///< null if it is absent
  std::int64_t row_stride, column_stride;
  std::int64_t head_strides[max_dims - 2];
};

/// One head's part of an operand.
template <class T>
struct HeadMatrix {
  T* data;
  const StridedHeads<T>& whole;

  __device__ T& at(std::int64_t row, std::int64_t column) const {
    return data[row * whole.row_stride + column * whole.column_stride];
  }
  __device__ TileLines<T> rows(std::int64_t first, std::int64_t end) const {
    return {&at(first, 0), whole.row_stride, whole.column_stride, end - first};
  }
  __device__ TileLines<T> columns(std::int64_t first, std::int64_t end, std::int64_t first_row) const {
    return {&at(first_row, first), whole.column_stride, whole.row_stride, end - first};
  }
};

template <class T>
struct AttentionProblem {
  StridedHeads<T> query, key, value, mask, output, of_output;
  T* rows;   ///< [heads, queries, 2]
  T* means;  ///< [heads, queries]: each row's sum(weights * their gradient)
  const Generator* generator;
  FastDivmod head_sizes[max_dims - 2];
  int head_dims;
  std::int64_t heads, queries, keys, features, values, causal_offset;
  T scale, kept_share, kept_factor;

  __device__ std::int64_t head_offset(const StridedHeads<T>& operand, std::int64_t head) const {
    std::int64_t offset = 0;
    GRADWELL_KEEP_ROLLED
    for (int dim = head_dims - 1; dim >= 0; --dim) {
      const Division place = head_sizes[dim].divide(head);
      offset += place.remainder * operand.head_strides[dim];
      head = place.quotient;
    }
    return offset;
  }

  __device__ HeadMatrix<T> of_head(const StridedHeads<T>& operand, std::int64_t head) const {
    return {operand.data != nullptr ? operand.data + head_offset(operand, head) : nullptr, operand};
  }

  /// One past the last key that any query in the tile can attend to.
  __device__ std::int64_t keys_seen(std::int64_t first_query) const {
    return smaller(keys, smaller(queries, first_query + tile_side<T>) + causal_offset);
  }

  /// A tile of scaled, masked scores. Entries that are causally masked or out of bounds are -inf.
  __device__ Tile<T> scores(std::int64_t head, std::int64_t first_query, std::int64_t first_key) const {
    Tile<T> tile{};
    tile.add_product(of_head(query, head).rows(first_query, queries), of_head(key, head).rows(first_key, keys),
                     features);
    const HeadMatrix<T> added = of_head(mask, head);
    for (int i = 0; i < tile.own * tile.own; ++i) {
      const std::int64_t row = first_query + tile.first_row() + i / tile.own;
      const std::int64_t column = first_key + tile.first_column() + i % tile.own;
      const bool is_seen = row < queries && column < keys && column <= row + causal_offset;
      T& score = tile.values[i / tile.own][i % tile.own];
      score = is_seen ? score * scale + (added.data != nullptr ? added.at(row, column) : 0) : T{Extremes<T>::bottom};
    }
    return tile;
  }

  __device__ void drop(Tile<T>& tile, std::int64_t head, std::int64_t first_query, std::int64_t first_key) const {
    if (generator == nullptr) return;
    for (int r = 0; r < tile.own; ++r) {
      const std::int64_t row = head * queries + first_query + tile.first_row() + r;
      const std::int64_t place = row * ceil_div(keys, 4) * 4 + first_key + tile.first_column();
      const Pack<T> factors = draw_pack<Distribution::bernoulli>(*generator, place / tile.own, kept_share, kept_factor);
      for (int c = 0; c < tile.own; ++c) tile.values[r][c] *= factors.lanes[c];
    }
  }

  /// Recomputes a tile of softmax weights, before dropout, from the row statistics that the forward pass saved.
  __device__ Tile<T> weights(std::int64_t head, std::int64_t first_query, std::int64_t first_key) const {
    Tile<T> tile = scores(head, first_query, first_key);
    for (int r = 0; r < tile.own; ++r) {
      const std::int64_t row = first_query + tile.first_row() + r;
      const T* const summary = rows + 2 * (head * queries + row);
      for (T& value : tile.values[r]) value = row < queries ? exponential(value - summary[0]) * summary[1] : 0;
    }
    return tile;
  }

  /// A tile of the gradient with respect to Q Kᵀ.
  __device__ Tile<T> slopes(std::int64_t head, std::int64_t first_query, std::int64_t first_key) const {
    const Tile<T> shares = weights(head, first_query, first_key);
    Tile<T> tile{};
    tile.add_product(of_head(of_output, head).rows(first_query, queries), of_head(value, head).rows(first_key, keys),
                     values);
    drop(tile, head, first_query, first_key);
    for (int r = 0; r < tile.own; ++r) {
      const std::int64_t row = first_query + tile.first_row() + r;
      const T mean = row < queries ? means[head * queries + row] : 0;
      for (int c = 0; c < tile.own; ++c) tile.values[r][c] = shares.values[r][c] * (tile.values[r][c] - mean) * scale;
    }
    return tile;
  }
};

/// A result [heads, rows, columns], cut into tiles.
template <class T>
struct TiledResult {
  StridedHeads<T> target;
  std::int64_t rows, columns;
  FastDivmod tiles_down, tiles_across;
  std::int64_t tiles;

  /// Stores `make(head, first row, first column)` for each of the block's tiles.
  template <class Make>
  __device__ void fill(const AttentionProblem<T>& problem, const Make& make) const {
    GRADWELL_KEEP_ROLLED
    for (std::int64_t item = blockIdx.x; item < tiles; item += gridDim.x) {
      const Division across = tiles_across.divide(item);
      const Division down = tiles_down.divide(across.quotient);
      const Tile<T> tile = make(down.quotient, down.remainder * tile_side<T>, across.remainder * tile_side<T>);
      const HeadMatrix<T> matrix = problem.of_head(target, down.quotient);
      for (int i = 0; i < tile.own * tile.own; ++i) {
        const std::int64_t row = down.remainder * tile_side<T> + tile.first_row() + i / tile.own;
        const std::int64_t column = across.remainder * tile_side<T> + tile.first_column() + i % tile.own;
        if (row < rows && column < columns) matrix.at(row, column) = tile.values[i / tile.own][i % tile.own];
      }
    }
  }
};

/// One online-softmax step: replaces `scores` with exp(score - new maximum), and rescales the row's running total and
/// output accumulators to that maximum.
template <class T, int count>
__device__ void online_softmax_step(T (&scores)[count], Exponentials<T>& summary, T (&mixed)[count]) {
  T largest = summary.largest;
  for (const T score : scores) largest = score > largest ? score : largest;
  largest = Tile<T>::template combine_across<Reducer<Reduce::amax, T>>(largest);
  T added = 0;
  for (T& score : scores) added += score = exponential(score - largest);
  const T shrink = exponential(summary.largest - largest);
  summary = {largest, summary.total * shrink + Tile<T>::template combine_across<Sum<T>>(added)};
  for (T& value : mixed) value *= shrink;
}

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    attention_kernel(const __grid_constant__ AttentionProblem<T> p, const __grid_constant__ TiledResult<T> result) {
  result.fill(p, [&](std::int64_t head, std::int64_t first_query, std::int64_t first_value) {
    Tile<T> mixed{};
    Exponentials<T> summaries[Tile<T>::own];
    for (Exponentials<T>& summary : summaries) summary = {Exponentials<T>::floor, 0};
    const std::int64_t end = p.keys_seen(first_query);
    GRADWELL_KEEP_ROLLED
    for (std::int64_t first_key = 0; first_key < end; first_key += tile_side<T>) {
      Tile<T> tile = p.scores(head, first_query, first_key);
      for (int r = 0; r < tile.own; ++r) online_softmax_step(tile.values[r], summaries[r], mixed.values[r]);
      p.drop(tile, head, first_query, first_key);
      mixed.add_product(tile.share(true), p.of_head(p.value, head).columns(first_value, p.values, first_key),
                        smaller<std::int64_t>(tile_side<T>, end - first_key));
    }
    for (int r = 0; r < mixed.own; ++r) {
      const T factor = summaries[r].total == 0 ? 0 : 1 / summaries[r].total;
      for (T& value : mixed.values[r]) value *= factor;
      const std::int64_t row = first_query + mixed.first_row() + r;
      if (row >= p.queries || first_value + mixed.first_column() != 0) continue;
      p.rows[2 * (head * p.queries + row)] = summaries[r].largest;
      p.rows[2 * (head * p.queries + row) + 1] = factor;
    }
    return mixed;
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    attention_means_kernel(const __grid_constant__ AttentionProblem<T> p, Teams teams, FastDivmod queries) {
  teams.for_each_line([&](std::int64_t line, bool in_bounds) {
    const Division place = queries.divide(line);
    const HeadMatrix<T> output = p.of_head(p.output, place.quotient);
    const HeadMatrix<T> arrived = p.of_head(p.of_output, place.quotient);
    T sum = 0;
    for (std::int64_t i = teams.member(); i < p.values; i += teams.size)
      sum += output.at(place.remainder, i) * arrived.at(place.remainder, i);
    sum = teams.combine<Sum<T>>(sum);
    if (in_bounds && teams.member() == 0) p.means[line] = sum;
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    query_gradient_kernel(const __grid_constant__ AttentionProblem<T> p,
                          const __grid_constant__ TiledResult<T> result) {
  result.fill(p, [&](std::int64_t head, std::int64_t first_query, std::int64_t first_feature) {
    Tile<T> total{};
    const std::int64_t end = p.keys_seen(first_query);
    GRADWELL_KEEP_ROLLED
    for (std::int64_t first_key = 0; first_key < end; first_key += tile_side<T>) {
      const TileLines<T> slopes = p.slopes(head, first_query, first_key).share(true);
      total.add_product(slopes, p.of_head(p.key, head).columns(first_feature, p.features, first_key),
                        smaller<std::int64_t>(tile_side<T>, end - first_key));
    }
    return total;
  });
}

/// Computes the values' gradient if `of_values`, and otherwise the keys'.
template <class T, bool of_values>
__global__ void __launch_bounds__(block_threads, 1)
    key_gradient_kernel(const __grid_constant__ AttentionProblem<T> p, const __grid_constant__ TiledResult<T> result) {
  result.fill(p, [&](std::int64_t head, std::int64_t first_key, std::int64_t first_column) {
    Tile<T> total{};
    GRADWELL_KEEP_ROLLED
    for (std::int64_t first_query = first_key > p.causal_offset ? first_key - p.causal_offset : 0;
         first_query < p.queries; first_query += tile_side<T>) {
      Tile<T> tile = of_values ? p.weights(head, first_query, first_key) : p.slopes(head, first_query, first_key);
      if constexpr (of_values) p.drop(tile, head, first_query, first_key);
      total.add_product(
          tile.share(false),
          p.of_head(of_values ? p.of_output : p.query, head).columns(first_column, result.columns, first_query),
          smaller<std::int64_t>(tile_side<T>, p.queries - first_query));
    }
    return total;
  });
}

}  // namespace gradwell::detail::cuda
