// The functions behind Tensor's methods on gradients.
#pragma once

#include <limits>
#include <memory>
#include <mutex>
#include <utility>

#include "gradwell/autograd/backward.hpp"

namespace gradwell::detail {

GRADWELL_FUNCTION void requires_grad_method(Method /*tag*/, const AnyTensor& tensor, bool requires_grad) {
  TensorCore& core = core_of(tensor);
  if (requires_grad != core.requires_grad()) {
    if (!has_fractions(tensor.dtype()))
      fail({"requires_grad_: only floating tensors have gradients, not ", tensor.dtype(), " ones"});
    if (!tensor.is_leaf()) fail({"requires_grad_: this tensor is the result of an op, not a leaf: use detach()"});
    core.set_trainable(requires_grad);
  }
  // Write only on a change: threads may share the tensor.
  if (core.is_frozen == requires_grad) core.is_frozen = !requires_grad;
}

inline AnyTensor grad_method(Method /*tag*/, const AnyTensor& tensor) { return grad_of(core_of(tensor)); }

GRADWELL_FUNCTION void set_grad_method(Method /*tag*/, const AnyTensor& tensor, const AnyTensor& gradient) {
  Ref<TensorCore> replacement;
  if (gradient.defined()) {
    check_gradient_fits("set_grad", gradient, tensor);
    if (gradient.is_same(tensor)) fail({"set_grad: a tensor cannot be its own gradient"});
    // Backward accumulates into the gradient in place, which an expanded tensor does not allow, so copy one.
    replacement = Ref<TensorCore>::share(core_of(overlaps_itself(view_of(gradient)) ? clone_of(gradient) : gradient));
  }
  TensorCore& core = core_of(tensor);
  note_grad_access(core, true);
  const std::lock_guard lock(core.lock);
  core.note_grad_change();
  std::swap(core.grad, replacement);
}

template <class T, class Function>
HookHandle register_hook_method(Method /*tag*/, const Tensor<T>& tensor, Function hook) {
  if (!tensor.requires_grad())
    fail({"register_hook: the tensor of shape ", sizes_of(tensor), " does not require grad"});
  const Edge edge = edge_of(core_of(tensor));
  auto checked = [hook = std::move(hook)](const AnyTensor& /*context*/, const AnyTensor& gradient) mutable {
    const Tensor<T> own = typed<T>(clone_of(gradient));  // other nodes may hold the same tensor
    set_nominal_row_major(view_of(own));
    AnyTensor result = result_or(own, hook, own);
    check_gradient_fits("register_hook", result, gradient);
    return result;
  };
  if (edge.leaf && current_trace() == 0) ++edge.leaf->hooks_added;
  return add_hook(edge.leaf ? edge.leaf->hooks : edge.node()->hooks, edge.output_index, std::move(checked));
}

/// Keeps a hook on the node of the tensor that owns it, which adds each gradient to that tensor's `grad`. The hook must
/// not own the tensor, since the tensor owns the node.
GRADWELL_LAZY class GradientKeeper final : public Hook {
 public:
  explicit GradientKeeper(TensorCore& owner) { link_->core = &owner; }
  ~GradientKeeper() override {
    const std::lock_guard lock(link_->mutex);  // another thread may be going backward
    link_->core = nullptr;
  }

  /// Moves the hook to the tensor's present node. As in PyTorch, `grad` is thus by the values after a write in place.
  AnyTensor call(const AnyTensor& /*context*/, const AnyTensor& value) override {
    auto keep = [link = link_](const AnyTensor& /*context*/, const AnyTensor& gradient) {
      const std::lock_guard lock(link->mutex);
      if (link->core != nullptr) add_to(*link->core, gradient);
      return gradient;
    };
    Node& node = static_cast<Node&>(*link_->core->node.get());
    on_node_.remove();
    on_node_ = add_hook(node.hooks, static_cast<int>(node.output_shapes.size()) + link_->core->output_index, keep);
    return value;
  }
  void remove() override {}
  [[nodiscard]] bool is_removed() const override { return false; }

 private:
  struct Link {
    std::mutex mutex;
    TensorCore* core = nullptr;
  };

  static void add_to(TensorCore& core, const AnyTensor& gradient) {
    const AnyTensor earlier = grad_of(core);
    const AnyTensor total =
        earlier.defined() ? ops_of(gradient).add(earlier, gradient, false) : row_major_copy(gradient);
    note_grad_access(core, true);
    const std::lock_guard lock(core.lock);
    core.grad = Ref<TensorCore>::share(core_of(total));
  }

  std::shared_ptr<Link> link_ = std::make_shared<Link>();
  HookHandle on_node_;
};

template <class T>
void retain_grad_method(Method /*tag*/, const Tensor<T>& tensor) {
  if (!tensor.requires_grad()) fail({"retain_grad: the tensor of shape ", sizes_of(tensor), " does not require grad"});
  TensorCore& core = core_of(tensor);
  const Edge edge = edge_of(core);  // it gives a view its node
  if (edge.leaf || core.retains_grad) return;
  if (edge.node() != core.node.get()) fail_untraceable("retain_grad on an argument", "use grad(output, argument)");
  Ref<Hook> keeper(new GradientKeeper<Lazy<void, T>>(core));
  keeper->slot = std::numeric_limits<int>::min();  // no list that is run has this slot
  keeper->call({}, {});
  keeper->next = std::move(core.hooks);
  core.hooks = std::move(keeper);
  core.retains_grad = true;
}

}  // namespace gradwell::detail
