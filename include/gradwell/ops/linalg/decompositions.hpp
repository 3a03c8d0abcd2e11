// QR, the singular value decomposition and the symmetric eigenproblem.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "gradwell/ops/linalg/solvers.hpp"

namespace gradwell {
namespace linalg {

/// What `qr` returns: A = Q R.
template <class T>
struct Qr {
  Tensor<T> Q;  ///< has orthonormal columns
  Tensor<T> R;  ///< is upper triangular
};

/// What `svd` returns: A = U diag(S) Vh.
template <class T>
struct Svd {
  Tensor<T> U;   ///< the left singular vectors, as columns
  Tensor<T> S;   ///< the singular values, the largest first
  Tensor<T> Vh;  ///< the right singular vectors, as rows
};

/// What `eigh` returns.
template <class T>
struct Eigh {
  Tensor<T> eigenvalues;   ///< the smallest first
  Tensor<T> eigenvectors;  ///< as orthonormal columns
};

/// The options of `qr`, for matrices [m, n] with k = min(m, n).
struct QrOptions {
  /// "reduced" gives Q [m, k] and R [k, n]; "complete" gives Q [m, m] and R [m, n]; "r" gives an empty Q and R [k, n].
  std::string mode = "reduced";
};

/// The options of `svd`, for matrices [m, n] with k = min(m, n).
struct SvdOptions {
  bool full_matrices = true;  ///< U [m, m] and Vh [n, n], in place of U [m, k] and Vh [k, n]
};

/// The options of `eigh` and `eigvalsh`.
struct EighOptions {
  std::string UPLO = "L";  ///< "L" reads only the lower triangle, and "U" the upper
};

}  // namespace linalg

namespace detail::matrices {

/// The orthonormal factor of matrices that have no elements.
template <class K>
void fill_with_identity(const Tensor<K>& factor) {
  if (factor.defined() && factor.numel() > 0) copy_into(factor, identity_beside(factor, factor.size(-1)));
}

template <class K>
Tensor<K> grad_or_zeros(const Backward& pass, std::size_t output, const Tensor<K>& model) {
  return pass.grad(output).defined() ? typed<K>(pass.grad(output)) : zeros_like(model);
}

template <class K>
Tensor<K> skew(const Tensor<K>& x) {
  return x - transposed(x);
}

/// values[j] - values[i] at row i and column j, and ones on the diagonal.
template <class K>
Tensor<K> gaps_between(const Tensor<K>& values) {
  return where(eye<bool>(values.size(-1), values.device()), 1, unsqueeze(values, -2) - unsqueeze(values, -1));
}

template <class K>
void qr_derivative(Backward& pass) {
  const Tensor<K> q = pass.saved<K>(0);
  const Tensor<K> r = pass.saved<K>(1);
  if (!q.defined()) fail({"qr: its derivative needs Q, which mode r does not compute: use mode reduced"});
  const std::int64_t k = r.size(-2);
  const std::int64_t columns = r.size(-1);
  if (k > columns) fail({"qr: mode complete has no derivative where rows outnumber columns: use mode reduced"});
  const Tensor<K> q_grad = grad_or_zeros(pass, 0, q);
  const Tensor<K> r_grad = grad_or_zeros(pass, 1, r);
  const Tensor<K> b = times(r_grad, r, right_transposed) - times(q, q_grad, left_transposed);
  const TriangularParameters lower{Caller::qr, false};
  if (k == columns)
    return pass.set(0,
                    substituted_from_right(transposed(r), times(q, triu(b) + transposed(triu(b, 1))) + q_grad, lower));
  const Tensor<K> square = substituted_from_right(transposed(slice(r, -1, 0, k)), times(q, tril(skew(-b))), lower);
  pass.set(0, pad(square, {0, columns - k}) + times(q, r_grad));
}

template <class K>
void svd_derivative(Backward& pass) {
  const Tensor<K> s = pass.saved<K>(1);
  const std::int64_t k = s.size(-1);
  const Tensor<K> u = slice(pass.saved<K>(0), -1, 0, k);
  const Tensor<K> vh = slice(pass.saved<K>(2), -2, 0, k);
  const Tensor<K> s_grad = grad_or_zeros(pass, 1, s);
  const bool has_u = pass.grad(0).defined();
  const bool has_vh = pass.grad(2).defined();
  if (!has_u && !has_vh) return pass.set(0, times(u * unsqueeze(s_grad, -2), vh));

  const Tensor<K> u_grad = slice(grad_or_zeros(pass, 0, u), -1, 0, k);
  const Tensor<K> vh_grad = slice(grad_or_zeros(pass, 2, vh), -2, 0, k);
  const Tensor<K> s_row = unsqueeze(s, -2);
  const Tensor<K> s_column = unsqueeze(s, -1);
  const Tensor<K> turns =
      skew(times(u, u_grad, left_transposed)) * s_row + s_column * skew(times(vh, vh_grad, right_transposed));
  const Tensor<K> inner = with_diagonal(s_grad, turns / gaps_between(s * s));
  // The longer factor can also turn out of its own span.
  if (has_u && u.size(-2) > k) {
    const Tensor<K> scaled = u_grad / s_row;
    return pass.set(0, times(times(u, inner - times(u, scaled, left_transposed)) + scaled, vh));
  }
  if (has_vh && vh.size(-1) > k) {
    const Tensor<K> scaled = vh_grad / s_column;
    return pass.set(0, times(u, times(inner - times(scaled, vh, right_transposed), vh) + scaled));
  }
  pass.set(0, times(times(u, inner), vh));
}

template <class K>
void eigh_derivative(Backward& pass) {
  const Tensor<K> values = pass.saved<K>(0);
  const Tensor<K> vectors = pass.saved<K>(1);
  const Tensor<K> values_grad = grad_or_zeros(pass, 0, values);
  if (!pass.grad(1).defined())
    return pass.set(0, times(vectors * unsqueeze(values_grad, -2), vectors, right_transposed));
  const Tensor<K> turns = skew(times(vectors, typed<K>(pass.grad(1)), left_transposed)) * 0.5;
  pass.set(0,
           times(times(vectors, with_diagonal(values_grad, turns / gaps_between(values))), vectors, right_transposed));
}

enum class Vectors : std::uint8_t { if_needed, reduced, full };

template <class K>
linalg::Svd<K> svd_of(Caller caller, const Tensor<K>& a, Vectors vectors) {
  const char* const name = name_of(caller);
  check_real(name, a);
  check_matrices(name, sizes_of(a));
  const Shape batch = batch_of(sizes_of(a));
  const std::int64_t m = a.size(-2);
  const std::int64_t n = a.size(-1);
  const std::int64_t k = std::min(m, n);
  linalg::Svd<K> result{{}, allocate_beside<K>(name, a, with_batch(batch, {k})), {}};
  if (vectors != Vectors::if_needed || needs_grad(a)) {
    result.U = typed<K>(allocate_column_major(name, a, with_batch(batch, {m, vectors == Vectors::full ? m : k})));
    result.Vh = typed<K>(allocate_column_major(name, a, with_batch(batch, {vectors == Vectors::full ? n : k, n})));
  }
  if (a.numel() == 0) {
    fill_with_identity(result.U);
    fill_with_identity(result.Vh);
  } else {
    start<ops::Svd, K>(a.dtype(),
                       {.values = writes(result.S),
                        .u = writes_if_defined(result.U),
                        .vh = writes_if_defined(result.Vh),
                        .input = reads(a)},
                       caller);
  }
  if (needs_grad(a))
    record_outputs(name, {result.U, result.S, result.Vh}, a, {result.U, result.S, result.Vh}, &svd_derivative<K>);
  return result;
}

template <class K>
linalg::Eigh<K> eigh_of(Caller caller, const Tensor<K>& input, const std::string& triangle, bool with_vectors) {
  const char* const name = name_of(caller);
  check_real(name, input);
  const Shape& sizes = sizes_of(input);
  check_square(name, sizes);
  const bool upper = triangle == "U" || triangle == "u";
  if (!upper && triangle != "L" && triangle != "l") fail({name, ": UPLO must be L or U, not \"", triangle, "\""});
  const Tensor<K> a = upper ? transposed(input) : input;
  linalg::Eigh<K> result{allocate_beside<K>(name, a, Shape(sizes.begin(), sizes.end() - 1)), {}};
  auto& [values, vectors] = result;
  if (with_vectors || needs_grad(a)) vectors = typed<K>(allocate_column_major(name, a, sizes));
  if (a.numel() > 0)
    start<ops::Eigh, K>(a.dtype(), {.values = writes(values), .vectors = writes_if_defined(vectors), .input = reads(a)},
                        caller);
  if (needs_grad(a)) record_outputs(name, {values, vectors}, a, {values, vectors}, &eigh_derivative<K>);
  return result;
}

}  // namespace detail::matrices

namespace linalg {

/// The QR decomposition of matrices [..., m, n], by Householder reflections. R's diagonal may be negative. The
/// derivative needs the first min(m, n) columns to be independent.
/// @throws Error for an unknown mode.
template <class T>
Qr<T> qr(const Tensor<T>& input, const QrOptions& options = {}) {
  using namespace detail;
  using namespace matrices;
  check_real("qr", input);
  check_matrices("qr", sizes_of(input));
  const std::string& mode = options.mode;
  if (mode != "reduced" && mode != "complete" && mode != "r")
    fail({"qr: \"", mode, "\" is not a mode: expected reduced, complete or r"});
  const Shape batch = batch_of(sizes_of(input));
  const std::int64_t m = input.size(-2);
  const std::int64_t n = input.size(-1);
  const std::int64_t k = mode == "complete" ? m : std::min(m, n);
  const auto q = mode == "r" ? Tensor<T>() : typed<T>(allocate_column_major("qr", input, with_batch(batch, {m, k})));
  const auto r = typed<T>(allocate_column_major("qr", input, with_batch(batch, {k, n})));
  if (input.numel() == 0) {
    fill_with_identity(q);
  } else {
    start<ops::Qr, T>(input.dtype(), {.r = writes(r), .q = writes_if_defined(q), .input = reads(input)});
  }
  if (needs_grad(input)) record_outputs("qr", {q, r}, input, {q, r}, &qr_derivative<T>);
  return {q.defined() ? q : allocate_beside<T>("qr", input, {0}), r};
}

/// The singular value decomposition of matrices [..., m, n]. Each pair of vectors has an arbitrary sign. The vectors'
/// gradient is finite only for distinct singular values, and is ignored past the first min(m, n).
/// @throws Error that names the first matrix with a NaN or an infinity.
template <class T>
Svd<T> svd(const Tensor<T>& input, const SvdOptions& options = {}) {
  using namespace detail::matrices;
  return svd_of(Caller::svd, input, options.full_matrices ? Vectors::full : Vectors::reduced);
}

/// Only the singular values of `svd`, [..., min(m, n)]. Their gradient is always finite.
template <class T>
Tensor<T> svdvals(const Tensor<T>& input) {
  using namespace detail::matrices;
  return svd_of(Caller::svdvals, input, Vectors::if_needed).S;
}

/// The eigenvalues and eigenvectors of symmetric matrices [..., n, n]. Each vector has an arbitrary sign, and their
/// gradient is finite only for distinct eigenvalues.
/// @throws Error that names the first matrix with a NaN or an infinity.
template <class T>
Eigh<T> eigh(const Tensor<T>& input, const EighOptions& options = {}) {
  return detail::matrices::eigh_of(detail::matrices::Caller::eigh, input, options.UPLO, true);
}

/// Only the eigenvalues of `eigh`, [..., n]. Their gradient is always finite.
template <class T>
Tensor<T> eigvalsh(const Tensor<T>& input, const EighOptions& options = {}) {
  return detail::matrices::eigh_of(detail::matrices::Caller::eigvalsh, input, options.UPLO, false).eigenvalues;
}

}  // namespace linalg
}  // namespace gradwell
