// Normalization layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/normalization/normalization.hpp"

namespace gradwell {
namespace nn {

struct BatchNormLayerOptions {
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;  ///< with none, all batches count alike
  bool affine = true;
  bool track_running_stats = true;
  Device device = {};
};

struct LayerNormLayerOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  Device device = {};
};

struct RMSNormLayerOptions {
  std::optional<double> eps = {};  ///< by default the epsilon of float, or of double
  bool elementwise_affine = true;
  Device device = {};
};

struct GroupNormLayerOptions {
  double eps = 1e-5;
  bool affine = true;
  Device device = {};
};

}  // namespace nn

namespace detail {

/// A layer that ends in `* weight + bias`. They start as 1 and 0.
template <class T>
class AffineLayer : public Layer<T> {
 public:
  void reset_parameters() {
    if (weight.defined()) nn::init::ones_(weight);
    if (bias.defined()) nn::init::zeros_(bias);
  }

  void members(nn::Members& list) override {
    list.parameter("weight", weight);
    list.parameter("bias", bias);
  }

  Tensor<T> weight;
  Tensor<T> bias;

 protected:
  AffineLayer(const char* op, const Shape& shape, bool has_weight, bool has_bias, Device device) {
    (void)count_elements(op, shape);
    if (has_weight) weight = ones<T>(shape, device).requires_grad_();
    if (has_bias) bias = zeros<T>(shape, device).requires_grad_();
  }
};

template <class T, int axes>
class BatchNormLayer : public AffineLayer<T> {
  using Count = std::int64_t;

 public:
  void reset_running_stats() {
    if (!options.track_running_stats) return;
    running_mean.zero_();
    running_var.fill_(1);
    num_batches_tracked.zero_();
  }

  void reset_parameters() {
    AffineLayer<T>::reset_parameters();
    reset_running_stats();
  }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return forward_fused(input, false); }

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

  std::int64_t num_features;
  nn::BatchNormLayerOptions options;
  Tensor<T> running_mean;
  Tensor<T> running_var;
  Tensor<Count> num_batches_tracked;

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

template <class T = float>
class BatchNorm1d : public detail::BatchNormLayer<T, 1> {
 public:
  using Fused = BatchNorm1d;

  explicit BatchNorm1d(std::int64_t features, const BatchNormLayerOptions& settings = {})
      : detail::BatchNormLayer<T, 1>(features, settings) {}
};

template <class T = float>
class BatchNorm2d : public detail::BatchNormLayer<T, 2> {
 public:
  using Fused = BatchNorm2d;

  explicit BatchNorm2d(std::int64_t features, const BatchNormLayerOptions& settings = {})
      : detail::BatchNormLayer<T, 2>(features, settings) {}
};

template <class T = float>
class LayerNorm : public detail::AffineLayer<T> {
 public:
  /// Without it, `LayerNorm({8})` could also mean a move.
  template <detail::Integer Size>
  explicit LayerNorm(std::initializer_list<Size> sizes) : LayerNorm(Shape(sizes.begin(), sizes.end())) {}
  explicit LayerNorm(const Shape& shape, const LayerNormLayerOptions& options = {})
      : detail::AffineLayer<T>("LayerNorm", shape, options.elementwise_affine,
                               options.elementwise_affine && options.bias, options.device),
        normalized_shape(shape),
        eps(options.eps) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    return layer_norm(input, normalized_shape, this->weight, this->bias, {eps});
  }

  [[nodiscard]] std::string extra_repr() const override { return detail::join({normalized_shape, ", eps=", eps}); }

  Shape normalized_shape;
  double eps;
};

template <class T = float>
class RMSNorm : public detail::AffineLayer<T> {
 public:
  /// Without it, `RMSNorm({8})` could also mean a move.
  template <detail::Integer Size>
  explicit RMSNorm(std::initializer_list<Size> sizes) : RMSNorm(Shape(sizes.begin(), sizes.end())) {}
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

  Shape normalized_shape;
  std::optional<double> eps;
};

template <class T = float>
class GroupNorm : public detail::AffineLayer<T> {
 public:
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

  std::int64_t num_groups;
  std::int64_t num_channels;
  double eps;
};

}  // namespace nn
}  // namespace gradwell
