// Instance norm: group norm with one channel in each group, which may also keep running statistics.
#pragma once

#include "gradwell/ops/normalization/sample_norms.hpp"

namespace gradwell {

/// Options of `instance_norm`.
struct InstanceNormOptions {
  bool use_input_stats = true;  ///< normalizes by each sample's own statistics, and updates the running ones
  double momentum = 0.1;        ///< the batch's share in the running statistics
  double eps = 1e-5;            ///< added to the variance
};

namespace detail {

/// Moves the running statistics towards the samples' average mean, and their average unbiased variance.
template <class K>
void track_instances(const Tensor<K>& input, const AnyTensor& running_mean, const AnyTensor& running_var,
                     double momentum) {
  const NoGrad no_grad;
  const auto x = widened(input);
  const Dims axes = without_dims(identity_order(static_cast<int>(x.ndim())), 3U);
  const auto centers = mean(x, axes, true);
  const auto centered = x - centers;
  const auto variances = sum(centered * centered, axes) / static_cast<double>(reduced_count(x.shape(), ~3U) - 1);
  const auto update = [&](const AnyTensor& running, const Tensor<Widened<K>>& of_samples) {
    copy_into(running, narrowed(widened(typed<K>(running)) * (1 - momentum) + mean(of_samples, 0) * momentum, input));
  };
  update(running_mean, flatten(centers, 1));
  update(running_var, variances);
}

template <class K>
AnyTensor instance_norm_impl(const Tensor<K>& input, const AnyTensor& running_mean, const AnyTensor& running_var,
                             const AnyTensor& weight, const AnyTensor& bias, const InstanceNormOptions& options) {
  const char* op = "instance_norm";
  const Shape& sizes = sizes_of(input);
  if (sizes.ndim() < 3)
    fail({op, ": the input must be [batch, channels, ...] with a spatial axis, but has shape ", sizes});
  check_norm_operands(op, input, running_mean, running_var, weight, bias, options.use_input_stats, options.eps);
  AnyTensor result;
  if (options.use_input_stats) {
    if (reduced_count(sizes, ~3U) == 1)
      fail({op, ": each channel needs more than one value, but the input has shape ", sizes});
    const bool tracks = running_mean.defined() && input.numel() > 0;
    if (tracks) {
      (void)check_write(op, running_mean, {});
      (void)check_write(op, running_var, {});
    }
    result = group_norm_impl<K>(input, std::max<std::int64_t>(sizes[1], 1), weight, bias, {options.eps});
    if (tracks) track_instances(input, running_mean, running_var, options.momentum);
  } else {
    result = batch_norm_impl<K>(input, running_mean, running_var, weight, bias, {false, 0, options.eps}, false, {});
  }
  set_nominal_row_major(view_of(result));
  return result;
}
GRADWELL_COMPILE_ONCE(instance_norm_impl<AnyType>);

}  // namespace detail

/// Normalizes each channel of each sample of a floating [batch, channels, ...] over its spatial axes.
/// @param running_mean, running_var  [channels], or `{}`. They are updated in place, or without `use_input_stats` used.
/// @param weight, bias  [channels], or `{}` for none.
/// @throws Error if a shape does not fit, or if it would normalize a single value.
template <class T, class M = T, class V = T, class W = T, class B = T>
Tensor<T> instance_norm(const Tensor<T>& input, const Tensor<M>& running_mean = {}, const Tensor<V>& running_var = {},
                        const Tensor<W>& weight = {}, const Tensor<B>& bias = {},
                        const InstanceNormOptions& options = {}) {
  using namespace detail;
  check_floating("instance_norm", input);
  check_same_type("instance_norm", input, running_mean, running_var, weight, bias);
  return typed<T>(instance_norm_impl<Kernels<T>>(input, running_mean, running_var, weight, bias, options));
}

}  // namespace gradwell
