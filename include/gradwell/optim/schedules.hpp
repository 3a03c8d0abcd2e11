// PyTorch's learning-rate schedules.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/optim/scheduler.hpp"

namespace gradwell::optim {

/// Options of `StepLR`, `MultiStepLR` and `ExponentialLR`.
struct StepLROptions {
  double gamma = 0.1;  ///< the factor that multiplies the rate
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR : public LRScheduler {
 public:
  /// Schedules `optimizer`.
  /// @throws Error if `step_size` is below 1 or `gamma` is negative.
  StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options = {})
      : StepLR("StepLR", optimizer, step_size, options.gamma) {}

 protected:
  StepLR(const char* name, Optimizer& optimizer, std::int64_t step_size, double gamma)
      : LRScheduler(optimizer), name_(name), step_size_(step_size), gamma_(gamma) {
    StepLR::check_options();
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("step_size", step_size_);
    visit("gamma", gamma_);
  }

  void check_options() const override {
    detail::check_count(name_, "step_size", step_size_);
    detail::check_not_negative(name_, "gamma", gamma_);
  }

  [[nodiscard]] double lr_at(std::int64_t epoch, std::size_t group) const override {
    return optimizer_->lr(group) * (epoch > 0 && epoch % step_size_ == 0 ? gamma_ : 1);
  }

  const char* name_;
  std::int64_t step_size_;
  double gamma_;
};

/// Multiplies the rate by `gamma` at every step.
class ExponentialLR : public StepLR {
 public:
  /// Schedules `optimizer`.
  /// @throws Error if `gamma` is negative.
  ExponentialLR(Optimizer& optimizer, double gamma) : StepLR("ExponentialLR", optimizer, 1, gamma) {}
  ExponentialLR(Optimizer& optimizer, const StepLROptions& options) : ExponentialLR(optimizer, options.gamma) {}
};

/// Multiplies the rate by `gamma` at each milestone.
class MultiStepLR final : public LRScheduler {
 public:
  /// Schedules `optimizer`. `milestones` are step numbers, in any order. One that is listed twice applies twice.
  /// @throws Error if `gamma` is negative.
  MultiStepLR(Optimizer& optimizer, std::vector<std::int64_t> milestones, const StepLROptions& options = {})
      : LRScheduler(optimizer), milestones_(std::move(milestones)), gamma_(options.gamma) {
    check_options();
    go_to(0);
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("milestones", milestones_);
    visit("gamma", gamma_);
  }

  void check_options() const override { detail::check_not_negative("MultiStepLR", "gamma", gamma_); }

  [[nodiscard]] double lr_at(std::int64_t epoch, std::size_t group) const override {
    return optimizer_->lr(group) *
           std::pow(gamma_, static_cast<double>(std::count(milestones_.begin(), milestones_.end(), epoch)));
  }

  std::vector<std::int64_t> milestones_;
  double gamma_;
};

/// Sets the rate to the initial rate times `factor(step)`.
class LambdaLR final : public LRScheduler {
 public:
  /// Schedules `optimizer`, and applies `factor(0)` at once.
  /// @throws Error if a rate would be negative.
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t)> factor)
      : LRScheduler(optimizer), factor_(std::move(factor)) {
    go_to(0);
  }

 private:
  [[nodiscard]] double lr_at(std::int64_t epoch, std::size_t group) const override {
    return optimizer_->initial_lr(group) * factor_(epoch);
  }

  std::function<double(std::int64_t)> factor_;
};

/// Options of `LinearLR`.
struct LinearLROptions {
  double start_factor = 1.0 / 3;  ///< multiplies the rate at step 0
  double end_factor = 1;          ///< multiplies the rate from step `total_iters` on
  std::int64_t total_iters = 5;   ///< the steps between the two
};

/// Scales the rate by a factor that moves linearly from `start_factor` to `end_factor`, and then stays. It is typically
/// used for warm-up.
class LinearLR final : public LRScheduler {
 public:
  /// Schedules `optimizer`, and applies `start_factor` at once.
  /// @throws Error unless `start_factor` is in (0, 1], `end_factor` is in [0, 1], and `total_iters` is 0 or more.
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {})
      : LRScheduler(optimizer), options_(options) {
    check_options();
    go_to(0);
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("start_factor", options_.start_factor);
    visit("end_factor", options_.end_factor);
    visit("total_iters", options_.total_iters);
  }

  void check_options() const override {
    const auto [start, end, steps] = options_;
    if (!(start > 0 && start <= 1 && end >= 0 && end <= 1))
      detail::fail(
          {"LinearLR: the factors must lie from 0 to 1, and the first above 0, but are ", start, " and ", end});
    detail::check_not_negative("LinearLR", "total_iters", static_cast<double>(steps));
  }

  [[nodiscard]] double factor(std::int64_t epoch) const {
    if (epoch <= 0) return epoch < 0 ? 1 : options_.start_factor;
    return std::lerp(options_.start_factor, options_.end_factor,
                     static_cast<double>(epoch) / static_cast<double>(options_.total_iters));
  }

  [[nodiscard]] double lr_at(std::int64_t epoch, std::size_t group) const override {
    return optimizer_->lr(group) * (epoch > options_.total_iters ? 1 : factor(epoch) / factor(epoch - 1));
  }

  LinearLROptions options_;
};

/// Options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  double eta_min = 0;  ///< the lowest rate
};

/// Lowers the rate along half a cosine wave to `eta_min` in `t_max` steps. Further steps raise it again.
class CosineAnnealingLR final : public LRScheduler {
 public:
  /// Schedules `optimizer`.
  /// @throws Error if `t_max` is below 1 or `eta_min` is negative.
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, const CosineAnnealingLROptions& options = {})
      : LRScheduler(optimizer), steps_(t_max), floor_(options.eta_min) {
    check_options();
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("T_max", steps_);
    visit("eta_min", floor_);
  }

  void check_options() const override {
    detail::check_count("CosineAnnealingLR", "T_max", steps_);
    detail::check_not_negative("CosineAnnealingLR", "eta_min", floor_);
  }

  /// (1 + cos(pi * epoch / T_max)) / 2, computed as a squared sine to avoid cancellation near the minimum.
  [[nodiscard]] double height(std::int64_t epoch) const {
    const double root = std::sin(std::numbers::pi / 2 * static_cast<double>((epoch - steps_) % (2 * steps_)) /
                                 static_cast<double>(steps_));
    return root * root;
  }

  [[nodiscard]] double lr_at(std::int64_t epoch, std::size_t group) const override {
    const double present = optimizer_->lr(group);
    if (epoch == 0) return present;
    if (height(epoch - 1) == 0) return present + (optimizer_->initial_lr(group) - floor_) * height(epoch);
    return floor_ + (present - floor_) * height(epoch) / height(epoch - 1);
  }

  std::int64_t steps_;
  double floor_;
};

/// Options of `OneCycleLR`. Give `total_steps`, or `epochs` and `steps_per_epoch`.
struct OneCycleLROptions {
  std::int64_t total_steps = 0;         ///< the length of the cycle
  std::int64_t epochs = 0;              ///< times `steps_per_epoch`, it replaces a `total_steps` of 0
  std::int64_t steps_per_epoch = 0;     ///< the batches in an epoch
  double pct_start = 0.3;               ///< the fraction of the cycle in which the rate rises
  std::string anneal_strategy = "cos";  ///< the curve of each phase: "cos" or "linear"
  bool cycle_momentum = true;           ///< also schedules the momentum, or Adam's first beta
  double base_momentum = 0.85;          ///< the momentum at the peak rate
  double max_momentum = 0.95;           ///< the momentum at the start and end
  double div_factor = 25;               ///< the initial rate is max_lr / div_factor
  double final_div_factor = 1e4;        ///< the final rate is the initial rate / final_div_factor
  bool three_phase = false;             ///< falls back to the initial rate as fast as it rose, then to the final rate
};

/// The rate rises to `max_lr` and falls far below its start, while the momentum does the opposite. Step it every batch.
class OneCycleLR final : public LRScheduler {
 public:
  /// Schedules `optimizer` with the peak rate `max_lr`, and sets the initial rate at once. Stepping more than
  /// `total_steps` times throws.
  /// @throws Error if the number of steps is missing, or an option is out of range.
  OneCycleLR(Optimizer& optimizer, double max_lr, const OneCycleLROptions& options)
      : OneCycleLR(optimizer, std::vector<double>(optimizer.num_param_groups(), max_lr), options) {}

  /// The same, with one peak rate for each parameter group.
  OneCycleLR(Optimizer& optimizer, std::vector<double> max_lr, const OneCycleLROptions& options)
      : LRScheduler(optimizer),
        peaks_(std::move(max_lr)),
        options_(options),
        is_linear_(
            detail::is_second_choice("OneCycleLR", "anneal_strategy", options.anneal_strategy, "cos", "linear")) {
    if (options.total_steps == 0 && options.epochs > 0) options_.total_steps = options.epochs * options.steps_per_epoch;
    check_options();
    for (std::size_t group = 0; group < groups(); ++group)
      optimizer.set_initial_lr(peaks_[group] / options.div_factor, group);
    go_to(0);
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("max_lr", peaks_);
    visit("total_steps", options_.total_steps);
    visit("pct_start", options_.pct_start);
    visit("anneals_linearly", is_linear_);
    visit("cycle_momentum", options_.cycle_momentum);
    visit("base_momentum", options_.base_momentum);
    visit("max_momentum", options_.max_momentum);
    visit("div_factor", options_.div_factor);
    visit("final_div_factor", options_.final_div_factor);
    visit("three_phase", options_.three_phase);
  }

  void check_options() const override {
    using namespace detail;
    const char* op = "OneCycleLR";
    check_count(op, "total_steps, or epochs times steps_per_epoch,", options_.total_steps);
    if (peaks_.size() != groups())
      fail({op, ": there are ", peaks_.size(), " values of max_lr for ", groups(), " groups"});
    if (!(options_.pct_start >= 0 && options_.pct_start <= 1))
      fail({op, ": pct_start must lie from 0 to 1, but is ", options_.pct_start});
    if (!(options_.div_factor > 0 && options_.final_div_factor > 0))
      fail({op, ": div_factor and final_div_factor must be above 0"});
    for (const double peak : peaks_) check_not_negative(op, "max_lr", peak);
  }

  /// The value at `epoch` of a quantity that moves from `start` through `peak` to `end` over the cycle's phases.
  [[nodiscard]] double value_at(std::int64_t epoch, double start, double peak, double end) const {
    const auto total = static_cast<double>(options_.total_steps);
    const double step = std::min(static_cast<double>(epoch), total - 1);
    const auto between = [&](double first, double last, double from, double to) {
      const double done = last > first ? (step - first) / (last - first) : 1;
      return std::lerp(from, to, is_linear_ ? done : (1 - std::cos(std::numbers::pi * done)) / 2);
    };
    const double top = options_.pct_start * total - 1;
    if (step <= top) return between(0, top, start, peak);
    if (!options_.three_phase) return between(top, total - 1, peak, end);
    return step <= 2 * top ? between(top, 2 * top, peak, start) : between(2 * top, total - 1, start, end);
  }

  [[nodiscard]] double lr_at(std::int64_t epoch, std::size_t group) const override {
    if (epoch > options_.total_steps)
      detail::fail({"OneCycleLR: step ", epoch, " is past total_steps, ", options_.total_steps});
    if (group >= peaks_.size()) detail::fail({"OneCycleLR: group ", group, " was added after the schedule was made"});
    const double start = peaks_[group] / options_.div_factor;
    return value_at(epoch, start, peaks_[group], start / options_.final_div_factor);
  }

  void go_to(std::int64_t epoch) override {
    LRScheduler::go_to(epoch);
    restore({});
  }

  void restore(const std::vector<double>& /*counters*/) override {
    if (!options_.cycle_momentum) return;
    optimizer_->set_momentum(
        value_at(last_epoch_, options_.max_momentum, options_.base_momentum, options_.max_momentum));
  }

  std::vector<double> peaks_;
  OneCycleLROptions options_;
  bool is_linear_;
};

/// Runs schedules one after another, each starting from the initial rates.
class SequentialLR final : public LRScheduler {
 public:
  /// A copy of any schedule, so that a braced list can mix them.
  class Part {
   public:
    /// Stores a copy of `schedule`.
    template <std::derived_from<LRScheduler> Schedule>
    Part(Schedule schedule) : schedule_(std::make_shared<Schedule>(std::move(schedule))) {}

   private:
    friend class SequentialLR;
    std::shared_ptr<LRScheduler> schedule_;
  };

  /// Switches to `schedulers[i + 1]` at step `milestones[i]`.
  /// @throws Error unless there is one milestone fewer than schedules, the milestones are sorted and not negative, and
  /// every schedule belongs to `optimizer`.
  GRADWELL_LAZY SequentialLR(Optimizer& optimizer, const std::vector<Part>& schedulers,
                             std::vector<std::int64_t> milestones)
      : LRScheduler(optimizer), milestones_(std::move(milestones)) {
    for (const Part& part : schedulers) parts_.push_back(part.schedule_);
    check_options();
    for (const auto& part : parts_) {
      if (part->optimizer_ != optimizer_) detail::fail({"SequentialLR: a schedule belongs to another optimizer"});
    }
    go_to(0);
  }

 private:
  void each_option(const detail::OptionVisitor& visit) override {
    visit("milestones", milestones_);
    for (std::size_t part = 0; part < parts_.size(); ++part) parts_[part]->each_option(visit.under(part));
  }

  void check_options() const override {
    if (milestones_.size() + 1 != parts_.size() || !std::is_sorted(milestones_.begin(), milestones_.end()) ||
        (!milestones_.empty() && milestones_[0] < 0)) {
      detail::fail({"SequentialLR: ", parts_.size(), " schedules need one fewer milestones, in order from 0 up"});
    }
    for (const auto& part : parts_) part->check_options();
  }

  /// The index of the schedule that is active at `epoch`. If several start at the same step, the last one wins.
  [[nodiscard]] std::size_t part_at(std::int64_t epoch) const {
    return static_cast<std::size_t>(std::upper_bound(milestones_.begin(), milestones_.end(), epoch) -
                                    milestones_.begin());
  }
  [[nodiscard]] std::int64_t start_of(std::size_t part) const { return part == 0 ? 0 : milestones_[part - 1]; }

  [[nodiscard]] double lr_at(std::int64_t /*epoch*/, std::size_t group) const override {
    return optimizer_->initial_lr(group);
  }

  void go_to(std::int64_t epoch) override {
    const std::size_t part = part_at(epoch);
    if (epoch == start_of(part)) LRScheduler::go_to(epoch);  // back to the initial rates
    parts_[part]->go_to(epoch - start_of(part));
    last_epoch_ = epoch;
  }

  void restore(const std::vector<double>& counters) override {
    LRScheduler& part = *parts_[part_at(last_epoch_)];
    part.last_epoch_ = last_epoch_ - start_of(part_at(last_epoch_));
    part.restore(counters);
  }

  std::vector<std::shared_ptr<LRScheduler>> parts_;
  std::vector<std::int64_t> milestones_;
};

}  // namespace gradwell::optim
