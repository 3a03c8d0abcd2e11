// Launches Cholesky, LU and the solvers. Matrices that are few and large go to cuSOLVER or cuBLAS in turn, and the
// others to their batched calls.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/linalg/cuda/solver_calls.hpp"
#include "gradwell/ops/linalg/cuda/solver_kernels.cuh"

namespace gradwell::detail::cuda {

inline int solver_size(const Launch& launch, std::int64_t size) {
  if (size > std::numeric_limits<int>::max())
    fail({launch.name(), ": ", size, " is too large for cuSOLVER's and cuBLAS's 32-bit sizes"});
  return static_cast<int>(size);
}

inline bool goes_in_turn(std::int64_t count, std::int64_t size) {
  return count == 1 || size > 512 || (count <= 8 && size >= 64);
}

/// Calls `call(first, count)` on parts of a batch that each fit in a grid's second or third dimension.
template <class Call>
void for_each_grid(std::int64_t count, const Call& call) {
  constexpr std::int64_t most = 65535;
  for (std::int64_t first = 0; first < count; first += most)
    call(first, static_cast<int>(std::min(most, count - first)));
}

/// An operand's matrix for each of the output's.
template <class T>
class OperandMatrices {
 public:
  OperandMatrices(const Launch& launch, std::size_t operand)
      : first_(launch.data<T>(operand)),
        count_(matrices::matrix_count(launch.output())),
        offsets_(launch.view(operand), matrices::batch_of(launch.output().sizes)) {}

  T* operator[](std::int64_t index) const { return first_ + offsets_(index); }

  void write_pointers(Context& gpu, const Scratch<T*>& pointers) const {
    gpu.launch(&matrix_pointers_kernel<T>, gpu.blocks_for(count_), pointers.get(), first_, count_, offsets_);
  }

 private:
  T* first_;
  std::int64_t count_;
  matrices::BatchOffsets offsets_;
};

/// Throws for the first matrix with a bad diagonal. That waits for the GPU, as PyTorch does, so that a program can
/// catch the error at the call. A graph cannot wait, so there the error comes with the next read.
template <class T>
void check_pivots(Context& gpu, matrices::Caller caller, const View& view, const Scratch<int>& info) {
  const std::int64_t count = matrices::matrix_count(view);
  const Diagonals diagonals{
      {view, matrices::batch_of(view.sizes)}, count, view.sizes[-1], view.strides[-1] + view.strides[-2]};
  gpu.launch(&bad_diagonal_kernel<T>, gpu.blocks_for(count), info.get(), view.data<T>(), diagonals,
             caller == matrices::Caller::cholesky);
  if (gpu.is_capturing())
    return gpu.launch(&report_pivots_kernel<int>, gpu.blocks_for(count), info.get(), count, caller,
                      gpu.faults().sink());
  std::vector<int> rows(static_cast<std::size_t>(count));
  check(cudaMemcpyAsync(rows.data(), info.get(), rows.size() * sizeof(int), cudaMemcpyDeviceToHost, gpu.queue()),
        "cudaMemcpyAsync");
  gpu.stream().wait();
  const auto bad = std::find_if(rows.begin(), rows.end(), [](int row) { return row != 0; });
  if (bad != rows.end()) matrices::fail_pivot(caller, view, bad - rows.begin(), *bad - 1);
}

template <class T>
void check_divisors(Context& gpu, matrices::Caller caller, const View& view) {
  check_pivots<T>(gpu, caller, view, Scratch<int>(gpu.backend().pool(), matrices::matrix_count(view)));
}

inline cusolverDnHandle_t solver_of(Context& gpu) { return gpu.extension<DenseSolver>().on(gpu.queue()); }

template <class T>
void factor_cholesky(Context& gpu, const Launch& launch) {
  using Calls = SolverCalls<T>;
  constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
  const View& view = launch.output();
  const std::int64_t count = matrices::matrix_count(view);
  const int n = solver_size(launch, view.sizes[-1]);
  const OperandMatrices<T> a(launch, ops::Cholesky::matrix);
  cusolverDnHandle_t solver = solver_of(gpu);
  Pool& pool = gpu.backend().pool();
  const Scratch<int> info(pool, count);
  if (goes_in_turn(count, n)) {
    int size = 0;
    check(Calls::potrf_workspace(solver, lower, n, a[0], n, &size), "cusolverDnPotrf_bufferSize");
    const Scratch<T> work(pool, size);
    for (std::int64_t i = 0; i < count; ++i)
      check(Calls::potrf(solver, lower, n, a[i], n, work.get(), size, info.get() + i), "cusolverDnPotrf");
  } else {
    const Scratch<T*> pointers(pool, count);
    a.write_pointers(gpu, pointers);
    for_each_grid(count, [&](std::int64_t first, int some) {
      check(Calls::potrf_batched(solver, lower, n, pointers.get() + first, n, info.get() + first, some),
            "cusolverDnPotrfBatched");
    });
  }
  gpu.launch(&clear_upper_kernel<T>, gpu.blocks_for(view.numel), a[0], view.numel, n);
  check_pivots<T>(gpu, matrices::Caller::cholesky, view, info);
}

template <class T>
void factor_lu(Context& gpu, const Launch& launch) {
  using Calls = SolverCalls<T>;
  const std::int64_t count = matrices::matrix_count(launch.output());
  const int n = solver_size(launch, launch.output().sizes[-1]);
  const OperandMatrices<T> a(launch, ops::Lu::matrix);
  auto* const pivots = launch.data<std::int32_t>(ops::Lu::pivots);
  Pool& pool = gpu.backend().pool();
  const Scratch<int> info(pool, count);  // not read: the solvers look at U's diagonal
  if (goes_in_turn(count, n)) {
    cusolverDnHandle_t solver = solver_of(gpu);
    int size = 0;
    check(Calls::getrf_workspace(solver, n, n, a[0], n, &size), "cusolverDnGetrf_bufferSize");
    const Scratch<T> work(pool, size);
    for (std::int64_t i = 0; i < count; ++i)
      check(Calls::getrf(solver, n, n, a[i], n, work.get(), pivots + i * n, info.get() + i), "cusolverDnGetrf");
  } else {
    const Scratch<T*> pointers(pool, count);
    a.write_pointers(gpu, pointers);
    for_each_grid(count, [&](std::int64_t first, int some) {
      check(Calls::getrf_batched(gpu.blas().handle(), n, pointers.get() + first, n, pivots + first * n,
                                 info.get() + first, some),
            "cublasGetrfBatched");
    });
  }
  gpu.launch(&permutation_sign_kernel<T>, gpu.blocks_for(count), launch.data<T>(ops::Lu::sign), pivots, count, n);
}

/// Calls `one(index, a, x)` for each system of a launch of TriangularSolve or LuSolve, or else
/// `many(first, count, a_pointers, x_pointers)` on parts of its batch.
template <class T, class One, class Many>
void solve_systems(Context& gpu, const Launch& launch, const One& one, const Many& many) {
  const std::int64_t count = matrices::matrix_count(launch.output());
  const OperandMatrices<T> a(launch, ops::TriangularSolve::matrix);
  const OperandMatrices<T> x(launch, ops::TriangularSolve::solution);
  if (goes_in_turn(count, launch.output().sizes[-2])) {
    for (std::int64_t i = 0; i < count; ++i) one(i, a[i], x[i]);
    return;
  }
  const Scratch<T*> a_pointers(gpu.backend().pool(), count);
  const Scratch<T*> x_pointers(gpu.backend().pool(), count);
  a.write_pointers(gpu, a_pointers);
  x.write_pointers(gpu, x_pointers);
  for_each_grid(count, [&](std::int64_t first, int some) {
    many(first, some, a_pointers.get() + first, x_pointers.get() + first);
  });
}

template <class T>
void solve_with_triangle(Context& gpu, const Launch& launch) {
  using Calls = SolverCalls<T>;
  const auto how = launch.parameters.as<matrices::TriangularParameters>();
  const View& view = launch.view(ops::TriangularSolve::matrix);
  if (!how.unit_diagonal) check_divisors<T>(gpu, how.caller, view);
  const int n = solver_size(launch, view.sizes[-1]);
  const int columns = solver_size(launch, launch.output().sizes[-1]);
  // cuBLAS sees a row-major matrix as its transpose, whose triangle is the other one.
  const bool by_rows = n > 1 && view.strides[-1] == 1;
  const int leading = n == 1 ? 1 : solver_size(launch, view.strides[by_rows ? -2 : -1]);
  const cublasFillMode_t fill = how.upper != by_rows ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
  const cublasOperation_t on_a = by_rows ? CUBLAS_OP_T : CUBLAS_OP_N;
  const cublasDiagType_t diagonal = how.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  const T alpha = 1;
  cublasHandle_t blas = gpu.blas().handle();
  solve_systems<T>(
      gpu, launch,
      [&](std::int64_t /*index*/, const T* a, T* x) {
        check(Calls::trsm(blas, CUBLAS_SIDE_LEFT, fill, on_a, diagonal, n, columns, &alpha, a, leading, x, n),
              "cublasTrsm");
      },
      [&](std::int64_t /*first*/, int count, T** a, T** x) {
        check(Calls::trsm_batched(blas, CUBLAS_SIDE_LEFT, fill, on_a, diagonal, n, columns, &alpha, a, leading, x, n,
                                  count),
              "cublasTrsmBatched");
      });
}

template <class T>
void solve_with_lu(Context& gpu, const Launch& launch) {
  using Calls = SolverCalls<T>;
  const auto how = launch.parameters.as<matrices::LuSolveParameters>();
  check_divisors<T>(gpu, how.caller, launch.view(ops::LuSolve::matrix));
  const int n = solver_size(launch, launch.output().sizes[-2]);
  const int columns = solver_size(launch, launch.output().sizes[-1]);
  const cublasOperation_t on_a = how.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const auto* const pivots = launch.data<std::int32_t>(ops::LuSolve::pivots);
  // Both calls report there only a bad argument, which their status does too. cuBLAS wants that word on the host.
  const Scratch<int> device_info(gpu.backend().pool(), 1);
  int host_info = 0;
  solve_systems<T>(
      gpu, launch,
      [&](std::int64_t index, const T* a, T* x) {
        check(Calls::getrs(solver_of(gpu), on_a, n, columns, a, n, pivots + index * n, x, n, device_info.get()),
              "cusolverDnGetrs");
      },
      [&](std::int64_t first, int count, T** a, T** x) {
        check(Calls::getrs_batched(gpu.blas().handle(), on_a, n, columns, a, n, pivots + first * n, x, n, &host_info,
                                   count),
              "cublasGetrsBatched");
      });
}

template <Launcher for_float, Launcher for_double>
void by_type(Context& gpu, const Launch& launch) {
  (launch.dtype == DType::float32 ? for_float : for_double)(gpu, launch);
}

inline constexpr Launcher run_cholesky = &by_type<&factor_cholesky<float>, &factor_cholesky<double>>;
inline constexpr Launcher run_lu = &by_type<&factor_lu<float>, &factor_lu<double>>;
inline constexpr Launcher run_triangular_solve = &by_type<&solve_with_triangle<float>, &solve_with_triangle<double>>;
inline constexpr Launcher run_lu_solve = &by_type<&solve_with_lu<float>, &solve_with_lu<double>>;

}  // namespace gradwell::detail::cuda
