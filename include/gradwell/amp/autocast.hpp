#pragma once

#include "gradwell/ops/convolution/convolution.hpp"
#include "gradwell/ops/matmul/half_math.hpp"

namespace gradwell {
namespace detail {

template <Half H>
AnyTensor convolve_in(ConvolutionPass which, const Shape& shape, const AnyTensor& images, const AnyTensor& filter,
                      const AnyTensor& bias, const ConvolutionParameters& how) {
  const auto rounded = [](const AnyTensor& tensor) {
    return tensor.defined() ? cast<H>(typed<float>(tensor)) : Tensor<H>{};
  };
  return widened(convolution_pass<Kernels<H>>(which, shape, rounded(images), rounded(filter), rounded(bias), how));
}

template <Half H>
inline constexpr HalfMath half_math{half_product<H>, &convolve_in<H>};

}  // namespace detail

/// A scope guard for mixed precision. While it lives, this thread's float matrix products, and convolutions on a GPU,
/// round their operands to `H` and accumulate in float. Tensors keep their types, so the weights are the master copy.
/// An op's backward uses the precision of its forward, wherever `backward` is called.
template <detail::Half H = bfloat16>
class [[nodiscard]] Autocast {
 public:
  /// Turns autocast on until the guard is destroyed, or off if `enabled` is false.
  explicit Autocast(bool enabled = true)
      : scope_(detail::current_autocast, enabled ? &detail::half_math<H> : nullptr) {}

 private:
  detail::Scoped<const detail::HalfMath*> scope_;
};

/// Whether an enabled `Autocast` is in effect on this thread.
inline bool is_autocast_enabled() { return detail::current_autocast != nullptr; }

}  // namespace gradwell
