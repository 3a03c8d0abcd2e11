// Turns an additive mask into a bias that cuDNN's attention takes safely.
//
// Its kernels promise nothing for a row whose scores are all -inf, or all huge and negative. So each row is shifted to
// have a largest entry of 0, which leaves its softmax as it was, and is then clamped to what a half type holds. A row
// that sees no key is marked, and cleared afterwards. So is the query of a row whose mask would swamp the scores in
// float, as -1e9 does, since PyTorch then weighs its keys alike.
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

}  // namespace gradwell::detail::cuda
