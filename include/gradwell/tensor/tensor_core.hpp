// The object that tensor handles share: a view of data, and its place on the tape.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "gradwell/runtime/launch.hpp"
#include "gradwell/tensor/gradient_history.hpp"
#include "gradwell/tensor/hooks.hpp"

namespace gradwell::detail {

class Subscript;
struct TensorCore;

/// The part of the Tracer interface that needs TensorCore: it tracks which tensors require grad, and their gradients.
/// Every Tracer derives from it.
class TensorTracer : public Tracer {
 public:
  using Tracer::Tracer;

  /// Called before a tensor's `requires_grad` is read or set. Returns the core that autograd should use for it.
  virtual TensorCore& note_tensor(TensorCore& core) = 0;
  virtual void note_grad(TensorCore& leaf, bool sets) = 0;
};

inline TensorCore& note_tensor_access(TensorCore& core) {
  return current_tracer != nullptr ? static_cast<TensorTracer*>(current_tracer)->note_tensor(core) : core;
}

inline void note_grad_access(TensorCore& leaf, bool sets) {
  if (current_tracer != nullptr) static_cast<TensorTracer*>(current_tracer)->note_grad(leaf, sets);
}

struct TensorCore : Counted {
  View view;

  Ref<GraphObject> node;  ///< the tape node that made this tensor; null for leaves and constants
  int output_index = 0;   ///< which of that node's outputs this is
  bool is_trainable_leaf = false;
  bool is_frozen = false;          ///< by `requires_grad_(false)`, so that being listed as a parameter does not undo it
  bool has_optimizer = false;      ///< it was passed to an optimizer
  bool is_noted = false;           ///< it has been in `leaves_without_optimizer`
  bool is_replaced = false;        ///< pruning or quantizing gave its layer another tensor in its place
  bool retains_grad = false;       ///< then `hooks` must be called whenever `node` is replaced
  bool made_without_grad = false;  ///< a view taken under NoGrad, which never follows its base's history
  SpinLock lock;                   ///< guards `grad`, and a view's `node`, which is rebuilt on reading
  Ref<TensorCore> grad;
  GradientHistory grad_history;
  /// A leaf's hooks. Other tensors keep theirs on their nodes, and here only that of `retain_grad`. It is declared
  /// after `view`, `lock` and `grad`, which that hook may use until it is destroyed.
  Ref<Hook> hooks;

  Ref<TensorCore> base;  ///< what this is a view of; never itself a view
  /// In a base tensor, counts the changes to its autograd history. In a view, the base's count when `node` was built,
  /// so a difference means that `node` is stale.
  std::uint64_t history = 0;

  /// Where this was copied from, until the end of the expression in which indexing made it.
  const Subscript* subscript = nullptr;

  std::uint32_t hooks_added = 0;  ///< counts hooks added outside a trace; a change invalidates compiled plans
  std::atomic<int> watchers{0};   ///< references held by compiled plans
  std::uint32_t made_in = current_trace();

  // Not defaulted: `new TensorCore()` would then clear the whole object first.
  TensorCore() {}                                          // NOLINT(modernize-use-equals-default)
  explicit TensorCore(const View& shown) : view(shown) {}  // NOLINT(modernize-pass-by-value)

  static void destroy(TensorCore* core) noexcept {
    if (core->is_noted) [[unlikely]] {
      for (const void*& leaf : this_thread.leaves_without_optimizer) leaf = leaf == core ? nullptr : leaf;
    }
    delete core;
  }

  /// The base of a view. Null if this is not a view, or if the base has since moved to other storage.
  [[nodiscard]] TensorCore* live_base() const {
    return base && base->view.storage.get() == view.storage.get() ? base.get() : nullptr;
  }

  /// Call it before `grad` changes.
  void note_grad_change() { grad_history.note_change(static_cast<bool>(grad), view.storage->version()); }
  /// Whether it has a gradient that a step is still to apply.
  [[nodiscard]] bool has_pending_grad() const {
    return grad && !grad_history.is_applied(view.storage->version()) && !grad_history.is_left_over();
  }

  /// Sets whether this leaf requires grad.
  void set_trainable(bool trainable) {
    is_trainable_leaf = trainable;
    is_frozen = !trainable;
    base = {};  // a view that becomes a leaf starts a history of its own
    node = {};
    ++history;
  }

  [[nodiscard]] GRADWELL_MEMBER bool requires_grad() const {
    note_tensor_access(const_cast<TensorCore&>(*this));
    const TensorCore* root = live_base();
    if (root == nullptr) return is_trainable_leaf || node;
    if (made_without_grad) return root->node && history != root->history;  // using it then is an error
    return root->is_trainable_leaf || root->node;
  }
};

}  // namespace gradwell::detail
