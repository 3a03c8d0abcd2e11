// Adam, which adds weight decay to the gradient, and AdamW, which applies it to the weight.
#pragma once

#include <array>
#include <optional>
#include <type_traits>
#include <utility>

#include "gradwell/optim/optimizer.hpp"

namespace gradwell {
namespace optim {

/// Options of `Adam`.
struct AdamOptions {
  double lr = 1e-3;                                ///< the learning rate
  std::pair<double, double> betas = {0.9, 0.999};  ///< decay rates of the gradient's mean and mean square
  double eps = 1e-8;                               ///< added to the denominator
  double weight_decay = 0;                         ///< an L2 penalty: this times the weight is added to the gradient
  bool amsgrad = false;                            ///< divides by the largest mean square so far
  bool maximize = false;                           ///< maximizes the objective instead of minimizing it
};

/// Options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;                                ///< the learning rate
  std::pair<double, double> betas = {0.9, 0.999};  ///< decay rates of the gradient's mean and mean square
  double eps = 1e-8;                               ///< added to the denominator
  double weight_decay = 1e-2;                      ///< each step first multiplies the weight by 1 - lr * weight_decay
  bool amsgrad = false;                            ///< divides by the largest mean square so far
  bool maximize = false;                           ///< maximizes the objective instead of minimizing it
};

/// A parameter group of `Adam` or `AdamW`. An option left unset takes the optimizer's default.
struct AdamGroup {
  TensorList params = {};                               ///< the tensors to update
  std::optional<double> lr = {};                        ///< the learning rate
  std::optional<std::pair<double, double>> betas = {};  ///< decay rates of the gradient's mean and mean square
  std::optional<double> eps = {};                       ///< added to the denominator
  std::optional<double> weight_decay = {};              ///< as in `AdamOptions` or `AdamWOptions`
  std::optional<bool> amsgrad = {};                     ///< divides by the largest mean square so far
  std::optional<bool> maximize = {};                    ///< maximizes the objective instead of minimizing it
};

}  // namespace optim

namespace detail {

template <bool decoupled>
struct AdamRule {
  using Options = std::conditional_t<decoupled, optim::AdamWOptions, optim::AdamOptions>;
  using Group = optim::AdamGroup;
  static constexpr const char* name = decoupled ? "AdamW" : "Adam";
  using Op = ops::Adam;
  static constexpr std::array<const char*, 3> state_names{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};

  static Options merge(const Group& group, const Options& defaults) {
    return {group.lr.value_or(defaults.lr),           group.betas.value_or(defaults.betas),
            group.eps.value_or(defaults.eps),         group.weight_decay.value_or(defaults.weight_decay),
            group.amsgrad.value_or(defaults.amsgrad), group.maximize.value_or(defaults.maximize)};
  }

  template <class Visit>
  static void each_option(Options& options, const Visit& visit) {
    visit("lr", options.lr);
    visit("beta1", options.betas.first);
    visit("beta2", options.betas.second);
    visit("eps", options.eps);
    visit("weight_decay", options.weight_decay);
    visit("amsgrad", options.amsgrad);
    visit("maximize", options.maximize);
    bool is_decoupled = decoupled;
    visit("decoupled_weight_decay", is_decoupled);
    if (is_decoupled != decoupled)
      fail({"load_state_dict: the state is ", decoupled ? "Adam" : "AdamW", "'s, not ", name, "'s"});
  }

  static Options options(const UpdatePlan& plan) {
    const UpdateSettings& set = plan.settings;
    return {set.lr, {set.momentum, set.square_decay}, set.eps, set.weight_decay, plan.uses_state[2], set.maximize};
  }

  static UpdatePlan plan(const Options& options) {
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "eps", options.eps);
    check_not_negative(name, "weight_decay", options.weight_decay);
    for (const double beta : std::array<double, 2>{options.betas.first, options.betas.second}) {
      if (!(beta >= 0 && beta < 1)) fail({name, ": betas must be at least 0 and below 1, but one is ", beta});
    }
    return {{.lr = options.lr,
             .weight_decay = options.weight_decay,
             .momentum = options.betas.first,
             .square_decay = options.betas.second,
             .eps = options.eps,
             .decoupled_decay = decoupled,
             .maximize = options.maximize},
            {true, true, options.amsgrad}};
  }
};

GRADWELL_COMPILE_CLASS_ONCE(OptimizerFor<AdamRule<false>>);
GRADWELL_COMPILE_CLASS_ONCE(OptimizerFor<AdamRule<true>>);

}  // namespace detail

namespace optim {

/// The Adam optimizer, with weight decay added to the gradient: `Adam optimizer(model.parameters(), {.lr = 1e-3});`
/// `lr`, `eps` and `weight_decay` must not be negative, and each beta must be from 0 to below 1.
class Adam : public detail::OptimizerFor<detail::AdamRule<false>> {
 public:
  using OptimizerFor::OptimizerFor;
};

/// Adam with decoupled weight decay, which shrinks the weight directly. The options have the same ranges as `Adam`'s.
class AdamW : public detail::OptimizerFor<detail::AdamRule<true>> {
 public:
  using OptimizerFor::OptimizerFor;
};

}  // namespace optim
}  // namespace gradwell
