#pragma once

#include <atomic>
#include <thread>

#include "gradwell/base/config.hpp"

namespace gradwell::detail {

/// Tells the processor that this thread is waiting in a loop.
inline void relax() {
#if GRADWELL_X86
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `done()`, for waits that should be short. After 1000 tries it yields the processor between tries.
template <class Condition>
void spin_until(const Condition& done) {
  for (int spins = 0; spins < 1000; ++spins) {
    if (done()) return;
    relax();
  }
  while (!done()) std::this_thread::yield();
}

/// A one-byte lock for short sections that are rarely contended.
class SpinLock {
 public:
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void lock() {
    if (!try_lock()) wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void wait() {
    spin_until([this] { return !held_.load(std::memory_order_relaxed) && try_lock(); });
  }

  std::atomic<bool> held_{false};
};

}  // namespace gradwell::detail
