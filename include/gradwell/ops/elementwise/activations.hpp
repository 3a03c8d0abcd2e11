// Smooth and leaky activations, for floating tensors. The result has the input's shape.
#pragma once

#include <cmath>
#include <string>

#include "gradwell/ops/elementwise/math.hpp"

namespace gradwell {

/// Options of `gelu`.
struct GELUOptions {
  std::string approximate = "none";  ///< or "tanh"
};

/// Options of `softplus`.
struct SoftplusOptions {
  double beta = 1;        ///< a larger one is closer to ReLU
  double threshold = 20;  ///< where beta * x is larger, the result is x
};

/// Options of `elu`.
struct ELUOptions {
  double alpha = 1;  ///< the results go down to -alpha
};

namespace detail {

/// `slope(x)` is the derivative written with ops. The formula `Fused` applies it in one pass, when no graph is built.
template <class Formula, class Fused, class K, class Slope, class... Settings>
AnyTensor activation(const AnyTensor& input, Slope slope, Settings... settings) {
  AnyTensor result = formula<Formula, K>(input, settings...);
  if (!needs_grad(input)) return result;
  record(Formula::def.name, result, {input}, {input}, [=](Backward& pass) {
    const Tensor<K> x = pass.saved<K>(0);
    pass.set(0, is_grad_enabled() ? pass.grad<K>() * slope(x) : formula<Fused, K>(pass.grad(), x, settings...));
  });
  return result;
}

inline bool is_tanh_gelu(const GELUOptions& options) {
  if (options.approximate == "none" || options.approximate == "tanh") return options.approximate == "tanh";
  fail({"gelu: approximate must be none or tanh, but is \"", options.approximate, "\""});
}

template <class K>
AnyTensor gelu_impl(const AnyTensor& input, const GELUOptions& options) {
  if (is_tanh_gelu(options)) {
    return activation<formulas::gelu_tanh, formulas::gelu_tanh_backward, K>(input, [](const Tensor<K>& x) {
      const Tensor<K> gate = sigmoid(x * (Gelu::linear + Gelu::cubic * x * x));
      return gate + x * gate * (1 - gate) * (Gelu::linear + 3 * Gelu::cubic * x * x);
    });
  }
  return activation<formulas::gelu, formulas::gelu_backward, K>(input, [](const Tensor<K>& x) {
    return (1 + erf(x * Gelu::inverse_sqrt2)) / 2 + x * exp(x * x / -2) * Gelu::inverse_sqrt_2pi;
  });
}
GRADWELL_COMPILE_ONCE(gelu_impl<AnyType>);

template <class K>
AnyTensor silu_impl(const AnyTensor& input) {
  return activation<formulas::silu, formulas::silu_backward, K>(input, [](const Tensor<K>& x) {
    const Tensor<K> gate = sigmoid(x);
    return gate * (1 + x * (1 - gate));
  });
}
GRADWELL_COMPILE_ONCE(silu_impl<AnyType>);

template <class K>
AnyTensor elu_impl(const AnyTensor& input, double alpha) {
  const auto slope = [alpha](const Tensor<K>& x) { return where(x > 0, 1, alpha * exp(where(x > 0, 0, x))); };
  return activation<formulas::elu, formulas::elu_backward, K>(input, slope, alpha);
}
GRADWELL_COMPILE_ONCE(elu_impl<AnyType>);

template <class K>
AnyTensor leaky_relu_impl(const AnyTensor& input, double negative_slope) {
  // The `* 0` keeps the slope on the tape as a function of x, so that a second derivative gives zero and not an error.
  const auto slope = [negative_slope](const Tensor<K>& x) {
    return where(x > 0, 1, where(isfinite(x), x, 0) * 0 + negative_slope);
  };
  return activation<formulas::leaky_relu, formulas::leaky_relu_backward, K>(input, slope, negative_slope);
}
GRADWELL_COMPILE_ONCE(leaky_relu_impl<AnyType>);

template <class K>
AnyTensor softplus_impl(const AnyTensor& input, const SoftplusOptions& options) {
  AnyTensor result = formula<formulas::softplus, K>(input, options.beta, options.threshold);
  if (!needs_grad(input)) return result;
  record("softplus", result, {input}, {input}, [options](Backward& pass) {
    const Tensor<K> scaled = options.beta == 1 ? pass.saved<K>(0) : pass.saved<K>(0) * options.beta;
    const Tensor<K> slope = sigmoid(scaled);
    const bool has_threshold = !std::isinf(options.threshold) || options.threshold < 0;
    pass.set(0, pass.grad<K>() * (has_threshold ? where(scaled > options.threshold, 1, slope) : slope));
  });
  return result;
}
GRADWELL_COMPILE_ONCE(softplus_impl<AnyType>);

}  // namespace detail

/// x times the standard normal distribution function of x, or its approximation with tanh.
/// @throws Error if `approximate` is neither "none" nor "tanh".
template <class T>
Tensor<T> gelu(const Tensor<T>& input, const GELUOptions& options = {}) {
  detail::check_floating("gelu", input);
  return detail::typed<T>(detail::gelu_impl<detail::Kernels<T>>(input, options));
}

/// x * sigmoid(x)
template <class T>
Tensor<T> silu(const Tensor<T>& input) {
  detail::check_floating("silu", input);
  return detail::typed<T>(detail::silu_impl<detail::Kernels<T>>(input));
}

/// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
template <class T>
Tensor<T> elu(const Tensor<T>& input, const ELUOptions& options = {}) {
  detail::check_floating("elu", input);
  return detail::typed<T>(detail::elu_impl<detail::Kernels<T>>(input, options.alpha));
}

/// x where it is positive, and negative_slope * x elsewhere.
template <class T>
Tensor<T> leaky_relu(const Tensor<T>& input, double negative_slope = 0.01) {
  detail::check_floating("leaky_relu", input);
  return detail::typed<T>(detail::leaky_relu_impl<detail::Kernels<T>>(input, negative_slope));
}

/// log(1 + exp(beta * x)) / beta, a smooth ReLU.
template <class T>
Tensor<T> softplus(const Tensor<T>& input, const SoftplusOptions& options = {}) {
  detail::check_floating("softplus", input);
  return detail::typed<T>(detail::softplus_impl<detail::Kernels<T>>(input, options));
}

}  // namespace gradwell
