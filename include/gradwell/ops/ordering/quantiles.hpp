// Medians and quantiles. A line that holds a NaN gives NaN.
#pragma once

#include <cstdint>
#include <optional>

#include "gradwell/ops/elementwise/in_place.hpp"
#include "gradwell/ops/ordering/ordering.hpp"
#include "gradwell/ops/shape/arranging.hpp"

namespace gradwell {

/// The middle values along `dim`, and their indices. Of two middle values it takes the lower.
/// @throws Error if `dim` is out of range or empty.
template <class T>
ValuesAndIndices<T> median(const Tensor<T>& input, std::int64_t dim, bool keepdim = false) {
  using namespace detail;
  const int axis = wrap_dim("median", dim, sizes_of(input));
  if (input.ndim() == 0) return max(input, 0);
  if (input.size(axis) == 0) fail({"median: shape ", sizes_of(input), " has no elements along dimension ", axis});
  const Tensor<std::int64_t> largest = argmax(input, axis, true);  // the first NaN, if there is one
  Tensor<std::int64_t> middle = largest.new_empty(largest.shape());
  const auto keys = packed(widened(summable(detach(input))));
  if (middle.numel() > 0 && view_of(keys).backend().supports(ops::Median::def, keys.dtype())) {
    launch<ops::Median, Widened<Summed<T>>>(keys.dtype(), {.indices = writes(middle), .input = reads(keys)},
                                            axis_of(sizes_of(input), axis));
  } else {
    middle = narrow(argsort(keys, axis), axis, (input.size(axis) - 1) / 2, 1);
  }
  const Tensor<std::int64_t> indices = where(isnan(gather(detach(input), axis, largest)), largest, middle);
  return typed_pair<T>(values_at<Kernels<T>>(input, axis, indices, keepdim));
}

/// The middle value of all the elements, as a 0-d tensor. Equal ones share the gradient.
/// @throws Error if there are none.
template <class T>
Tensor<T> median(const Tensor<T>& input) {
  using namespace detail;
  Tensor<T> result = median(flatten(detach(input)), 0).values;
  if constexpr (may_be_floating<T>) {
    if (needs_grad(input)) record_shared_by_ties<T>("median", result, input);
  }
  return result;
}

/// The value below which the share `q` of a floating tensor's elements lie, along `dim` or among all.
/// @param q  A number, or a list of them, which then gives the result's first dimension.
/// @throws Error unless `q` is from 0 to 1, or if there are no elements.
template <class T, detail::TensorOrScalar Q>
Tensor<T> quantile(const Tensor<T>& input, const Q& q, std::optional<std::int64_t> dim = {}, bool keepdim = false,
                   const QuantileOptions& options = {}) {
  using namespace detail;
  using Int = Lazy<std::int64_t, T>;
  const char* op = "quantile";
  check_floating(op, input);
  check_same_type(op, input, q);
  const std::string_view mode = options.interpolation;
  if (mode != "linear" && mode != "lower" && mode != "higher" && mode != "nearest" && mode != "midpoint")
    fail({op, ": interpolation must be linear, lower, higher, nearest or midpoint, but is \"", mode, "\""});
  if (input.numel() == 0) fail({op, ": the input ", sizes_of(input), " has no elements"});
  // In double, since a float cannot count the ranks of a long line.
  Tensor<double> shares;
  if constexpr (is_tensor<Q>) {
    shares = cast<double>(q);
  } else {
    shares = full<double>({}, as_written(q), input.device());
  }
  if (shares.ndim() > 1) fail({op, ": q must be a number or a list, but has shape ", sizes_of(shares)});
  refuse_any(IndexingOp::bad_quantile, !predicate<formulas::between, double>(shares, 0, 1));

  const DimSet reduced = dim ? dim_set(op, *dim, sizes_of(input)) : first_dims(static_cast<int>(input.ndim()));
  const auto lines = widened(dim && input.ndim() > 0 ? movedim(input, *dim, -1) : flatten(input));
  const Tensor<Int> order = argsort(lines);
  Tensor<double> ranks = flatten(shares) * (lines.size(-1) - 1);
  // A float share such as 0.1f is a little off, which must not move it past a whole rank.
  if (is_tensor<Q> && input.dtype() != DType::float64 && lines.size(-1) < 1 << 20)
    ranks = cast<double>(cast<float>(ranks));
  const auto at = [&](const Tensor<double>& places) {
    return gather(lines, -1, index_select(order, -1, cast<Int>(places)));
  };
  auto result = at(mode == "higher" ? ceil(ranks) : mode == "nearest" ? round(ranks) : floor(ranks));
  if (mode == "linear") result = lerp(result, at(ceil(ranks)), cast_like(ranks - floor(ranks), lines));
  if (mode == "midpoint") result = lerp(result, at(ceil(ranks)), 0.5);
  const auto last = gather(lines, -1, slice(order, -1, -1));
  Shape shape = reduced_shape(sizes_of(input), reduced, keepdim);
  if (shares.ndim() == 1) shape.insert(0, shares.numel());
  return narrowed(as_new_tensor(reshape(packed(movedim(where(isnan(last), last, result), -1, 0)), shape)), input);
}

}  // namespace gradwell
