// Blocks of row-major matrices, and the loops that the recursive factorizations end in.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/backends/cpu/copy_block.hpp"
#include "gradwell/ops/linalg/definitions.hpp"
#include "gradwell/ops/matmul/cpu/matmul.hpp"

namespace gradwell::detail::cpu {

/// The largest triangle that is factored or substituted without a GEMM.
inline constexpr std::int64_t leaf_size = 32;
/// The widest panel of LU that is.
inline constexpr std::int64_t panel_columns = 16;

template <class T>
struct RowBlock {
  T* data;
  std::int64_t step;  ///< from one row to the next

  [[nodiscard]] T* row(std::int64_t index) const { return data + index * step; }
  [[nodiscard]] RowBlock from(std::int64_t first_row, std::int64_t column) const {
    return {row(first_row) + column, step};
  }
  [[nodiscard]] Matrix<T> matrix() const { return {data, step, 1}; }
};

template <class T>
struct Triangle {
  Matrix<T> a;
  std::int64_t size;
  bool upper;
  bool unit_diagonal;

  [[nodiscard]] Triangle part(std::int64_t first, std::int64_t count) const {
    return {a.from(first, first), count, upper, unit_diagonal};
  }
  [[nodiscard]] Triangle transposed() const { return {a.transposed(), size, !upper, unit_diagonal}; }
  /// The row that substitution solves in this turn.
  [[nodiscard]] std::int64_t row_at(std::int64_t turn) const { return upper ? size - 1 - turn : turn; }
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/linalg/cpu/blocks_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// C -= A B, or without `accumulate` C = -A B, on at most `threads` threads.
template <class T>
void subtract_product(RowBlock<T> c, Matrix<T> a, Matrix<T> b, std::int64_t rows, std::int64_t columns,
                      std::int64_t depth, int threads, bool accumulate = true) {
  const GemmProblem<T> problem{a, b, c.data, c.step, nullptr, rows, columns, depth, accumulate, false};
  // The threads meet new data at each step of a factorization, so it takes more work to repay them than in a layer.
  const int tasks = std::min(threads, task_count(rows * columns * depth, 4 * matmul_grain));
  multiply_in_parallel(problem, tasks, *GRADWELL_DISPATCH(subtracting_loops<T>));
}

/// About half of `size`, in whole `unit`s.
inline std::int64_t first_half(std::int64_t size, std::int64_t unit) { return round_up(size / 2, unit); }

template <class T>
void copy_matrix(RowBlock<T> to, Matrix<T> from, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t size = sizeof(T);
  copy_block(size, {reinterpret_cast<std::byte*>(to.data),
                    {size, to.step * size},
                    reinterpret_cast<const std::byte*>(from.data),
                    {from.column_stride * size, from.row_stride * size},
                    rows,
                    columns});
}

/// Calls `body(range, threads)` on parts of a batch whose matrices each take `work` multiplications. Each thread takes
/// whole matrices, unless they are few and large: then they go in turn, and each may use all the threads.
template <class Body>
void share_matrices(std::int64_t count, std::int64_t work, const Body& body) {
  const int threads = thread_pool.threads();
  if (count < threads && work >= 16 * matmul_grain) return body(Range{0, count}, threads);
  // A small matrix spends most of its time on divisions and on the ends of loops.
  parallel_for(count, 4 * matmul_grain / (work + 2048), [&](Range range) { body(range, 1); });
}

}  // namespace gradwell::detail::cpu
