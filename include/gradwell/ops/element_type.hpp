// The table through which untyped code reaches typed ops.
#pragma once

#include <concepts>

#include "gradwell/ops/reductions.hpp"

namespace gradwell::detail {

template <class T>
AnyTensor add_untyped(const AnyTensor& left, const AnyTensor& right, bool in_place) {
  if constexpr (Half<T>) {
    const Tensor<T> total = cast<T>(cast<float>(typed<T>(left)) + cast<float>(typed<T>(right)));
    return in_place ? copy_into(left, total) : AnyTensor(total);
  } else {
    return in_place ? typed<T>(left).add_(typed<T>(right)) : add_terms<T>(left, right);
  }
}

template <class T>
AnyTensor sum_to_untyped(const AnyTensor& tensor, const Shape& shape) {
  if constexpr (Half<T>) {
    return cast<T>(sum_to<float>(cast<float>(typed<T>(tensor)), shape));
  } else {
    return sum_to<T>(tensor, shape);
  }
}

template <class T>
const ElementType& element_type() {
  if constexpr (is_floating(dtype_of<T>)) {
    static constexpr ElementType type{dtype_of<T>, sizeof(T), &add_untyped<T>, &sum_to_untyped<T>};
    return type;
  } else {
    static constexpr ElementType type{dtype_of<T>, sizeof(T), nullptr, nullptr};
    return type;
  }
}

}  // namespace gradwell::detail
