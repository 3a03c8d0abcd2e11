// A storage has one element type, so where PyTorch gives a view of another type, as `real` does, we give a copy. This
// makes it throw wherever a program could tell the two apart.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail {

/// Belongs to the copy's storage. As a view would, it keeps the original's alive.
class ViewGuard final : public CopyGuard {
 public:
  ViewGuard(const char* op, Ref<Storage> original)
      : op_(op), original_(std::move(original)), version_(original_->version()) {}

  void check(std::int64_t elements) override {
    if (original_->version() != version_) {
      fail({op_, ": its result is a copy, and has missed a write to the input that PyTorch's view would show: ",
            "call it again after the write, or clone() the result before"});
    }
    original_->check_copies(elements);
  }
  void check_operand(const Launch& /*launch*/, const View& view, bool /*overwrites*/) override { check(view.numel); }

  void check_write(const char* op) override {
    if (original_->owners() > 1) {
      fail({op, ": the result of ", op_, " is a copy, where PyTorch gives a view, so its input would miss this write: ",
            "write to a clone(), or build the tensor with complex()"});
    }
    if (CopyGuard* const guard = original_->copy_guard.load()) guard->check_write(op);
  }

 private:
  const char* op_;
  Ref<Storage> original_;
  std::uint64_t version_;
};

/// `copy` is new. A compiled function's launches run later than they are counted, so there the two storages are tied
/// instead, and a write to either throws while the other is in use.
template <class T>
Tensor<T> in_place_of_view(const char* op, AnyTensor copy, const AnyTensor& original) {
  Storage& storage = *view_of(copy).storage;
  if (current_deferral != nullptr || current_tracer != nullptr) {
    storage.tie_to(*view_of(original).storage);
  } else {
    storage.reordering = {};  // only ExposedCopies may guard a reordered storage
    storage.copy_guard = new ViewGuard(op, view_of(original).storage);
  }
  return typed<T>(std::move(copy));
}

}  // namespace gradwell::detail
