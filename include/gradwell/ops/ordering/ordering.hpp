// Ops that depend on the order of values, or on the order along a dimension.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "gradwell/ops/elementwise/clamp.hpp"
#include "gradwell/ops/indexing/gather.hpp"

namespace gradwell {
namespace detail {

template <class T>
ValuesAndIndices<T> typed_pair(ValuesAndIndices<AnyType> pair) {
  return {typed<T>(std::move(pair.values)), std::move(pair.indices)};
}

template <class K>
ValuesAndIndices<AnyType> values_at(const AnyTensor& input, std::int64_t dim, const Tensor<std::int64_t>& indices,
                                    bool keepdim) {
  const AnyTensor values = gather_impl<K>(input, dim, indices);
  if (keepdim) return {values, indices};
  return {as_new_tensor(squeeze(values, dim)), typed<std::int64_t>(as_new_tensor(squeeze(indices, dim)))};
}
GRADWELL_COMPILE_ONCE(values_at<AnyType>);

/// Records that `result` is one of the input's elements. Ties share the gradient, and so do NaNs.
template <class K>
void record_shared_by_ties(const char* op, const AnyTensor& result, const AnyTensor& input) {
  record(op, result, {input}, {input, result}, [](Backward& pass) {
    const Tensor<K> x = pass.saved<K>(0);
    const Tensor<bool> ties = (x == pass.saved<K>(1)) | isnan(x);
    const auto grad = widened(pass.grad<K>());
    pass.set(0, where(ties, narrowed(grad / sum(cast_like(ties, grad)), x), 0));
  });
}

template <class Op, class K>
AnyTensor extreme_of_all(const char* op, const AnyTensor& input) {
  AnyTensor result = extreme_values<Op, K>(op, input, first_dims(static_cast<int>(input.ndim())), false);
  if constexpr (may_be_floating<K>) {
    if (needs_grad(input)) record_shared_by_ties<K>(op, result, input);
  }
  return result;
}
GRADWELL_COMPILE_ONCE(extreme_of_all<ops::Amax, AnyType>);
GRADWELL_COMPILE_ONCE(extreme_of_all<ops::Amin, AnyType>);

/// The indices of the first `count` values in order, or of all if there is no count.
template <class K>
Tensor<std::int64_t> first_in_order(const char* op, const Tensor<K>& input, std::int64_t given,
                                    std::optional<std::int64_t> count, bool descending) {
  const NoGrad no_grad;
  Shape shape = input.shape();
  const int dim = wrap_dim(op, given, shape);
  const Axis axis = axis_of(shape, dim);
  if (count && (*count < 0 || *count > axis.length))
    fail({op, ": k = ", *count, " is out of range for dimension ", dim, " of shape ", shape});
  if (count && !shape.empty()) shape[dim] = *count;
  auto indices = allocate_beside<std::int64_t>(op, input, shape);
  if (indices.numel() == 0) return indices;
  const AnyTensor keys = contiguous_of(widened(input));
  launch<ops::Argsort, Widened<K>>(keys.dtype(), {.indices = writes(indices), .input = reads(keys)},
                                   {axis, descending});
  return indices;
}
GRADWELL_COMPILE_ONCE(first_in_order<AnyType>);

/// For float, double or int64.
template <class K>
AnyTensor running_sum(const AnyTensor& input, int dim, bool from_end) {
  AnyTensor result = allocate_beside<K>("cumsum", input, input.shape());
  if (input.numel() > 0) {
    const NoGrad no_grad;
    launch<ops::Cumsum, K>(input.dtype(), {.output = writes(result), .input = reads(contiguous_of(input))},
                           {axis_of(sizes_of(input), dim), from_end});
  }
  if (!needs_grad(input)) return result;
  record("cumsum", result, {input}, {},
         [dim, from_end](Backward& pass) { pass.set(0, running_sum<K>(pass.grad(), dim, !from_end)); });
  return result;
}

template <class K>
AnyTensor cumsum_impl(const Tensor<K>& input, std::int64_t dim) {
  const int axis = wrap_dim("cumsum", dim, sizes_of(input));
  const auto terms = summable(input);
  return narrowed(running_sum<Widened<Summed<K>>>(widened(terms), axis, false), terms);
}
GRADWELL_COMPILE_ONCE(cumsum_impl<AnyType>);

}  // namespace detail

/// The largest element, as a 0-d tensor. NaN propagates, and ties share the gradient.
/// @throws Error if there are no elements.
template <class T>
Tensor<T> max(const Tensor<T>& input) {
  using namespace detail;
  return typed<T>(extreme_of_all<ops::Amax, Kernels<T>>("max", input));
}

/// The largest values along `dim`, and their indices. The first of equal values wins, and gets the whole gradient.
/// `max(x, 0.5)` does not compile: use `clamp_min`.
/// @throws Error if `dim` is out of range or empty.
template <class T, detail::Integer Dim>
ValuesAndIndices<T> max(const Tensor<T>& input, Dim dim, bool keepdim = false) {
  using namespace detail;
  return typed_pair<T>(
      values_at<Kernels<T>>(input, dim, extreme_index<ops::Amax, Kernels<T>>("max", input, dim, true), keepdim));
}

/// `maximum(input, other)`
template <class T, class U>
Tensor<detail::Common<Tensor<T>, Tensor<U>>> max(const Tensor<T>& input, const Tensor<U>& other) {
  return maximum(input, other);
}

/// The smallest element, as a 0-d tensor. NaN propagates, and ties share the gradient.
/// @throws Error if there are no elements.
template <class T>
Tensor<T> min(const Tensor<T>& input) {
  using namespace detail;
  return typed<T>(extreme_of_all<ops::Amin, Kernels<T>>("min", input));
}

/// The smallest values along `dim`, and their indices. The first of equal values wins, and gets the whole gradient.
/// `min(x, 0.5)` does not compile: use `clamp_max`.
/// @throws Error if `dim` is out of range or empty.
template <class T, detail::Integer Dim>
ValuesAndIndices<T> min(const Tensor<T>& input, Dim dim, bool keepdim = false) {
  using namespace detail;
  return typed_pair<T>(
      values_at<Kernels<T>>(input, dim, extreme_index<ops::Amin, Kernels<T>>("min", input, dim, true), keepdim));
}

/// `minimum(input, other)`
template <class T, class U>
Tensor<detail::Common<Tensor<T>, Tensor<U>>> min(const Tensor<T>& input, const Tensor<U>& other) {
  return minimum(input, other);
}

/// The indices that would sort each line along `dim`, in the input's shape. The sort is stable, and NaN is the largest
/// value.
/// @throws Error if `dim` is out of range.
template <class T>
Tensor<std::int64_t> argsort(const Tensor<T>& input, std::int64_t dim = -1, const SortOptions& options = {}) {
  using namespace detail;
  return first_in_order<Kernels<T>>("sort", input, dim, {}, options.descending);
}

/// The values sorted along `dim`, and their `argsort`.
template <class T>
ValuesAndIndices<T> sort(const Tensor<T>& input, std::int64_t dim = -1, const SortOptions& options = {}) {
  using namespace detail;
  return typed_pair<T>(values_at<Kernels<T>>(input, dim, argsort(input, dim, options), true));
}

/// The `k` largest values along `dim`, sorted, and their indices. Of equal values, the first come first.
/// @throws Error if `k` is negative, or exceeds that dimension's size.
template <class T>
ValuesAndIndices<T> topk(const Tensor<T>& input, std::int64_t k, std::int64_t dim = -1,
                         const TopkOptions& options = {}) {
  using namespace detail;
  return typed_pair<T>(
      values_at<Kernels<T>>(input, dim, first_in_order<Kernels<T>>("topk", input, dim, k, options.largest), true));
}

/// The running sum along a dimension.
/// @param dim  Negative values count from the end.
/// @return The shape of `input`. Integers and bool give int64.
/// @throws Error if `dim` is out of range.
template <class T>
Tensor<detail::Summed<T>> cumsum(const Tensor<T>& input, std::int64_t dim) {
  using namespace detail;
  return typed<Summed<T>>(cumsum_impl<Kernels<T>>(input, dim));
}

}  // namespace gradwell
