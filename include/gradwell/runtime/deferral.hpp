// Lets `compile` put off a thread's launches, and run them later as one plan.
//
// A storage knows when deferred launches use it. Whatever needs its memory makes them run first, on any thread, so code
// that reads or writes a tensor sees what it would in eager mode.
#pragma once

#include <mutex>
#include <utility>

#include "gradwell/base/compiled_mode.hpp"
#include "gradwell/base/spin_lock.hpp"

namespace gradwell::detail {

class Deferral;
class Storage;

/// Set while this thread's launches are deferred.
GRADWELL_SHARED inline constinit thread_local Deferral* current_deferral = nullptr;

/// A list of deferred launches. Its functions lock it, so any thread may call them.
class Deferral {
 public:
  Deferral() = default;
  Deferral(const Deferral&) = delete;
  Deferral& operator=(const Deferral&) = delete;
  virtual ~Deferral() = default;

  /// Takes charge of a new storage, which gets memory only if its values are needed outside the plan.
  virtual void adopt(Storage& storage) = 0;
  /// The storage is being destroyed. Does nothing unless this list adopted it.
  virtual void forget(Storage& storage) noexcept = 0;
  /// Runs the launches if they write the storage, or with `before_write` if they use it at all.
  virtual void settle(Storage& storage, bool before_write) = 0;
  /// Runs the launches.
  virtual void flush() = 0;

  /// Calls `action` on every list but this thread's. The caller must not hold a list's lock.
  template <class Action>
  static void for_each_other(const Action& action) {
    const std::lock_guard lock(all_lock);
    for (Deferral* each = first; each != nullptr; each = each->next_) {
      if (each != current_deferral) action(*each);
    }
  }

 protected:
  /// Other threads can reach the list only between these two calls.
  void enroll() {
    const std::lock_guard lock(all_lock);
    next_ = std::exchange(first, this);
  }
  void withdraw() {
    const std::lock_guard lock(all_lock);
    Deferral** link = &first;
    while (*link != this) link = &(*link)->next_;
    *link = next_;
  }

 private:
  GRADWELL_SHARED static inline constinit SpinLock all_lock;
  GRADWELL_SHARED static inline constinit Deferral* first = nullptr;

  Deferral* next_ = nullptr;
};

/// Call it before anything that launches depend on besides their operands, or that waits for them.
inline void run_deferred() {
  if (current_deferral != nullptr) current_deferral->flush();
}

/// Also makes the rest of the compiled call run eagerly.
inline void stop_deferring() {
  run_deferred();
  current_deferral = nullptr;
}

}  // namespace gradwell::detail
