// The CPU kernels of Cholesky, LU and the solvers: they loop over the batch, and report its first bad matrix.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/linalg/cpu/factorizations.hpp"
#include "gradwell/ops/linalg/cpu/interleaved.hpp"

namespace gradwell::detail::cpu {

template <class T>
void cholesky_kernel(const Launch& launch) {
  const View& view = launch.output();
  const std::int64_t size = view.sizes[-1];
  T* const data = view.data<T>();
  const std::int64_t count = matrices::matrix_count(view);
  share_matrices(count, size * size * size / 6, [&](Range range, int threads) {
    if (interleaves(count, size))
      range.begin += GRADWELL_DISPATCH(cholesky_interleaved<T>)(data + range.begin * size * size, size, range.size());
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      // A column-major L is a row-major U.
      const std::int64_t done = factor_cholesky<T>({data + i * size * size, size}, size, threads);
      if (done < size) matrices::fail_pivot(matrices::Caller::cholesky, view, i, done);
    }
  });
}

template <class T>
void lu_kernel(const Launch& launch) {
  const std::int64_t size = launch.output().sizes[-1];
  T* const data = launch.data<T>(ops::Lu::matrix);
  auto* const pivots = launch.data<std::int32_t>(ops::Lu::pivots);
  T* const signs = launch.data<T>(ops::Lu::sign);
  const std::int64_t count = matrices::matrix_count(launch.output());
  share_matrices(count, size * size * size / 3, [&](Range range, int threads) {
    if (interleaves(count, size)) {
      const auto factor = GRADWELL_DISPATCH(lu_interleaved<T>);
      factor(data + range.begin * size * size, pivots + range.begin * size, size, range.size());
    } else {
      const LuFactorizer<T> factorizer(size, threads);
      for (std::int64_t i = range.begin; i < range.end; ++i)
        factorizer.factor(data + i * size * size, pivots + i * size);
    }
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      int swaps = 0;
      for (std::int64_t j = 0; j < size; ++j) swaps += pivots[i * size + j] != j + 1;
      signs[i] = static_cast<T>(1 - swaps % 2 * 2);
    }
  });
}

template <class T>
void check_diagonals(matrices::Caller caller, const View& view) {
  const matrices::BatchOffsets offsets(view, matrices::batch_of(view.sizes));
  const std::int64_t size = view.sizes[-1];
  const std::int64_t step = view.strides[-1] + view.strides[-2];
  const T* const data = view.data<T>();
  for (std::int64_t i = 0, count = matrices::matrix_count(view); i < count; ++i) {
    const T* const diagonal = data + offsets(i);
    for (std::int64_t j = 0; j < size; ++j) {
      if (diagonal[j * step] == 0) matrices::fail_pivot(caller, view, i, j);
    }
  }
}

/// Calls `solve(index, matrix, solution, threads)` for each system of a launch of TriangularSolve or LuSolve.
template <class T, class Solve>
void for_each_system(const Launch& launch, const Solve& solve) {
  const View& solution = launch.output();
  const View& matrix = launch.view(ops::TriangularSolve::matrix);
  const std::int64_t size = solution.sizes[-2];
  const std::int64_t columns = solution.sizes[-1];
  const matrices::BatchOffsets offsets(matrix, matrices::batch_of(solution.sizes));
  const Matrix<T> first = matrix_of<T>(matrix, false);
  T* const data = solution.data<T>();
  share_matrices(matrices::matrix_count(solution), size * size * (columns + 4) / 2, [&](Range range, int threads) {
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      solve(i, Matrix<T>{first.data + offsets(i), first.row_stride, first.column_stride},
            RowBlock<T>{data + i * size * columns, columns}, threads);
    }
  });
}

template <class T>
void triangular_solve_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<matrices::TriangularParameters>();
  if (!how.unit_diagonal) check_diagonals<T>(how.caller, launch.view(ops::TriangularSolve::matrix));
  const std::int64_t size = launch.output().sizes[-2];
  for_each_system<T>(launch, [&](std::int64_t /*index*/, const Matrix<T>& a, RowBlock<T> x, int threads) {
    substitute<T>({a, size, how.upper, how.unit_diagonal}, x, x.step, threads);
  });
}

template <class T>
void lu_solve_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<matrices::LuSolveParameters>();
  check_diagonals<T>(how.caller, launch.view(ops::LuSolve::matrix));
  const std::int64_t size = launch.output().sizes[-2];
  const matrices::BatchOffsets offsets(launch.view(ops::LuSolve::pivots), matrices::batch_of(launch.output().sizes), 1);
  const auto* const all_pivots = launch.data<std::int32_t>(ops::LuSolve::pivots);
  const auto swap_vectors = GRADWELL_DISPATCH(swap_rows<T>);
  for_each_system<T>(launch, [&](std::int64_t index, const Matrix<T>& a, RowBlock<T> x, int threads) {
    const std::int32_t* const pivots = all_pivots + offsets(index);
    const auto exchange = [&](std::int64_t row) {
      T* const other = x.row(pivots[row] - 1);
      x.step == 1 ? std::swap(*x.row(row), *other) : swap_vectors(x.row(row), other, x.step);
    };
    const Triangle<T> lower{a, size, false, true};
    const Triangle<T> upper{a, size, true, false};
    for (std::int64_t row = 0; !how.transposed && row < size; ++row) exchange(row);
    substitute(how.transposed ? upper.transposed() : lower, x, x.step, threads);
    substitute(how.transposed ? lower.transposed() : upper, x, x.step, threads);
    for (std::int64_t row = size - 1; how.transposed && row >= 0; --row) exchange(row);
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::Cholesky, T> = &cholesky_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Lu, T> = &lu_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::TriangularSolve, T> = &triangular_solve_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::LuSolve, T> = &lu_solve_kernel<T>;

}  // namespace gradwell::detail::cpu
