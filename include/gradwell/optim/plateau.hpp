// The schedule that follows a metric, not a count of steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "gradwell/optim/scheduler.hpp"

namespace gradwell::optim {

struct ReduceLROnPlateauOptions {
  std::string mode = "min";  ///< or "max"
  double factor = 0.1;
  std::int64_t patience = 10;
  double threshold = 1e-4;
  std::string threshold_mode = "rel";  ///< or "abs"
  std::int64_t cooldown = 0;
  double min_lr = 0;
  double eps = 1e-8;  ///< smaller changes are not made
};

/// Lowers the rate once a metric has not improved for more than `patience` steps.
class ReduceLROnPlateau final : public detail::ScheduleState {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {})
      : ScheduleState(optimizer),
        options_(options),
        sign_(detail::is_second_choice("ReduceLROnPlateau", "mode", options.mode, "min", "max") ? -1 : 1),
        is_absolute_(
            detail::is_second_choice("ReduceLROnPlateau", "threshold_mode", options.threshold_mode, "rel", "abs")),
        best_(sign_ * std::numeric_limits<double>::infinity()) {
    check_options();
  }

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
