// Between complex tensors and their parts.
//
// The gradient of a real loss L with respect to z = x + iy is ∂L/∂x + i ∂L/∂y, as in PyTorch. So each op here passes
// gradients back through its own inverse.
#pragma once

#include <complex>

#include "gradwell/ops/complex/launches.hpp"
#include "gradwell/ops/complex/view_guard.hpp"

namespace gradwell {
namespace detail {

inline AnyTensor complex_part(const AnyTensor& input, bool is_imaginary);

/// The parts hold float or double. One may be undefined, and is then zero.
inline AnyTensor from_parts(const AnyTensor& re, const AnyTensor& im) {
  const auto operand = [](const AnyTensor& part) { return part.defined() ? reads(part) : zero_part(); };
  const ElementType& type = complex_type_for((re.defined() ? re : im).dtype());
  AnyTensor result = complex_formula<complex_formulas::Make>(type, operand(re), operand(im));
  if (!needs_grad(re, im)) return result;
  record("complex", result, {re, im}, {}, [](Backward& pass) {
    if (pass.needs(0)) pass.set(0, complex_part(pass.grad(), false));
    if (pass.needs(1)) pass.set(1, complex_part(pass.grad(), true));
  });
  return result;
}

inline AnyTensor complex_part(const AnyTensor& input, bool is_imaginary) {
  const ElementType& type = real_type_for(input.dtype());
  AnyTensor result = is_imaginary ? complex_formula<complex_formulas::Imag>(type, reads(input))
                                  : complex_formula<complex_formulas::Real>(type, reads(input));
  if (!needs_grad(input)) return result;
  record(is_imaginary ? "imag" : "real", result, {input}, {}, [is_imaginary](Backward& pass) {
    pass.set(0, is_imaginary ? from_parts({}, pass.grad()) : from_parts(pass.grad(), {}));
  });
  return result;
}

inline AnyTensor conjugated(const AnyTensor& input) {
  AnyTensor result = complex_formula<complex_formulas::Conj>(view_of(input).type(), reads(input));
  if (needs_grad(input))
    record("conj", result, {input}, {}, [](Backward& pass) { pass.set(0, conjugated(pass.grad())); });
  return result;
}

/// The input's real numbers, in row-major order, as a new tensor of another type and shape.
inline AnyTensor with_same_parts(const char* op, const AnyTensor& input, const ElementType& type, const Shape& shape) {
  const AnyTensor dense = contiguous_of(input);
  AnyTensor result = allocate(op, type, shape, view_of(input).backend());
  launch_copy_parts(view_of(result), view_of(dense));
  if (!needs_grad(dense)) return result;
  record(op, result, {dense}, {}, [op, from = &view_of(input).type()](Backward& pass) {
    pass.set(0, with_same_parts(op, pass.grad(), *from, pass.input_shape(0)));
  });
  return result;
}

/// From [...] to [..., 2].
inline AnyTensor as_pairs(const AnyTensor& input) {
  Shape shape = input.shape();
  shape.push_back(2);
  return with_same_parts("view_as_real", input, real_type_for(input.dtype()), shape);
}

/// From [..., 2] to [...].
inline AnyTensor from_pairs(const AnyTensor& input) {
  Shape shape = input.shape();
  shape.erase(-1);
  return with_same_parts("view_as_complex", input, complex_type_for(input.dtype()), shape);
}

/// `input` is complex, or has the type of `dtype`'s parts.
inline AnyTensor complex_cast(const AnyTensor& input, DType dtype) {
  if (input.dtype() == dtype) return input;
  if (!is_complex(dtype))
    fail({"cast: from ", input.dtype(), " to ", dtype, " would drop the imaginary part: take real() or abs() first"});
  if (!is_complex(input.dtype())) return from_parts(input, {});
  return with_same_parts("cast", input, complex_type_for(dtype), input.shape());
}

template <class T>
void check_complex(const char* op, const Tensor<T>& input) {
  static_assert(may_be_complex<T>, "gradwell: this op needs a complex tensor");
  if (!is_complex(input.dtype())) fail_element_type(op, "it needs a complex type", input.dtype());
}

template <class T>
void check_parts(const char* op, const Tensor<T>& input) {
  static_assert(Untyped<T> || std::floating_point<T>, "gradwell: the parts of a complex tensor are float or double");
  if (!float_types.contains(input.dtype())) fail_element_type(op, "it needs float or double", input.dtype());
}

}  // namespace detail

/// The complex tensor `real + i * imag`, from two of float or two of double.
/// @throws Error if the shapes do not broadcast.
template <class T, class U>
Tensor<detail::ComplexOf<T>> complex(const Tensor<T>& real, const Tensor<U>& imag) {
  using namespace detail;
  check_same_type("complex", real, imag);
  check_parts("complex", real);
  check_parts("complex", imag);
  return typed<ComplexOf<T>>(from_parts(real, imag));
}

/// The real parts. A real tensor gives itself. Otherwise the result is a copy, and not PyTorch's view. So writing
/// to it throws while the input is in use, and using it throws once the input has been written.
template <class T>
Tensor<detail::PartOf<T>> real(const Tensor<T>& input) {
  using namespace detail;
  if (!is_complex(input.dtype())) return typed<PartOf<T>>(input);
  return in_place_of_view<PartOf<T>>("real", complex_part(input, false), input);
}

/// The imaginary parts of a complex tensor, as a copy with the rule of `real`.
template <class T>
Tensor<detail::PartOf<T>> imag(const Tensor<T>& input) {
  using namespace detail;
  check_complex("imag", input);
  return in_place_of_view<PartOf<T>>("imag", complex_part(input, true), input);
}

/// The complex conjugates, with the rules of `real`.
template <class T>
Tensor<T> conj(const Tensor<T>& input) {
  using namespace detail;
  return is_complex(input.dtype()) ? in_place_of_view<T>("conj", conjugated(input), input) : input;
}

/// A complex tensor's real and imaginary parts, as a row-major copy with the rule of `real`.
/// @return [..., 2]
template <class T>
Tensor<detail::PartOf<T>> view_as_real(const Tensor<T>& input) {
  using namespace detail;
  check_complex("view_as_real", input);
  return in_place_of_view<PartOf<T>>("view_as_real", as_pairs(input), input);
}

/// The reverse of `view_as_real`, for float or double of shape [..., 2]. It is a copy too, with the same rule.
/// @throws Error if the last size is not 2.
template <class T>
Tensor<detail::ComplexOf<T>> view_as_complex(const Tensor<T>& input) {
  using namespace detail;
  check_parts("view_as_complex", input);
  if (input.ndim() == 0 || input.size(-1) != 2)
    fail({"view_as_complex: the last size must be 2, but the shape is ", sizes_of(input)});
  return in_place_of_view<ComplexOf<T>>("view_as_complex", from_pairs(input), input);
}

}  // namespace gradwell
