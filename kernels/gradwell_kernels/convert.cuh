// Conversions between element types, by the rules of `detail::convert`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "gradwell/base/dtype.hpp"

namespace gradwell::detail::cuda {

/// How kernels store an element of type T. Half types are stored as their raw bits.
template <class T>
using Stored = std::conditional_t<Half<T>, std::uint16_t, T>;

template <class To, class From>
struct Convert {
  __device__ static Stored<To> apply(Stored<From> value) {
    if constexpr (std::is_same_v<To, From>) {
      return value;
    } else if constexpr (std::is_same_v<From, bfloat16>) {
      return Convert<To, float>::apply(__bfloat162float(__nv_bfloat16_raw{value}));
    } else if constexpr (std::is_same_v<From, float16>) {
      return Convert<To, float>::apply(__half2float(__half_raw{value}));
    } else if constexpr (std::is_same_v<To, bfloat16>) {
      return __nv_bfloat16_raw(__float2bfloat16_rn(static_cast<float>(value))).x;
    } else if constexpr (std::is_same_v<To, float16>) {
      return __half_raw(__float2half_rn(static_cast<float>(value))).x;
    } else if constexpr (std::is_same_v<To, bool>) {
      return value != 0;
    } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
      if (value > From(-0x1p63) && value < From(0x1p63)) return static_cast<To>(static_cast<std::int64_t>(value));
      const std::int64_t saturated = value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0;
      return static_cast<To>(saturated);
    } else {
      return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
    }
  }
};

}  // namespace gradwell::detail::cuda
