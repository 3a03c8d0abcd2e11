// Functions of one tensor, element by element. The result has the input's shape.
#pragma once

#include <concepts>

#include "gradwell/ops/elementwise/arithmetic.hpp"

/// Defines the derivative of a unary formula. `saved` is `input` or `output`, and says which tensor the expression sees
/// as `x`. The expression computes the input's gradient from `x` and `grad`.
#define GRADWELL_DERIVATIVE(name, saved, ...)                        \
  template <>                                                        \
  struct Derivative<formulas::name> {                                \
    static constexpr Saves saves = Saves::saved;                     \
    template <class K>                                               \
    static AnyTensor of(const Tensor<K>& grad, const Tensor<K>& x) { \
      return __VA_ARGS__;                                            \
    }                                                                \
  };                                                                 \
  GRADWELL_COMPILE_ONCE(unary_impl<formulas::name, AnyType>)

namespace gradwell {
namespace detail {

enum class Saves : bool { input, output };

template <class Formula>
struct Derivative;

template <class Formula, class K>
AnyTensor unary_impl(const AnyTensor& input) {
  if (may_be_complex<K> && input.is_complex()) return complex_ops<K>().unary(Formula::def, input);
  AnyTensor result = formula<Formula, K>(input);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(input)) return result;
    record(Formula::def.name, result, {input}, {Derivative<Formula>::saves == Saves::input ? input : result},
           [](Backward& pass) { pass.set(0, Derivative<Formula>::of(pass.grad<K>(), pass.saved<K>(0))); });
  }
  return result;
}

template <class Formula, class T>
Tensor<T> unary_op(const Tensor<T>& input) {
  check_number(Formula::def.name, input);
  return typed<T>(unary_impl<Formula, Kernels<T>>(input));
}

template <class Formula, class T>
Tensor<Fractional<T>> fractional_op(const Tensor<T>& input) {
  return typed<Fractional<T>>(unary_impl<Formula, Kernels<Fractional<T>>>(fractional(input)));
}

GRADWELL_FUNCTION AnyTensor with_zero_slope(const char* op, const AnyTensor& input, AnyTensor result) {
  if (needs_grad(input)) record(op, result, {input}, {}, [](Backward& pass) { pass.set(0, zeros_for(pass.grad())); });
  return result;
}

/// For piecewise constant functions of a floating tensor, whose gradient is zero.
template <class Formula, class K>
Tensor<K> step_function(const Tensor<K>& input) {
  return typed<K>(with_zero_slope(Formula::def.name, input, formula<Formula, K>(input)));
}

/// `grad` where `output` is positive, and zero elsewhere.
template <class K>
AnyTensor relu_backward(const AnyTensor& grad, const AnyTensor& output) {
  AnyTensor result = formula<formulas::relu_backward, K>(grad, output);
  if (!needs_grad(grad, output)) return result;
  record("relu_backward", result, {grad, output}, {output}, [](Backward& pass) {
    if (pass.needs(0)) pass.set(0, relu_backward<K>(pass.grad(), pass.saved(0)));
    if (pass.needs(1)) pass.set(1, zeros_for(pass.grad()));
  });
  return result;
}
GRADWELL_COMPILE_ONCE(relu_backward<AnyType>);

/// -2abc, whose derivatives are the same function.
template <class K>
AnyTensor tanh_double_backward(const AnyTensor& a, const AnyTensor& b, const AnyTensor& c) {
  AnyTensor result = formula<formulas::tanh_double_backward, K>(a, b, c);
  if (!needs_grad(a, b, c)) return result;
  record("tanh_double_backward", result, {a, b, c}, {a, b, c}, [](Backward& pass) {
    for (std::size_t i = 0; i < 3; ++i) {
      if (pass.needs(i))
        pass.set(i, tanh_double_backward<K>(pass.grad(), pass.saved((i + 1) % 3), pass.saved((i + 2) % 3)));
    }
  });
  return result;
}

/// grad * (1 - output²). One op with its own derivative, since networks that solve differential equations take second
/// and third derivatives of tanh at every step.
template <class K>
AnyTensor tanh_backward(const AnyTensor& grad, const AnyTensor& output) {
  AnyTensor result = formula<formulas::tanh_backward, K>(grad, output);
  if (!needs_grad(grad, output)) return result;
  record("tanh_backward", result, {grad, output}, {grad, output}, [](Backward& pass) {
    if (pass.needs(1)) pass.set(1, tanh_double_backward<K>(pass.grad(), pass.saved(0), pass.saved(1)));
    if (pass.needs(0)) pass.set(0, tanh_backward<K>(pass.grad(), pass.saved(1)));
  });
  return result;
}

// Any other fused backward formula serves only when no graph is being built, since it has no derivative of its own.
// clang-format off
GRADWELL_DERIVATIVE(abs, input, grad * step_function<formulas::sign>(x));
GRADWELL_DERIVATIVE(relu, output, relu_backward<K>(grad, x));
GRADWELL_DERIVATIVE(exp, output, grad * x);
GRADWELL_DERIVATIVE(log, input, grad / x);
GRADWELL_DERIVATIVE(sqrt, output, grad / (2 * x));
GRADWELL_DERIVATIVE(sigmoid, output, is_grad_enabled() ? grad * (1 - x) * x : formula<formulas::sigmoid_backward, K>(grad, x));
GRADWELL_DERIVATIVE(tanh, output, tanh_backward<K>(grad, x));
// clang-format on

}  // namespace detail

/// The absolute value of each element. Its gradient at 0 is 0.
template <class T>
Tensor<T> abs(const Tensor<T>& input) {
  return detail::unary_op<detail::formulas::abs>(input);
}

/// max(x, 0) for each element. NaN propagates.
template <class T>
Tensor<T> relu(const Tensor<T>& input) {
  return detail::unary_op<detail::formulas::relu>(input);
}

/// e to the power of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> exp(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::exp>(input);
}

/// The natural logarithm of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> log(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::log>(input);
}

/// The square root of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> sqrt(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::sqrt>(input);
}

/// 1 / (1 + exp(-x)) for each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> sigmoid(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::sigmoid>(input);
}

/// The hyperbolic tangent of each element. Integers give float.
template <class T>
Tensor<detail::Fractional<T>> tanh(const Tensor<T>& input) {
  return detail::fractional_op<detail::formulas::tanh>(input);
}

namespace detail {

/// Off the tape. The common exponents take cheaper formulas.
template <class K>
Tensor<K> power_values(const Tensor<K>& x, const Number& exponent) {
  const NoGrad no_grad;
  const double power = exponent.real();
  if constexpr (may_be_half<K>) {
    if (power != 2 && is_half(x.dtype())) return narrowed(power_values(widened(x), exponent), x);
  }
  if (power == 1) return clone(x);
  if (power == 2) return x * x;
  if (power == 3) return (x * x).mul_(x);
  if constexpr (may_be_floating<K>) {  // an integer tensor never gets these exponents
    if (power == 0.5) return sqrt(x);
    if (power == -0.5) return 1 / sqrt(x);
    if (power == -1) return 1 / x;
    if (power == -2) return 1 / (x * x);
  }
  return typed<K>(formula<formulas::pow, K>(x, exponent));
}

template <class K>
AnyTensor pow_impl(const Tensor<K>& input, const Number& exponent) {
  if (may_be_complex<K> && input.is_complex()) return complex_ops<K>().pow(input, exponent);
  exponent.check_fits("pow", input.dtype());
  if (!input.is_floating_point() && exponent.real() < 0)
    fail({"pow: an integer tensor cannot take the negative exponent ", exponent, ": cast it to float"});
  const Number power = exponent.rounded_to(is_half(input.dtype()) ? DType::float32 : input.dtype());
  AnyTensor result = power_values(input, power);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(input)) return result;
    record("pow", result, {input}, {input}, [power = power.real()](Backward& pass) {
      // The general form would give 0 * inf at x = 0.
      if (power == 0) return pass.set(0, zeros_for(pass.grad()));
      pass.set(0, pass.grad<K>() * (power * typed<K>(pow_impl(pass.saved<K>(0), power - 1))));
    });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(pow_impl<AnyType>);

}  // namespace detail

/// Each element to the power of a number. An integer tensor and a fractional exponent give float.
/// @throws Error for an integer tensor and a negative integer exponent.
template <class T, detail::Scalar Exponent>
Tensor<detail::Promoted<T, Exponent>> pow(const Tensor<T>& input, Exponent exponent) {
  using namespace detail;
  using R = Promoted<T, Exponent>;
  const Tensor<R>& base = promoted<Exponent>(input);
  check_number("pow", base);
  return typed<R>(pow_impl<Kernels<R>>(base, exponent));
}

}  // namespace gradwell
