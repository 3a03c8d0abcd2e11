#pragma once

#include <optional>

#include "gradwell/optim/optimizer.hpp"

namespace gradwell {
namespace optim {

/// Options of `SGD`.
struct SGDOptions {
  double lr = 1e-3;         ///< the learning rate
  double momentum = 0;      ///< the momentum factor; 0 for none
  double dampening = 0;     ///< the gradient enters the momentum buffer times 1 - dampening
  double weight_decay = 0;  ///< this times the weight is added to the gradient
  bool nesterov = false;    ///< uses Nesterov momentum, which needs momentum and no dampening
  bool maximize = false;    ///< maximizes the objective instead of minimizing it
};

/// A parameter group of `SGD`. An option left unset takes the optimizer's default.
struct SGDGroup {
  TensorList params = {};                   ///< the tensors to update
  std::optional<double> lr = {};            ///< the learning rate
  std::optional<double> momentum = {};      ///< the momentum factor; 0 for none
  std::optional<double> dampening = {};     ///< the gradient enters the momentum buffer times 1 - dampening
  std::optional<double> weight_decay = {};  ///< this times the weight is added to the gradient
  std::optional<bool> nesterov = {};        ///< uses Nesterov momentum, which needs momentum and no dampening
  std::optional<bool> maximize = {};        ///< maximizes the objective instead of minimizing it
};

}  // namespace optim

namespace detail {

struct SGDRule {
  using Options = optim::SGDOptions;
  using Group = optim::SGDGroup;
  static constexpr const char* name = "SGD";
  using Op = ops::Sgd;
  static constexpr std::array<const char*, 3> state_names{"momentum_buffer"};

  static Options merge(const Group& group, const Options& defaults) {
    return {group.lr.value_or(defaults.lr),
            group.momentum.value_or(defaults.momentum),
            group.dampening.value_or(defaults.dampening),
            group.weight_decay.value_or(defaults.weight_decay),
            group.nesterov.value_or(defaults.nesterov),
            group.maximize.value_or(defaults.maximize)};
  }

  template <class Visit>
  static void each_option(Options& options, const Visit& visit) {
    visit("lr", options.lr);
    visit("momentum", options.momentum);
    visit("dampening", options.dampening);
    visit("weight_decay", options.weight_decay);
    visit("nesterov", options.nesterov);
    visit("maximize", options.maximize);
  }

  static Options options(const UpdatePlan& plan) {
    const UpdateSettings& set = plan.settings;
    return {set.lr, set.momentum, set.dampening, set.weight_decay, set.nesterov, set.maximize};
  }

  static UpdatePlan plan(const Options& options) {
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "momentum", options.momentum);
    check_not_negative(name, "weight_decay", options.weight_decay);
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
      fail({"SGD: nesterov needs momentum and no dampening, but they are ", options.momentum, " and ",
            options.dampening});
    }
    return {{.lr = options.lr,
             .weight_decay = options.weight_decay,
             .momentum = options.momentum,
             .dampening = options.dampening,
             .nesterov = options.nesterov,
             .maximize = options.maximize},
            {options.momentum != 0, false, false}};
  }
};

GRADWELL_COMPILE_CLASS_ONCE(OptimizerFor<SGDRule>);

}  // namespace detail

namespace optim {

/// Stochastic gradient descent, with optional momentum: `SGD optimizer(model.parameters(), {.lr = 0.1});`
/// `lr`, `momentum` and `weight_decay` must not be negative.
class SGD : public detail::OptimizerFor<detail::SGDRule> {
 public:
  using OptimizerFor::OptimizerFor;
};

}  // namespace optim
}  // namespace gradwell
