// Piecewise linear, gated and self-normalizing activations, for floating tensors.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/ops/elementwise/activations.hpp"
#include "gradwell/ops/elementwise/clamp.hpp"
#include "gradwell/ops/random/variates.hpp"
#include "gradwell/ops/reduction/softmax.hpp"

namespace gradwell {

/// Options of `hardtanh`.
struct HardtanhOptions {
  double min_val = -1;  ///< the lowest result
  double max_val = 1;   ///< the highest result
};

/// Options of `gumbel_softmax`.
struct GumbelSoftmaxOptions {
  double tau = 1;         ///< the temperature: a lower one is closer to one-hot
  bool hard = false;      ///< gives one-hot values, with the gradient of the soft ones
  std::int64_t dim = -1;  ///< holds the classes
};

namespace detail {

/// Records a function whose slope is `slope` strictly between the bounds, and 0 elsewhere.
template <class T>
Tensor<T> with_slope_between(const char* op, const Tensor<T>& input, Tensor<T> result, double low, double high,
                             double slope) {
  if (!needs_grad(input)) return result;
  const auto inward = [&](double bound, double towards) -> double {
    const double rounded = Number(bound).rounded_to(input.dtype()).real();
    return input.dtype() == DType::float64 ? std::nextafter(rounded, towards)
                                           : std::nextafter(static_cast<float>(rounded), static_cast<float>(towards));
  };
  constexpr double distant = std::numeric_limits<double>::infinity();
  record(op, result, {input}, {input},
         [first = inward(low, distant), last = inward(high, -distant), slope](Backward& pass) {
           const Tensor<T> grad = slope == 1 ? pass.grad<T>() : pass.grad<T>() * slope;
           pass.set(0, where(predicate<formulas::between, T>(pass.saved(0), first, last), grad, 0));
         });
  return result;
}

}  // namespace detail

/// Limits each element to a range. Unlike `clamp`'s, its gradient at the bounds is 0.
/// @throws Error if `min_val` is above `max_val`.
template <class T>
Tensor<T> hardtanh(const Tensor<T>& input, const HardtanhOptions& options = {}) {
  using namespace detail;
  check_floating("hardtanh", input);
  const auto [low, high] = options;
  if (low > high) fail({"hardtanh: min_val ", low, " is above max_val ", high});
  return with_slope_between("hardtanh", input, clamp(detach(input), low, high), low, high, 1);
}

/// `hardtanh` from 0 to 6.
template <class T>
Tensor<T> relu6(const Tensor<T>& input) {
  return hardtanh(input, {0, 6});
}

/// relu6(x + 3) / 6
template <class T>
Tensor<T> hardsigmoid(const Tensor<T>& input) {
  using namespace detail;
  check_floating("hardsigmoid", input);
  return with_slope_between("hardsigmoid", input, typed<T>(formula<formulas::hardsigmoid, T>(input)), -3, 3, 1.0 / 6);
}

/// x * hardsigmoid(x)
template <class T>
Tensor<T> hardswish(const Tensor<T>& input) {
  using namespace detail;
  check_floating("hardswish", input);
  const auto slope = [](const Tensor<T>& x) { return where(x <= -3, 0, where(x < 3, x / 3 + 0.5, 1)); };
  return typed<T>(activation<formulas::hardswish, formulas::hardswish_backward, T>(input, slope));
}

/// x * tanh(softplus(x))
template <class T>
Tensor<T> mish(const Tensor<T>& input) {
  using namespace detail;
  check_floating("mish", input);
  return typed<T>(activation<formulas::mish, formulas::mish_backward, T>(input, [](const Tensor<T>& x) {
    const Tensor<T> gate = tanh(softplus(x));
    return gate + x * sigmoid(x) * (1 - gate * gate);
  }));
}

/// `elu`, with the constants that keep a mean of 0 and a variance of 1 from layer to layer.
template <class T>
Tensor<T> selu(const Tensor<T>& input) {
  detail::check_floating("selu", input);
  return detail::narrowed(elu(detail::widened(input), {1.6732632423543772}).mul_(1.0507009873554805), input);
}

/// log(sigmoid(x)), accurate even for large x.
template <class T>
Tensor<T> logsigmoid(const Tensor<T>& input) {
  detail::check_floating("logsigmoid", input);
  return softplus(input, {.beta = -1, .threshold = std::numeric_limits<double>::infinity()});
}

/// The first half of `dim` times the sigmoid of the second half.
/// @throws Error if that dimension's size is odd.
template <class T>
Tensor<T> glu(const Tensor<T>& input, std::int64_t dim = -1) {
  using namespace detail;
  check_floating("glu", input);
  const std::int64_t size = input.size(dim_to_slice("glu", dim, sizes_of(input)));
  if (size % 2 != 0) fail({"glu: dimension ", dim, " of shape ", sizes_of(input), " must have an even size"});
  const std::vector<Tensor<T>> halves = split(input, {size / 2, size / 2}, dim);
  return needs_grad(input) ? halves[0] * sigmoid(halves[1]) : sigmoid(halves[1]).mul_(halves[0]);
}

/// `leaky_relu` with slopes that can be learnt.
/// @param weight  One slope, or one for each channel, which is dimension 1.
/// @throws Error if it has another number.
template <class T, class U>
Tensor<T> prelu(const Tensor<T>& input, const Tensor<U>& weight) {
  using namespace detail;
  check_floating("prelu", input);
  check_same_type("prelu", input, weight);
  const std::int64_t channels = input.ndim() > 1 ? input.size(1) : 1;
  if (weight.ndim() > 1 || (weight.numel() != 1 && weight.numel() != channels))
    fail({"prelu: the weight ", sizes_of(weight), " does not fit the ", channels, " channels of ", sizes_of(input)});
  const AnyTensor slopes = reshape(weight, weight.numel() == 1 ? Shape{} : with_ones(input.shape(), ~2U));
  auto result = typed<T>(formula<formulas::leaky_relu, T>(input, slopes));
  if (!needs_grad(input, slopes)) return result;
  record("prelu", result, {input, slopes}, {input, slopes}, [](Backward& pass) {
    const Tensor<bool> is_positive = pass.saved<T>(0) > 0;
    if (pass.needs(0)) pass.set(0, where(is_positive, pass.grad<T>(), pass.grad<T>() * pass.saved<T>(1)));
    if (pass.needs(1)) pass.set(1, where(is_positive, 0, pass.grad<T>() * pass.saved<T>(0)));
  });
  return result;
}

/// A differentiable draw from the classes that `logits` weigh: the softmax of the logits plus Gumbel noise.
/// @throws Error if `tau` is not above 0.
template <class T>
Tensor<T> gumbel_softmax(const Tensor<T>& logits, const GumbelSoftmaxOptions& options = {}) {
  using namespace detail;
  check_floating("gumbel_softmax", logits);
  if (!(options.tau > 0)) fail({"gumbel_softmax: tau must be above 0, but is ", options.tau});
  const auto x = widened(logits);
  const auto soft = softmax((x - log(empty_like(x).exponential_())) / options.tau, options.dim);
  if (!options.hard) return narrowed(AnyTensor(soft), logits);
  return narrowed(scatter(zeros_like(x), options.dim, argmax(soft, options.dim, true), 1) + (soft - detach(soft)),
                  logits);
}

}  // namespace gradwell
