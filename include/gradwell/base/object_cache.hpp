// Bookkeeping objects (tensor cores, tape nodes, short lists) are recycled through per-thread free lists,
// so a step in its steady state never calls malloc.
#pragma once

#include <bit>
#include <cstddef>
#include <memory>
#include <new>
#include <vector>

#include "gradwell/base/thread_state.hpp"

namespace gradwell::detail {

/// The size class of an object. Classes are multiples of 64 bytes up to 1 KiB, then powers of two.
constexpr std::size_t object_class(std::size_t bytes) {
  return bytes <= 1024 ? (bytes + 63) / 64 : static_cast<std::size_t>(std::bit_width(bytes - 1)) + 6;
}

constexpr std::size_t object_class_bytes(std::size_t size_class) {
  return size_class <= 16 ? size_class * 64 : std::size_t{1} << (size_class - 6);
}

[[gnu::cold]] inline void* allocate_new_object(std::size_t bytes) {
  guard_thread_state();
  void* object = ::operator new(bytes, std::nothrow);
  if (object == nullptr) fail_host_allocation(bytes);
  if (object_class(bytes) < ThreadState::size_classes && bytes <= this_thread.cache_growth) {
    this_thread.cache_growth -= bytes;
    this_thread.cache_room += bytes;
  }
  return object;
}

GRADWELL_FUNCTION void* allocate_object(std::size_t bytes) {
  const std::size_t size_class = object_class(bytes);
  if (size_class >= ThreadState::size_classes) return allocate_new_object(bytes);
  FreeObject* object = this_thread.free_objects[size_class];
  if (object == nullptr) return allocate_new_object(object_class_bytes(size_class));
  this_thread.free_objects[size_class] = object->next;
  this_thread.cache_room += object_class_bytes(size_class);
  return object;
}

GRADWELL_FUNCTION void free_object(void* object, std::size_t bytes) noexcept {
  const std::size_t size_class = object_class(bytes);
  if (size_class >= ThreadState::size_classes || object_class_bytes(size_class) > this_thread.cache_room) {
    ::operator delete(object);
    return;
  }
  this_thread.cache_room -= object_class_bytes(size_class);
  this_thread.free_objects[size_class] = new (object) FreeObject{this_thread.free_objects[size_class]};
}

inline void empty_object_cache() {
  for (std::size_t size_class = 0; size_class < ThreadState::size_classes; ++size_class) {
    for (const FreeObject* object = this_thread.free_objects[size_class]; object != nullptr; object = object->next) {
      this_thread.cache_room += object_class_bytes(size_class);
    }
  }
  free_cached_objects();
}

/// A base class whose `new` and `delete` use the per-thread free lists.
struct Cached {
  static void* operator new(std::size_t bytes) { return allocate_object(bytes); }  // NOLINT(misc-new-delete-overloads)
  static void operator delete(void* object, std::size_t bytes) noexcept { free_object(object, bytes); }
};

template <class T>
struct CachedAllocator {
  using value_type = T;
  static constexpr std::size_t item_bytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  CachedAllocator() = default;
  template <class U>
  CachedAllocator(const CachedAllocator<U>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_object(count * item_bytes)); }
  void deallocate(T* items, std::size_t count) noexcept { free_object(items, count * item_bytes); }
  bool operator==(const CachedAllocator&) const = default;
};

template <class T>
using List = std::vector<T, CachedAllocator<T>>;

template <class T, class... Arguments>
std::shared_ptr<T> make_cached(Arguments&&... arguments) {
  return std::allocate_shared<T>(CachedAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace gradwell::detail
