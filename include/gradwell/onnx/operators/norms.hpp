// Normalization layers.
#pragma once

#include "gradwell/onnx/operators/shapes.hpp"

namespace gradwell::detail::onnx {

/// Statistics that are the model's own buffers follow the module's mode, and move as in PyTorch. Others, as where they
/// are inputs, follow the node's attribute and the specification.
inline void run_batch_normalization(Call& call) {
  const AnyTensor& x = call[0];
  const double eps = call.number("epsilon", 1e-5);
  const double kept = call.number("momentum", 0.9);
  if (!call.flag("spatial", true)) fail({"spatial must be 1"});
  const auto like_x = [&](std::size_t index) { return in(x.dtype(), call[index]); };
  const bool owns_statistics = call.value(3).is_buffer && call.value(4).is_buffer;
  if (call.runner.is_training && call.node.origin.find("aten.instance_norm") != std::string_view::npos)
    fail({"an instance norm with running statistics cannot be trained as it was exported in eval mode"});
  if (!owns_statistics && !call.flag("training_mode") && x.ndim() > 1 && needs_grad(call[3], call[4])) {
    // The graph computes them, as for `track_running_stats=False`, and the kernel gives them no gradient.
    const AnyTensor given = wide(x);
    const auto each = [&](std::size_t index) { return along(in(given.dtype(), call[index]), 1, x.ndim()); };
    return call.give(in(x.dtype(), (given - each(3)) * (rsqrt(each(4) + eps) * each(1)) + each(2)));
  }
  if (owns_statistics || !call.flag("training_mode")) {
    const std::array<AnyTensor, 2> running{like_x(3), like_x(4)};
    const bool trains = owns_statistics && call.runner.is_training;
    call.give(batch_norm(x, detach(running[0]), detach(running[1]), like_x(1), like_x(2), {trains, 1 - kept, eps}));
    for (std::size_t i = 0; i < 2; ++i) {
      if (trains && call[3 + i].dtype() != x.dtype()) call[3 + i].copy_(in(call[3 + i].dtype(), running[i]));
      call.set(1 + i, call[3 + i]);
    }
    return;
  }
  call.give(batch_norm(x, AnyTensor(), AnyTensor(), like_x(1), like_x(2), {true, 0, eps}));
  Dims others = dims_from(0, x.ndim());
  others.erase(1);
  const auto [variance, middle] = var_mean(x, others, {.correction = 0});
  call.set(1, call[3] * kept + in(call[3].dtype(), middle) * (1 - kept));
  call.set(2, call[4] * kept + in(call[4].dtype(), variance) * (1 - kept));
}

/// `normalize(sizes, weight, bias)` takes those of the two that have the normalized sizes. Others are broadcast after.
template <class Normalize>
AnyTensor with_affine(const Shape& sizes, const AnyTensor& weight, const AnyTensor& bias, const Normalize& normalize) {
  const auto fits = [&](const AnyTensor& operand) { return !operand.defined() || operand.shape() == sizes; };
  if (fits(weight) && fits(bias)) return normalize(weight, bias);
  AnyTensor result = normalize(AnyTensor(), AnyTensor());
  if (weight.defined()) result = result * weight;
  return bias.defined() ? result + bias : result;
}

inline AnyTensor layer_normalized(const AnyTensor& x, int axis, const AnyTensor& weight, const AnyTensor& bias,
                                  double eps) {
  const Shape sizes = last_sizes(x.shape(), static_cast<int>(x.ndim()) - axis);
  return with_affine(sizes, weight, bias,
                     [&](const AnyTensor& w, const AnyTensor& b) { return layer_norm(x, sizes, w, b, {eps}); });
}

inline AnyTensor rms_normalized(const AnyTensor& x, int axis, const AnyTensor& weight, double eps) {
  const Shape sizes = last_sizes(x.shape(), static_cast<int>(x.ndim()) - axis);
  return with_affine(sizes, weight, {},
                     [&](const AnyTensor& w, const AnyTensor& /*bias*/) { return rms_norm(x, sizes, w, {eps}); });
}

inline void run_layer_normalization(Call& call) {
  const int axis = call.axis(-1);
  const double eps = call.number("epsilon", 1e-5);
  call.give(layer_normalized(call[0], axis, call[1], call.optional(2), eps));
  if (!call.wants(1) && !call.wants(2)) return;
  const auto [variance, middle] = var_mean(in(call.dtype("stash_type", DType::float32), call[0]),
                                           dims_from(axis, call[0].ndim()), {.correction = 0, .keepdim = true});
  call.set(1, middle);
  call.set(2, rsqrt(variance + eps));
}

inline void run_rms_normalization(Call& call) {
  const AnyTensor x = wide(call[0]);
  call.give(
      in(call[1].dtype(), rms_normalized(x, call.axis(-1), in(x.dtype(), call[1]), call.number("epsilon", 1e-5))));
}

inline void run_group_normalization(Call& call) {
  const std::int64_t groups = call.positive("num_groups");
  // Opset 18 has a weight for each group, and later ones for each channel.
  const auto per_channel = [&](const AnyTensor& given) {
    return call.node.opset < 21 && given.numel() == groups ? repeat_interleave(given, call[0].size(1) / groups) : given;
  };
  call.give(group_norm(call[0], groups, per_channel(call[1]), per_channel(call[2]), {call.number("epsilon", 1e-5)}));
}

inline void run_lrn(Call& call) {
  const std::int64_t size = call.positive("size");
  const AnyTensor x = wide(call[0]);
  const AnyTensor squares = sum(unfold(padded_along(square(x), 1, (size - 1) / 2, size / 2), 1, size, 1), {-1});
  const double factor = call.number("alpha", 1e-4) / static_cast<double>(size);
  call.give(in(call[0].dtype(), x / pow(squares * factor + call.number("bias", 1), call.number("beta", 0.75))));
}

inline void run_lp_normalization(Call& call) {
  const auto order = static_cast<double>(call.integer("p", 2));
  const AnyTensor length = norm(call[0], {call.axis(-1)}, {.p = order, .keepdim = true});
  call.give(call[0] / where(length == 0, 1, length));
}

inline void run_mean_variance_normalization(Call& call) {
  const AnyTensor x = wide(call[0]);
  const auto [deviation, middle] = std_mean(x, call.integers("axes", {0, 2, 3}), {.correction = 0, .keepdim = true});
  call.give(in(call[0].dtype(), (x - middle) / (deviation + call.number("epsilon", 1e-9))));
}

inline Operators norm_operators() {
  constexpr auto instances = [](Call& call) {
    call.give(group_norm(call[0], call[0].size(1), call[1], call[2], {call.number("epsilon", 1e-5)}));
  };
  return {
      {"BatchNormalization", {&run_batch_normalization, "epsilon momentum spatial training_mode"}},
      {"GroupNormalization", {&run_group_normalization, "epsilon num_groups stash_type"}},
      {"InstanceNormalization", {instances, "epsilon"}},
      {"LRN", {&run_lrn, "alpha beta bias size"}},
      {"LayerNormalization", {&run_layer_normalization, "axis epsilon stash_type"}},
      {"LpNormalization", {&run_lp_normalization, "axis p"}},
      {"MeanVarianceNormalization", {&run_mean_variance_normalization, "axes epsilon"}},
      {"RMSNormalization", {&run_rms_normalization, "axis epsilon stash_type"}},
  };
}

}  // namespace gradwell::detail::onnx
