// The four operations and negation, also in place.
#pragma once

#include <concepts>

#include "gradwell/ops/operands.hpp"

namespace gradwell {

template <class T>
Tensor<T> neg(const Tensor<T>& input) {
  using namespace detail;
  require_number<T>();
  Tensor<T> result = formula<formulas::neg, T>(input);
  if constexpr (Floating<T>) {
    if (is_recording(input))
      record("neg", result, {input}, {}, [](Backward& pass) { pass.set(0, neg(pass.grad<T>())); });
  }
  return result;
}

namespace detail {

template <class T>
Tensor<T> add_terms(Term<T> a, Term<T> b) {
  require_number<T>();
  Tensor<T> result = formula<formulas::add, T>(a, b);
  if (is_recording(a, b)) {
    record("add", result, {a, b}, {}, [](Backward& pass) {
      pass.set(0, pass.grad());
      pass.set(1, pass.grad());
    });
  }
  return result;
}

template <class T>
Tensor<T> subtract_terms(Term<T> a, Term<T> b) {
  require_number<T>();
  Tensor<T> result = formula<formulas::sub, T>(a, b);
  if constexpr (Floating<T>) {
    if (!is_recording(a, b)) return result;
    record("sub", result, {a, b}, {}, [](Backward& pass) {
      pass.set(0, pass.grad());
      if (pass.needs(1)) pass.set(1, neg(pass.grad<T>()));
    });
  }
  return result;
}

template <class T>
Tensor<T> multiply_terms(Term<T> a, Term<T> b) {
  require_number<T>();
  Tensor<T> result = formula<formulas::mul, T>(a, b);
  if constexpr (Floating<T>) {
    if (!is_recording(a, b)) return result;
    const auto number = a.core() == nullptr ? a.number() : b.number();
    record("mul", result, {a, b}, {for_gradient_of(b, a), for_gradient_of(a, b)}, [number](Backward& pass) {
      if (pass.needs(0)) pass.set(0, multiply_terms<T>(pass.grad(), {pass.saved(1), number}));
      if (pass.needs(1)) pass.set(1, multiply_terms<T>(pass.grad(), {pass.saved(0), number}));
    }).saves_number = true;
  }
  return result;
}

template <class T>
Tensor<T> divide_terms(Term<T> a, Term<T> b) {
  require_floating<T>();
  Tensor<T> result = formula<formulas::div, T>(a, b);
  if (!is_recording(a, b)) return result;
  const auto number = a.core() == nullptr ? a.number() : b.number();
  record("div", result, {a, b}, {for_gradient_of(b, a), b}, [number](Backward& pass) {
    const AnyTensor saved = pass.saved(1);
    const Term<T> divisor(saved, number);
    if (pass.needs(0)) pass.set(0, divide_terms<T>(pass.grad(), divisor));
    if (!pass.needs(1)) return;
    // Dividing twice, since the divisor's square may overflow.
    const Tensor<T> slope = divide_terms<T>(divide_terms<T>({pass.saved(0), number}, divisor), divisor);
    pass.set(1, multiply_terms<T>(neg(pass.grad<T>()), slope));
  }).saves_number = true;
  return result;
}

/// `self = self OP other`. `compute` is the op's recording form, and `saves_operands` says whether it saves them.
template <FormulaName name, class T, class Other>
void update_in_place(const char* op, const Tensor<T>& self, const Other& other, Tensor<T> (*compute)(Term<T>, Term<T>),
                     bool saves_operands) {
  static_assert(std::same_as<Common<Tensor<T>, Other>, T>,
                "gradwell: an integer tensor cannot hold this result in place; convert it with cast<float>()");
  const View& view = view_of(self);
  AnyTensor tensor;
  Widened<T> number{};
  if constexpr (is_tensor<Other>) {
    if (!broadcasts_to(sizes_of(other), view.sizes)) {
      fail({op, ": ", sizes_of(other), " does not broadcast to the shape being written, ", view.sizes});
    }
    tensor = other;
  } else {
    number = coerce<T>(op, other);
  }

  if (!check_write(op, self, tensor)) {
    if (tensor.defined()) tensor = safe_to_read(tensor, view);
    launch(name, &cpu::formula_kernel<name, T>, {updates(view), reads(view), Term<T>(tensor, number).operand()});
    return;
  }
  // What the derivative saves must survive the write.
  if (saves_operands && tensor.defined() && view_of(tensor).storage.get() == view.storage.get())
    tensor = clone_of(tensor);
  const AnyTensor old = saves_operands && is_recording(tensor) ? clone_of(self) : AnyTensor(self);
  const Tensor<T> result = compute(old, {tensor, number});
  launch("copy", &cpu::copy_kernel<>, {writes(view), reads(result)});
  record_write(op, self, result, false);
}

}  // namespace detail

template <class Left, class Right>
requires detail::BinaryOperands<Left, Right>
auto add(const Left& left, const Right& right) {
  using T = detail::Common<Left, Right>;
  return detail::add_terms<T>(detail::coerce<T>("add", left), detail::coerce<T>("add", right));
}

template <class Left, class Right>
requires detail::BinaryOperands<Left, Right>
auto sub(const Left& left, const Right& right) {
  using T = detail::Common<Left, Right>;
  return detail::subtract_terms<T>(detail::coerce<T>("sub", left), detail::coerce<T>("sub", right));
}

template <class Left, class Right>
requires detail::BinaryOperands<Left, Right>
auto mul(const Left& left, const Right& right) {
  using T = detail::Common<Left, Right>;
  return detail::multiply_terms<T>(detail::coerce<T>("mul", left), detail::coerce<T>("mul", right));
}

/// True division: integers give float.
template <class Left, class Right>
requires detail::BinaryOperands<Left, Right>
auto div(const Left& left, const Right& right) {
  using T = detail::Fractional<detail::Common<Left, Right>>;
  return detail::divide_terms<T>(detail::coerce<T>("div", left), detail::coerce<T>("div", right));
}

#define GRADWELL_ARITHMETIC(symbol, name, compute, saves_operands)                                                 \
  template <class Left, class Right>                                                                               \
  requires detail::BinaryOperands<Left, Right>                                                                     \
  auto operator symbol(const Left& left, const Right& right) { return name(left, right); }                         \
                                                                                                                   \
  template <class T>                                                                                               \
  template <class Other>                                                                                           \
  Tensor<T> Tensor<T>::name##_(const Other& other) const {                                                         \
    detail::update_in_place<detail::formulas::name>(#name "_", *this, other, &detail::compute<T>, saves_operands); \
    return *this;                                                                                                  \
  }                                                                                                                \
                                                                                                                   \
  template <class T, detail::TensorOrScalar Other>                                                                 \
  Tensor<T> operator symbol##=(const Tensor<T>& self, const Other& other) {                                        \
    return self.name##_(other);                                                                                    \
  }                                                                                                                \
                                                                                                                   \
  template <class T, detail::TensorOrScalar Other>                                                                 \
  Tensor<T> operator symbol##=(Tensor<T>&& unnamed, const Other& other) {                                          \
    detail::Subscript::assign(unnamed, [&] { unnamed.name##_(other); });                                           \
    return unnamed;                                                                                                \
  }

GRADWELL_ARITHMETIC(+, add, add_terms, false)
GRADWELL_ARITHMETIC(-, sub, subtract_terms, false)
GRADWELL_ARITHMETIC(*, mul, multiply_terms, true)
GRADWELL_ARITHMETIC(/, div, divide_terms, true)
#undef GRADWELL_ARITHMETIC

template <class T>
Tensor<T> operator-(const Tensor<T>& input) {
  return neg(input);
}

}  // namespace gradwell
