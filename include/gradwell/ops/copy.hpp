// Copies: to new memory, to another type, to another device, and to the host.
#pragma once

#include <concepts>
#include <vector>

#include "gradwell/ops/formula.hpp"

namespace gradwell {
namespace detail {

/// The copy keeps the order in memory.
[[gnu::noinline]] inline AnyTensor transfer(const AnyTensor& source, Backend& backend,
                                            CopyOrder order = CopyOrder::in_turn) {
  Backend& home = view_of(source).backend();
  if (&home == &backend) return source;
  const AnyTensor dense = is_dense(view_of(source)) ? source : clone_of(source);
  AnyTensor result = allocate_strided("to", view_of(dense).type(), packed_like(view_of(dense)), backend);
  inherit_nominal_layout(view_of(result), view_of(dense));
  if (result.numel() > 0) launch("transfer", nullptr, {writes(result), reads(dense)}, order);
  if (is_recording(dense)) {
    record("to", result, {dense}, {}, [home = &home](Backward& pass) { pass.set(0, transfer(pass.grad(), *home)); });
  }
  return result;
}

/// `tensor`, or a copy of it, with the device and strides of the dense `model`.
inline AnyTensor laid_out_like(const AnyTensor& tensor, const View& model) {
  AnyTensor moved = transfer(tensor, model.backend());
  if (same_steps(view_of(moved), model)) return moved;
  return copy_into(allocate_like("copy", view_of(moved).type(), model), moved);
}

/// The values in host memory, in row-major order. Host code that reads in another way calls `note_host_access`.
[[gnu::noinline]] inline AnyTensor on_host(const AnyTensor& tensor) {
  note_host_access(view_of(tensor));
  const NoGrad no_grad;
  return contiguous_of(transfer(tensor, host_backend()));
}

/// Copies `source` into `target`, across devices if need be. The types are equal.
[[gnu::noinline]] inline void assign(const AnyTensor& target, const AnyTensor& source) {
  if (!broadcasts_to(sizes_of(source), sizes_of(target))) {
    fail({"copy_: the source's shape ", sizes_of(source), " does not broadcast to ", sizes_of(target)});
  }
  copy_into(target, transfer(source, view_of(target).backend()));
}

[[gnu::noinline]] inline void fill_with(const AnyTensor& target, const Operand& value) {
  const bool records = check_write("fill_", target, {});
  launch("copy", &cpu::copy_kernel<>, {writes(target), value});
  if (records) record_write("fill_", target, {}, true);
}

/// `contiguous` for a result that nobody writes.
template <class T>
Tensor<T> packed(const Tensor<T>& input) {
  return typed<T>(contiguous_of(input));
}

}  // namespace detail

template <class T>
Tensor<T> clone(const Tensor<T>& input) {
  return detail::typed<T>(detail::clone_of(input));
}

/// The tensor itself if it is in row-major order, and a copy that is otherwise.
template <class T>
Tensor<T> contiguous(const Tensor<T>& input) {
  using namespace detail;
  const View& view = view_of(input);
  if (!is_reordered(view)) return packed(input);
  // Where PyTorch would copy, a write to the result must not reach the input. Where it would not, it must.
  if (!is_row_major(nominal_layout(view))) return typed<T>(row_major_copy(input));
  Tensor<T> result = packed(input);
  if (!view.contiguous) view_of(result).storage->tie_to(*view.storage);
  return result;
}

/// Shares the data, and has no history.
template <class T>
Tensor<T> detach(const Tensor<T>& input) {
  return detail::typed<T>(detail::alias(detail::view_of(input)));
}

/// The tensor itself if it already has that type. Gradients pass between floating types.
template <class To, class From>
Tensor<To> cast(const Tensor<From>& input) {
  using namespace detail;
  if constexpr (std::same_as<To, From>) {
    return input;
  } else {
    Tensor<To> result = elementwise<To>("cast", &cpu::cast_kernel<To, From>, reads(input));
    if constexpr (is_floating(dtype_of<To>) && is_floating(dtype_of<From>)) {
      if (is_recording(input)) {
        record("cast", result, {input}, {}, [](Backward& pass) { pass.set(0, cast<From>(pass.grad<To>())); });
      }
    }
    return result;
  }
}

namespace detail {

/// Ops that sum, or that have several steps, take a half type through this, and round once at their end.
template <class T>
Tensor<Widened<T>> widened(const Tensor<T>& input) {
  return input.defined() ? cast<Widened<T>>(input) : Tensor<Widened<T>>{};
}

}  // namespace detail
}  // namespace gradwell
