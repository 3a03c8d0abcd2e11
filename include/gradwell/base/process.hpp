// Lets an object with threads of its own notice that it is in a child of `fork`, which has none of them.
#pragma once

#include <atomic>

#include "gradwell/base/config.hpp"

#if GRADWELL_POSIX
#include <pthread.h>
#endif

namespace gradwell::detail {

/// How many forks lie between the first process that asked and this one.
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
  /// If so, the owner's threads are gone, and may have left its locks held: it can only abandon them.
  [[nodiscard]] bool is_inherited() const { return depth_ != fork_depth(); }

 private:
  unsigned depth_ = fork_depth();
};

}  // namespace gradwell::detail
