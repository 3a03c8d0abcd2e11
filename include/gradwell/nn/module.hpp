#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/nn/hooks.hpp"
#include "gradwell/nn/member_audit.hpp"
#include "gradwell/ops/state.hpp"
#include "gradwell/tensor/state_dict.hpp"

namespace gradwell::nn {

struct LoadOptions {
  bool strict = true;  ///< missing and unexpected keys are errors
};

struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// A move-only value, since a copy would silently share its weights.
class Module : public detail::ModuleBase {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  Module(Module&&) noexcept = default;
  Module& operator=(Module&&) noexcept = default;
  ~Module() override = default;

  /// False while a Batcher runs the model, whatever other threads see.
  [[nodiscard]] virtual bool is_training() const {
    if (detail::this_thread.is_serving) return false;
    note_training_flag(false);
    return training_;
  }
  GRADWELL_MEMBER virtual void train(bool mode = true) {
    detail::MemberAudit::LeftOut unlisted;
    const std::vector<Members::Entry> entries = list_members(&unlisted);
    unlisted.stateless.push_back(this);
    for (ModuleBase* each : unlisted.stateless) as_module(each)->set_mode(mode);
    // A frozen member that is left out is evaluated with its parent, and otherwise keeps the mode that it was given.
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
  void eval() { train(false); }

  [[nodiscard]] std::vector<std::pair<std::string, Module*>> named_children() const {
    std::vector<std::pair<std::string, Module*>> children;
    for (const Members::Entry& entry : list_members()) {
      if (entry.module != nullptr) children.emplace_back(entry.name, as_module(entry.module));
    }
    return children;
  }

  /// A tensor that several modules share appears once, under its first name.
  [[nodiscard]] StateDict named_parameters() const { return named({.parameters = true, .once = true}); }
  [[nodiscard]] StateDict named_buffers() const { return named({.buffers = true, .once = true}); }
  [[nodiscard]] std::vector<AnyTensor> parameters() const { return unnamed({.parameters = true, .once = true}); }
  [[nodiscard]] std::vector<AnyTensor> buffers() const { return unnamed({.buffers = true, .once = true}); }

  /// The parameters as typed tensors; throws if one holds another type.
  template <class T>
  [[nodiscard]] std::vector<Tensor<T>> parameters() const {
    std::vector<Tensor<T>> tensors;
    for (const AnyTensor& tensor : parameters()) tensors.push_back(tensor.as<T>());
    return tensors;
  }

  /// Parameters and buffers under every name they have. They share the module's data, and have no history.
  [[nodiscard]] StateDict state_dict() const {
    StateDict state;
    for (const auto& [name, tensor] : named({.parameters = true, .buffers = true})) state.set(name, tensor.detach());
    return state;
  }

  /// Copies values in, converting between floating types. The error lists every key at fault, and then nothing has
  /// changed.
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

  /// Moves parameters, their gradients and buffers in place, so optimizers and other handles follow.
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
    // Only now, so that running out of memory leaves the module where it was.
    for (const auto& [tensor, moved] : moves) {
      detail::view_of(tensor).storage->note_replaced();
      detail::core_of(tensor).view = detail::view_of(moved);
      detail::core_of(tensor).base = {};
    }
  }

  void zero_grad() {
    for (const AnyTensor& parameter : parameters()) parameter.set_grad({});
  }

  void requires_grad_(bool requires_grad = true) {
    for (const AnyTensor& parameter : parameters()) parameter.requires_grad_(requires_grad);
    note_frozen(!requires_grad);
  }
  /// Also drops the gradients, so that no optimizer applies a stale one.
  void freeze() {
    requires_grad_(false);
    zero_grad();
  }
  void unfreeze() { requires_grad_(true); }

  /// `hook(input, output)` runs after each call, and may return another output.
  /// As in PyTorch, calling `forward` itself runs no hooks.
  template <class Function>
  HookHandle register_forward_hook(Function hook) {
    return detail::add_hook(hooks_to_extend(), detail::after_forward, detail::forward_hook<2>(std::move(hook)));
  }

  /// `hook(input)` runs before each call, and may return another input.
  template <class Function>
  HookHandle register_forward_pre_hook(Function hook) {
    return detail::add_hook(hooks_to_extend(), detail::before_forward, detail::forward_hook<1>(std::move(hook)));
  }

 protected:
  detail::Revision& revision() { return revision_; }
  [[nodiscard]] const detail::Revision& revision() const { return revision_; }

 private:
  friend const detail::Ref<detail::Hook>& detail::hooks_of(const Module& module);

  /// So that code which keeps a reference to the module can tell when it has moved or gone.
  friend const detail::Revision& revision_of(const Module& module) { return module.revision_; }

  /// Whether an optimizer has stepped since `eval()`, so that the mode is part of training and no brief evaluation.
  friend bool has_trained_in_eval_mode(const Module& layer) {
    return !layer.is_training() && layer.steps_before_eval_ != detail::optimizer_steps.load(std::memory_order_relaxed);
  }

  /// Puts it in eval mode, as one that has trained so.
  friend void resume_in_eval_mode(Module& layer) {
    layer.eval();
    layer.steps_before_eval_ = ~std::uint64_t{0};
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

  /// What `nn.Parameter` does in PyTorch.
  static void make_trainable(const AnyTensor& parameter, bool is_in_frozen_module) {
    detail::TensorCore& core = detail::core_of(parameter);
    if (core.is_replaced) core.is_replaced = false;  // it was tied, and this module still uses it
    if (core.is_trainable_leaf || core.is_frozen || !parameter.is_floating_point() || parameter.requires_grad()) return;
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
            !(buffers ? selection.buffers : selection.parameters))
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
      // Older PyTorch files lack batch norm's counter, and PyTorch takes them.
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
  detail::Revision revision_;
};

}  // namespace gradwell::nn

inline const gradwell::detail::Ref<gradwell::detail::Hook>& gradwell::detail::hooks_of(const nn::Module& module) {
  depend_on(module.revision_);
  return module.hooks_;
}
