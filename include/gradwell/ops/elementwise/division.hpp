// Division to whole numbers, and its remainders. They follow the rules of `add`.
#pragma once

#include "gradwell/ops/elementwise/binary.hpp"
#include "gradwell/ops/indexing/value_checks.hpp"

namespace gradwell {
namespace detail {

// clang-format off
GRADWELL_PARTIALS(remainder, grad, -grad * floor_divide(a, b));
GRADWELL_PARTIALS(fmod, grad, -grad * trunc(a / b));
GRADWELL_PARTIALS(floor_divide, zeros_like(grad), zeros_like(grad));  // NOLINT(bugprone-branch-clone)
GRADWELL_PARTIALS(trunc_divide, zeros_like(grad), zeros_like(grad));  // NOLINT(bugprone-branch-clone)
// clang-format on

template <class Formula, class Left, class Right>
Tensor<Common<Left, Right>> division_op(const Left& left, const Right& right) {
  using T = Common<Left, Right>;
  require_number<T>();
  if constexpr (may_be_integral<T> && !Floating<Left> && !Floating<Right>) {
    if constexpr (is_tensor<Right>) {
      if (!right.is_floating_point()) refuse_any(IndexingOp::zero_divisor, right == 0);
    } else if (right == 0 && !left.is_floating_point()) {
      fail({Formula::def.name, ": an integer tensor is divided by zero"});
    }
  }
  return binary_op(left, right, &binary_impl<Formula, Kernels<T>>);
}

}  // namespace detail

/// What `floor_divide` leaves over, which has the sign of `right`, as in Python. Either may be a number.
/// @throws Error if an integer is divided by zero.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> remainder(const Left& left,
                                                                                           const Right& right) {
  return detail::division_op<detail::formulas::remainder>(left, right);
}

/// What division towards zero leaves over, which has the sign of `left`, as in C++. Either may be a number.
/// @throws Error if an integer is divided by zero.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> fmod(const Left& left,
                                                                                      const Right& right) {
  return detail::division_op<detail::formulas::fmod>(left, right);
}

/// `left / right`, rounded down. Either may be a number. The gradient is 0.
/// @throws Error if an integer is divided by zero.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> floor_divide(const Left& left,
                                                                                              const Right& right) {
  return detail::division_op<detail::formulas::floor_divide>(left, right);
}

/// `left / right`, rounded as the options say. Integers stay integers. The gradient is 0.
/// @throws Error if the mode is neither "floor" nor "trunc", or if an integer is divided by zero.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> div(const Left& left,
                                                                                     const Right& right,
                                                                                     const DivOptions& options) {
  if (options.rounding_mode == "floor") return floor_divide(left, right);
  if (options.rounding_mode != "trunc")
    detail::fail({"div: rounding_mode must be floor or trunc, but is \"", options.rounding_mode, "\""});
  return detail::division_op<detail::formulas::trunc_divide>(left, right);
}

/// `remainder(left, right)`
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>>
operator%(const Left& left, const Right& right) { return remainder(left, right); }

/// Updates `self` in place and returns it. `other` is a number, or broadcasts to `self`.
template <class T, detail::TensorOrScalar Other>
Tensor<T> operator%=(const Tensor<T>& self, const Other& other) {
  return self.remainder_(other);
}

/// The same on a temporary. On `x[mask]` or `x[indices]` it updates `x`, as in Python.
template <class T, detail::TensorOrScalar Other>
Tensor<T> operator%=(Tensor<T>&& unnamed, const Other& other) {
  detail::Subscript::assign(unnamed, [&] { unnamed.remainder_(other); });
  return unnamed;
}

}  // namespace gradwell
