// A group of parameters that share options, with their optimizer state. It builds the operands of the update kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "gradwell/ops/methods.hpp"

namespace gradwell::detail {

/// A group's options in the form that the kernels read, and which of the three state tensors they need.
struct UpdatePlan {
  UpdateSettings settings;
  std::array<bool, 3> uses_state{};
  /// The options that an optimizer with no kernel reads on the host. A change makes compiled steps record again.
  std::array<double, 7> constants{};
};

/// Describes one kind of optimizer to the code that all optimizers share.
struct OptimizerKind {
  const char* name;
  const OpDef* op;  ///< null for an optimizer that is written with ordinary ops
  KernelForType kernel_for;
  /// Calls `visit(name, value)` on each option, with a bool as 0 or 1. Returns the validated plan made from the values
  /// that `visit` returns.
  UpdatePlan (*map_options)(const UpdatePlan& plan, const std::function<double(const char*, double)>& visit);
  std::array<const char*, 3> state_names;
  /// Turns a parameter's shape into that of its state in `slot`, or returns false if it has none there. Null if all
  /// state has the parameter's shape.
  bool (*state_shape)(std::size_t slot, Shape& shape) = nullptr;
};

/// The hook slot that runs after an optimizer has updated the parameter.
inline constexpr int after_update = -1;
/// The hook slot that runs when the parameter is replaced, as by `remove_units`. It receives the new tensor.
inline constexpr int on_replacement = -2;
/// The hook slot that runs when an optimizer takes the parameter's gradient. It throws to refuse the step.
inline constexpr int before_update = -3;

inline void check_not_negative(const char* op, const char* option, double value) {
  if (!(value >= 0)) fail({op, ": ", option, " must be 0 or more, but is ", value});
}

class ParameterGroup {
 public:
  /// Undefined until the parameter's first step.
  struct State {
    AnyTensor step;
    std::array<AnyTensor, 3> tensors;
    AnyTensor master;  ///< of a parameter in a half type
  };

  ParameterGroup(std::vector<AnyTensor> parameters, const UpdatePlan& plan)
      : parameters_(std::move(parameters)), states_(parameters_.size()), plan_(plan) {}

  [[nodiscard]] const std::vector<AnyTensor>& parameters() const { return parameters_; }
  [[nodiscard]] const UpdatePlan& plan() const { return plan_; }
  [[nodiscard]] const State& state(std::size_t parameter) const { return states_[parameter]; }
  State& state(std::size_t parameter) { return states_[parameter]; }

  void set_plan(const UpdatePlan& plan) {
    plan_ = plan;
    for (const AnyTensor& settings : settings_) assign(settings, host_settings(view_of(settings).type()));
  }

  /// One launch for each type and device among the parameters that have gradients, whatever their group.
  struct Batch {
    DType dtype;
    const Backend* backend;
    List<Operand> operands = {};
  };

  /// Everything that a step launches. Building it may allocate, but changes no parameter.
  struct Step {
    AnyTensor skip;
    List<Batch> batches = {};
    List<AnyTensor> held = {};
    List<AnyTensor> hooked = {};
    /// Non-dense or half-precision parameters, each with the copy that the kernel updates in its place.
    List<std::pair<AnyTensor, AnyTensor>> write_back = {};
  };

  /// The gradient of one of the group's own handles, which may be undefined. Throws if its model no longer uses it.
  static AnyTensor gradient_to_apply(const char* name, const AnyTensor& parameter) {
    TensorCore& core = core_of(parameter);
    if (core.is_replaced) {
      fail({name, ": remove_units or quantize has replaced its parameter of shape ", parameter.shape(),
            ": make the optimizer afterwards, from the model's new parameters()"});
    }
    AnyTensor gradient = parameter.grad();
    if (gradient.defined()) {
      if (core.hooks) run_hooks(core.hooks, before_update, {}, gradient);
      core.grad_history.note_step(core.view.storage->version());
      check_same_device(name, core.view, view_of(gradient));
    } else if (core.is_trainable_leaf && core.owners() == 1 + core.watchers) {
      fail({name, ": nothing else holds its parameter of shape ", parameter.shape(), " any more, so what ",
            "took its place is not trained: change a weight in place, as with copy_, or make a new optimizer"});
    }
    return gradient;
  }

  void prepare(const OptimizerKind& kind, Step& step) {
    const char* op = kind.op->name;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      AnyTensor gradient = gradient_to_apply(kind.name, parameters_[i]);
      if (!gradient.defined()) continue;
      AnyTensor parameter = parameters_[i];
      if (core_of(parameter).hooks) step.hooked.push_back(parameter);
      const auto widen = ops_of(parameter).convert;
      if (widen != nullptr || (!parameter.is_contiguous() && !is_dense(view_of(parameter)))) {
        (void)check_write(op, parameter, {});
        parameter = step.write_back.emplace_back(parameter, widen != nullptr ? master_of(i) : parameter.clone()).second;
        if (widen != nullptr) gradient = widen(gradient);
      }
      const View& view = view_of(parameter);
      List<Operand>& operands = batch_for(step, view).operands;
      operands.push_back(updates(view));
      operands.push_back(reads(step.held.emplace_back(laid_out_like(gradient, view))));
      add_state(states_[i], view, operands);
      operands.push_back(reads(settings_on(view.backend(), element_type<std::uint8_t>())));
      const bool brings_skip = step.skip.defined() && operands.size() == ops::Update::skip;
      operands.push_back(brings_skip ? reads(step.held.emplace_back(transfer(step.skip, view.backend()))) : Operand{});
    }
  }

  /// The float copy of a parameter in a half type, in which steps too small for that type add up. Elements that were
  /// changed since the last step, as by loading or pruning, are taken from the parameter. Grad mode must be off.
  const AnyTensor& master_of(std::size_t index) {
    const AnyTensor& parameter = parameters_[index];
    AnyTensor& master = states_[index].master;
    {
      const auto made_once = outside_any_recording();
      master = master.defined() ? transfer(master, view_of(parameter).backend()) : ops_of(parameter).convert(parameter);
    }
    ops_of(parameter).refresh_master(master, parameter);
    return master;
  }

  /// The settings as a tensor. Kernels take them as bytes, so that no arithmetic need be compiled for their type. As
  /// float64, the tensor holds only the numbers. A group is always asked for the same type.
  const AnyTensor& settings_on(Backend& backend, const ElementType& type) {
    for (const AnyTensor& settings : settings_) {
      if (&view_of(settings).backend() == &backend) return settings;
    }
    const auto made_once = outside_any_recording();
    return settings_.emplace_back(transfer(host_settings(type), backend));
  }

  /// Keeps the making of state out of a compiled function's plan, so that it happens once.
  struct OutsidePlan {
    Scoped<Tracer*> untraced;
    Scoped<Deferral*> undeferred{current_deferral, nullptr};
  };

  /// An optimizer that is constructed inside a traced function starts afresh at each replay, so its state is traced.
  [[nodiscard]] OutsidePlan outside_any_recording() const {
    return {{current_tracer, made_in_ == current_trace() ? current_tracer : nullptr}};
  }

  std::optional<double> initial_lr;

 private:
  Batch& batch_for(Step& step, const View& parameter) const {
    for (Batch& batch : step.batches) {
      if (batch.dtype == parameter.type().dtype && batch.backend == &parameter.backend()) return batch;
    }
    step.batches.push_back({parameter.type().dtype, &parameter.backend()});
    step.batches.back().operands.reserve(parameters_.size() * ops::Update::operand_count);
    return step.batches.back();
  }

  /// State is made at a parameter's first step, and follows it to another device.
  void add_state(State& state, const View& parameter, List<Operand>& operands) const {
    const auto made_once = outside_any_recording();
    const bool has_state = plan_.uses_state != std::array<bool, 3>{};
    if (has_state && !state.step.defined()) {
      state.step = zeros_for(allocate("step", element_type<std::int64_t>(), {}, parameter.backend()));
    }
    if (has_state) state.step = transfer(state.step, parameter.backend());
    operands.push_back(has_state ? updates(state.step) : Operand{});
    for (std::size_t i = 0; i < state.tensors.size(); ++i) {
      AnyTensor& tensor = state.tensors[i];
      if (plan_.uses_state[i])
        tensor = tensor.defined() ? laid_out_like(tensor, parameter) : zeros_for(alias(parameter));
      operands.push_back(plan_.uses_state[i] ? updates(tensor) : Operand{});
    }
  }

  [[nodiscard]] AnyTensor host_settings(const ElementType& type) const {
    const std::size_t bytes = type.bytes == 1 ? sizeof(UpdateSettings) : offsetof(UpdateSettings, decoupled_decay);
    AnyTensor settings = allocate("step", type, {bytes / static_cast<std::size_t>(type.bytes)}, host_backend());
    note_host_access(view_of(settings));
    std::memcpy(view_of(settings).address(), &plan_.settings, bytes);
    return settings;
  }

  std::vector<AnyTensor> parameters_;
  std::vector<State> states_;
  UpdatePlan plan_;
  std::uint32_t made_in_ = current_trace();
  std::vector<AnyTensor> settings_;  // one for each device
};

}  // namespace gradwell::detail
