// Tensor data, and views of it. Neither knows of gradients.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "gradwell/base/dtype.hpp"
#include "gradwell/base/layout.hpp"
#include "gradwell/runtime/backend.hpp"
#include "gradwell/runtime/tracing.hpp"

namespace gradwell::detail {

/// What storage needs to know of its elements.
struct ElementType {
  DType dtype;
  std::int64_t bytes;
};

/// Keeps memory alive that is not the pool's, such as a mapped file or another library's tensor.
class MemoryOwner : public Counted {
 public:
  virtual ~MemoryOwner() = default;
  static void destroy(MemoryOwner* owner) noexcept { delete owner; }
};

/// Marks a storage whose elements lie in another order than PyTorch's would. See nominal_layout.hpp.
struct Reordering : Counted {
  Layout actual;
  Shape nominal_strides;

  static void destroy(Reordering* reordering) noexcept { delete reordering; }
};

/// Watches the tied copies of a storage whose data pointers the user holds. See exposed_copies.hpp.
class CopyGuard {
 public:
  virtual ~CopyGuard() = default;
  /// Throws if one of the copies has been written. `elements` is how many of the original's are about to be used.
  virtual void check(std::int64_t elements) = 0;
};

/// Guards the lists of tied storages. See `Storage::tie_to`.
GRADWELL_SHARED inline constinit SpinLock ties_lock;

class Storage : public Counted {
 public:
  Storage(const ElementType& type, std::int64_t count, Backend& backend)
      : type_(type),
        backend_(backend),
        block_(count == 0 ? nullptr : backend.pool().allocate(bytes_of(count, type.bytes))),
        data_(count == 0 ? nullptr : block_->address),
        count_(count) {
    if (current_tracer != nullptr) current_tracer->note_made(*this);
  }

  /// Borrows the user's memory.
  Storage(const ElementType& type, std::int64_t count, Backend& backend, void* borrowed)
      : type_(type), backend_(backend), data_(static_cast<std::byte*>(borrowed)), count_(count) {}

  /// Repoints a compiled plan's placeholder, which borrows different memory at each replay.
  void point_at(std::byte* borrowed) { data_ = borrowed; }

  void keep_alive(Ref<MemoryOwner> owner) { owner_ = std::move(owner); }

  static void destroy(Storage* storage) noexcept {
    if (current_tracer != nullptr) current_tracer->note_freed(*storage);
    storage->untie();
    storage->forget_copies();
    if (storage->block_ != nullptr) storage->backend_.pool().free(storage->block_);
    delete storage;
  }

  [[nodiscard]] const ElementType& type() const { return type_; }
  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] bool is_borrowed() const { return block_ == nullptr && data_ != nullptr; }

  /// Counts writes, so that the tape can tell when a saved tensor has changed.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void note_write() { version_.store(version() + 1, std::memory_order_relaxed); }

  /// Whether the user may hold a raw pointer to it, and so can write it without changing its version.
  [[nodiscard]] bool is_exposed() const { return is_borrowed() || is_exposed_.load(std::memory_order_relaxed); }
  void expose() {
    if (is_exposed()) return;
    is_exposed_.store(true, std::memory_order_relaxed);
    note_replaced();
  }

  /// Invalidates the compiled plans that use it, because a handle that referred to it may now refer to other data.
  void note_replaced() {
    if (watchers.load(std::memory_order_relaxed) > 0) ++replacements;
  }

  /// Ties this new storage to `original`: marks it as a copy made where PyTorch would give a view. A write to either
  /// would not reach the other, so it throws while both are in use. A tie keeps neither alive.
  [[gnu::cold]] void tie_to(Storage& original) {
    const std::lock_guard lock(ties_lock);
    previous_tied_ = &original;
    next_tied_ = std::exchange(original.next_tied_, this);
    next_tied_->previous_tied_ = this;
    was_tied_ = original.was_tied_ = true;
  }
  void untie() {
    if (was_tied_.load(std::memory_order_relaxed)) leave_ties();
  }
  /// The reordered storage that this one is a copy of, or null. The caller holds `ties_lock`.
  [[gnu::cold]] [[nodiscard]] Storage* tied_original() {
    for (Storage* other = next_tied_; other != this; other = other->next_tied_) {
      if (other->reordering && !other->is_borrowed()) return other;
    }
    return nullptr;
  }
  void forget_copies() {
    if (CopyGuard* const guard = copy_guard.load(std::memory_order_acquire)) [[unlikely]] {
      copy_guard = nullptr;
      delete guard;
    }
  }
  /// Throws if a tied copy was written through its raw pointer. Call it before reading or writing that many elements.
  void check_copies(std::int64_t elements) const {
    if (CopyGuard* const guard = copy_guard.load(std::memory_order_acquire)) [[unlikely]]
      guard->check(elements);
  }
  /// Whether it is tied to a storage that is still in use, and that would miss a write to this one.
  [[nodiscard]] bool is_tied() const { return was_tied_.load(std::memory_order_relaxed) && has_live_tie(); }

  Ref<Reordering> reordering;                   ///< set only while the storage is new
  std::atomic<CopyGuard*> copy_guard{nullptr};  ///< owned
  std::atomic<int> watchers{0};                 ///< references held by compiled plans and ExposedCopies
  ChangeCount replacements{0};
  std::uint32_t made_in = 0;      ///< the number of the trace that created it, or 0
  std::uint32_t recorded_as = 0;  ///< its buffer's index in that trace
  bool is_copy_of_view = false;   ///< that trace made it as a copy where eager mode gives a view

 private:
  [[gnu::cold, gnu::noinline]] void leave_ties() {
    const std::lock_guard lock(ties_lock);
    previous_tied_->next_tied_ = next_tied_;
    next_tied_->previous_tied_ = previous_tied_;
    previous_tied_ = next_tied_ = this;
    was_tied_ = false;
  }

  [[gnu::cold, gnu::noinline]] [[nodiscard]] bool has_live_tie() const {
    const std::lock_guard lock(ties_lock);
    for (const Storage* other = next_tied_; other != this; other = other->next_tied_) {
      if (other->owners() > other->watchers.load(std::memory_order_relaxed)) return true;
    }
    return false;
  }

  const ElementType& type_;
  Backend& backend_;
  Block* block_ = nullptr;
  std::byte* data_;
  std::int64_t count_;
  std::atomic<std::uint64_t> version_{0};
  Ref<MemoryOwner> owner_;
  Storage* previous_tied_ = this;  // a circular list
  Storage* next_tied_ = this;
  std::atomic<bool> was_tied_{false};
  std::atomic<bool> is_exposed_{false};
};

struct View : Layout {
  Ref<Storage> storage;
  std::int64_t numel = 0;
  bool contiguous = true;

  [[nodiscard]] const ElementType& type() const { return storage->type(); }
  [[nodiscard]] Backend& backend() const { return storage->backend(); }
  [[nodiscard]] std::byte* address() const {
    return numel == 0 ? nullptr : storage->data() + offset * storage->type().bytes;
  }
  template <class T>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(address());
  }
};

GRADWELL_FUNCTION View make_view(const char* op, const Ref<Storage>& storage, const Layout& layout) {
  const std::int64_t numel = count_elements(op, layout.sizes);
  return {layout, storage, numel, is_row_major(layout)};
}

/// Host code is about to read or write the values.
inline void note_host_access(const View& view) {
  view.storage->check_copies(view.numel);
  if (current_tracer != nullptr) current_tracer->note_host_access(*view.storage);
}

/// Whether the two views' address ranges overlap. It compares addresses and not storages, because two storages may
/// borrow the same buffer.
inline bool may_share_memory(const View& left, const View& right) {
  const auto begin = [](const View& view) { return reinterpret_cast<std::uintptr_t>(view.address()); };
  const auto end = [&](const View& view) {
    return begin(view) + static_cast<std::uintptr_t>((view.contiguous ? view.numel : extent(view)) * view.type().bytes);
  };
  return begin(left) < end(right) && begin(right) < end(left);
}

}  // namespace gradwell::detail
