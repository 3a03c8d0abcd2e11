// Comparisons, which give masks, and `where`, which uses one.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "gradwell/ops/elementwise/arithmetic.hpp"

namespace gradwell {
namespace detail {

template <class Formula, class K>
Tensor<bool> compare_with_number(const AnyTensor& tensor, Number number, bool is_number_first) {
  if constexpr (may_be_integral<K>) {
    // Converting the number first would make `bytes > 300` or `labels < 2.5` silently wrong.
    if (!has_fractions(tensor.dtype()) && !number.is_exact_in(tensor.dtype()))
      return compare_with_number<Formula, std::conditional_t<Untyped<K>, K, double>>(cast<double>(typed<K>(tensor)),
                                                                                     number, is_number_first);
  }
  // The number is rounded as the elements were, so that `x == 0.1` finds them.
  if (may_be_half<K> && is_half(tensor.dtype())) number = number.rounded_to(tensor.dtype());
  return is_number_first ? predicate<Formula, K>(number, tensor) : predicate<Formula, K>(tensor, number);
}
GRADWELL_COMPILE_ONCE(compare_with_number<formulas::eq, AnyType>);
GRADWELL_COMPILE_ONCE(compare_with_number<formulas::ne, AnyType>);
GRADWELL_COMPILE_ONCE(compare_with_number<formulas::lt, AnyType>);
GRADWELL_COMPILE_ONCE(compare_with_number<formulas::le, AnyType>);
GRADWELL_COMPILE_ONCE(compare_with_number<formulas::gt, AnyType>);
GRADWELL_COMPILE_ONCE(compare_with_number<formulas::ge, AnyType>);

template <class Formula, class Left, class Right>
Tensor<bool> compare(const Left& left, const Right& right) {
  if constexpr (!is_tensor<Right>) {
    return compare_with_number<Formula, Kernels<typename Left::value_type>>(left, right, false);
  } else if constexpr (!is_tensor<Left>) {
    return compare_with_number<Formula, Kernels<typename Right::value_type>>(right, left, true);
  } else {
    require_same_elements<Left, Right>();
    return predicate<Formula, Common<Left, Right>>(left, right);
  }
}

/// The result has `type`, as the tensors among the two terms must.
template <class K>
AnyTensor where_impl(const AnyTensor& condition, const ElementType& type, const Term& a, const Term& b) {
  const DType dtype = type.dtype;
  std::array<Operand, 4> operands{Operand{}, reads(condition), a.operand("where", dtype), b.operand("where", dtype)};
  AnyTensor result =
      launch_elementwise(formulas::where::def, cpu_kernel<formulas::where, K>(dtype), dtype, type, operands);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(a, b)) return result;
    record("where", result, {a, b}, {condition}, [](Backward& pass) {
      const AnyTensor& grad = pass.grad();
      if (pass.needs(0)) pass.set(0, where_impl<K>(pass.saved(0), ops_of(grad), grad, 0));
      if (pass.needs(1)) pass.set(1, where_impl<K>(pass.saved(0), ops_of(grad), 0, grad));
    });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(where_impl<AnyType>);

}  // namespace detail

/// A mask of where `left == right`, in the broadcast shape. Either may be a number, which is compared exactly with
/// integers.
/// @throws Error if the shapes do not broadcast.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<bool> eq(const Left& left, const Right& right) {
  return detail::compare<detail::formulas::eq>(left, right);
}

/// A mask of where `left != right`, with the rules of `eq`.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<bool> ne(const Left& left, const Right& right) {
  return detail::compare<detail::formulas::ne>(left, right);
}

/// A mask of where `left < right`, with the rules of `eq`.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<bool> lt(const Left& left, const Right& right) {
  return detail::compare<detail::formulas::lt>(left, right);
}

/// A mask of where `left <= right`, with the rules of `eq`.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<bool> le(const Left& left, const Right& right) {
  return detail::compare<detail::formulas::le>(left, right);
}

/// A mask of where `left > right`, with the rules of `eq`.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<bool> gt(const Left& left, const Right& right) {
  return detail::compare<detail::formulas::gt>(left, right);
}

/// A mask of where `left >= right`, with the rules of `eq`.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<bool> ge(const Left& left, const Right& right) {
  return detail::compare<detail::formulas::ge>(left, right);
}

#define GRADWELL_COMPARISON(symbol, name)                                                        \
  /** The same as `name(left, right)`: a mask in the broadcast shape. Either may be a number. */ \
  template <class Left, class Right>                                                             \
  requires detail::BinaryOperands<Left, Right> Tensor<bool>                                      \
  operator symbol(const Left& left, const Right& right) { return name(left, right); }

GRADWELL_COMPARISON(==, eq)
GRADWELL_COMPARISON(!=, ne)
GRADWELL_COMPARISON(<, lt)
GRADWELL_COMPARISON(<=, le)
GRADWELL_COMPARISON(>, gt)
GRADWELL_COMPARISON(>=, ge)
#undef GRADWELL_COMPARISON

/// `input` where the mask is true, and `other` elsewhere. Either may be a number.
/// @return The shape that all three broadcast to. Two integers give int64, and two other numbers float.
/// @throws Error if the shapes do not broadcast.
template <class Mask, detail::TensorOrScalar Left, detail::TensorOrScalar Right>
Tensor<detail::Common<Left, Right>> where(const Tensor<Mask>& condition, const Left& input, const Right& other) {
  using namespace detail;
  using T = Common<Left, Right>;
  check_mask("where", condition);
  require_same_elements<Left, Right>();
  const auto& a = promoted<Right>(input);
  const auto& b = promoted<Left>(other);
  if constexpr (Untyped<T>) {
    return where_impl<T>(condition, (is_tensor<Left> ? Term(a) : Term(b)).type(), a, b);
  } else {
    return typed<T>(where_impl<Kernels<T>>(condition, element_type<T>(), a, b));
  }
}

}  // namespace gradwell
