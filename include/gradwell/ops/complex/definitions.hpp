// The ops on complex tensors. A launch's `dtype` is that of the parts: float32 or float64.
#pragma once

#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

/// A complex number, or on the CPU a vector of each part.
template <class V>
struct Parts {
  V re;
  V im;
};

namespace complex_formulas {
// The output comes first, and then the inputs, which are broadcast to it. Only a real input may be an immediate.
#define GRADWELL_COMPLEX_FORMULA(op, its_name, ...)       \
  struct op {                                             \
    GRADWELL_OP(.name = #its_name, .types = float_types); \
  };
#include "gradwell/ops/complex/formulas.inl"
#undef GRADWELL_COMPLEX_FORMULA
}  // namespace complex_formulas

namespace ops {

/// Between tensors of one complex type, with any strides. The input is broadcast.
struct ComplexCopy {
  GRADWELL_OPERANDS(output, input);
  GRADWELL_OP(.name = "copy", .types = float_types, .flops = &no_flops);
};

/// Copies one contiguous run of real numbers to another. Each operand is floating, or complex with two numbers for each
/// element, and the two may differ in precision.
struct CopyParts {
  GRADWELL_OPERANDS(output, input);
  GRADWELL_OP(.name = "copy_parts", .types = float_types, .flops = &no_flops);

  static std::int64_t count(const View& view) { return view.numel * (is_complex(view.type().dtype) ? 2 : 1); }
};

}  // namespace ops

/// Calls `action` with a `std::type_identity` of float or double: `dtype`, or the type of its parts.
template <class Action>
decltype(auto) visit_parts(DType dtype, const Action& action) {
  if (part_type(dtype) == DType::float32) return action(std::type_identity<float>{});
  return action(std::type_identity<double>{});
}

}  // namespace gradwell::detail
