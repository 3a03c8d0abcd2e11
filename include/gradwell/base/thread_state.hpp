// The modes and the caches that the library keeps for each thread.
//
// The state has no destructor, so reaching it costs one load and it stays usable while static objects are
// destroyed. A separate guard frees its memory when the thread ends.
#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "gradwell/base/error.hpp"
#include "gradwell/base/host_memory.hpp"

namespace gradwell::detail {

struct FreeObject {
  FreeObject* next;
};

struct ThreadState {
  static constexpr std::size_t size_classes = 32;

  bool grad_enabled = true;
  bool freeing_graph = false;
  bool guarded = false;
  bool works_alone = false;    // its kernels run serially, and do not use the thread pool
  bool in_checkpoint = false;  // inside a function that `checkpoint` will recompute in backward
  bool is_serving = false;     // a Batcher's model is running, so every module is in eval mode
  unsigned pool_shard = 0;     // 0 until the thread first allocates
  // The op whose derivative is running, "" between the derivatives of a backward pass, and null outside a pass.
  const char* derivative_of = nullptr;
  std::size_t cache_room = 0;    // how many more bytes `free_objects` may hold
  std::size_t cache_growth = 0;  // how much this thread's own allocations may still add to `cache_room`
  std::array<FreeObject*, size_classes> free_objects{};
  std::byte* scratch = nullptr;
  std::size_t scratch_bytes = 0;
  // A ring of the latest leaves that got a gradient but have no optimizer. One that another thread frees stays.
  std::array<const void*, 16> leaves_without_optimizer{};
  std::size_t leaves_noted = 0;
};

GRADWELL_SHARED inline constinit thread_local ThreadState this_thread;

/// Sets a variable, and restores its previous value at the end of the scope.
template <class T>
class Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value) : variable_(variable), previous_(std::exchange(variable, value)) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

inline void free_cached_objects() {
  for (FreeObject*& list : this_thread.free_objects) {
    while (FreeObject* object = list) {
      list = object->next;
      ::operator delete(object);
    }
  }
}

inline void free_scratch() {
  free_host(this_thread.scratch, this_thread.scratch_bytes);
  this_thread.scratch = nullptr;
  this_thread.scratch_bytes = 0;
}

/// If it `is_needed`, gives a scope scratch memory of its own: a kernel that it interrupts may be using the thread's.
class OwnScratch {
 public:
  explicit OwnScratch(bool is_needed) : is_needed_(is_needed) { swap(); }
  OwnScratch(const OwnScratch&) = delete;
  OwnScratch& operator=(const OwnScratch&) = delete;
  ~OwnScratch() {
    if (is_needed_) free_scratch();
    swap();
  }

 private:
  void swap() {
    if (!is_needed_) return;
    std::swap(memory_, this_thread.scratch);
    std::swap(bytes_, this_thread.scratch_bytes);
  }

  bool is_needed_;
  std::byte* memory_ = nullptr;
  std::size_t bytes_ = 0;
};

/// Enables this thread's caches, and arranges to free them when the thread exits.
inline void guard_thread_state() {
  struct Guard {
    ~Guard() {
      this_thread.cache_room = this_thread.cache_growth = 0;
      free_cached_objects();
      free_scratch();
    }
  };
  if (this_thread.guarded) return;
  this_thread.guarded = true;
  // The limit grows only when this thread allocates. So one that builds a long tape can cache it, but one that only
  // frees other threads' objects, such as a loader's batches, does not pile them up.
  this_thread.cache_room = caching_enabled() ? std::size_t{16} << 20 : 0;
  this_thread.cache_growth = 3 * this_thread.cache_room;
  static thread_local Guard guard;
}

[[noreturn, gnu::cold]] inline void fail_host_allocation(std::size_t bytes) {
  throw OutOfMemoryError(join({"out of memory on cpu: requested ", bytes, " bytes of working space"}));
}

/// Working space for the kernel that is running on this thread. It stays in this core's cache between kernels.
template <class T>
T* thread_scratch(std::size_t count) {
  std::size_t bytes = count * sizeof(T);
  if (bytes > this_thread.scratch_bytes) {
    // In one huge page, a large block spreads evenly over the second-level cache.
    if (bytes >= huge_page / 16 && caching_enabled()) bytes = (bytes + huge_page - 1) / huge_page * huge_page;
    guard_thread_state();
    free_scratch();
    this_thread.scratch = static_cast<std::byte*>(allocate_host(bytes));
    if (this_thread.scratch == nullptr) fail_host_allocation(bytes);
    this_thread.scratch_bytes = bytes;
  }
  return reinterpret_cast<T*>(this_thread.scratch);
}

}  // namespace gradwell::detail
