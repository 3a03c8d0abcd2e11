// libjpeg and libpng report an error by a longjmp out of the failed call. This keeps the jump away from destructors.
#pragma once

#include <array>
#include <csetjmp>
#include <cstdio>

namespace gradwell::detail {

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp): an exception must not cross C frames
class LongJump {
 public:
  /// Runs `call`, and returns false if it ended in `leave`. The jump skips destructors, so neither `call` nor the
  /// callbacks that it triggers may own an object that has one.
  template <class Call>
  [[nodiscard]] bool attempt(const Call& call) {
    if (setjmp(target_) != 0) return false;
    call();
    return true;
  }

  /// For the libraries' callbacks, inside `attempt`.
  [[noreturn]] void leave(const char* problem, const char* detail) {
    (void)std::snprintf(message_.data(), message_.size(), "%s: %s", problem, detail);
    std::longjmp(target_, 1);
  }

  [[nodiscard]] const char* message() const { return message_.data(); }

 private:
  std::jmp_buf target_{};
  std::array<char, 320> message_{};
};
// NOLINTEND(modernize-avoid-setjmp-longjmp)

}  // namespace gradwell::detail
