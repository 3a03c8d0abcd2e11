// Layers that change an image's size, and have no weights.
#pragma once

#include <string>
#include <utility>

#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/pooling/pooling.hpp"

namespace gradwell::nn {

#define GRADWELL_POOL_MODULE(Name, Options, function)                                                                 \
  struct Name : Callable<Name> {                                                                                      \
    explicit Name(Size2 kernel, const Options& settings = {}) : kernel_size(kernel), options(settings) {              \
      if (options.stride == Size2{}) options.stride = kernel;                                                         \
      (void)detail::pooling_window(#Name, kernel, options.stride, options.padding, 1);                                \
    }                                                                                                                 \
    template <class T>                                                                                                \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                                                   \
      return function(input, kernel_size, options);                                                                   \
    }                                                                                                                 \
    [[nodiscard]] std::string extra_repr() const override {                                                           \
      return detail::join({"kernel_size=", kernel_size, ", stride=", options.stride, ", padding=", options.padding}); \
    }                                                                                                                 \
    Size2 kernel_size;                                                                                                \
    Options options;                                                                                                  \
  };
GRADWELL_POOL_MODULE(MaxPool2d, MaxPoolOptions, max_pool2d)
GRADWELL_POOL_MODULE(AvgPool2d, AvgPoolOptions, avg_pool2d)
#undef GRADWELL_POOL_MODULE

struct AdaptiveAvgPool2d : Callable<AdaptiveAvgPool2d> {
  explicit AdaptiveAvgPool2d(Size2 size) : output_size(size) {}

  template <class T>
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {
    return adaptive_avg_pool2d(input, output_size);
  }
  [[nodiscard]] std::string extra_repr() const override { return detail::join({"output_size=", output_size}); }

  Size2 output_size;
};

struct Upsample : Callable<Upsample> {
  explicit Upsample(InterpolateOptions settings) : options(std::move(settings)) {}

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

  InterpolateOptions options;
};

/// Takes one amount for all sides, or {left, right, top, bottom}.
#define GRADWELL_PAD_MODULE(Name, mode)                                                         \
  struct Name : Callable<Name> {                                                                \
    explicit Name(const Shape& sides)                                                           \
        : padding(sides.ndim() == 1 ? Shape{sides[0], sides[0], sides[0], sides[0]} : sides) {} \
    template <class T>                                                                          \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                             \
      return pad(input, padding, {mode});                                                       \
    }                                                                                           \
    [[nodiscard]] std::string extra_repr() const override { return to_string(padding); }        \
    Shape padding;                                                                              \
  };
GRADWELL_PAD_MODULE(ZeroPad2d, "constant")
GRADWELL_PAD_MODULE(ReflectionPad2d, "reflect")
GRADWELL_PAD_MODULE(ReplicationPad2d, "replicate")
#undef GRADWELL_PAD_MODULE

}  // namespace gradwell::nn
