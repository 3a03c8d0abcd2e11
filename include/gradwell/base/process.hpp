// Fork detection. A child of `fork` inherits no other threads, so an object that owns threads must know it is in one.
#pragma once

#include <atomic>

#include "gradwell/base/config.hpp"

#if GRADWELL_POSIX
#include <pthread.h>
#endif

namespace gradwell::detail {

/// The number of forks between the process that first called this and the current one.
GRADWELL_SHARED inline unsigned fork_depth() {
  static std::atomic<unsigned> depth{0};
#if GRADWELL_POSIX
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { ++depth; });
#endif
  return depth.load(std::memory_order_relaxed);
}

/// Remembers the process that made it.
class ProcessMark {
 public:
  /// Whether this is a forked child of that process. The owner's threads then do not exist here and may have left its
  /// locks held, so it must abandon both.
  [[nodiscard]] bool is_inherited() const { return depth_ != fork_depth(); }

 private:
  unsigned depth_ = fork_depth();
};

}  // namespace gradwell::detail
