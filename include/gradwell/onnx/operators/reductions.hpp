// Reductions, scans, softmax and losses.
#pragma once

#include "gradwell/onnx/operators/indexing.hpp"

namespace gradwell::detail::onnx {

/// The type's lowest or highest value, which the maximum or minimum of nothing is.
inline AnyTensor extreme_of(const AnyTensor& model, const Shape& shape, bool is_highest) {
  return visit(model.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (Floating<T>) {
      return model.new_full(shape, is_highest ? infinity : -infinity);
    } else {
      return model.new_full(shape,
                            std::int64_t{is_highest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min()});
    }
  });
}

template <bool is_largest>
AnyTensor extreme_along(const AnyTensor& x, const Dims& dims) {
  if (x.numel() == 0) return extreme_of(x, sum(x, dims, true).shape(), !is_largest);
  return is_largest ? amax(x, dims, true) : amin(x, dims, true);
}

/// Channels-last images have a faster kernel.
inline AnyTensor mean_along(const AnyTensor& x, const Dims& dims) {
  if (!x.is_floating_point()) {
    const AnyTensor total = sum(x, dims, true);
    return total.numel() == 0 ? total : div(total, x.numel() / total.numel(), {.rounding_mode = "trunc"});
  }
  if (x.ndim() == 4 && x.numel() > 0 && dim_set("axes", dims, x.shape()) == 0b1100) return adaptive_avg_pool2d(x, 1);
  return mean(x, dims, true);
}

inline AnyTensor fractional(const AnyTensor& x) { return x.is_floating_point() ? wide(x) : cast(x, DType::float64); }

/// `reduce` keeps the dimensions.
inline void reduce_input(Call& call, AnyTensor (*reduce)(const AnyTensor& x, const Dims& dims)) {
  const AnyTensor& x = call[0];
  const Dims axes(call.ints(1, "axes"));
  if (x.ndim() == 0 || (axes.empty() && call.flag("noop_with_empty_axes")))
    return call.give(in(x.dtype(), squeeze(reduce(unsqueeze(x, -1), {-1}), {-1})));
  const Dims dims = axes.empty() ? dims_from(0, x.ndim()) : axes;
  const AnyTensor result = in(x.dtype(), reduce(x, dims));
  call.give(call.flag("keepdims", true) ? result : squeeze(result, dims));
}

/// Equal extremes share the gradient, but PyTorch's `max(dim)` and `min(dim)` give all of it to the first.
template <bool is_largest>
void run_reduce_extreme(Call& call) {
  if (!needs_grad(call[0]) || call[0].numel() == 0 || !call.comes_from(is_largest ? "aten.max.dim" : "aten.min.dim") ||
      call.ints(1, "axes").size() != 1)
    return reduce_input(call, &extreme_along<is_largest>);
  reduce_input(call, [](const AnyTensor& x, const Dims& dims) -> AnyTensor {
    return gather(x, dims[0], is_largest ? argmax(x, dims[0], true) : argmin(x, dims[0], true));
  });
}

template <bool is_largest>
void run_arg_extreme(Call& call) {
  const int axis = call.axis(0);
  const bool takes_last = call.flag("select_last_index");
  const AnyTensor x = takes_last ? flip(call[0], {axis}) : call[0];
  const bool keeps = call.flag("keepdims", true);
  const Indices found = is_largest ? argmax(x, axis, keeps) : argmin(x, axis, keeps);
  call.give(takes_last ? x.size(axis) - 1 - found : found);
}

template <bool is_product>
void run_scan_along(Call& call) {
  const int axis = wrap_dim("axis", call.one_int(1), call[0].shape());
  AnyTensor x = call.flag("reverse") ? flip(call[0], {axis}) : call[0];
  if (call.flag("exclusive") && x.numel() > 0)
    x = padded_along(x, axis, 1, -1, "constant", x.new_full({}, is_product ? 1 : 0));
  x = in(call[0].dtype(), is_product ? cumprod(x, axis) : cumsum(x, axis));
  call.give(call.flag("reverse") ? flip(x, {axis}) : x);
}

/// In rounds that each double the reach, so that no sum of exponentials can underflow.
inline void run_log_cum_sum_exp(Call& call) {
  const int axis = call.axis(0);
  AnyTensor x = wide(call[0]);
  for (std::int64_t reach = 1, size = x.size(axis); reach < size; reach *= 2)
    x = cat({slice(x, axis, 0, reach), logaddexp(slice(x, axis, reach), slice(x, axis, 0, size - reach))}, axis);
  call.give(in(call[0].dtype(), x));
}

/// Before opset 13, the dimensions from `axis` on count as one.
inline void along_classes(Call& call, AnyTensor (*apply)(const AnyTensor& x, std::int64_t axis)) {
  if (call.node.opset >= 13) return call.give(apply(call[0], call.axis(-1)));
  call.give(reshape(apply(flatten(call[0], call.axis(1)), -1), call[0].shape()));
}

inline AnyTensor hardmax(const AnyTensor& x, std::int64_t axis) {
  return x.numel() == 0 ? x : scatter(zeros_like(x), axis, argmax(x, axis, true), 1);
}

/// Through log1p: ONNX's tests want a near-certain class's tiny logarithm to all its digits.
inline AnyTensor log_chances_of(const AnyTensor& scores, std::int64_t axis) {
  if (scores.numel() == 0) return scores;
  const AnyTensor x = wide(scores);
  const Indices likeliest = argmax(x, axis, true);
  const AnyTensor shifted = x - gather(x, axis, likeliest);
  return in(scores.dtype(), shifted - log1p(sum(scatter(exp(shifted), axis, likeliest, 0), {axis}, true)));
}

inline AnyTensor likelihood_loss(Call& call, const AnyTensor& log_chances) {
  const Indices labels = as_indices(call[1]);
  const AnyTensor counts = labels != call.integer("ignore_index", std::numeric_limits<std::int64_t>::min());
  const Indices classes = where(counts.as<bool>(), labels, 0);
  AnyTensor weights = in(log_chances.dtype(), counts);
  if (call.has(2)) weights = weights * reshape(index_select(call[2], 0, flatten(classes)), labels.shape());
  const AnyTensor losses = where(counts, -squeeze(gather(log_chances, 1, unsqueeze(classes, 1)), {1}) * weights, 0);
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  return reduction == "none" ? losses : reduction == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

inline void run_softmax_cross_entropy(Call& call) {
  const AnyTensor log_chances = log_chances_of(call[0], 1);
  call.give(likelihood_loss(call, log_chances));
  call.set(1, log_chances);
}

#define GRADWELL_REDUCTION(name, ...)                                                                      \
  {                                                                                                        \
#name, {                                                                                               \
      [](Call& call) {                                                                                     \
        reduce_input(call, [](const AnyTensor& x, const Dims& dims) -> AnyTensor { return __VA_ARGS__; }); \
      },                                                                                                   \
          "axes keepdims noop_with_empty_axes"                                                             \
    }                                                                                                      \
  }

inline Operators reduction_operators() {
  using Any = const AnyTensor&;
  return {
      GRADWELL_REDUCTION(ReduceL1, sum(abs(x), dims, true)),
      GRADWELL_REDUCTION(ReduceL2, norm(fractional(x), dims, {.keepdim = true})),
      GRADWELL_REDUCTION(ReduceLogSum, log(sum(fractional(x), dims, true))),
      GRADWELL_REDUCTION(ReduceLogSumExp, logsumexp(fractional(x), dims, true)),
      GRADWELL_REDUCTION(ReduceMean, mean_along(x, dims)),
      GRADWELL_REDUCTION(ReduceProd, prod(x, dims, true)),
      GRADWELL_REDUCTION(ReduceSum, sum(x, dims, true)),
      GRADWELL_REDUCTION(ReduceSumSquare, sum(square(wide(x)), dims, true)),
      {"ReduceMax", {&run_reduce_extreme<true>, "axes keepdims noop_with_empty_axes"}},
      {"ReduceMin", {&run_reduce_extreme<false>, "axes keepdims noop_with_empty_axes"}},
      {"ArgMax", {&run_arg_extreme<true>, "axis keepdims select_last_index"}},
      {"ArgMin", {&run_arg_extreme<false>, "axis keepdims select_last_index"}},
      {"CumProd", {&run_scan_along<true>, "exclusive reverse"}},
      {"CumSum", {&run_scan_along<false>, "exclusive reverse"}},
      {"LogCumSumExp", {&run_log_cum_sum_exp, "axis"}},
      {"Hardmax", {[](Call& call) { along_classes(call, &hardmax); }, "axis"}},
      {"LogSoftmax", {[](Call& call) { along_classes(call, &log_chances_of); }, "axis"}},
      {"Softmax",
       {[](Call& call) { along_classes(call, [](Any x, std::int64_t axis) { return softmax(x, axis); }); }, "axis"}},
      {"NegativeLogLikelihoodLoss",
       {[](Call& call) { call.give(likelihood_loss(call, call[0])); }, "ignore_index reduction", 0, inputs<2>}},
      {"SoftmaxCrossEntropyLoss", {&run_softmax_cross_entropy, "ignore_index reduction", 0, inputs<2>}},
  };
}

#undef GRADWELL_REDUCTION

}  // namespace gradwell::detail::onnx
