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
  static constexpr const char* op = "rmsprop";
  static constexpr UpdateRule update = UpdateRule::rmsprop;

  static Options merge(const Group& group, const Options& defaults) {
    return {group.lr.value_or(defaults.lr),
            group.alpha.value_or(defaults.alpha),
            group.eps.value_or(defaults.eps),
            group.weight_decay.value_or(defaults.weight_decay),
            group.momentum.value_or(defaults.momentum),
            group.centered.value_or(defaults.centered),
            group.maximize.value_or(defaults.maximize)};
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
