// Sums with a weight, and replacing special values. Each takes one pass over its operands where it can.
#pragma once

#include <limits>

#include "gradwell/ops/elementwise/math.hpp"

namespace gradwell {
namespace detail {

/// x * scale + shift, for floating tensors. `scale` may be a number.
template <class K>
Tensor<K> scale_and_shift(const AnyTensor& x, const Term& scale, const AnyTensor& shift) {
  auto result = typed<K>(formula<formulas::scale_and_shift, K>(x, scale, shift));
  if (!needs_grad(x, scale, shift)) return result;
  record("addcmul", result, {x, scale, shift}, {for_gradient_of(scale, x), for_gradient_of(x, scale)},
         [number = scale.number()](Backward& pass) {
           if (pass.needs(0)) pass.set(0, mul_impl<Kernels<K>>(pass.grad(), {pass.saved(1), number}));
           if (pass.needs(1)) pass.set(1, mul_impl<Kernels<K>>(pass.grad(), pass.saved(0)));
           pass.set(2, pass.grad());
         });
  return result;
}

/// input + factor * other
template <class T, class U>
Tensor<T> add_multiple(const char* op, const Tensor<T>& input, const Tensor<U>& other, double factor) {
  check_same_type(op, input, other);
  if constexpr (may_be_floating<T>) {
    if (input.is_floating_point()) return scale_and_shift<T>(other, factor, input);
  }
  if constexpr (may_be_complex<T>) {
    if (input.is_complex()) return typed<T>(input + other * factor);
  }
  if (!Number(factor).is_exact_in(DType::int64))
    fail({op, ": an integer tensor cannot take the factor ", factor, ": cast it to float"});
  const auto whole = static_cast<std::int64_t>(factor);
  return typed<T>(whole < 0 ? input - other * -whole : input + other * whole);
}

template <class T, class Other>
Tensor<Common<Tensor<T>, Other>> add_scaled(const char* op, const Tensor<T>& input, const Other& other, double alpha) {
  if constexpr (is_tensor<Other>) {
    return typed<Common<Tensor<T>, Other>>(add_multiple(op, input, other, alpha));
  } else {
    const Tensor<Common<Tensor<T>, Other>>& x = promoted<Other>(input);
    return add_multiple(op, x, filled_beside(op, x, {}, other), alpha);
  }
}

inline double largest_finite(DType dtype) {
  return dtype == DType::float64    ? std::numeric_limits<double>::max()
         : dtype == DType::bfloat16 ? 0x1.fep127
         : dtype == DType::float16  ? 65504
                                    : std::numeric_limits<float>::max();
}

}  // namespace detail

/// `input + alpha * other`
/// @throws Error if integers meet a fractional `alpha`.
template <class T, detail::TensorOrScalar Other>
Tensor<detail::Common<Tensor<T>, Other>> add(const Tensor<T>& input, const Other& other, const AddOptions& options) {
  return detail::add_scaled("add", input, other, options.alpha);
}

/// `input - alpha * other`
/// @throws Error if integers meet a fractional `alpha`.
template <class T, detail::TensorOrScalar Other>
Tensor<detail::Common<Tensor<T>, Other>> sub(const Tensor<T>& input, const Other& other, const AddOptions& options) {
  return detail::add_scaled("sub", input, other, -options.alpha);
}

/// `input + value * left * right`, in the broadcast shape.
template <class T, class U, class V>
Tensor<T> addcmul(const Tensor<T>& input, const Tensor<U>& left, const Tensor<V>& right,
                  const AddcmulOptions& options = {}) {
  using namespace detail;
  check_same_type("addcmul", input, left, right);
  if constexpr (may_be_floating<T>) {
    if (options.value == 1 && input.is_floating_point()) return scale_and_shift<T>(left, right, input);
  }
  return narrowed(add_multiple("addcmul", widened(input), widened(left) * widened(right), options.value), input);
}

/// `input + value * left / right`, for floating tensors, in the broadcast shape.
template <class T, class U, class V>
Tensor<T> addcdiv(const Tensor<T>& input, const Tensor<U>& left, const Tensor<V>& right,
                  const AddcmulOptions& options = {}) {
  using namespace detail;
  check_floating("addcdiv", input);
  check_same_type("addcdiv", input, left, right);
  return narrowed(add_multiple("addcdiv", widened(input), widened(left) / widened(right), options.value), input);
}

/// `input + weight * (end - input)`, for floating tensors, in the broadcast shape. It is exact at the weights 0 and 1.
/// @param weight  A number or a tensor.
template <class T, class U, detail::TensorOrScalar Weight>
Tensor<T> lerp(const Tensor<T>& input, const Tensor<U>& end, const Weight& weight) {
  using namespace detail;
  check_floating("lerp", input);
  check_same_type("lerp", input, end, weight);
  const Term share(weight);
  auto result = typed<T>(formula<formulas::lerp, T>(input, end, share));
  if (!needs_grad(input, end, share)) return result;
  record("lerp", result, {input, end, share}, {for_gradient_of(share, input), for_gradient_of(share, end), share},
         [number = share.number()](Backward& pass) {
           const Tensor<T> grad = pass.grad<T>();
           const Tensor<T> saved = pass.saved<T>(2);
           if (pass.needs(0)) pass.set(0, saved.defined() ? grad * (1 - saved) : grad * (1 - number.real()));
           if (pass.needs(1)) pass.set(1, saved.defined() ? grad * saved : grad * number.real());
           if (pass.needs(2)) pass.set(2, grad * (pass.saved<T>(1) - pass.saved<T>(0)));
         });
  return result;
}

/// A copy in which numbers replace NaN and the infinities. Those get no gradient.
template <class T>
Tensor<T> nan_to_num(const Tensor<T>& input, const NanToNumOptions& options = {}) {
  detail::refuse_complex("nan_to_num", input);
  using namespace detail;
  if constexpr (may_be_floating<T>) {
    if (input.is_floating_point()) {
      const double highest = options.posinf.value_or(largest_finite(input.dtype()));
      const double lowest = options.neginf.value_or(-largest_finite(input.dtype()));
      auto result = typed<T>(formula<formulas::nan_to_num, T>(input, options.nan, highest));
      if (lowest != -highest) result = where(input == -std::numeric_limits<double>::infinity(), lowest, result);
      if (!needs_grad(input)) return result;
      record("nan_to_num", result, {input}, {input},
             [](Backward& pass) { pass.set(0, where(isfinite(pass.saved<T>(0)), pass.grad<T>(), 0)); });
      return result;
    }
  }
  return clone(input);
}

}  // namespace gradwell
