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
  /// Returns true if that was the last reference. A sole owner cannot race with anyone, so it skips the atomic write.
  bool drop_owner() { return owners() == 1 || owners_.fetch_sub(1, std::memory_order_acq_rel) == 1; }

 private:
  std::atomic<std::int64_t> owners_{1};
};

/// A reference-counting pointer to a `Counted` object. The last reference calls `T::destroy`.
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
  // Not inlined: references are destroyed in so many places that it would slow every build.
  [[gnu::noinline]] static void release(T* object) noexcept {
    if (object->drop_owner()) T::destroy(object);
  }

  T* object_ = nullptr;
};

class GraphObject;

/// The head of this thread's queue of objects to free.
GRADWELL_SHARED inline constinit thread_local GraphObject* graph_to_free = nullptr;

/// A base for objects that own one another in long chains, such as autograd nodes. Destroying one queues those it owned
/// instead of recursing, so a long chain cannot overflow the stack.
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
