// How ops make tensors of a given element type.
#pragma once

#include "gradwell/autograd/view_history.hpp"
#include "gradwell/runtime/complex_kernels.hpp"

#if GRADWELL_HEADER_ONLY
#include "gradwell/ops/cpu_kernels.hpp"
#endif

namespace gradwell::detail {

class Term;

/// What the core ops hand complex tensors to. ops/complex/registration.hpp fills it in.
struct ComplexOps : ComplexKernels {
  using Binary = AnyTensor (*)(const Term& left, const Term& right);
  using Product = AnyTensor (*)(const AnyTensor& left, const AnyTensor& right);

  const ElementOps& (*type)(DType dtype);
  AnyTensor (*cast)(const AnyTensor& input, DType dtype);
  AnyTensor (*unary)(const OpDef& formula, const AnyTensor& input);
  Binary add;
  Binary sub;
  Binary mul;
  Binary div;
  AnyTensor (*pow)(const AnyTensor& input, const Number& exponent);
  /// The caller passes the real product, so that only programs that multiply matrices compile its kernels.
  AnyTensor (*matmul)(const AnyTensor& left, const AnyTensor& right, Product real_product);
};

GRADWELL_LAZY const ComplexOps& complex_ops() {
  if (complex_kernels == nullptr) fail({"complex tensors need #include <gradwell/fft.hpp>"});
  return static_cast<const ComplexOps&>(*complex_kernels);
}

/// `dtype` is K's, unless K is AnyType. Defined in element_ops.hpp, after the ops that it points to.
template <class K>
const ElementOps& element_ops(DType dtype);

template <class T>
const ElementOps& element_type() {
  return element_ops<Kernels<T>>(dtype_of<T>);
}

/// T's, or if that is AnyType, the tensor's.
template <class T>
const ElementType& element_type_or(const AnyTensor& tensor) {
  if constexpr (Untyped<T>) {
    return view_of(tensor).type();
  } else {
    return element_type<T>();
  }
}

/// A new row-major tensor with unset elements, on the device of `neighbour`. For AnyType, it has that tensor's type.
template <class T>
Tensor<T> allocate_beside(const char* op, const AnyTensor& neighbour, const Shape& sizes) {
  return typed<T>(allocate(op, element_type_or<T>(neighbour), sizes, view_of(neighbour).backend()));
}

template <class T>
Tensor<T> allocate_on(const char* op, const Shape& shape, Device device) {
  return typed<T>(allocate(op, element_type<T>(), shape, backend_of(device)));
}

}  // namespace gradwell::detail
