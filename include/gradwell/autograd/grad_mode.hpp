#pragma once

#include <utility>

#include "gradwell/base/thread_state.hpp"

namespace gradwell {

/// Whether ops on this thread are recorded for backward.
inline bool is_grad_enabled() { return detail::this_thread.grad_enabled; }

/// Turns recording on or off for this thread, until the end of its scope.
class [[nodiscard]] GradMode {
 public:
  /// Sets the mode. The destructor restores the previous one.
  explicit GradMode(bool enabled) : previous_(std::exchange(detail::this_thread.grad_enabled, enabled)) {}
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode() { detail::this_thread.grad_enabled = previous_; }

 private:
  bool previous_;
};

/// Stops ops on this thread from being recorded for backward until the end of its scope, like `torch.no_grad()`.
struct [[nodiscard]] NoGrad : GradMode {
  /// Turns recording off.
  NoGrad() : GradMode(false) {}
};

/// Records ops on this thread until the end of its scope, even inside a `NoGrad`, like `torch.enable_grad()`.
struct [[nodiscard]] EnableGrad : GradMode {
  /// Turns recording on.
  EnableGrad() : GradMode(true) {}
};

}  // namespace gradwell
