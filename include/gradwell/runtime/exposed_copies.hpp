// Detects writes that are lost because of a memory layout that differs from PyTorch's.
//
// If `y` is channels-last here but row-major in PyTorch, `y.contiguous().data()` points into a copy, while in PyTorch
// it points into `y`. A write through that pointer would not reach `y`. So `y` keeps the copy alive with a hash of its
// contents, and throws at a later use if the hash has changed.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <string_view>

#include "gradwell/runtime/storage.hpp"

namespace gradwell::detail {

class ExposedCopies final : public CopyGuard {
 public:
  /// Starts watching a tied copy (see `Storage::tie_to`) whose pointer is about to be given to the user.
  [[gnu::cold]] GRADWELL_MEMBER static void watch(Storage& copy) {
    ExposedCopies* guard = nullptr;
    {
      const std::lock_guard lock(ties_lock);
      Storage* const original = copy.tied_original();
      if (original == nullptr) return;
      if (original->copy_guard == nullptr) original->copy_guard = new ExposedCopies;
      guard = static_cast<ExposedCopies*>(original->copy_guard.load());
    }
    guard->add(copy);
  }

  /// Hashing reads the whole copy, so it is amortized over small uses: a loop over single elements stays linear.
  void check(std::int64_t elements) override {
    const std::lock_guard lock(mutex_);
    elements_until_check_ -= std::max<std::int64_t>(elements, 1 << 14);
    if (elements_until_check_ <= 0) check_all();
  }
  void check_operand(const Launch& /*launch*/, const View& view, bool /*overwrites*/) override { check(view.numel); }

 private:
  struct Copy {
    // A watcher's reference does not count as a use of the storage.
    explicit Copy(Storage& given) : storage(Ref<Storage>::share(given)) { ++storage->watchers; }
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;
    ~Copy() { --storage->watchers; }

    [[nodiscard]] std::size_t present_hash() const {
      const auto bytes = static_cast<std::size_t>(storage->count() * storage->type().bytes);
      return std::hash<std::string_view>{}({reinterpret_cast<const char*>(storage->data()), bytes});
    }

    Ref<Storage> storage;
    std::size_t hash = present_hash();
  };

  /// Also releases the earlier copies that no tensor refers to any more.
  void add(Storage& storage) {
    const std::lock_guard lock(mutex_);
    for (const Copy& copy : copies_) {
      if (copy.storage.get() == &storage) return;
    }
    check_all();
    copies_.remove_if([](const Copy& copy) { return copy.storage->owners() <= copy.storage->watchers; });
    copies_.emplace_back(storage);
    elements_until_check_ = 0;
  }

  void check_all() {
    for (const Copy& copy : copies_) {
      if (copy.present_hash() != copy.hash) {
        fail(
            {"data: a write through the pointer of a contiguous or reshaped tensor did not reach the original, which "
             "is now used. PyTorch shares their memory, but here it was copied from channels-last order: first replace "
             "the original, as in y = y.contiguous(), or write to a clone()"});
      }
      elements_until_check_ = copy.storage->count();
    }
  }

  std::mutex mutex_;
  std::list<Copy> copies_;
  std::int64_t elements_until_check_ = 0;
};

}  // namespace gradwell::detail
