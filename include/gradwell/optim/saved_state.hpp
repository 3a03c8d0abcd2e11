// An optimizer's options and state as named tensors: "param_groups.0.lr", "state.3.exp_avg" and so on.
#pragma once

#include <string>
#include <vector>

#include "gradwell/ops/state.hpp"
#include "gradwell/optim/parameter_group.hpp"

namespace gradwell::detail {

/// This and `load_groups` are templates, so that only programs that call them compile them.
GRADWELL_LAZY StateDict save_groups(const OptimizerKind& kind, const std::vector<ParameterGroup>& groups) {
  using Real = double;
  StateDict saved;
  std::size_t number = 0;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const ParameterGroup& group = groups[index];
    const std::string prefix = join({"param_groups.", index, "."});
    kind.map_options(group.plan(), [&](const char* name, double value) {
      saved.set(prefix + name, tensor<Real>(value));
      return value;
    });
    if (group.initial_lr) saved.set(prefix + "initial_lr", tensor<Real>(*group.initial_lr));
    saved.set(prefix + "size", tensor<std::int64_t>(group.parameters().size()));
    for (std::size_t i = 0; i < group.parameters().size(); ++i, ++number) {
      const ParameterGroup::State& state = group.state(i);
      if (state.step.defined()) saved.set(join({"state.", number, ".step"}), state.step);
      if (state.master.defined()) saved.set(join({"state.", number, ".master"}), state.master);
      for (std::size_t slot = 0; slot < state.tensors.size(); ++slot) {
        if (state.tensors[slot].defined())
          saved.set(join({"state.", number, ".", kind.state_names[slot]}), state.tensors[slot]);
      }
    }
  }
  return saved;
}

/// State that belongs to all of an optimizer's parameters together. It takes the place of each parameter's own.
class JointState {
 public:
  virtual void save(StateDict& state) const = 0;
  /// Reads the entries that `options_in` leaves out. If it throws, nothing has changed.
  virtual void load(const StateDict& state, const ParameterGroup& group) = 0;

 protected:
  ~JointState() = default;
};

/// The entries that are not joint state: the options, and the master weights.
GRADWELL_LAZY StateDict options_in(const StateDict& state) {
  StateDict options;
  for (const auto& [name, tensor] : state) {
    if (!name.starts_with("state.") || name.ends_with(".master")) options.set(name, tensor);
  }
  return options;
}

/// Reads the entries of a state dict, and collects those that are missing, mismatched or unexpected for one error.
class StateReader {
 public:
  explicit StateReader(const StateDict& state) : state_(state) {}

  /// The entry `name`, or an undefined tensor if it is absent.
  AnyTensor take(const std::string& name, DType dtype, const Shape& shape, bool is_required) {
    if (!state_.contains(name)) {
      if (is_required) faults_.missing(name);
      return {};
    }
    taken_.set(name, state_.at(name));
    faults_.check_fit(name, state_.at(name), dtype, shape);
    return state_.at(name);
  }

  void finish(const char* what) {
    for (const auto& [name, tensor] : state_) {
      if (!taken_.contains(name)) faults_.unexpected(name);
    }
    faults_.throw_if_any(what);
  }

 private:
  const StateDict& state_;
  StateDict taken_;
  StateFaults faults_;
};

/// Builds new groups over the same parameters from `saved`. `groups` is untouched, so a failure changes nothing.
GRADWELL_LAZY std::vector<ParameterGroup> load_groups(const OptimizerKind& kind,
                                                      const std::vector<ParameterGroup>& groups,
                                                      const StateDict& saved) {
  // A kernel's plan with every option at zero uses only the state that the optimizer cannot do without.
  std::array<bool, 3> always_used{true, true, true};
  if (kind.op != nullptr)
    always_used = kind.map_options({}, [](const char* /*name*/, double value) { return value; }).uses_state;
  StateReader reader(saved);
  std::vector<ParameterGroup> loaded;
  std::size_t number = 0;
  for (const ParameterGroup& old : groups) {
    const std::string prefix = join({"param_groups.", loaded.size(), "."});
    kind.map_options(old.plan(), [&](const char* name, double value) {
      reader.take(prefix + name, DType::float64, {}, true);
      return value;
    });
    reader.take(prefix + "initial_lr", DType::float64, {}, false);
    reader.take(prefix + "size", DType::int64, {}, true);
    ParameterGroup& group = loaded.emplace_back(old.parameters(), old.plan());
    for (std::size_t i = 0; i < group.parameters().size(); ++i, ++number) {
      const AnyTensor& parameter = group.parameters()[i];
      ParameterGroup::State& state = group.state(i);
      state.step = reader.take(join({"state.", number, ".step"}), DType::int64, {}, false);
      state.master = reader.take(join({"state.", number, ".master"}), DType::float32, parameter.shape(), false);
      for (std::size_t slot = 0; slot < state.tensors.size() && state.step.defined(); ++slot) {
        Shape shape = parameter.shape();
        if (kind.state_names[slot] == nullptr || (kind.state_shape && !kind.state_shape(slot, shape))) continue;
        state.tensors[slot] = reader.take(join({"state.", number, ".", kind.state_names[slot]}), parameter.dtype(),
                                          shape, always_used[slot]);
      }
    }
  }
  reader.finish("optimizer");

  const NoGrad no_grad;
  for (std::size_t index = 0; ParameterGroup & group : loaded) {
    const std::string prefix = join({"param_groups.", index++, "."});
    const auto option = [&](const char* name, double /*old*/) {
      return typed<double>(in_type(saved.at(prefix + name), DType::float64)).item();
    };
    const std::int64_t size = saved.get<std::int64_t>(prefix + "size").item();
    if (size != std::ssize(group.parameters()))
      fail({"load_state_dict: group ", index - 1, " of the state has ", size, " parameters, but the optimizer's has ",
            group.parameters().size()});
    group.set_plan(kind.map_options(group.plan(), option));
    if (saved.contains(prefix + "initial_lr"))
      check_not_negative(kind.name, "initial_lr", *(group.initial_lr = option("initial_lr", 0)));
    for (std::size_t i = 0; i < group.parameters().size(); ++i) {
      ParameterGroup::State& state = group.state(i);
      const DType dtype = group.parameters()[i].dtype();
      state.master =
          state.master.defined() && is_half(dtype) ? in_type(state.master, DType::float32).clone() : AnyTensor();
      if (!state.step.defined()) continue;
      check_not_negative(kind.name, "step", static_cast<double>(typed<std::int64_t>(state.step).item()));
      state.step = state.step.clone();
      for (AnyTensor& tensor : state.tensors) {
        if (tensor.defined()) tensor = in_type(tensor, is_half(dtype) ? DType::float32 : dtype).clone();
      }
    }
  }
  return loaded;
}

}  // namespace gradwell::detail
