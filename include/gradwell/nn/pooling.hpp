// Layers that change an image's size, and have no weights.
#pragma once

#include <string>
#include <utility>

#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/pooling/pooling.hpp"

namespace gradwell::nn {

#define GRADWELL_POOL_MODULE(Name, Options, function)                                                                 \
  struct Name : Callable<Name> {                                                                                      \
    /** Pools windows of size `kernel`, which is also the default stride. @throws Error for an invalid window. */     \
    explicit Name(Size2 kernel, const Options& settings = {}) : kernel_size(kernel), options(settings) {              \
      if (options.stride == Size2{}) options.stride = kernel;                                                         \
      (void)detail::pooling_window(#Name, kernel, options.stride, options.padding, 1);                                \
    }                                                                                                                 \
    /** Pools [batch, channels, height, width]. The batch is optional. */                                             \
    template <class T>                                                                                                \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                                                   \
      return function(input, kernel_size, options);                                                                   \
    }                                                                                                                 \
    [[nodiscard]] std::string extra_repr() const override {                                                           \
      return detail::join({"kernel_size=", kernel_size, ", stride=", options.stride, ", padding=", options.padding}); \
    }                                                                                                                 \
    /** The window's height and width. */                                                                             \
    Size2 kernel_size;                                                                                                \
    /** The options given to the constructor, with the stride filled in. */                                           \
    Options options;                                                                                                  \
  };
/// `max_pool2d` as a module: the largest value in each window.
GRADWELL_POOL_MODULE(MaxPool2d, MaxPoolOptions, max_pool2d)
/// `avg_pool2d` as a module: the mean of each window.
GRADWELL_POOL_MODULE(AvgPool2d, AvgPoolOptions, avg_pool2d)
#undef GRADWELL_POOL_MODULE

/// `adaptive_avg_pool2d` as a module: average pooling to a fixed size, whatever the input's.
struct AdaptiveAvgPool2d : Callable<AdaptiveAvgPool2d> {
  /// Pools to `size`: one number for a square, or {height, width}.
  explicit AdaptiveAvgPool2d(Size2 size) : output_size(size) {}

  /// Pools [batch, channels, height, width] to the height and width of `output_size`.
  template <class T>
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {
    return adaptive_avg_pool2d(input, output_size);
  }
  [[nodiscard]] std::string extra_repr() const override { return detail::join({"output_size=", output_size}); }

  Size2 output_size;  ///< the output's height and width
};

/// `interpolate` as a module.
struct Upsample : Callable<Upsample> {
  /// Takes the mode, and exactly one of `size` and `scale_factor`.
  explicit Upsample(InterpolateOptions settings) : options(std::move(settings)) {}

  /// Resizes [batch, channels, height, width] or [batch, channels, length].
  /// @throws Error if the options are invalid or do not suit the shape.
  template <class T>
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {
    return interpolate(input, options);
  }
  [[nodiscard]] std::string extra_repr() const override {
    const Scale2& factor = options.scale_factor;
    return detail::join({factor.is_set ? detail::join({"scale_factor=(", factor.height, ", ", factor.width, ")"})
                                       : detail::join({"size=", options.size}),
                         ", mode=", options.mode});
  }

  InterpolateOptions options;  ///< the options passed to `interpolate`
};

// Defines a layer that calls `pad` with the given mode.
#define GRADWELL_PAD_MODULE(Name, mode)                                                         \
  struct Name : Callable<Name> {                                                                \
    /** Takes one amount for all sides, or {left, right, top, bottom}. */                       \
    explicit Name(const Shape& sides)                                                           \
        : padding(sides.ndim() == 1 ? Shape{sides[0], sides[0], sides[0], sides[0]} : sides) {} \
    /** Pads the last two dimensions of `input`. */                                             \
    template <class T>                                                                          \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                             \
      return pad(input, padding, {mode});                                                       \
    }                                                                                           \
    [[nodiscard]] std::string extra_repr() const override { return to_string(padding); }        \
    /** The amounts: {left, right, top, bottom}. */                                             \
    Shape padding;                                                                              \
  };
/// Pads images with zeros.
GRADWELL_PAD_MODULE(ZeroPad2d, "constant")
/// Pads images with their mirror image, without repeating the edge.
GRADWELL_PAD_MODULE(ReflectionPad2d, "reflect")
/// Pads images by repeating their edge values.
GRADWELL_PAD_MODULE(ReplicationPad2d, "replicate")
#undef GRADWELL_PAD_MODULE

}  // namespace gradwell::nn
