#pragma once

#include <algorithm>

#include "gradwell/ops/random.hpp"

namespace gradwell {
namespace detail {

inline void check_dropout_probability(double p) {
  if (!(p >= 0 && p <= 1)) fail({"dropout: p must lie from 0 to 1, but is ", p});
}

}  // namespace detail

struct DropoutOptions {
  bool training = true;
};

/// Zeroes each element with chance `p`, and scales the others by 1 / (1 - p).
template <class T>
Tensor<T> dropout(const Tensor<T>& input, double p = 0.5, const DropoutOptions& options = {}) {
  using namespace detail;
  check_dropout_probability(p);
  if (!options.training || p == 0) return input;
  if constexpr (Half<T>) return cast<T>(dropout(widened(input), p));
  const RandomParameters kept = kept_by_dropout(p);
  // The same mask in two passes, so that the result keeps the input's order in memory.
  if (!input.is_contiguous()) {
    return input * draw<Distribution::bernoulli, T>("dropout", input.shape(), input.device(), kept);
  }
  auto result = allocate_beside<T>("dropout", input, sizes_of(input));
  const Tensor<T> mask = is_recording(input) ? allocate_beside<T>("dropout", input, sizes_of(input)) : Tensor<T>{};
  launch("dropout", &cpu::dropout_kernel<Widened<T>>,
         {writes(result), updates(generators().on(input.device())), reads(input),
          mask.defined() ? writes(mask) : Operand{}},
         kept);
  if (mask.defined()) {
    record("dropout", result, {input}, {mask}, [](Backward& pass) { pass.set(0, pass.grad<T>() * pass.saved<T>(0)); });
  }
  return result;
}

/// Zeroes whole channels of [batch, channels, ...] with chance `p`, and scales the others by 1 / (1 - p).
template <class T>
Tensor<T> dropout2d(const Tensor<T>& input, double p = 0.5, const DropoutOptions& options = {}) {
  using namespace detail;
  check_dropout_probability(p);
  Shape shape = input.shape();
  if (shape.ndim() < 2) fail({"dropout2d: the input must be [batch, channels, height, width], but has shape ", shape});
  if (!options.training || p == 0) return input;
  std::fill(shape.begin() + 2, shape.end(), 1);
  const RandomParameters kept = kept_by_dropout(p);
  return cast<T>(widened(input) * draw<Distribution::bernoulli, Widened<T>>("dropout2d", shape, input.device(), kept));
}

}  // namespace gradwell
