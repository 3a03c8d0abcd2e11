// Masks: making them from special values, combining them, and filling by them. Any value but zero counts as true.
#pragma once

#include <limits>

#include "gradwell/ops/comparisons.hpp"
#include "gradwell/ops/factories.hpp"
#include "gradwell/ops/unary.hpp"

namespace gradwell {

template <class T, class U>
Tensor<bool> logical_and(const Tensor<T>& input, const Tensor<U>& other) {
  return detail::formula<detail::formulas::minimum, bool>(cast<bool>(input), cast<bool>(other));
}

template <class T, class U>
Tensor<bool> logical_or(const Tensor<T>& input, const Tensor<U>& other) {
  return detail::formula<detail::formulas::maximum, bool>(cast<bool>(input), cast<bool>(other));
}

template <class T, class U>
Tensor<bool> logical_xor(const Tensor<T>& input, const Tensor<U>& other) {
  return cast<bool>(input) != cast<bool>(other);
}

template <class T>
Tensor<bool> logical_not(const Tensor<T>& input) {
  return cast<bool>(input) == false;
}

// Templates, so that only programs that use them compile their kernels.
// clang-format off
template <std::same_as<bool> T> Tensor<T> operator&(const Tensor<T>& left, const Tensor<T>& right) { return logical_and(left, right); }
template <std::same_as<bool> T> Tensor<T> operator|(const Tensor<T>& left, const Tensor<T>& right) { return logical_or(left, right); }
template <std::same_as<bool> T> Tensor<T> operator^(const Tensor<T>& left, const Tensor<T>& right) { return logical_xor(left, right); }
template <std::same_as<bool> T> Tensor<T> operator~(const Tensor<T>& input) { return logical_not(input); }
#define GRADWELL_MASK_ASSIGNMENT(symbol)                                                                                                \
  template <std::same_as<bool> T> Tensor<T> operator symbol##=(const Tensor<T>& left, const Tensor<T>& right) { return left.copy_(left symbol right); } \
  template <std::same_as<bool> T> Tensor<T> operator symbol##=(Tensor<T>&& unnamed, const Tensor<T>& right) {                            \
    detail::Subscript::assign(unnamed, [&] { unnamed symbol##= right; });                                                            \
    return unnamed;                                                                                                                      \
  }
GRADWELL_MASK_ASSIGNMENT(&)
GRADWELL_MASK_ASSIGNMENT(|)
GRADWELL_MASK_ASSIGNMENT(^)
#undef GRADWELL_MASK_ASSIGNMENT
// clang-format on

template <class T>
Tensor<bool> isnan(const Tensor<T>& input) {
  return input != input;  // NOLINT(misc-redundant-expression)
}

template <class T>
Tensor<bool> isinf(const Tensor<T>& input) {
  return abs(cast<detail::Fractional<T>>(detach(input))) == std::numeric_limits<double>::infinity();
}

template <class T>
Tensor<bool> isfinite(const Tensor<T>& input) {
  return abs(cast<detail::Fractional<T>>(detach(input))) < std::numeric_limits<double>::infinity();
}

/// Whether |input - other| <= atol + rtol * |other|.
template <class T, class U>
Tensor<bool> isclose(const Tensor<T>& input, const Tensor<U>& other, const IsCloseOptions& options = {}) {
  detail::require_same_type<T, U>();
  if (!(options.rtol >= 0 && options.atol >= 0)) {
    detail::fail({"isclose: rtol and atol must be 0 or more, but are ", options.rtol, " and ", options.atol});
  }
  using Real = std::conditional_t<std::floating_point<T>, T, double>;
  const NoGrad no_grad;
  const Tensor<Real> gap = abs(cast<Real>(input) - cast<Real>(other));
  const Tensor<bool> close =
      (input == other) | (isfinite(gap) & (gap <= options.atol + options.rtol * abs(cast<Real>(other))));
  return options.equal_nan ? close | (isnan(input) & isnan(other)) : close;
}

namespace detail {

/// Something that a `Term<T>` can be made from: a number that fits in T, or a 0-d tensor.
template <class T, class Value>
decltype(auto) fill_term(const char* op, const Value& value) {
  if constexpr (is_tensor<Value>) {
    require_same_type<T, typename Value::value_type>();
    if (value.ndim() != 0) fail({op, ": the value must be 0-d, but has shape ", sizes_of(value)});
    return value;
  } else {
    return static_cast<Widened<T>>(fill_value<T>(op, value));
  }
}

}  // namespace detail

/// `value` is a number or a 0-d tensor.
template <class T, detail::TensorOrScalar Value>
Tensor<T> masked_fill(const Tensor<T>& input, const Tensor<bool>& mask, const Value& value) {
  using namespace detail;
  (void)broadcast_shapes("masked_fill", sizes_of(input), sizes_of(mask));
  Tensor<T> result = choose<T>(mask, fill_term<T>("masked_fill", value), input);
  set_nominal_row_major(view_of(result));
  return result;
}

namespace detail {

/// Needs no temporary, unless the write is recorded.
template <class T, class Value>
Tensor<T> masked_fill_in_place(const Tensor<T>& self, const Tensor<bool>& mask, const Value& value) {
  const char* op = "masked_fill_";
  if (!broadcasts_to(sizes_of(mask), sizes_of(self)))
    fail({op, ": the mask ", sizes_of(mask), " does not broadcast to the shape being written, ", sizes_of(self)});
  if constexpr (!is_tensor<Value>) {
    if (!check_write(op, self, {})) {
      const View& view = view_of(self);
      launch("where", &cpu::formula_kernel<formulas::where, T>,
             {updates(view), reads(safe_to_read(mask, view)), immediate(fill_term<T>(op, value)), reads(view)});
      return self;
    }
  }
  return self.copy_(masked_fill(self, mask, value));
}

}  // namespace detail
}  // namespace gradwell
