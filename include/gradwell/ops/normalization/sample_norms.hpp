// Layer, group and RMS norm, which normalize each sample by its own statistics.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "gradwell/ops/normalization/batch_norm.hpp"

namespace gradwell {

/// Options of `layer_norm`.
struct LayerNormOptions {
  double eps = 1e-5;  ///< added to the variance
};

/// Options of `group_norm`.
using GroupNormOptions = LayerNormOptions;

/// Options of `rms_norm`.
struct RMSNormOptions {
  std::optional<double> eps = {};  ///< added to the mean square; by default the epsilon of float, or of double
};

namespace detail {

inline void check_normalized_shape(const char* op, const Shape& input, const Shape& last) {
  if (last.empty() || last.ndim() > input.ndim() || Shape(input.end() - last.ndim(), input.end()) != last)
    fail({op, ": the input ", input, " does not end in normalized_shape ", last});
}

/// Cuts the input, in row-major order, into runs of `length`, and gives each the mean 0 and the variance 1. This is
/// batch norm with each run as a channel.
template <class K>
Tensor<K> standardize_runs(const char* op, const Tensor<K>& input, std::int64_t length, double eps) {
  if (input.numel() == 0) return clone(input);
  const Tensor<K> runs = typed<K>(reshaped(op, contiguous_of(input), {1, input.numel() / length, length}));
  return typed<K>(
      as_new_tensor(reshape(normalize_channels<K>(op, runs, {}, {}, {}, {}, {{}, eps, 0, true}), input.shape())));
}

/// Whether the input's back end has a kernel for the whole norm. Otherwise it is composed of other ops.
template <class Op>
bool has_norm_kernel(const AnyTensor& input) {
  return input.numel() > 0 && view_of(input).backend().supports(Op::def, input.dtype());
}

/// How a norm of one sample treats its input.
struct SampleNorm {
  const char* op;
  std::int64_t length;  ///< of each run, in row-major order, that has statistics of its own
  double eps;
  Shape weight_shape;
  Shape lined_up;  ///< in which the weight broadcasts against the input
  bool centers = true;
};

/// The derivative in ops, so that it can be differentiated again.
template <class K>
void sample_norm_backward_in_ops(Backward& pass, const SampleNorm& norm) {
  const Shape shape = pass.saved(0).shape();
  const auto as_runs = [&](const Tensor<K>& values) { return reshape(values, {-1, norm.length}); };
  const auto centered = [&](const Tensor<K>& runs) { return norm.centers ? runs - mean(runs, 1, true) : runs; };
  const auto for_weight = [&](const Tensor<K>& terms) {
    return reshape(ops_of(terms).sum_to(terms, norm.lined_up), norm.weight_shape);
  };
  const Tensor<K> x = centered(as_runs(pass.saved<K>(0)));
  const Tensor<K> inverse = rsqrt(mean(x * x, 1, true) + norm.eps);
  const Tensor<K> unit = x * inverse;
  const Tensor<K> grad = pass.grad<K>();
  if (pass.needs(0)) {
    const Tensor<K> terms = as_runs(pass.saved(1).defined() ? grad * reshape(pass.saved<K>(1), norm.lined_up) : grad);
    pass.set(0, reshape((centered(terms) - unit * mean(terms * unit, 1, true)) * inverse, shape));
  }
  if (pass.needs(1)) pass.set(1, for_weight(grad * reshape(unit, shape)));
  if (pass.needs(2)) pass.set(2, for_weight(grad));
}

/// Runs a norm's kernel on an input that is laid out as `how` says.
template <class Op, class Derivative, class K>
Tensor<K> launch_sample_norm(const SampleNorm& norm, const typename Op::Parameters& how, const AnyTensor& input,
                             const AnyTensor& given_weight, const AnyTensor& given_bias) {
  const AnyTensor weight = contiguous_if_defined(given_weight);
  const AnyTensor bias = contiguous_if_defined(given_bias);
  Tensor<K> result = empty_like(typed<K>(input));
  const Shape runs{input.numel() / norm.length};
  const AnyTensor mean = norm.centers ? allocate_beside<AnyType>(norm.op, input, runs) : AnyTensor{};
  const AnyTensor inverse = allocate_beside<AnyType>(norm.op, input, runs);
  launch<Op, K>(input.dtype(),
                {.output = writes(result),
                 .mean = writes_if_defined(mean),
                 .inverse_deviation = writes(inverse),
                 .input = reads(input),
                 .weight = reads_if_defined(weight),
                 .bias = reads_if_defined(bias)},
                how);
  if (!needs_grad(input, weight, bias)) return result;
  record(norm.op, result, {input, weight, bias}, {input, weight, {}, mean, inverse}, [norm, how](Backward& pass) {
    if (is_grad_enabled()) return sample_norm_backward_in_ops<K>(pass, norm);
    launch_norm_backward<Derivative, K>(norm.op, pass, norm.weight_shape, how);
  });
  return result;
}

template <class K>
Tensor<K> normalize_rows(const char* op, const Tensor<K>& input, const Shape& row, const AnyTensor& weight,
                         const AnyTensor& bias, double eps, bool centers) {
  const std::int64_t length = count_elements(op, row);
  return launch_sample_norm<ops::RowNorm, ops::RowNormBackward, K>(
      {op, length, eps, row, row, centers}, {input.numel() / length, length, eps}, contiguous_of(input), weight, bias);
}

template <class K>
Tensor<K> normalize_groups(const char* op, const Tensor<K>& given, std::int64_t groups, const AnyTensor& weight,
                           const AnyTensor& bias, double eps) {
  const Shape& sizes = sizes_of(given);
  const std::int64_t sample = given.numel() / sizes[0];
  AnyTensor input = packed_by_channels(given);
  if (sizes[0] > 1 && input.stride(0) != sample) input = contiguous_of(input);
  const std::int64_t positions = sample / sizes[1];
  return launch_sample_norm<ops::GroupNorm, ops::GroupNormBackward, K>(
      {op, sample / groups, eps, {sizes[1]}, per_channel(sizes)},
      {sizes[0], sizes[1], positions, groups, eps, !input.is_contiguous() || positions == 1}, input, weight, bias);
}

template <class K>
AnyTensor layer_norm_impl(const Tensor<K>& input, const Shape& normalized_shape, const AnyTensor& weight,
                          const AnyTensor& bias, const LayerNormOptions& options) {
  const char* op = "layer_norm";
  check_normalized_shape(op, sizes_of(input), normalized_shape);
  check_norm_operand(op, "the weight", weight, input, normalized_shape);
  check_norm_operand(op, "the bias", bias, input, normalized_shape);
  check_eps(op, options.eps);
  const auto x = widened(input);
  if (has_norm_kernel<ops::RowNorm>(x)) {
    auto result = normalize_rows(op, x, normalized_shape, widened(weight), widened(bias), options.eps, true);
    set_nominal_row_major(view_of(result));
    return narrowed(std::move(result), input);
  }
  const auto unit = standardize_runs(op, x, count_elements(op, normalized_shape), options.eps);
  return narrowed(scale_and_shift(unit, widened(weight), widened(bias), normalized_shape), input);
}
GRADWELL_COMPILE_ONCE(layer_norm_impl<AnyType>);

template <class K>
AnyTensor group_norm_impl(const Tensor<K>& input, std::int64_t num_groups, const AnyTensor& weight,
                          const AnyTensor& bias, const GroupNormOptions& options) {
  const char* op = "group_norm";
  const Shape& sizes = sizes_of(input);
  if (sizes.ndim() < 2 || num_groups < 1 || sizes[1] % num_groups != 0) {
    fail({op, ": the input must be [batch, channels, ...] with channels that divide into ", num_groups,
          " groups, but has shape ", sizes});
  }
  check_norm_operand(op, "the weight", weight, input, {sizes[1]});
  check_norm_operand(op, "the bias", bias, input, {sizes[1]});
  check_eps(op, options.eps);
  const auto x = widened(input);
  if (has_norm_kernel<ops::GroupNorm>(x)) {
    auto result = normalize_groups(op, x, num_groups, widened(weight), widened(bias), options.eps);
    follow_memory_format(view_of(result), view_of(input));
    return narrowed(std::move(result), input);
  }
  const auto unit = standardize_runs(op, x, reduced_count(sizes, ~1U) / num_groups, options.eps);
  return narrowed(scale_and_shift(unit, widened(weight), widened(bias), per_channel(sizes)), input);
}
GRADWELL_COMPILE_ONCE(group_norm_impl<AnyType>);

template <class K>
AnyTensor rms_norm_impl(const Tensor<K>& input, const Shape& normalized_shape, const AnyTensor& weight,
                        const RMSNormOptions& options) {
  const char* op = "rms_norm";
  check_normalized_shape(op, sizes_of(input), normalized_shape);
  check_norm_operand(op, "the weight", weight, input, normalized_shape);
  const double eps = options.eps.value_or(input.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                                          : std::numeric_limits<float>::epsilon());
  check_eps(op, eps);
  Dims last;
  for (int dim = -normalized_shape.ndim(); dim < 0; ++dim) last.push_back(dim);
  const auto x = widened(input);
  const auto composed = [&] {
    auto unit = x * rsqrt(mean(x * x, last, true) + eps);
    return weight.defined() ? unit * typed<Widened<K>>(widened(weight)) : unit;
  };
  const bool is_fused = x.is_contiguous() && has_norm_kernel<ops::RowNorm>(x);
  Tensor<K> result =
      narrowed(is_fused ? normalize_rows(op, x, normalized_shape, widened(weight), {}, eps, false) : composed(), input);
  follow_memory_format(view_of(result), view_of(input));
  return result;
}
GRADWELL_COMPILE_ONCE(rms_norm_impl<AnyType>);

}  // namespace detail

/// Normalizes a floating tensor over its last dimensions, to the mean 0 and the variance 1, and then scales and shifts
/// it.
/// @param weight, bias  Of `normalized_shape`, or `{}` for none.
/// @throws Error if the input's shape does not end in `normalized_shape`.
template <class T, class W = T, class B = T>
Tensor<T> layer_norm(const Tensor<T>& input, const Shape& normalized_shape, const Tensor<W>& weight = {},
                     const Tensor<B>& bias = {}, const LayerNormOptions& options = {}) {
  using namespace detail;
  check_floating("layer_norm", input);
  check_same_type("layer_norm", input, weight, bias);
  return typed<T>(layer_norm_impl<Kernels<T>>(input, normalized_shape, weight, bias, options));
}

/// Normalizes each sample of a floating [batch, channels, ...] over each group of its channels.
/// @param weight, bias  [channels], or `{}` for none.
/// @throws Error if the channels do not divide into `num_groups`.
template <class T, class W = T, class B = T>
Tensor<T> group_norm(const Tensor<T>& input, std::int64_t num_groups, const Tensor<W>& weight = {},
                     const Tensor<B>& bias = {}, const GroupNormOptions& options = {}) {
  using namespace detail;
  check_floating("group_norm", input);
  check_same_type("group_norm", input, weight, bias);
  return typed<T>(group_norm_impl<Kernels<T>>(input, num_groups, weight, bias, options));
}

/// input / sqrt(mean(input²) + eps) * weight, over the last dimensions of a floating tensor.
/// @param weight  Of `normalized_shape`, or `{}` for none.
/// @throws Error if the input's shape does not end in `normalized_shape`.
template <class T, class W = T>
Tensor<T> rms_norm(const Tensor<T>& input, const Shape& normalized_shape, const Tensor<W>& weight = {},
                   const RMSNormOptions& options = {}) {
  using namespace detail;
  check_floating("rms_norm", input);
  check_same_type("rms_norm", input, weight);
  return typed<T>(rms_norm_impl<Kernels<T>>(input, normalized_shape, weight, options));
}

}  // namespace gradwell
