// Max pooling along 1, 2 or 3 axes. Results keep the input's order in memory.
#pragma once

#include <cstdint>

#include "gradwell/ops/ordering/ordering.hpp"
#include "gradwell/ops/pooling/pooling_window.hpp"

namespace gradwell {

/// Options of max pooling. Each size is one number, or one for each axis.
template <class Size>
struct MaxPoolOptionsOf {
  Size stride = {};        ///< between windows; by default the kernel's size
  Size padding = 0;        ///< on each side; at most half of the kernel's size
  Size dilation = 1;       ///< between a window's elements
  bool ceil_mode = false;  ///< keeps a last window that hangs over the edge
};

/// Options of `max_pool1d` and `max_pool2d`.
using MaxPoolOptions = MaxPoolOptionsOf<Size2>;

namespace detail {

/// Sends each output's gradient to the input that it chose.
template <class K>
Tensor<K> route_to_maxima(const Tensor<K>& grad, const Tensor<std::int32_t>& positions, const Shape& shape,
                          bool channels_come_last, const MaxPoolParameters& how) {
  const char* op = "max_pool_backward";
  if (needs_grad(grad)) {
    // A window that missed the image has the position -1.
    const Tensor<K> sent = flatten(where(positions >= 0, grad, 0), 2);
    const Tensor<K> blank = filled_beside(op, grad, {shape[0], shape[1], reduced_count(shape, ~3U)}, 0);
    return reshape(scatter_add(blank, 2, flatten(where(positions >= 0, positions, 0), 2), sent), shape);
  }
  Tensor<K> result = allocate_images<K>(op, grad, shape, channels_come_last);
  if (result.numel() == 0) return result;
  launch<ops::MaxPoolBackward, K>(grad.dtype(),
                                  {.grad_input = writes(result),
                                   .positions = reads(positions),
                                   .grad_output = reads(laid_out_like(grad, view_of(positions)))},
                                  how);
  return result;
}

/// `shape` is the result's, as a batch. The indices are undefined unless they are wanted.
template <class K>
ValuesAndIndices<AnyType> max_pool_impl(const char* op, const ImageBatch& batch, const Shape& shape,
                                        const MaxPoolParameters& how, bool wants_indices) {
  using Wide = Widened<K>;
  const Tensor<Wide> images = widened(typed<K>(batch.images));
  if (!fits<std::int32_t>(reduced_count(images.shape(), ~3U)))
    fail({op, ": the input ", images.shape(), " has 2^31 or more pixels in an image"});
  const bool last = is_channels_last(view_of(images));
  Tensor<Wide> result = allocate_images<Wide>(op, images, shape, last);
  Tensor<std::int32_t> positions;
  if (wants_indices || needs_grad(images)) positions = allocate_images<std::int32_t>(op, images, shape, last);
  if (result.numel() > 0) {
    launch<ops::MaxPool, Wide>(
        images.dtype(), {.output = writes(result), .positions = writes_if_defined(positions), .input = reads(images)},
        how);
  }
  if (needs_grad(images)) {
    record(op, result, {images}, {positions}, [how, last](Backward& pass) {
      pass.set(0, route_to_maxima(pass.grad<Wide>(), pass.saved<std::int32_t>(0), pass.input_shape(0), last, how));
    });
  }
  return {batch.restore(narrowed(std::move(result), typed<K>(batch.images))),
          wants_indices ? batch.restore(cast<std::int64_t>(positions)) : Tensor<std::int64_t>{}};
}
GRADWELL_COMPILE_ONCE(max_pool_impl<AnyType>);

template <class T, class Size>
ValuesAndIndices<T> max_pool(const char* op, int axes, const Tensor<T>& input, Size kernel,
                             const MaxPoolOptionsOf<Size>& options, bool wants_indices) {
  check_floating(op, input);
  const ImageBatch batch(op, input, axes);
  const Window window = pooling_window(op, axes, kernel, options);
  return typed_pair<T>(max_pool_impl<Kernels<T>>(
      op, batch, batch.windowed(sizes_of(batch.images), window, options.ceil_mode), {window}, wants_indices));
}

template <class T, class Size>
ValuesAndIndices<T> adaptive_max_pool(const char* op, int axes, const Tensor<T>& input, Size output_size,
                                      bool wants_indices) {
  check_floating(op, input);
  const ImageBatch batch(op, input, axes);
  const Shape sizes = per_axis(op, "output_size", output_size, axes);
  check_each_at_least(op, "output_size", sizes, 1);
  return typed_pair<T>(max_pool_impl<Kernels<T>>(op, batch, batch.resized(sizes), {{}, true}, wants_indices));
}

}  // namespace detail

/// The largest value in each window of floating images [batch, channels, height, width], which may lack the batch. The
/// first of equal values wins, and gets the gradient.
/// @throws Error if the window is larger than the padded input.
template <class T>
Tensor<T> max_pool2d(const Tensor<T>& input, Size2 kernel_size, const MaxPoolOptions& options = {}) {
  return detail::max_pool("max_pool2d", 2, input, kernel_size, options, false).values;
}

/// `max_pool2d`, and where each value was: row * width + column in the input.
template <class T>
ValuesAndIndices<T> max_pool2d_with_indices(const Tensor<T>& input, Size2 kernel_size,
                                            const MaxPoolOptions& options = {}) {
  return detail::max_pool("max_pool2d", 2, input, kernel_size, options, true);
}

/// `max_pool2d` for [batch, channels, length].
template <class T>
Tensor<T> max_pool1d(const Tensor<T>& input, Size2 kernel_size, const MaxPoolOptions& options = {}) {
  return detail::max_pool("max_pool1d", 1, input, kernel_size, options, false).values;
}

/// `max_pool1d`, and where each value was: its place along the length.
template <class T>
ValuesAndIndices<T> max_pool1d_with_indices(const Tensor<T>& input, Size2 kernel_size,
                                            const MaxPoolOptions& options = {}) {
  return detail::max_pool("max_pool1d", 1, input, kernel_size, options, true);
}

/// `max_pool2d` for [batch, channels, depth, height, width].
template <class T>
Tensor<T> max_pool3d(const Tensor<T>& input, Size3 kernel_size, const MaxPoolOptionsOf<Size3>& options = {}) {
  return detail::max_pool("max_pool3d", 3, input, kernel_size, options, false).values;
}

/// `max_pool3d`, and where each value was: (layer * height + row) * width + column in the input.
template <class T>
ValuesAndIndices<T> max_pool3d_with_indices(const Tensor<T>& input, Size3 kernel_size,
                                            const MaxPoolOptionsOf<Size3>& options = {}) {
  return detail::max_pool("max_pool3d", 3, input, kernel_size, options, true);
}

/// The largest values in windows that divide each image into `output_size`.
template <class T>
Tensor<T> adaptive_max_pool2d(const Tensor<T>& input, Size2 output_size) {
  return detail::adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size, false).values;
}

/// `adaptive_max_pool2d`, and where each value was, as `max_pool2d_with_indices` gives it.
template <class T>
ValuesAndIndices<T> adaptive_max_pool2d_with_indices(const Tensor<T>& input, Size2 output_size) {
  return detail::adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size, true);
}

/// `adaptive_max_pool2d` for [batch, channels, length].
template <class T>
Tensor<T> adaptive_max_pool1d(const Tensor<T>& input, Size2 output_size) {
  return detail::adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size, false).values;
}

/// `adaptive_max_pool1d`, and where each value was, as `max_pool1d_with_indices` gives it.
template <class T>
ValuesAndIndices<T> adaptive_max_pool1d_with_indices(const Tensor<T>& input, Size2 output_size) {
  return detail::adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size, true);
}

/// `adaptive_max_pool2d` for [batch, channels, depth, height, width].
template <class T>
Tensor<T> adaptive_max_pool3d(const Tensor<T>& input, Size3 output_size) {
  return detail::adaptive_max_pool("adaptive_max_pool3d", 3, input, output_size, false).values;
}

/// `adaptive_max_pool3d`, and where each value was, as `max_pool3d_with_indices` gives it.
template <class T>
ValuesAndIndices<T> adaptive_max_pool3d_with_indices(const Tensor<T>& input, Size3 output_size) {
  return detail::adaptive_max_pool("adaptive_max_pool3d", 3, input, output_size, true);
}

}  // namespace gradwell
