// The state other than tensor values that a recorded function read or changed, and the guards that check it before a
// replay.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "gradwell/autograd/view_history.hpp"
#include "gradwell/compile/lane.hpp"
#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

/// A counted reference to a storage or a tensor core, which can tell when plans are the only owners left.
template <class T>
class Watch {
 public:
  Watch() = default;
  explicit Watch(T& object) : object_(Ref<T>::share(object)) { ++object.watchers; }
  Watch(Watch&&) noexcept = default;
  Watch& operator=(Watch&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Watch() {
    if (object_) --object_->watchers;
  }

  [[nodiscard]] T* get() const { return object_.get(); }
  [[nodiscard]] bool is_abandoned() const {
    return object_ && object_->owners() <= object_->watchers.load(std::memory_order_relaxed);
  }

 private:
  Ref<T> object_;
};

/// Describes a tensor that a replay produces: a result or a gradient.
struct Output {
  std::size_t buffer = none;  ///< `none` for an undefined tensor
  Layout layout = {};
  bool requires_grad = false;
  std::size_t tensor = none;  ///< index in `Dependencies::tensors`, if the output is that same tensor
  bool is_leaf = false;
  std::vector<Output> grad = {};  ///< the gradient, if this is a leaf that the function made and it has one
  std::int64_t numel = count_elements("compile", layout.sizes);
  bool contiguous = is_row_major(layout);
};

/// The autograd state of an argument, or of a captured tensor whose state the recording depended on.
struct TensorState {
  Watch<TensorCore> core;  ///< null for an argument, unless the function also captures it
  std::size_t argument = none;
  bool required_grad = false;
  std::uint64_t history = 0;
  std::uint32_t hooks_added = 0;
  std::optional<bool> requires_grad_after = {};
  std::optional<Output> grad_before = {};  ///< if it was read before it was set
  std::optional<Output> grad_after = {};

  [[nodiscard]] TensorCore& in(const Call& call) const {
    return argument != none ? core_of(*call.tensors[argument]) : *core.get();
  }
  [[nodiscard]] bool is_changed() const { return grad_before || grad_after || requires_grad_after; }
};

struct TrainingFlag {
  const Revision::Shared* owner;
  bool* flag;
  std::optional<bool> before;  ///< if it was read before it was set
  std::optional<bool> after = {};
};

struct Dependencies {
  struct Count {
    const ChangeCount* count;
    std::uint32_t expected;
  };

  std::vector<Count> counts;
  std::vector<Ref<Revision::Shared>> objects;  // keeps their counts alive
  std::vector<Watch<Storage>> storages;
  std::vector<TensorState> tensors;
  std::vector<TrainingFlag> flags;

  /// Whether something that the function used has been replaced or dropped, so that the plan can never run again.
  [[nodiscard]] bool is_stale() const {
    bool stale = false;
    for (const Count& each : counts) stale |= each.count->load(std::memory_order_relaxed) != each.expected;
    for (const Watch<Storage>& storage : storages) stale |= storage.is_abandoned();
    for (const TensorState& tensor : tensors) stale |= tensor.core.is_abandoned();
    return stale;
  }

  /// Whether the training flags and autograd state match the recording. Call it only if `is_stale` is false.
  [[nodiscard]] bool hold_for(const Call& call, const Program& program) const {
    for (const TrainingFlag& each : flags) {
      if (each.before && *each.before != *each.flag) return false;
    }
    return std::all_of(tensors.begin(), tensors.end(), [&](const TensorState& state) {
      TensorCore& core = state.in(call);
      if (state.core.get() != nullptr) {
        if (state.core.get() != &core || core.requires_grad() != state.required_grad) return false;
        if (state.required_grad && !core.is_trainable_leaf && core.history != state.history) return false;
      }
      if (core.hooks_added != state.hooks_added) return false;
      if (state.core.get() == nullptr && (state.required_grad || state.is_changed()) && is_captured(core)) return false;
      return !state.grad_before || is_like(core.grad.get(), *state.grad_before, program);
    });
  }

 private:
  [[nodiscard]] bool is_captured(const TensorCore& core) const {
    return std::any_of(tensors.begin(), tensors.end(),
                       [&](const TensorState& state) { return state.core.get() == &core; });
  }

  static bool is_like(const TensorCore* grad, const Output& recorded, const Program& program) {
    if (grad == nullptr || recorded.buffer == none) return grad == nullptr && recorded.buffer == none;
    const Buffer& buffer = program.buffers[recorded.buffer];
    const View& view = grad->view;
    return grad->requires_grad() == recorded.requires_grad && &view.backend() == buffer.backend &&
           view.storage->count() == buffer.count && view.offset == recorded.layout.offset &&
           same_steps(view, recorded.layout);
  }
};

/// The result of a recording.
struct Trace {
  Program program;
  Dependencies dependencies;
  std::vector<std::size_t> argument_buffers;  ///< `none` for an undefined or repeated argument
  std::vector<Output> results;
  bool has_optimizer_step = false;
};

/// The autograd node of a result that requires grad. A backward pass that reaches it throws.
class CompiledNode final : public Node {
 public:
  CompiledNode() : Node("compiled function") {
    is_compiled = true;
    output_shapes.push_back({});
  }
  void backward(Backward& /*pass*/) override {}
};

inline void give_history(TensorCore& core, const Output& output, const Ref<GraphObject>& compiled_node,
                         const AnyTensor& grad) {
  core.is_trainable_leaf = output.is_leaf;
  if (output.requires_grad && !output.is_leaf) core.node = compiled_node;
  if (grad.defined()) core.grad = Ref<TensorCore>::share(core_of(grad));
}

}  // namespace gradwell::detail::compiler
