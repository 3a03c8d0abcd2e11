// The interface that all optimizers share.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include "gradwell/nn/forgotten_parts.hpp"
#include "gradwell/optim/saved_state.hpp"

namespace gradwell::amp {
template <class T>
class GradScaler;
}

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
  virtual void set_momentum(double momentum) = 0;

  /// The options of each group and the state of each parameter, under names such as "param_groups.0.lr" and
  /// "state.3.exp_avg". The state tensors are shared with the optimizer, not copied.
  GRADWELL_LAZY [[nodiscard]] StateDict state_dict() const { return detail::save_groups(kind_, groups_); }

  /// Restores the options and state that `state_dict` returned.
  /// @throws Error unless `state` is from the same kind of optimizer, with the same groups and parameter shapes. The
  /// optimizer is then unchanged.
  GRADWELL_LAZY void load_state_dict(const StateDict& state) {
    groups_ = detail::load_groups(kind_, groups_, state);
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
    if (plan.uses_state != groups_[checked(group)].plan().uses_state) revision_.advance();
    groups_[group].set_plan(plan);
  }

  [[nodiscard]] std::size_t checked(std::size_t group) const {
    if (group >= groups_.size()) detail::fail({kind_.name, ": there is no group ", group, " among ", groups_.size()});
    return group;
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
    const NoGrad no_grad;
    depend_on(revision_);
    if (!has_stepped_) check_first_step();
    ParameterGroup::Step step{skip};
    for (ParameterGroup& group : groups_) group.prepare(kind_, step);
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
/// `each_option(options, visit)`.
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
      : Optimizer(
            {Rule::name, &Rule::Op::def, &cpu_kernel<typename Rule::Op, AnyType>, &map_options, Rule::state_names}),
        defaults_(std::move(defaults)) {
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
      } else {
        changed.momentum = momentum;
      }
      set_options(changed, group);
    }
  }

 private:
  [[gnu::cold]] static UpdatePlan map_options(const UpdatePlan& plan,
                                              const std::function<double(const char*, double)>& visit) {
    Options options = Rule::options(plan);
    Rule::each_option(options,
                      [&]<class T>(const char* name, T& value) { value = static_cast<T>(visit(name, value)); });
    return Rule::plan(options);
  }

  Options defaults_;
};

}  // namespace gradwell::detail
