// The base of every Tensor: a shared handle, and the accessors that need no op.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/tensor/tensor_core.hpp"

namespace gradwell::detail {

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_undefined() {
  fail({"the tensor is undefined: it was never assigned, was moved from, or is a grad() that is not set: ",
        "only leaves that require grad get one, from backward"});
}

/// Marks a conversion to a Tensor whose element type is already known to be right.
struct Unchecked {};

struct HandleAccess;

// Handle has its own namespace, or argument-dependent lookup would search all of `detail` in every call with a tensor.
namespace handle {

class Handle {
 public:
  Handle() = default;
  explicit Handle(Ref<TensorCore> core) : core_(std::move(core)) {}
  Handle(Handle&& other, Unchecked /*tag*/) noexcept : Handle(std::move(other)) {}
  // A compiled function may have captured this handle, so its plans must learn when it is given another tensor.
  [[gnu::noinline]] Handle(const Handle& other) : core_(other.used_core()) {}
  Handle(Handle&&) noexcept = default;
  [[gnu::noinline]] ~Handle() = default;
  Handle& operator=(const Handle& other) & { return *this = Handle(other); }
  [[gnu::noinline]] Handle& operator=(Handle&& other) & noexcept {
    if (used_core().get() != other.core_.get()) revision_.advance();
    core_ = std::move(other.core_);
    if (this != &other) other.revision_.end();
    return *this;
  }

  /// False for a handle that was default-constructed or moved from. Nearly every other call on it then throws.
  [[nodiscard]] bool defined() const { return static_cast<bool>(used_core()); }
  /// Whether both handles refer to the same tensor. Two views of the same data are different tensors.
  [[nodiscard]] bool is_same(const Handle& other) const { return used_core().get() == other.used_core().get(); }

  /// The element type.
  [[nodiscard]] DType dtype() const { return data_view().type().dtype; }
  /// The device that holds the elements.
  [[nodiscard]] Device device() const { return data_view().backend().device(); }
  /// The size of each dimension.
  [[nodiscard]] Shape shape() const { return data_view().sizes; }
  /// The same as `shape()`.
  [[nodiscard]] Shape size() const { return shape(); }
  /// For each dimension, how many elements apart its neighbours lie in memory.
  [[nodiscard]] Shape strides() const { return data_view().strides; }
  /// The number of dimensions.
  [[nodiscard]] std::int64_t ndim() const { return data_view().ndim(); }
  /// The same as `ndim()`.
  [[nodiscard]] std::int64_t dim() const { return ndim(); }
  /// The number of elements.
  [[nodiscard]] std::int64_t numel() const { return data_view().numel; }
  /// The size of one dimension. A negative `dim` counts from the end.
  /// @throws Error if `dim` is out of range.
  [[nodiscard]] std::int64_t size(std::int64_t dim) const { return data_view().sizes[checked_dim("size", dim)]; }
  /// The stride of one dimension, in elements.
  /// @throws Error if `dim` is out of range.
  [[nodiscard]] std::int64_t stride(std::int64_t dim) const { return data_view().strides[checked_dim("stride", dim)]; }
  /// The bytes of one element.
  [[nodiscard]] std::int64_t element_size() const { return data_view().type().bytes; }
  /// Whether the elements lie in row-major order, with no gaps.
  [[nodiscard]] bool is_contiguous() const { return data_view().contiguous; }
  /// Whether it holds float, double or a half type.
  [[nodiscard]] bool is_floating_point() const { return is_floating(dtype()); }
  /// Whether it holds a std::complex type.
  [[nodiscard]] bool is_complex() const { return detail::is_complex(dtype()); }

  /// Whether gradients flow to it: it is a leaf that requires grad, or was computed from one with grad mode on.
  [[nodiscard]] bool requires_grad() const { return core().requires_grad(); }
  /// Whether it is a leaf of the autograd graph: false only for the recorded result of an op.
  [[nodiscard]] bool is_leaf() const { return core().is_trainable_leaf || !requires_grad(); }

 private:
  friend struct detail::HandleAccess;

  [[nodiscard]] const Ref<TensorCore>& used_core() const {
    depend_on(revision_);
    return core_;
  }
  [[gnu::noinline]] [[nodiscard]] TensorCore& core() const {
    if (!used_core()) fail_undefined();
    return *core_;
  }
  [[nodiscard]] const View& data_view() const { return core().view; }

  [[nodiscard]] int checked_dim(const char* op, std::int64_t dim) const {
    if (ndim() == 0) fail({op, ": a 0-d tensor has no dimension ", dim});
    return wrap_dim(op, dim, data_view().sizes);
  }

  Ref<TensorCore> core_;
  Revision revision_;
};

}  // namespace handle

using handle::Handle;

struct HandleAccess {
  static TensorCore* if_defined(const Handle& tensor) { return tensor.used_core().get(); }
  static TensorCore& core(const Handle& tensor) { return tensor.core(); }
};

inline TensorCore* core_if_defined(const Handle& tensor) { return HandleAccess::if_defined(tensor); }
inline TensorCore& core_of(const Handle& tensor) { return HandleAccess::core(tensor); }
inline const View& view_of(const Handle& tensor) { return core_of(tensor).view; }
inline const Shape& sizes_of(const Handle& tensor) { return view_of(tensor).sizes; }

inline Operand reads(const Handle& tensor) { return reads(view_of(tensor)); }
inline Operand writes(const Handle& tensor) { return writes(view_of(tensor)); }
inline Operand updates(const Handle& tensor) { return updates(view_of(tensor)); }
inline Operand reads_if_defined(const Handle& tensor) { return tensor.defined() ? reads(tensor) : Operand{}; }
inline Operand writes_if_defined(const Handle& tensor) { return tensor.defined() ? writes(tensor) : Operand{}; }

}  // namespace gradwell::detail
