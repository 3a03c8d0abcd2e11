// The table through which the tape reaches addition and summation for any element type.
#pragma once

#include <type_traits>

#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell::detail {

template <class K>
AnyTensor add_gradients(const AnyTensor& left, const AnyTensor& right, bool in_place) {
  if (!in_place) return add_impl<K>(left, right);
  update_in_place("add_", left, right, in_place_op<formulas::add, K>(&add_impl<K>));
  return left;
}

template <class H>
AnyTensor convert_half(const AnyTensor& tensor) {
  return tensor.dtype() == DType::float32 ? cast_impl<Kernels<H>, Kernels<float>>(tensor, dtype_of<H>)
                                          : cast_impl<Kernels<float>, Kernels<H>>(tensor, DType::float32);
}

template <class H>
void refresh_master(const AnyTensor& master, const AnyTensor& weight) {
  using Floats = Tensor<Lazy<float, H>>;
  const Floats kept = typed<float>(master);
  const Floats present = typed<float>(convert_half<H>(weight));
  copy_into(master, where(typed<float>(convert_half<H>(convert_half<H>(master))) == present, kept, present));
}

template <class T, class K>
constexpr ElementOps make_element_ops() {
  ElementOps ops{{dtype_of<T>, sizeof(T)}};
  if constexpr (Floating<T>) {
    ops.add = &add_gradients<K>;
    ops.sum_to = &sum_to<K>;
  }
  if constexpr (Half<T>) {
    ops.convert = &convert_half<T>;
    ops.refresh_master = &refresh_master<T>;
  }
  return ops;
}

template <class T, class K>
inline constexpr ElementOps element_ops_for = make_element_ops<T, K>();

template <class K>
const ElementOps& element_ops([[maybe_unused]] DType dtype) {
  if constexpr (Complex<K>) {
    return complex_ops<K>().type(dtype_of<K>);
  } else if constexpr (Untyped<K>) {
    if (is_complex(dtype)) return complex_ops<K>().type(dtype);
    return *visit(dtype, []<class T>(std::type_identity<T>) { return &element_ops_for<T, K>; });
  } else {
    return element_ops_for<K, K>;
  }
}
GRADWELL_COMPILE_ONCE(element_ops<AnyType>);

}  // namespace gradwell::detail
