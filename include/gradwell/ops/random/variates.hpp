// Random tensors whose parameters are tensors, and other transforms of uniform draws.
#pragma once

#include <limits>

#include "gradwell/ops/elementwise/in_place.hpp"
#include "gradwell/ops/random/random.hpp"

namespace gradwell {

/// Draws from the normal distribution with this mean and standard deviation.
/// @throws Error if `std` is negative.
template <class T = float>
Tensor<T> normal(double mean, double std, const Shape& shape, Device device = {}) {
  return empty<T>(shape, device).normal_(mean, std);
}

/// Draws each element from its own normal distribution. Either parameter may be a number. No gradient flows.
/// @return The broadcast shape.
/// @throws Error if a standard deviation is negative or NaN.
template <class Mean, class Std>
requires detail::BinaryOperands<Mean, Std> Tensor<detail::Common<Mean, Std>> normal(const Mean& mean, const Std& std) {
  using namespace detail;
  const NoGrad no_grad;
  if constexpr (!is_tensor<Std>) {
    check_floating("normal", mean);
    return empty_like(mean).normal_(0, static_cast<double>(std)).add_(mean);
  } else {
    check_floating("normal", std);
    refuse_any(IndexingOp::negative_std, !(std >= 0));
    Shape shape = std.shape();
    if constexpr (is_tensor<Mean>) shape = broadcast_shapes("normal", mean.shape(), shape);
    return typed<Common<Mean, Std>>(std.new_empty(shape).normal_().mul_(std).add_(mean));
  }
}

/// 1 with each element's probability, and otherwise 0, in the input's type. No gradient flows.
/// @throws Error if a probability is not from 0 to 1.
template <class T>
Tensor<T> bernoulli(const Tensor<T>& input) {
  using namespace detail;
  check_floating("bernoulli", input);
  const NoGrad no_grad;
  refuse_any(IndexingOp::bad_probability, !predicate<formulas::between, T>(input, 0, 1));
  const auto chances = widened(input);
  return cast_like(rand_like(chances) < chances, input);
}

namespace detail {

template <class T, TensorOrScalar Chance>
void bernoulli_method(Method /*tag*/, const Tensor<T>& self, const Chance& p) {
  if constexpr (is_tensor<Chance>) {
    assign(self, cast_like(bernoulli(expand(p, self.shape())), self));
  } else {
    if (!(p >= 0 && p <= 1)) fail({"bernoulli_: p must be from 0 to 1, but is ", p});
    assign(self, cast_like(rand(self.shape(), self.device()) < p, self));
  }
}

template <class T>
void exponential_method(Method /*tag*/, const Tensor<T>& self, double rate) {
  check_floating("exponential_", self);
  if (!(rate > 0)) fail({"exponential_: the rate must be above 0, but is ", rate});
  using Wide = Widened<T>;
  const auto draws =
      typed<Wide>(is_half(self.dtype()) ? AnyTensor(empty(self.shape(), self.device())) : empty_like(self));
  // Users take the logarithm of a draw or divide by it, so none is 0.
  const double least = self.dtype() == DType::float16 ? 0x1p-24 : self.dtype() == DType::float64 ? 0x1p-54 : 0x1p-25;
  draws.uniform_().neg_().log1p_().mul_(-1 / rate).clamp_min_(self.dtype() == DType::float16 ? least : least / rate);
  assign(self, narrowed(AnyTensor(draws), self));
}

}  // namespace detail
}  // namespace gradwell
