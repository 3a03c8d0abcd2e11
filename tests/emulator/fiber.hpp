// A stack that code can be paused on.
#pragma once

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace emulator {

/// Never destroyed. Only the thread that holds the emulator's lock runs one.
class Fiber {
 public:
  /// `entry` never returns.
  explicit Fiber(void (*entry)());

  /// Runs until the fiber calls `pause`.
  void resume();
  void pause();

 private:
#if defined(__x86_64__)
  void* own_stack_ = nullptr;
  void* caller_stack_ = nullptr;
#else
  ucontext_t own_{};
  ucontext_t caller_{};
#endif
};

}  // namespace emulator
