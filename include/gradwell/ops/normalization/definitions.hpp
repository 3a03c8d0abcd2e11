// The norms, and the arithmetic for each channel of batch norm that its back ends share.
#pragma once

#include <cmath>
#include <cstdint>

#include "gradwell/ops/axis.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

struct BatchNormParameters {
  Axis axis;
  double eps = 0;
  double momentum = 0;
  bool training = false;
  bool relu = false;
  Unused<6> unused = {};
};

/// The input is [samples, channels, positions], or with `channels_last` [samples, positions, channels].
struct GroupNormParameters {
  std::int64_t samples, channels, positions, groups;
  double eps;
  bool channels_last;
  Unused<7> unused = {};
};

struct RowNormParameters {
  std::int64_t rows, length;
  double eps;
};

namespace ops {

/// The operands that every norm begins with. The input and the output are dense, laid out alike and not empty. The rest
/// is contiguous, and may be absent from `weight` on.
struct Norm {
  GRADWELL_OPERANDS(output, mean, inverse_deviation, input, weight, bias);
  static constexpr OperandSet activations{output, input};
};

/// The operands that Norm has too are in the same positions. `grad_input` may be absent.
struct NormBackward {
  GRADWELL_OPERANDS(grad_bias, mean, inverse_deviation, input, weight, bias, grad_output, grad_weight, grad_input);
  static constexpr Overwrite in_place{grad_input, grad_output};
  static constexpr OperandSet activations{input, grad_output, grad_input};
};

/// The input is [outer, channels, inner], and the rest has a value for each channel. With `earlier_batches`, an int64
/// count, all batches weigh alike in the running statistics, and `momentum` is not used.
struct BatchNorm {
  GRADWELL_OPERANDS(output, mean, inverse_deviation, input, weight, bias, running_mean, running_var, earlier_batches);
  using Parameters = BatchNormParameters;
  GRADWELL_OP(.name = "batch_norm", .types = float_types, .epilogue = Epilogue::of<Parameters>(),
              .overwrites = {{{output, input}}}, .norm = NormRole::chained_forward, .may_be_half = Norm::activations);
};

/// The first half of BatchNorm, which `compile` splits off on a GPU. The output is each channel's scale.
struct BatchStatistics : BatchNorm {
  GRADWELL_OP(.name = "batch_statistics", .types = float_types);
};

struct BatchNormBackward : NormBackward {
  using Parameters = BatchNormParameters;
  GRADWELL_OP(.name = "batch_norm_backward", .types = float_types, .overwrites = {in_place},
              .norm = NormRole::chained_backward, .may_be_half = activations);
};

/// The statistics are [samples, groups]. The weight and the bias have a value for each channel.
struct GroupNorm : Norm {
  using Parameters = GroupNormParameters;
  GRADWELL_OP(.name = "group_norm", .types = float_types, .overwrites = {{{output, input}}},
              .norm = NormRole::chained_forward, .is_optional = true);
};

struct GroupNormBackward : NormBackward {
  using Parameters = GroupNormParameters;
  GRADWELL_OP(.name = "group_norm_backward", .types = float_types, .overwrites = {in_place},
              .norm = NormRole::chained_backward, .is_optional = true);
};

/// Layer norm of each row or, with `mean` absent, RMS norm. The weight and the bias have a value for each column.
struct RowNorm : Norm {
  using Parameters = RowNormParameters;
  GRADWELL_OP(.name = "row_norm", .types = float_types, .overwrites = {{{output, input}}}, .norm = NormRole::forward,
              .may_be_half = activations, .is_optional = true);
};

struct RowNormBackward : NormBackward {
  using Parameters = RowNormParameters;
  GRADWELL_OP(.name = "row_norm_backward", .types = float_types, .overwrites = {in_place}, .may_be_half = activations,
              .is_optional = true);
};

}  // namespace ops

/// The moments of a set of values. Merging (Chan, Golub and LeVeque, 1979) never subtracts two large sums.
struct Moments {
  double count;
  double mean;
  double squares;  ///< of the distances from the mean

  /// From the sums of the values' distances from `center`, and of their squares.
  GRADWELL_HOST_DEVICE static Moments around(double center, double count, double distances, double squares) {
    const double offset = distances / count;
    const double spread = squares - distances * offset;
    return {count, center + offset, spread < 0 ? 0 : spread};
  }

  GRADWELL_HOST_DEVICE void merge(const Moments& other) {
    if (other.count == 0) return;
    const double gap = other.mean - mean;
    const double share = other.count / (count + other.count);
    mean += gap * share;
    squares += other.squares + gap * gap * count * share;
    count += other.count;
  }
};

/// In the backward pass, Moments is reused for plain sums: `mean` holds the sum of the gradients, and `squares` the sum
/// of their products with the centred input.
template <bool backward>
GRADWELL_HOST_DEVICE void merge_totals(Moments& total, const Moments& part) {
  if constexpr (backward) {
    total = {0, total.mean + part.mean, total.squares + part.squares};
  } else {
    total.merge(part);
  }
}

/// The operands that both passes have.
template <class T>
struct Normalization {
  BatchNormParameters how;
  T* mean;
  T* inverse_deviation;
  const T* input;
  const T* weight;
  const T* bias;
  const std::int64_t* earlier_batches;

  static Normalization of(const Launch& launch, bool backward) {
    return {launch.parameters.as<BatchNormParameters>(),
            launch.data<T>(ops::BatchNorm::mean),
            launch.data<T>(ops::BatchNorm::inverse_deviation),
            launch.data<T>(ops::BatchNorm::input),
            launch.data<T>(ops::BatchNorm::weight),
            launch.data<T>(ops::BatchNorm::bias),
            backward ? nullptr : launch.data<std::int64_t>(ops::BatchNorm::earlier_batches)};
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE std::int64_t count() const { return how.axis.outer * how.axis.inner; }

  // output = (input - mean) * scale + shift
  [[nodiscard]] GRADWELL_HOST_DEVICE T scale(std::int64_t channel) const {
    return weight != nullptr ? inverse_deviation[channel] * weight[channel] : inverse_deviation[channel];
  }
  [[nodiscard]] GRADWELL_HOST_DEVICE T shift(std::int64_t channel) const { return bias != nullptr ? bias[channel] : 0; }

  /// Sets a channel's mean and inverse standard deviation. In training they come from `batch`, which also updates the
  /// running statistics.
  GRADWELL_HOST_DEVICE void settle(std::int64_t channel, const Moments& batch, T* running_mean,
                                   T* running_variance) const {
    const double variance = how.training ? batch.squares / batch.count : running_variance[channel];
    mean[channel] = how.training ? static_cast<T>(batch.mean) : running_mean[channel];
    inverse_deviation[channel] = static_cast<T>(1 / std::sqrt(variance + how.eps));
    if (!how.training || running_mean == nullptr) return;
    const double momentum = earlier_batches != nullptr ? 1 / static_cast<double>(*earlier_batches + 1) : how.momentum;
    const double kept = 1 - momentum;
    running_mean[channel] = static_cast<T>(kept * running_mean[channel] + momentum * batch.mean);
    running_variance[channel] =
        static_cast<T>(kept * running_variance[channel] + momentum * batch.squares / (batch.count - 1));
  }

  GRADWELL_HOST_DEVICE void set_gradients(std::int64_t channel, const Moments& total, T* of_bias, T* of_weight) const {
    of_bias[channel] = static_cast<T>(total.mean);
    of_weight[channel] = static_cast<T>(total.squares * inverse_deviation[channel]);
  }

  // In training, the input's gradient = (gradient - drift - (input - mean) * slope) * scale
  [[nodiscard]] GRADWELL_HOST_DEVICE T drift(T bias_gradient) const { return bias_gradient / static_cast<T>(count()); }
  [[nodiscard]] GRADWELL_HOST_DEVICE T slope(std::int64_t channel, T weight_gradient) const {
    return weight_gradient * inverse_deviation[channel] / static_cast<T>(count());
  }
};

}  // namespace gradwell::detail

#define GRADWELL_NORMALIZATION_OPS(X) \
  X(ops::BatchNorm)                   \
  X(ops::BatchNormBackward) X(ops::GroupNorm) X(ops::GroupNormBackward) X(ops::RowNorm) X(ops::RowNormBackward)
