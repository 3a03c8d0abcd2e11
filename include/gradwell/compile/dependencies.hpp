// What a recorded step read and changed beside tensors' values, and the check that a replay would meet the same.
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

/// Owns a storage or a tensor core, and can tell when only plans do.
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

/// A tensor that a replay hands out.
struct Output {
  std::size_t buffer = none;  ///< none for an undefined one
  Layout layout = {};
  bool requires_grad = false;
  std::size_t tensor = none;  ///< in `Dependencies::tensors`, if it is that very tensor
  bool is_leaf = false;
  std::vector<Output> grad = {};  ///< of a leaf that the step made, if it has one
  std::int64_t numel = count_elements("compile", layout.sizes);
  bool contiguous = is_row_major(layout);
};

/// An argument, or a tensor from outside whose place in autograd mattered.
struct TensorState {
  Watch<TensorCore> core;  ///< null for an argument, unless the function reaches it by another way too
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

  /// Whether something that the step used has been replaced, so that it can never run again.
  [[nodiscard]] bool is_stale() const {
    bool stale = false;
    for (const Count& each : counts) stale |= each.count->load(std::memory_order_relaxed) != each.expected;
    for (const Watch<Storage>& storage : storages) stale |= storage.is_abandoned();
    for (const TensorState& tensor : tensors) stale |= tensor.core.is_abandoned();
    return stale;
  }

  /// Whether modes and gradients are as they were. It must not be stale.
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

/// All that a recording found.
struct Trace {
  Program program;
  Dependencies dependencies;
  std::vector<std::size_t> argument_buffers;  ///< none for one that is undefined, or the same as an earlier one
  std::vector<Output> results;
  std::size_t eager_peak = 0;  ///< the most bytes that tensors made in the step held at once
  bool has_optimizer_step = false;
};

/// The history of a result that would have had one. Any backward pass that meets it fails.
class CompiledNode final : public Node {
 public:
  CompiledNode() : Node("compiled function") {
    is_compiled = true;
    output_shapes.push_back({});
  }
  void backward(Backward& /*pass*/) override {}
};

inline void give_history(TensorCore& core, const Output& product, const Ref<GraphObject>& compiled_node,
                         const AnyTensor& grad) {
  core.is_trainable_leaf = product.is_leaf;
  if (product.requires_grad && !product.is_leaf) core.node = compiled_node;
  if (grad.defined()) core.grad = Ref<TensorCore>::share(core_of(grad));
}

}  // namespace gradwell::detail::compiler
