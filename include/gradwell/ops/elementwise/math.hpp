// Trigonometry, special functions, rounding, and powers of two tensors.
#pragma once

#include <numbers>

#include "gradwell/ops/creation/factories.hpp"
#include "gradwell/ops/elementwise/logic.hpp"

namespace gradwell {
namespace detail {

// clang-format off
GRADWELL_DERIVATIVE(sin, input, grad * cos(x));
GRADWELL_DERIVATIVE(cos, input, -grad * sin(x));
GRADWELL_DERIVATIVE(erf, input, grad * (2 * std::numbers::inv_sqrtpi) * exp(-x * x));
GRADWELL_DERIVATIVE(log1p, input, grad / (x + 1));
GRADWELL_DERIVATIVE(expm1, input, grad * exp(x));
GRADWELL_DERIVATIVE(rsqrt, output, grad * -0.5 * pow(x, 3));
// clang-format on

template <class Formula, class T>
Tensor<T> rounding_op(const Tensor<T>& input) {
  if constexpr (may_be_floating<T>) {
    if (has_fractions(input.dtype())) return step_function<Formula>(input);
  }
  return clone(input);
}

template <class K>
AnyTensor tensor_power_impl(const Tensor<K>& base, const AnyTensor& given) {
  const Tensor<K> exponent = typed<K>(given);
  Tensor<K> result = typed<K>(formula<formulas::pow, K>(base, exponent));
  if constexpr (may_be_integral<K>) {
    // A negative exponent gives a fraction, which is dropped.
    if (base.dtype() > DType::uint8) return where((exponent < 0) & (abs(base) != 1), 0, result);
  }
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(base, exponent)) return result;
    record("pow", result, {base, exponent}, {base, exponent, result}, [](Backward& pass) {
      // Where the general forms would give 0 * inf, the slope is 0.
      const Tensor<K> x = pass.saved<K>(0);
      const Tensor<K> y = pass.saved<K>(1);
      if (pass.needs(0))
        pass.set(0, pass.grad<K>() * y * typed<K>(tensor_power_impl(where((y == 0) & (x == 0), 1, x), y - 1)));
      if (pass.needs(1)) pass.set(1, pass.grad<K>() * pass.saved<K>(2) * log(where((x == 0) & (y >= 0), 1, x)));
    });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(tensor_power_impl<AnyType>);

}  // namespace detail

/// The sine of each element, in radians. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> sin(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::sin>(input);
}

/// The cosine of each element, in radians. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> cos(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::cos>(input);
}

/// The error function of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> erf(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::erf>(input);
}

/// log(1 + x), accurate even for small x. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> log1p(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::log1p>(input);
}

/// exp(x) - 1, accurate even for small x. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> expm1(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::expm1>(input);
}

/// 1 / sqrt(x) for each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> rsqrt(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::rsqrt>(input);
}

/// 1 / x for each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> reciprocal(const Tensor<T>& input) {
  return 1 / input;
}

/// x * x for each element.
template <class T>
Tensor<T> square(const Tensor<T>& input) {
  detail::check_number("square", input);
  return pow(input, 2);
}

/// -1, 0 or 1 for each element. NaN gives 0. The gradient is 0.
template <class T>
Tensor<T> sign(const Tensor<T>& input) {
  using namespace detail;
  check_number("sign", input);
  refuse_complex("sign", input);
  if constexpr (may_be_integral<T>) {
    if (!input.is_floating_point()) return cast_like(input > 0, input) - cast_like(input < 0, input);
  }
  return step_function<formulas::sign>(input);
}

/// Rounds each element down. Integers stay as they are. The gradient is 0.
template <class T>
Tensor<T> floor(const Tensor<T>& input) {
  return detail::rounding_op<detail::formulas::floor>(input);
}

/// Rounds each element up. Integers stay as they are. The gradient is 0.
template <class T>
Tensor<T> ceil(const Tensor<T>& input) {
  return detail::rounding_op<detail::formulas::ceil>(input);
}

/// Rounds each element to the nearest integer, ties to even. Integers stay as they are. The gradient is 0.
template <class T>
Tensor<T> round(const Tensor<T>& input) {
  return detail::rounding_op<detail::formulas::round>(input);
}

/// Rounds each element towards zero. Integers stay as they are. The gradient is 0.
template <class T>
Tensor<T> trunc(const Tensor<T>& input) {
  return detail::rounding_op<detail::formulas::trunc>(input);
}

/// Each element of `input` to the power of that of `exponent`. With integers, a fractional result gives 0.
/// @throws Error if the shapes do not broadcast.
template <class T, class U>
Tensor<detail::Common<Tensor<T>, Tensor<U>>> pow(const Tensor<T>& input, const Tensor<U>& exponent) {
  using namespace detail;
  check_same_type("pow", input, exponent);
  check_number("pow", input);
  return typed<Common<Tensor<T>, Tensor<U>>>(tensor_power_impl<Kernels<T>>(input, exponent));
}

/// A number to the power of each element. A fractional base and an integer tensor give float.
template <detail::Scalar Base, class T>
Tensor<detail::Promoted<T, Base>> pow(Base base, const Tensor<T>& exponent) {
  const Tensor<detail::Promoted<T, Base>>& powers = detail::promoted<Base>(exponent);
  return pow(detail::filled_beside("pow", powers, {}, base), powers);
}

}  // namespace gradwell
