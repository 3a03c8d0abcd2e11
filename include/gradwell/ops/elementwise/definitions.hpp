// The elementwise ops: formulas, copies and casts. Their operands have any strides. Inputs are broadcast to the output,
// and may be immediates.
#pragma once

#include <cstdint>

#include "gradwell/runtime/fusion.hpp"

namespace gradwell {

/// Tolerances for `isclose` and `allclose`.
struct IsCloseOptions {
  double rtol = 1e-5;      ///< relative to the size of `other`
  double atol = 1e-8;      ///< absolute
  bool equal_nan = false;  ///< whether two NaNs are close
};

namespace detail {

/// What `{}` becomes as a bound of `clamp`.
struct NoBound {};

/// The tanh form of GELU is x * sigmoid(linear * x + cubic * x^3).
struct Gelu {
  static constexpr double inverse_sqrt2 = 0.70710678118654752440;
  static constexpr double inverse_sqrt_2pi = 0.39894228040143267794;
  static constexpr double linear = 4 * inverse_sqrt_2pi;
  static constexpr double cubic = 0.044715 * linear;
};

enum class FormulaForm : std::uint8_t { values, costly, predicate, masked };

/// The base of the ops in `formulas`. The output comes first, and then up to three inputs.
struct FormulaOp {
  enum Index : std::uint8_t { output, first_input, second_input, third_input };
};

namespace formulas {
// A formula on a half type computes in float.
#define GRADWELL_UNION(Type, dtype, ...) | DType::dtype
#define GRADWELL_FORMULA(its_name, type_list, its_form, ...)                                       \
  struct its_name : FormulaOp {                                                                    \
    static constexpr FormulaForm form = FormulaForm::its_form;                                     \
    GRADWELL_OP(.name = #its_name, .types = half_types GRADWELL_FOR_##type_list(GRADWELL_UNION, ), \
                .kind = OpKind::formula);                                                          \
  };
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA
#undef GRADWELL_UNION
}  // namespace formulas

namespace ops {

struct Copy {
  GRADWELL_OPERANDS(output, input);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "copy", .types = all_types, .kind = OpKind::copy, .flops = &no_flops);
};

/// Its CPU kernel depends on two types, so `cpu_cast_kernel` gives it.
struct Cast {
  GRADWELL_OPERANDS(output, input);
  GRADWELL_OP(.name = "cast", .types = all_types, .kind = OpKind::copy, .flops = &no_flops);
};

/// A Chain, which `compile` makes. The operands are the chain's.
struct Fused {
  static double flops(const Launch& launch) {
    return static_cast<double>(launch.output().numel) * static_cast<double>(launch.fusion->chain.links.size());
  }
  GRADWELL_OP(.name = "fused", .types = all_types, .flops = &flops);
};

}  // namespace ops

/// Each of To and From is an element type, or AnyType. Defined with the CPU kernels.
template <class To, class From>
CpuKernel cpu_cast_kernel(DType to, DType from);

}  // namespace detail
}  // namespace gradwell

#define GRADWELL_ELEMENTWISE_OPS(X) X(ops::Copy)

// clang-format off
#define GRADWELL_ELEMENTWISE_METHODS(METHOD, IN_PLACE) \
  METHOD(clone, (), (), Tensor) \
  METHOD(contiguous, (), (), Tensor) \
  METHOD(detach, (), (), Tensor) \
  METHOD(neg, (), (), Tensor) \
  METHOD(abs, (), (), Tensor) \
  METHOD(sign, (), (), Tensor) \
  METHOD(square, (), (), Tensor) \
  METHOD(floor, (), (), Tensor) \
  METHOD(ceil, (), (), Tensor) \
  METHOD(round, (), (), Tensor) \
  METHOD(relu, (), (), Tensor) \
  METHOD(exp, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(expm1, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(log, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(log1p, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(sqrt, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(rsqrt, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(reciprocal, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(sin, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(cos, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(erf, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(sigmoid, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(tanh, (), (), Tensor<detail::Fractional<T>>) \
  METHOD(isnan, (), (), Tensor<bool>) \
  METHOD(isinf, (), (), Tensor<bool>) \
  METHOD(isfinite, (), (), Tensor<bool>) \
  METHOD(logical_not, (), (), Tensor<bool>) \
  template <class Other> METHOD(add, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(sub, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(mul, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(maximum, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(minimum, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(clamp_min, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(clamp_max, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(pow, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(div, (const Other& other), (other), Tensor<detail::Fractional<detail::Common<Tensor, Other>>>) \
  template <class Other> METHOD(eq, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(ne, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(lt, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(le, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(gt, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(ge, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(logical_and, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(logical_or, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(logical_xor, (const Other& other), (other), Tensor<bool>) \
  template <class Low = detail::NoBound, class High = detail::NoBound> METHOD(clamp, (const Low& low, const High& high = {}), (low, high), Tensor<detail::Clamped<T, Low, High>>) \
  template <class Mask, class Value> METHOD(masked_fill, (const Tensor<Mask>& mask, const Value& value), (mask, value), Tensor) \
  template <class U> METHOD(allclose, (const Tensor<U>& other, const IsCloseOptions& options = {}), (other, options), bool) \
  /** Adds `other`: a number, or a tensor that broadcasts to this shape. Throws if the result would need another type. */ \
  template <class Other> IN_PLACE(add_, (const Other& other), (other)) \
  /** Subtracts `other`, which is as for `add_`. */ \
  template <class Other> IN_PLACE(sub_, (const Other& other), (other)) \
  /** Multiplies by `other`, which is as for `add_`. */ \
  template <class Other> IN_PLACE(mul_, (const Other& other), (other)) \
  /** Divides by `other`, which is as for `add_`. This tensor must be floating. */ \
  template <class Other> IN_PLACE(div_, (const Other& other), (other)) \
  /** Limits each element to `low` and `high`, which are as for `clamp`. */ \
  template <class Low = detail::NoBound, class High = detail::NoBound> IN_PLACE(clamp_, (const Low& low, const High& high = {}), (low, high)) \
  /** Writes `value` wherever `mask` is true. The mask is bool, and broadcasts to this shape. */ \
  template <class Mask, class Value> IN_PLACE(masked_fill_, (const Tensor<Mask>& mask, const Value& value), (mask, value))
// clang-format on
