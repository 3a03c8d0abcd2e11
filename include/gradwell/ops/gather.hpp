// Reading and writing along one dimension, at the places that a tensor of indices names.
#pragma once

#include <cstdint>
#include <optional>

#include "gradwell/core/indexing.hpp"
#include "gradwell/ops/factories.hpp"
#include "gradwell/ops/reductions.hpp"

namespace gradwell {
namespace detail {

/// As [outer, length, inner], around `dim`.
inline AnyTensor as_lines(const char* op, const AnyTensor& input, int dim) {
  const Axis axis = axis_of(sizes_of(input), dim);
  return reshaped(op, input, {axis.outer, axis.length, axis.inner});
}

/// A list of indices, as the same index for every line of `lines`.
inline AnyTensor for_all_lines(const char* op, const AnyTensor& index, const Shape& lines) {
  return expanded(reshaped(op, index, {1, index.numel(), 1}), {lines[0], index.numel(), lines[2]});
}

/// Off the tape.
template <class T>
void scatter_into(const AnyTensor& target, const AnyTensor& index, const AnyTensor& source, IndexingParameters how) {
  check_same_device(name_of(how.op), view_of(target), view_of(index));
  check_same_device(name_of(how.op), view_of(target), view_of(source));
  if constexpr (Half<T>) {
    if (how.adds) {
      const NoGrad no_grad;
      const Tensor<float> sums = widened(typed<T>(target));
      scatter_into<float>(sums, index, widened(typed<T>(source)), how);
      return launch("cast", &cpu::cast_kernel<T, float>, {writes(target), reads(sums)});
    }
  }
  if (index.numel() > 0)
    launch("scatter", &cpu::indexed_kernel<true>, {updates(target), reads(source), reads(index)}, how);
}

template <class T>
Tensor<T> scatter_lines(const AnyTensor& input, const Shape& shape, const AnyTensor& index, const AnyTensor& source,
                        IndexingParameters how);

/// The operands are lines.
template <class T>
Tensor<T> gather_lines(const AnyTensor& source, const AnyTensor& index, IndexingParameters how) {
  const char* op = name_of(how.op);
  check_same_device(op, view_of(source), view_of(index));
  auto result = allocate_beside<T>(op, source, sizes_of(index));
  if (index.numel() > 0)
    launch("gather", &cpu::indexed_kernel<false>, {writes(result), reads(source), reads(index)}, how);
  if constexpr (Floating<T>) {
    if (!is_recording(source)) return result;
    record(op, result, {source}, {index}, [how](Backward& pass) {
      pass.set(0, scatter_lines<T>({}, pass.input_shape(0), pass.saved(0), pass.grad(), {how.op, how.dim, true}));
    });
  }
  return result;
}

/// Which writes are the last to their places.
template <class T>
Tensor<bool> last_writes(const AnyTensor& index, const Shape& shape, IndexingParameters how) {
  using Int = Deferred<std::int64_t, T>;
  const auto turns = typed<Int>(for_all_lines("scatter", arange<Int>(index.size(1), index.device()), sizes_of(index)));
  return gather_lines<Int>(scatter_lines<Int>({}, shape, index, turns, how), index, how) == turns;
}

/// A copy of `input`, or zeros of `shape` without one, after the writes.
template <class T>
Tensor<T> scatter_lines(const AnyTensor& input, const Shape& shape, const AnyTensor& index, const AnyTensor& source,
                        IndexingParameters how) {
  const char* op = name_of(how.op);
  auto result = allocate_beside<T>(op, input.defined() ? input : source, shape);
  launch("copy", &cpu::copy_kernel<>, {writes(result), input.defined() ? reads(input) : immediate(std::int64_t{0})});
  scatter_into<T>(result, index, source, how);
  if constexpr (Floating<T>) {
    if (!is_recording(input, source)) return result;
    record(op, result, {input, source}, {index}, [how](Backward& pass) {
      const AnyTensor places = pass.saved(0);
      const Tensor<T> grad = pass.grad<T>();
      if (pass.needs(0)) {
        pass.set(0, how.adds ? grad
                             : scatter_lines<T>(grad, grad.shape(), places,
                                                expanded(zeros<T>({}, grad.device()), places.shape()), how));
      }
      if (!pass.needs(1)) return;
      const Tensor<T> arrived = gather_lines<T>(grad, places, how);
      pass.set(1, how.adds ? arrived : where(last_writes<T>(places, grad.shape(), how), arrived, 0));
    });
  }
  return result;
}

/// The corner of `tensor` that has the sizes of `shape` in every dimension but `whole`.
inline AnyTensor corner_of(const char* op, AnyTensor tensor, const Shape& shape, int whole) {
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    if (dim != whole && shape[dim] != sizes_of(tensor)[dim])
      tensor = cut_out(op, tensor, {dim, 0, shape[dim], 1, false});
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

template <class T>
Tensor<T> scatter_along(const AnyTensor& input, std::int64_t given, const AnyTensor& index, const AnyTensor& source,
                        IndexingOp kind) {
  const char* op = name_of(kind);
  const int dim = wrap_dim(op, given, sizes_of(input));
  if (index.numel() == 0 && index.ndim() != input.ndim()) return typed<T>(clone_of(input));
  check_index_fits(op, sizes_of(index), "input", sizes_of(input), dim);
  check_index_fits(op, sizes_of(index), "source", sizes_of(source), -1);
  const Shape& used = sizes_of(index);
  const AnyTensor part = corner_of(op, input, used, dim);
  const AnyTensor lines = as_lines(op, part, dim);
  const AnyTensor values = used.empty() && source.ndim() == 1 ? cut_out(op, source, {0, 0, 1, 1, true})
                           : source.ndim() == 0               ? source
                                                              : corner_of(op, source, used, -1);
  const AnyTensor written =
      reshaped(op,
               scatter_lines<T>(lines, lines.shape(), as_lines(op, index, dim), as_lines(op, values, dim),
                                {kind, dim, kind == IndexingOp::scatter_add}),
               part.shape());
  if (part.is_same(input)) return typed<T>(as_new_tensor(written));
  const AnyTensor result = clone_of(input);
  copy_into(corner_of(op, result, used, dim), written);
  return typed<T>(result);
}

/// The slices of `input` along `dim` that `index` names. The index's shape takes that dimension's place.
template <class T>
Tensor<T> select_slices(const AnyTensor& input, int dim, const AnyTensor& index, const Shape& index_shape,
                        IndexingOp kind) {
  const char* op = name_of(kind);
  Shape shape = sizes_of(input);
  if (!shape.empty()) shape.erase(dim);
  for (int i = 0; i < index_shape.ndim(); ++i) shape.insert(dim + i, index_shape[i]);
  const AnyTensor lines = as_lines(op, input, dim);
  return typed<T>(as_new_tensor(
      reshaped(op, gather_lines<T>(lines, for_all_lines(op, index, sizes_of(lines)), {kind, dim}), shape)));
}

/// Like index_select, but the result keeps the input's order in memory.
template <class T>
Tensor<T> select_in_memory_order(const Tensor<T>& input, int dim, const AnyTensor& index) {
  if (input.is_contiguous()) return select_slices<T>(input, dim, index, index.shape(), IndexingOp::index_select);
  Dims order = identity_order(static_cast<int>(input.ndim()));
  const Shape strides = input.strides();
  for (int i = 1; i < order.ndim(); ++i) {
    for (int j = i; j > 0 && strides[order[j - 1]] < strides[order[j]]; --j) std::swap(order[j - 1], order[j]);
  }
  Dims inverse = order;
  for (int i = 0; i < order.ndim(); ++i) inverse[order[i]] = i;
  const Tensor<T> picked = select_slices<T>(permute(input, order), static_cast<int>(inverse[dim]), index, index.shape(),
                                            IndexingOp::index_select);
  return typed<T>(as_new_tensor(permute(picked, inverse)));
}

inline void check_padding_idx(std::optional<std::int64_t> row, std::int64_t rows) {
  if (row && (*row < -rows || *row >= rows))
    fail({"embedding: padding_idx ", *row, " is out of range for ", rows, " rows"});
}

template <class Index>
constexpr void require_index() {
  static_assert(std::same_as<Index, std::int64_t> || std::same_as<Index, std::int32_t>,
                "gradwell: indices must be int64 or int32; convert with cast<std::int64_t>()");
}

}  // namespace detail

/// For dim 1: result[i][j][k] = input[i][index[i][j][k]][k].
template <class T, class Index>
Tensor<T> gather(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index) {
  using namespace detail;
  require_index<Index>();
  const char* op = "gather";
  const int axis = wrap_dim(op, dim, sizes_of(input));
  // As in PyTorch, an empty index fits any input.
  if (index.numel() == 0) return clone(reshape(slice(flatten(input), 0, 0, 0), index.shape()));
  check_index_fits(op, sizes_of(index), "input", sizes_of(input), axis);
  const AnyTensor source = as_lines(op, corner_of(op, input, sizes_of(index), axis), axis);
  const Tensor<T> lines =
      gather_lines<T>(source, as_lines(op, cast<std::int64_t>(index), axis), {IndexingOp::gather, axis});
  return typed<T>(as_new_tensor(reshaped(op, lines, index.shape())));
}

/// A copy of `input` in which, for dim 1, [i][index[i][j][k]][k] is source[i][j][k]. Of several writes, the last wins.
template <class T, class Index, detail::TensorOrScalar Source>
Tensor<T> scatter(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Source& source) {
  using namespace detail;
  require_index<Index>();
  if constexpr (is_tensor<Source>) {
    require_same_type<T, typename Source::value_type>();
    return scatter_along<T>(input, dim, cast<std::int64_t>(index), source, IndexingOp::scatter);
  } else {
    return scatter(input, dim, index, expand(filled<T>("scatter", {}, source, input.device()), index.shape()));
  }
}

/// Like scatter, but adds, in the index's order on every device.
template <class T, class Index, class U>
Tensor<T> scatter_add(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Tensor<U>& source) {
  using namespace detail;
  require_index<Index>();
  require_same_type<T, U>();
  require_number<T>();
  return scatter_along<T>(input, dim, cast<std::int64_t>(index), source, IndexingOp::scatter_add);
}

template <class T, class Index>
Tensor<T> index_select(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index) {
  using namespace detail;
  require_index<Index>();
  if (index.ndim() > 1 || (input.ndim() == 0 && index.numel() != 1)) {
    fail({"index_select: the index ", sizes_of(index), " does not fit the input ", sizes_of(input),
          ": it must be a list"});
  }
  return select_slices<T>(input, wrap_dim("index_select", dim, sizes_of(input)), cast<std::int64_t>(index),
                          input.ndim() == 0 ? Shape{} : Shape{index.numel()}, IndexingOp::index_select);
}

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = {};  ///< the row that gets no gradient
};

/// The rows of `weight` that `input` names.
template <class Index, class T>
Tensor<T> embedding(const Tensor<Index>& input, const Tensor<T>& weight, const EmbeddingOptions& options = {}) {
  using namespace detail;
  require_index<Index>();
  if (weight.ndim() != 2) fail({"embedding: the weight must be [rows, features], but has shape ", sizes_of(weight)});
  const std::int64_t rows = weight.size(0);
  check_padding_idx(options.padding_idx, rows);
  Tensor<T> result = select_slices<T>(weight, 0, cast<std::int64_t>(input), input.shape(), IndexingOp::embedding);
  if (!options.padding_idx || !is_recording(weight)) return result;
  return where(unsqueeze(input == (*options.padding_idx + rows) % rows, -1), detach(result), result);
}

/// Adds a last dimension of `num_classes`, which by default is one more than the largest label.
template <class Index>
Tensor<std::int64_t> one_hot(const Tensor<Index>& labels, std::int64_t num_classes = -1) {
  using namespace detail;
  require_index<Index>();
  if (num_classes == -1 && labels.numel() == 0) fail({"one_hot: there are no labels to count the classes from"});
  if (num_classes == -1) num_classes = std::clamp<std::int64_t>(amax(labels).item(), 0, std::int64_t{1} << 62) + 1;
  if (num_classes < 1) fail({"one_hot: num_classes must be 1 or more, but is ", num_classes});
  Shape shape = labels.shape();
  shape.push_back(num_classes);
  const auto index = reshape(cast<std::int64_t>(labels), {labels.numel(), 1, 1});
  const auto marks = expand(ones<Summed<Index>>({}, labels.device()), index.shape());
  const auto lines =
      scatter_lines<Summed<Index>>({}, {labels.numel(), num_classes, 1}, index, marks, {IndexingOp::one_hot});
  return typed<std::int64_t>(as_new_tensor(reshape(lines, shape)));
}

}  // namespace gradwell
