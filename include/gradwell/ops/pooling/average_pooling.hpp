// Average pooling along 1, 2 or 3 axes, and the linear map that it shares with interpolation. Results keep the input's
// order in memory.
#pragma once

#include <cstdint>
#include <optional>

#include "gradwell/ops/pooling/pooling_window.hpp"
#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {

/// Options of average pooling. Each size is one number, or one for each axis.
template <class Size>
struct AvgPoolOptionsOf {
  Size stride = {};                                   ///< between windows; by default the kernel's size
  Size padding = 0;                                   ///< zeros on each side; at most half of the kernel's size
  bool ceil_mode = false;                             ///< keeps a last window that hangs over the edge
  bool count_include_pad = true;                      ///< whether the padding counts in the divisor
  std::optional<std::int64_t> divisor_override = {};  ///< divides each sum, in place of the count
};

/// Options of `avg_pool1d` and `avg_pool2d`.
using AvgPoolOptions = AvgPoolOptionsOf<Size2>;

namespace detail {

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
    ResampleParameters back = how;
    back.transposed = !how.transposed;
    pass.set(0, resample<K>(op, pass.grad(), pass.input_shape(0), back, channels_come_last));
  });
  return result;
}

/// `shape` is the result's, as a batch.
template <class K>
AnyTensor resample_impl(const char* op, const ImageBatch& batch, const Shape& shape, const ResampleParameters& how) {
  const AnyTensor images = widened(batch.images);
  return batch.restore(narrowed(resample<Widened<K>>(op, images, shape, how, is_channels_last(view_of(images))),
                                typed<K>(batch.images)));
}
GRADWELL_COMPILE_ONCE(resample_impl<AnyType>);

template <class T, class Size>
Tensor<T> avg_pool(const char* op, int axes, const Tensor<T>& input, Size kernel,
                   const AvgPoolOptionsOf<Size>& options) {
  check_floating(op, input);
  const ImageBatch batch(op, input, axes);
  const Window window = pooling_window(op, axes, kernel, options);
  const Shape shape = batch.windowed(sizes_of(batch.images), window, options.ceil_mode);
  if (options.divisor_override == 0) fail({op, ": divisor_override must not be 0"});
  const auto kind = options.count_include_pad ? Resampling::mean_with_padding : Resampling::mean;
  ResampleParameters how;
  for (int dim = -axes; dim < 0; ++dim) {
    const Slide& slide = window.along(dim);
    const auto divisor = static_cast<double>(dim == -axes ? options.divisor_override.value_or(1) : 1);
    how.set(dim,
            {1 / divisor, slide.taps, slide.stride, slide.padding, options.divisor_override ? Resampling::sum : kind});
  }
  return typed<T>(resample_impl<Kernels<T>>(op, batch, shape, how));
}

template <class K>
AnyTensor adaptive_avg_pool_impl(const char* op, const Tensor<K>& input, const Shape& sizes) {
  const ImageBatch batch(op, input, sizes.ndim());
  check_each_at_least(op, "output_size", sizes, 1);
  ResampleParameters how;
  Dims axes;
  for (int dim = -sizes.ndim(); dim < 0; ++dim) {
    how.set(dim, {.kind = Resampling::adaptive_mean});
    axes.push_back(dim);
  }
  // On a GPU a reduction shares each large window among many threads.
  if (sizes == each_axis(sizes.ndim(), 1) && !(input.device().is_cpu() && is_channels_last(view_of(batch.images))))
    return mean(input, axes, true);
  return resample_impl<K>(op, batch, batch.resized(sizes), how);
}
GRADWELL_COMPILE_ONCE(adaptive_avg_pool_impl<AnyType>);

template <class T, class Size>
Tensor<T> adaptive_avg_pool(const char* op, int axes, const Tensor<T>& input, Size output_size) {
  check_floating(op, input);
  return typed<T>(adaptive_avg_pool_impl<Kernels<T>>(op, input, per_axis(op, "output_size", output_size, axes)));
}

}  // namespace detail

/// The mean of each window of floating images [batch, channels, height, width], which may lack the batch.
/// @throws Error if the window is larger than the padded input.
template <class T>
Tensor<T> avg_pool2d(const Tensor<T>& input, Size2 kernel_size, const AvgPoolOptions& options = {}) {
  return detail::avg_pool("avg_pool2d", 2, input, kernel_size, options);
}

/// `avg_pool2d` for [batch, channels, length].
template <class T>
Tensor<T> avg_pool1d(const Tensor<T>& input, Size2 kernel_size, const AvgPoolOptions& options = {}) {
  return detail::avg_pool("avg_pool1d", 1, input, kernel_size, options);
}

/// `avg_pool2d` for [batch, channels, depth, height, width].
template <class T>
Tensor<T> avg_pool3d(const Tensor<T>& input, Size3 kernel_size, const AvgPoolOptionsOf<Size3>& options = {}) {
  return detail::avg_pool("avg_pool3d", 3, input, kernel_size, options);
}

/// The means over windows that divide each image into `output_size`.
/// @return [batch, channels, output_size.height, output_size.width], without the batch if the input has none.
template <class T>
Tensor<T> adaptive_avg_pool2d(const Tensor<T>& input, Size2 output_size) {
  return detail::adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size);
}

/// `adaptive_avg_pool2d` for [batch, channels, length].
template <class T>
Tensor<T> adaptive_avg_pool1d(const Tensor<T>& input, Size2 output_size) {
  return detail::adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size);
}

/// `adaptive_avg_pool2d` for [batch, channels, depth, height, width].
template <class T>
Tensor<T> adaptive_avg_pool3d(const Tensor<T>& input, Size3 output_size) {
  return detail::adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size);
}

}  // namespace gradwell
