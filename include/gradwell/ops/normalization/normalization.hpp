// Batch, layer, group and RMS norm. Layer and group norm are batch norm with each sample or group as a channel.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "gradwell/ops/elementwise/math.hpp"
#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {

/// Options of `batch_norm`.
struct BatchNormOptions {
  bool training = false;  ///< normalizes by the batch's own statistics, and updates the running ones
  double momentum = 0.1;  ///< the batch's share in the running statistics
  double eps = 1e-5;      ///< added to the variance
};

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

/// The shape in which one value per channel broadcasts against `shape`.
inline Shape per_channel(const Shape& shape) { return with_ones(shape, ~2U); }

/// The derivative in ops, so that it can be differentiated again.
template <class K>
void batch_norm_backward_in_ops(Backward& pass, const BatchNormParameters& how) {
  const Tensor<K> x = pass.saved<K>(0);
  const Dims others = without_dims(identity_order(static_cast<int>(x.ndim())), 2U);
  const auto saved = [&](std::size_t i) { return reshape(pass.saved<K>(i), per_channel(x.shape())); };
  const Tensor<K> centered = x - (how.training ? mean(x, others, true) : saved(3));
  const Tensor<K> inverse = how.training ? rsqrt(mean(centered * centered, others, true) + how.eps) : saved(4);
  const Tensor<K> unit = centered * inverse;
  const Tensor<K> scale = pass.saved(1).defined() ? inverse * saved(1) : inverse;
  Tensor<K> grad = pass.grad<K>();
  if (how.relu)
    grad = typed<K>(
        relu_backward<K>(grad, detach(pass.saved(2).defined() ? centered * scale + saved(2) : centered * scale)));
  if (pass.needs(0))
    pass.set(0,
             (how.training ? grad - mean(grad, others, true) - unit * mean(grad * unit, others, true) : grad) * scale);
  if (pass.needs(1)) pass.set(1, sum(grad * unit, others));
  if (pass.needs(2)) pass.set(2, sum(grad, others));
}

/// The operands fit, and the input is not empty. The running statistics are contiguous.
template <class K>
Tensor<K> normalize_channels(const char* op, const AnyTensor& given, const AnyTensor& running_mean,
                             const AnyTensor& running_var, const AnyTensor& given_weight, const AnyTensor& given_bias,
                             BatchNormParameters how, const AnyTensor& earlier_batches = {}) {
  const std::int64_t channels = given.size(1);
  const bool channels_come_last = channels > 1 && given.stride(1) == 1;
  const AnyTensor input = !channels_come_last        ? contiguous_of(given)
                          : is_dense(view_of(given)) ? given
                                                     : clone_of(given);
  how.axis = input.is_contiguous() ? axis_of(sizes_of(input), 1) : Axis{input.numel() / channels, channels, 1};
  const AnyTensor weight = given_weight.defined() ? contiguous_of(given_weight) : given_weight;
  const AnyTensor bias = given_bias.defined() ? contiguous_of(given_bias) : given_bias;
  const auto running = [&](const AnyTensor& tensor) {
    return how.training && tensor.defined() ? updates(tensor) : reads_if_defined(tensor);
  };

  Tensor<K> result = empty_like(typed<K>(input));
  follow_memory_format(view_of(result), view_of(given));
  const auto mean = allocate_beside<K>(op, input, {channels});
  const auto inverse = allocate_beside<K>(op, input, {channels});
  launch<ops::BatchNorm, K>(input.dtype(),
                            {.output = writes(result),
                             .mean = writes(mean),
                             .inverse_deviation = writes(inverse),
                             .input = reads(input),
                             .weight = reads_if_defined(weight),
                             .bias = reads_if_defined(bias),
                             .running_mean = running(running_mean),
                             .running_var = running(running_var),
                             .earlier_batches = reads_if_defined(earlier_batches)},
                            how);
  if (!needs_grad(input, weight, bias)) return result;
  record(op, result, {input, weight, bias},
         {input, weight, how.relu ? MaybeTensor(bias) : MaybeTensor{}, mean, inverse}, [op, how](Backward& pass) {
           if (is_grad_enabled()) return batch_norm_backward_in_ops<K>(pass, how);
           const Tensor<K> x = pass.saved<K>(0);
           const Tensor<K> grad_input = pass.needs(0) ? empty_like(x) : Tensor<K>{};
           const auto grad_weight = allocate_beside<K>(op, x, {x.size(1)});
           const auto grad_bias = allocate_beside<K>(op, x, {x.size(1)});
           launch<ops::BatchNormBackward, K>(x.dtype(),
                                             {.grad_bias = writes(grad_bias),
                                              .mean = reads(pass.saved(3)),
                                              .inverse_deviation = reads(pass.saved(4)),
                                              .input = reads(x),
                                              .weight = reads_if_defined(pass.saved(1)),
                                              .bias = reads_if_defined(pass.saved(2)),
                                              .grad_output = reads(laid_out_like(pass.grad(), view_of(x))),
                                              .grad_weight = writes(grad_weight),
                                              .grad_input = writes_if_defined(grad_input)},
                                             how);
           pass.set(0, grad_input);
           pass.set(1, grad_weight);
           pass.set(2, grad_bias);
         });
  return result;
}

inline void check_norm_operand(const char* op, const char* name, const AnyTensor& operand, const AnyTensor& input,
                               const Shape& expected) {
  if (!operand.defined()) return;
  if (sizes_of(operand) != expected)
    fail(
        {op, ": ", name, " ", sizes_of(operand), " does not fit the input ", sizes_of(input), ": expected ", expected});
  check_same_device(op, view_of(input), view_of(operand));
}

inline void check_eps(const char* op, double eps) {
  if (!(eps >= 0)) fail({op, ": eps must be 0 or more, but is ", eps});
}

inline void check_normalized_shape(const char* op, const Shape& input, const Shape& last) {
  if (last.empty() || last.ndim() > input.ndim() || Shape(input.end() - last.ndim(), input.end()) != last)
    fail({op, ": the input ", input, " does not end in normalized_shape ", last});
}

/// input * weight + bias, where either may be absent.
template <class K>
Tensor<K> scale_and_shift(const Tensor<K>& input, const AnyTensor& weight, const AnyTensor& bias,
                          const Shape& lined_up) {
  if (!weight.defined()) return bias.defined() ? input + reshape(bias, lined_up) : input;
  const AnyTensor scale = reshape(weight, lined_up);
  if (!bias.defined()) return input * scale;
  const AnyTensor shift = reshape(bias, lined_up);
  auto result = typed<K>(formula<formulas::scale_and_shift, K>(input, scale, shift));
  if (!needs_grad(input, scale, shift)) return result;
  record("scale_and_shift", result, {input, scale, shift},
         {for_gradient_of(scale, input), for_gradient_of(input, scale)}, [](Backward& pass) {
           if (pass.needs(0)) pass.set(0, pass.grad<K>() * pass.saved<K>(1));
           if (pass.needs(1)) pass.set(1, pass.grad<K>() * pass.saved<K>(0));
           pass.set(2, pass.grad());
         });
  return result;
}

/// Cuts the input, in row-major order, into runs of `length`, and gives each the mean 0 and the variance 1.
template <class K>
Tensor<K> standardize_runs(const char* op, const Tensor<K>& input, std::int64_t length, double eps) {
  check_eps(op, eps);
  if (input.numel() == 0) return clone(input);
  const Tensor<K> runs = typed<K>(reshaped(op, contiguous_of(input), {1, input.numel() / length, length}));
  return typed<K>(
      as_new_tensor(reshape(normalize_channels<K>(op, runs, {}, {}, {}, {}, {{}, eps, 0, true}), input.shape())));
}

template <class K>
AnyTensor batch_norm_impl(const Tensor<K>& input, const AnyTensor& running_mean, const AnyTensor& running_var,
                          const AnyTensor& weight, const AnyTensor& bias, const BatchNormOptions& options, bool relu,
                          const AnyTensor& earlier_batches) {
  const char* op = "batch_norm";
  const Shape& sizes = sizes_of(input);
  if (sizes.ndim() < 2) fail({op, ": the input must be [batch, channels, ...], but has shape ", sizes});
  check_norm_operand(op, "running_mean", running_mean, input, {sizes[1]});
  check_norm_operand(op, "running_var", running_var, input, {sizes[1]});
  check_norm_operand(op, "the weight", weight, input, {sizes[1]});
  check_norm_operand(op, "the bias", bias, input, {sizes[1]});
  if (running_mean.defined() != running_var.defined() || (!options.training && !running_mean.defined())) {
    fail({op, ": running_mean and running_var must both be given",
          options.training ? ", or neither" : " unless training"});
  }
  if (needs_grad(running_mean, running_var)) fail({op, ": the running statistics have no derivative: detach() them"});
  check_eps(op, options.eps);
  if (options.training && this_thread.is_serving && (sizes[0] > 1 || running_mean.defined())) {
    fail({op, ": in a Batcher, the batch's own statistics would mix one request into another: ",
          "normalize by running statistics, in eval mode"});
  }
  if (options.training && reduced_count(sizes, ~2U) == 1) {
    fail({op, ": training needs more than one value per channel, but the input has shape ", sizes,
          ": use a larger batch, drop_last, or eval()"});
  }
  if (input.numel() == 0) return scale_and_shift(clone(input), weight, bias, per_channel(sizes));

  const BatchNormParameters how{{}, options.eps, options.momentum, options.training, relu};
  const auto normalized = [&](const AnyTensor& mean, const AnyTensor& variance) {
    return narrowed(normalize_channels<Widened<K>>(op, widened(input), mean, variance, widened(weight), widened(bias),
                                                   how, earlier_batches),
                    input);
  };
  if (!running_mean.defined()) return normalized({}, {});
  const std::array<AnyTensor, 2> given{running_mean, running_var};
  const std::array<AnyTensor, 2> packed{contiguous(widened(running_mean)), contiguous(widened(running_var))};
  for (std::size_t i = 0; options.training && i < 2; ++i) (void)check_write(op, given[i], {});
  Tensor<K> result = normalized(packed[0], packed[1]);
  for (std::size_t i = 0; options.training && i < 2; ++i) {
    if (!packed[i].is_same(given[i])) copy_into(given[i], narrowed(Handle(packed[i]), input));
  }
  return result;
}
GRADWELL_COMPILE_ONCE(batch_norm_impl<AnyType>);

template <class K>
AnyTensor layer_norm_impl(const Tensor<K>& input, const Shape& normalized_shape, const AnyTensor& weight,
                          const AnyTensor& bias, const LayerNormOptions& options) {
  const char* op = "layer_norm";
  check_normalized_shape(op, sizes_of(input), normalized_shape);
  check_norm_operand(op, "the weight", weight, input, normalized_shape);
  check_norm_operand(op, "the bias", bias, input, normalized_shape);
  const auto unit = standardize_runs(op, widened(input), count_elements(op, normalized_shape), options.eps);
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
  const auto unit = standardize_runs(op, widened(input), reduced_count(sizes, ~1U) / num_groups, options.eps);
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
  auto unit = x * rsqrt(mean(x * x, last, true) + eps);
  Tensor<K> result = narrowed(weight.defined() ? unit * widened(weight) : unit, input);
  follow_memory_format(view_of(result), view_of(input));
  return result;
}
GRADWELL_COMPILE_ONCE(rms_norm_impl<AnyType>);

/// `batch_norm` for the modules. It can fuse a ReLU, and takes the count of earlier batches for a cumulative average.
template <class T>
Tensor<T> batch_norm_layer(const Tensor<T>& input, const Tensor<T>& running_mean, const Tensor<T>& running_var,
                           const Tensor<T>& weight, const Tensor<T>& bias, const BatchNormOptions& options, bool relu,
                           const AnyTensor& earlier_batches = {}) {
  check_floating("batch_norm", input);
  check_same_type("batch_norm", input, running_mean, running_var, weight, bias);
  return typed<T>(
      batch_norm_impl<Kernels<T>>(input, running_mean, running_var, weight, bias, options, relu, earlier_batches));
}

}  // namespace detail

/// Normalizes each channel of a floating [batch, channels, ...]: in training by the batch's own mean and variance,
/// which the running ones then follow in place, and otherwise by the running ones.
/// @param running_mean, running_var  [channels]. In training both may be `{}`.
/// @param weight, bias  [channels], or `{}` for none.
/// @throws Error if a shape does not fit, or in training if a channel has only one value.
template <class T, class M = T, class V = T, class W = T, class B = T>
Tensor<T> batch_norm(const Tensor<T>& input, const Tensor<M>& running_mean, const Tensor<V>& running_var,
                     const Tensor<W>& weight = {}, const Tensor<B>& bias = {}, const BatchNormOptions& options = {}) {
  using namespace detail;
  check_floating("batch_norm", input);
  check_same_type("batch_norm", input, running_mean, running_var, weight, bias);
  return typed<T>(batch_norm_impl<Kernels<T>>(input, running_mean, running_var, weight, bias, options, false, {}));
}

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
