#pragma once

#include <optional>

#include "gradwell/optim/optimizer.hpp"

namespace gradwell {
namespace optim {

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

struct RMSpropGroup {
  TensorList params = {};
  std::optional<double> lr = {};
  std::optional<double> alpha = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
  std::optional<double> momentum = {};
  std::optional<bool> centered = {};
  std::optional<bool> maximize = {};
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

}  // namespace detail

namespace optim {

class RMSprop : public detail::OptimizerFor<detail::RMSpropRule> {
 public:
  using OptimizerFor::OptimizerFor;
};

}  // namespace optim
}  // namespace gradwell
