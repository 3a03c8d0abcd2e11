// Intrusive reference counting.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "gradwell/base/object_cache.hpp"

namespace gradwell::detail {

class Counted : public Cached {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  [[nodiscard]] std::int64_t owners() const { return owners_.load(std::memory_order_acquire); }
  void add_owner() { owners_.fetch_add(1, std::memory_order_relaxed); }
  /// True when that was the last owner. A sole owner has nobody to race with, so it skips the atomic write.
  bool drop_owner() { return owners() == 1 || owners_.fetch_sub(1, std::memory_order_acq_rel) == 1; }

 private:
  std::atomic<std::int64_t> owners_{1};
};

/// Shares a `Counted` object, which `T::destroy` frees.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* fresh) : object_(fresh) {}
  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) object_->add_owner();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) release(object_);
  }

  static Ref share(T& object) {
    object.add_owner();
    return Ref(&object);
  }

  [[nodiscard]] T* get() const { return object_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  // Out of line: handles end in so many places that inlining this would slow every build.
  [[gnu::noinline]] static void release(T* object) noexcept {
    if (object->drop_owner()) T::destroy(object);
  }

  T* object_ = nullptr;
};

class GraphObject;

/// The head of this thread's queue of objects to free.
GRADWELL_SHARED inline constinit thread_local GraphObject* graph_to_free = nullptr;

/// A link in a chain of any length. Freeing one queues those it owned, so the stack does not grow with the chain.
class GraphObject : public Counted {
 public:
  virtual ~GraphObject() = default;

  static void destroy(GraphObject* object) noexcept {
    object->next_to_free_ = std::exchange(graph_to_free, object);
    if (std::exchange(this_thread.freeing_graph, true)) return;
    while (GraphObject* next = graph_to_free) {
      graph_to_free = next->next_to_free_;
      delete next;
    }
    this_thread.freeing_graph = false;
  }

 private:
  GraphObject* next_to_free_ = nullptr;
};

}  // namespace gradwell::detail
