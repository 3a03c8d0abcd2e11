// The elementwise ops: formulas, copies and casts. Their operands have any strides. Inputs are broadcast to the output,
// and may be immediates.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "gradwell/runtime/fusion.hpp"

#define GRADWELL_FOR_INTEGERS(X, extra) \
  X(std::uint8_t, uint8, extra)         \
  X(std::int8_t, int8, extra) X(std::int16_t, int16, extra) X(std::int32_t, int32, extra) X(std::int64_t, int64, extra)

namespace gradwell {

/// Tolerances for `isclose` and `allclose`.
struct IsCloseOptions {
  double rtol = 1e-5;      ///< relative to the size of `other`
  double atol = 1e-8;      ///< absolute
  bool equal_nan = false;  ///< whether two NaNs are close
};

/// Options of `add` and `sub`.
struct AddOptions {
  double alpha = 1;  ///< multiplies `other` first
};

/// Options of `div`.
struct DivOptions {
  std::string_view rounding_mode;  ///< "floor" or "trunc"
};

/// Options of `addcmul` and `addcdiv`.
struct AddcmulOptions {
  double value = 1;  ///< multiplies the product or the quotient
};

/// Options of `nan_to_num`.
struct NanToNumOptions {
  double nan = 0;                     ///< replaces NaN
  std::optional<double> posinf = {};  ///< replaces infinity; by default the type's largest number
  std::optional<double> neginf = {};  ///< replaces minus infinity; by default the type's lowest number
};

/// Options of `logit`.
struct LogitOptions {
  std::optional<double> eps = {};  ///< first clamps the input to [eps, 1 - eps]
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

/// A formula on a half type computes in float.
constexpr TypeSet with_halves(TypeSet types) { return types.contains(DType::float32) ? types | half_types : types; }

namespace formulas {
#define GRADWELL_UNION(Type, dtype, ...) | DType::dtype
#define GRADWELL_FORMULA(its_name, type_list, its_form, ...)                                                   \
  struct its_name : FormulaOp {                                                                                \
    static constexpr FormulaForm form = FormulaForm::its_form;                                                 \
    GRADWELL_OP(.name = #its_name, .types = with_halves(TypeSet() GRADWELL_FOR_##type_list(GRADWELL_UNION, )), \
                .kind = OpKind::formula);                                                                      \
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

/// `target += factor * left * right`, or `/ right`, on dense operands. It has one input too many for a formula.
struct AddTerm {
  GRADWELL_OPERANDS(target, left, right);
  struct Parameters {
    double factor;
    bool divides;
    Unused<7> unused = {};
  };
  GRADWELL_OP(.name = "addcmul_", .types = float_types, .is_optional = true);
};

/// Its CPU kernel depends on two types, so `cpu_cast_kernel` gives it.
struct Cast {
  GRADWELL_OPERANDS(output, input);
  GRADWELL_OP(.name = "cast", .types = all_types, .kind = OpKind::copy, .flops = &no_flops);
};

/// A Cast, or a copy to another layout, of a weight for a GPU's tensor cores.
struct WeightCopy : Cast {
  GRADWELL_OP(.name = "weight_copy", .types = all_types, .kind = OpKind::copy, .flops = &no_flops);
};

/// A Cast to float that only `Autocast` asked for, so `compile` may leave what follows from it in the half type.
struct Widen : Cast {
  GRADWELL_OP(.name = "widen", .types = DType::float32, .kind = OpKind::copy, .flops = &no_flops);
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

#define GRADWELL_ELEMENTWISE_OPS(X) X(ops::Copy) X(ops::AddTerm)

// clang-format off
#define GRADWELL_ELEMENTWISE_METHODS(METHOD, IN_PLACE) \
  METHOD(clone, (), (), Tensor) \
  METHOD(contiguous, (), (), Tensor) \
  METHOD(detach, (), (), Tensor) \
  METHOD(neg, (), (), Tensor) \
  METHOD(abs, (), (), Tensor<detail::PartOf<Element>>) \
  METHOD(real, (), (), Tensor<detail::PartOf<Element>>) \
  METHOD(imag, (), (), Tensor<detail::PartOf<Element>>) \
  METHOD(conj, (), (), Tensor) \
  METHOD(angle, (), (), Tensor<detail::Fractional<detail::PartOf<Element>>>) \
  METHOD(sign, (), (), Tensor) \
  METHOD(square, (), (), Tensor) \
  METHOD(floor, (), (), Tensor) \
  METHOD(ceil, (), (), Tensor) \
  METHOD(round, (), (), Tensor) \
  METHOD(relu, (), (), Tensor) \
  METHOD(exp, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(expm1, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(log, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(log1p, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(sqrt, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(rsqrt, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(reciprocal, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(sin, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(cos, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(erf, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(sigmoid, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(tanh, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(trunc, (), (), Tensor) \
  METHOD(bitwise_not, (), (), Tensor) \
  METHOD(tan, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(asin, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(acos, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(atan, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(sinh, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(cosh, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(asinh, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(acosh, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(atanh, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(log2, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(log10, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(exp2, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(erfc, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(erfinv, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(lgamma, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(digamma, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(sinc, (), (), Tensor<detail::Fractional<Element>>) \
  METHOD(logit, (const LogitOptions& options = {}), (options), Tensor<detail::Fractional<Element>>) \
  METHOD(nan_to_num, (const NanToNumOptions& options = {}), (options), Tensor) \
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
  template <class Other> METHOD(add, (const Other& other, const AddOptions& options), (other, options), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(sub, (const Other& other, const AddOptions& options), (other, options), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(div, (const Other& other, const DivOptions& options), (other, options), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(remainder, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(fmod, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(floor_divide, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(bitwise_and, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(bitwise_or, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(bitwise_xor, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(bitwise_left_shift, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(bitwise_right_shift, (const Other& other), (other), Tensor<detail::Common<Tensor, Other>>) \
  template <class Other> METHOD(atan2, (const Other& other), (other), Tensor<detail::Fractional<detail::Common<Tensor, Other>>>) \
  template <class Other> METHOD(hypot, (const Other& other), (other), Tensor<detail::Fractional<detail::Common<Tensor, Other>>>) \
  template <class Other> METHOD(copysign, (const Other& other), (other), Tensor<detail::Fractional<detail::Common<Tensor, Other>>>) \
  template <class Other> METHOD(xlogy, (const Other& other), (other), Tensor<detail::Fractional<detail::Common<Tensor, Other>>>) \
  template <class Other> METHOD(logaddexp, (const Other& other), (other), Tensor<detail::Fractional<detail::Common<Tensor, Other>>>) \
  template <class U, class Weight> METHOD(lerp, (const Tensor<U>& end, const Weight& weight), (end, weight), Tensor) \
  template <class U, class V> METHOD(addcmul, (const Tensor<U>& left, const Tensor<V>& right, const AddcmulOptions& options = {}), (left, right, options), Tensor) \
  template <class U, class V> METHOD(addcdiv, (const Tensor<U>& left, const Tensor<V>& right, const AddcmulOptions& options = {}), (left, right, options), Tensor) \
  template <class Other> METHOD(eq, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(ne, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(lt, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(le, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(gt, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(ge, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(logical_and, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(logical_or, (const Other& other), (other), Tensor<bool>) \
  template <class Other> METHOD(logical_xor, (const Other& other), (other), Tensor<bool>) \
  template <class Low = detail::NoBound, class High = detail::NoBound> METHOD(clamp, (const Low& low, const High& high = {}), (low, high), Tensor<detail::Clamped<Element, Low, High>>) \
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
  /** `neg` in place. */ IN_PLACE(neg_, (), ()) \
  /** `abs` in place. */ IN_PLACE(abs_, (), ()) \
  /** `sign` in place. */ IN_PLACE(sign_, (), ()) \
  /** `square` in place. */ IN_PLACE(square_, (), ()) \
  /** `floor` in place. */ IN_PLACE(floor_, (), ()) \
  /** `ceil` in place. */ IN_PLACE(ceil_, (), ()) \
  /** `round` in place. */ IN_PLACE(round_, (), ()) \
  /** `trunc` in place. */ IN_PLACE(trunc_, (), ()) \
  /** `relu` in place. */ IN_PLACE(relu_, (), ()) \
  /** `exp` in place. */ IN_PLACE(exp_, (), ()) \
  /** `expm1` in place. */ IN_PLACE(expm1_, (), ()) \
  /** `log` in place. */ IN_PLACE(log_, (), ()) \
  /** `log1p` in place. */ IN_PLACE(log1p_, (), ()) \
  /** `log2` in place. */ IN_PLACE(log2_, (), ()) \
  /** `sqrt` in place. */ IN_PLACE(sqrt_, (), ()) \
  /** `rsqrt` in place. */ IN_PLACE(rsqrt_, (), ()) \
  /** `reciprocal` in place. */ IN_PLACE(reciprocal_, (), ()) \
  /** `sin` in place. */ IN_PLACE(sin_, (), ()) \
  /** `cos` in place. */ IN_PLACE(cos_, (), ()) \
  /** `erf` in place. */ IN_PLACE(erf_, (), ()) \
  /** `erfinv` in place. */ IN_PLACE(erfinv_, (), ()) \
  /** `sigmoid` in place. */ IN_PLACE(sigmoid_, (), ()) \
  /** `tanh` in place. */ IN_PLACE(tanh_, (), ()) \
  /** `logical_not` in place. */ IN_PLACE(logical_not_, (), ()) \
  /** `pow` in place. */ template <class Other> IN_PLACE(pow_, (const Other& other), (other)) \
  /** `remainder` in place. */ template <class Other> IN_PLACE(remainder_, (const Other& other), (other)) \
  /** `fmod` in place. */ template <class Other> IN_PLACE(fmod_, (const Other& other), (other)) \
  /** `floor_divide` in place. */ template <class Other> IN_PLACE(floor_divide_, (const Other& other), (other)) \
  /** `clamp_min` in place. */ template <class Other> IN_PLACE(clamp_min_, (const Other& other), (other)) \
  /** `clamp_max` in place. */ template <class Other> IN_PLACE(clamp_max_, (const Other& other), (other)) \
  /** `add` in place. */ template <class Other> IN_PLACE(add_, (const Other& other, const AddOptions& options), (other, options)) \
  /** `sub` in place. */ template <class Other> IN_PLACE(sub_, (const Other& other, const AddOptions& options), (other, options)) \
  /** `div` in place. */ template <class Other> IN_PLACE(div_, (const Other& other, const DivOptions& options), (other, options)) \
  /** `lerp` in place. */ template <class U, class Weight> IN_PLACE(lerp_, (const Tensor<U>& end, const Weight& weight), (end, weight)) \
  /** `addcmul` in place. */ template <class U, class V> IN_PLACE(addcmul_, (const Tensor<U>& left, const Tensor<V>& right, const AddcmulOptions& options = {}), (left, right, options)) \
  /** `addcdiv` in place. */ template <class U, class V> IN_PLACE(addcdiv_, (const Tensor<U>& left, const Tensor<V>& right, const AddcmulOptions& options = {}), (left, right, options)) \
  /** `nan_to_num` in place. */ IN_PLACE(nan_to_num_, (const NanToNumOptions& options = {}), (options)) \
  /** Limits each element to `low` and `high`, which are as for `clamp`. */ \
  template <class Low = detail::NoBound, class High = detail::NoBound> IN_PLACE(clamp_, (const Low& low, const High& high = {}), (low, high)) \
  /** Writes `value` wherever `mask` is true. The mask is bool, and broadcasts to this shape. */ \
  template <class Mask, class Value> IN_PLACE(masked_fill_, (const Tensor<Mask>& mask, const Value& value), (mask, value))
// clang-format on
