// Turns an additive mask into a bias that cuDNN's attention takes safely.
//
// Its kernels promise nothing for a row whose scores are all -inf, or all huge and negative. So each row is shifted to
// have a largest entry of 0, which leaves its softmax as it was, and is then clamped to what a half type holds. A row
// that sees no key is marked, and cleared afterwards. So is the query of a row whose mask would swamp the scores in
// float, as -1e9 does, since PyTorch then weighs its keys alike. What such a query gives the keys' gradient is added
// last.
#pragma once

#include <cstdint>

#include "gradwell_kernels/reals.cuh"
#include "gradwell_kernels/reduce.cuh"

namespace gradwell::detail::cuda {

/// The rows of a tensor [batch, heads, queries, columns]. A stride of 0 repeats.
struct HeadRows {
  FastDivmod heads, queries;

  struct Strides {
    std::int64_t batch, head, query, column;
  };

  __device__ std::int64_t offset(std::int64_t row, const Strides& strides) const {
    const Division in_head = queries.divide(row);
    const Division in_batch = heads.divide(in_head.quotient);
    return in_batch.quotient * strides.batch + in_batch.remainder * strides.head + in_head.remainder * strides.query;
  }
};

enum class RowKind : std::uint8_t { plain, blind, swamped };

/// `bias` is row-major, and `kinds` has an entry for each of its rows.
static __global__ void __launch_bounds__(block_threads)
    make_bias_kernel(Reals<float> bias, RowKind* kinds, const float* mask, HeadRows rows, HeadRows::Strides strides,
                     std::int64_t keys, std::int64_t causal_offset, Teams teams) {
  constexpr float lowest = -60000;
  constexpr float swamping = -0x1p26F;
  teams.for_each_line([&](std::int64_t row, bool in_bounds) {
    const float* const own = mask + rows.offset(row, strides);
    const std::int64_t seen = in_bounds ? smaller(keys, rows.queries.divide(row).remainder + causal_offset + 1) : 0;
    using Largest = Reducer<Reduce::amax, float>;
    float largest = Largest::neutral;
    for (std::int64_t key = teams.member(); key < seen; key += teams.size)
      largest = Largest::combine(largest, own[key * strides.column]);
    largest = teams.combine<Largest>(largest);
    if (!in_bounds) return;
    const bool sees_none = largest == Largest::neutral;
    if (teams.member() == 0)
      kinds[row] = sees_none ? RowKind::blind : largest < swamping ? RowKind::swamped : RowKind::plain;
    for (std::int64_t key = teams.member(); key < keys; key += teams.size)
      bias.set(row * keys + key, sees_none     ? 0
                                 : key >= seen ? lowest
                                               : at_least(own[key * strides.column] - largest, lowest));
  });
}

/// Zeroes the rows of one kind. Any `statistics` of theirs become so large that the backward pass gives weights of 0.
static __global__ void __launch_bounds__(block_threads)
    clear_rows_kernel(Reals<float> matrices, HeadRows::Strides strides, std::int64_t columns, float* statistics,
                      RowKind kind, const RowKind* kinds, HeadRows::Strides kind_strides, HeadRows rows,
                      std::int64_t count) {
  for_each_index(count, [&](std::int64_t row) {
    if (kinds[rows.offset(row, kind_strides)] != kind) return;
    if (statistics != nullptr) statistics[row] = 1e30F;
    for (std::int64_t column = 0; column < columns; ++column) matrices.set(rows.offset(row, strides) + column, 0);
  });
}

/// A tensor [batch, heads, rows, columns] in any floating type.
struct HeadMatrices {
  Reals<float> elements;
  HeadRows::Strides strides;

  __device__ std::int64_t at(std::int64_t sample, std::int64_t head, std::int64_t row, std::int64_t column) const {
    return sample * strides.batch + head * strides.head + row * strides.query + column * strides.column;
  }
  __device__ float operator()(std::int64_t sample, std::int64_t head, std::int64_t row, std::int64_t column) const {
    return elements.load<1>(at(sample, head, row, column))[0];
  }
};

struct SwampedRows {
  HeadMatrices query;  ///< as it was before its swamped rows were cleared
  HeadMatrices value, output, grad_output, bias, statistics, grad_key;
  const RowKind* kinds;
  HeadRows::Strides kind_strides;
  HeadRows keys;  ///< the rows of `grad_key`
  std::int64_t group, queries, width, value_width;
  float scale;
};

/// Adds to each key's gradient the terms of the swamped rows, which the main kernel saw with a query of zero.
static __global__ void __launch_bounds__(block_threads, 1) add_swamped_rows_kernel(SwampedRows in, std::int64_t count) {
  constexpr int run = 8;
  for_each_index(count, [&](std::int64_t index) {
    const Division key = in.keys.queries.divide(index);
    const Division place = in.keys.heads.divide(key.quotient);
    const std::int64_t sample = place.quotient;
    for (std::int64_t first = 0; first < in.width; first += run) {
      float sums[run] = {};
      bool is_any = false;
      for (std::int64_t head = place.remainder * in.group; head < (place.remainder + 1) * in.group; ++head) {
        const RowKind* const kinds = in.kinds + sample * in.kind_strides.batch + head * in.kind_strides.head;
        for (std::int64_t row = 0; row < in.queries; ++row) {
          if (kinds[row] != RowKind::swamped) continue;
          is_any = true;
          float slope = 0;
          for (std::int64_t column = 0; column < in.value_width; ++column) {
            slope += in.grad_output(sample, head, row, column) *
                     (in.value(sample, place.remainder, key.remainder, column) - in.output(sample, head, row, column));
          }
          slope *= in.scale * expf(in.bias(sample, head, row, key.remainder) - in.statistics(sample, head, row, 0));
          for (int lane = 0; lane < run; ++lane)
            sums[lane] += first + lane < in.width ? slope * in.query(sample, head, row, first + lane) : 0;
        }
      }
      if (!is_any) return;
      for (int lane = 0; lane < run; ++lane) {
        if (first + lane >= in.width) continue;
        const std::int64_t at = in.grad_key.at(sample, place.remainder, key.remainder, first + lane);
        in.grad_key.elements.set(at, in.grad_key.elements.load<1>(at)[0] + sums[lane]);
      }
    }
  });
}

}  // namespace gradwell::detail::cuda
