// Arithmetic on complex tensors. The gradient of a holomorphic function's input is grad * conj(f'(z)).
//
// The core's `add`, `abs`, `matmul` and the like reach the bodies here through ComplexOps. The overloads are for the
// types that the core's signatures do not allow.
#pragma once

#include <complex>
#include <concepts>
#include <numbers>
#include <utility>

#include "gradwell/ops/complex/parts.hpp"

namespace gradwell {
namespace detail {

/// A 0-d tensor, with the precision and the device of `neighbour`.
inline AnyTensor complex_number_beside(const AnyTensor& neighbour, const Number& re, const Number& im) {
  const ElementType& type = complex_type_for(neighbour.dtype());
  return complex_constant(type, view_of(neighbour).backend(), {Access::immediate, nullptr, re.as_element(type.dtype)},
                          {Access::immediate, nullptr, im.as_element(type.dtype)});
}

/// Both operands as complex tensors. At least one is so already, and a real tensor must have the type of its parts.
inline std::pair<AnyTensor, AnyTensor> complex_operands(const char* op, const Term& a, const Term& b) {
  const AnyTensor model = handle_of(*(!a.is_number() && is_complex(a.type().dtype) ? a : b).core());
  const auto converted = [&](const Term& term) {
    if (term.is_number()) return complex_number_beside(model, term.number(), 0);
    if (term.type().dtype != model.dtype() && term.type().dtype != part_type(model.dtype()))
      fail_mixed_types(op, a.type().dtype, b.type().dtype);
    return complex_cast(handle_of(*term.core()), model.dtype());
  };
  return {converted(a), converted(b)};
}

inline AnyTensor complex_neg(const AnyTensor& input) {
  AnyTensor result = complex_formula<complex_formulas::Neg>(view_of(input).type(), reads(input));
  if (needs_grad(input))
    record("neg", result, {input}, {}, [](Backward& pass) { pass.set(0, complex_neg(pass.grad())); });
  return result;
}

/// `Op` is Add or Sub.
template <class Op>
AnyTensor complex_sum(const Term& left, const Term& right) {
  const auto [a, b] = complex_operands(Op::def.name, left, right);
  AnyTensor result = complex_formula<Op>(view_of(a).type(), reads(a), reads(b));
  if (!needs_grad(a, b)) return result;
  record(Op::def.name, result, {a, b}, {}, [](Backward& pass) {
    pass.set(0, pass.grad());
    if (pass.needs(1)) pass.set(1, std::same_as<Op, complex_formulas::Sub> ? complex_neg(pass.grad()) : pass.grad());
  });
  return result;
}

inline AnyTensor complex_mul(const Term& left, const Term& right) {
  const auto [a, b] = complex_operands("mul", left, right);
  AnyTensor result = complex_formula<complex_formulas::Mul>(view_of(a).type(), reads(a), reads(b));
  if (!needs_grad(a, b)) return result;
  record("mul", result, {a, b}, {for_gradient_of(b, a), for_gradient_of(a, b)}, [](Backward& pass) {
    if (pass.needs(0)) pass.set(0, complex_mul(pass.grad(), conjugated(pass.saved(1))));
    if (pass.needs(1)) pass.set(1, complex_mul(pass.grad(), conjugated(pass.saved(0))));
  });
  return result;
}

inline AnyTensor complex_div(const Term& left, const Term& right) {
  const auto [a, b] = complex_operands("div", left, right);
  AnyTensor result = complex_formula<complex_formulas::Div>(view_of(a).type(), reads(a), reads(b));
  if (!needs_grad(a, b)) return result;
  record("div", result, {a, b}, {for_gradient_of(b, a), b}, [](Backward& pass) {
    const AnyTensor scaled = complex_div(pass.grad(), conjugated(pass.saved(1)));
    pass.set(0, scaled);
    if (pass.needs(1))
      pass.set(1, complex_neg(complex_mul(scaled, conjugated(complex_div(pass.saved(0), pass.saved(1))))));
  });
  return result;
}

/// By repeated squaring. A fractional power would need a branch of the logarithm.
inline AnyTensor complex_pow(const AnyTensor& input, const Number& exponent) {
  if (!exponent.is_exact_in(DType::int32) || exponent.whole() == 0)
    fail({"pow: ", input.dtype(), " takes only a whole exponent other than 0, but got ", exponent, ": use polar()"});
  if (exponent.whole() == 1) return clone_of(input);
  AnyTensor power = exponent.whole() < 0 ? complex_div(Number(1), input) : input;
  AnyTensor result;
  for (std::int64_t rest = std::abs(exponent.whole()); rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = result.defined() ? complex_mul(result, power) : power;
    if (rest > 1) power = complex_mul(power, power);
  }
  return result;
}

/// A modulus to divide by: 1 in place of 0, where `abs` and `angle` have the gradient 0.
inline AnyTensor nonzero_modulus(const AnyTensor& modulus) {
  return visit_parts(modulus.dtype(), [&]<class T>(std::type_identity<T>) -> AnyTensor {
    return where(typed<T>(modulus) == 0, 1, typed<T>(modulus));
  });
}

inline AnyTensor complex_abs(const AnyTensor& input) {
  AnyTensor result = complex_formula<complex_formulas::Abs>(real_type_for(input.dtype()), reads(input));
  if (!needs_grad(input)) return result;
  record("abs", result, {input}, {input, result}, [](Backward& pass) {
    pass.set(0, complex_mul(pass.grad(), complex_div(pass.saved(0), nonzero_modulus(pass.saved(1)))));
  });
  return result;
}

inline AnyTensor complex_exp(const AnyTensor& input) {
  AnyTensor result = complex_formula<complex_formulas::Exp>(view_of(input).type(), reads(input));
  if (!needs_grad(input)) return result;
  record("exp", result, {input}, {result},
         [](Backward& pass) { pass.set(0, complex_mul(pass.grad(), conjugated(pass.saved(0)))); });
  return result;
}

inline AnyTensor complex_unary(const OpDef& formula, const AnyTensor& input) {
  if (&formula == &formulas::abs::def) return complex_abs(input);
  if (&formula == &formulas::exp::def) return complex_exp(input);
  fail_complex(formula.name, input.dtype());
}

/// T is the type of the parts.
template <class T>
AnyTensor complex_angle(const AnyTensor& input) {
  AnyTensor result;
  {
    const NoGrad no_grad;
    result = atan2(typed<T>(complex_part(input, true)), typed<T>(complex_part(input, false)));
  }
  if (!needs_grad(input)) return result;
  record("angle", result, {input}, {input}, [](Backward& pass) {
    const AnyTensor z = pass.saved(0);
    const AnyTensor modulus = nonzero_modulus(complex_abs(z));
    pass.set(0, complex_mul(from_parts({}, pass.grad<T>() / typed<T>(modulus)), complex_div(z, modulus)));
  });
  return result;
}

/// One real product, with no more arithmetic than the complex one needs. A row of `left` is read as 2k real numbers.
/// They meet the rows of `right` and of i * right in turn, each read as 2n real numbers.
inline AnyTensor complex_matmul(const AnyTensor& left, const AnyTensor& right, ComplexOps::Product real_product) {
  const AnyTensor matrix = right.ndim() == 1 ? unsqueeze(right, 1) : right;
  Shape wide = left.shape();
  wide[-1] *= 2;
  Shape tall = matrix.shape();
  tall[-2] *= 2;
  tall[-1] *= 2;
  const AnyTensor turned = complex_mul(matrix, complex_number_beside(matrix, 0, 1));
  const ElementType& type = real_type_for(left.dtype());
  const AnyTensor product = real_product(with_same_parts("matmul", left, type, wide),
                                         with_same_parts("matmul", stack({matrix, turned}, -2), type, tall));
  Shape shape = product.shape();
  shape[-1] /= 2;
  if (right.ndim() == 1) shape.erase(-1);
  return with_same_parts("matmul", product, view_of(left).type(), shape);
}

template <class T, class S>
Tensor<ComplexOf<T>> complex_operand(const Tensor<T>& neighbour, std::complex<S> number) {
  return typed<ComplexOf<T>>(complex_number_beside(neighbour, number.real(), number.imag()));
}

template <class T>
Tensor<ComplexOf<T>> as_complex(const Tensor<T>& input) {
  return cast_to<ComplexOf<T>>(input, complex_type(input.dtype()));
}

}  // namespace detail

/// The modulus of each element, without overflow in its square. Its gradient at 0 is 0.
template <class T>
Tensor<T> abs(const Tensor<std::complex<T>>& input) {
  return detail::typed<T>(detail::complex_abs(input));
}

/// The argument of each element, in radians from -π to π. A real element gives π if it is negative, and otherwise 0.
/// The gradient at 0 is 0.
template <class T>
Tensor<detail::Fractional<detail::PartOf<T>>> angle(const Tensor<T>& input) {
  using namespace detail;
  using R = Fractional<PartOf<T>>;
  if constexpr (may_be_complex<T>) {
    if (Complex<T> || is_complex(input.dtype())) return typed<R>(complex_angle<R>(input));
  }
  const Tensor<R> x = typed<R>(fractional(input));
  const Tensor<R> values = detach(x);
  return typed<R>(with_zero_slope("angle", x, where(values < 0, std::numbers::pi, where(values >= 0, 0, values))));
}

/// The complex tensor `abs * exp(i * angle)`, from two of float or two of double.
/// @throws Error if the shapes do not broadcast.
template <class T, class U>
Tensor<detail::ComplexOf<T>> polar(const Tensor<T>& abs, const Tensor<U>& angle) {
  using namespace detail;
  check_same_type("polar", abs, angle);
  check_parts("polar", abs);
  (void)broadcast_shapes("polar", abs.shape(), angle.shape());
  return typed<ComplexOf<T>>(from_parts(abs * cos(angle), abs * sin(angle)));
}

/// The mean of a complex tensor, with the arguments of `sum`.
template <class T>
Tensor<std::complex<T>> mean(const Tensor<std::complex<T>>& input, const Dims& dims = {},
                             detail::KeepDim keepdim = false) {
  using namespace detail;
  return typed<std::complex<T>>(mean_impl<Kernels<std::complex<T>>>(input, dims, keepdim));
}

#define GRADWELL_COMPLEX_ARITHMETIC(symbol, name)                                                           \
  /** The same, for a complex tensor and a real one of its precision. */                                    \
  template <std::floating_point T>                                                                          \
  Tensor<std::complex<T>> name(const Tensor<std::complex<T>>& left, const Tensor<T>& right) {               \
    return name(left, detail::as_complex(right));                                                           \
  }                                                                                                         \
  /** The same, for a real tensor and a complex one of its precision. */                                    \
  template <std::floating_point T>                                                                          \
  Tensor<std::complex<T>> name(const Tensor<T>& left, const Tensor<std::complex<T>>& right) {               \
    return name(detail::as_complex(left), right);                                                           \
  }                                                                                                         \
  /** The same, for a tensor and a complex number. The result has the tensor's precision. */                \
  template <class T, class S>                                                                               \
  Tensor<detail::ComplexOf<T>> name(const Tensor<T>& left, const std::complex<S>& right) {                  \
    return name(detail::as_complex(left), detail::complex_operand(left, right));                            \
  }                                                                                                         \
  /** The same, for a complex number and a tensor. The result has the tensor's precision. */                \
  template <class S, class T>                                                                               \
  Tensor<detail::ComplexOf<T>> name(const std::complex<S>& left, const Tensor<T>& right) {                  \
    return name(detail::complex_operand(right, left), detail::as_complex(right));                           \
  }                                                                                                         \
  /** The same as `name(left, right)`. */                                                                   \
  template <class T, class S>                                                                               \
  Tensor<detail::ComplexOf<T>> operator symbol(const Tensor<T>& left, const std::complex<S>& right) {       \
    return name(left, right);                                                                               \
  }                                                                                                         \
  /** The same as `name(left, right)`. */                                                                   \
  template <class S, class T>                                                                               \
  Tensor<detail::ComplexOf<T>> operator symbol(const std::complex<S>& left, const Tensor<T>& right) {       \
    return name(left, right);                                                                               \
  }                                                                                                         \
  /** Updates a complex tensor in place with a complex number, and returns it. */                           \
  template <class Self, class S, class T = typename std::remove_cvref_t<Self>::value_type>                  \
  requires detail::is_tensor<std::remove_cvref_t<Self>> Tensor<T>                                           \
  operator symbol##=(Self&& self, std::complex<S> other) {                                                  \
    const Tensor<detail::ComplexOf<T>> number = detail::complex_operand(self, other);                       \
    return std::forward<Self>(self) symbol## = number;                                                      \
  }                                                                                                         \
  /** Updates a complex tensor in place with a real one of its precision, and returns it. */                \
  template <std::floating_point T>                                                                          \
  Tensor<std::complex<T>> operator symbol##=(const Tensor<std::complex<T>>& self, const Tensor<T>& other) { \
    return self symbol## = detail::as_complex(other);                                                       \
  }                                                                                                         \
  /** The same on a temporary. */                                                                           \
  template <std::floating_point T>                                                                          \
  Tensor<std::complex<T>> operator symbol##=(Tensor<std::complex<T>>&& self, const Tensor<T>& other) {      \
    return std::move(self) symbol## = detail::as_complex(other);                                            \
  }

GRADWELL_COMPLEX_ARITHMETIC(+, add)
GRADWELL_COMPLEX_ARITHMETIC(-, sub)
GRADWELL_COMPLEX_ARITHMETIC(*, mul)
GRADWELL_COMPLEX_ARITHMETIC(/, div)
#undef GRADWELL_COMPLEX_ARITHMETIC

/// The gradient of one output with respect to one complex input, in its shape.
template <class T, class U>
Tensor<std::complex<U>> grad(const Tensor<T>& output, const Tensor<std::complex<U>>& input,
                             const GradOptions& options = {}) {
  return detail::typed<std::complex<U>>(grad(TensorList{output}, TensorList{input}, options)[0]);
}

}  // namespace gradwell
