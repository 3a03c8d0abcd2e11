// The formulas of ops/elementwise/formulas.inl, on one element at a time.
#pragma once

#include <cuda_runtime.h>
#include <math.h>  // NOLINT(modernize-deprecated-headers): its overloads are global, as NVRTC's are

#include "gradwell/ops/elementwise/definitions.hpp"

namespace gradwell::detail::cuda {

#define GRADWELL_SOURCE(...) __VA_ARGS__
#define GRADWELL_HELPER __device__
#include "gradwell_kernels/scalar_math.inl"
// This must follow scalar_math.inl, whose functions it calls.
#include "gradwell/ops/elementwise/formula_helpers.inl"
#include "gradwell/ops/elementwise/special_helpers.inl"
#undef GRADWELL_HELPER
#undef GRADWELL_SOURCE

namespace formula {
#define GRADWELL_FORMULA(name, types, form, arguments, ...)        \
  template <class V>                                               \
  struct name {                                                    \
    using Signature = void arguments;                              \
    __device__ static auto apply arguments { return __VA_ARGS__; } \
  };
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA
}  // namespace formula

}  // namespace gradwell::detail::cuda
