// Adafactor (Shazeer and Stern, 2018), in PyTorch's form.
#pragma once

#include <cstddef>
#include <optional>

#include "gradwell/optim/composed.hpp"

namespace gradwell {
namespace optim {

/// The two floors of `Adafactor`: `{.eps = {1e-30, 1e-3}}`, or `{.eps = {std::nullopt, 1e-3}}`.
struct AdafactorEps {
  std::optional<double> first = {};  ///< of the gradient's root mean square; unset, the epsilon of the parameter's type
  double second = 1e-3;              ///< of the parameter's root mean square, which scales its step
};

/// Options of `Adafactor`.
struct AdafactorOptions {
  double lr = 1e-2;           ///< step n moves a parameter by min(lr, 1 / sqrt(n)) of its own size
  double beta2_decay = -0.8;  ///< step n enters the mean squares with the weight n to this power; at most 0
  AdafactorEps eps = {};      ///< the floors
  double d = 1;               ///< an update's root mean square is clipped to this; at least 1
  double weight_decay = 0;    ///< each step first multiplies the weight by 1 - lr * weight_decay
  bool maximize = false;      ///< maximizes the objective instead of minimizing it
};

/// A parameter group of `Adafactor`. An option left unset takes the optimizer's default.
struct AdafactorGroup {
  TensorList params = {};                   ///< the tensors to update
  std::optional<double> lr = {};            ///< as in `AdafactorOptions`
  std::optional<double> beta2_decay = {};   ///< as in `AdafactorOptions`
  std::optional<AdafactorEps> eps = {};     ///< the floors
  std::optional<double> d = {};             ///< an update's root mean square is clipped to this
  std::optional<double> weight_decay = {};  ///< as in `AdafactorOptions`
  std::optional<bool> maximize = {};        ///< maximizes the objective instead of minimizing it
};

}  // namespace optim

namespace detail {

struct AdafactorRule {
  using Options = optim::AdafactorOptions;
  using Group = optim::AdafactorGroup;
  static constexpr const char* name = "Adafactor";
  static constexpr std::array<const char*, 3> state_names{"row_var", "col_var", "variance"};
  static constexpr double unset = -1;  // the first epsilon, where it must be a number

  static bool state_shape(std::size_t slot, Shape& shape) {
    if (shape.ndim() < 2 || slot == 2) return shape.ndim() < 2 && slot == 2;
    shape[slot == 0 ? -1 : -2] = 1;
    return true;
  }

  static Options merge(const Group& group, const Options& defaults) {
    return {group.lr.value_or(defaults.lr),
            group.beta2_decay.value_or(defaults.beta2_decay),
            group.eps.value_or(defaults.eps),
            group.d.value_or(defaults.d),
            group.weight_decay.value_or(defaults.weight_decay),
            group.maximize.value_or(defaults.maximize)};
  }

  static std::optional<double> if_set(double eps) { return eps == unset ? std::nullopt : std::optional<double>(eps); }

  template <class Visit>
  static void each_option(Options& options, const Visit& visit) {
    double eps1 = options.eps.first.value_or(unset);
    visit("lr", options.lr);
    visit("beta2_decay", options.beta2_decay);
    visit("eps1", eps1);
    visit("eps2", options.eps.second);
    visit("d", options.d);
    visit("weight_decay", options.weight_decay);
    visit("maximize", options.maximize);
    options.eps.first = if_set(eps1);
  }

  static Options options(const UpdatePlan& plan) {
    const auto& numbers = plan.constants;
    return {plan.settings.lr,           numbers[0],     {if_set(numbers[1]), numbers[2]}, numbers[3],
            plan.settings.weight_decay, numbers[4] != 0};
  }

  static UpdatePlan plan(const Options& options) {
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "eps", options.eps.first.value_or(0));
    check_not_negative(name, "eps", options.eps.second);
    check_not_negative(name, "weight_decay", options.weight_decay);
    if (!(options.beta2_decay <= 0)) fail({"Adafactor: beta2_decay must be 0 or less, but is ", options.beta2_decay});
    if (!(options.d >= 1)) fail({"Adafactor: d must be 1 or more, but is ", options.d});
    // The last constant says whether there is any decay, since a step without it saves a pass over the weight.
    return {{.lr = options.lr, .weight_decay = options.weight_decay},
            {},
            {options.beta2_decay, options.eps.first.value_or(unset), options.eps.second, options.d,
             options.maximize ? 1.0 : 0.0, options.weight_decay != 0 ? 1.0 : 0.0}};
  }

  static double epsilon_of(DType dtype) {
    if (is_half(dtype)) return dtype == DType::bfloat16 ? 0x1p-7 : 0x1p-10;
    return dtype == DType::float32 ? 0x1p-23 : 0x1p-52;
  }

  template <class T>
  static void update(const ComposedStep<T>& step, const Options& options) {
    using Real = typename ComposedStep<T>::Real;
    const double floor = options.eps.first.value_or(epsilon_of(step.stored_as));
    const auto root_mean_square = [](const Tensor<T>& x) { return cast<Real>(sqrt(mean(square(x)))); };
    const Tensor<Real> number = cast<Real>(step.number);
    const Tensor<Real> size =
        clamp_min(root_mean_square(step.parameter), options.eps.second) * minimum(step.lr, rsqrt(number));
    const Tensor<T> gain = cast<T>(pow(number, options.beta2_decay));
    const auto blend = [&](const Tensor<T>& state, const Tensor<T>& value) {
      return state.add_((value - state) * gain);
    };

    Tensor<T> variance = square(step.gradient);
    if (step.gradient.ndim() < 2) {
      variance = blend(step.states[2], variance).clone();
    } else {
      const Tensor<T> rows = blend(step.states[0], mean(variance, -1, true));
      const Tensor<T> columns = blend(step.states[1], mean(variance, -2, true));
      variance = {};
      variance = rows / clamp_min(mean(rows, -2, true), floor) * columns;
    }
    const Tensor<T> direction = rsqrt(variance.clamp_(floor * floor)).mul_(step.gradient);
    variance = {};
    const Tensor<Real> rate = size / clamp_min(root_mean_square(direction) / options.d, 1);
    if (options.weight_decay != 0) step.parameter.mul_(cast<T>(1 - step.lr * step.weight_decay));
    step.parameter.add_(direction.mul_(cast<T>(options.maximize ? rate : -rate)));
  }
};

}  // namespace detail

namespace optim {

/// The Adafactor optimizer. For a matrix it keeps only the mean square of each row and of each column of the gradient,
/// so its state is far smaller than Adam's.
class Adafactor : public detail::ComposedOptimizer<detail::AdafactorRule> {
 public:
  using ComposedOptimizer::ComposedOptimizer;
};

}  // namespace optim
}  // namespace gradwell
