// Batch norm.
#pragma once

#include <cstdint>

#include "gradwell/ops/elementwise/math.hpp"
#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {

/// Options of `batch_norm`.
struct BatchNormOptions {
  bool training = false;  ///< normalizes by the batch's own statistics, and updates the running ones
  double momentum = 0.1;  ///< the batch's share in the running statistics
  double eps = 1e-5;      ///< added to the variance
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

/// The derivative of a norm that saved its input, weight, bias, mean and inverse deviation. `shape` is the weight's.
template <class Op, class K>
void launch_norm_backward(const char* op, Backward& pass, const Shape& shape, const typename Op::Parameters& how) {
  const Tensor<K> x = pass.saved<K>(0);
  const Tensor<K> grad_input = pass.needs(0) ? empty_like(x) : Tensor<K>{};
  const auto grad_weight = allocate_beside<K>(op, x, shape);
  const auto grad_bias = allocate_beside<K>(op, x, shape);
  launch<Op, K>(x.dtype(),
                {.grad_bias = writes(grad_bias),
                 .mean = reads_if_defined(pass.saved(3)),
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
}

/// The input, or a copy of it, that is dense with its channels either first or last.
inline AnyTensor packed_by_channels(const AnyTensor& given) {
  if (given.size(1) == 1 || given.stride(1) != 1) return contiguous_of(given);
  return is_dense(view_of(given)) ? given : clone_of(given);
}

inline AnyTensor contiguous_if_defined(const AnyTensor& tensor) {
  return tensor.defined() ? contiguous_of(tensor) : tensor;
}

/// The operands fit, and the input is not empty. The running statistics are contiguous.
template <class K>
Tensor<K> normalize_channels(const char* op, const AnyTensor& given, const AnyTensor& running_mean,
                             const AnyTensor& running_var, const AnyTensor& given_weight, const AnyTensor& given_bias,
                             BatchNormParameters how, const AnyTensor& earlier_batches = {}) {
  const std::int64_t channels = given.size(1);
  const AnyTensor input = packed_by_channels(given);
  how.axis = input.is_contiguous() ? axis_of(sizes_of(input), 1) : Axis{input.numel() / channels, channels, 1};
  const AnyTensor weight = contiguous_if_defined(given_weight);
  const AnyTensor bias = contiguous_if_defined(given_bias);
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
           launch_norm_backward<ops::BatchNormBackward, K>(op, pass, {pass.saved(0).size(1)}, how);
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

/// For a norm with a value for each channel in each operand.
GRADWELL_FUNCTION void check_norm_operands(const char* op, const AnyTensor& input, const AnyTensor& running_mean,
                                           const AnyTensor& running_var, const AnyTensor& weight, const AnyTensor& bias,
                                           bool training, double eps) {
  const Shape& sizes = sizes_of(input);
  check_norm_operand(op, "running_mean", running_mean, input, {sizes[1]});
  check_norm_operand(op, "running_var", running_var, input, {sizes[1]});
  check_norm_operand(op, "the weight", weight, input, {sizes[1]});
  check_norm_operand(op, "the bias", bias, input, {sizes[1]});
  if (running_mean.defined() != running_var.defined() || (!training && !running_mean.defined())) {
    fail({op, ": running_mean and running_var must both be given", training ? ", or neither" : " unless training"});
  }
  if (needs_grad(running_mean, running_var)) fail({op, ": the running statistics have no derivative: detach() them"});
  check_eps(op, eps);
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

template <class K>
AnyTensor batch_norm_impl(const Tensor<K>& input, const AnyTensor& running_mean, const AnyTensor& running_var,
                          const AnyTensor& weight, const AnyTensor& bias, const BatchNormOptions& options, bool relu,
                          const AnyTensor& earlier_batches) {
  const char* op = "batch_norm";
  const Shape& sizes = sizes_of(input);
  if (sizes.ndim() < 2) fail({op, ": the input must be [batch, channels, ...], but has shape ", sizes});
  check_norm_operands(op, input, running_mean, running_var, weight, bias, options.training, options.eps);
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

}  // namespace gradwell
