// The triangular solve, Cholesky and LU of one matrix. Each halves its problem until a leaf is left, so that nearly all
// the work is in our GEMM.
//
// They do not use LAPACK: a call to it costs more than a small matrix does, and OpenBLAS would need its own threads for
// a large one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "gradwell/ops/linalg/cpu/blocks.hpp"

namespace gradwell::detail::cpu {

/// Up to this size, plain loops beat vectors that run along a row.
inline constexpr std::int64_t scalar_size = 12;

/// Solves for one column, whose values are `step` apart.
template <class T>
void substitute_scalars(const Triangle<T>& triangle, T* x, std::int64_t step) {
  for (std::int64_t turn = 0; turn < triangle.size; ++turn) {
    const std::int64_t row = triangle.row_at(turn);
    T sum = x[row * step];
    for (std::int64_t k = 0; k < turn; ++k)
      sum -= *triangle.a.at(row, triangle.row_at(k)) * x[triangle.row_at(k) * step];
    x[row * step] = triangle.unit_diagonal ? sum : sum / *triangle.a.at(row, row);
  }
}

/// Calls `leaf(triangle, first_row)` for each diagonal block in turn, and between two halves
/// `update(block, its_rows, solved_rows)`.
template <class T, class Leaf, class Update>
void substitute_by_halves(const Triangle<T>& whole, Range range, std::int64_t most, const Leaf& leaf,
                          const Update& update) {
  if (range.size() <= most) return leaf(whole.part(range.begin, range.size()), range.begin);
  const std::int64_t middle = range.begin + first_half(range.size(), most);
  Range early{range.begin, middle};
  Range late{middle, range.end};
  if (whole.upper) std::swap(early, late);
  substitute_by_halves(whole, early, most, leaf, update);
  update(whole.a.from(late.begin, early.begin), late, early);
  substitute_by_halves(whole, late, most, leaf, update);
}

template <class T>
void substitute_vector(const Triangle<T>& triangle, T* x) {
  const auto subtract = GRADWELL_DISPATCH(subtract_times_vector<T>);
  substitute_by_halves(
      triangle, {0, triangle.size}, 8,
      [&](const Triangle<T>& leaf, std::int64_t first) { substitute_scalars(leaf, x + first, 1); },
      [&](const Matrix<T>& a, Range rows, Range solved) {
        subtract(x + rows.begin, a, x + solved.begin, rows.size(), solved.size());
      });
}

/// X = A⁻¹ X
template <class T>
void substitute(const Triangle<T>& triangle, RowBlock<T> x, std::int64_t columns, int threads) {
  const std::int64_t size = triangle.size;
  if (columns == 1 && size <= scalar_size) return substitute_scalars(triangle, x.data, x.step);
  if (columns == 1 && x.step == 1) return substitute_vector(triangle, x.data);
  const auto leaf = GRADWELL_DISPATCH(substitute_leaf<T>);
  if (size <= leaf_size && threads == 1) return leaf(triangle, x, columns);
  // Columns are independent, so each thread takes some all the way. With few of them, the threads share each product.
  constexpr std::int64_t line = 64 / sizeof(T);
  const auto most_tasks = static_cast<int>(std::clamp<std::int64_t>(columns / (2 * line), 1, threads));
  const int tasks = std::min(most_tasks, task_count(size * size * columns, 4 * matmul_grain));
  parallel_tasks(tasks, [&](int task) {
    const Range own = share_of(columns, task, tasks, line);
    const RowBlock<T> part = x.from(0, own.begin);
    substitute_by_halves(
        triangle, {0, size}, leaf_size,
        [&](const Triangle<T>& block, std::int64_t first) { leaf(block, part.from(first, 0), own.size()); },
        [&](const Matrix<T>& a, Range rows, Range solved) {
          subtract_product(part.from(rows.begin, 0), a, part.from(solved.begin, 0).matrix(), rows.size(), own.size(),
                           solved.size(), tasks == 1 ? threads : 1);
        });
  });
}

/// C -= Uᵀ U, for C's upper triangle. Some values below it change too.
template <class T>
void subtract_gram(RowBlock<T> c, Matrix<T> u, std::int64_t size, std::int64_t depth, int threads) {
  if (size <= 2 * leaf_size) return subtract_product(c, u.transposed(), u, size, size, depth, threads);
  const std::int64_t half = first_half(size, leaf_size);
  subtract_gram(c, u, half, depth, threads);
  subtract_product(c.from(0, half), u.transposed(), u.from(0, half), half, size - half, depth, threads);
  subtract_gram(c.from(half, half), u.from(0, half), size - half, depth, threads);
}

/// As `cholesky_leaf`, for any size.
template <class T>
std::int64_t factor_cholesky(RowBlock<T> a, std::int64_t size, int threads) {
  if (size <= leaf_size) return GRADWELL_DISPATCH(cholesky_leaf<T>)(a, size);
  const std::int64_t half = first_half(size, leaf_size);
  if (const std::int64_t done = factor_cholesky(a, half, threads); done < half) return done;
  substitute<T>({a.matrix().transposed(), half, false, false}, a.from(0, half), size - half, threads);
  subtract_gram(a.from(half, half), a.from(0, half).matrix(), size - half, half, threads);
  for (std::int64_t row = half; row < size; ++row) std::fill_n(a.row(row), half, T{0});
  return half + factor_cholesky(a.from(half, half), size - half, threads);
}

/// P A = L U in place, with pivots that count from 1.
template <class T>
class LuFactorizer {
 public:
  LuFactorizer(std::int64_t size, int threads)
      : size_(size), threads_(threads), panel_(host_backend().pool(), panel_columns * panel_step()) {}

  void factor(T* matrix, std::int32_t* pivots) const {
    size_ <= scalar_size ? factor_scalars({matrix, size_}, pivots)
                         : factor_columns({matrix, size_}, pivots, {0, size_});
  }

 private:
  static constexpr std::int64_t padding = 64 / sizeof(T);

  /// An odd number of cache lines, so that the panel's columns fall in different sets.
  [[nodiscard]] std::int64_t panel_step() const { return (divide_up(size_ + padding, padding) | 1) * padding; }

  void factor_scalars(RowBlock<T> a, std::int32_t* pivots) const {
    const std::int64_t size = size_;
    for (std::int64_t j = 0; j < size; ++j) {
      std::int64_t best = j;
      T largest = std::abs(a.row(j)[j]);
      for (std::int64_t i = j + 1; i < size; ++i) {
        const T magnitude = std::abs(a.row(i)[j]);
        best += (i - best) * (magnitude > largest);  // with no branch, since it could not be predicted
        largest = std::max(largest, magnitude);
      }
      pivots[j] = static_cast<std::int32_t>(best + 1);
      for (std::int64_t k = 0; k < size; ++k) std::swap(a.row(j)[k], a.row(best)[k]);
      const T pivot = a.row(j)[j];
      for (std::int64_t i = j + 1; i < size; ++i) {
        const T factor = pivot == 0 ? a.row(i)[j] : a.row(i)[j] / pivot;
        a.row(i)[j] = factor;
        for (std::int64_t k = j + 1; k < size; ++k) a.row(i)[k] -= factor * a.row(j)[k];
      }
    }
  }

  void factor_columns(RowBlock<T> a, std::int32_t* pivots, Range columns) const {
    if (columns.size() <= panel_columns) return factor_panel(a, pivots, columns);
    const std::int64_t first = columns.begin;
    const std::int64_t half = first_half(columns.size(), panel_columns);
    const std::int64_t middle = first + half;
    factor_columns(a, pivots, {first, middle});
    substitute<T>({a.from(first, first).matrix(), half, false, true}, a.from(first, middle), columns.end - middle,
                  threads_);
    subtract_product(a.from(middle, middle), a.from(middle, first).matrix(), a.from(first, middle).matrix(),
                     size_ - middle, columns.end - middle, half, threads_);
    factor_columns(a, pivots, {middle, columns.end});
  }

  /// The search for pivots runs down columns, so it works on a transposed copy.
  void factor_panel(RowBlock<T> a, std::int32_t* pivots, Range columns) const {
    const std::int64_t first = columns.begin;
    const std::int64_t rows = size_ - first;
    const RowBlock<T> panel{panel_.get(), panel_step()};
    copy_matrix(panel, a.from(first, first).matrix().transposed(), columns.size(), rows);
    for (std::int64_t j = 0; j < columns.size(); ++j) std::fill_n(panel.row(j) + rows, padding, T{0});
    GRADWELL_DISPATCH(lu_panel<T>)(panel, rows, columns.size(), pivots + first);
    for (std::int64_t j = first; j < columns.end; ++j) {
      const std::int64_t best = first + pivots[j];
      if (best != j) GRADWELL_DISPATCH(swap_rows<T>)(a.row(j), a.row(best), size_);
      pivots[j] = static_cast<std::int32_t>(best + 1);
    }
    copy_matrix(a.from(first, first), panel.matrix().transposed(), rows, columns.size());
  }

  std::int64_t size_;
  int threads_;
  Scratch<T> panel_;
};

}  // namespace gradwell::detail::cpu
