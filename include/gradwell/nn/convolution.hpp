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

/// Options of `Conv2d`. A size is one number for both axes, or {height, width}.
struct Conv2dOptions {
  Size2 stride = 1;                    ///< the step between windows
  Padding padding = 0;                 ///< added on each side: a size, "valid", or "same", which needs a stride of 1
  Size2 dilation = 1;                  ///< the spacing between kernel elements
  std::int64_t groups = 1;             ///< splits the channels into this many independent convolutions
  bool bias = true;                    ///< adds a learned bias to each output channel
  std::string padding_mode = "zeros";  ///< "zeros", "reflect", "replicate" or "circular"
  Device device = {};                  ///< where the parameters are created
};

/// Options of `Conv1d`. Give each size as one number.
using Conv1dOptions = Conv2dOptions;

/// Options of `ConvTranspose2d`. A size is one number for both axes, or {height, width}.
struct ConvTranspose2dOptions {
  Size2 stride = 1;          ///< the step in the output between neighbouring inputs
  Size2 padding = 0;         ///< cropped from each side of the output
  Size2 output_padding = 0;  ///< added to the output's size at the bottom and right
  std::int64_t groups = 1;   ///< splits the channels into this many independent convolutions
  bool bias = true;          ///< adds a learned bias to each output channel
  Size2 dilation = 1;        ///< the spacing between kernel elements
  Device device = {};        ///< where the parameters are created
};

}  // namespace nn

namespace detail {

/// The base of the convolutional layers: their parameters, and the checks on their sizes.
template <class T, class Options>
class FilterLayer : public Layer<T> {
 public:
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
    const auto shown = [this](Size2 size) { return weight.ndim() == 3 ? join({size.width}) : to_string(size); };
    return join({in_channels, ", ", out_channels, ", kernel_size=", shown(kernel_size), ", stride=",
                 shown(options.stride), ", padding=", padding_name_.empty() ? shown(options.padding) : padding_name_,
                 options.dilation != Size2(1) ? ", dilation=" + shown(options.dilation) : std::string(),
                 options.groups != 1 ? join({", groups=", options.groups}) : std::string(),
                 bias.defined() ? "" : ", bias=false"});
  }

  std::int64_t in_channels;   ///< the channels of the input
  std::int64_t out_channels;  ///< the channels of the output
  Size2 kernel_size;          ///< the kernel's height and width
  Options options;            ///< the options given to the constructor
  /// [out_channels, in_channels / groups, kernel...], or [in_channels, out_channels / groups, kernel...] if transposed.
  Tensor<T> weight;
  Tensor<T> bias;  ///< [out_channels]; undefined without a bias

 protected:
  FilterLayer(const char* op, int axes, std::int64_t inputs, std::int64_t outputs, Size2 kernel, Options settings)
      : in_channels(inputs), out_channels(outputs), kernel_size(kernel), options(std::move(settings)) {
    constexpr bool transposed = std::same_as<Options, nn::ConvTranspose2dOptions>;
    const std::int64_t groups = options.groups;
    if (inputs < 1 || outputs < 1 || groups < 1 || inputs % groups != 0 || outputs % groups != 0) {
      fail({op, ": in_channels ", inputs, " and out_channels ", outputs, " must be 1 or more, and divide into ", groups,
            " groups"});
    }
    (void)make_window(op, kernel, options.stride, options.padding, options.dilation);
    if constexpr (!transposed) {
      if (options.padding.same) padding_name_ = "same";
      (void)padding_amounts(op, kernel, {options.stride, options.padding, options.dilation});
      const std::string& mode = options.padding_mode;
      if (mode != "zeros" && mode != "reflect" && mode != "replicate" && mode != "circular") {
        fail({op, ": padding_mode must be zeros, reflect, replicate or circular, but is \"", mode, "\""});
      }
    }
    Shape shape = transposed ? Shape{inputs, outputs / groups} : Shape{outputs, inputs / groups};
    if (axes == 2) shape.push_back(kernel.height);
    shape.push_back(axes == 2 ? kernel.width : along_width(op, "kernel_size", kernel, 1).width);
    weight = allocate_on<T>(op, shape, options.device).requires_grad_();
    if (options.bias) bias = empty<T>({outputs}, options.device).requires_grad_();
    reset_parameters();
  }

 private:
  std::string padding_name_;
};

/// The forward pass of `Conv1d` and `Conv2d`, over `axes` spatial dimensions.
template <class T, int axes>
class ConvLayer : public FilterLayer<T, nn::Conv2dOptions> {
 public:
  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return forward_fused(input, false); }

  /// Applies the layer, with a ReLU fused into it if `relu` is set. It runs no hooks.
  [[nodiscard]] Tensor<T> forward_fused(const Tensor<T>& input, bool relu) const {
    this->refuse_if_sliced();
    const nn::Conv2dOptions& given = this->options;
    ConvOptions how{given.stride, given.padding, given.dilation, given.groups};
    if (given.padding_mode == "zeros") return convolve(input, this->weight, this->bias, how, axes, relu);
    const Shape sides = padding_amounts(axes == 1 ? "conv1d" : "conv2d", this->kernel_size, how);
    how.padding = 0;
    const Tensor<T> padded =
        pad(input, Shape(sides.begin(), sides.begin() + std::ptrdiff_t{2} * axes), {given.padding_mode});
    return convolve(padded, this->weight, this->bias, how, axes, relu);
  }

 protected:
  using FilterLayer<T, nn::Conv2dOptions>::FilterLayer;
};

}  // namespace detail

namespace nn {

/// Convolution of [batch, in_channels, length] to [batch, out_channels, new length]. The batch is optional.
template <class T = float>
class Conv1d : public detail::ConvLayer<T, 1> {
 public:
  using Fused = Conv1d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  Conv1d(std::int64_t inputs, std::int64_t outputs, Size2 kernel, const Conv1dOptions& settings = {})
      : detail::ConvLayer<T, 1>("Conv1d", 1, inputs, outputs, kernel, settings) {}
};

/// Convolution of images [batch, in_channels, height, width] to [batch, out_channels, new height, new width]. The batch
/// is optional.
template <class T = float>
class Conv2d : public detail::ConvLayer<T, 2> {
 public:
  using Fused = Conv2d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  Conv2d(std::int64_t inputs, std::int64_t outputs, Size2 kernel, const Conv2dOptions& settings = {})
      : detail::ConvLayer<T, 2>("Conv2d", 2, inputs, outputs, kernel, settings) {}
};

/// Transposed convolution of images [batch, in_channels, height, width]. Each output size is `(size - 1) * stride - 2 *
/// padding + dilation * (kernel - 1) + output_padding + 1`.
template <class T = float>
class ConvTranspose2d : public detail::FilterLayer<T, ConvTranspose2dOptions> {
 public:
  using Fused = ConvTranspose2d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates a layer from `inputs` channels to `outputs` channels, with random parameters.
  /// @throws Error unless both counts are positive multiples of `groups`, or if the kernel or an option is invalid.
  ConvTranspose2d(std::int64_t inputs, std::int64_t outputs, Size2 kernel, const ConvTranspose2dOptions& settings = {})
      : detail::FilterLayer<T, ConvTranspose2dOptions>("ConvTranspose2d", 2, inputs, outputs, kernel, settings) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return forward_fused(input, false); }

  /// Applies the layer, with a ReLU fused into it if `relu` is set. It runs no hooks.
  [[nodiscard]] Tensor<T> forward_fused(const Tensor<T>& input, bool relu) const {
    this->refuse_if_sliced();
    const ConvTranspose2dOptions& given = this->options;
    return detail::convolve_transposed(
        input, this->weight, this->bias,
        {given.stride, given.padding, given.output_padding, given.groups, given.dilation}, relu);
  }
};

}  // namespace nn
}  // namespace gradwell
