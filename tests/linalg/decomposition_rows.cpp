// The rows of linalg.hpp's other ops. Singular vectors and eigenvectors have arbitrary signs, so rows square them.
#include <limits>

#include "linalg/rows.hpp"

namespace op_table {
namespace {

Op qr_in(const char* mode) {
  return in_float([mode](const Inputs& x) {
    const auto [q, r] = linalg::qr(dominant(x[0]), {.mode = mode});
    return flat(x, {q, r});
  });
}

Op svd_with(bool full_matrices) {
  return in_float([full_matrices](const Inputs& x) {
    const auto [u, s, vh] = linalg::svd(dominant(x[0]), {.full_matrices = full_matrices});
    const std::int64_t k = s.size(-1);
    return flat(x, {u.slice(-1, 0, k).square(), s, vh.slice(-2, 0, k).square()});
  });
}

gw::AnyTensor eigenpairs(const Inputs& x) {
  const auto [values, vectors] = linalg::eigh(definite(x[0]));
  return flat(x, {values, vectors.square()});
}

gw::AnyTensor fit_with_residuals(const Inputs& x) {
  const auto fit = linalg::lstsq(dominant(x[0]), x[1], {.driver = "gels"});
  return flat(x, {fit.solution, fit.residuals});
}

gw::AnyTensor vector_norms(const Inputs& x) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return flat(x, {linalg::vector_norm(x[0]), linalg::vector_norm(x[0], 1, 0), linalg::vector_norm(x[0], -infinity),
                  linalg::vector_norm(x[0], {.ord = 3, .dim = {0, -1}, .keepdim = true})});
}

gw::AnyTensor matrix_norms(const Inputs& x) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const gw::AnyTensor a = dominant(x[0]);
  Inputs norms{linalg::matrix_norm(a), linalg::matrix_norm(a, "nuc"),
               linalg::matrix_norm(a.permute({2, 0, 1}), {.ord = 2, .dim = {-1, 0}, .keepdim = true})};
  for (const double order : {1.0, -1.0, -2.0, infinity, -infinity}) norms.push_back(linalg::matrix_norm(a, order));
  return flat(x, norms);
}

std::vector<Row> decomposition_rows() {
  return {
      Row{"qr", qr_in("reduced")},
      Row{"qr_complete", qr_in("complete")},
      Row{"svd", svd_with(false)},
      Row{"svd_full", svd_with(true)},
      Row{"svdvals", MATRIX_OP(linalg::svdvals(x[0]))}.refusing({{3}}, "svdvals: expected matrices"),
      Row{"eigh", in_float(&eigenpairs)},
      Row{"eigvalsh", MATRIX_OP(linalg::eigvalsh(definite(x[0]), {.UPLO = "U"}))},
      Row{"pinv", MATRIX_OP(linalg::pinv(dominant(x[0])))},
      Row{"pinv_hermitian", MATRIX_OP(linalg::pinv(-definite(x[0]), {.hermitian = true}))},
      Row{"lstsq", MATRIX_OP(linalg::lstsq(dominant(x[0]), x[1]).solution)}.refusing({{4, 2}, {3, 1}},
                                                                                     "4 rows against 3"),
      Row{"lstsq_residuals", in_float(&fit_with_residuals)},
      Row{"matrix_exp", MATRIX_OP(linalg::matrix_exp(x[0]))}.refusing({{2, 3}}, "matrix_exp: expected square"),
      Row{"vector_norm", &vector_norms},
      Row{"matrix_norm", in_float(&matrix_norms)},
  };
}

TABLE_FAMILY(Decompositions, "decompositions.txt", decomposition_rows());

}  // namespace
}  // namespace op_table
