// Cosine annealing with warm restarts (Loshchilov and Hutter, 2017).
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "gradwell/optim/scheduler.hpp"

namespace gradwell::optim {

/// Options of `CosineAnnealingWarmRestarts`.
struct CosineAnnealingWarmRestartsOptions {
  std::int64_t T_mult = 1;  ///< each cycle is this many times as long as the one before
  double eta_min = 0;       ///< the rate that each cycle falls towards
};

/// Lowers the rate along half a cosine wave, and then restarts at the initial rate.
class CosineAnnealingWarmRestarts final : public LRScheduler {
 public:
  /// Schedules `optimizer`, with `t_0` steps in the first cycle.
  /// @throws Error if `t_0` or `T_mult` is below 1, or `eta_min` is negative.
  CosineAnnealingWarmRestarts(Optimizer& optimizer, std::int64_t t_0,
                              const CosineAnnealingWarmRestartsOptions& options = {})
      : LRScheduler(optimizer), first_length_(t_0), options_(options) {
    check_options();
    go_to(0);
  }

  using LRScheduler::step;
  /// Moves to `epoch`, which may have a fraction, as in `step(epoch + batch / batches)`.
  /// @throws Error if it is negative, or inside a function compiled with `assume_static`.
  void step(double epoch) {
    if (!(epoch >= 0 && epoch < 0x1p62))
      detail::fail({"CosineAnnealingWarmRestarts: epoch must be finite and 0 or more, but is ", epoch});
    detail::refuse_if_tracing("a schedule's step to a given epoch");
    fraction_ = epoch - std::floor(epoch);
    go_to(static_cast<std::int64_t>(epoch));
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("T_0", first_length_);
    visit("T_mult", options_.T_mult);
    visit("eta_min", options_.eta_min);
  }

  void check_options() const override {
    detail::check_count("CosineAnnealingWarmRestarts", "T_0", first_length_);
    detail::check_count("CosineAnnealingWarmRestarts", "T_mult", options_.T_mult);
    detail::check_not_negative("CosineAnnealingWarmRestarts", "eta_min", options_.eta_min);
  }

  [[nodiscard]] std::vector<double> own_counters() const override { return {fraction_}; }
  /// A `SequentialLR` keeps no counters for its parts.
  void restore(const std::vector<double>& counters) override {
    fraction_ = !counters.empty() && counters[0] > 0 && counters[0] < 1 ? counters[0] : 0;
  }

  [[nodiscard]] double lr_at(std::int64_t epoch, std::size_t group) const override {
    auto done = static_cast<double>(options_.T_mult == 1 ? epoch % first_length_ : epoch);
    auto length = static_cast<double>(first_length_);
    while (done >= length) {
      done -= length;
      length *= static_cast<double>(options_.T_mult);
    }
    const double height = (1 + std::cos(std::numbers::pi * (done + fraction_) / length)) / 2;
    return options_.eta_min + (optimizer_->initial_lr(group) - options_.eta_min) * height;
  }

  std::int64_t first_length_;
  CosineAnnealingWarmRestartsOptions options_;
  double fraction_ = 0;  // of an epoch, beyond `last_epoch`
};

}  // namespace gradwell::optim
