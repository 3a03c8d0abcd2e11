// Running products and extremes, and differences. A back end with no kernel for a scan doubles its reach at each step.
#pragma once

#include <cstdint>

#include "gradwell/ops/ordering/ordering.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell {

/// Options of `diff`.
struct DiffOptions {
  AnyTensor prepend = {};  ///< joined before the input first
  AnyTensor append = {};   ///< joined after it
};

namespace detail {

/// Moves the elements `distance` places along `dim`, to the front if `backwards`, and fills in `value`.
template <class T>
Tensor<T> shifted(const Tensor<T>& x, int dim, std::int64_t distance, bool backwards, double value) {
  Shape before = x.shape();
  std::fill(before.begin(), before.end(), 0);
  before[dim] = backwards ? -distance : distance;
  return pad_with_constant(x, before, x.shape(), value);
}

/// See ops::LinearScan. `terms` may be undefined.
template <class K>
Tensor<K> linear_scan(const Tensor<K>& factors, const Tensor<K>& terms, int dim, bool backwards) {
  Tensor<K> result;
  if (const NoGrad no_grad; view_of(factors).backend().supports(ops::LinearScan::def, factors.dtype())) {
    result = factors.new_empty(factors.shape());
    if (result.numel() > 0) {
      launch<ops::LinearScan, K>(factors.dtype(),
                                 {.output = writes(result),
                                  .factors = reads(packed(factors)),
                                  .terms = reads_if_defined(terms.defined() ? packed(terms) : terms)},
                                 {axis_of(sizes_of(factors), dim), backwards});
    }
  } else {
    Tensor<K> products = clone(factors);
    if (terms.defined()) result = clone(terms);
    for (std::int64_t reach = 1; reach < factors.size(dim); reach *= 2) {
      if (terms.defined()) result = result + products * shifted(result, dim, reach, backwards, 0);
      products = products * shifted(products, dim, reach, backwards, 1);
    }
    if (!terms.defined()) result = products;
  }
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(factors, terms)) return result;
    // Its derivative is the same scan the other way. It needs no division, so it is exact at zeros.
    record("cumprod", result, {factors, terms}, {factors, result},
           [dim, backwards, start = terms.defined() ? 0 : 1](Backward& pass) {
             const Tensor<K> carried =
                 linear_scan(shifted(pass.saved<K>(0), dim, 1, !backwards, 0), pass.grad<K>(), dim, !backwards);
             if (pass.needs(0)) pass.set(0, carried * shifted(pass.saved<K>(1), dim, 1, backwards, start));
             pass.set(1, carried);
           });
  }
  return result;
}

template <class T>
ValuesAndIndices<T> running_extreme(const char* op, const Tensor<T>& input, std::int64_t given, bool smallest) {
  using Int = Lazy<std::int64_t, T>;
  const int dim = wrap_dim(op, given, sizes_of(input));
  auto keys = packed(widened(summable(detach(input))));
  Tensor<Int> indices = allocate_beside<Int>(op, input, input.shape());
  if (input.numel() <= 1) {
    indices.zero_();
  } else if (view_of(keys).backend().supports(ops::RunningExtreme::def, keys.dtype())) {
    const auto values = empty_like(keys);
    launch<ops::RunningExtreme, Widened<Summed<T>>>(
        keys.dtype(), {.indices = writes(indices), .values = writes(values), .input = reads(keys)},
        {axis_of(sizes_of(input), dim), smallest});
    if (!needs_grad(input)) return {cast_like(values, input), indices};
  } else {
    const Tensor<Int> places =
        reshape(arange<Int>(input.size(dim), input.device()), with_ones(input.shape(), ~(1U << dim)));
    indices.copy_(places);
    for (std::int64_t reach = 1; reach < input.size(dim); reach *= 2) {
      const auto earlier = shifted(keys, dim, reach, false, 0);
      const Tensor<bool> stays = (places < reach) | isnan(keys) | (smallest ? keys <= earlier : keys >= earlier);
      indices = where(stays, indices, shifted(indices, dim, reach, false, 0));
      keys = where(stays, keys, earlier);
    }
  }
  return {gather(input, dim, indices), indices};
}

}  // namespace detail

/// The running product along a dimension. Integers and bool give int64.
/// @throws Error if `dim` is out of range.
template <class T>
Tensor<detail::Summed<T>> cumprod(const Tensor<T>& input, std::int64_t dim) {
  using namespace detail;
  refuse_complex("cumprod", input);
  const int axis = wrap_dim("cumprod", dim, sizes_of(input));
  const auto factors = summable(input);
  return input.ndim() == 0 ? clone(factors) : narrowed(linear_scan(widened(factors), {}, axis, false), factors);
}

/// The largest value so far along a dimension, and its index. The last of equal values wins, and NaN propagates.
template <class T>
ValuesAndIndices<T> cummax(const Tensor<T>& input, std::int64_t dim) {
  return detail::running_extreme("cummax", input, dim, false);
}

/// The smallest value so far, with the rules of `cummax`.
template <class T>
ValuesAndIndices<T> cummin(const Tensor<T>& input, std::int64_t dim) {
  return detail::running_extreme("cummin", input, dim, true);
}

/// Each element less the one before it along `dim`, `n` times over. For masks, whether the two differ.
/// @throws Error if `n` is negative, or if the input is 0-d.
template <class T>
Tensor<T> diff(const Tensor<T>& input, std::int64_t n = 1, std::int64_t dim = -1, const DiffOptions& options = {}) {
  using namespace detail;
  const int axis = dim_to_slice("diff", dim, sizes_of(input));
  if (n < 0) fail({"diff: n must be 0 or more, but is ", n});
  if (n == 0) return clone(input);
  Tensor<T> result = input;
  if (options.prepend.defined()) result = cat({options.prepend.as<T>(), result}, axis);
  if (options.append.defined()) result = cat({result, options.append.as<T>()}, axis);
  for (n = std::min(n, result.size(axis) + 1); n > 0; --n) {
    const Tensor<T> later = slice(result, axis, 1);
    const Tensor<T> earlier = slice(result, axis, 0, -1);
    if constexpr (!std::same_as<T, bool>) {
      if (input.dtype() != DType::boolean) result = later - earlier;
    }
    if (input.dtype() == DType::boolean) result = typed<T>(later != earlier);
  }
  return result;
}

}  // namespace gradwell
