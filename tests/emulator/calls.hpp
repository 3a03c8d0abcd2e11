// What every emulated call does first, and how the emulator stops a program.
#pragma once

#include <mutex>
#include <string>

#include "emulator/emulator.hpp"

namespace emulator {

[[noreturn]] void stop(const std::string& fault);

inline void note_work(const Work& work) {
  if (machine().on_work) machine().on_work(work);
}

/// Holds the emulator's one lock, and counts the call.
class Call {
 public:
  explicit Call(const char* name);
  [[nodiscard]] bool must_fail() const { return must_fail_; }

 private:
  std::lock_guard<std::recursive_mutex> lock_;
  bool must_fail_;
};

/// Tells a leak checker to look away for a scope.
struct LeaksIgnored {
  LeaksIgnored();
  LeaksIgnored(const LeaksIgnored&) = delete;
  LeaksIgnored& operator=(const LeaksIgnored&) = delete;
  ~LeaksIgnored();
};

std::recursive_mutex& state_mutex();
int& current_device();

}  // namespace emulator

#define EMULATED_CALL(failure)         \
  const emulator::Call call(__func__); \
  if (call.must_fail()) return failure
