// The pseudoinverse, and least squares.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "gradwell/ops/linalg/decompositions.hpp"

namespace gradwell {
namespace linalg {

/// The options of `pinv`. Singular values up to max(atol, rtol × the largest) count as 0.
struct PinvOptions {
  double atol = 0;                  ///< the absolute tolerance
  std::optional<double> rtol = {};  ///< by default max(m, n) times the type's epsilon, or 0 if `atol` is positive
  bool hermitian = false;           ///< takes the matrices as symmetric, and reads only their lower triangle
};

/// The options of `lstsq`.
struct LstsqOptions {
  /// Singular values below this share of the largest count as 0. By default it is max(m, n) times the type's epsilon.
  std::optional<double> rcond = {};
  /// "gelsy" is QR with pivoting; "gelsd" and "gelss" are SVD; "gels" is QR, and needs full rank.
  std::string driver = "gelsy";
};

/// What `lstsq` returns. A field that the driver does not give has the shape [0].
template <class T>
struct Lstsq {
  /// X: [..., n, k], or [..., n] for vectors.
  Tensor<T> solution;
  /// The squared norms of the columns of A X - B. Not from "gelsy", and only if m > n and every rank is full.
  Tensor<T> residuals;
  /// Each matrix's rank. Not from "gels".
  Tensor<std::int64_t> rank;
  /// Each matrix's singular values, from "gelsd" and "gelss".
  Tensor<T> singular_values;
};

}  // namespace linalg

namespace detail::matrices {

inline double epsilon_of(DType dtype) { return dtype == DType::float32 ? 0x1p-23 : 0x1p-52; }

inline double default_tolerance(const AnyTensor& a) {
  return epsilon_of(a.dtype()) * static_cast<double>(std::max(a.size(-2), a.size(-1)));
}

/// A's gradient, given that of its pseudoinverse P. It holds while the rank stays as it is.
template <class K>
Tensor<K> pinv_gradient(const Tensor<K>& a, const Tensor<K>& p, const Tensor<K>& grad) {
  // So that the square products have the shorter side.
  if (a.size(-2) > a.size(-1)) return transposed(pinv_gradient(transposed(a), transposed(p), transposed(grad)));
  const Tensor<K> inner = times(grad, p, left_transposed);
  const Tensor<K> outer = times(inner, p, right_transposed);
  return outer - transposed(times(p, inner)) - times(times(a, p), outer) +
         times(times(p, p, left_transposed), transposed(grad) - times(inner, a));
}

template <class K>
Tensor<K> pseudoinverse_values(Caller caller, const Tensor<K>& a, double atol, double rtol, bool hermitian) {
  const NoGrad no_grad;
  if (a.numel() == 0) return zeros_like(transposed(a));
  const auto inverted = [&](const Tensor<K>& values) {
    const Tensor<bool> is_kept = abs(values) > clamp_min(amax(abs(values), -1, true) * rtol, atol);
    return unsqueeze(where(is_kept, reciprocal(where(is_kept, values, 1)), 0), -2);
  };
  if (hermitian) {
    const auto [values, vectors] = eigh_of(caller, a, "L", true);
    return times(vectors * inverted(values), vectors, right_transposed);
  }
  const auto [u, s, vh] = svd_of(caller, a, Vectors::reduced);
  return times(transposed(vh) * inverted(s), u, right_transposed);
}

template <class K>
Tensor<K> pseudoinverse(Caller caller, const Tensor<K>& a, double atol, double rtol, bool hermitian) {
  const Tensor<K> result = pseudoinverse_values(caller, a, atol, rtol, hermitian);
  if (!needs_grad(a)) return result;
  record("pinv", result, {a}, {a, result},
         [](Backward& pass) { pass.set(0, pinv_gradient(pass.saved<K>(0), pass.saved<K>(1), pass.grad<K>())); });
  return result;
}

inline LstsqMethod lstsq_method(const std::string& driver) {
  if (driver == "gelsy") return LstsqMethod::pivoted_qr;
  if (driver == "gelsd" || driver == "gelss") return LstsqMethod::svd;
  if (driver != "gels") fail({"lstsq: \"", driver, "\" is not a driver: expected gelsy, gelsd, gelss or gels"});
  return LstsqMethod::full_rank;
}

/// For matrices `b`. It leaves the residuals undefined, and the singular values too unless the method finds them.
template <class K>
linalg::Lstsq<K> least_squares(const Tensor<K>& a, const Tensor<K>& b, LstsqParameters how) {
  const Shape batch = broadcast_shapes("lstsq", batch_of(sizes_of(a)), batch_of(sizes_of(b)));
  const std::int64_t m = a.size(-2);
  const std::int64_t n = a.size(-1);
  const std::int64_t k = b.size(-1);
  linalg::Lstsq<K> result{typed<K>(allocate_column_major("lstsq", a, with_batch(batch, {n, k}))),
                          {},
                          zeros<std::int64_t>(batch, a.device()),
                          {}};
  if (how.method == LstsqMethod::svd)
    result.singular_values = allocate_beside<K>("lstsq", a, with_batch(batch, {std::min(m, n)}));
  if (a.numel() == 0 || result.rank.numel() == 0) {
    copy_into(result.solution, filled_beside("lstsq", a, {}, 0));
  } else {
    const NoGrad no_grad;
    start<ops::Lstsq, K>(a.dtype(),
                         {.solution = writes(result.solution),
                          .rank = writes(result.rank),
                          .singular_values = writes_if_defined(result.singular_values),
                          .matrix = reads(expand(a, with_batch(batch, {m, n}))),
                          .targets = reads(expand(b, with_batch(batch, {m, k})))},
                         how);
  }
  if (!needs_grad(a, b)) return result;
  record("lstsq", result.solution, {a, b}, {a, for_gradient_of(a, b)}, [rcond = how.rcond](Backward& pass) {
    const Tensor<K> matrix = pass.saved<K>(0);
    const Tensor<K> inverse = pseudoinverse(Caller::lstsq, matrix, 0, rcond, false);
    if (pass.needs(0))
      pass.set(0, pinv_gradient(matrix, inverse, times(pass.grad<K>(), pass.saved<K>(1), right_transposed)));
    if (pass.needs(1)) pass.set(1, times(inverse, pass.grad<K>(), left_transposed));
  });
  return result;
}

}  // namespace detail::matrices

namespace linalg {

/// The Moore-Penrose pseudoinverse of matrices [..., m, n], from their SVD.
/// @return [..., n, m]
/// @throws Error that names the first matrix with a NaN or an infinity.
template <class T>
Tensor<T> pinv(const Tensor<T>& input, const PinvOptions& options = {}) {
  using namespace detail;
  using namespace matrices;
  check_real("pinv", input);
  (options.hermitian ? check_square : check_matrices)("pinv", sizes_of(input));
  const double rtol = options.rtol.value_or(options.atol > 0 ? 0 : default_tolerance(input));
  return pseudoinverse(Caller::pinv, input, options.atol, rtol, options.hermitian);
}

/// The X of least norm among those that minimize ‖A X - B‖. The batches broadcast.
/// @param a  [..., m, n]
/// @param b  Matrices [..., m, k]; or vectors, by the rule of `solve`.
/// @throws Error if the shapes do not fit, or one that names the first matrix with a NaN or an infinity.
template <class T, class U>
Lstsq<T> lstsq(const Tensor<T>& a, const Tensor<U>& b, const LstsqOptions& options = {}) {
  using namespace detail;
  using namespace matrices;
  check_same_type("lstsq", a, b);
  check_real("lstsq", a);
  check_matrices("lstsq", sizes_of(a));
  const bool has_vectors = are_vectors(sizes_of(a), sizes_of(b));
  const Tensor<T> sides = typed<T>(AnyTensor(has_vectors ? unsqueeze(b, -1) : b));
  check_system("lstsq", a, sides);
  const LstsqMethod method = lstsq_method(options.driver);
  double rcond = options.rcond.value_or(default_tolerance(a));
  if (rcond < 0) rcond = epsilon_of(a.dtype());
  if (method == LstsqMethod::full_rank) rcond = 0;
  // At exactly 0, gelsy would count a zero pivot into the rank, and divide by it.
  rcond = std::max<double>(rcond, std::numeric_limits<float>::min());
  Lstsq<T> result = least_squares(a, sides, {rcond, method});

  const bool has_residuals = method != LstsqMethod::pivoted_qr && a.size(-2) > a.size(-1) &&
                             (method == LstsqMethod::full_rank || all(result.rank == a.size(-1)).item());
  result.residuals =
      has_residuals ? sum(square(times(a, result.solution) - sides), -2) : allocate_beside<T>("lstsq", a, {0});
  if (method == LstsqMethod::full_rank) result.rank = allocate_beside<std::int64_t>("lstsq", a, {0});
  if (method != LstsqMethod::svd) result.singular_values = allocate_beside<T>("lstsq", a, {0});
  if (has_vectors) result.solution = typed<T>(as_new_tensor(squeeze(result.solution, -1)));
  return result;
}

}  // namespace linalg
}  // namespace gradwell
