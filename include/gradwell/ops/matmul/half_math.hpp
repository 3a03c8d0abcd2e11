// How ops reach the kernels for a half type. Ops on floats go through a pointer that an Autocast sets, so that only the
// programs that have one compile those kernels.
#pragma once

#include <concepts>
#include <type_traits>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail {

/// The mixed-precision matmul to use. `op` is null for an ordinary matmul in the operands' own type.
struct HalfProduct {
  const OpDef* op = nullptr;
  KernelForType kernel_for = nullptr;
  DType dtype = {};
  /// Set only by an Autocast. It gives a copy in `dtype` of an operand that is a weight, and any other as it is.
  AnyTensor (*round_if_weight)(const AnyTensor& operand, bool is_weight) = nullptr;
};

template <Half H>
using HalfMatmul = std::conditional_t<std::same_as<H, bfloat16>, ops::MatmulBFloat16, ops::MatmulFloat16>;

template <Half H>
inline constexpr HalfProduct half_product{&HalfMatmul<H>::def, &cpu_kernel<HalfMatmul<H>, Kernels<H>>, dtype_of<H>};

struct HalfMath {
  HalfProduct product;
  AnyTensor (*convolve)(ConvolutionPass which, const Shape& shape, const AnyTensor& images, const AnyTensor& filter,
                        const AnyTensor& bias, const ConvolutionParameters& how);
};

/// The kernels of the innermost Autocast on this thread, or null.
GRADWELL_SHARED inline constinit thread_local const HalfMath* current_autocast = nullptr;

/// How tensors of `dtype` are multiplied now.
template <class K>
HalfProduct product_for(DType dtype) {
  if constexpr (Half<K>) return half_product<K>;
  if constexpr (Untyped<K>) {
    if (is_half(dtype)) return dtype == DType::bfloat16 ? half_product<bfloat16> : half_product<float16>;
  }
  return dtype == DType::float32 && current_autocast != nullptr ? current_autocast->product : HalfProduct{};
}

}  // namespace gradwell::detail
