// Tensor data, and views of it. Neither knows of gradients.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>

#include "gradwell/base/dtype.hpp"
#include "gradwell/base/layout.hpp"
#include "gradwell/runtime/backend.hpp"
#include "gradwell/runtime/deferral.hpp"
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

struct Launch;
struct View;

/// Checks each use of a storage: one with tied copies whose data pointers the user holds (exposed_copies.hpp), one that
/// has no values yet (nn/unset_values.hpp), or a copy in place of a complex view (ops/complex/view_guard.hpp).
class CopyGuard {
 public:
  virtual ~CopyGuard() = default;
  /// Throws if one of the copies has been written. `elements` is how many of the original's are about to be used.
  virtual void check(std::int64_t elements) = 0;
  /// The same for an operand of a launch, which may overwrite `view` without reading it.
  virtual void check_operand(const Launch& launch, const View& view, bool overwrites) = 0;
  /// Throws if `op` may not write the guarded storage.
  virtual void check_write(const char* /*op*/) {}
};

/// Guards the lists of tied storages. See `Storage::tie_to`.
GRADWELL_SHARED inline constinit SpinLock ties_lock;

GRADWELL_SHARED inline constinit std::atomic<std::uint64_t> storages_numbered{0};

/// What the user can do to a storage through a raw pointer, unseen by the library.
enum class Exposure : std::uint8_t { none, readable, writable };

class Storage : public Counted {
 public:
  Storage(const ElementType& type, std::int64_t count, Backend& backend)
      : type_(type), backend_(backend), count_(count) {
    if (count > 0) current_deferral == nullptr ? take(backend.pool().allocate(bytes())) : defer();
    if (current_tracer != nullptr) current_tracer->note_made(*this);
  }

  /// Borrows the user's memory.
  Storage(const ElementType& type, std::int64_t count, Backend& backend, void* borrowed)
      : type_(type), backend_(backend), data_(static_cast<std::byte*>(borrowed)), count_(count), borrows_(true) {}

  /// Gives memory from its back end's pool to a storage that a Deferral adopted.
  void take(Block* block) {
    block_ = block;
    data_ = block->address;
  }

  /// Repoints a compiled plan's placeholder, which borrows different memory at each replay.
  void point_at(std::byte* borrowed) { data_ = borrowed; }

  void keep_alive(Ref<MemoryOwner> owner) { owner_ = std::move(owner); }

  static void destroy(Storage* storage) noexcept {
    if (current_tracer != nullptr) current_tracer->note_freed(*storage);
    if (storage->is_awaited()) storage->leave_deferral();
    storage->untie();
    storage->forget_copies();
    if (storage->block_ != nullptr) storage->backend_.pool().free(storage->block_);
    delete storage;
  }

  [[nodiscard]] const ElementType& type() const { return type_; }
  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_of(count_, type_.bytes); }
  [[nodiscard]] bool is_borrowed() const { return borrows_ && data_ != nullptr; }

  /// The memory, after any deferred launch that writes it has run.
  [[nodiscard]] std::byte* data() const {
    settle(false);
    return data_;
  }
  /// The memory as it is, for the Deferral itself.
  [[nodiscard]] std::byte* unsettled_data() const { return data_; }

  /// Runs the deferred launches that write it, and with `before_write` also those that read it.
  /// @throws Error if they fail, or have failed and left it without values.
  void settle(bool before_write) const {
    if (is_unsettled(before_write)) [[unlikely]]
      const_cast<Storage*>(this)->run_deferred_uses(before_write);
  }
  /// The same, for the launches that other threads have deferred.
  [[gnu::cold]] GRADWELL_MEMBER void settle_elsewhere(bool before_write) {
    Deferral::for_each_other([&](Deferral& other) { other.settle(*this, before_write); });
    if (awaits.load() == this)
      fail({"the tensor has no values: an op before it failed, in the compiled function that was to compute it. ",
            "Replace the tensor or, if it is a gradient, call zero_grad()"});
  }

  /// Counts writes, so that the tape can tell when a saved tensor has changed.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void note_write() { version_.store(version() + 1, std::memory_order_relaxed); }

  /// Whether the user may hold a raw pointer to it, and so can write it without changing its version.
  [[nodiscard]] bool is_exposed() const { return is_borrowed() || exposure() == Exposure::writable; }
  [[nodiscard]] Exposure exposure() const { return exposure_.load(std::memory_order_relaxed); }
  void expose(Exposure how) {
    if (exposure() >= how) return;
    if (how == Exposure::writable && !is_borrowed()) note_replaced();
    exposure_.store(how, std::memory_order_relaxed);
  }

  /// A number that no other storage ever has, unlike its address.
  [[nodiscard]] std::uint64_t serial() {
    if (std::uint64_t unset = 0; serial_.load(std::memory_order_relaxed) == unset)
      serial_.compare_exchange_strong(unset, ++storages_numbered);
    return serial_.load(std::memory_order_relaxed);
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
  Ref<MemoryOwner> weight_copies;               ///< see ops/matmul/weight_copies.hpp
  std::atomic<CopyGuard*> copy_guard{nullptr};  ///< owned
  std::atomic<int> watchers{0};                 ///< references held by compiled plans and ExposedCopies
  ChangeCount replacements{0};
  std::uint32_t made_in = 0;       ///< the number of the trace that created it, or 0
  std::uint32_t recorded_as = 0;   ///< its buffer's index in that trace, or in the Deferral that adopted it
  bool is_copy_of_view = false;    ///< that trace made it as a copy where eager mode gives a view
  bool needs_every_write = false;  ///< if a plan fails before one, it is left without values, as a new storage would be
  /// The Deferral that has yet to write it, or the storage itself if that failed before it had values.
  std::atomic<const void*> awaits{nullptr};
  std::atomic<int> deferred_uses{0};  ///< how many Deferrals hold it as an operand from outside

 private:
  [[nodiscard]] bool is_awaited() const { return awaits.load(std::memory_order_acquire) != nullptr; }
  [[nodiscard]] bool is_unsettled(bool before_write) const {
    return is_awaited() || (before_write && deferred_uses.load(std::memory_order_acquire) > 0);
  }

  void defer() {
    (void)bytes();  // throws for an impossible size
    current_deferral->adopt(*this);
  }

  [[gnu::cold]] GRADWELL_MEMBER void run_deferred_uses(bool before_write) {
    if (current_deferral != nullptr) current_deferral->settle(*this, before_write);
    if (is_unsettled(before_write)) settle_elsewhere(before_write);
  }

  GRADWELL_MEMBER void leave_deferral() noexcept {
    if (awaits.load(std::memory_order_relaxed) == this) return;
    if (current_deferral != nullptr) current_deferral->forget(*this);
    if (is_awaited()) Deferral::for_each_other([&](Deferral& other) { other.forget(*this); });
  }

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
      if (other->owners() > other->watchers.load(std::memory_order_relaxed) + other->deferred_uses.load()) return true;
    }
    return false;
  }

  const ElementType& type_;
  Backend& backend_;
  Block* block_ = nullptr;
  std::byte* data_ = nullptr;
  std::int64_t count_;
  std::atomic<std::uint64_t> version_{0};
  std::atomic<std::uint64_t> serial_{0};
  Ref<MemoryOwner> owner_;
  Storage* previous_tied_ = this;  // a circular list
  Storage* next_tied_ = this;
  std::atomic<bool> was_tied_{false};
  std::atomic<Exposure> exposure_{Exposure::none};
  bool borrows_ = false;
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

/// Where two views start, in bytes from a common origin; or nothing if their memory is apart. Two storages may borrow
/// the same buffer. Otherwise this needs no address, which would make deferred launches run.
inline std::optional<std::pair<std::uintptr_t, std::uintptr_t>> starts_of(const View& left, const View& right) {
  const bool is_one = left.storage.get() == right.storage.get();
  if (!is_one && !left.storage->is_borrowed() && !right.storage->is_borrowed()) return std::nullopt;
  const auto start = [&](const View& view) {
    return is_one ? static_cast<std::uintptr_t>(view.offset * view.type().bytes)
                  : reinterpret_cast<std::uintptr_t>(view.address());
  };
  return std::pair(start(left), start(right));
}

/// Whether the two views' address ranges overlap.
inline bool may_share_memory(const View& left, const View& right) {
  const auto bytes = [](const View& view) {
    return static_cast<std::uintptr_t>((view.contiguous ? view.numel : extent(view)) * view.type().bytes);
  };
  const auto starts = starts_of(left, right);
  return starts && left.numel > 0 && right.numel > 0 && starts->first < starts->second + bytes(right) &&
         starts->second < starts->first + bytes(left);
}

/// Whether the two views name the same elements, in the same order.
inline bool shows_same_elements(const View& left, const View& right) {
  const auto starts = starts_of(left, right);
  return starts && starts->first == starts->second && same_steps(left, right);
}

}  // namespace gradwell::detail
