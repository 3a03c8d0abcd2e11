// Dropout, of elements or of whole channels.
#pragma once

#include <algorithm>

#include "gradwell/ops/images.hpp"
#include "gradwell/ops/random/random.hpp"

namespace gradwell {

/// Options of `dropout`, and of `dropout1d`, `dropout2d` and `dropout3d`.
struct DropoutOptions {
  bool training = true;  ///< false gives the input itself
};

namespace detail {

inline void check_dropout_probability(double p) {
  if (!(p >= 0 && p <= 1)) fail({"dropout: p must lie from 0 to 1, but is ", p});
}

/// `input` times a new mask of `shape`, for float or double.
template <class K>
Tensor<K> times_dropout_mask(const char* op, const Tensor<K>& input, const Shape& shape, double p) {
  return input * typed<K>(draw<ops::Bernoulli, K>(op, ops_of(input), shape, input.device(), kept_by_dropout(p)));
}

template <class K>
AnyTensor dropout_impl(const Tensor<K>& input, double p, bool training) {
  using Wide = Widened<K>;
  check_dropout_probability(p);
  if (!training || p == 0) return input;
  const Tensor<Wide> x = widened(input);
  // Draw the same mask, but multiply in a separate op, so that the result keeps the input's memory order.
  if (!x.is_contiguous()) return narrowed(times_dropout_mask("dropout", x, sizes_of(x), p), input);
  AnyTensor result = allocate_beside<Wide>("dropout", x, sizes_of(x));
  const AnyTensor mask = needs_grad(x) ? allocate_beside<AnyType>("dropout", x, sizes_of(x)) : AnyTensor{};
  launch<ops::Dropout, Wide>(x.dtype(),
                             {.output = writes(result),
                              .generator = updates(generators().on(x.device())),
                              .input = reads(x),
                              .mask = writes_if_defined(mask)},
                             kept_by_dropout(p));
  if (mask.defined())
    record("dropout", result, {x}, {mask},
           [](Backward& pass) { pass.set(0, mul_impl<Wide>(pass.grad(), pass.saved(0))); });
  return narrowed(std::move(result), input);
}
GRADWELL_COMPILE_ONCE(dropout_impl<AnyType>);

template <class K>
AnyTensor drop_channels_impl(const char* op, const Tensor<K>& input, int axes, double p, bool training) {
  check_dropout_probability(p);
  Shape shape = input.shape();
  // As in PyTorch, dropout2d takes the first two dimensions of any shape as the batch and the channels.
  const int leading = axes == 2 ? std::min(shape.ndim(), 2) : shape.ndim() - axes;
  if (leading != 2 && (leading != 1 || axes == 2))
    fail({op, ": the input must be [batch, channels, ", axis_names(axes), "], but has shape ", shape});
  if (!training || p == 0) return input;
  std::fill(shape.begin() + leading, shape.end(), 1);
  return narrowed(times_dropout_mask(op, widened(input), shape, p), input);
}
GRADWELL_COMPILE_ONCE(drop_channels_impl<AnyType>);

template <class T>
Tensor<T> drop_channels(const char* op, const Tensor<T>& input, int axes, double p, const DropoutOptions& options) {
  check_floating(op, input);
  return typed<T>(drop_channels_impl<Kernels<T>>(op, input, axes, p, options.training));
}

}  // namespace detail

/// Zeroes each element of a floating tensor with chance `p`, and scales the others by 1 / (1 - p).
/// @throws Error if `p` is not from 0 to 1.
template <class T>
Tensor<T> dropout(const Tensor<T>& input, double p = 0.5, const DropoutOptions& options = {}) {
  using namespace detail;
  check_floating("dropout", input);
  return typed<T>(dropout_impl<Kernels<T>>(input, p, options.training));
}

/// Zeroes whole channels of [batch, channels, ...] with chance `p`, and scales the others by 1 / (1 - p).
/// @throws Error if `p` is not from 0 to 1, or if the input has fewer than two dimensions.
template <class T>
Tensor<T> dropout2d(const Tensor<T>& input, double p = 0.5, const DropoutOptions& options = {}) {
  return detail::drop_channels("dropout2d", input, 2, p, options);
}

/// `dropout2d` for [batch, channels, length], which may lack the batch.
template <class T>
Tensor<T> dropout1d(const Tensor<T>& input, double p = 0.5, const DropoutOptions& options = {}) {
  return detail::drop_channels("dropout1d", input, 1, p, options);
}

/// `dropout2d` for [batch, channels, depth, height, width], which may lack the batch.
template <class T>
Tensor<T> dropout3d(const Tensor<T>& input, double p = 0.5, const DropoutOptions& options = {}) {
  return detail::drop_channels("dropout3d", input, 3, p, options);
}

}  // namespace gradwell
