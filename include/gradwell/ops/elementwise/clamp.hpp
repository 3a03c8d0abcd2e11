// Ops that keep the larger or the smaller of two values. A NaN in either operand propagates.
#pragma once

#include <array>
#include <concepts>
#include <limits>
#include <optional>
#include <type_traits>

#include "gradwell/ops/elementwise/logic.hpp"

namespace gradwell {
namespace detail {

template <class Formula, class K>
AnyTensor extremum(const Term& a, const Term& b) {
  AnyTensor result = formula<Formula, K>(a, b);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(a, b)) return result;
    record(Formula::def.name, result, {a, b}, {a, b}, [number = number_among(a, b)](Backward& pass) {
      const std::array<AnyTensor, 2> saved{pass.saved(0), pass.saved(1)};
      for (std::size_t own = 0; own < 2; ++own) {
        if (!pass.needs(own)) continue;
        const Term x(saved[own], number);
        const Term y(saved[1 - own], number);
        const Tensor<bool> loses = std::same_as<Formula, formulas::maximum> ? predicate<formulas::lt, K>(x, y)
                                                                            : predicate<formulas::lt, K>(y, x);
        // A tie shares the gradient.
        pass.set(own, where(loses, 0, where(predicate<formulas::eq, K>(x, y), pass.grad<K>() / 2, pass.grad<K>())));
      }
    });
  }
  return result;
}

template <class K>
AnyTensor maximum_impl(const Term& a, const Term& b) {
  return extremum<formulas::maximum, K>(a, b);
}
GRADWELL_COMPILE_ONCE(maximum_impl<AnyType>);

template <class K>
AnyTensor minimum_impl(const Term& a, const Term& b) {
  return extremum<formulas::minimum, K>(a, b);
}
GRADWELL_COMPILE_ONCE(minimum_impl<AnyType>);

template <class Bound>
constexpr bool is_no_bound = std::same_as<Bound, NoBound> || std::same_as<Bound, std::nullopt_t>;

/// The bound as something that converts to a Term. An omitted bound is infinite.
template <bool is_upper, class Other, class Bound>
decltype(auto) bound_or_infinity(const Bound& bound) {
  if constexpr (is_no_bound<Bound>) {
    return (is_upper ? 1 : -1) * std::numeric_limits<double>::infinity();
  } else {
    return promoted<Other>(bound);
  }
}

/// Fits a scalar bound to `dtype`. An upper bound above an integer type's range, or a lower bound below it, has no
/// effect and becomes the type's limit. For a half type the bound is rounded, so that the result lies within the bound
/// as that type represents it.
GRADWELL_FUNCTION Term bound_in(DType dtype, const Term& bound, bool is_upper) {
  if (!bound.is_number()) return bound;
  if (is_half(dtype)) return bound.number().rounded_to(dtype);
  if (bound.number().fits(dtype) || (bound.number().real() > 0) != is_upper) return bound;
  return visit(dtype, [&]<class T>(std::type_identity<T>) {
    return Number(is_upper ? std::numeric_limits<Widened<T>>::max() : std::numeric_limits<Widened<T>>::lowest());
  });
}

template <class K>
AnyTensor clamp_impl(const AnyTensor& input, const Term& min, const Term& max) {
  const Term low = bound_in(input.dtype(), min, false);
  const Term high = bound_in(input.dtype(), max, true);
  AnyTensor result = formula<formulas::clamp, K>(input, low, high);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(input, low, high)) return result;
    record("clamp", result, {input, low, high}, {input, low, high},
           [lowest = low.number(), highest = high.number()](Backward& pass) {
             const std::array<AnyTensor, 3> saved{pass.saved(0), pass.saved(1), pass.saved(2)};
             const Term x(saved[0]);
             const Term floor(saved[1], lowest);
             const Term ceiling(saved[2], highest);
             const auto less = [](const Term& a, const Term& b) { return predicate<formulas::lt, K>(a, b); };
             const Tensor<K> grad = pass.grad<K>();
             if (pass.needs(0)) pass.set(0, where(predicate<formulas::between, K>(x, floor, ceiling), grad, 0));
             if (pass.needs(1)) pass.set(1, where(less(x, floor) & ~less(ceiling, floor), grad, 0));
             if (pass.needs(2)) pass.set(2, where(less(ceiling, x) | less(ceiling, floor), grad, 0));
           });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(clamp_impl<AnyType>);

}  // namespace detail

/// The larger of each pair of elements, with the rules of `add`. A tie shares the gradient.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> maximum(const Left& left,
                                                                                         const Right& right) {
  return detail::binary_op(left, right, &detail::maximum_impl<detail::Kernels<detail::Common<Left, Right>>>);
}

/// The smaller of each pair of elements, with the rules of `add`. A tie shares the gradient.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> minimum(const Left& left,
                                                                                         const Right& right) {
  return detail::binary_op(left, right, &detail::minimum_impl<detail::Kernels<detail::Common<Left, Right>>>);
}

/// Limits each element to a range. Where the bounds cross, `max` wins.
/// @param min, max  Each is a number, a tensor that broadcasts, or `{}` for no bound.
/// @return An integer tensor and a fractional bound give float.
template <class T, class Low = detail::NoBound, class High = detail::NoBound>
Tensor<detail::Clamped<T, Low, High>> clamp(const Tensor<T>& input, const Low& min, const High& max = {}) {
  using namespace detail;
  using R = Clamped<T, Low, High>;
  static_assert(!is_no_bound<Low> || !is_no_bound<High>, "gradwell: clamp needs at least one bound");
  require_same_elements<Tensor<T>, Low>();
  require_same_elements<Tensor<Common<Tensor<T>, Low>>, High>();
  require_number<R>();
  // Promotion would convert the bounds too, and hide a mismatch that an AnyTensor shows only now.
  check_same_type("clamp", input, min);
  if constexpr (is_tensor<High>) {
    const DType bounded = Floating<Low> && !input.is_floating_point() ? DType::float32 : input.dtype();
    if (max.dtype() != bounded) fail_mixed_types("clamp", bounded, max.dtype());
  }
  return typed<R>(clamp_impl<Kernels<R>>(promoted<Low, High>(input), bound_or_infinity<false, High>(min),
                                         bound_or_infinity<true, Low>(max)));
}

/// `clamp(input, min)`
template <class T, detail::TensorOrScalar Low>
Tensor<detail::Common<Tensor<T>, Low>> clamp_min(const Tensor<T>& input, const Low& min) {
  return clamp(input, min);
}

/// `clamp(input, {}, max)`
template <class T, detail::TensorOrScalar High>
Tensor<detail::Common<Tensor<T>, High>> clamp_max(const Tensor<T>& input, const High& max) {
  return clamp(input, {}, max);
}

namespace detail {

template <class T, class Low, class High>
void clamp_method(Method /*tag*/, const Tensor<T>& self, const Low& min, const High& max) {
  check_holds_result<Floating<Low> || Floating<High>>("clamp_", self);
  // The derivative saves its input, which the write would change.
  assign(self, clamp(is_grad_enabled() ? clone(self) : self, min, max));
}

}  // namespace detail
}  // namespace gradwell
