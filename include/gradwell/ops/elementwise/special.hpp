// Inverse and hyperbolic trigonometry, other bases, and special functions. The result has the input's shape.
#pragma once

#include <numbers>

#include "gradwell/ops/elementwise/clamp.hpp"
#include "gradwell/ops/elementwise/math.hpp"

namespace gradwell {

/// Options of `logspace`.
struct LogspaceOptions {
  double base = 10;    ///< of the powers
  Device device = {};  ///< holds the result
};

namespace detail {

/// The derivative of digamma: ten steps of its recurrence, and then its asymptotic series.
template <class K>
Tensor<K> trigamma(const Tensor<K>& given) {
  using std::numbers::pi;
  const auto x = widened(given);
  const Tensor<bool> reflects = x < 0;
  const auto z = where(reflects, 1 - x, x);
  const auto w = 1 / (z + 10);
  const auto square_w = w * w;
  auto total = square_w * (7.0 / 6);
  for (const double bernoulli : {-691.0 / 2730, 5.0 / 66, -1.0 / 30, 1.0 / 42, -1.0 / 30, 1.0 / 6})
    total = (total + bernoulli) * square_w;
  total = (total + 1) * w + square_w / 2;
  for (int step = 9; step >= 0; --step) total = total + pow(z + step, -2);
  const auto fraction = where(reflects, x - round(x), 0.5);
  return narrowed(where(reflects, square(pi / sin(pi * fraction)) - total, total), given);
}

// clang-format off
GRADWELL_DERIVATIVE(tan, output, grad * (1 + x * x));
GRADWELL_DERIVATIVE(asin, input, grad * rsqrt((1 - x) * (1 + x)));
GRADWELL_DERIVATIVE(acos, input, -grad * rsqrt((1 - x) * (1 + x)));
GRADWELL_DERIVATIVE(atan, input, grad / (1 + x * x));
GRADWELL_DERIVATIVE(sinh, input, grad * cosh(x));
GRADWELL_DERIVATIVE(cosh, input, grad * sinh(x));
GRADWELL_DERIVATIVE(asinh, input, grad * rsqrt(x * x + 1));
GRADWELL_DERIVATIVE(acosh, input, grad * rsqrt((x - 1) * (x + 1)));
GRADWELL_DERIVATIVE(atanh, input, grad / ((1 - x) * (1 + x)));
GRADWELL_DERIVATIVE(log2, input, grad / (x * std::numbers::ln2));
GRADWELL_DERIVATIVE(log10, input, grad / (x * std::numbers::ln10));
GRADWELL_DERIVATIVE(exp2, output, grad * x * std::numbers::ln2);
GRADWELL_DERIVATIVE(erfc, input, grad * (-2 * std::numbers::inv_sqrtpi) * exp(-x * x));
GRADWELL_DERIVATIVE(erfinv, output, grad * (0.5 / std::numbers::inv_sqrtpi) * exp(x * x));
GRADWELL_DERIVATIVE(lgamma, input, grad * digamma(x));
GRADWELL_DERIVATIVE(digamma, input, grad * trigamma(x));
GRADWELL_DERIVATIVE(logit, input, grad / (x * (1 - x)));
// clang-format on

}  // namespace detail

/// The tangent of each element, in radians. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> tan(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::tan>(input);
}

/// The arcsine of each element: NaN outside [-1, 1]. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> asin(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::asin>(input);
}

/// The arccosine of each element: NaN outside [-1, 1]. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> acos(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::acos>(input);
}

/// The arctangent of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> atan(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::atan>(input);
}

/// The hyperbolic sine of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> sinh(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::sinh>(input);
}

/// The hyperbolic cosine of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> cosh(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::cosh>(input);
}

/// The inverse hyperbolic sine of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> asinh(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::asinh>(input);
}

/// The inverse hyperbolic cosine of each element: NaN below 1. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> acosh(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::acosh>(input);
}

/// The inverse hyperbolic tangent of each element: NaN outside [-1, 1]. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> atanh(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::atanh>(input);
}

/// The logarithm to base 2 of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> log2(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::log2>(input);
}

/// The logarithm to base 10 of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> log10(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::log10>(input);
}

/// 2 to the power of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> exp2(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::exp2>(input);
}

/// 1 - erf(x), accurate even for large x. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> erfc(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::erfc>(input);
}

/// The inverse of `erf`: infinite at -1 and 1, and NaN beyond them. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> erfinv(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::erfinv>(input);
}

/// The logarithm of the absolute value of the gamma function. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> lgamma(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::lgamma>(input);
}

/// The derivative of `lgamma`: NaN at the negative integers. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> digamma(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::digamma>(input);
}

/// log(x / (1 - x)), the inverse of `sigmoid`. Without `eps` it is NaN outside [0, 1]. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> logit(const Tensor<T>& input, const LogitOptions& options = {}) {
  using namespace detail;
  if (!options.eps) return fractional_op<formulas::logit>(input);
  const Tensor<Fractional<T>>& x = fractional(input);
  return narrowed(fractional_op<formulas::logit>(clamp(widened(x), *options.eps, 1 - *options.eps)), x);
}

/// `base` to the power of each of `linspace(start, end, steps)`.
template <class T = float>
Tensor<T> logspace(double start, double end, std::int64_t steps, const LogspaceOptions& options = {}) {
  detail::require_floating<T>();
  return cast<T>(pow(options.base, linspace<detail::Lazy<double, T>>(start, end, steps, options.device)));
}

/// sin(pi x) / (pi x), and 1 at 0. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> sinc(const Tensor<T>& input) {
  using namespace detail;
  const Tensor<Fractional<T>>& x = fractional(input);
  const auto wide = widened(x);
  // Near 0 the quotient's derivatives would cancel, so there it takes its series.
  const Tensor<bool> is_small = abs(detach(wide)) < 0.006;
  const auto squared = square(where(is_small, wide, 0) * std::numbers::pi);
  // The sine of the fraction alone is exactly 0 at whole numbers.
  const auto whole = round(detach(wide));
  const auto divisor = where(is_small, 1, wide) *
                       where(round(whole / 2) * 2 == whole, std::numbers::pi, wide.new_full({}, -std::numbers::pi));
  return narrowed(where(is_small, 1 + squared * (-1.0 / 6 + squared * (1.0 / 120 - squared / 5040)),
                        sin((wide - whole) * std::numbers::pi) / divisor),
                  x);
}

}  // namespace gradwell
