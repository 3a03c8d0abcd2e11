// Optimizers whose rule needs sums or products over a whole parameter, and so is written with ordinary ops.
//
// The rate, the momentum, the weight decay and the step count stay in tensors, as they do for the update kernels. So a
// step never waits for a GPU, and a compiled step follows its schedule.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gradwell/optim/optimizer.hpp"

namespace gradwell::detail {

/// What a rule updates in place, and what it reads. T is float or double.
template <class T>
struct ComposedStep {
  using Real = Lazy<double, T>;

  Tensor<T> parameter;
  Tensor<T> gradient;
  std::array<Tensor<T>, 3> states;
  Tensor<Lazy<std::int64_t, T>> number;  ///< of this step, from 1
  Tensor<Real> lr, weight_decay, momentum;
  DType stored_as;  ///< the parameter's own type, which may be a half type
};

/// Implements an optimizer from a rule that has `update(ComposedStep<T>&, options)` in place of a kernel.
template <class Rule>
class ComposedOptimizer : public OptimizerFor<Rule> {
 public:
  using OptimizerFor<Rule>::OptimizerFor;

 private:
  using Count = Lazy<std::int64_t, Rule>;
  using Real = Lazy<double, Rule>;

  void step_with_ops(const AnyTensor& skip, const Objective* /*objective*/) override {
    const NoGrad no_grad;
    std::vector<ParameterGroup>& groups = this->begin_step();
    List<AnyTensor> gradients;  // all are checked before any parameter changes
    for (const ParameterGroup& group : groups) {
      for (const AnyTensor& parameter : group.parameters()) {
        if (gradients.emplace_back(ParameterGroup::gradient_to_apply(Rule::name, parameter)).defined())
          (void)check_write(Rule::name, parameter, {});
      }
    }
    optimizer_steps.fetch_add(1, std::memory_order_relaxed);
    const AnyTensor* gradient = gradients.data();
    for (ParameterGroup& group : groups) {
      for (std::size_t i = 0; i < group.parameters().size(); ++i, ++gradient) {
        if (!gradient->defined() || gradient->numel() == 0) continue;
        AnyTensor parameter = group.parameters()[i];
        parameter.dtype() == DType::float64 ? update<double>(group, i, *gradient, skip)
                                            : update<float>(group, i, *gradient, skip);
        run_hooks(core_of(parameter).hooks, after_update, {}, parameter);
      }
    }
  }

  /// State is made at a parameter's first step, and follows it to another device.
  template <class T>
  static ParameterGroup::State& state_of(ParameterGroup& group, std::size_t index) {
    const auto made_once = group.outside_any_recording();
    const AnyTensor& parameter = group.parameters()[index];
    const Device device = parameter.device();
    ParameterGroup::State& state = group.state(index);
    for (std::size_t slot = 0; slot < state.tensors.size(); ++slot) {
      AnyTensor& tensor = state.tensors[slot];
      if (Shape shape = parameter.shape(); Rule::state_shape(slot, shape))
        tensor = tensor.defined() ? tensor.to(device) : AnyTensor(zeros<T>(shape, device));
    }
    state.step = state.step.defined() ? state.step.to(device) : AnyTensor(zeros<Count>({}, device));
    return state;
  }

  /// A step that may be skipped works on copies, and then picks the old or the new values on the device.
  template <class T>
  static void update(ParameterGroup& group, std::size_t index, const AnyTensor& gradient, const AnyTensor& given_skip) {
    const AnyTensor& parameter = group.parameters()[index];
    const ParameterGroup::State& state = state_of<T>(group, index);
    const auto convert = ops_of(parameter).convert;
    const auto wide = [&](const AnyTensor& tensor) { return typed<T>(convert != nullptr ? convert(tensor) : tensor); };
    const auto skip = typed<Lazy<bool, T>>(given_skip.defined() ? given_skip.to(parameter.device()) : given_skip);
    const auto scratch = [&]<class U>(const Tensor<U>& old) { return skip.defined() ? old.clone() : old; };
    const auto commit = [&]<class U>(const Tensor<U>& old, const Tensor<U>& fresh) {
      if (skip.defined()) old.copy_(where(skip, old, fresh));
    };
    const auto settings = typed<Real>(group.settings_on(view_of(parameter).backend(), element_type<Real>()));
    const auto setting = [&](std::size_t offset) { return settings[static_cast<std::int64_t>(offset / sizeof(Real))]; };

    const Tensor<T> weights = typed<T>(convert != nullptr ? group.master_of(index) : parameter);
    ComposedStep<T> step{.parameter = scratch(weights),
                         .gradient = wide(gradient),
                         .states = {},
                         .number = scratch(typed<Count>(state.step)).add_(1),
                         .lr = setting(offsetof(UpdateSettings, lr)),
                         .weight_decay = setting(offsetof(UpdateSettings, weight_decay)),
                         .momentum = setting(offsetof(UpdateSettings, momentum)),
                         .stored_as = parameter.dtype()};
    for (std::size_t slot = 0; slot < step.states.size(); ++slot) {
      if (state.tensors[slot].defined()) step.states[slot] = scratch(typed<T>(state.tensors[slot]));
    }
    Rule::update(step, Rule::options(group.plan()));
    for (std::size_t slot = 0; slot < step.states.size(); ++slot) {
      if (state.tensors[slot].defined()) commit(typed<T>(state.tensors[slot]), step.states[slot]);
    }
    commit(typed<Count>(state.step), step.number);
    commit(weights, step.parameter);
    if (convert != nullptr) copy_into(parameter, convert(weights));
  }
};

}  // namespace gradwell::detail
