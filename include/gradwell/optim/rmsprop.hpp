#pragma once

#include <optional>

#include "gradwell/optim/optimizer.hpp"

namespace gradwell {
namespace optim {

/// Options of `RMSprop`.
struct RMSpropOptions {
  double lr = 1e-2;         ///< the learning rate
  double alpha = 0.99;      ///< the decay rate of the gradient's mean square
  double eps = 1e-8;        ///< added to the denominator
  double weight_decay = 0;  ///< this times the weight is added to the gradient
  double momentum = 0;      ///< the momentum factor; 0 for none
  bool centered = false;    ///< normalizes by the gradient's variance, not its mean square
  bool maximize = false;    ///< maximizes the objective instead of minimizing it
};

/// A parameter group of `RMSprop`. An option left unset takes the optimizer's default.
struct RMSpropGroup {
  TensorList params = {};                   ///< the tensors to update
  std::optional<double> lr = {};            ///< the learning rate
  std::optional<double> alpha = {};         ///< the decay rate of the gradient's mean square
  std::optional<double> eps = {};           ///< added to the denominator
  std::optional<double> weight_decay = {};  ///< this times the weight is added to the gradient
  std::optional<double> momentum = {};      ///< the momentum factor; 0 for none
  std::optional<bool> centered = {};        ///< normalizes by the gradient's variance, not its mean square
  std::optional<bool> maximize = {};        ///< maximizes the objective instead of minimizing it
};

}  // namespace optim

namespace detail {

struct RMSpropRule {
  using Options = optim::RMSpropOptions;
  using Group = optim::RMSpropGroup;
  static constexpr const char* name = "RMSprop";
  using Op = ops::Rmsprop;
  static constexpr std::array<const char*, 3> state_names{"momentum_buffer", "square_avg", "grad_avg"};

  static Options merge(const Group& group, const Options& defaults) {
    return {group.lr.value_or(defaults.lr),
            group.alpha.value_or(defaults.alpha),
            group.eps.value_or(defaults.eps),
            group.weight_decay.value_or(defaults.weight_decay),
            group.momentum.value_or(defaults.momentum),
            group.centered.value_or(defaults.centered),
            group.maximize.value_or(defaults.maximize)};
  }

  template <class Visit>
  static void each_option(Options& options, const Visit& visit) {
    visit("lr", options.lr);
    visit("alpha", options.alpha);
    visit("eps", options.eps);
    visit("weight_decay", options.weight_decay);
    visit("momentum", options.momentum);
    visit("centered", options.centered);
    visit("maximize", options.maximize);
  }

  static Options options(const UpdatePlan& plan) {
    const UpdateSettings& set = plan.settings;
    return {set.lr, set.square_decay, set.eps, set.weight_decay, set.momentum, plan.uses_state[2], set.maximize};
  }

  static UpdatePlan plan(const Options& options) {
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "alpha", options.alpha);
    check_not_negative(name, "eps", options.eps);
    check_not_negative(name, "weight_decay", options.weight_decay);
    check_not_negative(name, "momentum", options.momentum);
    return {{.lr = options.lr,
             .weight_decay = options.weight_decay,
             .momentum = options.momentum,
             .square_decay = options.alpha,
             .eps = options.eps,
             .maximize = options.maximize},
            {options.momentum != 0, true, options.centered}};
  }
};

GRADWELL_COMPILE_CLASS_ONCE(OptimizerFor<RMSpropRule>);

}  // namespace detail

namespace optim {

/// The RMSprop optimizer: it divides each gradient by the root of a moving average of its square. No option may be
/// negative.
class RMSprop : public detail::OptimizerFor<detail::RMSpropRule> {
 public:
  using OptimizerFor::OptimizerFor;
};

}  // namespace optim
}  // namespace gradwell
