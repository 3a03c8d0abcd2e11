// Convolution and transposed convolution, along 1, 2 or 3 axes.
#pragma once

#include <cstdint>
#include <string_view>

#include "gradwell/ops/convolution/passes.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell {

/// A convolution's padding: a size, "valid" for none, or "same" to keep the input's size.
template <class Size>
struct PaddingOf : Size {
  /// From one number, or one for each axis.
  using Size::Size;
  /// That many zeros on each side.
  PaddingOf(Size size) : Size(size) {}
  /// From "valid" or "same". A convolution accepts "same" only with a stride of 1.
  /// @throws Error for any other name.
  PaddingOf(const char* name) : Size(0), same(std::string_view(name) == "same") {
    if (!same && std::string_view(name) != "valid")
      detail::fail({"padding: expected a size, same or valid, got \"", name, "\""});
  }

  bool same = false;  ///< whether it was given as "same"
};

/// The padding of `conv1d` and `conv2d`: a number, `{height, width}`, "valid" or "same".
using Padding = PaddingOf<Size2>;

/// Options of a convolution. Each size is one number, or one for each axis.
template <class Size>
struct ConvOptionsOf {
  Size stride = 1;              ///< between windows
  PaddingOf<Size> padding = 0;  ///< zeros on each side
  Size dilation = 1;            ///< between the kernel's taps
  std::int64_t groups = 1;      ///< splits the channels into this many independent convolutions
};

/// Options of `conv1d` and `conv2d`.
using ConvOptions = ConvOptionsOf<Size2>;

/// Options of a transposed convolution: those of the convolution that it is the transpose of.
template <class Size>
struct ConvTransposeOptionsOf {
  Size stride = 1;          ///< how many times larger the result is
  Size padding = 0;         ///< cropped from each side of the result
  Size output_padding = 0;  ///< added to one side of the result; less than the stride or the dilation
  std::int64_t groups = 1;  ///< splits the channels into this many independent convolutions
  Size dilation = 1;        ///< between the kernel's taps
};

/// Options of `conv_transpose1d` and `conv_transpose2d`.
using ConvTransposeOptions = ConvTransposeOptionsOf<Size2>;

namespace detail {

/// A convolution's options, with an entry for each spatial axis.
struct ConvSettings {
  const char* op;
  Shape stride, padding, dilation;
  std::int64_t groups;
  bool same = false;          ///< the padding is "same"
  Shape output_padding = {};  ///< empty unless it is transposed

  [[nodiscard]] int axes() const { return stride.ndim(); }
  [[nodiscard]] bool is_transposed() const { return !output_padding.empty(); }
};

inline const char* convolution_name(int axes, bool transposed) {
  if (transposed) return axes == 1 ? "conv_transpose1d" : axes == 2 ? "conv_transpose2d" : "conv_transpose3d";
  return axes == 1 ? "conv1d" : axes == 2 ? "conv2d" : "conv3d";
}

template <class Options>
inline constexpr bool has_output_padding = requires(Options options) {
  options.output_padding;
};

/// From the options of a function or of a layer.
template <class Options>
ConvSettings conv_settings(const Options& options, int axes, const char* op = nullptr) {
  if (op == nullptr) op = convolution_name(axes, has_output_padding<Options>);
  ConvSettings how{op, per_axis(op, "stride", options.stride, axes), per_axis(op, "padding", options.padding, axes),
                   per_axis(op, "dilation", options.dilation, axes), options.groups};
  if constexpr (has_output_padding<Options>) {
    how.output_padding = per_axis(op, "output_padding", options.output_padding, axes);
  } else {
    how.same = options.padding.same;
  }
  return how;
}

/// Checks the weight, the bias and the groups against the input, and gives a line's weight a height of 1.
GRADWELL_FUNCTION AnyTensor checked_filter(const ConvSettings& how, const AnyTensor& input, const AnyTensor& weight,
                                           const AnyTensor& bias) {
  const char* op = how.op;
  const int axes = how.axes();
  const std::int64_t groups = how.groups;
  const bool transposed = how.is_transposed();
  Shape w = sizes_of(weight);
  if (w.ndim() != axes + 2 || weight.numel() == 0) {
    fail({op, ": the weight must be ",
          transposed ? "[in_channels, out_channels / groups, " : "[out_channels, in_channels / groups, ",
          axis_names(axes), "] and not empty, but has shape ", w});
  }
  if (groups < 1 || groups > 1 << 30 || w[0] % groups != 0)
    fail({op, ": the weight ", w, " does not divide into ", groups, " groups"});
  const std::int64_t inputs = transposed ? w[0] : w[1] * groups;
  const std::int64_t outputs = transposed ? w[1] * groups : w[0];
  if (input.size(-1 - axes) != inputs) {
    fail({op, ": the input ", sizes_of(input), " has ", input.size(-1 - axes), " channels, but the weight ", w,
          " with groups = ", groups, " takes ", inputs});
  }
  check_same_device(op, view_of(input), view_of(weight));
  if (bias.defined()) {
    if (sizes_of(bias) != Shape{outputs})
      fail({op, ": the bias ", sizes_of(bias), " does not fit the weight ", w, ": expected [", outputs, "]"});
    check_same_device(op, view_of(input), view_of(bias));
  }
  if (axes > 1) return weight;
  w.insert(2, 1);
  return reshaped(op, weight, w);
}

/// In the order that `pad` takes: {left, right, top, bottom, front, back}.
GRADWELL_FUNCTION Shape padding_amounts(const ConvSettings& how, const Shape& kernel) {
  if (how.same && how.stride != each_axis(how.axes(), 1))
    fail({how.op, ": padding \"same\" needs a stride of 1, but it is ", as_tuple(how.stride)});
  const Window window = make_window(how.op, kernel, how.stride, how.padding, how.dilation);
  Shape sides;
  for (int dim = -1; dim >= -how.axes(); --dim) {
    const std::int64_t extent = window.along(dim).kernel_extent();
    sides.push_back(how.same ? (extent - 1) / 2 : how.padding[dim]);
    sides.push_back(how.same ? extent / 2 : how.padding[dim]);
  }
  return sides;
}

/// Adds zeros at the far end of each axis, up to `shape`.
inline AnyTensor extended_to(const AnyTensor& images, const Shape& shape) {
  return sizes_of(images) == shape ? images : pad_constant_impl(images, each_axis(shape.ndim(), 0), shape, 0);
}

/// Repeats each channel `times` in a row. The result is channels-last.
template <class K>
Tensor<K> with_repeated_channels(const Tensor<K>& images, std::int64_t times) {
  const bool is_volume = images.ndim() == 5;
  const Tensor<K> pixels = unsqueeze(permute(images, is_volume ? Dims{0, 2, 3, 4, 1} : Dims{0, 2, 3, 1}), -1);
  Shape shape = pixels.shape();
  shape[-1] = times;
  return permute(flatten(detail::packed(expand(pixels, shape)), -2),
                 is_volume ? Dims{0, 4, 1, 2, 3} : Dims{0, 3, 1, 2});
}

/// With `relu`, the activation is applied while the results are still in registers.
template <class K>
AnyTensor convolve_impl(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias, const ConvSettings& how,
                        bool relu) {
  const ImageBatch batch(how.op, input, how.axes());
  const AnyTensor filter = checked_filter(how, input, weight, bias);
  const Shape kernel = last_sizes(sizes_of(filter), how.axes());
  Shape before = how.padding;
  Shape shape = sizes_of(batch.images);
  if (how.same) {
    const Shape sides = padding_amounts(how, kernel);
    for (int i = 0, dim = -1; i < sides.ndim(); i += 2, --dim) {
      before[dim] = sides[i];
      shape[dim] += sides[i + 1] - sides[i];
    }
  }
  const Window window = make_window(how.op, kernel, how.stride, before, how.dilation);
  auto images = typed<K>(extended_to(batch.images, shape));
  shape = batch.windowed(shape, window);
  shape[1] = filter.size(0);
  std::int64_t groups = how.groups;
  if (const std::int64_t each = shape[1] / groups; groups > 1 && filter.size(1) == 1 && each > 1 && each < 8) {
    // Each group has too few outputs to fill a SIMD vector. Repeating each input channel makes it a depthwise
    // convolution.
    images = with_repeated_channels(images, each);
    groups = shape[1];
  }
  return batch.restore(autocast_pass<K>(ConvolutionPass::output, shape, images, filter, bias,
                                        {window, static_cast<std::int32_t>(groups), relu}));
}
GRADWELL_COMPILE_ONCE(convolve_impl<AnyType>);

template <class K>
AnyTensor convolve_transposed_impl(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias,
                                   const ConvSettings& how, bool relu) {
  const ImageBatch batch(how.op, input, how.axes());
  const AnyTensor filter = checked_filter(how, input, weight, bias);
  const Window window =
      make_window(how.op, last_sizes(sizes_of(filter), how.axes()), how.stride, how.padding, how.dilation);
  Shape shape = sizes_of(batch.images);
  for (int dim = -how.axes(); dim < 0; ++dim) {
    const Slide& slide = window.along(dim);
    const std::int64_t extra = how.output_padding[dim];
    if (extra < 0 || extra >= std::max(slide.stride, slide.dilation)) {
      fail({how.op, ": output_padding ", as_tuple(how.output_padding),
            " must be 0 or more, and less than the stride or the dilation"});
    }
    shape[dim] = slide.start(shape[dim] - 1) + slide.kernel_extent() - slide.padding + extra;
    if (shape[dim] < 1)
      fail({how.op, ": padding ", as_tuple(how.padding), " leaves nothing of the input ", sizes_of(input),
            " with the weight ", sizes_of(weight)});
  }
  // An output padding of at least the stride fits more windows than the input has pixels. The kernel needs one pixel
  // per window, so pad the input with zeros.
  const AnyTensor images = extended_to(batch.images, batch.windowed(shape, window));
  shape[1] = filter.size(1) * how.groups;
  return batch.restore(autocast_pass<K>(ConvolutionPass::input, shape, images, filter, bias,
                                        {window, static_cast<std::int32_t>(how.groups), relu}));
}
GRADWELL_COMPILE_ONCE(convolve_transposed_impl<AnyType>);

/// A convolution, or a transposed one if the options are of that kind.
template <class T, class U, class B, class Options>
Tensor<T> convolve(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias, const Options& options,
                   int axes, bool relu) {
  const ConvSettings how = conv_settings(options, axes);
  check_floating(how.op, input);
  check_same_type(how.op, input, weight, bias);
  if constexpr (has_output_padding<Options>) {
    return typed<T>(convolve_transposed_impl<Kernels<T>>(input, weight, bias, how, relu));
  } else {
    return typed<T>(convolve_impl<Kernels<T>>(input, weight, bias, how, relu));
  }
}

}  // namespace detail

/// Convolves floating images [batch, in_channels, height, width], which may lack the batch.
/// @param weight  [out_channels, in_channels / groups, height, width]
/// @param bias  [out_channels], or `{}` for none.
/// @return [batch, out_channels, height', width']. On the CPU it is usually channels-last in memory.
/// @throws Error if the shapes do not fit, or if the kernel is larger than the padded input.
template <class T, class U, class B = T>
Tensor<T> conv2d(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {},
                 const ConvOptions& options = {}) {
  return detail::convolve(input, weight, bias, options, 2, false);
}

/// `conv2d` along one axis: of [batch, in_channels, length], by a weight [out_channels, in_channels / groups, length].
template <class T, class U, class B = T>
Tensor<T> conv1d(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {},
                 const ConvOptions& options = {}) {
  return detail::convolve(input, weight, bias, options, 1, false);
}

/// `conv2d` along three axes: of [batch, in_channels, depth, height, width], by a weight [out_channels, in_channels /
/// groups, depth, height, width].
template <class T, class U, class B = T>
Tensor<T> conv3d(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {},
                 const ConvOptionsOf<Size3>& options = {}) {
  return detail::convolve(input, weight, bias, options, 3, false);
}

/// The transpose of `conv2d`, which enlarges images by the stride.
/// @param weight  [in_channels, out_channels / groups, height, width]
/// @return Each side is (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1.
/// @throws Error if the shapes do not fit, or if the padding leaves nothing.
template <class T, class U, class B = T>
Tensor<T> conv_transpose2d(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {},
                           const ConvTransposeOptions& options = {}) {
  return detail::convolve(input, weight, bias, options, 2, false);
}

/// The transpose of `conv1d`, with a weight [in_channels, out_channels / groups, length].
template <class T, class U, class B = T>
Tensor<T> conv_transpose1d(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {},
                           const ConvTransposeOptions& options = {}) {
  return detail::convolve(input, weight, bias, options, 1, false);
}

/// The transpose of `conv3d`, with a weight [in_channels, out_channels / groups, depth, height, width].
template <class T, class U, class B = T>
Tensor<T> conv_transpose3d(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {},
                           const ConvTransposeOptionsOf<Size3>& options = {}) {
  return detail::convolve(input, weight, bias, options, 3, false);
}

}  // namespace gradwell
