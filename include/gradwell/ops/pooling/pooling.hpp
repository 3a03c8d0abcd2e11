// Pooling and interpolation. Results keep the input's order in memory.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/ops/images.hpp"
#include "gradwell/ops/ordering/ordering.hpp"

namespace gradwell {

/// Options of `max_pool2d`. Each size is one number or `{height, width}`.
struct MaxPoolOptions {
  Size2 stride = {};       ///< between windows; by default the kernel's size
  Size2 padding = 0;       ///< on each side; at most half of the kernel's size
  Size2 dilation = 1;      ///< between a window's elements
  bool ceil_mode = false;  ///< keeps a last window that hangs over the edge
};

/// Options of `avg_pool2d`. Each size is one number or `{height, width}`.
struct AvgPoolOptions {
  Size2 stride = {};                                  ///< between windows; by default the kernel's size
  Size2 padding = 0;                                  ///< zeros on each side; at most half of the kernel's size
  bool ceil_mode = false;                             ///< keeps a last window that hangs over the edge
  bool count_include_pad = true;                      ///< whether the padding counts in the divisor
  std::optional<std::int64_t> divisor_override = {};  ///< divides each sum, in place of the count
};

/// One factor for both axes, or `{height, width}`.
struct Scale2 {
  Scale2() = default;
  /// The same factor for both axes.
  Scale2(double both) : Scale2(both, both) {}
  /// A factor for each axis.
  Scale2(double rows, double columns) : height(rows), width(columns), is_set(true) {}

  double height = 0;    ///< the vertical factor
  double width = 0;     ///< the horizontal factor
  bool is_set = false;  ///< false if no factor was given
};

/// Options of `interpolate`. Give either `size` or `scale_factor`.
struct InterpolateOptions {
  Size2 size = {};               ///< of the result
  Scale2 scale_factor = {};      ///< the result's size over the input's
  std::string mode = "nearest";  ///< or "bilinear", "area", or "linear" for [batch, channels, length]
  bool align_corners = false;  ///< for the linear modes: the centres of the corner pixels line up, and not their edges
};

namespace detail {

inline Window pooling_window(const char* op, Size2 kernel, Size2 stride, Size2 padding, Size2 dilation) {
  const Window window = make_window(op, kernel, stride == Size2{} ? kernel : stride, padding, dilation);
  if (padding.height > kernel.height / 2 || padding.width > kernel.width / 2) {
    fail({op, ": padding ", padding, " is more than half of the kernel's size ", kernel});
  }
  return window;
}

/// Sends each output's gradient to the input that it chose.
template <class K>
Tensor<K> route_to_maxima(const Tensor<K>& grad, const Tensor<std::int32_t>& positions, const Shape& shape,
                          bool channels_come_last, const Window& window) {
  const char* op = "max_pool_backward";
  if (needs_grad(grad)) {
    // A window that missed the image has the position -1.
    const Tensor<K> sent = flatten(where(positions >= 0, grad, 0), 2);
    const Tensor<K> blank = filled_beside(op, grad, {shape[0], shape[1], shape[2] * shape[3]}, 0);
    return reshape(scatter_add(blank, 2, flatten(where(positions >= 0, positions, 0), 2), sent), shape);
  }
  Tensor<K> result = allocate_images<K>(op, grad, shape, channels_come_last);
  if (result.numel() == 0) return result;
  launch<ops::MaxPoolBackward, K>(grad.dtype(),
                                  {.grad_input = writes(result),
                                   .positions = reads(positions),
                                   .grad_output = reads(laid_out_like(grad, view_of(positions)))},
                                  window);
  return result;
}

/// The positions are undefined unless they are wanted, or needed for the gradient.
template <class K>
std::pair<Tensor<K>, Tensor<std::int32_t>> pool_maxima(const char* op, const Tensor<K>& images, const Shape& given,
                                                       Size2 kernel, const MaxPoolOptions& options,
                                                       bool wants_positions) {
  const Window window = pooling_window(op, kernel, options.stride, options.padding, options.dilation);
  const Shape shape = windowed_shape(op, images.shape(), given, window, options.ceil_mode);
  if (!fits<std::int32_t>(images.size(2) * images.size(3)))
    fail({op, ": the input ", given, " has 2^31 or more pixels in an image"});
  const bool last = is_channels_last(view_of(images));
  const Tensor<K> result = allocate_images<K>(op, images, shape, last);
  Tensor<std::int32_t> positions;
  if (wants_positions || needs_grad(images)) positions = allocate_images<std::int32_t>(op, images, shape, last);
  if (result.numel() > 0) {
    launch<ops::MaxPool, K>(
        images.dtype(), {.output = writes(result), .positions = writes_if_defined(positions), .input = reads(images)},
        window);
  }
  if (needs_grad(images)) {
    record(op, result, {images}, {positions}, [window, last](Backward& pass) {
      pass.set(0, route_to_maxima(pass.grad<K>(), pass.saved<std::int32_t>(0), pass.input_shape(0), last, window));
    });
  }
  return {result, positions};
}

template <class K>
Tensor<K> resample(const char* op, const AnyTensor& images, const Shape& shape, const ResampleParameters& how,
                   bool channels_come_last) {
  Tensor<K> result = allocate_images<K>(op, images, shape, channels_come_last);
  if (result.numel() > 0) {
    const NoGrad no_grad;
    const bool matches = !channels_come_last || is_channels_last(view_of(images));
    const AnyTensor source = matches ? images : copy_into(allocate_images<K>(op, images, images.shape(), true), images);
    launch<ops::Resample, K>(source.dtype(), {.output = writes(result), .input = reads(source)}, how);
  }
  if (!needs_grad(images)) return result;
  record(op, result, {images}, {}, [op, how, channels_come_last](Backward& pass) {
    pass.set(0, resample<K>(op, pass.grad(), pass.input_shape(0), {how.rows, how.columns, !how.transposed},
                            channels_come_last));
  });
  return result;
}

template <class K>
Tensor<K> resample(const char* op, const ImageBatch& batch, Size2 size, const Resampling& rows,
                   const Resampling& columns) {
  const AnyTensor images = widened(batch.images);
  const Shape shape{images.size(0), images.size(1), size.height, size.width};
  return batch.restore(
      narrowed(resample<Widened<K>>(op, images, shape, {rows, columns}, is_channels_last(view_of(images))),
               typed<K>(batch.images)));
}

/// `factor` is 0 if the user gave a size.
inline Resampling interpolation(Resampling::Kind kind, std::int64_t inputs, std::int64_t outputs, double factor) {
  const auto ratio = [](std::int64_t above, std::int64_t below) {
    return below > 0 ? static_cast<double>(above) / static_cast<double>(below) : 0;
  };
  if (inputs == outputs) return {.kind = Resampling::nearest};
  if (kind == Resampling::linear_by_corners) return {.scale = ratio(inputs - 1, outputs - 1), .kind = kind};
  return {.scale = factor > 0 ? 1 / factor : ratio(inputs, outputs), .kind = kind};
}

inline Resampling::Kind interpolation_kind(const InterpolateOptions& options, const Shape& shape) {
  const bool is_linear = options.mode == (shape.ndim() == 3 ? "linear" : "bilinear");
  if (!is_linear && options.mode != "nearest" && options.mode != "area") {
    fail({"interpolate: for shape ", shape, " the mode must be nearest, ", shape.ndim() == 3 ? "linear" : "bilinear",
          " or area, but is \"", options.mode, "\""});
  }
  if (options.align_corners && !is_linear)
    fail({"interpolate: align_corners does not apply to the mode ", options.mode});
  if (is_linear) return options.align_corners ? Resampling::linear_by_corners : Resampling::linear;
  return options.mode == "area" ? Resampling::adaptive_mean : Resampling::nearest;
}

/// The indices are undefined unless they are wanted.
template <class K>
ValuesAndIndices<AnyType> max_pool2d_impl(const Tensor<K>& input, Size2 kernel, const MaxPoolOptions& options,
                                          bool wants_indices) {
  const ImageBatch batch("max_pool2d", input, 2);
  const auto images = widened(typed<K>(batch.images));
  auto [values, positions] = pool_maxima("max_pool2d", images, input.shape(), kernel, options, wants_indices);
  return {batch.restore(narrowed(std::move(values), input)),
          wants_indices ? batch.restore(cast<std::int64_t>(positions)) : Tensor<std::int64_t>{}};
}
GRADWELL_COMPILE_ONCE(max_pool2d_impl<AnyType>);

template <class K>
AnyTensor avg_pool2d_impl(const AnyTensor& input, Size2 kernel_size, const AvgPoolOptions& options) {
  const char* op = "avg_pool2d";
  const ImageBatch batch(op, input, 2);
  const Window window = pooling_window(op, kernel_size, options.stride, options.padding, 1);
  const Shape shape = windowed_shape(op, batch.images.shape(), sizes_of(input), window, options.ceil_mode);
  if (options.divisor_override == 0) fail({op, ": divisor_override must not be 0"});
  const auto along = [&](const Slide& slide, std::int64_t divisor) {
    const auto mean = options.count_include_pad ? Resampling::mean_with_padding : Resampling::mean;
    return Resampling{1 / static_cast<double>(divisor), slide.taps, slide.stride, slide.padding,
                      options.divisor_override ? Resampling::sum : mean};
  };
  return resample<K>(op, batch, {shape[2], shape[3]}, along(window.rows, options.divisor_override.value_or(1)),
                     along(window.columns, 1));
}
GRADWELL_COMPILE_ONCE(avg_pool2d_impl<AnyType>);

template <class K>
AnyTensor adaptive_avg_pool2d_impl(const Tensor<K>& input, Size2 output_size) {
  const char* op = "adaptive_avg_pool2d";
  const ImageBatch batch(op, input, 2);
  check_at_least(op, "output_size", output_size, 1);
  // On a GPU a reduction shares each large window among many threads.
  if (output_size == Size2(1) && !(input.device().is_cpu() && is_channels_last(view_of(batch.images))))
    return mean(input, {-2, -1}, true);
  const Resampling map{.kind = Resampling::adaptive_mean};
  return resample<K>(op, batch, output_size, map, map);
}
GRADWELL_COMPILE_ONCE(adaptive_avg_pool2d_impl<AnyType>);

template <class K>
AnyTensor interpolate_impl(const AnyTensor& input, const InterpolateOptions& options) {
  const char* op = "interpolate";
  if (input.ndim() != 3 && input.ndim() != 4)
    fail({op, ": the input must have 3 or 4 dimensions, but has shape ", sizes_of(input)});
  const Resampling::Kind kind = interpolation_kind(options, sizes_of(input));
  const ImageBatch batch(op, input, static_cast<int>(input.ndim()) - 2);
  const Scale2& factor = options.scale_factor;
  if (factor.is_set == (options.size != Size2{})) fail({op, ": give either size or scale_factor"});
  const Size2 given(batch.images.size(2), batch.images.size(3));
  const auto scaled = [](std::int64_t size, double by) {
    return convert<std::int64_t>(static_cast<double>(size) * by);
  };
  Size2 size =
      factor.is_set ? Size2(scaled(given.height, factor.height), scaled(given.width, factor.width)) : options.size;
  if (input.ndim() == 3) {
    if (options.size.height != options.size.width || factor.height != factor.width)
      fail({op, ": shape ", sizes_of(input), " takes one size or factor, not two"});
    size.height = 1;
  }
  check_at_least(op, "the result's size", size, 1);
  return resample<K>(op, batch, size, interpolation(kind, given.height, size.height, factor.height),
                     interpolation(kind, given.width, size.width, factor.width));
}
GRADWELL_COMPILE_ONCE(interpolate_impl<AnyType>);

}  // namespace detail

/// The largest value in each window of floating images [batch, channels, height, width], which may lack the batch. The
/// first of equal values wins, and gets the gradient.
/// @throws Error if the window is larger than the padded input.
template <class T>
Tensor<T> max_pool2d(const Tensor<T>& input, Size2 kernel_size, const MaxPoolOptions& options = {}) {
  using namespace detail;
  check_floating("max_pool2d", input);
  return typed<T>(max_pool2d_impl<Kernels<T>>(input, kernel_size, options, false).values);
}

/// `max_pool2d`, and where each value was: row * width + column in the input.
template <class T>
ValuesAndIndices<T> max_pool2d_with_indices(const Tensor<T>& input, Size2 kernel_size,
                                            const MaxPoolOptions& options = {}) {
  using namespace detail;
  check_floating("max_pool2d", input);
  return typed_pair<T>(max_pool2d_impl<Kernels<T>>(input, kernel_size, options, true));
}

/// The mean of each window, for the images that `max_pool2d` takes.
/// @throws Error if the window is larger than the padded input.
template <class T>
Tensor<T> avg_pool2d(const Tensor<T>& input, Size2 kernel_size, const AvgPoolOptions& options = {}) {
  using namespace detail;
  check_floating("avg_pool2d", input);
  return typed<T>(avg_pool2d_impl<Kernels<T>>(input, kernel_size, options));
}

/// The means over windows that divide each image into `output_size`.
/// @return [batch, channels, output_size.height, output_size.width], without the batch if the input has none.
template <class T>
Tensor<T> adaptive_avg_pool2d(const Tensor<T>& input, Size2 output_size) {
  using namespace detail;
  check_floating("adaptive_avg_pool2d", input);
  return typed<T>(adaptive_avg_pool2d_impl<Kernels<T>>(input, output_size));
}

/// Resizes a floating [batch, channels, height, width] or [batch, channels, length].
/// @throws Error if the mode does not suit the shape, or unless exactly one of `size` and `scale_factor` is given.
template <class T>
Tensor<T> interpolate(const Tensor<T>& input, const InterpolateOptions& options) {
  using namespace detail;
  check_floating("interpolate", input);
  return typed<T>(interpolate_impl<Kernels<T>>(input, options));
}

}  // namespace gradwell
