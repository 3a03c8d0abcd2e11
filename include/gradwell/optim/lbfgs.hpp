// Limited-memory BFGS. Its loops branch on the loss, so they run on the host and wait for a GPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/optim/lbfgs_history.hpp"
#include "gradwell/optim/line_search.hpp"
#include "gradwell/optim/optimizer.hpp"

namespace gradwell {
namespace optim {

/// Options of `LBFGS`.
struct LBFGSOptions {
  double lr = 1;                              ///< the length of a step, or with a line search its first try
  std::int64_t max_iter = 20;                 ///< the most iterations in one `step`
  std::optional<std::int64_t> max_eval = {};  ///< ends a `step` after so many evaluations; by default 1.25 `max_iter`
  double tolerance_grad = 1e-7;               ///< ends a `step` when no element of the gradient is larger
  double tolerance_change = 1e-9;             ///< ends a `step` when the loss or the parameters change less
  std::int64_t history_size = 100;            ///< the iterations that it remembers, each with two copies of the weights
  std::string line_search_fn = {};            ///< "strong_wolfe", or empty for none
  bool maximize = false;                      ///< maximizes the objective instead of minimizing it
};

/// The one parameter group of `LBFGS`.
struct LBFGSGroup {
  TensorList params = {};  ///< the tensors to update
};

}  // namespace optim

namespace detail {

struct LBFGSRule {
  using Options = optim::LBFGSOptions;
  using Group = optim::LBFGSGroup;
  static constexpr const char* name = "LBFGS";
  static constexpr std::array<const char*, 3> state_names{};

  static void check_group(const TensorList& /*parameters*/, std::size_t earlier_groups) {
    if (earlier_groups > 0) fail({"LBFGS: it takes only one parameter group"});
  }

  static Options merge(const Group& /*group*/, const Options& defaults) { return defaults; }

  template <class Visit>
  static void each_option(Options& options, const Visit& visit) {
    bool searches = !options.line_search_fn.empty();
    visit("lr", options.lr);
    visit("max_iter", options.max_iter);
    visit("max_eval", *options.max_eval);
    visit("tolerance_grad", options.tolerance_grad);
    visit("tolerance_change", options.tolerance_change);
    visit("history_size", options.history_size);
    visit("line_search_fn", searches);
    visit("maximize", options.maximize);
    options.line_search_fn = searches ? "strong_wolfe" : "";
  }

  static Options options(const UpdatePlan& plan) {
    const auto& numbers = plan.constants;
    return {plan.settings.lr,
            convert<std::int64_t>(numbers[0]),
            convert<std::int64_t>(numbers[1]),
            numbers[2],
            numbers[3],
            convert<std::int64_t>(numbers[4]),
            numbers[5] != 0 ? "strong_wolfe" : "",
            plan.settings.maximize};
  }

  static UpdatePlan plan(const Options& options) {
    const auto max_iter = static_cast<double>(options.max_iter);
    const double max_eval = options.max_eval ? static_cast<double>(*options.max_eval) : std::floor(max_iter * 1.25);
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "max_iter", max_iter);
    check_not_negative(name, "max_eval", max_eval);
    if (options.history_size < 1) fail({"LBFGS: history_size must be 1 or more, but is ", options.history_size});
    if (!options.line_search_fn.empty() && options.line_search_fn != "strong_wolfe")
      fail({"LBFGS: line_search_fn must be strong_wolfe or empty, but is \"", options.line_search_fn, "\""});
    return {{.lr = options.lr, .maximize = options.maximize},
            {},
            {max_iter, max_eval, options.tolerance_grad, options.tolerance_change,
             static_cast<double>(options.history_size), options.line_search_fn.empty() ? 0.0 : 1.0}};
  }
};

/// Reads and writes a group's parameters as one vector, on the first one's device. Those in a half type go by their
/// master copies.
template <class T>
class FlatParameters {
 public:
  explicit FlatParameters(ParameterGroup& group) : group_(group), parameters_(group.parameters()) {}

  [[nodiscard]] Tensor<T> values() const {
    return gathered(
        [&](std::size_t i) { return is_half(parameters_[i].dtype()) ? group_.master_of(i) : parameters_[i]; });
  }

  /// Zero for a parameter that has none.
  [[nodiscard]] Tensor<T> gradient() const {
    return gathered([&](std::size_t i) { return ParameterGroup::gradient_to_apply("LBFGS", parameters_[i]); });
  }

  void set(const Tensor<T>& flat) const {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      AnyTensor parameter = parameters_[i];
      const Tensor<T> values = part(flat, offset, parameter);
      if (is_half(parameter.dtype())) assign(group_.state(i).master, in_type(values, DType::float32));
      assign(parameter, in_type(values, parameter.dtype()));
      run_hooks(core_of(parameter).hooks, after_update, {}, parameter);
    }
  }

 private:
  static Tensor<T> part(const Tensor<T>& flat, std::int64_t& offset, const AnyTensor& parameter) {
    offset += parameter.numel();
    return flat.slice(0, offset - parameter.numel(), offset).view(parameter.shape());
  }

  template <class Pick>
  [[nodiscard]] Tensor<T> gathered(const Pick& pick) const {
    std::int64_t count = 0;
    for (const AnyTensor& parameter : parameters_) count += parameter.numel();
    Tensor<T> flat = empty<T>({count}, parameters_.front().device());
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const Tensor<T> target = part(flat, offset, parameters_[i]);
      const AnyTensor source = pick(i);
      source.defined() ? target.copy_(typed<T>(in_type(source, dtype_of<T>))) : target.zero_();
    }
    return flat;
  }

  ParameterGroup& group_;
  const std::vector<AnyTensor>& parameters_;
};

/// Implements `LBFGS`. It is a template so that only programs that use it compile it.
template <class Rule>
class QuasiNewton : public OptimizerFor<Rule> {
 public:
  using OptimizerFor<Rule>::OptimizerFor;

 private:
  JointState* joint_state() override { return &history_; }

  void step_with_ops(const AnyTensor& /*skip*/, const Objective* objective) override {
    if (objective == nullptr)
      fail({"LBFGS: it evaluates the loss several times, so step needs a closure, and a GradScaler cannot be used"});
    refuse_if_tracing("a step of LBFGS", "compile only the closure");
    ParameterGroup& group = this->begin_step().front();
    history_.dtype_for(group) == DType::float64 ? minimize<double>(group, *objective)
                                                : minimize<float>(group, *objective);
    optimizer_steps.fetch_add(1, std::memory_order_relaxed);
  }

  template <class T>
  void minimize(ParameterGroup& group, const Objective& objective) {
    const NoGrad no_grad;
    const typename Rule::Options chosen = this->options();
    const FlatParameters<T> parameters(group);
    const auto largest = [](const Tensor<T>& x) {
      return x.numel() == 0 ? 0 : static_cast<double>(amax(abs(x)).item());
    };
    std::int64_t evaluations = 0;
    const auto measure = [&](const std::function<double()>& loss) {
      const double value = loss();
      ++evaluations;
      ++history_.evaluations;
      return chosen.maximize ? LinePoint{.loss = -value, .gradient = -parameters.gradient()}
                             : LinePoint{.loss = value, .gradient = parameters.gradient()};
    };
    const auto is_stationary = [&](const LinePoint& point) {
      return largest(typed<T>(point.gradient)) <= chosen.tolerance_grad;
    };

    LinePoint point = measure(objective.first_loss);
    if (is_stationary(point)) return;
    for (std::int64_t iteration = 1; iteration <= chosen.max_iter; ++iteration) {
      history_.turn(typed<T>(point.gradient), chosen.history_size);
      const Tensor<T> direction = typed<T>(history_.direction);
      const auto slope_at = [&](const LinePoint& at) { return sum(typed<T>(at.gradient) * direction).item(); };
      // With no curvature known yet, the first step is kept short.
      const double first_try =
          chosen.lr * (history_.iterations > 1 ? 1 : std::min(1.0, 1.0 / sum(abs(direction)).item()));
      history_.loss = point.loss;
      history_.distance = 0;  // until it has moved: the closure may throw
      point.distance = 0;
      point.slope = slope_at(point);
      if (point.slope > -chosen.tolerance_change) return void(history_.distance = first_try);

      const double reach = largest(direction);
      const Tensor<T> origin = parameters.values();
      const auto move_by = [&](double distance) { parameters.set((direction * distance).add_(origin)); };
      if (chosen.line_search_fn.empty()) {
        move_by(history_.distance = first_try);
        if (iteration < chosen.max_iter) point = measure(objective.evaluate);
      } else {
        const auto evaluate = [&](double distance) {
          move_by(distance);
          LinePoint there = measure(objective.evaluate);
          there.distance = distance;
          there.slope = slope_at(there);
          return there;
        };
        try {
          point = strong_wolfe(evaluate, point, first_try, *chosen.max_eval - evaluations, 1e-9 / reach);
        } catch (...) {
          parameters.set(origin);
          throw;
        }
        move_by(history_.distance = point.distance);
      }
      if (evaluations >= *chosen.max_eval || is_stationary(point) ||
          reach * history_.distance <= chosen.tolerance_change ||
          std::abs(point.loss - history_.loss) < chosen.tolerance_change)
        return;
    }
  }

  CurvatureHistory<> history_;
};

}  // namespace detail

namespace optim {

/// The L-BFGS optimizer, for smooth losses without noise. Call `step(closure)`, which runs up to `max_iter` iterations.
/// It takes one parameter group, and a function that is compiled with `assume_static` cannot call it.
class LBFGS : public detail::QuasiNewton<detail::LBFGSRule> {
 public:
  using QuasiNewton::QuasiNewton;
};

}  // namespace optim
}  // namespace gradwell
