// The part of a recording that follows autograd's state: which tensors require grad, and their gradients.
//
// The function gets placeholders for its arguments, so that an argument can be told from a captured tensor even when
// they are the same tensor. Autograd must still see those two as one leaf. So the gradient and the trainable flag move
// to whichever was used last, and the plan is then valid only for that same argument.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gradwell/compile/buffer_log.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class TensorLog {
 public:
  TensorLog(Trace& trace, BufferLog<>& buffers, std::uint32_t recording, const Call& call)
      : trace_(trace), states_(trace.dependencies.tensors), buffers_(buffers), recording_(recording) {
    for (const AnyTensor* argument : call.tensors) add_argument(core_if_defined(*argument));
  }
  TensorLog(const TensorLog&) = delete;
  TensorLog& operator=(const TensorLog&) = delete;

  /// Copies the changes to each placeholder's autograd state back to its argument.
  ~TensorLog() {
    for (const Argument& argument : arguments_) {
      if (!argument.real) continue;
      const Seen& seen = seen_[argument.state];
      if (seen.sets_grad && seen.core->has_pending_grad()) argument.real->note_grad_change();
      if (seen.sets_grad) argument.real->grad = seen.core->grad;
      if (seen.core->is_trainable_leaf != seen.was_leaf) argument.real->set_trainable(seen.core->is_trainable_leaf);
    }
  }

  [[nodiscard]] std::vector<AnyTensor> placeholders() const {
    std::vector<AnyTensor> handles;
    handles.reserve(arguments_.size());
    for (const Argument& argument : arguments_) handles.emplace_back(argument.placeholder);
    return handles;
  }

  /// Records a use of a tensor. Returns the core that identifies it to autograd: for an argument, its placeholder.
  TensorCore& note_tensor(TensorCore& core, bool needs_one_leaf = false) {
    if (TensorCore* base = core.live_base()) (void)note_tensor(*base);
    if (core.made_in == recording_) return core;
    for (const Argument& argument : arguments_) {
      if (argument.placeholder.get() != &core && argument.real.get() != &core) continue;
      const bool is_pinned = states_[argument.state].core.get() != nullptr;
      const bool matters = needs_one_leaf || is_pinned || states_[argument.state].required_grad ||
                           seen_[argument.state].core->is_trainable_leaf || core.is_trainable_leaf;
      if (argument.real.get() == &core && !matters) break;
      if (argument.real.get() == &core && !is_pinned) states_[argument.state].core = Watch(core);
      move_state_to(seen_[argument.state], core);
      return *argument.placeholder;
    }
    if (cores_.add(&core)) {
      core_states_.push_back(seen_.size());
      const Untraced untraced;
      states_.push_back({Watch(core), none, core.requires_grad(), core.history, core.hooks_added});
      seen_.push_back({&core, core.node});
    }
    return core;
  }

  void note_grad(TensorCore& leaf, bool sets) {
    const std::size_t index = state_of(note_tensor(leaf, true));
    if (index == none) return;
    Seen& seen = seen_[index];
    if (!sets && !seen.sets_grad && !states_[index].grad_before) {
      states_[index].grad_before.emplace();
      seen.first_grad = leaf.grad;
      if (leaf.grad) {
        const Untraced untraced;
        if (cores_.add(leaf.grad.get())) core_states_.push_back(none);  // a replay may find another tensor there
        const View& view = leaf.grad->view;
        states_[index].grad_before = {buffers_.buffer_for(*view.storage, Buffer::gradient), view,
                                      leaf.grad->requires_grad()};
      }
    }
    seen.sets_grad = seen.sets_grad || sets;
  }

  /// Ends the recording. Replaces the results and new gradients by tensors like those of a replay, which frees the
  /// tape.
  void conclude(std::vector<AnyTensor>& results) {
    for (AnyTensor& result : results) trace_.results.push_back(describe_result(result));
    for (std::size_t i = 0; i < seen_.size(); ++i) conclude_tensor(i);
    for (const TensorState& state : states_) {
      if (state.argument != none && state.core.get() != nullptr) buffers_.treat_as_captured(state.argument);
    }
  }

  [[nodiscard]] bool is_a_placeholder_kept() const {
    return std::any_of(arguments_.begin(), arguments_.end(), [&](const Argument& argument) {
      const auto is_twin = [&](const Argument& other) { return other.real.get() == argument.real.get(); };
      return argument.real &&
             argument.placeholder->owners() > std::count_if(arguments_.begin(), arguments_.end(), is_twin);
    });
  }

 private:
  struct Argument {
    Ref<TensorCore> real;
    Ref<TensorCore> placeholder;
    std::size_t state = none;
  };

  /// What the recording knows about one TensorState.
  struct Seen {
    TensorCore* core;  ///< for an argument: itself or its placeholder, whichever holds the autograd state now
    Ref<GraphObject> node;
    Ref<TensorCore> first_grad = {};
    bool sets_grad = false;
    bool was_leaf = core->is_trainable_leaf;
  };

  void add_argument(TensorCore* real) {
    const auto is_twin = [&](const Argument& other) { return other.real.get() == real; };
    const auto twin = std::find_if(arguments_.begin(), arguments_.end(), is_twin);
    if (real == nullptr || twin != arguments_.end()) {
      trace_.argument_buffers.push_back(none);
      return arguments_.push_back(real == nullptr ? Argument{} : Argument(*twin));
    }
    const Ref<TensorCore> core(new TensorCore(buffers_.add_argument(real->view)));
    core->is_trainable_leaf = real->is_trainable_leaf;
    core->hooks = real->hooks;
    core->grad = real->grad;
    if (real->requires_grad() && !real->is_trainable_leaf) core->node = compiled_node_;
    cores_.add(core.get());
    core_states_.push_back(seen_.size());
    states_.push_back({{}, arguments_.size(), real->requires_grad(), real->history, real->hooks_added});
    arguments_.push_back({Ref<TensorCore>::share(*real), core, seen_.size()});
    seen_.push_back({core.get(), core->node});
  }

  static void move_state_to(Seen& seen, TensorCore& core) {
    const TensorCore& last = *std::exchange(seen.core, &core);
    if (&last == &core) return;
    core.grad = last.grad;
    if (core.is_trainable_leaf != last.is_trainable_leaf) core.set_trainable(last.is_trainable_leaf);
  }

  [[nodiscard]] std::size_t state_of(const TensorCore& core) const {
    const std::size_t known = core.made_in == recording_ ? PointerIndex::none : cores_.find(&core);
    return known == PointerIndex::none ? none : core_states_[known];
  }

  Output describe(AnyTensor& tensor) {
    if (!tensor.defined()) return {};
    TensorCore& old = core_of(tensor);
    View view = old.view;
    Output output{none, view, old.requires_grad()};
    output.buffer = buffers_.add_output(view);
    output.is_leaf = old.is_trainable_leaf;
    AnyTensor grad(old.made_in == recording_ ? old.grad : Ref<TensorCore>());
    if (grad.defined()) output.grad.push_back(describe(grad));
    tensor = alias(view);
    give_history(core_of(tensor), output, compiled_node_, grad);
    return output;
  }

  Output describe_result(AnyTensor& result) {
    if (!result.defined()) return {};
    const std::size_t index = state_of(note_tensor(core_of(result)));
    if (index == none) return describe(result);
    const TensorState& state = states_[index];
    (void)buffers_.buffer_for(*view_of(result).storage);
    if (state.argument != none) result = AnyTensor(arguments_[state.argument].real);
    return {.tensor = index};
  }

  void conclude_tensor(std::size_t index) {
    const std::size_t argument = states_[index].argument;
    if (argument != none) {
      move_state_to(seen_[index], *arguments_[argument].placeholder);
      if (seen_[index].sets_grad) arguments_[argument].real->grad = {};  // the destructor sets it again
    }
    TensorCore& core = *seen_[index].core;
    if (core.live_base() == nullptr) {
      if (core.node && core.node.get() != seen_[index].node.get()) {
        fail_untraceable("an in-place op that gives history to a tensor from outside the function",
                         "detach() what is written into it, or hold a NoGrad");
      }
      if (core.is_trainable_leaf != seen_[index].was_leaf) states_[index].requires_grad_after = core.is_trainable_leaf;
    }
    if (!seen_[index].sets_grad || (states_[index].grad_before && core.grad.get() == seen_[index].first_grad.get()))
      return;
    AnyTensor grad(std::move(core.grad));
    Output output = describe(grad);  // this may grow `states_` and `seen_`
    states_[index].grad_after = std::move(output);
    if (grad.defined()) core.grad = Ref<TensorCore>::share(core_of(grad));
  }

  Trace& trace_;
  std::vector<TensorState>& states_;
  BufferLog<>& buffers_;
  std::uint32_t recording_;
  std::vector<Argument> arguments_;
  std::vector<Seen> seen_;
  Ref<GraphObject> compiled_node_{new CompiledNode};
  PointerIndex cores_;
  std::vector<std::size_t> core_states_;  // indexed as `cores_` is
};

}  // namespace gradwell::detail::compiler
