#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "gradwell/base/error.hpp"

namespace gradwell::detail::serving {

/// Catches SIGTERM and SIGINT for its scope, once.
class StopSignals {
 public:
  StopSignals() {
    if (is_in_use.exchange(true)) fail({"Server: only one at a time can run(): use start() and stop() for the others"});
    if (pipe(wakeup.data()) != 0) {
      is_in_use = false;
      fail({"Server: cannot wait for signals: ", std::generic_category().message(errno)});
    }
    for (const int end : wakeup) fcntl(end, F_SETFD, FD_CLOEXEC);
    struct sigaction action {};
    action.sa_flags = SA_RESTART;
    action.sa_handler = [](int /*signal*/) {
      (void)std::signal(SIGTERM, SIG_DFL);
      (void)std::signal(SIGINT, SIG_DFL);
      wake();
    };
    sigaction(SIGTERM, &action, &on_termination_);
    sigaction(SIGINT, &action, &on_interruption_);
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals() {
    sigaction(SIGTERM, &on_termination_, nullptr);
    sigaction(SIGINT, &on_interruption_, nullptr);
    for (const int end : wakeup) close(end);
    is_in_use = false;
  }

  void wait() {
    char byte = 0;
    while (read(wakeup[0], &byte, 1) < 0 && errno == EINTR) {
    }
  }
  void end_wait() { wake(); }

 private:
  static void wake() { [[maybe_unused]] const ssize_t written = write(wakeup[1], "", 1); }

  static inline std::atomic<bool> is_in_use = false;
  static inline std::array<int, 2> wakeup{};  // a pipe, since a handler may write to it, and macOS lacks sem_init
  struct sigaction on_termination_ {};
  struct sigaction on_interruption_ {};
};

}  // namespace gradwell::detail::serving
