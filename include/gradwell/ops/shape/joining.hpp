// Putting tensors together, and taking them apart.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "gradwell/ops/creation/factories.hpp"
#include "gradwell/ops/shape/views.hpp"
#include "gradwell/tensor/tensor_list.hpp"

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
    if (parts[i].dtype() != parts[0].dtype()) fail_mixed_types(op, parts[0].dtype(), parts[i].dtype());
    check_same_device(op, view_of(parts[0]), view_of(parts[i]));
    shape[dim] += sizes[dim];
  }
  return shape;
}

/// Concatenates along `dim`. If all parts have the same memory order, the result keeps it. Unless `keeps_any_order` is
/// set, that applies only to channels-last, as in PyTorch, and to an order that our ops chose for speed.
GRADWELL_FUNCTION AnyTensor joined(const char* op, const TensorList& parts, int dim, bool keeps_any_order = false) {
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
  List<Slicing> slicings;
  for (std::int64_t start = 0; const AnyTensor& part : parts) {
    slicings.push_back({dim, start, sizes_of(part)[dim], 1, false});
    launch_copy(make_view(op, view_of(result).storage, slicings.back().of(layout)), reads(part));
    start += slicings.back().length;
    inputs.emplace_back(part);
  }
  if (std::none_of(inputs.begin(), inputs.end(), [](MaybeTensor part) { return needs_grad(part); })) return result;
  auto derivative = [op, slicings = std::move(slicings)](Backward& pass) {
    for (std::size_t i = 0; i < slicings.size(); ++i) {
      if (pass.needs(i)) pass.set(i, sliced(op, pass.grad(), slicings[i]));
    }
  };
  const MaybeTensor output(result);
  link_node(new DerivativeNode(op, std::move(derivative)), {&output, 1}, inputs, {});
  return result;
}

GRADWELL_FUNCTION AnyTensor concatenated(const TensorList& given, std::int64_t dim) {
  if (given.size() == 0) fail({"cat: there are no tensors"});
  // As in PyTorch, shape [0] goes with any other, so that a result can grow from nothing.
  List<AnyTensor> parts;
  for (const AnyTensor& part : given) {
    if (part.ndim() == 0) fail({"cat: a 0-d tensor cannot be joined: use stack"});
    if (part.dtype() != given[0].dtype()) fail_mixed_types("cat", given[0].dtype(), part.dtype());
    if (sizes_of(part) != Shape{0}) parts.push_back(part);
  }
  const bool all_lists =
      std::all_of(parts.begin(), parts.end(), [](const AnyTensor& part) { return part.ndim() == 1; });
  const TensorList used = all_lists ? given : TensorList(parts);
  return joined("cat", used, wrap_dim("cat", dim, sizes_of(used[0])));
}

GRADWELL_FUNCTION AnyTensor stacked(const TensorList& given, std::int64_t dim) {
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
GRADWELL_FUNCTION std::vector<AnyTensor> parts_of(const char* op, const AnyTensor& input, int dim,
                                                  const std::vector<std::int64_t>& lengths, bool drops_dim) {
  std::vector<AnyTensor> parts;
  List<Slicing> slicings;
  for (std::int64_t start = 0; const std::int64_t length : lengths) {
    slicings.push_back({dim, std::exchange(start, start + length), length, 1, drops_dim});
    parts.push_back(view_with(op, input, slicings.back().of(view_of(input))));
  }
  if (!needs_grad(input) || parts.empty()) return parts;
  auto derivative = [op, slicings = std::move(slicings), type = &view_of(input).type(),
                     backend = &view_of(input).backend()](Backward& pass) {
    List<AnyTensor> gradients;
    for (const Slicing& slicing : slicings) {
      Shape shape = pass.input_shape(0);
      shape[slicing.dim] = slicing.length;
      const AnyTensor& arrived = pass.grad(gradients.size());
      gradients.push_back(arrived.defined() ? reshaped(op, arrived, shape)
                                            : expanded(filled(op, *type, {}, 0, *backend), shape));
    }
    pass.set(0, joined(op, gradients, slicings[0].dim, true));
  };
  const MaybeTensor source(input);
  link_node(new DerivativeNode(op, std::move(derivative)), List<MaybeTensor>(parts.begin(), parts.end()), {&source, 1},
            {});
  return parts;
}

GRADWELL_FUNCTION std::vector<AnyTensor> split_by_lengths(const AnyTensor& input,
                                                          const std::vector<std::int64_t>& lengths, std::int64_t dim) {
  const int axis = dim_to_slice("split", dim, sizes_of(input));
  std::int64_t rest = input.size(axis);
  for (const std::int64_t length : lengths) rest = length < 0 || rest < 0 ? -1 : rest - length;
  if (rest != 0) {
    std::string listed;
    for (const std::int64_t length : lengths) listed += join({listed.empty() ? "" : ", ", length});
    fail({"split: the lengths [", listed, "] do not add up to dimension ", axis, " of shape ", sizes_of(input)});
  }
  return parts_of("split", input, axis, lengths, false);
}

GRADWELL_FUNCTION std::vector<AnyTensor> split_evenly(const AnyTensor& input, std::int64_t length, std::int64_t dim) {
  const std::int64_t size = input.size(dim_to_slice("split", dim, sizes_of(input)));
  if (length < (size > 0 ? 1 : 0)) fail({"split: the length must be 1 or more, but is ", length});
  std::vector<std::int64_t> lengths(static_cast<std::size_t>(size > 0 ? (size - 1) / length : 0), length);
  lengths.push_back(size - length * std::ssize(lengths));
  return split_by_lengths(input, lengths, dim);
}

GRADWELL_FUNCTION std::vector<AnyTensor> chunk_impl(const AnyTensor& input, std::int64_t chunks, std::int64_t dim) {
  const std::int64_t size = input.size(dim_to_slice("chunk", dim, sizes_of(input)));
  if (chunks < 1) fail({"chunk: the number of chunks must be 1 or more, but is ", chunks});
  if (size == 0) return split_by_lengths(input, std::vector<std::int64_t>(static_cast<std::size_t>(chunks)), dim);
  return split_evenly(input, (size - 1) / chunks + 1, dim);
}

GRADWELL_FUNCTION std::vector<AnyTensor> unbind_impl(const AnyTensor& input, std::int64_t dim) {
  const int axis = dim_to_slice("unbind", dim, sizes_of(input));
  return parts_of("unbind", input, axis, std::vector<std::int64_t>(static_cast<std::size_t>(input.size(axis)), 1),
                  true);
}

template <class T>
std::vector<Tensor<T>> all_typed(std::vector<AnyTensor> tensors) {
  std::vector<Tensor<T>> result;
  result.reserve(tensors.size());
  for (AnyTensor& tensor : tensors) result.push_back(typed<T>(std::move(tensor)));
  return result;
}

}  // namespace detail

/// Joins tensors along a dimension that they have. A tensor of shape [0] goes with any other.
/// @throws Error if there are none, or if they differ in another dimension, in type or in device.
template <class T>
Tensor<T> cat(const std::vector<Tensor<T>>& tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::concatenated(tensors, dim));
}

/// The same, for tensors in braces.
template <class T>
Tensor<T> cat(std::initializer_list<Tensor<T>> tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::concatenated(tensors, dim));
}

/// Joins tensors of one shape along a new dimension, which is number `dim` of the result.
/// @throws Error if there are none, or if they differ in shape, type or device.
template <class T>
Tensor<T> stack(const std::vector<Tensor<T>>& tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::stacked(tensors, dim));
}

/// The same, for tensors in braces.
template <class T>
Tensor<T> stack(std::initializer_list<Tensor<T>> tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::stacked(tensors, dim));
}

/// Views of consecutive parts of `dim`, with the given lengths.
/// @throws Error if the lengths do not add up to that dimension's size.
template <class T>
std::vector<Tensor<T>> split(const Tensor<T>& input, const std::vector<std::int64_t>& lengths, std::int64_t dim = 0) {
  return detail::all_typed<T>(detail::split_by_lengths(input, lengths, dim));
}

/// The same, for lengths in braces.
template <class T>
std::vector<Tensor<T>> split(const Tensor<T>& input, std::initializer_list<std::int64_t> lengths,
                             std::int64_t dim = 0) {
  return split(input, std::vector<std::int64_t>(lengths), dim);
}

/// Views of consecutive parts of `dim`, of `length` each. The last may be shorter.
/// @throws Error if `length` is less than 1.
template <class T>
std::vector<Tensor<T>> split(const Tensor<T>& input, std::int64_t length, std::int64_t dim = 0) {
  return detail::all_typed<T>(detail::split_evenly(input, length, dim));
}

/// At most `chunks` views of equal length along `dim`. The last may be shorter.
/// @throws Error if `chunks` is less than 1.
template <class T>
std::vector<Tensor<T>> chunk(const Tensor<T>& input, std::int64_t chunks, std::int64_t dim = 0) {
  return detail::all_typed<T>(detail::chunk_impl(input, chunks, dim));
}

/// A view for each index of `dim`, without that dimension.
/// @throws Error if `dim` is out of range.
template <class T>
std::vector<Tensor<T>> unbind(const Tensor<T>& input, std::int64_t dim = 0) {
  return detail::all_typed<T>(detail::unbind_impl(input, dim));
}

}  // namespace gradwell
