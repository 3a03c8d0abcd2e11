// Layers that change an image's size, and have no weights.
#pragma once

#include <string>
#include <utility>

#include "gradwell/nn/layer.hpp"
#include "gradwell/nn/padding.hpp"
#include "gradwell/ops/pooling/interpolation.hpp"
#include "gradwell/ops/pooling/max_pooling.hpp"

namespace gradwell::nn {

#define GRADWELL_POOL_MODULE(Name, axes, Size, Options, function)                                                 \
  struct Name : Callable<Name> {                                                                                  \
    /** Pools windows of size `kernel`, which is also the default stride. @throws Error for an invalid window. */ \
    explicit Name(Size kernel, const Options& settings = {}) : kernel_size(kernel), options(settings) {           \
      if (options.stride == Size{}) options.stride = kernel;                                                      \
      (void)detail::pooling_window(#Name, axes, kernel, options);                                                 \
    }                                                                                                             \
    /** Pools [batch, channels, ...]. The batch is optional. */                                                   \
    template <class T>                                                                                            \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                                               \
      return function(input, kernel_size, options);                                                               \
    }                                                                                                             \
    /** A layer with the same settings, for `nn::clone`. */                                                       \
    [[nodiscard]] Name clone_structure() const { return Name(kernel_size, options); }                             \
    [[nodiscard]] std::string extra_repr() const override {                                                       \
      return detail::join({"kernel_size=", detail::size_text(kernel_size, axes),                                  \
                           ", stride=", detail::size_text(options.stride, axes),                                  \
                           ", padding=", detail::size_text(options.padding, axes)});                              \
    }                                                                                                             \
    /** The window's size along each axis. */                                                                     \
    Size kernel_size;                                                                                             \
    /** The options given to the constructor, with the stride filled in. */                                       \
    Options options;                                                                                              \
  };
/// `max_pool1d` as a module: the largest value in each window.
GRADWELL_POOL_MODULE(MaxPool1d, 1, Size2, MaxPoolOptions, max_pool1d)
/// `max_pool2d` as a module: the largest value in each window.
GRADWELL_POOL_MODULE(MaxPool2d, 2, Size2, MaxPoolOptions, max_pool2d)
/// `max_pool3d` as a module: the largest value in each window.
GRADWELL_POOL_MODULE(MaxPool3d, 3, Size3, MaxPoolOptionsOf<Size3>, max_pool3d)
/// `avg_pool1d` as a module: the mean of each window.
GRADWELL_POOL_MODULE(AvgPool1d, 1, Size2, AvgPoolOptions, avg_pool1d)
/// `avg_pool2d` as a module: the mean of each window.
GRADWELL_POOL_MODULE(AvgPool2d, 2, Size2, AvgPoolOptions, avg_pool2d)
/// `avg_pool3d` as a module: the mean of each window.
GRADWELL_POOL_MODULE(AvgPool3d, 3, Size3, AvgPoolOptionsOf<Size3>, avg_pool3d)
#undef GRADWELL_POOL_MODULE

#define GRADWELL_ADAPTIVE_MODULE(Name, axes, Size, function)                     \
  struct Name : Callable<Name> {                                                 \
    /** Pools to `size`: one number, or one for each axis. */                    \
    explicit Name(Size size) : output_size(size) {}                              \
    /** Pools [batch, channels, ...] to `output_size`. The batch is optional. */ \
    template <class T>                                                           \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {              \
      return function(input, output_size);                                       \
    }                                                                            \
    /** A layer with the same settings, for `nn::clone`. */                      \
    [[nodiscard]] Name clone_structure() const { return Name(output_size); }     \
    [[nodiscard]] std::string extra_repr() const override {                      \
      return "output_size=" + detail::size_text(output_size, axes);              \
    }                                                                            \
    /** The output's size along each axis. */                                    \
    Size output_size;                                                            \
  };
/// `adaptive_avg_pool1d` as a module: average pooling to a fixed size, whatever the input's.
GRADWELL_ADAPTIVE_MODULE(AdaptiveAvgPool1d, 1, Size2, adaptive_avg_pool1d)
/// `adaptive_avg_pool2d` as a module: average pooling to a fixed size, whatever the input's.
GRADWELL_ADAPTIVE_MODULE(AdaptiveAvgPool2d, 2, Size2, adaptive_avg_pool2d)
/// `adaptive_avg_pool3d` as a module: average pooling to a fixed size, whatever the input's.
GRADWELL_ADAPTIVE_MODULE(AdaptiveAvgPool3d, 3, Size3, adaptive_avg_pool3d)
/// `adaptive_max_pool1d` as a module: max pooling to a fixed size, whatever the input's.
GRADWELL_ADAPTIVE_MODULE(AdaptiveMaxPool1d, 1, Size2, adaptive_max_pool1d)
/// `adaptive_max_pool2d` as a module: max pooling to a fixed size, whatever the input's.
GRADWELL_ADAPTIVE_MODULE(AdaptiveMaxPool2d, 2, Size2, adaptive_max_pool2d)
/// `adaptive_max_pool3d` as a module: max pooling to a fixed size, whatever the input's.
GRADWELL_ADAPTIVE_MODULE(AdaptiveMaxPool3d, 3, Size3, adaptive_max_pool3d)
#undef GRADWELL_ADAPTIVE_MODULE

/// `interpolate` as a module.
struct Upsample : Callable<Upsample> {
  /// Takes the mode, and exactly one of `size` and `scale_factor`.
  explicit Upsample(InterpolateOptions settings) : options(std::move(settings)) {}

  /// Resizes [batch, channels, ...] along its 1, 2 or 3 spatial axes.
  /// @throws Error if the options are invalid or do not suit the shape.
  template <class T>
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {
    return interpolate(input, options);
  }
  [[nodiscard]] std::string extra_repr() const override {
    const InterpolationScale& factor = options.scale_factor;
    const InterpolationSize& size = options.size;
    if (!factor.is_set)
      return detail::join(
          {"size=", detail::as_tuple(detail::last_sizes({size.depth, size.height, size.width}, size.count)),
           ", mode=", options.mode});
    const std::string plane = detail::join({factor.height, ", ", factor.width, ")"});
    return detail::join({"scale_factor=",
                         factor.count == 1   ? detail::join({factor.width})
                         : factor.count == 2 ? "(" + plane
                                             : detail::join({"(", factor.depth, ", ", plane}),
                         ", mode=", options.mode});
  }

  InterpolateOptions options;  ///< the options passed to `interpolate`
};

}  // namespace gradwell::nn
