// The Cholesky factor and the triangular solves of MultivariateNormal. They are linalg's, which need no LAPACK. On a
// GPU they need cuSOLVER, so a program without it runs them on the CPU.
#pragma once

#include "gradwell/gradwell.hpp"
#include "gradwell/ops/linalg/solvers.hpp"

namespace gradwell::detail {

template <class T>
Tensor<T> where_solvers_run(const Tensor<T>& matrix) {
  return view_of(matrix).backend().supports(ops::Cholesky::def, dtype_of<T>) ? matrix : matrix.to(Device::cpu());
}

template <class T>
Tensor<T> lower_factor(const Tensor<T>& matrix) {
  return linalg::cholesky(where_solvers_run(matrix)).to(matrix.device());
}

/// `rows` times the inverse of Lᵀ. The leading sizes of the two are broadcast.
template <class T>
Tensor<T> solve_rows(const Tensor<T>& lower, const Tensor<T>& rows) {
  return linalg::solve_triangular(where_solvers_run(lower), where_solvers_run(rows).mT(), {.upper = false})
      .mT()
      .to(rows.device());
}

}  // namespace gradwell::detail
