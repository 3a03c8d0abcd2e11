#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "gradwell/base/object_cache.hpp"

namespace gradwell::detail {

/// A vector whose capacity is set once. Up to `inline_room` items need no allocation, and there is no growth code to
/// compile.
template <class T, std::size_t inline_room>
class BoundedList {
 public:
  BoundedList() {}  // NOLINT(modernize-use-equals-default): the union is left unset
  explicit BoundedList(std::size_t room) { reserve(room); }
  BoundedList(const BoundedList&) = delete;
  BoundedList& operator=(const BoundedList&) = delete;
  ~BoundedList() {
    std::destroy_n(items_, size_);
    if (room_ > inline_room) free_object(items_, room_ * item_bytes);
  }

  /// Sets the capacity. Call it at most once, before adding any item.
  void reserve(std::size_t room) {
    if (room <= inline_room) return;
    items_ = static_cast<T*>(allocate_object(room * item_bytes));
    room_ = room;
  }

  /// The caller must have reserved enough capacity: it is not checked.
  T& push_back(T item) {
    T* added = new (items_ + size_) T(std::move(item));
    ++size_;
    return *added;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] T* data() const { return items_; }
  [[nodiscard]] T* begin() const { return items_; }
  [[nodiscard]] T* end() const { return items_ + size_; }
  T& operator[](std::size_t index) const { return items_[index]; }

 private:
  static constexpr std::size_t item_bytes = CachedAllocator<T>::item_bytes;

  T* items_ = inline_items_;
  std::size_t size_ = 0;
  std::size_t room_ = inline_room;
  union {
    T inline_items_[inline_room];
  };
};

}  // namespace gradwell::detail
