// The schedule that follows a metric, not a count of steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "gradwell/optim/scheduler.hpp"

namespace gradwell::optim {

/// Options of `ReduceLROnPlateau`.
struct ReduceLROnPlateauOptions {
  std::string mode = "min";            ///< "min" if a lower metric is better, or "max"
  double factor = 0.1;                 ///< multiplies the rate at each reduction
  std::int64_t patience = 10;          ///< the steps without improvement that are tolerated
  double threshold = 1e-4;             ///< the margin by which a metric must beat the best to count
  std::string threshold_mode = "rel";  ///< "rel" if `threshold` is a fraction of the best, or "abs"
  std::int64_t cooldown = 0;           ///< the steps after a reduction that do not count towards `patience`
  double min_lr = 0;                   ///< the rate is not reduced below this
  double eps = 1e-8;                   ///< a reduction of this size or less is skipped
};

/// Lowers the rate once a metric has not improved for more than `patience` steps.
class ReduceLROnPlateau final : public detail::ScheduleState {
 public:
  /// Schedules `optimizer`, which must outlive the schedule and not be moved.
  /// @throws Error if a mode is unknown, or `factor` is not from 0 to below 1.
  explicit ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {})
      : ScheduleState(optimizer),
        options_(options),
        sign_(detail::is_second_choice("ReduceLROnPlateau", "mode", options.mode, "min", "max") ? -1 : 1),
        is_absolute_(
            detail::is_second_choice("ReduceLROnPlateau", "threshold_mode", options.threshold_mode, "rel", "abs")),
        best_(sign_ * std::numeric_limits<double>::infinity()) {
    check_options();
  }

  /// Records a metric, such as an epoch's validation loss, and lowers every group's rate if it has stalled.
  /// @throws Error inside a function compiled with `assume_static`.
  void step(double metric) {
    detail::refuse_if_tracing("ReduceLROnPlateau::step");
    (void)groups();
    ++last_epoch_;
    const double bar = is_absolute_ ? best_ - sign_ * options_.threshold : best_ * (1 - sign_ * options_.threshold);
    const bool is_better = sign_ * metric < sign_ * bar;
    if (is_better) best_ = metric;
    bad_steps_ = is_better || cooling_ > 0 ? 0 : bad_steps_ + 1;
    if (cooling_ > 0) --cooling_;
    if (bad_steps_ <= options_.patience) return;
    for (std::size_t group = 0; group < groups(); ++group) {
      const double lowered = std::max(optimizer_->lr(group) * options_.factor, options_.min_lr);
      if (optimizer_->lr(group) - lowered > options_.eps) optimizer_->set_lr(lowered, group);
    }
    cooling_ = options_.cooldown;
    bad_steps_ = 0;
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("sign", sign_);
    visit("factor", options_.factor);
    visit("patience", options_.patience);
    visit("threshold", options_.threshold);
    visit("threshold_is_absolute", is_absolute_);
    visit("cooldown", options_.cooldown);
    visit("min_lr", options_.min_lr);
    visit("eps", options_.eps);
  }

  void check_options() const override {
    if (!(options_.factor >= 0 && options_.factor < 1))
      detail::fail({"ReduceLROnPlateau: factor must be 0 or more and below 1, but is ", options_.factor});
  }

  [[nodiscard]] std::vector<double> own_counters() const override {
    return {best_, static_cast<double>(bad_steps_), static_cast<double>(cooling_)};
  }

  void restore(const std::vector<double>& counters) override {
    best_ = counters[0];
    bad_steps_ = detail::convert<std::int64_t>(counters[1]);
    cooling_ = detail::convert<std::int64_t>(counters[2]);
  }

  ReduceLROnPlateauOptions options_;
  double sign_;
  bool is_absolute_;
  double best_;
  std::int64_t bad_steps_ = 0;
  std::int64_t cooling_ = 0;
};

}  // namespace gradwell::optim
