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

namespace detail {

template <class T>
concept MaskElement = std::same_as<T, bool> || Untyped<T>;

}  // namespace detail

/// `logical_not`, for a mask.
template <detail::MaskElement T>
Tensor<bool> operator~(const Tensor<T>& input) {
  detail::check_mask("operator~", input);
  return logical_not(input);
}

// Defines an operator on two masks, and its compound assignment.
#define GRADWELL_MASK_OPERATOR(symbol, name)                                            \
  /** The same as `name(left, right)`, for two bool masks that broadcast. */            \
  template <detail::MaskElement T, detail::MaskElement U>                               \
  Tensor<bool> operator symbol(const Tensor<T>& left, const Tensor<U>& right) {         \
    detail::check_mask("operator" #symbol, left);                                       \
    detail::check_mask("operator" #symbol, right);                                      \
    return name(left, right);                                                           \
  }                                                                                     \
                                                                                        \
  /** Updates the mask `left` in place and returns it. `right` must broadcast to it. */ \
  template <detail::MaskElement T, detail::MaskElement U>                               \
  Tensor<T> operator symbol##=(const Tensor<T>& left, const Tensor<U>& right) {         \
    return left.copy_(left symbol right);                                               \
  }                                                                                     \
                                                                                        \
  /** The same on a temporary. On `x[indices]` it updates `x`, as in Python. */         \
  template <detail::MaskElement T, detail::MaskElement U>                               \
  Tensor<T> operator symbol##=(Tensor<T>&& unnamed, const Tensor<U>& right) {           \
    detail::Subscript::assign(unnamed, [&] { unnamed symbol## = right; });              \
    return unnamed;                                                                     \
  }

GRADWELL_MASK_OPERATOR(&, logical_and)
GRADWELL_MASK_OPERATOR(|, logical_or)
GRADWELL_MASK_OPERATOR(^, logical_xor)
#undef GRADWELL_MASK_OPERATOR

/// A mask of the NaNs.
template <class T>
Tensor<bool> isnan(const Tensor<T>& input) {
  return input != input;  // NOLINT(misc-redundant-expression)
}

/// A mask of the infinities, of either sign.
template <class T>
Tensor<bool> isinf(const Tensor<T>& input) {
  return abs(detail::fractional(detach(input))) == std::numeric_limits<double>::infinity();
}

/// A mask of the elements that are neither infinite nor NaN.
template <class T>
Tensor<bool> isfinite(const Tensor<T>& input) {
  return abs(detail::fractional(detach(input))) < std::numeric_limits<double>::infinity();
}

namespace detail {

template <class K>
Tensor<bool> isclose_impl(const Tensor<K>& input, const AnyTensor& given, const IsCloseOptions& options) {
  if (!(options.rtol >= 0 && options.atol >= 0))
    fail({"isclose: rtol and atol must be 0 or more, but are ", options.rtol, " and ", options.atol});
  using Real = std::conditional_t<std::floating_point<K> || Untyped<K>, K, double>;
  const DType real = input.dtype() == DType::float32 ? DType::float32 : DType::float64;
  const NoGrad no_grad;
  const Tensor<K> other = typed<K>(given);
  const Tensor<Real> gap = abs(cast_to<Real>(input, real) - cast_to<Real>(other, real));
  const Tensor<bool> close =
      (input == other) | (isfinite(gap) & (gap <= options.atol + options.rtol * abs(cast_to<Real>(other, real))));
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
