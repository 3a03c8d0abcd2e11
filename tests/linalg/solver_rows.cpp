// The rows of the ops that a GPU runs with cuSOLVER and cuBLAS.
#include "linalg/rows.hpp"

namespace op_table {
namespace {

gw::AnyTensor sign_and_log(const Inputs& x) {
  const auto [sign, logabsdet] = linalg::slogdet(scrambled(x[0]));
  return flat(x, {sign, logabsdet});
}

std::vector<Row> solver_rows() {
  using linalg::solve_triangular;
  return {
      Row{"cholesky", MATRIX_OP(linalg::cholesky(definite(x[0])))},
      Row{"cholesky_upper", MATRIX_OP(linalg::cholesky(definite(x[0]), {.upper = true}))},
      Row{"cholesky_solve", MATRIX_OP(gw::cholesky_solve(x[0], dominant(x[1]).tril()))}.refusing(
          {{2, 1}, {3, 3}},
          "cholesky_solve: the matrices [3, 3] and the right-hand sides [2, 1] do not fit: 3 rows against 2"),
      Row{"cholesky_solve_upper", MATRIX_OP(gw::cholesky_solve(x[0], dominant(x[1]).triu(), {.upper = true}))},
      Row{"solve", MATRIX_OP(linalg::solve(scrambled(x[0]), x[1]))}
          .refusing({{2, 3}, {2, 1}}, "solve: expected square matrices [..., n, n], got shape [2, 3]")
          .refusing({{2, 3, 3}, {4, 3, 1}}, "solve: "),
      Row{"solve_from_right", MATRIX_OP(linalg::solve(scrambled(x[0]), x[1], {.left = false}))}
          .refusing({{3, 3}, {3}}, "must be matrices")
          .refusing({{3, 3}, {3, 2}}, "3 columns against 2"),
      Row{"solve_lower", MATRIX_OP(solve_triangular(dominant(x[0]), x[1], {.upper = false}))}.refusing(
          {{3, 3}, {3}}, "solve_triangular: expected matrices"),
      Row{"solve_upper_from_right", MATRIX_OP(solve_triangular(dominant(x[0]), x[1], {.upper = true, .left = false}))},
      Row{"solve_unitriangular", MATRIX_OP(solve_triangular(x[0], x[1], {.upper = true, .unitriangular = true}))},
      Row{"inv", MATRIX_OP(linalg::inv(scrambled(x[0])))},
      Row{"det", MATRIX_OP(linalg::det(x[0]))}.refusing({{3}}, "det: expected square matrices"),
      Row{"slogdet", in_float(&sign_and_log)},
  };
}

TABLE_FAMILY(Solvers, "solvers.txt", solver_rows());

}  // namespace
}  // namespace op_table
