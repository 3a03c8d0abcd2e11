// Gradients through views and through writes.
//
// A view remembers its base. A write through it gives the base a new node, and the base's other views rebuild
// theirs when next used. Both kinds of node lay the gradient out exactly as the base is, so that the view's own
// strides and offset pick its part. They are written with views and copies, and so can be differentiated again.
#pragma once

#include <mutex>
#include <utility>

#include "gradwell/autograd/record.hpp"
#include "gradwell/backends/cpu/kernel.hpp"

namespace gradwell::detail {

GRADWELL_FUNCTION AnyTensor grad_of(TensorCore& leaf) {
  note_grad_access(leaf, false);
  const std::lock_guard lock(leaf.lock);
  return AnyTensor(leaf.grad);
}

/// A view of `source`'s storage. If the caller records no node for it, one is built when first needed.
GRADWELL_FUNCTION AnyTensor view_with(const char* op, const AnyTensor& source, const Layout& layout) {
  TensorCore& core = core_of(source);
  TensorCore* own_base = core.live_base();
  TensorCore& base = own_base != nullptr ? *own_base : core;
  Ref<TensorCore> view(new TensorCore(make_view(op, core.view.storage, layout)));
  view->base = Ref<TensorCore>::share(base);
  view->history = base.history;
  view->made_without_grad = !is_grad_enabled() || (own_base != nullptr && core.made_without_grad);
  return AnyTensor(std::move(view));
}

/// Copies a tensor of the same type, or an immediate, off the tape.
GRADWELL_FUNCTION void launch_copy(const View& target, const Operand& source) {
  launch<ops::Copy, AnyType>(target.type().dtype, {.output = writes(target), .input = source});
}

/// Sets every element to zero, off the tape.
inline void clear(const View& view) { launch_copy(view, immediate(std::int64_t{0})); }

GRADWELL_FUNCTION AnyTensor zeros_for(const AnyTensor& model) {
  AnyTensor zeros = allocate_like("zeros", view_of(model).type(), view_of(model));
  clear(view_of(zeros));
  return zeros;
}

/// `source`, or a copy of it if writing `target` could change an element before it is read.
GRADWELL_FUNCTION AnyTensor safe_to_read(const AnyTensor& source, const View& target) {
  const View& view = view_of(source);
  if (!may_share_memory(view, target) || shows_same_elements(view, target)) return source;
  AnyTensor copy = allocate_like("copy", view.type(), view);
  launch_copy(view_of(copy), reads(view));
  return copy;
}

/// Throws unless `target` may be written. Returns whether the write must be recorded.
GRADWELL_FUNCTION bool check_write(const char* op, const AnyTensor& target, MaybeTensor source) {
  const TensorCore& core = core_of(target);
  if (!core.view.contiguous && overlaps_itself(core.view)) {
    fail({op, ": the tensor of shape ", core.view.sizes, " and strides ", core.view.strides,
          " shows one element in several places: clone() it before writing"});
  }
  if (core.view.storage->is_tied()) {
    fail({op, ": the tensor of shape ", core.view.sizes, " would share its memory with another in PyTorch, but ",
          "reshape, flatten, view or contiguous had to copy it from channels-last order, so the other would miss this ",
          "write: first replace the original, as in y = y.contiguous(), or write to a clone()",
          complex_kernels == nullptr ? ""
                                     : ". real, imag, conj, view_as_real and view_as_complex make such copies too"});
  }
  if (CopyGuard* const guard = core.view.storage->copy_guard.load(std::memory_order_acquire)) guard->check_write(op);
  if (core.view.storage->is_copy_of_view && core.view.storage->made_in == current_trace()) {
    fail({op, ": in a function compiled with assume_static, indexing by a tensor gives a copy, so this write would be ",
          "lost: use x[indices] = values"});
  }
  if (!is_grad_enabled()) return false;
  const TensorCore* base = core.live_base();
  const TensorCore& owner = base != nullptr ? *base : core;
  if (owner.is_trainable_leaf) {
    fail({op, ": ", base != nullptr ? "a view of " : "", "a leaf that requires grad cannot be changed in place ",
          "while gradients are recorded: hold a NoGrad, or change a clone()"});
  }
  if (!owner.requires_grad() && !source.requires_grad()) return false;
  if (base != nullptr && core.made_without_grad) {
    fail({op, ": this view was taken under NoGrad, so a write through it cannot be recorded: take it again"});
  }
  if (base != nullptr && overlaps_itself(base->view)) {
    fail({op, ": this is a view of a tensor that shows one element in several places: clone() it before writing"});
  }
  if (source.core() != nullptr) (void)edge_of(*source.core());  // it may throw, which must come before the write
  return true;
}

/// A view's position in its base, shifted so that the base starts at offset 0.
struct Placement {
  Layout whole;
  Layout part;

  Placement(const Layout& base, const Layout& view) : whole(base), part(view) { part.offset -= base.offset; }
};

inline AnyTensor copy_into(const AnyTensor& target, const AnyTensor& source);

/// The base's gradient, given a view's: `gradient` at the view's elements, and zero elsewhere.
GRADWELL_FUNCTION AnyTensor spread_gradient(const char* op, AnyTensor gradient, Placement placement) {
  const ElementOps& type = ops_of(gradient);
  Layout& part = placement.part;
  for (int dim = 0; dim < part.ndim(); ++dim) {
    if (part.strides[dim] == 0 && part.sizes[dim] > 1) part.sizes[dim] = 1;
  }
  if (part.sizes != sizes_of(gradient)) gradient = type.sum_to(gradient, part.sizes);
  AnyTensor whole = allocate_strided(op, type, placement.whole, view_of(gradient).backend());
  clear(view_of(whole));
  copy_into(view_with(op, whole, part), gradient);
  return whole;
}

inline void rebuild_view_node(TensorCore& view, TensorCore& base) {
  if (overlaps_itself(base.view)) {
    fail({"autograd: a view was taken before its base required grad, and that base shows one element in several ",
          "places: take the view again"});
  }
  record("view", handle_of(view), {handle_of(base)}, {}, [placement = Placement(base.view, view.view)](Backward& pass) {
    pass.set(0, spread_gradient("view", pass.grad(), placement));
  });
  view.history = base.history;
}

/// Records on the tape that `target` was overwritten with `source`, or with a constant. With `drops_old`, the old
/// values get a zero gradient. Without it, `source` was computed from them, and their gradient flows through it.
GRADWELL_FUNCTION void record_write(const char* op, const AnyTensor& target, MaybeTensor source, bool drops_old) {
  TensorCore& core = core_of(target);
  TensorCore* base = core.live_base();
  if (base == nullptr) {
    record(op, target, {drops_old ? MaybeTensor(target) : MaybeTensor{}, source}, {}, [](Backward& pass) {
      pass.set(1, pass.grad());
      if (pass.needs(0)) pass.set(0, zeros_for(pass.grad()));
    });
    ++core.history;
    return;
  }
  const AnyTensor whole = handle_of(*base);
  record(op, whole, {whole, source}, {}, [op, placement = Placement(base->view, core.view)](Backward& pass) {
    const View& arrived = view_of(pass.grad());
    const AnyTensor rest =
        copy_into(allocate_strided(op, arrived.type(), placement.whole, arrived.backend()), pass.grad());
    const AnyTensor part = view_with(op, rest, placement.part);
    if (pass.needs(1))
      pass.set(1, copy_into(allocate(op, arrived.type(), placement.part.sizes, arrived.backend()), part));
    if (!pass.needs(0)) return;
    clear(view_of(part));
    if (needs_grad(rest)) record_write(op, part, {}, true);
    pass.set(0, rest);
  });
  ++base->history;
}

/// Copies `source`, which has the same type and device and broadcasts to `target`. Returns `target`.
inline AnyTensor copy_into(const AnyTensor& target, const AnyTensor& source) {
  const bool records = check_write("copy_", target, source);
  launch_copy(view_of(target), reads(safe_to_read(source, view_of(target))));
  if (records) record_write("copy_", target, source, true);
  return target;
}

/// A differentiable copy with the same memory order.
GRADWELL_FUNCTION AnyTensor clone_of(const AnyTensor& source) {
  return copy_into(allocate_like("clone", view_of(source).type(), view_of(source)), source);
}

GRADWELL_FUNCTION AnyTensor row_major_copy(const AnyTensor& source) {
  const View& view = view_of(source);
  return copy_into(allocate("contiguous", view.type(), view.sizes, view.backend()), source);
}

GRADWELL_FUNCTION AnyTensor contiguous_of(const AnyTensor& source) {
  return view_of(source).contiguous ? source : row_major_copy(source);
}

}  // namespace gradwell::detail
