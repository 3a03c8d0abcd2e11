// Putting tensors together, and taking them apart.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "gradwell/core/tensor_list.hpp"
#include "gradwell/ops/factories.hpp"
#include "gradwell/ops/views.hpp"

namespace gradwell {
namespace detail {

inline Shape joined_shape(const char* op, const TensorList& parts, int dim) {
  Shape shape = sizes_of(parts[0]);
  shape[dim] = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Shape& sizes = sizes_of(parts[i]);
    if (sizes.ndim() != shape.ndim() || without_dims(sizes, 1U << dim) != without_dims(shape, 1U << dim)) {
      fail({op, ": tensor ", i, " has shape ", sizes, ", but tensor 0 has shape ", sizes_of(parts[0]),
            ": only dimension ", dim, " may differ"});
    }
    check_same_device(op, view_of(parts[0]), view_of(parts[i]));
    shape[dim] += sizes[dim];
  }
  return shape;
}

/// The result has the order in memory of the parts, if they agree on one. Without `keeps_any_order`, that must be
/// channels-last, as in PyTorch, or an order that our ops chose for speed.
inline AnyTensor joined(const char* op, const TensorList& parts, int dim, bool keeps_any_order = false) {
  const Shape shape = joined_shape(op, parts, dim);
  const View& first = view_of(parts[0]);
  const Dims order = memory_order(first);
  const auto all_are = [&](const auto& test) {
    return std::all_of(parts.begin(), parts.end(), [&](const AnyTensor& part) { return test(view_of(part)); });
  };
  const bool is_channels_last = all_are(is_nominally_channels_last);
  const bool keeps_order = (keeps_any_order || is_channels_last || first.storage->reordering) && !first.contiguous &&
                           is_dense(first) && first.sizes[dim] > 1 &&
                           all_are([&](const View& part) { return memory_order(part) == order; });
  (void)count_elements(op, shape);
  Layout layout = row_major(shape);
  for (std::int64_t stride = 1; const std::int64_t each : keeps_order ? order : Dims{}) {
    layout.strides[each] = std::exchange(stride, stride * shape[each]);
  }
  AnyTensor result = allocate_strided(op, first.type(), layout, first.backend());
  if (keeps_order && !keeps_any_order && !is_channels_last) set_nominal_row_major(view_of(result));

  List<MaybeTensor> inputs;
  List<Cut> cuts;
  for (std::int64_t start = 0; const AnyTensor& part : parts) {
    cuts.push_back({dim, start, sizes_of(part)[dim], 1, false});
    launch("copy", &cpu::copy_kernel<>,
           {writes(make_view(op, view_of(result).storage, cuts.back().of(layout))), reads(part)});
    start += cuts.back().length;
    inputs.emplace_back(part);
  }
  if (std::none_of(inputs.begin(), inputs.end(), [](MaybeTensor part) { return is_recording(part); })) return result;
  auto derivative = [op, cuts = std::move(cuts)](Backward& pass) {
    for (std::size_t i = 0; i < cuts.size(); ++i) {
      if (pass.needs(i)) pass.set(i, cut_out(op, pass.grad(), cuts[i]));
    }
  };
  const MaybeTensor output(result);
  link_node(new DerivativeNode(op, std::move(derivative)), {&output, 1}, inputs, {});
  return result;
}

inline AnyTensor concatenated(const TensorList& given, std::int64_t dim) {
  if (given.size() == 0) fail({"cat: there are no tensors"});
  // As in PyTorch, shape [0] goes with any other, so that a result can grow from nothing.
  List<AnyTensor> parts;
  for (const AnyTensor& part : given) {
    if (part.ndim() == 0) fail({"cat: a 0-d tensor cannot be joined: use stack"});
    if (sizes_of(part) != Shape{0}) parts.push_back(part);
  }
  const bool all_lists =
      std::all_of(parts.begin(), parts.end(), [](const AnyTensor& part) { return part.ndim() == 1; });
  const TensorList used = all_lists ? given : TensorList(parts);
  return joined("cat", used, wrap_dim("cat", dim, sizes_of(used[0])));
}

inline AnyTensor stacked(const TensorList& given, std::int64_t dim) {
  if (given.size() == 0) fail({"stack: there are no tensors"});
  const Shape& sizes = sizes_of(given[0]);
  const int axis = wrap_dim("stack", dim, sizes.ndim() + 1, sizes);
  Shape shape = sizes;
  shape.insert(axis, 1);
  List<AnyTensor> parts;
  for (const AnyTensor& part : given) {
    if (sizes_of(part) != sizes)
      fail({"stack: tensor ", parts.size(), " has shape ", sizes_of(part), ", but tensor 0 has shape ", sizes});
    parts.push_back(reshaped("stack", part, shape));
  }
  return joined("stack", parts, axis);
}

/// Views of consecutive parts. They share one node, whose derivative joins their gradients in one pass.
template <class T>
std::vector<Tensor<T>> parts_of(const char* op, const Tensor<T>& input, int dim,
                                const std::vector<std::int64_t>& lengths, bool drops_dim) {
  std::vector<Tensor<T>> parts;
  List<Cut> cuts;
  for (std::int64_t start = 0; const std::int64_t length : lengths) {
    cuts.push_back({dim, std::exchange(start, start + length), length, 1, drops_dim});
    parts.push_back(typed<T>(view_with(op, input, cuts.back().of(view_of(input)))));
  }
  if (!is_recording(input) || parts.empty()) return parts;
  auto derivative = [op, cuts = std::move(cuts), backend = &view_of(input).backend()](Backward& pass) {
    List<AnyTensor> gradients;
    for (const Cut& cut : cuts) {
      Shape shape = pass.input_shape(0);
      shape[cut.dim] = cut.length;
      const AnyTensor& arrived = pass.grad(gradients.size());
      gradients.push_back(arrived.defined() ? reshaped(op, arrived, shape)
                                            : expanded(zeros<T>({}, backend->device()), shape));
    }
    pass.set(0, joined(op, gradients, cuts[0].dim, true));
  };
  const MaybeTensor source(input);
  link_node(new DerivativeNode(op, std::move(derivative)), List<MaybeTensor>(parts.begin(), parts.end()), {&source, 1},
            {});
  return parts;
}

}  // namespace detail

template <class T>
Tensor<T> cat(const std::vector<Tensor<T>>& tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::concatenated(tensors, dim));
}

template <class T>
Tensor<T> cat(std::initializer_list<Tensor<T>> tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::concatenated(tensors, dim));
}

/// Joins tensors of one shape along a new dimension.
template <class T>
Tensor<T> stack(const std::vector<Tensor<T>>& tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::stacked(tensors, dim));
}

template <class T>
Tensor<T> stack(std::initializer_list<Tensor<T>> tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::stacked(tensors, dim));
}

/// Views of the given lengths.
template <class T>
std::vector<Tensor<T>> split(const Tensor<T>& input, const std::vector<std::int64_t>& lengths, std::int64_t dim = 0) {
  using namespace detail;
  const int axis = dim_to_cut("split", dim, sizes_of(input));
  std::int64_t rest = input.size(axis);
  for (const std::int64_t length : lengths) rest = length < 0 || rest < 0 ? -1 : rest - length;
  if (rest != 0) {
    std::string listed;
    for (const std::int64_t length : lengths) listed += join({listed.empty() ? "" : ", ", length});
    fail({"split: the lengths [", listed, "] do not add up to dimension ", axis, " of shape ", sizes_of(input)});
  }
  return parts_of("split", input, axis, lengths, false);
}

template <class T>
std::vector<Tensor<T>> split(const Tensor<T>& input, std::initializer_list<std::int64_t> lengths,
                             std::int64_t dim = 0) {
  return split(input, std::vector(lengths), dim);
}

/// Views of `length` each. The last may be shorter.
template <class T>
std::vector<Tensor<T>> split(const Tensor<T>& input, std::int64_t length, std::int64_t dim = 0) {
  const std::int64_t size = input.size(detail::dim_to_cut("split", dim, input.shape()));
  if (length < (size > 0 ? 1 : 0)) detail::fail({"split: the length must be 1 or more, but is ", length});
  std::vector<std::int64_t> lengths(static_cast<std::size_t>(size > 0 ? (size - 1) / length : 0), length);
  lengths.push_back(size - length * std::ssize(lengths));
  return split(input, lengths, dim);
}

/// At most `chunks` views of equal length. The last may be shorter.
template <class T>
std::vector<Tensor<T>> chunk(const Tensor<T>& input, std::int64_t chunks, std::int64_t dim = 0) {
  const std::int64_t size = input.size(detail::dim_to_cut("chunk", dim, input.shape()));
  if (chunks < 1) detail::fail({"chunk: the number of chunks must be 1 or more, but is ", chunks});
  if (size == 0) return split(input, std::vector<std::int64_t>(static_cast<std::size_t>(chunks)), dim);
  return split(input, (size - 1) / chunks + 1, dim);
}

/// A view for each index of `dim`, without that dimension.
template <class T>
std::vector<Tensor<T>> unbind(const Tensor<T>& input, std::int64_t dim = 0) {
  const int axis = detail::dim_to_cut("unbind", dim, input.shape());
  return detail::parts_of("unbind", input, axis,
                          std::vector<std::int64_t>(static_cast<std::size_t>(input.size(axis)), 1), true);
}

}  // namespace gradwell
