// Makes `x[mask] = 0` and `x[mask] += 1` change x, as it does in Python, while `auto y = x[mask]; y += 1` does not.
//
// Indexing by a tensor gives an ordinary copy. Its argument, a Subscript, is a temporary, and so lives to the end of
// the caller's full expression. Until then the copy points to it, and an assigning operator that is given the unnamed
// copy writes the result back. Afterwards nothing links the copy to its source, or keeps the source alive.
#pragma once

#include <utility>

#include "gradwell/tensor/index_list.hpp"

namespace gradwell::detail {

/// Braces cannot be deduced as one, so `x[{}]` and `x[{true}]` do not become a row's number.
template <class Index>
concept RowNumber =
    std::convertible_to<Index, std::int64_t> && !std::same_as<Index, bool> && !std::floating_point<Index>;

class Subscript : public IndexList {
 public:
  using WriteBack = void (*)(const Subscript& subscript, const Handle& values);

  using IndexList::IndexList;
  Subscript(const Subscript&) = delete;
  Subscript& operator=(const Subscript&) = delete;
  ~Subscript() {
    if (copy_) copy_->subscript = nullptr;
  }

  /// Links `copy`, which holds `source[indices]`, to this subscript. `function` writes it back.
  void link(const Handle& copy, WriteBack function) {
    copy_ = Ref<TensorCore>::share(core_of(copy));
    copy_->subscript = this;
    write_back_ = function;
  }

  /// The Subscript if `unnamed` is the temporary that indexing has just returned, and otherwise null. That temporary
  /// and the Subscript are then the only two owners. A copy passed on to a function also has the parameter as an owner,
  /// so a temporary made from it there does not count.
  [[gnu::noinline]] static const Subscript* of(const Handle& unnamed) {
    const TensorCore& core = core_of(unnamed);
    return core.owners() == 2 ? core.subscript : nullptr;
  }

  /// Runs an assigning operator's `change` on an unnamed tensor, and writes it back if indexing has just made it.
  template <class Change>
  static void assign(const Handle& unnamed, const Change& change) {
    const Subscript* const subscript = of(unnamed);
    if (subscript != nullptr) view_of(unnamed).storage->is_copy_of_view = false;
    change();
    if (subscript != nullptr) subscript->write_back_(*subscript, unnamed);
  }

  static void refuse_lost_write(const char* op, const Handle& unnamed) {
    if (of(unnamed) == nullptr) return;
    fail({op, ": indexing by a tensor gives a copy, so this write would be lost: use x[indices] = values"});
  }

  Handle source;
  List<Handle> indices;

 private:
  Ref<TensorCore> copy_;
  WriteBack write_back_ = nullptr;
};

}  // namespace gradwell::detail
