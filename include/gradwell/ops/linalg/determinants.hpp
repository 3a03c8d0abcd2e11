// Determinants, from LU.
#pragma once

#include <cstdint>

#include "gradwell/ops/linalg/solvers.hpp"

namespace gradwell {
namespace linalg {

/// What `slogdet` returns.
template <class T>
struct SignAndLog {
  Tensor<T> sign;       ///< 1 or -1, and 0 for a singular matrix
  Tensor<T> logabsdet;  ///< the logarithm of the determinant's magnitude
};

}  // namespace linalg

namespace detail::matrices {

/// U's diagonal.
template <class K>
Tensor<K> pivot_values(const LuFactors& lu) {
  Layout layout = view_of(lu.matrix);
  layout.strides[-2] += layout.strides[-1];
  layout.erase(layout.ndim() - 1);
  return typed<K>(alias(make_view("det", view_of(lu.matrix).storage, layout)));
}

template <class K>
Tensor<K> determinant_value(const LuFactors& lu) {
  return typed<K>(lu.sign) * prod(pivot_values<K>(lu), -1);
}

template <class K>
Tensor<K> inverse_transposed(Caller caller, const Tensor<K>& a, const LuFactors& lu) {
  return lu_solved(a, lu, identity_beside(a, a.size(-1)), {caller, true});
}

template <class K>
Tensor<K> as_matrices(const Tensor<K>& scalars) {
  return unsqueeze(unsqueeze(scalars, -1), -1);
}

/// det(A) A⁻ᵀ. It is a polynomial in A, so a zero pivot may be moved by a rounding error.
template <class K>
Tensor<K> cofactor_values(const Tensor<K>& a, const LuFactors& lu) {
  const NoGrad no_grad;
  const double epsilon = a.dtype() == DType::float32 ? 0x1p-24 : 0x1p-53;
  const Tensor<K> pivots = pivot_values<K>(lu);
  const Tensor<K> largest = amax(abs(pivots), -1, true);
  const LuFactors moved{clone_of(lu.matrix), lu.pivots, lu.sign};
  copy_into(pivot_values<K>(moved), where(pivots == 0, where(largest == 0, epsilon, largest) * epsilon, pivots));
  return as_matrices(determinant_value<K>(moved)) * inverse_transposed(Caller::det, a, moved);
}

/// The derivative of the determinant. Its own derivative throws for a singular matrix.
template <class K>
Tensor<K> cofactors(const Tensor<K>& a, const LuFactors& lu);

template <class K>
Tensor<K> determinant(const Tensor<K>& a, const LuFactors& lu) {
  const Tensor<K> result = determinant_value<K>(lu);
  if (!needs_grad(a)) return result;
  record("det", result, {a}, {a, lu.matrix, lu.pivots, lu.sign}, [](Backward& pass) {
    const Tensor<K> input = pass.saved<K>(0);
    if (input.numel() == 0) return pass.set(0, zeros_like(input));
    pass.set(0, as_matrices(pass.grad<K>()) * cofactors(input, {pass.saved(1), pass.saved(2), pass.saved(3)}));
  });
  return result;
}

template <class K>
Tensor<K> cofactors(const Tensor<K>& a, const LuFactors& lu) {
  const Tensor<K> result = cofactor_values(a, lu);
  if (!needs_grad(a)) return result;
  record("det", result, {a}, {a, lu.matrix, lu.pivots, lu.sign}, [](Backward& pass) {
    const Tensor<K> input = pass.saved<K>(0);
    const LuFactors factors{pass.saved(1), pass.saved(2), pass.saved(3)};
    const Tensor<K> inverse = inverse_transposed(Caller::det, input, factors);
    const Tensor<K> grad = pass.grad<K>();
    pass.set(0, as_matrices(determinant(input, factors)) * (sum(grad * inverse, {-2, -1}, true) * inverse -
                                                            times(times(inverse, grad, right_transposed), inverse)));
  });
  return result;
}

}  // namespace detail::matrices

namespace linalg {

/// The determinant of matrices [..., n, n]. A singular matrix gives 0, and has a first derivative but no second.
/// @return [...]
template <class T>
Tensor<T> det(const Tensor<T>& input) {
  using namespace detail;
  using namespace matrices;
  check_real("det", input);
  check_square("det", sizes_of(input));
  return determinant(input, lu_of(Caller::det, input));
}

/// The determinant's sign and the logarithm of its magnitude, which does not overflow. A singular matrix gives 0 and
/// -infinity, and its derivative throws.
template <class T>
SignAndLog<T> slogdet(const Tensor<T>& input) {
  using namespace detail;
  using namespace matrices;
  check_real("slogdet", input);
  check_square("slogdet", sizes_of(input));
  const LuFactors lu = lu_of(Caller::slogdet, input);
  const Tensor<T> pivots = pivot_values<T>(lu);
  SignAndLog<T> result{typed<T>(lu.sign) * prod(sign(pivots), -1), sum(log(abs(pivots)), -1)};
  if (!needs_grad(input)) return result;
  record("slogdet", result.logabsdet, {input}, {input, lu.matrix, lu.pivots}, [](Backward& pass) {
    pass.set(0, as_matrices(pass.grad<T>()) *
                    inverse_transposed(Caller::slogdet, pass.saved<T>(0), {pass.saved(1), pass.saved(2), {}}));
  });
  return result;
}

}  // namespace linalg
}  // namespace gradwell
