// Collectives on tensors. All ranks call the same ones in the same order, from one thread at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "gradwell/devices.hpp"
#include "gradwell/distributed/handshake.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell {
namespace detail::ranks {

inline const char* place_of(const AnyTensor& tensor) { return tensor.device().is_cpu() ? "cpu" : "cuda"; }

inline std::string describe(const AnyTensor& tensor) {
  return join({tensor.dtype(), " ", tensor.shape(), " on ", place_of(tensor)});
}

inline Group& group_for(const char* op, const AnyTensor& tensor, bool writes) {
  Group& group = group_for(op);
  group.check_device(op, tensor.device());
  if (is_grad_enabled() && tensor.requires_grad() && !(writes && tensor.is_leaf()))
    fail({op, ": it has no derivative, and the tensor requires grad: pass its detach()"});
  const NoGrad no_grad;
  if (writes) (void)check_write(op, tensor, {});
  return group;
}

/// A tensor with no history, laid out as `layout`, from element `offset` of `flat`.
inline AnyTensor part_of(const AnyTensor& flat, std::int64_t offset, Layout layout) {
  layout.offset = offset;
  return alias(make_view("distributed", view_of(flat).storage, layout));
}

/// `count` elements, padded to whole blocks.
inline std::int64_t padded(std::int64_t count, const ElementType& type) {
  const std::int64_t block = Transfers::block_bytes / type.bytes;
  return divide_up(count, block) * block;
}

inline AnyTensor flat_zeros(const ElementType& type, std::int64_t count, Backend& backend) {
  AnyTensor flat = allocate("distributed", type, {count}, backend);
  clear(view_of(flat));
  return flat;
}

/// Broadcasts tensors, after the caller's handshake. Those of one type and device are packed into one message, up to a
/// size that amortizes the latency.
inline void broadcast_all(Group& group, std::vector<AnyTensor> tensors, int source, const std::string& what) {
  constexpr std::int64_t most_bytes = std::int64_t{32} << 20;
  const NoGrad no_grad;
  while (!tensors.empty()) {
    const View first = view_of(tensors[0]);
    std::vector<std::pair<AnyTensor, std::int64_t>> together;
    std::int64_t count = 0;
    std::erase_if(tensors, [&](const AnyTensor& tensor) {
      if (tensor.dtype() != first.type().dtype || tensor.device() != first.backend().device()) return false;
      if (count * first.type().bytes >= most_bytes) return false;
      together.emplace_back(tensor, std::exchange(count, count + tensor.numel()));
      return true;
    });
    const AnyTensor flat = allocate("broadcast", first.type(), {count}, first.backend());
    const bool sends = group.rank() == source;
    for (const auto& [tensor, offset] : together) {
      if (sends) copy_into(part_of(flat, offset, row_major(tensor.shape())), tensor);
    }
    Transfers transfers(group, what);
    transfers.broadcast(flat, source);
    transfers.wait();
    for (const auto& [tensor, offset] : together) {
      if (!sends) copy_into(tensor, part_of(flat, offset, row_major(tensor.shape())));
    }
  }
}

inline std::vector<AnyTensor> gather_all(Group& group, const AnyTensor& tensor, const std::string& what) {
  const NoGrad no_grad;
  const View& view = view_of(tensor);
  Handshake handshake(group, what, {view.ndim() == 0 ? 1 : static_cast<double>(view.sizes[0])});
  handshake.wait();
  std::vector<Shape> shapes(static_cast<std::size_t>(group.size()), view.sizes);
  std::int64_t count = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (view.ndim() > 0) shapes[rank][0] = static_cast<std::int64_t>(handshake.numbers_of(rank)[0]);
    count = std::max(count, padded(count_elements("all_gather", shapes[rank]), view.type()));
  }
  const AnyTensor own = flat_zeros(view.type(), count, view.backend());
  copy_into(part_of(own, 0, row_major(view.sizes)), tensor);
  const AnyTensor all = allocate("all_gather", view.type(), {group.size(), count}, view.backend());
  Transfers transfers(group, what);
  transfers.all_gather(all, own);
  transfers.wait();
  std::vector<AnyTensor> parts;
  parts.reserve(shapes.size());
  for (const Shape& shape : shapes) parts.push_back(part_of(all, std::ssize(parts) * count, row_major(shape)));
  return parts;
}

inline std::vector<std::string> gather_text(Group& group, const std::string& text, const std::string& what) {
  const AnyTensor own = host_bytes(std::ssize(text));
  std::copy(text.begin(), text.end(), view_of(own).data<char>());
  std::vector<std::string> texts;
  for (const AnyTensor& part : gather_all(group, own, what))
    texts.emplace_back(view_of(part).data<char>(), view_of(part).data<char>() + part.numel());
  return texts;
}

/// If `action` throws on any rank, this throws on all.
template <class Action>
void succeed_together(Group& group, const std::string& what, const Action& action) {
  std::string own;
  try {
    action();
  } catch (const std::exception& error) {
    own = join({"rank ", group.rank(), ": ", error.what()});
  }
  for (const std::string& fault : gather_text(group, own, what)) {
    if (!fault.empty()) fail({what, " failed on ", fault});
  }
}

}  // namespace detail::ranks

namespace distributed {

/// Options of `all_reduce` and `across_ranks`.
struct AllReduceOptions {
  ReduceOp op = ReduceOp::sum;  ///< how the ranks' values are combined
};

/// Replaces `tensor` in place by the elementwise reduction of all ranks' tensors. All ranks call it, with the same
/// shape and type. Half types are reduced in float. For bool, `sum` means "any" and `product` means "all".
/// @throws Error if the ranks' calls differ, if `avg` is used on a non-floating type, or if grad mode is on and
///   `tensor` is a non-leaf that requires grad.
template <class T>
void all_reduce(const Tensor<T>& tensor, const AllReduceOptions& options = {}) {
  using namespace detail;
  using namespace detail::ranks;
  refuse_complex("all_reduce", tensor);
  Group& group = group_for("all_reduce", tensor, true);
  ReduceOp op = options.op;
  if (op == ReduceOp::avg && !Floating<T>)
    fail({"all_reduce: avg needs a floating type, but the tensor holds ", dtype_of<T>});
  const std::string what = join({"all_reduce(", op, ") of ", describe(tensor)});
  meet(group, what);
  if (std::same_as<T, bool>) op = op == ReduceOp::sum || op == ReduceOp::max ? ReduceOp::max : ReduceOp::min;
  const NoGrad no_grad;
  const auto own = detail::packed(cast<Reducible<T>>(tensor));
  const auto result = allocate_beside<Reducible<T>>("all_reduce", own, own.shape());
  Transfers transfers(group, what);
  transfers.all_reduce(result, own, op);
  transfers.wait();
  if constexpr (Floating<T>) {
    if (op == ReduceOp::avg) result.div_(group.size());
  }
  copy_into(tensor, cast<T>(result));
}

/// `all_reduce` for a tensor whose element type is known only at run time.
GRADWELL_LAZY void all_reduce(const AnyTensor& tensor, const AllReduceOptions& options = {}) {
  detail::refuse_complex("all_reduce", tensor);
  detail::visit(tensor.dtype(), [&]<class T>(std::type_identity<T>) { all_reduce(tensor.as<T>(), options); });
}

/// Overwrites `tensor` in place with that of rank `src`. All ranks call it, with the same shape, type and `src`.
/// @throws Error if there is no rank `src`, if the ranks' calls differ, or if grad mode is on and `tensor` is a
///   non-leaf that requires grad.
inline void broadcast(const AnyTensor& tensor, int src) {
  using namespace detail::ranks;
  Group& group = group_for("broadcast", tensor, true);
  if (src < 0 || src >= group.size())
    detail::fail({"broadcast: there is no rank ", src, ": expected 0 to ", group.size() - 1});
  const std::string what = detail::join({"broadcast from rank ", src, " of ", describe(tensor)});
  meet(group, what);
  broadcast_all(group, {tensor}, src, what);
}

/// Collects a tensor from every rank. All ranks call it. Their shapes may differ in dimension 0 only.
/// @return One tensor per rank, in rank order.
/// @throws Error if the ranks' calls differ, or if grad mode is on and `tensor` requires grad.
inline std::vector<AnyTensor> all_gather(const AnyTensor& tensor) {
  using namespace detail::ranks;
  Group& group = group_for("all_gather", tensor, false);
  const std::string items =
      tensor.ndim() == 0 ? "one number" : detail::join({"rows ", detail::without_dims(tensor.shape(), 1U)});
  return gather_all(group, tensor,
                    detail::join({"all_gather of ", items, " of ", tensor.dtype(), " on ", place_of(tensor)}));
}

/// `all_gather` that keeps the element type.
template <class T>
std::vector<Tensor<T>> all_gather(const Tensor<T>& tensor) {
  std::vector<Tensor<T>> parts;
  for (const AnyTensor& part : all_gather(static_cast<const AnyTensor&>(tensor))) parts.push_back(part.as<T>());
  return parts;
}

/// Waits for this rank's queued GPU work, and then until every rank has called `barrier`.
/// @throws Error if another rank calls a different collective, or does not arrive within the timeout.
inline void barrier() {
  detail::ranks::Group& group = detail::ranks::group_for("barrier");
  detail::refuse_if_tracing("an exchange between ranks");
  detail::stop_deferring();
  synchronize();
  detail::ranks::meet(group, "barrier");
}

}  // namespace distributed
}  // namespace gradwell
