// Convolutional layers.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/convolution/convolution.hpp"

namespace gradwell {
namespace nn {

/// Options of a convolutional layer. A size is one number, or one for each axis.
template <class Size>
struct ConvLayerOptions {
  Size stride = 1;                     ///< the step between windows
  PaddingOf<Size> padding = 0;         ///< added on each side: a size, "valid", or "same", which needs a stride of 1
  Size dilation = 1;                   ///< the spacing between kernel elements
  std::int64_t groups = 1;             ///< splits the channels into this many independent convolutions
  bool bias = true;                    ///< adds a learned bias to each output channel
  std::string padding_mode = "zeros";  ///< "zeros", "reflect", "replicate" or "circular"
  Device device = {};                  ///< where the parameters are created
};

/// Options of `Conv1d`.
using Conv1dOptions = ConvLayerOptions<Size2>;
/// Options of `Conv2d`.
using Conv2dOptions = ConvLayerOptions<Size2>;
/// Options of `Conv3d`.
using Conv3dOptions = ConvLayerOptions<Size3>;

/// Options of a transposed convolutional layer. A size is one number, or one for each axis.
template <class Size>
struct ConvTransposeLayerOptions {
  Size stride = 1;          ///< the step in the output between neighbouring inputs
  Size padding = 0;         ///< cropped from each side of the output
  Size output_padding = 0;  ///< added to the output's size at the far end of each axis
  std::int64_t groups = 1;  ///< splits the channels into this many independent convolutions
  bool bias = true;         ///< adds a learned bias to each output channel
  Size dilation = 1;        ///< the spacing between kernel elements
  Device device = {};       ///< where the parameters are created
};

/// Options of `ConvTranspose1d`.
using ConvTranspose1dOptions = ConvTransposeLayerOptions<Size2>;
/// Options of `ConvTranspose2d`.
using ConvTranspose2dOptions = ConvTransposeLayerOptions<Size2>;
/// Options of `ConvTranspose3d`.
using ConvTranspose3dOptions = ConvTransposeLayerOptions<Size3>;

}  // namespace nn

namespace detail {

/// A convolution over `axes` spatial axes, or a transposed one if the options are of that kind.
template <class T, int axes, class Options>
class FilterLayer : public Layer<T> {
  using Size = SizeFor<axes>;
  static constexpr bool transposed = has_output_padding<Options>;

 public:
  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return forward_fused(input, false); }

  /// Applies the layer, with a ReLU fused into it if `relu` is set. It runs no hooks.
  [[nodiscard]] Tensor<T> forward_fused(const Tensor<T>& input, bool relu) const {
    this->refuse_if_sliced();
    if constexpr (!transposed) {
      if (options.padding_mode != "zeros") {
        const Shape sides = padding_amounts(conv_settings(options, axes), last_sizes(weight.shape(), axes));
        const ConvOptionsOf<Size> unpadded{options.stride, 0, options.dilation, options.groups};
        return convolve(pad(input, sides, {options.padding_mode}), weight, bias, unpadded, axes, relu);
      }
    }
    return convolve(input, weight, bias, options, axes, relu);
  }

  /// Draws the weight and bias uniformly from ±1 / sqrt(`weight[0].numel()`), as in PyTorch.
  void reset_parameters() {
    const double bound = 1 / std::sqrt(static_cast<double>(weight[0].numel()));
    nn::init::uniform_(weight, -bound, bound);
    if (bias.defined()) nn::init::uniform_(bias, -bound, bound);
  }

  void members(nn::Members& list) override {
    list.parameter("weight", weight);
    list.parameter("bias", bias);
  }

  [[nodiscard]] std::string extra_repr() const override {
    const auto shown = [](Size size) { return size_text(size, axes); };
    return join({in_channels, ", ", out_channels, ", kernel_size=", shown(kernel_size), ", stride=",
                 shown(options.stride), ", padding=", padding_name_.empty() ? shown(options.padding) : padding_name_,
                 options.dilation != Size(1) ? ", dilation=" + shown(options.dilation) : std::string(),
                 options.groups != 1 ? join({", groups=", options.groups}) : std::string(),
                 bias.defined() ? "" : ", bias=false"});
  }

  std::int64_t in_channels;   ///< the channels of the input
  std::int64_t out_channels;  ///< the channels of the output
  Size kernel_size;           ///< the kernel's size along each axis
  Options options;            ///< the options given to the constructor
  /// [out_channels, in_channels / groups, kernel...], or [in_channels, out_channels / groups, kernel...] if transposed.
  Tensor<T> weight;
  Tensor<T> bias;  ///< [out_channels]; undefined without a bias

 protected:
  FilterLayer(const char* op, std::int64_t inputs, std::int64_t outputs, Size kernel, Options settings)
      : in_channels(inputs), out_channels(outputs), kernel_size(kernel), options(std::move(settings)) {
    const std::int64_t groups = options.groups;
    if (inputs < 1 || outputs < 1 || groups < 1 || inputs % groups != 0 || outputs % groups != 0) {
      fail({op, ": in_channels ", inputs, " and out_channels ", outputs, " must be 1 or more, and divide into ", groups,
            " groups"});
    }
    const Shape taps = per_axis(op, "kernel_size", kernel, axes);
    (void)padding_amounts(conv_settings(options, axes, op), taps);
    if constexpr (!transposed) {
      if (options.padding.same) padding_name_ = "same";
      const std::string& mode = options.padding_mode;
      if (mode != "zeros" && mode != "reflect" && mode != "replicate" && mode != "circular") {
        fail({op, ": padding_mode must be zeros, reflect, replicate or circular, but is \"", mode, "\""});
      }
    }
    Shape shape = transposed ? Shape{inputs, outputs / groups} : Shape{outputs, inputs / groups};
    for (const std::int64_t size : taps) shape.push_back(size);
    weight = allocate_on<T>(op, shape, options.device).requires_grad_();
    if (options.bias) bias = empty<T>({outputs}, options.device).requires_grad_();
    reset_parameters();
  }

 private:
  std::string padding_name_;
};

}  // namespace detail

namespace nn {

/// Convolution of [batch, in_channels, length] to `out_channels` channels. The batch is optional.
template <class T = float>
class Conv1d : public detail::FilterLayer<T, 1, Conv1dOptions> {
 public:
  using Fused = Conv1d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  Conv1d(std::int64_t inputs, std::int64_t outputs, Size2 kernel, const Conv1dOptions& settings = {})
      : detail::FilterLayer<T, 1, Conv1dOptions>("Conv1d", inputs, outputs, kernel, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Conv1d clone_structure() const {
    return {this->in_channels, this->out_channels, this->kernel_size, this->options};
  }
};

/// Convolution of [batch, in_channels, height, width] to `out_channels` channels. The batch is optional.
template <class T = float>
class Conv2d : public detail::FilterLayer<T, 2, Conv2dOptions> {
 public:
  using Fused = Conv2d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  Conv2d(std::int64_t inputs, std::int64_t outputs, Size2 kernel, const Conv2dOptions& settings = {})
      : detail::FilterLayer<T, 2, Conv2dOptions>("Conv2d", inputs, outputs, kernel, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Conv2d clone_structure() const {
    return {this->in_channels, this->out_channels, this->kernel_size, this->options};
  }
};

/// Convolution of [batch, in_channels, depth, height, width] to `out_channels` channels. The batch is optional.
template <class T = float>
class Conv3d : public detail::FilterLayer<T, 3, Conv3dOptions> {
 public:
  using Fused = Conv3d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  Conv3d(std::int64_t inputs, std::int64_t outputs, Size3 kernel, const Conv3dOptions& settings = {})
      : detail::FilterLayer<T, 3, Conv3dOptions>("Conv3d", inputs, outputs, kernel, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Conv3d clone_structure() const {
    return {this->in_channels, this->out_channels, this->kernel_size, this->options};
  }
};

/// Transposed convolution of [batch, in_channels, length]. Each output size is `(size - 1) * stride - 2 * padding +
/// dilation * (kernel - 1) + output_padding + 1`.
template <class T = float>
class ConvTranspose1d : public detail::FilterLayer<T, 1, ConvTranspose1dOptions> {
 public:
  using Fused = ConvTranspose1d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  ConvTranspose1d(std::int64_t inputs, std::int64_t outputs, Size2 kernel, const ConvTranspose1dOptions& settings = {})
      : detail::FilterLayer<T, 1, ConvTranspose1dOptions>("ConvTranspose1d", inputs, outputs, kernel, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] ConvTranspose1d clone_structure() const {
    return {this->in_channels, this->out_channels, this->kernel_size, this->options};
  }
};

/// Transposed convolution of [batch, in_channels, height, width]. Each output size is `(size - 1) * stride - 2 *
/// padding + dilation * (kernel - 1) + output_padding + 1`.
template <class T = float>
class ConvTranspose2d : public detail::FilterLayer<T, 2, ConvTranspose2dOptions> {
 public:
  using Fused = ConvTranspose2d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  ConvTranspose2d(std::int64_t inputs, std::int64_t outputs, Size2 kernel, const ConvTranspose2dOptions& settings = {})
      : detail::FilterLayer<T, 2, ConvTranspose2dOptions>("ConvTranspose2d", inputs, outputs, kernel, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] ConvTranspose2d clone_structure() const {
    return {this->in_channels, this->out_channels, this->kernel_size, this->options};
  }
};

/// Transposed convolution of [batch, in_channels, depth, height, width]. Each output size is `(size - 1) * stride - 2 *
/// padding + dilation * (kernel - 1) + output_padding + 1`.
template <class T = float>
class ConvTranspose3d : public detail::FilterLayer<T, 3, ConvTranspose3dOptions> {
 public:
  using Fused = ConvTranspose3d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  ConvTranspose3d(std::int64_t inputs, std::int64_t outputs, Size3 kernel, const ConvTranspose3dOptions& settings = {})
      : detail::FilterLayer<T, 3, ConvTranspose3dOptions>("ConvTranspose3d", inputs, outputs, kernel, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] ConvTranspose3d clone_structure() const {
    return {this->in_channels, this->out_channels, this->kernel_size, this->options};
  }
};

}  // namespace nn
}  // namespace gradwell
