// Masks: making them from special values, combining them, and filling by them.
#pragma once

#include <array>
#include <concepts>
#include <limits>
#include <type_traits>

#include "gradwell/ops/elementwise/comparisons.hpp"
#include "gradwell/ops/elementwise/unary.hpp"

namespace gradwell {

/// A mask of where both are true, in the broadcast shape. Any value but zero counts as true.
template <class T, class U>
Tensor<bool> logical_and(const Tensor<T>& input, const Tensor<U>& other) {
  return detail::typed<bool>(detail::formula<detail::formulas::minimum, bool>(cast<bool>(input), cast<bool>(other)));
}

/// A mask of where either is true, with the rules of `logical_and`.
template <class T, class U>
Tensor<bool> logical_or(const Tensor<T>& input, const Tensor<U>& other) {
  return detail::typed<bool>(detail::formula<detail::formulas::maximum, bool>(cast<bool>(input), cast<bool>(other)));
}

/// A mask of where exactly one is true, with the rules of `logical_and`.
template <class T, class U>
Tensor<bool> logical_xor(const Tensor<T>& input, const Tensor<U>& other) {
  return cast<bool>(input) != cast<bool>(other);
}

/// A mask of where the input is zero or false.
template <class T>
Tensor<bool> logical_not(const Tensor<T>& input) {
  return cast<bool>(input) == false;
}

/// `logical_not`, for a mask.
template <class T>
requires std::same_as<T, bool> || detail::Untyped<T> Tensor<bool>
operator!(const Tensor<T>& input) {
  detail::check_mask("operator!", input);
  return logical_not(input);
}

namespace detail {

/// On masks, `OnMasks` takes the formula's place.
template <class Formula, class OnMasks, class Left, class Right>
Tensor<Common<Left, Right>> bitwise_op(const Left& left, const Right& right) {
  using T = Common<Left, Right>;
  static_assert(may_be_integral<T> && !Floating<Left> && !Floating<Right>,
                "gradwell: bitwise ops need integers or masks; convert with cast<T>()");
  require_same_elements<Left, Right>();
  const Term a(left);
  const Term b(right);
  const DType dtype = (is_tensor<Left> ? a : b).type().dtype;
  if (dtype < DType::boolean || (dtype == DType::boolean && std::is_void_v<OnMasks>))
    fail_element_type(Formula::def.name, "it needs integers", dtype);
  if constexpr (!std::is_void_v<OnMasks> && (Untyped<T> || std::same_as<T, bool>)) {
    if (!number_among(a, b).is_exact_in(DType::boolean) && dtype == DType::boolean)
      fail_element_type(Formula::def.name, "a number other than 0 or 1 needs integers", dtype);
    if (dtype == DType::boolean) return typed<T>(formula<OnMasks, bool>(a, b));
  }
  return typed<T>(formula<Formula, T>(a, b));
}

}  // namespace detail

// Defines a bitwise op, its operator and its compound assignment.
#define GRADWELL_BITWISE(symbol, name, OnMasks)                                                               \
  template <class Left, class Right>                                                                          \
  requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> name(const Left& left,     \
                                                                                        const Right& right) { \
    return detail::bitwise_op<detail::formulas::name, OnMasks>(left, right);                                  \
  }                                                                                                           \
                                                                                                              \
  /** The same as `name(left, right)`: elementwise, with broadcasting. Either may be a number. */             \
  template <class Left, class Right>                                                                          \
  requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>>                            \
  operator symbol(const Left& left, const Right& right) { return name(left, right); }                         \
                                                                                                              \
  /** Updates `self` in place and returns it. `other` is a number, or broadcasts to `self`. */                \
  template <class T, detail::TensorOrScalar Other>                                                            \
  Tensor<T> operator symbol##=(const Tensor<T>& self, const Other& other) {                                   \
    return self.copy_(name(self, other));                                                                     \
  }                                                                                                           \
                                                                                                              \
  /** The same on a temporary. On `x[indices]` it updates `x`, as in Python. */                               \
  template <class T, detail::TensorOrScalar Other>                                                            \
  Tensor<T> operator symbol##=(Tensor<T>&& unnamed, const Other& other) {                                     \
    detail::Subscript::assign(unnamed, [&] { unnamed symbol## = other; });                                    \
    return unnamed;                                                                                           \
  }

/// The bits that both have, for integers or masks, with the rules of `add`.
GRADWELL_BITWISE(&, bitwise_and, detail::formulas::minimum)
/// The bits that either has, for integers or masks, with the rules of `add`.
GRADWELL_BITWISE(|, bitwise_or, detail::formulas::maximum)
/// The bits that exactly one has, for integers or masks, with the rules of `add`.
GRADWELL_BITWISE(^, bitwise_xor, detail::formulas::ne)
/// Shifts integers left, with the rules of `add`. A negative count, or one of the type's width or more, gives 0.
GRADWELL_BITWISE(<<, bitwise_left_shift, void)
/// Shifts integers right, keeping their sign. A negative count, or one of the type's width or more, gives 0 or -1.
GRADWELL_BITWISE(>>, bitwise_right_shift, void)
#undef GRADWELL_BITWISE

/// Flips every bit of integers, or negates a mask.
template <class T>
Tensor<T> bitwise_not(const Tensor<T>& input) {
  return input ^ (input.dtype() == DType::boolean ? 1 : input.dtype() == DType::uint8 ? 255 : -1);
}

/// `bitwise_not(input)`
template <class T>
Tensor<T> operator~(const Tensor<T>& input) {
  return bitwise_not(input);
}

/// A mask of the NaNs.
template <class T>
Tensor<bool> isnan(const Tensor<T>& input) {
  return input != input;  // NOLINT(misc-redundant-expression)
}

/// A mask of the infinities, of either sign.
template <class T>
Tensor<bool> isinf(const Tensor<T>& input) {
  detail::refuse_complex("isinf", input);
  return abs(detail::fractional(detach(input))) == std::numeric_limits<double>::infinity();
}

/// A mask of the elements that are neither infinite nor NaN.
template <class T>
Tensor<bool> isfinite(const Tensor<T>& input) {
  detail::refuse_complex("isfinite", input);
  return abs(detail::fractional(detach(input))) < std::numeric_limits<double>::infinity();
}

namespace detail {

template <class K>
Tensor<bool> isclose_impl(const Tensor<K>& input, const AnyTensor& given, const IsCloseOptions& options) {
  if (!(options.rtol >= 0 && options.atol >= 0))
    fail({"isclose: rtol and atol must be 0 or more, but are ", options.rtol, " and ", options.atol});
  using Wide = std::conditional_t<std::floating_point<PartOf<K>> || Untyped<K>, K, double>;
  const DType wide = float_types.contains(part_type(input.dtype())) ? input.dtype() : DType::float64;
  const NoGrad no_grad;
  const Tensor<K> other = typed<K>(given);
  const Tensor<PartOf<Wide>> gap = abs(cast_to<Wide>(input, wide) - cast_to<Wide>(other, wide));
  const Tensor<bool> close =
      (input == other) | (isfinite(gap) & (gap <= options.atol + options.rtol * abs(cast_to<Wide>(other, wide))));
  return options.equal_nan ? close | (isnan(input) & isnan(other)) : close;
}
GRADWELL_COMPILE_ONCE(isclose_impl<AnyType>);

/// The value to fill `input` with: a number, rounded to its type, or a 0-d tensor.
GRADWELL_FUNCTION Term checked_fill(const char* op, const AnyTensor& input, const Term& value) {
  if (value.is_number()) {
    (void)fill_element(op, value.number(), input.dtype());
    return value.number().rounded_to(input.dtype());
  }
  if (value.core()->view.ndim() != 0) fail({op, ": the value must be 0-d, but has shape ", value.core()->view.sizes});
  return value;
}

template <class K>
AnyTensor masked_fill_impl(const AnyTensor& input, const AnyTensor& mask, const Term& value) {
  (void)broadcast_shapes("masked_fill", sizes_of(input), sizes_of(mask));
  AnyTensor result = where_impl<K>(mask, ops_of(input), checked_fill("masked_fill", input, value), input);
  set_nominal_row_major(view_of(result));
  return result;
}
GRADWELL_COMPILE_ONCE(masked_fill_impl<AnyType>);

/// Needs no temporary, unless the write is recorded or the value is a tensor.
template <class K>
void masked_fill_in_place(const AnyTensor& self, const AnyTensor& mask, const Term& value) {
  const char* op = "masked_fill_";
  if (!broadcasts_to(sizes_of(mask), sizes_of(self)))
    fail({op, ": the mask ", sizes_of(mask), " does not broadcast to the shape being written, ", sizes_of(self)});
  if (!value.is_number() || check_write(op, self, {})) return assign(self, masked_fill_impl<K>(self, mask, value));
  const DType dtype = self.dtype();
  const Operand number = checked_fill(op, self, value).operand(op, dtype);
  const AnyTensor condition = safe_to_read(mask, view_of(self));
  const std::array<Operand, 4> operands{updates(self), reads(condition), number, reads(self)};
  run({&formulas::where::def, cpu_kernel<formulas::where, K>(dtype), dtype, operands});
}
GRADWELL_COMPILE_ONCE(masked_fill_in_place<AnyType>);

template <class T, class Mask, TensorOrScalar Value>
void masked_fill_method(Method /*tag*/, const Tensor<T>& self, const Tensor<Mask>& mask, const Value& value) {
  check_mask("masked_fill_", mask);
  check_same_type("masked_fill_", self, value);
  masked_fill_in_place<Kernels<T>>(self, mask, value);
}

}  // namespace detail

/// A mask of where |input - other| <= atol + rtol * |other|, in the broadcast shape.
/// @throws Error if a tolerance is negative, or if the shapes do not broadcast.
template <class T, class U>
Tensor<bool> isclose(const Tensor<T>& input, const Tensor<U>& other, const IsCloseOptions& options = {}) {
  detail::check_same_type("isclose", input, other);
  return detail::isclose_impl<detail::Kernels<T>>(input, other, options);
}

/// A copy that has `value`, a number or a 0-d tensor, where the mask is true.
/// @throws Error if the mask and the input do not broadcast, or if the value does not fit the input's type.
template <class T, class Mask, detail::TensorOrScalar Value>
Tensor<T> masked_fill(const Tensor<T>& input, const Tensor<Mask>& mask, const Value& value) {
  using namespace detail;
  check_mask("masked_fill", mask);
  check_same_type("masked_fill", input, value);
  return typed<T>(masked_fill_impl<Kernels<T>>(input, mask, value));
}

}  // namespace gradwell
