#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/core/tensor_core.hpp"

namespace gradwell {

template <class T = float>
class Tensor;

struct BackwardOptions {
  bool retain_graph = false;
  bool create_graph = false;  ///< implies retain_graph
};

namespace detail {

inline TensorCore* core_if_defined(const AnyTensor& tensor);
inline TensorCore& core_of(const AnyTensor& tensor);

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_undefined() {
  fail({"the tensor is undefined: it was never assigned, was moved from, or is a grad() that is not set: ",
        "only leaves that require grad get one, from backward"});
}

}  // namespace detail

/// A shared handle on a tensor whose element type is known at run time.
class AnyTensor {
 public:
  AnyTensor() = default;
  explicit AnyTensor(detail::Ref<detail::TensorCore> core) : core_(std::move(core)) {}
  // A compiled function may have captured this handle, so its plans must learn when it shows another tensor.
  [[gnu::noinline]] AnyTensor(const AnyTensor& other) : core_(other.used_core()) {}
  AnyTensor(AnyTensor&&) noexcept = default;
  [[gnu::noinline]] ~AnyTensor() = default;
  // Only a named handle can be assigned: `p.grad() = g` would rebind a temporary and change nothing.
  AnyTensor& operator=(const AnyTensor& other) & { return *this = AnyTensor(other); }
  [[gnu::noinline]] AnyTensor& operator=(AnyTensor&& other) & noexcept {
    if (used_core().get() != other.core_.get()) revision_.advance();
    core_ = std::move(other.core_);
    if (this != &other) other.revision_.end();
    return *this;
  }

  [[nodiscard]] bool defined() const { return static_cast<bool>(used_core()); }
  /// Whether the two handles are one tensor.
  [[nodiscard]] bool is_same(const AnyTensor& other) const { return used_core().get() == other.used_core().get(); }

  [[nodiscard]] DType dtype() const { return data_view().type().dtype; }
  [[nodiscard]] Device device() const { return data_view().backend().device(); }
  [[nodiscard]] Shape shape() const { return data_view().sizes; }
  [[nodiscard]] Shape size() const { return shape(); }
  [[nodiscard]] Shape strides() const { return data_view().strides; }
  [[nodiscard]] std::int64_t ndim() const { return data_view().ndim(); }
  [[nodiscard]] std::int64_t dim() const { return ndim(); }
  [[nodiscard]] std::int64_t numel() const { return data_view().numel; }
  [[nodiscard]] std::int64_t size(std::int64_t dim) const { return data_view().sizes[checked_dim("size", dim)]; }
  [[nodiscard]] std::int64_t stride(std::int64_t dim) const { return data_view().strides[checked_dim("stride", dim)]; }
  [[nodiscard]] std::int64_t element_size() const { return data_view().type().bytes; }
  [[nodiscard]] bool is_contiguous() const { return data_view().contiguous; }
  [[nodiscard]] bool is_floating_point() const { return detail::is_floating(dtype()); }

  [[nodiscard]] bool requires_grad() const { return core().requires_grad(); }
  [[nodiscard]] bool is_leaf() const { return core().is_trainable_leaf || !requires_grad(); }
  // Defined in ops/methods.hpp, like all that compute.
  inline AnyTensor requires_grad_(bool requires_grad = true) const;
  /// Undefined until a backward pass reaches this leaf.
  [[nodiscard]] inline AnyTensor grad() const;
  /// `{}` clears the gradient.
  inline void set_grad(const AnyTensor& gradient) const;
  [[nodiscard]] inline AnyTensor detach() const;
  [[nodiscard]] inline AnyTensor clone() const;
  [[nodiscard]] inline AnyTensor to(Device device) const;

  /// The same tensor; throws if it holds another type.
  template <class T>
  [[nodiscard]] Tensor<T> as() const;
  /// Converts from any type.
  template <class T>
  [[nodiscard]] Tensor<T> cast() const;

 private:
  [[nodiscard]] const detail::Ref<detail::TensorCore>& used_core() const {
    detail::depend_on(revision_);
    return core_;
  }
  [[gnu::noinline]] [[nodiscard]] detail::TensorCore& core() const {
    if (!used_core()) detail::fail_undefined();
    return *core_;
  }
  [[nodiscard]] const detail::View& data_view() const { return core().view; }

  friend detail::TensorCore* detail::core_if_defined(const AnyTensor& tensor);
  friend detail::TensorCore& detail::core_of(const AnyTensor& tensor);

  [[nodiscard]] int checked_dim(const char* op, std::int64_t dim) const {
    if (ndim() == 0) detail::fail({op, ": a 0-d tensor has no dimension ", dim});
    return detail::wrap_dim(op, dim, data_view().sizes);
  }

  detail::Ref<detail::TensorCore> core_;
  detail::Revision revision_;
};

namespace detail {

inline TensorCore* core_if_defined(const AnyTensor& tensor) { return tensor.used_core().get(); }

inline TensorCore& core_of(const AnyTensor& tensor) { return tensor.core(); }

inline const View& view_of(const AnyTensor& tensor) { return core_of(tensor).view; }
inline const Shape& sizes_of(const AnyTensor& tensor) { return view_of(tensor).sizes; }
inline AnyTensor handle_of(TensorCore& core) { return AnyTensor(Ref<TensorCore>::share(core)); }

inline Operand reads(const AnyTensor& tensor) { return reads(view_of(tensor)); }
inline Operand writes(const AnyTensor& tensor) { return writes(view_of(tensor)); }
inline Operand updates(const AnyTensor& tensor) { return updates(view_of(tensor)); }
inline Operand reads_if_defined(const AnyTensor& tensor) { return tensor.defined() ? reads(tensor) : Operand{}; }

/// A tensor with no history that shows `view`.
[[gnu::noinline]] inline AnyTensor alias(const View& view) { return AnyTensor(Ref<TensorCore>(new TensorCore(view))); }

/// A new row-major tensor with unset elements.
[[gnu::noinline]] inline AnyTensor allocate(const char* op, const ElementType& type, const Shape& sizes,
                                            Backend& backend) {
  Ref<TensorCore> core(new TensorCore);
  View& view = core->view;
  view.numel = count_elements(op, sizes);
  view.sizes = sizes;
  set_row_major_strides(sizes, view.strides);
  view.storage = Ref<Storage>(new Storage(type, view.numel, backend));
  return AnyTensor(std::move(core));
}

/// A new tensor with the strides of `layout`, gaps and all.
[[gnu::noinline]] inline AnyTensor allocate_strided(const char* op, const ElementType& type, Layout layout,
                                                    Backend& backend) {
  layout.offset = 0;
  return alias(make_view(op, Ref<Storage>(new Storage(type, extent(layout), backend)), layout));
}

/// A new tensor with the shape, device and order in memory of `model`.
[[gnu::noinline]] inline AnyTensor allocate_like(const char* op, const ElementType& type, const View& model) {
  AnyTensor result = model.contiguous ? allocate(op, type, model.sizes, model.backend())
                                      : allocate_strided(op, type, packed_like(model), model.backend());
  if (model.storage->reordering) inherit_nominal_layout(view_of(result), model);
  return result;
}

}  // namespace detail
}  // namespace gradwell
