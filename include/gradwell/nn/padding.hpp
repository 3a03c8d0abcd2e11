// Layers that pad the last 1, 2 or 3 dimensions.
#pragma once

#include <string>

#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/images.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell {
namespace detail {

/// Two amounts for each axis, from those or from one for all.
GRADWELL_FUNCTION Shape sides_for(const char* layer, const Shape& given, int axes) {
  if (given.ndim() == 1) return each_axis(2 * axes, given[0]);
  if (given.ndim() != 2 * axes) fail({layer, ": expected 1 or ", 2 * axes, " amounts of padding, but got ", given});
  return given;
}

}  // namespace detail

namespace nn {

#define GRADWELL_PAD_MODULE(Name, axes, mode)                                                       \
  struct Name : Callable<Name> {                                                                    \
    /** Takes one amount for all sides, or two for each axis. @throws Error for any other count. */ \
    explicit Name(const Shape& sides) : padding(detail::sides_for(#Name, sides, axes)) {}           \
    /** Pads the last dimensions of `input`. */                                                     \
    template <class T>                                                                              \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                                 \
      return pad(input, padding, {mode});                                                           \
    }                                                                                               \
    /** A layer with the same settings, for `nn::clone`. */                                         \
    [[nodiscard]] Name clone_structure() const { return Name(padding); }                            \
    [[nodiscard]] std::string extra_repr() const override { return to_string(padding); }            \
    /** The amounts: left and right, then top and bottom, then front and back. */                   \
    Shape padding;                                                                                  \
  };
/// Pads lines with zeros.
GRADWELL_PAD_MODULE(ZeroPad1d, 1, "constant")
/// Pads images with zeros.
GRADWELL_PAD_MODULE(ZeroPad2d, 2, "constant")
/// Pads volumes with zeros.
GRADWELL_PAD_MODULE(ZeroPad3d, 3, "constant")
/// Pads lines with their mirror image, without repeating the edge.
GRADWELL_PAD_MODULE(ReflectionPad1d, 1, "reflect")
/// Pads images with their mirror image, without repeating the edge.
GRADWELL_PAD_MODULE(ReflectionPad2d, 2, "reflect")
/// Pads volumes with their mirror image, without repeating the edge.
GRADWELL_PAD_MODULE(ReflectionPad3d, 3, "reflect")
/// Pads lines by repeating their edge values.
GRADWELL_PAD_MODULE(ReplicationPad1d, 1, "replicate")
/// Pads images by repeating their edge values.
GRADWELL_PAD_MODULE(ReplicationPad2d, 2, "replicate")
/// Pads volumes by repeating their edge values.
GRADWELL_PAD_MODULE(ReplicationPad3d, 3, "replicate")
/// Pads lines with values from the opposite side.
GRADWELL_PAD_MODULE(CircularPad1d, 1, "circular")
/// Pads images with values from the opposite side.
GRADWELL_PAD_MODULE(CircularPad2d, 2, "circular")
/// Pads volumes with values from the opposite side.
GRADWELL_PAD_MODULE(CircularPad3d, 3, "circular")
#undef GRADWELL_PAD_MODULE

#define GRADWELL_CONSTANT_PAD_MODULE(Name, axes)                                                                   \
  struct Name : Callable<Name> {                                                                                   \
    /** Takes one amount for all sides, or two for each axis. @throws Error for any other count. */                \
    Name(const Shape& sides, double constant) : padding(detail::sides_for(#Name, sides, axes)), value(constant) {} \
    /** Pads the last dimensions of `input`. */                                                                    \
    template <class T>                                                                                             \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                                                \
      return pad(input, padding, {.value = value});                                                                \
    }                                                                                                              \
    /** A layer with the same settings, for `nn::clone`. */                                                        \
    [[nodiscard]] Name clone_structure() const { return {padding, value}; }                                        \
    [[nodiscard]] std::string extra_repr() const override { return detail::join({padding, ", value=", value}); }   \
    /** The amounts: left and right, then top and bottom, then front and back. */                                  \
    Shape padding;                                                                                                 \
    /** What the new elements hold. */                                                                             \
    double value;                                                                                                  \
  };
/// Pads lines with a constant.
GRADWELL_CONSTANT_PAD_MODULE(ConstantPad1d, 1)
/// Pads images with a constant.
GRADWELL_CONSTANT_PAD_MODULE(ConstantPad2d, 2)
/// Pads volumes with a constant.
GRADWELL_CONSTANT_PAD_MODULE(ConstantPad3d, 3)
#undef GRADWELL_CONSTANT_PAD_MODULE

}  // namespace nn
}  // namespace gradwell
