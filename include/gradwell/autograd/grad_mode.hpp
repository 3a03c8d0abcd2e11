#pragma once

#include <utility>

#include "gradwell/base/thread_state.hpp"

namespace gradwell {

/// Whether ops on this thread are recorded for backward.
inline bool is_grad_enabled() { return detail::this_thread.grad_enabled; }

/// Turns recording on or off for this thread, until the end of its scope.
class [[nodiscard]] GradMode {
 public:
  explicit GradMode(bool enabled) : previous_(std::exchange(detail::this_thread.grad_enabled, enabled)) {}
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode() { detail::this_thread.grad_enabled = previous_; }

 private:
  bool previous_;
};

struct [[nodiscard]] NoGrad : GradMode {
  NoGrad() : GradMode(false) {}
};

struct [[nodiscard]] EnableGrad : GradMode {
  EnableGrad() : GradMode(true) {}
};

}  // namespace gradwell
