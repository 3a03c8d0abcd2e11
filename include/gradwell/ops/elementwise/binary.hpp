// Smooth functions of two operands. They follow the rules of `add`, and integers give float.
#pragma once

#include "gradwell/ops/elementwise/special.hpp"

/// Defines the derivatives of a formula by its operands `a` and `b`, as two expressions in those and `grad`.
#define GRADWELL_PARTIALS(name, by_a, by_b)                                                              \
  template <>                                                                                            \
  struct Derivative<formulas::name> {                                                                    \
    template <class K>                                                                                   \
    static Tensor<K> of(std::size_t operand, const Tensor<K>& grad, [[maybe_unused]] const Tensor<K>& a, \
                        [[maybe_unused]] const Tensor<K>& b) {                                           \
      return operand == 0 ? (by_a) : (by_b);                                                             \
    }                                                                                                    \
  }

namespace gradwell {
namespace detail {

template <class Formula, class K>
AnyTensor binary_impl(const Term& a, const Term& b) {
  AnyTensor result = formula<Formula, K>(a, b);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(a, b)) return result;
    record(Formula::def.name, result, {a, b}, {a, b}, [number = number_among(a, b)](Backward& pass) {
      const auto grad = widened(pass.grad<K>());
      const auto operand = [&](std::size_t i) {
        const Tensor<K> saved = pass.saved<K>(i);
        return saved.defined() ? widened(saved) : filled_beside(Formula::def.name, grad, {}, number);
      };
      for (std::size_t i = 0; i < 2; ++i) {
        if (pass.needs(i))
          pass.set(i, narrowed(Derivative<Formula>::of(i, grad, operand(0), operand(1)), pass.grad<K>()));
      }
    });
  }
  return result;
}

template <class Formula, class Left, class Right>
Tensor<Fractional<Common<Left, Right>>> fractional_binary_op(const Left& left, const Right& right) {
  using T = Fractional<Common<Left, Right>>;
  require_same_elements<Left, Right>();
  if constexpr (is_tensor<Left>) check_same_type(Formula::def.name, left, right);
  return typed<T>(binary_impl<Formula, Kernels<T>>(promoted<float>(left), promoted<float>(right)));
}

/// `grad * part / whole`, and 0 where `whole` is 0.
template <class K>
Tensor<K> share_or_zero(const Tensor<K>& grad, const Tensor<K>& part, const Tensor<K>& whole) {
  return grad * (part / where(whole == 0, 1, whole));
}

// clang-format off
GRADWELL_PARTIALS(atan2, share_or_zero(grad, b, a * a + b * b), share_or_zero(grad, -a, a * a + b * b));
GRADWELL_PARTIALS(hypot, share_or_zero(grad, a, hypot(a, b)), share_or_zero(grad, b, hypot(a, b)));
GRADWELL_PARTIALS(copysign, grad * sign(a) * copysign(1, b), zeros_like(grad));
GRADWELL_PARTIALS(xlogy, grad * log(where((a == 0) & (b <= 0), 1, b)), grad * a / where((a == 0) & (b == 0), 1, b));
GRADWELL_PARTIALS(logaddexp, grad * sigmoid(where(isinf(a) & (a == b), 0, a - b)), grad * sigmoid(where(isinf(a) & (a == b), 0, b - a)));
// clang-format on

}  // namespace detail

/// The angle of each point (x, y), from -pi to pi. Either may be a number. At the origin its gradient is 0.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Fractional<detail::Common<Left, Right>>> atan2(
    const Left& y, const Right& x) {
  return detail::fractional_binary_op<detail::formulas::atan2>(y, x);
}

/// sqrt(left² + right²), with no overflow on the way. Either may be a number. At the origin its gradient is 0.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Fractional<detail::Common<Left, Right>>> hypot(
    const Left& left, const Right& right) {
  return detail::fractional_binary_op<detail::formulas::hypot>(left, right);
}

/// The size of `left` with the sign of `right`. Either may be a number.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Fractional<detail::Common<Left, Right>>> copysign(
    const Left& left, const Right& right) {
  return detail::fractional_binary_op<detail::formulas::copysign>(left, right);
}

/// x * log(y), and 0 where x is 0 and y is not NaN. Either may be a number.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Fractional<detail::Common<Left, Right>>> xlogy(
    const Left& x, const Right& y) {
  return detail::fractional_binary_op<detail::formulas::xlogy>(x, y);
}

/// log(exp(left) + exp(right)), with no overflow on the way. Either may be a number.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Fractional<detail::Common<Left, Right>>> logaddexp(
    const Left& left, const Right& right) {
  return detail::fractional_binary_op<detail::formulas::logaddexp>(left, right);
}

}  // namespace gradwell
