// The functions behind Tensor's methods on gradients.
#pragma once

#include <mutex>
#include <utility>

#include "gradwell/autograd/backward.hpp"

namespace gradwell::detail {

GRADWELL_FUNCTION void requires_grad_method(Method /*tag*/, const AnyTensor& tensor, bool requires_grad) {
  TensorCore& core = core_of(tensor);
  if (requires_grad != core.requires_grad()) {
    if (!tensor.is_floating_point())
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

}  // namespace gradwell::detail
