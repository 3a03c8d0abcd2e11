// `y.contiguous().data()` points into a copy if `y` is channels-last only here, while in PyTorch it points into `y`.
// So `y` keeps that copy alive, and a write through the pointer, which `y` would miss, is an error when `y` is next
// used.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <string_view>

#include "gradwell/runtime/storage.hpp"

namespace gradwell::detail {

class ExposedCopies final : public CopyGuard {
 public:
  /// `copy` is tied, and is about to hand out its pointer.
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

  /// A check reads the whole copy. So that a loop over single elements stays linear, small uses share one check.
  void check(std::int64_t elements) override {
    const std::lock_guard lock(mutex_);
    elements_until_check_ -= std::max<std::int64_t>(elements, 1 << 14);
    if (elements_until_check_ <= 0) check_all();
  }

 private:
  struct Copy {
    explicit Copy(Storage& given) : storage(Ref<Storage>::share(given)) { ++storage->watchers; }  // so it is not in use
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

  /// Lets go of the earlier copies that no tensor holds.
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
