// The interface that all optimizers share.
#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwell/nn/forgotten_parts.hpp"
#include "gradwell/optim/saved_state.hpp"

namespace gradwell::amp {
template <class T>
class GradScaler;
}

namespace gradwell::detail {

/// The closure of a step, for an optimizer that evaluates it again. Reading a loss waits for the device.
struct Objective {
  std::function<double()> first_loss;
  std::function<double()> evaluate;
};

}  // namespace gradwell::detail

namespace gradwell::optim {

/// Options of `Optimizer::zero_grad`.
struct ZeroGradOptions {
  bool set_to_none = true;  ///< drops the gradients; if false, fills them with zeros in place
};

/// The base of all optimizers. It holds parameters in groups, each with its own options. A function that takes a
/// `group` index throws `Error` if it is out of range.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient.
  /// @throws Error if a parameter was replaced in its model, or, at the first step, if a module's `members()` appears
  /// to omit a part that has a gradient.
  void step() { step_unless({}); }

  /// Calls `closure` with gradients enabled, and then updates the parameters. `LBFGS` calls it several times.
  /// @param closure  Clears the gradients, computes the loss, calls its `backward`, and returns it: a tensor or a
  /// number.
  /// @return What the first call returned.
  template <class Closure>
  std::decay_t<std::invoke_result_t<Closure&>> step(Closure&& closure) {
    using Loss = std::decay_t<std::invoke_result_t<Closure&>>;
    static_assert(detail::TensorOrScalar<Loss>, "gradwell: the closure of step must return the loss");
    const EnableGrad enable_grad;
    Loss first = closure();
    if (kind_.op != nullptr) return step(), first;
    const auto number = [](const Loss& loss) {
      if constexpr (detail::is_tensor<Loss>) {
        return static_cast<double>(loss.item());
      } else {
        return static_cast<double>(loss);
      }
    };
    const auto again = [&] {
      const EnableGrad enable_again;
      return number(closure());
    };
    const detail::Lazy<detail::Objective, Loss> objective{[&] { return number(first); }, again};
    step_with_ops({}, &objective);
    return first;
  }

  /// Clears the gradient of every parameter.
  GRADWELL_MEMBER void zero_grad(const ZeroGradOptions& options = {}) {
    detail::depend_on(revision_);
    for (const detail::ParameterGroup& group : groups_) {
      for (const AnyTensor& parameter : group.parameters()) {
        const AnyTensor gradient = options.set_to_none ? AnyTensor{} : parameter.grad();
        parameter.set_grad({});
        if (!gradient.defined()) continue;
        detail::clear(detail::view_of(gradient));
        parameter.set_grad(gradient.requires_grad() ? gradient.detach() : gradient);
      }
    }
  }

  /// The number of parameter groups.
  [[nodiscard]] std::size_t num_param_groups() const { return groups_.size(); }
  /// The parameters of a group.
  [[nodiscard]] const std::vector<AnyTensor>& parameters(std::size_t group = 0) const {
    return groups_[checked(group)].parameters();
  }

  /// The current learning rate of a group.
  /// @throws Error inside a function compiled with `assume_static`.
  [[nodiscard]] double lr(std::size_t group = 0) const { return plan(group).settings.lr; }
  /// Sets the learning rate of every group.
  /// @throws Error if `lr` is negative, or inside a function compiled with `assume_static`.
  void set_lr(double lr) {
    for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(lr, group);
  }
  /// Sets the learning rate of one group.
  void set_lr(double lr, std::size_t group) {
    detail::check_not_negative(kind_.name, "lr", lr);
    detail::UpdatePlan plan = groups_[checked(group)].plan();
    plan.settings.lr = lr;
    set_plan(group, plan);
  }

  /// A group's learning rate before any schedule changed it.
  [[nodiscard]] double initial_lr(std::size_t group = 0) const {
    return groups_[checked(group)].initial_lr.value_or(lr(group));
  }
  /// Sets the base rate from which schedules start. The current rate is unchanged.
  void set_initial_lr(double lr, std::size_t group) { groups_[checked(group)].initial_lr = lr; }

  /// Sets the momentum of every group. For Adam, it sets the first beta.
  /// @throws Error if the optimizer has no momentum.
  virtual void set_momentum(double momentum) = 0;

  /// The options of each group and the state of each parameter, under names such as "param_groups.0.lr" and
  /// "state.3.exp_avg". The state tensors are shared with the optimizer, not copied.
  GRADWELL_LAZY [[nodiscard]] StateDict state_dict() const {
    StateDict state = detail::save_groups(kind_, groups_);
    if (const detail::JointState* joint = const_cast<Optimizer*>(this)->joint_state()) joint->save(state);
    return state;
  }

  /// Restores the options and state that `state_dict` returned.
  /// @throws Error unless `state` is from the same kind of optimizer, with the same groups and parameter shapes. The
  /// optimizer is then unchanged.
  GRADWELL_LAZY void load_state_dict(const StateDict& state) {
    detail::JointState* const joint = joint_state();
    auto loaded = detail::load_groups(kind_, groups_, joint != nullptr ? detail::options_in(state) : state);
    if (joint != nullptr) joint->load(state, loaded.front());
    groups_ = std::move(loaded);
    revision_.advance();
  }

 protected:
  explicit Optimizer(const detail::OptimizerKind& kind) : kind_(kind) {}

  /// A tensor that is listed twice, as a shared weight may be, is updated once.
  [[gnu::cold]] GRADWELL_MEMBER void add_group(const TensorList& given, const detail::UpdatePlan& plan) {
    detail::PointerIndex elsewhere;
    for (const detail::ParameterGroup& group : groups_) {
      for (const AnyTensor& parameter : group.parameters()) elsewhere.add(&detail::core_of(parameter));
    }
    detail::PointerIndex seen;
    std::vector<AnyTensor> parameters;
    for (std::size_t i = 0; i < given.size(); ++i) {
      const AnyTensor& tensor = given[i];
      const auto check = [&](bool holds, const char* fault) {
        if (!holds)
          detail::fail({kind_.name, ": parameter ", i, " (", tensor.dtype(), " ", tensor.shape(), ") ", fault});
      };
      if (tensor.is_complex())
        detail::fail({kind_.name, ": parameter ", i, " holds ", tensor.dtype(), detail::keep_as_pairs});
      check(tensor.is_floating_point(), "does not hold a floating type");
      check(tensor.is_leaf(), "is the result of an op, not a leaf: call requires_grad_() last");
      check(!elsewhere.contains(&detail::core_of(tensor)), "is already in another group");
      if (seen.add(&detail::core_of(tensor))) parameters.push_back(tensor);
    }
    for (const AnyTensor& parameter : parameters) detail::core_of(parameter).has_optimizer = true;
    groups_.emplace_back(std::move(parameters), plan);
    revision_.advance();
  }

  [[nodiscard]] const detail::UpdatePlan& plan(std::size_t group) const {
    refuse_while_tracing();
    return groups_[checked(group)].plan();
  }
  void set_plan(std::size_t group, const detail::UpdatePlan& plan) {
    refuse_while_tracing();
    const detail::UpdatePlan& old = groups_[checked(group)].plan();
    if (plan.uses_state != old.uses_state || (kind_.op == nullptr && plan.constants != old.constants))
      revision_.advance();
    groups_[group].set_plan(plan);
  }

  [[nodiscard]] std::size_t checked(std::size_t group) const {
    if (group >= groups_.size()) detail::fail({kind_.name, ": there is no group ", group, " among ", groups_.size()});
    return group;
  }

  /// The step of an optimizer that has no kernel. `objective` is null if there is no closure.
  virtual void step_with_ops(const AnyTensor& /*skip*/, const detail::Objective* /*objective*/) {}

  /// The state that belongs to all parameters together, if there is any.
  virtual detail::JointState* joint_state() { return nullptr; }

  /// What every step does first. Returns the groups to update.
  std::vector<detail::ParameterGroup>& begin_step() {
    detail::depend_on(revision_);
    if (!has_stepped_) check_first_step();
    return groups_;
  }

 private:
  template <class T>
  friend class amp::GradScaler;

  /// Lets a schedule detect that its optimizer was moved or destroyed.
  friend const detail::Revision& revision_of(const Optimizer& optimizer) { return optimizer.revision_; }

  /// Steps, unless `skip`, a one-element bool tensor or undefined, is true. The kernels read it, so the host never
  /// waits for a GPU.
  GRADWELL_MEMBER void step_unless(const AnyTensor& skip) {
    using namespace detail;
    if (kind_.op == nullptr) return step_with_ops(skip, nullptr);
    const NoGrad no_grad;
    ParameterGroup::Step step{skip};
    for (ParameterGroup& group : begin_step()) group.prepare(kind_, step);
    optimizer_steps.fetch_add(1, std::memory_order_relaxed);
    for (const ParameterGroup::Batch& batch : step.batches)
      run({kind_.op, kind_.kernel_for(batch.dtype), batch.dtype, batch.operands});
    for (const auto& [parameter, updated] : step.write_back)
      copy_into(parameter, is_half(parameter.dtype()) ? ops_of(parameter).convert(updated) : updated);
    for (AnyTensor& parameter : step.hooked) run_hooks(core_of(parameter).hooks, after_update, {}, parameter);
  }

  [[gnu::cold]] void check_first_step() {
    detail::PointerIndex optimized;
    for (const detail::ParameterGroup& group : groups_) {
      for (const AnyTensor& parameter : group.parameters()) optimized.add(&detail::core_of(parameter));
    }
    detail::ForgottenParts::check(optimized);
    has_stepped_ = true;
  }

  static void refuse_while_tracing() {
    detail::refuse_if_tracing("reading or setting an optimizer's rate or options",
                              "do it outside the compiled function, or call an LRScheduler's step()");
  }

  detail::OptimizerKind kind_;
  std::vector<detail::ParameterGroup> groups_;
  detail::Revision revision_;
  bool has_stepped_ = false;
};

}  // namespace gradwell::optim

namespace gradwell::detail {

/// Implements an optimizer from a `Rule`. The rule provides `name`, `state_names`, the types `Op`, `Options` and
/// `Group`, `merge(group, defaults)`, `plan(options)` and its inverse `options(plan)`, and
/// `each_option(options, visit)`. A rule with no kernel has no `Op`, and may have `state_shape` and `check_group`.
template <class Rule>
class OptimizerFor : public optim::Optimizer {
 public:
  using Options = typename Rule::Options;  ///< the optimizer's options, such as `SGDOptions`
  using Group = typename Rule::Group;      ///< parameters with their own options, such as `SGDGroup`

  /// Optimizes `parameters` as one group. A tensor that is listed twice is updated once.
  /// @throws Error if there are none, if one is not a floating leaf tensor, or if an option is out of range.
  [[gnu::cold]] explicit OptimizerFor(const TensorList& parameters, const Options& options = {})
      : OptimizerFor(std::vector<Group>{Group{.params = parameters}}, options) {}

  explicit OptimizerFor(std::initializer_list<AnyTensor> parameters, const Options& options = {})
      : OptimizerFor(TensorList(parameters), options) {}

  /// Optimizes several groups. An option that a group leaves unset comes from `defaults`.
  /// @throws Error as the first constructor does, or if a tensor is in two groups.
  [[gnu::cold]] explicit OptimizerFor(const std::vector<Group>& groups, Options defaults = {})
      : Optimizer(kind()), defaults_(std::move(defaults)) {
    std::size_t count = 0;
    for (const Group& group : groups) {
      add_param_group(group);
      count += group.params.size();
    }
    if (count == 0) fail({Rule::name, ": there are no parameters: does the module list them in members()?"});
  }

  /// Adds a group. Its unset options come from the defaults given to the constructor.
  /// @throws Error if a tensor is not a floating leaf or is already in a group, or if an option is out of range.
  [[gnu::cold]] void add_param_group(const Group& group) {
    if constexpr (requires { &Rule::check_group; }) Rule::check_group(group.params, num_param_groups());
    add_group(group.params, Rule::plan(Rule::merge(group, defaults_)));
  }

  /// A copy of a group's current options.
  [[nodiscard]] Options options(std::size_t group = 0) const { return Rule::options(plan(group)); }

  /// Replaces all the options of a group.
  /// @throws Error if an option is out of range, or inside a function compiled with `assume_static`.
  void set_options(const Options& options, std::size_t group = 0) { set_plan(group, Rule::plan(options)); }

  [[gnu::cold]] void set_momentum(double momentum) override {
    for (std::size_t group = 0; group < num_param_groups(); ++group) {
      Options changed = options(group);
      if constexpr (requires { changed.betas; }) {
        changed.betas.first = momentum;
      } else if constexpr (requires { changed.momentum; }) {
        changed.momentum = momentum;
      } else {
        fail({Rule::name, " has no momentum to set to ", momentum, ": give OneCycleLR {.cycle_momentum = false}"});
      }
      set_options(changed, group);
    }
  }

 private:
  static OptimizerKind kind() {
    if constexpr (requires { typename Rule::Op; }) {
      return {Rule::name, &Rule::Op::def, &cpu_kernel<typename Rule::Op, AnyType>, &map_options, Rule::state_names};
    } else if constexpr (requires { &Rule::state_shape; }) {
      return {Rule::name, nullptr, nullptr, &map_options, Rule::state_names, &Rule::state_shape};
    } else {
      return {Rule::name, nullptr, nullptr, &map_options, Rule::state_names};
    }
  }

  [[gnu::cold]] static UpdatePlan map_options(const UpdatePlan& plan,
                                              const std::function<double(const char*, double)>& visit) {
    Options options = Rule::options(plan);
    Rule::each_option(options, [&]<class T>(const char* name, T& value) {
      value = convert<T>(visit(name, static_cast<double>(value)));
    });
    return Rule::plan(options);
  }

  Options defaults_;
};

}  // namespace gradwell::detail
