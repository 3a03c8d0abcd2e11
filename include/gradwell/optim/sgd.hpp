#pragma once

#include <optional>

#include "gradwell/optim/optimizer.hpp"

namespace gradwell {
namespace optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

struct SGDGroup {
  TensorList params = {};
  std::optional<double> lr = {};
  std::optional<double> momentum = {};
  std::optional<double> dampening = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> nesterov = {};
  std::optional<bool> maximize = {};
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

}  // namespace detail

namespace optim {

class SGD : public detail::OptimizerFor<detail::SGDRule> {
 public:
  using OptimizerFor::OptimizerFor;
};

}  // namespace optim
}  // namespace gradwell
