// Normalization layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/normalization/sample_norms.hpp"

namespace gradwell {
namespace nn {

/// Options of `BatchNorm1d` and `BatchNorm2d`.
struct BatchNormLayerOptions {
  double eps = 1e-5;  ///< added to the variance
  /// The batch's weight in the running statistics; if empty, a cumulative average.
  std::optional<double> momentum = 0.1;
  bool affine = true;               ///< learns a weight and a bias for each channel
  bool track_running_stats = true;  ///< keeps running statistics for eval mode; otherwise always uses the batch's
  Device device = {};               ///< where the layer's tensors are created
};

/// Options of `LayerNorm`.
struct LayerNormLayerOptions {
  double eps = 1e-5;               ///< added to the variance
  bool elementwise_affine = true;  ///< learns a weight of the normalized shape
  bool bias = true;                ///< also learns a bias, if `elementwise_affine` is set
  Device device = {};              ///< where the layer's tensors are created
};

/// Options of `RMSNorm`.
struct RMSNormLayerOptions {
  std::optional<double> eps = {};  ///< added to the mean square; by default the epsilon of float, or of double
  bool elementwise_affine = true;  ///< learns a weight of the normalized shape
  Device device = {};              ///< where the layer's tensors are created
};

/// Options of `GroupNorm`.
struct GroupNormLayerOptions {
  double eps = 1e-5;   ///< added to the variance
  bool affine = true;  ///< learns a weight and a bias for each channel
  Device device = {};  ///< where the layer's tensors are created
};

}  // namespace nn

namespace detail {

/// The base of the normalization layers, which end in `* weight + bias`.
template <class T>
class AffineLayer : public Layer<T> {
 public:
  /// Sets the weight to 1 and the bias to 0.
  void reset_parameters() {
    if (weight.defined()) nn::init::ones_(weight);
    if (bias.defined()) nn::init::zeros_(bias);
  }

  void members(nn::Members& list) override {
    list.parameter("weight", weight);
    list.parameter("bias", bias);
  }

  Tensor<T> weight;  ///< the learned scale; undefined if the options turn it off
  Tensor<T> bias;    ///< the learned shift; undefined if the layer has none

 protected:
  AffineLayer(const char* op, const Shape& shape, bool has_weight, bool has_bias, Device device) {
    (void)count_elements(op, shape);
    if (has_weight) weight = ones<T>(shape, device).requires_grad_();
    if (has_bias) bias = zeros<T>(shape, device).requires_grad_();
  }
};

/// The implementation of `BatchNorm1d` and `BatchNorm2d`.
template <class T, int axes>
class BatchNormLayer : public AffineLayer<T> {
  using Count = std::int64_t;

 public:
  /// Sets the running mean to 0, the running variance to 1 and the batch count to 0.
  void reset_running_stats() {
    if (!options.track_running_stats) return;
    running_mean.zero_();
    running_var.fill_(1);
    num_batches_tracked.zero_();
  }

  /// Resets the weight, the bias and the running statistics.
  void reset_parameters() {
    AffineLayer<T>::reset_parameters();
    reset_running_stats();
  }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return forward_fused(input, false); }

  /// Applies the layer, with a ReLU fused into it if `relu` is set. It runs no hooks.
  /// @throws Error if the input has the wrong number of dimensions or channels.
  [[nodiscard]] Tensor<T> forward_fused(const Tensor<T>& input, bool relu) const {
    this->refuse_if_sliced();
    if ((input.ndim() != axes + 2 && input.ndim() != 2 * axes) || input.size(1) != num_features) {
      fail({"BatchNorm", axes, "d: the input must be [batch, ", num_features,
            axes == 1 ? "], with or without a length" : ", height, width]", ", but has shape ", input.shape()});
    }
    const bool tracks = this->is_training() && running_mean.defined();
    const bool averages = tracks && !options.momentum;
    Tensor<T> output =
        batch_norm_layer(input, running_mean, running_var, this->weight, this->bias,
                         {this->is_training() || !running_mean.defined(), options.momentum.value_or(0), options.eps},
                         relu, averages ? num_batches_tracked : Tensor<Count>{});
    if (tracks) num_batches_tracked.add_(1);
    return output;
  }

  void members(nn::Members& list) override {
    AffineLayer<T>::members(list);
    list.buffer("running_mean", running_mean);
    list.buffer("running_var", running_var);
    list.buffer("num_batches_tracked", num_batches_tracked);
  }

  [[nodiscard]] std::string extra_repr() const override {
    return join({num_features, ", eps=", options.eps,
                 ", momentum=", options.momentum ? join({*options.momentum}) : std::string("none"),
                 ", affine=", options.affine, ", track_running_stats=", options.track_running_stats});
  }

  std::int64_t num_features;          ///< the number of channels
  nn::BatchNormLayerOptions options;  ///< the options given to the constructor
  Tensor<T> running_mean;             ///< [num_features]; undefined without `track_running_stats`
  Tensor<T> running_var;              ///< [num_features]; undefined without `track_running_stats`
  Tensor<Count> num_batches_tracked;  ///< a scalar: the training batches seen; undefined without `track_running_stats`

 protected:
  BatchNormLayer(std::int64_t features, const nn::BatchNormLayerOptions& settings)
      : AffineLayer<T>("BatchNorm", {features}, settings.affine, settings.affine, settings.device),
        num_features(features),
        options(settings) {
    if (!options.track_running_stats) return;
    running_mean = zeros<T>({features}, options.device);
    running_var = ones<T>({features}, options.device);
    num_batches_tracked = zeros<Count>({}, options.device);
  }
};

}  // namespace detail

namespace nn {

/// Batch normalization of [batch, channels] or [batch, channels, length]. Training mode normalizes each channel by the
/// batch's statistics and updates the running ones, which eval mode uses.
template <class T = float>
class BatchNorm1d : public detail::BatchNormLayer<T, 1> {
 public:
  using Fused = BatchNorm1d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates the layer for `features` channels.
  explicit BatchNorm1d(std::int64_t features, const BatchNormLayerOptions& settings = {})
      : detail::BatchNormLayer<T, 1>(features, settings) {}
};

/// Batch normalization of [batch, channels, height, width]. Training mode normalizes each channel by the batch's
/// statistics and updates the running ones, which eval mode uses.
template <class T = float>
class BatchNorm2d : public detail::BatchNormLayer<T, 2> {
 public:
  using Fused = BatchNorm2d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates the layer for `features` channels.
  explicit BatchNorm2d(std::int64_t features, const BatchNormLayerOptions& settings = {})
      : detail::BatchNormLayer<T, 2>(features, settings) {}
};

/// Normalizes each sample to mean 0 and variance 1 over its last dimensions, then scales and shifts it.
template <class T = float>
class LayerNorm : public detail::AffineLayer<T> {
 public:
  /// Normalizes over last dimensions of these sizes. This overload keeps `LayerNorm({8})` from being ambiguous with the
  /// move constructor.
  template <detail::Integer Size>
  explicit LayerNorm(std::initializer_list<Size> sizes) : LayerNorm(Shape(sizes.begin(), sizes.end())) {}
  /// Normalizes over the input's last dimensions, which must have the sizes `shape`.
  explicit LayerNorm(const Shape& shape, const LayerNormLayerOptions& options = {})
      : detail::AffineLayer<T>("LayerNorm", shape, options.elementwise_affine,
                               options.elementwise_affine && options.bias, options.device),
        normalized_shape(shape),
        eps(options.eps) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    return layer_norm(input, normalized_shape, this->weight, this->bias, {eps});
  }

  [[nodiscard]] std::string extra_repr() const override { return detail::join({normalized_shape, ", eps=", eps}); }

  Shape normalized_shape;  ///< the sizes of the last dimensions, which are normalized together
  double eps;              ///< added to the variance
};

/// Divides each sample by its root mean square over its last dimensions, then scales it. It has no bias.
template <class T = float>
class RMSNorm : public detail::AffineLayer<T> {
 public:
  /// Normalizes over last dimensions of these sizes. This overload keeps `RMSNorm({8})` from being ambiguous with the
  /// move constructor.
  template <detail::Integer Size>
  explicit RMSNorm(std::initializer_list<Size> sizes) : RMSNorm(Shape(sizes.begin(), sizes.end())) {}
  /// Normalizes over the input's last dimensions, which must have the sizes `shape`.
  explicit RMSNorm(const Shape& shape, const RMSNormLayerOptions& options = {})
      : detail::AffineLayer<T>("RMSNorm", shape, options.elementwise_affine, false, options.device),
        normalized_shape(shape),
        eps(options.eps) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    return rms_norm(input, normalized_shape, this->weight, {eps});
  }

  [[nodiscard]] std::string extra_repr() const override {
    return detail::join({normalized_shape, eps ? detail::join({", eps=", *eps}) : std::string()});
  }

  Shape normalized_shape;     ///< the sizes of the last dimensions, which are normalized together
  std::optional<double> eps;  ///< added to the mean square; by default the epsilon of float, or of double
};

/// Normalizes each group of channels in each sample of [batch, channels, ...], then scales and shifts each channel.
template <class T = float>
class GroupNorm : public detail::AffineLayer<T> {
 public:
  /// Creates the layer for `channels` split evenly into `groups`.
  /// @throws Error unless `groups` is positive and divides `channels`.
  GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormLayerOptions& options = {})
      : detail::AffineLayer<T>("GroupNorm", {channels}, options.affine, options.affine, options.device),
        num_groups(groups),
        num_channels(channels),
        eps(options.eps) {
    if (groups < 1 || channels % groups != 0)
      detail::fail({"GroupNorm: ", channels, " channels do not divide into ", groups, " groups"});
  }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    return group_norm(input, num_groups, this->weight, this->bias, {eps});
  }

  [[nodiscard]] std::string extra_repr() const override {
    return detail::join({num_groups, ", ", num_channels, ", eps=", eps});
  }

  std::int64_t num_groups;    ///< the number of groups
  std::int64_t num_channels;  ///< the number of channels
  double eps;                 ///< added to the variance
};

}  // namespace nn
}  // namespace gradwell
