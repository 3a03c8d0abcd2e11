// Tracks whether an optimizer has yet to apply a parameter's gradient, so that a checkpoint knows whether to save it.
//
// A gradient that is still unapplied after another optimizer's step is ambiguous. In a GAN it is a leftover: the
// generator's backward pass leaves gradients in the discriminator that the loop later discards. But if two optimizers
// accumulate over different numbers of steps, it is still needed. The parameter's past tells the cases apart: only in
// the second has such a gradient ever been applied.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "gradwell/base/config.hpp"

namespace gradwell::detail {

/// How many steps all optimizers have taken.
GRADWELL_SHARED inline constinit std::atomic<std::uint64_t> optimizer_steps{0};

/// In each method, `version` is the version of the parameter's storage, which an optimizer's step advances.
class GradientHistory {
 public:
  /// Call it before the gradient is set or added to.
  void note_change(bool had_gradient, std::uint64_t version) {
    if (!had_gradient || is_applied(version)) first_step_ = optimizer_steps.load(std::memory_order_relaxed);
    version_ = version;
  }
  /// A gradient from a file has no known age.
  void note_restored() { first_step_ = unknown; }
  /// Call it before the step that applies the gradient is counted.
  void note_step(std::uint64_t version) {
    if (is_applied(version) || first_step_ == unknown) return;
    habit_ = std::max(habit_, has_outlived_a_step() ? Habit::applied_late : Habit::applied_at_once);
  }

  [[nodiscard]] bool is_applied(std::uint64_t version) const { return version != version_; }
  /// Whether the gradient looks like a leftover: another optimizer has stepped since it began to accumulate, and that
  /// never happened to one of this parameter's gradients that was applied.
  [[nodiscard]] bool is_left_over() const { return habit_ == Habit::applied_at_once && has_outlived_a_step(); }

 private:
  enum class Habit : std::uint8_t { never_applied, applied_at_once, applied_late };
  static constexpr std::uint64_t unknown = ~std::uint64_t{0};

  [[nodiscard]] bool has_outlived_a_step() const {
    return first_step_ != unknown && first_step_ != optimizer_steps.load(std::memory_order_relaxed);
  }

  std::uint64_t version_ = 0;
  std::uint64_t first_step_ = unknown;  ///< `optimizer_steps` when the gradient began to accumulate
  Habit habit_ = Habit::never_applied;
};

}  // namespace gradwell::detail
