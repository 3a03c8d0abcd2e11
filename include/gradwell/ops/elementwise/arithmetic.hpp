// Addition, subtraction, multiplication, division and negation, and their in-place forms.
#pragma once

#include <concepts>

#include "gradwell/ops/elementwise/copy.hpp"

namespace gradwell {
namespace detail {

template <class K>
AnyTensor neg_impl(const AnyTensor& input) {
  AnyTensor result = formula<formulas::neg, K>(input);
  if (may_be_floating<K> && needs_grad(input))
    record("neg", result, {input}, {}, [](Backward& pass) { pass.set(0, neg_impl<K>(pass.grad())); });
  return result;
}
GRADWELL_COMPILE_ONCE(neg_impl<AnyType>);

template <class K>
AnyTensor add_impl(const Term& a, const Term& b) {
  if (has_complex<K>(a, b)) return complex_ops<K>().add(a, b);
  AnyTensor result = formula<formulas::add, K>(a, b);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(a, b)) return result;
    record("add", result, {a, b}, {}, [](Backward& pass) {
      pass.set(0, pass.grad());
      pass.set(1, pass.grad());
    });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(add_impl<AnyType>);

template <class K>
AnyTensor sub_impl(const Term& a, const Term& b) {
  if (has_complex<K>(a, b)) return complex_ops<K>().sub(a, b);
  AnyTensor result = formula<formulas::sub, K>(a, b);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(a, b)) return result;
    record("sub", result, {a, b}, {}, [](Backward& pass) {
      pass.set(0, pass.grad());
      if (pass.needs(1)) pass.set(1, neg_impl<K>(pass.grad()));
    });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(sub_impl<AnyType>);

template <class K>
AnyTensor mul_impl(const Term& a, const Term& b) {
  if (has_complex<K>(a, b)) return complex_ops<K>().mul(a, b);
  AnyTensor result = formula<formulas::mul, K>(a, b);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(a, b)) return result;
    record("mul", result, {a, b}, {for_gradient_of(b, a), for_gradient_of(a, b)},
           [number = number_among(a, b)](Backward& pass) {
             if (pass.needs(0)) pass.set(0, mul_impl<K>(pass.grad(), {pass.saved(1), number}));
             if (pass.needs(1)) pass.set(1, mul_impl<K>(pass.grad(), {pass.saved(0), number}));
           })
        .saves_number = true;
  }
  return result;
}
GRADWELL_COMPILE_ONCE(mul_impl<AnyType>);

template <class K>
AnyTensor div_impl(const Term& a, const Term& b) {
  if (has_complex<K>(a, b)) return complex_ops<K>().div(a, b);
  AnyTensor result = formula<formulas::div, K>(a, b);
  if (!needs_grad(a, b)) return result;
  record("div", result, {a, b}, {for_gradient_of(b, a), b}, [number = number_among(a, b)](Backward& pass) {
    const AnyTensor saved = pass.saved(1);
    const Term divisor(saved, number);
    if (pass.needs(0)) pass.set(0, div_impl<K>(pass.grad(), divisor));
    if (!pass.needs(1)) return;
    // Dividing twice, since the divisor's square may overflow.
    const AnyTensor slope = div_impl<K>(div_impl<K>({pass.saved(0), number}, divisor), divisor);
    pass.set(1, mul_impl<K>(neg_impl<K>(pass.grad()), slope));
  }).saves_number = true;
  return result;
}
GRADWELL_COMPILE_ONCE(div_impl<AnyType>);

using BinaryImpl = AnyTensor (*)(const Term& left, const Term& right);

template <class Left, class Right>
constexpr void require_same_elements() {
  if constexpr (is_tensor<Left> && is_tensor<Right>)
    require_same_type<typename Left::value_type, typename Right::value_type>();
}

template <class Left, class Right>
Tensor<Common<Left, Right>> binary_op(const Left& left, const Right& right, BinaryImpl impl) {
  require_same_elements<Left, Right>();
  return typed<Common<Left, Right>>(impl(promoted<Right>(left), promoted<Left>(right)));
}

struct InPlaceOp {
  const OpDef& formula;
  KernelForType kernel_for;
  BinaryImpl recorded;  ///< the out-of-place form, used when the write must be recorded on the tape
  bool saves_operands;  ///< whether its derivative saves the operands
};

template <class Formula, class K>
InPlaceOp in_place_op(BinaryImpl recorded) {
  return {Formula::def, &cpu_kernel<Formula, K>, recorded,
          std::same_as<Formula, formulas::mul> || std::same_as<Formula, formulas::div>};
}

/// `self = self OP other`
GRADWELL_FUNCTION void update_in_place(const char* name, const AnyTensor& self, const Term& other,
                                       const InPlaceOp& op) {
  const View& view = view_of(self);
  const DType dtype = view.type().dtype;
  Operand operand = other.operand(name, dtype);
  AnyTensor tensor = other.is_number() ? AnyTensor() : handle_of(*other.core());
  if (tensor.defined() && !broadcasts_to(sizes_of(tensor), view.sizes))
    fail({name, ": ", sizes_of(tensor), " does not broadcast to the shape being written, ", view.sizes});

  if (!check_write(name, self, tensor)) {
    if (tensor.defined()) operand = reads(tensor = safe_to_read(tensor, view));
    const std::array<Operand, 3> operands{updates(view), reads(view), operand};
    return run({&op.formula, op.kernel_for(dtype), dtype, operands});
  }
  // What the derivative saves must survive the write.
  if (op.saves_operands && tensor.defined() && view_of(tensor).storage.get() == view.storage.get())
    tensor = clone_of(tensor);
  const AnyTensor old = op.saves_operands && needs_grad(tensor) ? clone_of(self) : self;
  const AnyTensor result = op.recorded(old, {tensor, other.number()});
  launch_copy(view, reads(result));
  record_write(name, self, result, false);
}

/// Refuses an in-place op whose result would be fractional, for an integer tensor.
template <bool is_fractional, class T>
void check_holds_result(const char* op, const Tensor<T>& self) {
  static_assert(!is_fractional || may_be_floating<T>,
                "gradwell: an integer tensor cannot hold this result in place; convert it with cast<float>()");
  if (is_fractional && Untyped<T> && !has_fractions(self.dtype()))
    fail_element_type(op, "only a floating tensor can hold this result in place", self.dtype());
}

}  // namespace detail

/// `-input`. Unsigned integers wrap.
template <class T>
Tensor<T> neg(const Tensor<T>& input) {
  detail::check_number("neg", input);
  return detail::typed<T>(detail::neg_impl<detail::Kernels<T>>(input));
}

/// `neg(input)`
template <class T>
Tensor<T> operator-(const Tensor<T>& input) {
  return neg(input);
}

/// `left + right`. Either may be a number. Integers wrap.
/// @return The broadcast shape. An integer tensor and a fractional number give float.
/// @throws Error if the shapes do not broadcast, or if the number does not fit the tensor's type.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> add(const Left& left,
                                                                                     const Right& right) {
  detail::require_number<detail::Common<Left, Right>>();
  return detail::binary_op(left, right, &detail::add_impl<detail::Kernels<detail::Common<Left, Right>>>);
}

/// `left - right`, with the rules of `add`.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> sub(const Left& left,
                                                                                     const Right& right) {
  detail::require_number<detail::Common<Left, Right>>();
  return detail::binary_op(left, right, &detail::sub_impl<detail::Kernels<detail::Common<Left, Right>>>);
}

/// `left * right`, with the rules of `add`.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Common<Left, Right>> mul(const Left& left,
                                                                                     const Right& right) {
  detail::require_number<detail::Common<Left, Right>>();
  return detail::binary_op(left, right, &detail::mul_impl<detail::Kernels<detail::Common<Left, Right>>>);
}

/// `left / right`, with the rules of `add`. It is true division: integers give float.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right> Tensor<detail::Fractional<detail::Common<Left, Right>>> div(
    const Left& left, const Right& right) {
  using namespace detail;
  using T = Fractional<Common<Left, Right>>;
  require_same_elements<Left, Right>();
  if constexpr (is_tensor<Left>) {
    if (!has_complex<T>(left, right)) check_same_type("div", left, right);
  }
  return typed<T>(div_impl<Kernels<T>>(promoted<float>(left), promoted<float>(right)));
}

// Defines the binary operator, the function behind the in-place method (such as `add_`), and the compound assignment.
#define GRADWELL_ARITHMETIC(symbol, name, is_fractional)                                                        \
  /** The same as `name(left, right)`: elementwise, with broadcasting. Either may be a number. */               \
  template <class Left, class Right>                                                                            \
  requires detail::BinaryOperands<Left, Right>                                                                  \
  auto operator symbol(const Left& left, const Right& right)->decltype(name(left, right)) {                     \
    return name(left, right);                                                                                   \
  }                                                                                                             \
                                                                                                                \
  namespace detail {                                                                                            \
  template <class T, TensorOrScalar Other>                                                                      \
  void name##_method(Method /*tag*/, const Tensor<T>& self, const Other& other) {                               \
    require_same_elements<Tensor<T>, Other>();                                                                  \
    require_number<T>();                                                                                        \
    check_holds_result<(is_fractional) || Floating<Other>>(#name "_", self);                                    \
    update_in_place(#name "_", self, other, in_place_op<formulas::name, Kernels<T>>(&name##_impl<Kernels<T>>)); \
  }                                                                                                             \
  }                                                                                                             \
                                                                                                                \
  /** Updates `self` in place and returns it. `other` is a number, or broadcasts to `self`. */                  \
  template <class T, detail::TensorOrScalar Other>                                                              \
  Tensor<T> operator symbol##=(const Tensor<T>& self, const Other& other) {                                     \
    return self.name##_(other);                                                                                 \
  }                                                                                                             \
                                                                                                                \
  /** The same on a temporary. On `x[mask]` or `x[indices]` it updates `x`, as in Python. */                    \
  template <class T, detail::TensorOrScalar Other>                                                              \
  Tensor<T> operator symbol##=(Tensor<T>&& unnamed, const Other& other) {                                       \
    detail::Subscript::assign(unnamed, [&] { unnamed.name##_(other); });                                        \
    return unnamed;                                                                                             \
  }

GRADWELL_ARITHMETIC(+, add, false)
GRADWELL_ARITHMETIC(-, sub, false)
GRADWELL_ARITHMETIC(*, mul, false)
GRADWELL_ARITHMETIC(/, div, true)
#undef GRADWELL_ARITHMETIC

}  // namespace gradwell
