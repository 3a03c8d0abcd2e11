#pragma once

#include <optional>

#include "gradwell/optim/optimizer.hpp"

namespace gradwell {
namespace optim {

/// Options of `Adagrad`.
struct AdagradOptions {
  double lr = 1e-2;                      ///< the learning rate
  double lr_decay = 0;                   ///< after n steps, the rate is divided by 1 + n * lr_decay
  double weight_decay = 0;               ///< this times the weight is added to the gradient
  double initial_accumulator_value = 0;  ///< where the sum of squares starts
  double eps = 1e-10;                    ///< added to the denominator
  bool maximize = false;                 ///< maximizes the objective instead of minimizing it
};

/// A parameter group of `Adagrad`. An option left unset takes the optimizer's default.
struct AdagradGroup {
  TensorList params = {};                   ///< the tensors to update
  std::optional<double> lr = {};            ///< the learning rate
  std::optional<double> lr_decay = {};      ///< after n steps, the rate is divided by 1 + n * lr_decay
  std::optional<double> weight_decay = {};  ///< this times the weight is added to the gradient
  std::optional<double> eps = {};           ///< added to the denominator
  std::optional<bool> maximize = {};        ///< maximizes the objective instead of minimizing it
};

}  // namespace optim

namespace detail {

struct AdagradRule {
  using Options = optim::AdagradOptions;
  using Group = optim::AdagradGroup;
  static constexpr const char* name = "Adagrad";
  using Op = ops::Adagrad;
  static constexpr std::array<const char*, 3> state_names{nullptr, "sum"};

  static Options merge(const Group& group, const Options& defaults) {
    return {group.lr.value_or(defaults.lr),
            group.lr_decay.value_or(defaults.lr_decay),
            group.weight_decay.value_or(defaults.weight_decay),
            defaults.initial_accumulator_value,
            group.eps.value_or(defaults.eps),
            group.maximize.value_or(defaults.maximize)};
  }

  template <class Visit>
  static void each_option(Options& options, const Visit& visit) {
    visit("lr", options.lr);
    visit("lr_decay", options.lr_decay);
    visit("weight_decay", options.weight_decay);
    visit("initial_accumulator_value", options.initial_accumulator_value);
    visit("eps", options.eps);
    visit("maximize", options.maximize);
  }

  static Options options(const UpdatePlan& plan) {
    const UpdateSettings& set = plan.settings;
    return {set.lr, set.lr_decay, set.weight_decay, set.initial_square, set.eps, set.maximize};
  }

  static UpdatePlan plan(const Options& options) {
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "lr_decay", options.lr_decay);
    check_not_negative(name, "weight_decay", options.weight_decay);
    check_not_negative(name, "initial_accumulator_value", options.initial_accumulator_value);
    check_not_negative(name, "eps", options.eps);
    return {{.lr = options.lr,
             .weight_decay = options.weight_decay,
             .eps = options.eps,
             .lr_decay = options.lr_decay,
             .initial_square = options.initial_accumulator_value,
             .maximize = options.maximize},
            {false, true, false}};
  }
};

}  // namespace detail

namespace optim {

/// The Adagrad optimizer: it divides each gradient by the root of the sum of its squares so far. No option may be
/// negative.
class Adagrad : public detail::OptimizerFor<detail::AdagradRule> {
 public:
  using OptimizerFor::OptimizerFor;
};

}  // namespace optim
}  // namespace gradwell
