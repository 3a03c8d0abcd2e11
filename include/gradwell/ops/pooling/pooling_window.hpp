// The window of max and average pooling, from their options.
#pragma once

#include "gradwell/ops/images.hpp"

namespace gradwell::detail {

GRADWELL_FUNCTION Window checked_pooling_window(const char* op, const Shape& kernel, const Shape& stride,
                                                const Shape& padding, const Shape& dilation) {
  const Window window = make_window(op, kernel, stride, padding, dilation);
  for (int axis = 0; axis < kernel.ndim(); ++axis) {
    if (padding[axis] > kernel[axis] / 2)
      fail({op, ": padding ", as_tuple(padding), " is more than half of the kernel's size ", as_tuple(kernel)});
  }
  return window;
}

template <class Size, class Options>
Window pooling_window(const char* op, int axes, Size kernel, const Options& options) {
  const Shape taps = per_axis(op, "kernel_size", kernel, axes);
  Size dilation = 1;
  if constexpr (requires { options.dilation; }) dilation = options.dilation;
  return checked_pooling_window(
      op, taps, options.stride == Size{} ? taps : per_axis(op, "stride", options.stride, axes),
      per_axis(op, "padding", options.padding, axes), per_axis(op, "dilation", dilation, axes));
}

}  // namespace gradwell::detail
