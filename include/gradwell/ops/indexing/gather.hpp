// Reading and writing along one dimension, at the positions that a tensor of indices names.
#pragma once

#include <cstdint>
#include <optional>

#include "gradwell/ops/creation/factories.hpp"
#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {

/// Options of `embedding`.
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = {};  ///< the row that gets no gradient
};

namespace detail {

/// As [outer, length, inner], around `dim`.
inline AnyTensor as_lines(const char* op, const AnyTensor& input, int dim) {
  const Axis axis = axis_of(sizes_of(input), dim);
  return reshaped(op, input, {axis.outer, axis.length, axis.inner});
}

/// Broadcasts a list of indices over the outer and inner dimensions of `lines`.
inline AnyTensor for_all_lines(const char* op, const AnyTensor& index, const Shape& lines) {
  return expanded(reshaped(op, index, {1, index.numel(), 1}), {lines[0], index.numel(), lines[2]});
}

/// Off the tape.
template <class K>
void scatter_into(const AnyTensor& target, const AnyTensor& index, const AnyTensor& source, IndexingParameters how) {
  check_same_device(name_of(how.op), view_of(target), view_of(index));
  check_same_device(name_of(how.op), view_of(target), view_of(source));
  if constexpr (may_be_half<K>) {
    if (how.adds && is_half(target.dtype())) {
      const NoGrad no_grad;
      const AnyTensor sums = widened(target);
      scatter_into<Widened<K>>(sums, index, widened(source), how);
      return cast_into<K, Widened<K>>(target, sums);
    }
  }
  if (index.numel() == 0) return;
  launch<ops::Scatter, K>(target.dtype(), {.target = updates(target), .source = reads(source), .index = reads(index)},
                          how);
}

template <class K>
Tensor<K> scatter_lines(const AnyTensor& input, const Shape& shape, const AnyTensor& index, const AnyTensor& source,
                        IndexingParameters how);

/// The operands are [outer, length, inner].
template <class K>
Tensor<K> gather_lines(const AnyTensor& source, const AnyTensor& index, IndexingParameters how) {
  const char* op = name_of(how.op);
  check_same_device(op, view_of(source), view_of(index));
  auto result = allocate_beside<K>(op, source, sizes_of(index));
  if (index.numel() > 0)
    launch<ops::Gather, K>(source.dtype(), {.output = writes(result), .source = reads(source), .index = reads(index)},
                           how);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(source)) return result;
    record(op, result, {source}, {index}, [how](Backward& pass) {
      pass.set(0, scatter_lines<K>({}, pass.input_shape(0), pass.saved(0), pass.grad(), {how.op, how.dim, true}));
    });
  }
  return result;
}

/// A mask of the writes that no later write to the same position overwrites. Only those get a gradient.
template <class K>
Tensor<bool> last_writes(const AnyTensor& index, const Shape& shape, IndexingParameters how) {
  using Int = std::conditional_t<Untyped<K>, K, std::int64_t>;
  const AnyTensor turns =
      for_all_lines("scatter", arange<std::int64_t>(index.size(1), index.device()), sizes_of(index));
  return gather_lines<Int>(scatter_lines<Int>({}, shape, index, turns, how), index, how) == typed<Int>(turns);
}

/// A copy of `input`, or zeros of `shape` without one, after the writes.
template <class K>
Tensor<K> scatter_lines(const AnyTensor& input, const Shape& shape, const AnyTensor& index, const AnyTensor& source,
                        IndexingParameters how) {
  const char* op = name_of(how.op);
  auto result = allocate_beside<K>(op, input.defined() ? input : source, shape);
  launch_copy(view_of(result), input.defined() ? reads(input) : immediate(std::int64_t{0}));
  scatter_into<K>(result, index, source, how);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(input, source)) return result;
    record(op, result, {input, source}, {index}, [how](Backward& pass) {
      const AnyTensor indices = pass.saved(0);
      const Tensor<K> grad = pass.grad<K>();
      if (pass.needs(0)) {
        pass.set(0, how.adds ? grad
                             : scatter_lines<K>(grad, grad.shape(), indices,
                                                expanded(filled_beside("scatter", grad, {}, 0), indices.shape()), how));
      }
      if (!pass.needs(1)) return;
      const Tensor<K> arrived = gather_lines<K>(grad, indices, how);
      pass.set(1, how.adds ? arrived : where(last_writes<K>(indices, grad.shape(), how), arrived, 0));
    });
  }
  return result;
}

/// Slices `tensor` from index 0 to the sizes of `shape`, in every dimension except `whole`.
inline AnyTensor corner_of(const char* op, AnyTensor tensor, const Shape& shape, int whole) {
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    if (dim != whole && shape[dim] != sizes_of(tensor)[dim])
      tensor = sliced(op, tensor, {dim, 0, shape[dim], 1, false});
  }
  return tensor;
}

inline void check_index_fits(const char* op, const Shape& index, const char* role, const Shape& other, int dim) {
  // A 0-d tensor counts as a list of one.
  const Shape own = index.empty() ? Shape{1} : index;
  const Shape limit = other.empty() ? Shape{1} : other;
  bool fits = own.ndim() == limit.ndim();
  for (int i = 0; fits && i < own.ndim(); ++i) fits = i == dim || own[i] <= limit[i];
  if (fits) return;
  fail({op, ": the index ", index, " does not fit the ", role, " ", other,
        ": it must have as many dimensions, and be no larger",
        dim >= 0 ? join({" except in dimension ", dim}) : std::string()});
}

template <class K>
AnyTensor scatter_impl(const AnyTensor& input, std::int64_t given, const AnyTensor& index, const AnyTensor& source,
                       IndexingOp kind) {
  const char* op = name_of(kind);
  const int dim = wrap_dim(op, given, sizes_of(input));
  if (index.numel() == 0 && index.ndim() != input.ndim()) return clone_of(input);
  check_index_fits(op, sizes_of(index), "input", sizes_of(input), dim);
  check_index_fits(op, sizes_of(index), "source", sizes_of(source), -1);
  const Shape& used = sizes_of(index);
  const AnyTensor part = corner_of(op, input, used, dim);
  const AnyTensor lines = as_lines(op, part, dim);
  const AnyTensor values = used.empty() && source.ndim() == 1 ? sliced(op, source, {0, 0, 1, 1, true})
                           : source.ndim() == 0               ? source
                                                              : corner_of(op, source, used, -1);
  const AnyTensor written =
      reshaped(op,
               scatter_lines<K>(lines, lines.shape(), as_lines(op, index, dim), as_lines(op, values, dim),
                                {kind, dim, kind == IndexingOp::scatter_add}),
               part.shape());
  if (part.is_same(input)) return as_new_tensor(written);
  AnyTensor result = clone_of(input);
  copy_into(corner_of(op, result, used, dim), written);
  return result;
}
GRADWELL_COMPILE_ONCE(scatter_impl<AnyType>);

/// The slices of `input` along `dim` that `index` names. The index's shape takes that dimension's place.
template <class K>
Tensor<K> select_slices(const AnyTensor& input, int dim, const AnyTensor& index, const Shape& index_shape,
                        IndexingOp kind) {
  const char* op = name_of(kind);
  Shape shape = sizes_of(input);
  if (!shape.empty()) shape.erase(dim);
  for (int i = 0; i < index_shape.ndim(); ++i) shape.insert(dim + i, index_shape[i]);
  const AnyTensor lines = as_lines(op, input, dim);
  return typed<K>(as_new_tensor(
      reshaped(op, gather_lines<K>(lines, for_all_lines(op, index, sizes_of(lines)), {kind, dim}), shape)));
}

/// Like index_select, but the result keeps the input's order in memory.
template <class K>
Tensor<K> select_in_memory_order(const Tensor<K>& input, int dim, const AnyTensor& index) {
  if (input.is_contiguous()) return select_slices<K>(input, dim, index, index.shape(), IndexingOp::index_select);
  Dims order = identity_order(static_cast<int>(input.ndim()));
  const Shape strides = input.strides();
  for (int i = 1; i < order.ndim(); ++i) {
    for (int j = i; j > 0 && strides[order[j - 1]] < strides[order[j]]; --j) std::swap(order[j - 1], order[j]);
  }
  Dims inverse = order;
  for (int i = 0; i < order.ndim(); ++i) inverse[order[i]] = i;
  const Tensor<K> picked = select_slices<K>(permute(input, order), static_cast<int>(inverse[dim]), index, index.shape(),
                                            IndexingOp::index_select);
  return typed<K>(as_new_tensor(permute(picked, inverse)));
}

inline void check_padding_idx(std::optional<std::int64_t> row, std::int64_t rows) {
  if (row && (*row < -rows || *row >= rows))
    fail({"embedding: padding_idx ", *row, " is out of range for ", rows, " rows"});
}

template <class Index>
Tensor<std::int64_t> as_indices(const char* op, const Tensor<Index>& index) {
  static_assert(std::same_as<Index, std::int64_t> || std::same_as<Index, std::int32_t> || Untyped<Index>,
                "gradwell: indices must be int64 or int32; convert with cast<std::int64_t>()");
  if constexpr (Untyped<Index>) {
    if (index.dtype() == DType::int64) return typed<std::int64_t>(index);
    if (index.dtype() != DType::int32) fail_element_type(op, "indices must be int64 or int32", index.dtype());
    return cast<std::int64_t>(typed<std::int32_t>(index));
  } else {
    return cast<std::int64_t>(index);
  }
}

template <class K>
AnyTensor gather_impl(const AnyTensor& input, std::int64_t dim, const AnyTensor& index) {
  const char* op = "gather";
  const int axis = wrap_dim(op, dim, sizes_of(input));
  // As in PyTorch, an empty index fits any input.
  if (index.numel() == 0) return clone(reshape(slice(flatten(input), 0, 0, 0), index.shape()));
  check_index_fits(op, sizes_of(index), "input", sizes_of(input), axis);
  const AnyTensor source = as_lines(op, corner_of(op, input, sizes_of(index), axis), axis);
  const AnyTensor lines = gather_lines<K>(source, as_lines(op, index, axis), {IndexingOp::gather, axis});
  return as_new_tensor(reshaped(op, lines, index.shape()));
}
GRADWELL_COMPILE_ONCE(gather_impl<AnyType>);

template <class K>
AnyTensor index_select_impl(const AnyTensor& input, std::int64_t dim, const AnyTensor& index) {
  if (index.ndim() > 1 || (input.ndim() == 0 && index.numel() != 1)) {
    fail({"index_select: the index ", sizes_of(index), " does not fit the input ", sizes_of(input),
          ": it must be a list"});
  }
  return select_slices<K>(input, wrap_dim("index_select", dim, sizes_of(input)), index,
                          input.ndim() == 0 ? Shape{} : Shape{index.numel()}, IndexingOp::index_select);
}
GRADWELL_COMPILE_ONCE(index_select_impl<AnyType>);

template <class K>
AnyTensor embedding_impl(const Tensor<std::int64_t>& input, const AnyTensor& weight, const EmbeddingOptions& options) {
  if (weight.ndim() != 2) fail({"embedding: the weight must be [rows, features], but has shape ", sizes_of(weight)});
  const std::int64_t rows = weight.size(0);
  check_padding_idx(options.padding_idx, rows);
  Tensor<K> result = select_slices<K>(weight, 0, input, input.shape(), IndexingOp::embedding);
  if (!options.padding_idx || !needs_grad(weight)) return result;
  return where(unsqueeze(input == (*options.padding_idx + rows) % rows, -1), detach(result), result);
}
GRADWELL_COMPILE_ONCE(embedding_impl<AnyType>);

template <class K>
Tensor<std::int64_t> one_hot_impl(const Tensor<std::int64_t>& labels, std::int64_t num_classes) {
  if (num_classes == -1 && labels.numel() == 0) fail({"one_hot: there are no labels to count the classes from"});
  if (num_classes == -1) num_classes = std::clamp<std::int64_t>(amax(labels).item(), 0, std::int64_t{1} << 62) + 1;
  if (num_classes < 1) fail({"one_hot: num_classes must be 1 or more, but is ", num_classes});
  Shape shape = labels.shape();
  shape.push_back(num_classes);
  const AnyTensor index = reshape(labels, {labels.numel(), 1, 1});
  const AnyTensor marks = expand(filled_beside("one_hot", labels, {}, 1), index.shape());
  const AnyTensor lines = scatter_lines<K>({}, {labels.numel(), num_classes, 1}, index, marks, {IndexingOp::one_hot});
  return typed<std::int64_t>(as_new_tensor(reshape(lines, shape)));
}
GRADWELL_COMPILE_ONCE(one_hot_impl<AnyType>);

}  // namespace detail

/// Picks elements along `dim`. For dim 1, result[i][j][k] is input[i][index[i][j][k]][k].
/// @param index  int64 or int32, with as many dimensions as the input, and no larger in the others.
/// @return The shape of `index`.
/// @throws Error if an index is negative or out of range. On a GPU, the next synchronization throws it.
template <class T, class Index>
Tensor<T> gather(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index) {
  using namespace detail;
  return typed<T>(gather_impl<Kernels<T>>(input, dim, as_indices("gather", index)));
}

/// The reverse of `gather`: a copy of `input` in which, for dim 1, [i][index[i][j][k]][k] is source[i][j][k]. Of
/// several writes to one element, the last wins.
/// @param source  A number, or a tensor that is at least as large as `index`.
/// @throws Error if an index is negative or out of range.
template <class T, class Index, detail::TensorOrScalar Source>
Tensor<T> scatter(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Source& source) {
  using namespace detail;
  if constexpr (is_tensor<Source>) {
    check_same_type("scatter", input, source);
    return typed<T>(scatter_impl<Kernels<T>>(input, dim, as_indices("scatter", index), source, IndexingOp::scatter));
  } else {
    return scatter(input, dim, index, expand(filled_beside("scatter", input, {}, source), index.shape()));
  }
}

/// Like `scatter`, but it adds, in the index's order on every device.
template <class T, class Index, class U>
Tensor<T> scatter_add(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Tensor<U>& source) {
  using namespace detail;
  check_same_type("scatter_add", input, source);
  check_number("scatter_add", input);
  return typed<T>(
      scatter_impl<Kernels<T>>(input, dim, as_indices("scatter_add", index), source, IndexingOp::scatter_add));
}

/// A copy of the slices along `dim` that a list of int64 or int32 indices names.
/// @return The input's shape, with the list's length in `dim`.
/// @throws Error if an index is negative or out of range.
template <class T, class Index>
Tensor<T> index_select(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index) {
  using namespace detail;
  return typed<T>(index_select_impl<Kernels<T>>(input, dim, as_indices("index_select", index)));
}

/// The rows of `weight` [rows, features] that `input`, int64 or int32 of any shape, names.
/// @return The input's shape, and then the features.
/// @throws Error if an index is out of range.
template <class Index, class T>
Tensor<T> embedding(const Tensor<Index>& input, const Tensor<T>& weight, const EmbeddingOptions& options = {}) {
  using namespace detail;
  return typed<T>(embedding_impl<Kernels<T>>(as_indices("embedding", input), weight, options));
}

/// Adds a last dimension that has 1 at each label, and 0 elsewhere.
/// @param num_classes  Its size. By default it is one more than the largest label, which waits for a GPU.
/// @throws Error if a label is out of range.
template <class Index>
Tensor<std::int64_t> one_hot(const Tensor<Index>& labels, std::int64_t num_classes = -1) {
  using namespace detail;
  return one_hot_impl<Kernels<std::int64_t>>(as_indices("one_hot", labels), num_classes);
}

namespace detail {

template <class T, class Index, class Source>
void scatter_method(Method /*tag*/, const Tensor<T>& self, std::int64_t dim, const Tensor<Index>& index,
                    const Source& source) {
  assign(self, scatter(self, dim, index, source));
}

template <class T, class Index, class U>
void scatter_add_method(Method /*tag*/, const Tensor<T>& self, std::int64_t dim, const Tensor<Index>& index,
                        const Tensor<U>& source) {
  assign(self, scatter_add(self, dim, index, source));
}

}  // namespace detail
}  // namespace gradwell
