// Convolution and transposed convolution. The derivative of each of the three ConvolutionPass kinds is the other two.
#pragma once

#include <cstdint>
#include <string_view>

#include "gradwell/ops/images.hpp"
#include "gradwell/ops/matmul/half_math.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell {

/// A convolution's padding: a number, `{height, width}`, "valid" for none, or "same" to keep the input's size.
struct Padding : Size2 {
  /// From one number, or `{height, width}`.
  using Size2::Size2;
  /// That many zeros on each side.
  Padding(Size2 size) : Size2(size) {}
  /// From "valid" or "same". A convolution accepts "same" only with a stride of 1.
  /// @throws Error for any other name.
  Padding(const char* name) : Size2(0), same(std::string_view(name) == "same") {
    if (!same && std::string_view(name) != "valid")
      detail::fail({"padding: expected a size, same or valid, got \"", name, "\""});
  }

  bool same = false;  ///< whether it was given as "same"
};

/// Options of `conv1d` and `conv2d`. Each size is one number, or for `conv2d` `{height, width}`.
struct ConvOptions {
  Size2 stride = 1;         ///< between windows
  Padding padding = 0;      ///< zeros on each side
  Size2 dilation = 1;       ///< between the kernel's taps
  std::int64_t groups = 1;  ///< splits the channels into this many independent convolutions
};

/// Options of `conv_transpose2d`: those of the convolution that it is the transpose of.
struct ConvTransposeOptions {
  Size2 stride = 1;          ///< how many times larger the result is
  Size2 padding = 0;         ///< cropped from each side of the result
  Size2 output_padding = 0;  ///< added to one side of the result; less than the stride or the dilation
  std::int64_t groups = 1;   ///< splits the channels into this many independent convolutions
  Size2 dilation = 1;        ///< between the kernel's taps
};

namespace detail {

/// Computes in float if the back end has no kernel for a half type. On the CPU that is faster anyway, thanks to
/// Winograd's algorithm.
template <class K>
void launch_convolution(const AnyTensor& result, const AnyTensor& first, const AnyTensor& second, const AnyTensor& bias,
                        const ConvolutionParameters& how) {
  const DType dtype = result.dtype();
  if constexpr (may_be_half<K>) {
    if (is_half(dtype) && !view_of(result).backend().supports(ops::Convolution::def, dtype)) {
      const NoGrad no_grad;
      const AnyTensor wide = allocate_like("convolution", element_type<float>(), view_of(result));
      launch_convolution<Widened<K>>(wide, widened(first), widened(second), widened(bias), how);
      return cast_into<K, Widened<K>>(result, wide);
    }
  }
  launch<ops::Convolution, K>(
      dtype, {.output = writes(result), .input = reads(first), .weight = reads(second), .bias = reads_if_defined(bias)},
      how);
}

/// One pass, which writes a tensor of `shape` from the other two, in the order that ConvolutionPass gives.
template <class K>
Tensor<K> convolution_pass(ConvolutionPass which, const Shape& shape, const AnyTensor& first, const AnyTensor& second,
                           const AnyTensor& bias, ConvolutionParameters how) {
  const char* op = "convolution";
  how.pass = which;
  const bool keeps_planes =
      which == ConvolutionPass::output && ops::Convolution::keeps_planes(view_of(first), shape, how.groups);
  const bool channels_come_last = view_of(first).backend().convolution_layout() == ImageLayout::channels_last
                                      ? which != ConvolutionPass::weight && !keeps_planes
                                      : is_channels_last(view_of(first));
  Tensor<K> result = allocate_images<K>(op, first, shape, channels_come_last);
  if (first.numel() == 0 || second.numel() == 0) {
    clear(view_of(result));  // only the batch can be empty, so a bias has nowhere to go
  } else {
    launch_convolution<K>(result, first, second, bias, how);
  }
  if (!needs_grad(first, second, bias)) return result;
  const MaybeTensor rectified = how.relu ? MaybeTensor(result) : MaybeTensor{};
  record(op, result, {first, second, bias}, {for_gradient_of(second, first), for_gradient_of(first, second), rectified},
         [how](Backward& pass) {
           using enum ConvolutionPass;
           const Tensor<K> grad = typed<K>(how.relu ? relu_backward<K>(pass.grad(), pass.saved(2)) : pass.grad());
           const auto give = [&, how](std::size_t operand, ConvolutionPass next, const AnyTensor& a,
                                      const AnyTensor& b) {
             if (pass.needs(operand))
               pass.set(operand, convolution_pass<K>(next, pass.input_shape(operand), a, b, {}, {how, how.groups}));
           };
           if (how.pass == output) {
             give(1, weight, pass.saved(0), grad);
             give(0, input, grad, pass.saved(1));
           } else if (how.pass == input) {
             give(1, weight, grad, pass.saved(0));
             give(0, output, grad, pass.saved(1));
           } else {
             give(0, input, pass.saved(1), grad);
             give(1, output, pass.saved(0), grad);
           }
           if (pass.needs(2)) pass.set(2, sum(grad, {0, 2, 3}));
         });
  return result;
}
GRADWELL_COMPILE_ONCE(convolution_pass<AnyType>);

/// Runs the forward pass, in a half type if an Autocast is active and the back end has kernels for that type.
template <class K>
Tensor<K> autocast_pass(ConvolutionPass which, const Shape& shape, const AnyTensor& images, const AnyTensor& filter,
                        const AnyTensor& given_bias, const ConvolutionParameters& how) {
  const AnyTensor bias = given_bias.defined() ? contiguous_of(given_bias) : AnyTensor{};
  if (current_autocast == nullptr || images.dtype() != DType::float32 ||
      !view_of(images).backend().supports(ops::Convolution::def, current_autocast->product.dtype))
    return convolution_pass<K>(which, shape, images, filter, bias, how);
  return typed<K>(current_autocast->convolve(which, shape, images, filter, bias, how));
}

/// Checks the weight, the bias and the groups against the input, and gives the weight four dimensions.
GRADWELL_FUNCTION AnyTensor checked_filter(const char* op, const AnyTensor& input, int axes, const AnyTensor& weight,
                                           const AnyTensor& bias, std::int64_t groups, bool transposed) {
  Shape w = sizes_of(weight);
  if (w.ndim() != axes + 2 || weight.numel() == 0) {
    fail({op, ": the weight must be ",
          transposed ? "[in_channels, out_channels / groups, " : "[out_channels, in_channels / groups, ",
          axes == 1 ? "length]" : "height, width]", " and not empty, but has shape ", w});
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
  if (axes == 2) return weight;
  w.insert(2, 1);
  return reshaped(op, weight, w);
}

/// An option of a 1-d op, as the width of a 2-d one.
inline Size2 along_width(const char* op, const char* name, Size2 size, std::int64_t height) {
  if (size.height != size.width) fail({op, ": ", name, " must be one number, but is ", size});
  return {height, size.width};
}

/// {left, right, top, bottom}
inline Shape padding_amounts(const char* op, Size2 kernel, const ConvOptions& options) {
  const Padding& given = options.padding;
  if (!given.same) return {given.width, given.width, given.height, given.height};
  if (options.stride != Size2(1)) fail({op, ": padding \"same\" needs a stride of 1, but it is ", options.stride});
  const Window window = make_window(op, kernel, 1, 0, options.dilation);
  const std::int64_t across = window.columns.kernel_extent();
  const std::int64_t down = window.rows.kernel_extent();
  return {(across - 1) / 2, across / 2, (down - 1) / 2, down / 2};
}

/// With `relu`, the activation is applied while the results are still in registers.
template <class K>
AnyTensor convolve_impl(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias, ConvOptions options,
                        int axes, bool relu) {
  const char* op = axes == 1 ? "conv1d" : "conv2d";
  const ImageBatch batch(op, input, axes);
  const AnyTensor filter = checked_filter(op, input, axes, weight, bias, options.groups, false);
  if (axes == 1) {
    options.stride = along_width(op, "stride", options.stride, 1);
    options.dilation = along_width(op, "dilation", options.dilation, 1);
    options.padding.height = along_width(op, "padding", options.padding, 0).height;
  }
  const Size2 kernel(filter.size(2), filter.size(3));
  const Shape sides = padding_amounts(op, kernel, options);
  const Window window = make_window(op, kernel, options.stride, {sides[2], sides[0]}, options.dilation);
  auto images = typed<K>(batch.images);
  if (sides[0] != sides[1] || sides[2] != sides[3]) {
    images = pad_with_constant(
        images, {0, 0, 0, 0},
        {images.size(0), images.size(1), images.size(2) + sides[3] - sides[2], images.size(3) + sides[1] - sides[0]},
        0);
  }
  Shape shape = windowed_shape(op, images.shape(), sizes_of(input), window);
  shape[1] = filter.size(0);
  std::int64_t groups = options.groups;
  if (const std::int64_t each = shape[1] / groups; groups > 1 && filter.size(1) == 1 && each > 1 && each < 8) {
    // Each group has too few outputs to fill a SIMD vector. Repeating each input channel makes it a depthwise
    // convolution.
    const Shape pixels{shape[0], images.size(2), images.size(3), groups, each};
    const Tensor<K> repeated = expand(unsqueeze(permute(images, {0, 2, 3, 1}), -1), pixels);
    images = permute(flatten(detail::packed(repeated), 3), {0, 3, 1, 2});
    groups = shape[1];
  }
  return batch.restore(autocast_pass<K>(ConvolutionPass::output, shape, images, filter, bias,
                                        {window, static_cast<std::int32_t>(groups), relu}));
}
GRADWELL_COMPILE_ONCE(convolve_impl<AnyType>);

template <class K>
AnyTensor convolve_transposed_impl(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias,
                                   const ConvTransposeOptions& options, bool relu) {
  const char* op = "conv_transpose2d";
  const ImageBatch batch(op, input, 2);
  const AnyTensor filter = checked_filter(op, input, 2, weight, bias, options.groups, true);
  const Window window =
      make_window(op, {filter.size(2), filter.size(3)}, options.stride, options.padding, options.dilation);
  const Shape given = batch.images.shape();
  const auto side = [&](const Slide& slide, std::int64_t size, std::int64_t extra) {
    if (extra < 0 || extra >= std::max(slide.stride, slide.dilation)) {
      fail({op, ": output_padding ", options.output_padding,
            " must be 0 or more, and less than the stride or the dilation"});
    }
    const std::int64_t result = slide.start(size - 1) + slide.kernel_extent() - slide.padding + extra;
    if (result < 1)
      fail({op, ": padding ", options.padding, " leaves nothing of the input ", sizes_of(input), " with the weight ",
            sizes_of(weight)});
    return result;
  };
  const Shape shape{given[0], filter.size(1) * options.groups,
                    side(window.rows, given[2], options.output_padding.height),
                    side(window.columns, given[3], options.output_padding.width)};
  // An output padding of at least the stride fits more windows than the input has pixels. The kernel needs one pixel
  // per window, so pad the input with zeros.
  const Shape matching = windowed_shape(op, {given[0], given[1], shape[2], shape[3]}, given, window);
  const AnyTensor images =
      matching == given ? batch.images : pad_with_constant(batch.images, {0, 0, 0, 0}, matching, 0);
  return batch.restore(autocast_pass<K>(ConvolutionPass::input, shape, images, filter, bias,
                                        {window, static_cast<std::int32_t>(options.groups), relu}));
}
GRADWELL_COMPILE_ONCE(convolve_transposed_impl<AnyType>);

template <class T, class U, class B>
Tensor<T> convolve(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias, const ConvOptions& options,
                   int axes, bool relu) {
  const char* op = axes == 1 ? "conv1d" : "conv2d";
  check_floating(op, input);
  check_same_type(op, input, weight, bias);
  return typed<T>(convolve_impl<Kernels<T>>(input, weight, bias, options, axes, relu));
}

template <class T, class U, class B>
Tensor<T> convolve_transposed(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias,
                              const ConvTransposeOptions& options, bool relu) {
  check_floating("conv_transpose2d", input);
  check_same_type("conv_transpose2d", input, weight, bias);
  return typed<T>(convolve_transposed_impl<Kernels<T>>(input, weight, bias, options, relu));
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

/// The transpose of `conv2d`, which enlarges images by the stride.
/// @param weight  [in_channels, out_channels / groups, height, width]
/// @return Each side is (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1.
/// @throws Error if the shapes do not fit, or if the padding leaves nothing.
template <class T, class U, class B = T>
Tensor<T> conv_transpose2d(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {},
                           const ConvTransposeOptions& options = {}) {
  return detail::convolve_transposed(input, weight, bias, options, false);
}

}  // namespace gradwell
