// New tensors, and what code that does not know their element type can do with them.
#pragma once

#include <utility>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail {

/// Every tensor's ElementType is one of these. It adds the few ops that autograd needs without knowing the type.
struct ElementOps : ElementType {
  // Differentiable, and null for the types that have no gradients.
  AnyTensor (*add)(const AnyTensor& left, const AnyTensor& right, bool in_place) = nullptr;
  AnyTensor (*sum_to)(const AnyTensor& tensor, const Shape& shape) = nullptr;
  /// Set only for a half type. Converts that type to float, or float to that type.
  AnyTensor (*convert)(const AnyTensor& tensor) = nullptr;
  /// Set only for a half type. Gives a float master copy the elements of `weight` that it no longer rounds to.
  void (*refresh_master)(const AnyTensor& master, const AnyTensor& weight) = nullptr;
};

inline const ElementOps& ops_of(const View& view) { return static_cast<const ElementOps&>(view.type()); }
inline const ElementOps& ops_of(const Handle& tensor) { return ops_of(view_of(tensor)); }

inline AnyTensor handle_of(TensorCore& core) { return AnyTensor(Ref<TensorCore>::share(core)); }

/// A tensor with no history whose elements are `view`.
GRADWELL_FUNCTION AnyTensor alias(const View& view) { return AnyTensor(Ref<TensorCore>(new TensorCore(view))); }

/// A new row-major tensor with unset elements.
GRADWELL_FUNCTION AnyTensor allocate(const char* op, const ElementType& type, const Shape& sizes, Backend& backend) {
  Ref<TensorCore> core(new TensorCore);
  View& view = core->view;
  view.numel = count_elements(op, sizes);
  view.sizes = sizes;
  set_row_major_strides(sizes, view.strides);
  view.storage = Ref<Storage>(new Storage(type, view.numel, backend));
  return AnyTensor(std::move(core));
}

/// A new tensor with the strides of `layout`, gaps and all.
GRADWELL_FUNCTION AnyTensor allocate_strided(const char* op, const ElementType& type, Layout layout, Backend& backend) {
  layout.offset = 0;
  return alias(make_view(op, Ref<Storage>(new Storage(type, extent(layout), backend)), layout));
}

/// A new tensor with the shape, device and order in memory of `model`.
GRADWELL_FUNCTION AnyTensor allocate_like(const char* op, const ElementType& type, const View& model) {
  AnyTensor result = model.contiguous ? allocate(op, type, model.sizes, model.backend())
                                      : allocate_strided(op, type, packed_like(model), model.backend());
  if (model.storage->reordering) inherit_nominal_layout(view_of(result), model);
  return result;
}

}  // namespace gradwell::detail
