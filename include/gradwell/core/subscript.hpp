// Makes `x[mask] += 1` change x, as it does in Python, while `auto y = x[mask]; y += 1` does not.
//
// Indexing by a tensor gives an ordinary copy. Its argument, a Subscript, is a temporary, and so lives to the end of
// the caller's full expression. Until then the copy points to it, and an assigning operator that is given the unnamed
// copy writes the result back. Afterwards nothing links the copy to its source, or keeps the source alive.
#pragma once

#include <utility>

#include "gradwell/core/any_tensor.hpp"

namespace gradwell::detail {

class Subscript {
 public:
  using WriteBack = void (*)(const Subscript& subscript, const AnyTensor& values);

  Subscript() = default;
  template <class Index>
  Subscript(const Tensor<Index>& places) : indices(1, places) {}
  Subscript(const Subscript&) = delete;
  Subscript& operator=(const Subscript&) = delete;
  ~Subscript() {
    if (copy_) copy_->subscript = nullptr;
  }

  /// `copy` holds `source[indices]`.
  void link(const AnyTensor& copy, WriteBack function) {
    copy_ = Ref<TensorCore>::share(core_of(copy));
    copy_->subscript = this;
    write_back_ = function;
  }

  /// After an assigning operator has changed an unnamed tensor.
  [[gnu::noinline]] static void finish_assignment(const char* op, const AnyTensor& unnamed) {
    const Subscript* const subscript = core_of(unnamed).subscript;
    refuse_lost_write(op, subscript != nullptr ? subscript->source : unnamed);
    if (subscript != nullptr) subscript->write_back_(*subscript, unnamed);
  }

  /// Throws if an unnamed tensor is, or is a view of, the copy that indexing has just made.
  [[gnu::noinline]] static void refuse_lost_write(const char* op, const AnyTensor& unnamed) {
    const TensorCore& core = core_of(unnamed);
    if (core.subscript == nullptr && (!core.base || core.base->subscript == nullptr)) return;
    fail({op, ": indexing by a tensor gives a copy, so this write would be lost: use x.index_put_({indices}, values)"});
  }

  AnyTensor source;
  List<AnyTensor> indices;

 private:
  Ref<TensorCore> copy_;
  WriteBack write_back_ = nullptr;
};

}  // namespace gradwell::detail
