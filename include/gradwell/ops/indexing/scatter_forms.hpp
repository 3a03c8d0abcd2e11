// Other ways to read and write by index: whole slices, under a mask, and with a reduction.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "gradwell/ops/elementwise/in_place.hpp"
#include "gradwell/ops/ordering/scans.hpp"

namespace gradwell {
namespace detail {

/// Writes or adds slices of `source` along `dim`. In place it touches only those slices, unless the write is recorded.
template <class T>
Tensor<T> write_slices(IndexingOp kind, const Tensor<T>& input, std::int64_t given, const AnyTensor& index,
                       const AnyTensor& source, bool in_place) {
  const char* op = name_of(kind);
  const int dim = wrap_dim(op, given, sizes_of(input));
  Shape shape = input.shape();
  if (!shape.empty()) shape[dim] = index.numel();
  if (index.ndim() > 1) fail({op, ": the index must be a list, but has shape ", sizes_of(index)});
  const bool is_filled = kind == IndexingOp::index_fill;
  if (sizes_of(source) != (is_filled ? Shape{} : shape) || (shape.empty() && index.numel() != 1))
    fail({op, ": the source ", sizes_of(source), " must have shape ", is_filled ? Shape{} : shape});
  const AnyTensor values = as_lines(op, is_filled ? expand(source, shape) : source, dim);
  const AnyTensor places = for_all_lines(op, index, values.shape());
  const IndexingParameters how{kind, dim, kind == IndexingOp::index_add};
  const auto overlaps = [&](const AnyTensor& other) { return may_share_memory(view_of(other), view_of(input)); };
  const AnyTensor lines = as_lines(op, input, dim);
  if (in_place && !check_write(op, input, source) && input.is_contiguous() && !overlaps(source) && !overlaps(index)) {
    scatter_into<Kernels<T>>(lines, places, values, how);
    return input;
  }
  const AnyTensor written =
      reshaped(op, scatter_lines<Kernels<T>>(lines, lines.shape(), places, values, how), input.shape());
  return typed<T>(in_place ? copy_into(input, written) : as_new_tensor(written));
}

template <class T, class Index, class U>
Tensor<T> add_slices(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Tensor<U>& source,
                     double alpha, bool in_place) {
  check_same_type("index_add", input, source);
  check_number("index_add", input);
  return write_slices(IndexingOp::index_add, input, dim, as_indices("index_add", index),
                      alpha == 1 ? source : add_multiple("index_add", source.new_zeros({}), source, alpha), in_place);
}

template <class T, class Index, class Value>
Tensor<T> put_slices(IndexingOp kind, const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index,
                     const Value& value, bool in_place) {
  const char* op = name_of(kind);
  if constexpr (is_tensor<Value>) {
    check_same_type(op, input, value);
    return write_slices(kind, input, dim, as_indices(op, index), value, in_place);
  } else {
    return put_slices(kind, input, dim, index, filled_beside(op, input, {}, value), in_place);
  }
}

/// The operands are [outer, length, inner], and float, double or int64.
template <class K>
Tensor<K> reduce_lines(const Tensor<K>& start, const AnyTensor& index, const Tensor<K>& source,
                       IndexingParameters how) {
  auto result = typed<K>(row_major_copy(detach(start)));
  if (index.numel() > 0) {
    launch<ops::ScatterReduce, K>(start.dtype(),
                                  {.target = updates(result), .source = reads(source), .index = reads(index)}, how);
  }
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(start, source)) return result;
    record("scatter_reduce", result, {start, source}, {start, source, index, result}, [how](Backward& pass) {
      const Tensor<K> old = pass.saved<K>(0);
      const Tensor<K> values = pass.saved<K>(1);
      const AnyTensor places = pass.saved(2);
      const auto spread = [&](const Tensor<K>& x) { return typed<K>(gather_lines<Kernels<K>>(x, places, how)); };
      const auto count = [&](const Tensor<bool>& of_old, const Tensor<bool>& of_values) {
        return typed<K>(scatter_lines<Kernels<K>>(cast_like(of_old, old), old.shape(), places,
                                                  cast_like(of_values, old), {how.op, how.dim, true}));
      };
      if (how.reduction != ScatterReduction::prod) {
        // Ties share the gradient.
        const Tensor<bool> old_wins = old == pass.saved<K>(3);
        const Tensor<bool> wins = values == spread(pass.saved<K>(3));
        const Tensor<K> shares = pass.grad<K>() / clamp_min(count(old_wins, wins), 1);
        pass.set(0, where(old_wins, shares, 0));
        return pass.set(1, where(wins, spread(shares), 0));
      }
      // A factor's slope is the product of the others. If just one of those is 0, it stays a factor, so that the second
      // derivative reaches it.
      const auto if_zero = [](const Tensor<K>& x) { return where(x == 0, x, 0); };
      const Tensor<K> zero_count = count(old == 0, values == 0);
      const Tensor<K> zero_sum = typed<K>(
          scatter_lines<Kernels<K>>(if_zero(old), old.shape(), places, if_zero(values), {how.op, how.dim, true}));
      const Tensor<K> weighted =
          pass.grad<K>() * reduce_lines(where(old == 0, 1, old), places, where(values == 0, 1, values), how);
      const auto slope = [&](const Tensor<K>& x, const Tensor<K>& product, const Tensor<K>& zeros_there,
                             const Tensor<K>& sum_there) {
        const Tensor<K> others = zeros_there - cast_like(x == 0, x);
        return where(others > 1, 0, product / where(x == 0, 1, x) * where(others == 0, 1, sum_there - if_zero(x)));
      };
      pass.set(0, slope(old, weighted, zero_count, zero_sum));
      pass.set(1, slope(values, spread(weighted), spread(zero_count), spread(zero_sum)));
    });
  }
  return result;
}

/// For float, double or int64, and an index that is as large as the input in the other dimensions.
template <class K>
Tensor<K> scatter_reduce_lines(const Tensor<K>& input, const AnyTensor& index, const Tensor<K>& source, int dim,
                               std::string_view reduce, bool includes_self) {
  const IndexingParameters plain{IndexingOp::scatter_reduce, dim};
  const IndexingParameters adding{IndexingOp::scatter_reduce, dim, true};
  const auto write = [&](const Tensor<K>& to, const AnyTensor& values, const IndexingParameters& how) {
    return typed<K>(scatter_lines<Kernels<K>>(to, to.shape(), index, expand(values, index.shape()), how));
  };
  const bool is_extreme = reduce == "amax" || reduce == "amin";
  const Number lowest =
      input.is_floating_point() ? Number(-std::numeric_limits<double>::infinity()) : Number(INT64_MIN);
  const Number highest =
      input.is_floating_point() ? Number(std::numeric_limits<double>::infinity()) : Number(INT64_MAX);
  const Number neutral = reduce == "amax" ? lowest : reduce == "amin" ? highest : Number(reduce == "prod" ? 1 : 0);
  // An index that repeats across the inner dimension marks its places once for all of it.
  const AnyTensor marks = index.size(2) > 1 && index.stride(2) == 0 ? narrow(index, 2, 0, 1) : index;
  Tensor<K> counts;
  if (!includes_self || reduce == "mean") {
    counts = typed<K>(scatter_lines<Kernels<K>>({}, {input.size(0), input.size(1), marks.size(2)}, marks,
                                                expand(input.new_ones({}), marks.shape()), adding));
  }
  const Tensor<K> start =
      includes_self ? input : where(counts == 0, input, filled_beside("scatter_reduce", input, {}, neutral));
  if (is_extreme || reduce == "prod") {
    const auto kind = reduce == "prod"   ? ScatterReduction::prod
                      : reduce == "amax" ? ScatterReduction::amax
                                         : ScatterReduction::amin;
    return reduce_lines(start, index, source, {plain.op, dim, false, kind});
  }
  Tensor<K> sums = write(start, source, adding);
  if (reduce == "sum") return sums;
  const Tensor<K> divisors = includes_self ? counts + 1 : clamp_min(counts, 1);
  return typed<K>(input.is_floating_point() ? AnyTensor(sums / divisors) : floor_divide(sums, divisors));
}

}  // namespace detail

/// A copy of `input` in which slice i of `source` along `dim` is added to slice `index[i]`. Repeated indices add up.
/// @throws Error if an index is out of range, or unless `source` has the input's shape with the index's length in
/// `dim`.
template <class T, class Index, class U>
Tensor<T> index_add(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Tensor<U>& source,
                    const IndexAddOptions& options = {}) {
  return detail::add_slices(input, dim, index, source, options.alpha, false);
}

/// Like `index_add`, but it overwrites. Of several writes to one slice, the last wins.
template <class T, class Index, class U>
Tensor<T> index_copy(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Tensor<U>& source) {
  return detail::put_slices(detail::IndexingOp::index_copy, input, dim, index, source, false);
}

/// A copy of `input` with `value`, a number or a 0-d tensor, in the slices along `dim` that `index` names.
/// @throws Error if an index is out of range. Negative ones count from the end.
template <class T, class Index, detail::TensorOrScalar Value>
Tensor<T> index_fill(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Value& value) {
  return detail::put_slices(detail::IndexingOp::index_fill, input, dim, index, value, false);
}

/// Like `scatter`, but the values that meet in one place are combined. Tied extremes share the gradient.
/// @param reduce  "sum", "prod", "mean", "amax" or "amin". The mean of integers is rounded down.
/// @throws Error for another name, or if an index is negative or out of range.
template <class T, class Index, class U>
Tensor<T> scatter_reduce(const Tensor<T>& input, std::int64_t dim, const Tensor<Index>& index, const Tensor<U>& source,
                         std::string_view reduce, const ScatterReduceOptions& options = {}) {
  using namespace detail;
  const char* op = "scatter_reduce";
  check_same_type(op, input, source);
  check_number(op, input);
  if (reduce != "sum" && reduce != "prod" && reduce != "mean" && reduce != "amax" && reduce != "amin")
    fail({op, ": reduce must be sum, prod, mean, amax or amin, but is \"", reduce, "\""});
  const int axis = wrap_dim(op, dim, sizes_of(input));
  const AnyTensor places = as_indices(op, index);
  if (places.numel() == 0) return clone(input);
  check_index_fits(op, sizes_of(places), "input", sizes_of(input), axis);
  check_index_fits(op, sizes_of(places), "source", sizes_of(source), -1);
  const Shape used = places.ndim() == 0 ? Shape{1} : places.shape();
  const auto corner = [&](const AnyTensor& x, int whole) {
    return corner_of(op, x.ndim() == 0 ? flatten(x) : x, used, whole);
  };
  const auto lines = [&](const AnyTensor& x) { return widened(summable(typed<T>(as_lines(op, x, axis)))); };
  const AnyTensor part = corner(input, axis);
  const Tensor<T> written =
      cast_like(reshape(scatter_reduce_lines(lines(part), as_lines(op, places, axis), lines(corner(source, -1)), axis,
                                             reduce, options.include_self),
                        part.shape()),
                input);
  if (part.is_same(input)) return typed<T>(as_new_tensor(written));
  Tensor<T> result = clone(input);
  copy_into(corner(result, axis), written);
  return result;
}

/// `gather`, after the input and the indices are broadcast in the other dimensions. It suits the results of `argsort`.
/// @throws Error if they have different numbers of dimensions, or if an index is out of range.
template <class T, class Index>
Tensor<T> take_along_dim(const Tensor<T>& input, const Tensor<Index>& indices, std::int64_t dim) {
  using namespace detail;
  const char* op = "take_along_dim";
  if (input.ndim() != indices.ndim())
    fail(
        {op, ": the input ", sizes_of(input), " and the indices ", sizes_of(indices), " must have as many dimensions"});
  const int axis = dim_to_slice(op, dim, sizes_of(input));
  Shape shape = broadcast_shapes(op, with_ones(input.shape(), 1U << axis), with_ones(indices.shape(), 1U << axis));
  shape[axis] = input.size(axis);
  const AnyTensor source = as_lines(op, expand(input, shape), axis);
  shape[axis] = indices.size(axis);
  const AnyTensor places = as_lines(op, expand(as_indices(op, indices), shape), axis);
  return typed<T>(
      as_new_tensor(reshaped(op, gather_lines<Kernels<T>>(source, places, {IndexingOp::take_along_dim, axis}), shape)));
}

/// The same, of both tensors flattened.
template <class T, class Index>
Tensor<T> take_along_dim(const Tensor<T>& input, const Tensor<Index>& indices) {
  return take_along_dim(flatten(input), flatten(indices), 0);
}

/// A copy of `input` that has the elements of `source`, in row-major order, where the mask is true.
/// @throws Error if the mask and the input do not broadcast, or if the source has too few elements.
template <class T, class Mask, class U>
Tensor<T> masked_scatter(const Tensor<T>& input, const Tensor<Mask>& mask, const Tensor<U>& source) {
  using namespace detail;
  const char* op = "masked_scatter";
  check_mask(op, mask);
  check_same_type(op, input, source);
  Shape shape = broadcast_shapes(op, input.shape(), mask.shape());
  // Where the mask repeats along the last dimension, whole rows move.
  const Tensor<bool> full_mask = expand(typed<bool>(mask), shape);
  const std::int64_t width = !shape.empty() && shape.back() > 0 && full_mask.stride(-1) == 0 ? shape.back() : 1;
  const Tensor<bool> marks = width > 1 ? narrow(full_mask, -1, 0, 1) : full_mask;
  const Tensor<std::int64_t> ranks = cumsum(flatten(marks), 0);
  const std::int64_t rows = source.numel() / width;
  refuse_any(IndexingOp::short_source, slice(ranks, 0, -1) > rows);
  if (rows == 0 || ranks.numel() == 0) return clone(expand(input, shape));
  const Tensor<U> table = reshape(slice(flatten(source), 0, 0, rows * width), {rows, width});
  return typed<T>(where(marks, reshape(index_select(table, 0, clamp(ranks.sub_(1), 0, rows - 1)), shape), input));
}

namespace detail {

template <class T, class Index, class U>
void index_add_method(Method /*tag*/, const Tensor<T>& self, std::int64_t dim, const Tensor<Index>& index,
                      const Tensor<U>& source, const IndexAddOptions& options) {
  add_slices(self, dim, index, source, options.alpha, true);
}

template <class T, class Index, class U>
void index_copy_method(Method /*tag*/, const Tensor<T>& self, std::int64_t dim, const Tensor<Index>& index,
                       const Tensor<U>& source) {
  put_slices(IndexingOp::index_copy, self, dim, index, source, true);
}

template <class T, class Index, class Value>
void index_fill_method(Method /*tag*/, const Tensor<T>& self, std::int64_t dim, const Tensor<Index>& index,
                       const Value& value) {
  put_slices(IndexingOp::index_fill, self, dim, index, value, true);
}

template <class T, class Index, class U>
void scatter_reduce_method(Method /*tag*/, const Tensor<T>& self, std::int64_t dim, const Tensor<Index>& index,
                           const Tensor<U>& source, std::string_view reduce, const ScatterReduceOptions& options) {
  replace_by("scatter_reduce_", self, [&](const Tensor<T>& x) {
    return scatter_reduce(x, dim, index, apart_from(self, source), reduce, options);
  });
}

template <class T, class Mask, class U>
void masked_scatter_method(Method /*tag*/, const Tensor<T>& self, const Tensor<Mask>& mask, const Tensor<U>& source) {
  replace_by("masked_scatter_", self, [&](const Tensor<T>& x) { return masked_scatter(x, mask, source); });
}

}  // namespace detail
}  // namespace gradwell
