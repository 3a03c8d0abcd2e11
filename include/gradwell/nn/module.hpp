#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwell/nn/hooks.hpp"
#include "gradwell/nn/submodules.hpp"
#include "gradwell/ops/state.hpp"
#include "gradwell/tensor/state_dict.hpp"

namespace gradwell::nn {

/// Options of `Module::load_state_dict`.
struct LoadOptions {
  bool strict = true;  ///< missing and unexpected keys are errors
};

/// The keys that `Module::load_state_dict` could not match.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;     ///< in the module, but not in the state
  std::vector<std::string> unexpected_keys;  ///< in the state, but not in the module
};

/// The base of all layers and models. A derived class defines `forward`, and lists its parts in `members`. Modules are
/// move-only, since a copy would silently share its weights; `nn::clone` makes a deep one.
class Module : public detail::ModuleBase {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  Module(Module&&) noexcept = default;
  Module& operator=(Module&&) noexcept = default;
  ~Module() override = default;

  /// Whether the module is in training mode. Always false on a thread where a `Batcher` is running a model, whatever
  /// other threads see.
  [[nodiscard]] virtual bool is_training() const {
    if (detail::this_thread.is_serving) return false;
    note_training_flag(false);
    return training_;
  }
  /// Puts this module and its submodules in training mode, or in eval mode if `mode` is false.
  GRADWELL_MEMBER virtual void train(bool mode = true) {
    detail::MemberAudit::LeftOut unlisted;
    const std::vector<Members::Entry> entries = list_members(&unlisted);
    unlisted.stateless.push_back(this);
    for (ModuleBase* each : unlisted.stateless) as_module(each)->set_mode(mode);
    // An unlisted frozen member enters eval mode with its parent. It returns to training mode only if it was the parent
    // that switched it, so a mode that the user set on it is kept.
    for (ModuleBase* each : unlisted.frozen) {
      Module& member = *as_module(&as_module(each)->unwrapped());
      if (mode ? !member.is_evaluated_with_parent_ : !member.training_) continue;
      member.train(mode);
      member.is_evaluated_with_parent_ = !mode;
    }
    for (const Members::Entry& entry : entries) {
      if (entry.module != nullptr) as_module(entry.module)->train(mode);
    }
  }
  /// Puts this module and its submodules in eval mode, which changes layers such as dropout and batch norm.
  void eval() { train(false); }

  /// The direct submodules with their names, in the order that `members` lists them.
  [[nodiscard]] std::vector<std::pair<std::string, Module*>> named_children() const {
    std::vector<std::pair<std::string, Module*>> children;
    for (const Members::Entry& entry : list_members()) {
      if (entry.module != nullptr) children.emplace_back(entry.name, as_module(entry.module));
    }
    return children;
  }
  /// The direct submodules. One that is listed twice appears once.
  GRADWELL_LAZY [[nodiscard]] std::vector<Module*> children() const { return Tree::without_names(named_children()); }
  /// This module, under the name "", and all its submodules under dotted names, each before its own children.
  GRADWELL_LAZY [[nodiscard]] std::vector<std::pair<std::string, Module*>> named_modules() const {
    return Tree::named(*this);
  }
  /// This module and all its submodules, in the order of `named_modules`.
  GRADWELL_LAZY [[nodiscard]] std::vector<Module*> modules() const { return Tree::without_names(Tree::named(*this)); }

  /// Calls `function(module)` on each submodule, at any depth, and then on this one. Children come before their parent.
  /// With `apply<nn::Linear<>>(function)`, it is called only on modules of that class or a derived one.
  template <class M = Module, class Function>
  void apply(Function function) {
    const auto if_wanted = [&](Module& each) {
      if (auto* const wanted = dynamic_cast<M*>(&each)) function(*wanted);
    };
    Tree::apply(*this, if_wanted);
  }

  /// The submodule with a dotted name such as "layer1.0.conv1", as an `M`. "" names this module.
  /// @throws Error if there is none, or it is not an `M`.
  template <class M = Module>
  [[nodiscard]] M& get_submodule(std::string_view target) const {
    Module& found = Tree::unwrapped(Tree::holder_at("get_submodule", *this, target));
    if (auto* const typed = dynamic_cast<M*>(&found)) return *typed;
    detail::fail({"get_submodule: \"", target, "\" is a ", found.name(), ", not a ", detail::type_name(typeid(M))});
  }

  /// Replaces the submodule with a dotted name. In a container or an `AnyModule<T>`, any module from `Tensor<T>` to
  /// `Tensor<T>` may take its place, and elsewhere only one of the same class. Make the optimizer afterwards.
  /// @tparam T  By default the element type of `replacement`, or float if it has none.
  /// @throws Error if there is no such submodule, or `replacement` cannot take its place.
  template <class T = void, class M>
  void set_submodule(std::string_view target, M&& replacement) {
    static_assert(!detail::has_named_module<M>, GRADWELL_NAMED_MODULE);
    if constexpr (!detail::has_named_module<M>) Tree::template replace<T>(*this, target, replacement);
  }

  /// All parameters, including those of submodules, under dotted names such as "fc.weight". A tensor that several
  /// modules share appears once, under its first name.
  [[nodiscard]] StateDict named_parameters() const { return named({.parameters = true, .once = true}); }
  /// All buffers, named as in `named_parameters`.
  [[nodiscard]] StateDict named_buffers() const { return named({.buffers = true, .once = true}); }
  /// All parameters, including those of submodules. A shared tensor appears once.
  [[nodiscard]] std::vector<AnyTensor> parameters() const { return unnamed({.parameters = true, .once = true}); }
  /// All buffers, including those of submodules. A shared tensor appears once.
  [[nodiscard]] std::vector<AnyTensor> buffers() const { return unnamed({.buffers = true, .once = true}); }

  /// All parameters as `Tensor<T>`.
  /// @throws Error if one holds another type.
  template <class T>
  [[nodiscard]] std::vector<Tensor<T>> parameters() const {
    std::vector<Tensor<T>> tensors;
    for (const AnyTensor& tensor : parameters()) tensors.push_back(tensor.as<T>());
    return tensors;
  }

  /// All parameters and persistent buffers, detached but sharing the module's storage. A shared tensor appears under
  /// each of its names.
  [[nodiscard]] StateDict state_dict() const {
    StateDict state;
    for (const auto& [name, tensor] : named({.parameters = true, .buffers = true, .saved = true}))
      state.set(name, tensor.detach());
    return state;
  }

  /// Copies `state` into the parameters and buffers, converting between floating types.
  /// @return The keys that did not match, which can be non-empty only if `strict` is off.
  /// @throws Error if a shape or type does not fit, a value overflows its new type, or a key is missing or unexpected
  /// under `strict`. The message lists every key that does not fit, and the module is unchanged.
  GRADWELL_LAZY IncompatibleKeys load_state_dict(const StateDict& state, const LoadOptions& options = {}) {
    const StateDict own = state_dict();
    IncompatibleKeys keys = check_keys(own, state, options);
    detail::check_no_overflow(own, state);
    detail::PointerIndex own_storage;
    for (const auto& [name, tensor] : own) own_storage.add(detail::view_of(tensor).storage.get());

    const NoGrad no_grad;
    std::vector<std::pair<AnyTensor, AnyTensor>> copies;
    for (const auto& [name, target] : own) {
      if (!state.contains(name)) continue;
      (void)detail::check_write("load_state_dict", target, {});
      const AnyTensor source = detail::in_type(state.at(name), target.dtype());
      // One of the module's own tensors could be overwritten before it is read.
      copies.emplace_back(target,
                          own_storage.contains(detail::view_of(source).storage.get()) ? source.clone() : source);
    }
    for (const auto& [target, source] : copies) detail::assign(target, source);
    return keys;
  }

  /// Moves the parameters, their gradients and the buffers to `device` in place, so optimizers and other handles to
  /// them stay valid.
  GRADWELL_MEMBER void to(Device device) {
    const NoGrad no_grad;
    const std::vector<AnyTensor> tensors = unnamed({.parameters = true, .buffers = true, .once = true});
    detail::BoundedList<std::pair<AnyTensor, AnyTensor>, 1> moves(2 * tensors.size());
    for (const AnyTensor& tensor : tensors) {
      for (const AnyTensor& part : {tensor, tensor.grad()}) {
        if (part.defined() && part.device() != device) moves.push_back({part, part.to(device)});
      }
    }
    if (moves.size() > 0) detail::refuse_if_tracing("moving a module with to()");
    // Swap the copies in only after all have been made, so that running out of memory leaves the module unchanged.
    for (const auto& [tensor, moved] : moves) {
      detail::view_of(tensor).storage->note_replaced();
      detail::core_of(tensor).view = detail::view_of(moved);
      detail::core_of(tensor).base = {};
    }
  }

  /// Drops the gradient of every parameter, leaving it undefined.
  void zero_grad() {
    for (const AnyTensor& parameter : parameters()) parameter.set_grad({});
  }

  /// Turns gradients on or off for every parameter. Existing gradients are kept.
  void requires_grad_(bool requires_grad = true) {
    for (const AnyTensor& parameter : parameters()) parameter.requires_grad_(requires_grad);
    note_frozen(!requires_grad);
  }
  /// Stops all parameters from training. It also drops their gradients, so that no optimizer applies a stale one.
  void freeze() {
    requires_grad_(false);
    zero_grad();
  }
  /// Makes all parameters trainable.
  void unfreeze() { requires_grad_(true); }

  /// `hook(input, output)` runs after each call, and may return another output.
  /// As in PyTorch, calling `forward` itself runs no hooks.
  /// @return A handle whose `remove()` unregisters the hook.
  template <class Function>
  HookHandle register_forward_hook(Function hook) {
    return detail::add_hook(hooks_to_extend(), detail::after_forward, detail::forward_hook<2>(std::move(hook)));
  }

  /// `hook(input)` runs before each call, and may return another input.
  /// @return A handle whose `remove()` unregisters the hook.
  template <class Function>
  HookHandle register_forward_pre_hook(Function hook) {
    return detail::add_hook(hooks_to_extend(), detail::before_forward, detail::forward_hook<1>(std::move(hook)));
  }

 protected:
  detail::Revision& revision() { return revision_; }
  [[nodiscard]] const detail::Revision& revision() const { return revision_; }

 private:
  using Tree = detail::Submodules<Module>;

  friend Tree;
  template <class>
  friend class detail::Cloner;
  friend const detail::Ref<detail::Hook>& detail::hooks_of(const Module& module);

  /// Lets code that keeps a reference to the module detect that it was moved or destroyed.
  friend const detail::Revision& revision_of(const Module& module) { return module.revision_; }

  /// Whether the module is in eval mode and an optimizer has stepped since `eval()`. If so, eval mode is part of the
  /// training setup, not a temporary switch for validation.
  friend bool has_trained_in_eval_mode(const Module& layer) {
    return !layer.is_training() && layer.steps_before_eval_ != detail::optimizer_steps.load(std::memory_order_relaxed);
  }

  /// Puts the module in eval mode such that `has_trained_in_eval_mode` is true.
  friend void resume_in_eval_mode(Module& layer) {
    layer.eval();
    layer.steps_before_eval_ = ~std::uint64_t{0};
  }

  /// Whether the most derived class adds no field but the one of `bytes` at `field`, which is null for none.
  friend bool has_only_field(const Module& module, const void* field, std::size_t bytes) {
    const auto* const first = reinterpret_cast<const char*>(&module.revision_ + 1);
    return (field == nullptr || field == first) && &module.end_of_module_ == first + bytes;
  }

  static Module* as_module(ModuleBase* base) { return static_cast<Module*>(base); }

  detail::Ref<detail::Hook>& hooks_to_extend() {
    Module& module = *as_module(&unwrapped());
    if (detail::current_trace() == 0) module.revision_.advance();
    return module.hooks_;
  }

  void set_mode(bool training) {
    note_training_flag(true);
    if (training_ && !training) steps_before_eval_ = detail::optimizer_steps.load(std::memory_order_relaxed);
    training_ = training;
    is_evaluated_with_parent_ = false;
  }

  void note_training_flag(bool sets) const {
    if (detail::Tracer* recording = detail::current_tracer)
      recording->note_training_flag(revision_, const_cast<bool&>(training_), sets);
  }

  struct Selection {
    bool parameters = false;
    bool buffers = false;
    bool once = false;
    bool saved = false;  ///< leaves out the buffers that are not persistent
  };

  GRADWELL_MEMBER std::vector<Members::Entry> list_members(detail::MemberAudit::LeftOut* unlisted = nullptr) const {
    ModuleBase& self = const_cast<Module*>(this)->unwrapped();
    Members list;
    self.members(list);
    detail::MemberAudit::LeftOut allowed = detail::MemberAudit::check_members(self, list, sizeof(Module));
    if (unlisted != nullptr) *unlisted = std::move(allowed);
    for (const Members::Entry& entry : list.entries_) {
      if (entry.kind == Members::Kind::parameter && entry.tensor.defined())
        make_trainable(entry.tensor, self.record_.is_frozen);
    }
    return std::move(list.entries_);
  }

  /// Turns on a listed parameter's gradient unless it is frozen, as wrapping it in `nn.Parameter` does in PyTorch.
  static void make_trainable(const AnyTensor& parameter, bool is_in_frozen_module) {
    detail::TensorCore& core = detail::core_of(parameter);
    if (core.is_replaced) core.is_replaced = false;  // a tied weight, replaced elsewhere but still used here
    if (core.is_trainable_leaf || core.is_frozen || !detail::has_fractions(parameter.dtype()) ||
        parameter.requires_grad())
      return;
    parameter.requires_grad_(!is_in_frozen_module);
  }

  void note_frozen(bool is_frozen) {
    for (const Members::Entry& entry : list_members()) {
      if (entry.module != nullptr) as_module(entry.module)->note_frozen(is_frozen);
    }
    unwrapped().record_.is_frozen = is_frozen;
  }

  /// Calls `found(name, tensor)` in PyTorch's order: parameters, buffers, then submodules.
  template <class Found>
  [[gnu::cold]] GRADWELL_MEMBER void walk(const Selection& selection, const std::string& prefix,
                                          detail::PointerIndex& seen, const Found& found) const {
    const std::vector<Members::Entry> entries = list_members();
    for (const bool buffers : {false, true}) {
      for (const Members::Entry& entry : entries) {
        if (!entry.tensor.defined() || (entry.kind == Members::Kind::buffer) != buffers ||
            !(buffers ? selection.buffers : selection.parameters) || (selection.saved && !entry.is_persistent))
          continue;
        if (seen.add(&detail::core_of(entry.tensor)) || !selection.once)
          found(detail::join({prefix, entry.name}), entry.tensor);
      }
    }
    for (const Members::Entry& entry : entries) {
      if (entry.module == nullptr) continue;
      as_module(entry.module)->walk(selection, detail::join({prefix, entry.name, "."}), seen, found);
    }
  }

  [[nodiscard]] StateDict named(const Selection& selection) const {
    StateDict tensors;
    detail::PointerIndex seen;
    walk(selection, "", seen, [&](const std::string& key, const AnyTensor& tensor) {
      if (tensors.contains(key)) detail::fail({"Module: two members are named \"", key, "\""});
      tensors.set(key, tensor);
    });
    return tensors;
  }

  [[nodiscard]] std::vector<AnyTensor> unnamed(const Selection& selection) const {
    std::vector<AnyTensor> tensors;
    detail::PointerIndex seen;
    walk(selection, "", seen, [&](const std::string& /*key*/, const AnyTensor& tensor) { tensors.push_back(tensor); });
    return tensors;
  }

  static IncompatibleKeys check_keys(const StateDict& own, const StateDict& given, const LoadOptions& options) {
    IncompatibleKeys keys;
    detail::StateFaults faults;
    for (const auto& [name, tensor] : own) {
      if (given.contains(name)) {
        faults.check_fit(name, given.at(name), tensor.dtype(), tensor.shape());
        continue;
      }
      // Older PyTorch files lack batch norm's counter, and PyTorch accepts them.
      if (name == "num_batches_tracked" || name.ends_with(".num_batches_tracked")) continue;
      keys.missing_keys.push_back(name);
      if (options.strict) faults.missing(name);
    }
    for (const auto& [name, tensor] : given) {
      if (own.contains(name)) continue;
      keys.unexpected_keys.push_back(name);
      if (options.strict) faults.unexpected(name);
    }
    faults.throw_if_any("module");
    return keys;
  }

  bool training_ = true;
  bool is_evaluated_with_parent_ = false;
  std::uint64_t steps_before_eval_ = 0;
  detail::Ref<detail::Hook> hooks_;
  detail::Revision revision_;  // last, for has_only_field
};

}  // namespace gradwell::nn

inline const gradwell::detail::Ref<gradwell::detail::Hook>& gradwell::detail::hooks_of(const nn::Module& module) {
  depend_on(module.revision_);
  return module.hooks_;
}
