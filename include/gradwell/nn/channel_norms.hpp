// Batch and instance norm, as layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/nn/sample_norms.hpp"
#include "gradwell/ops/images.hpp"
#include "gradwell/ops/normalization/instance_norm.hpp"

namespace gradwell {
namespace nn {

/// Options of `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
struct BatchNormLayerOptions {
  double eps = 1e-5;  ///< added to the variance
  /// The batch's weight in the running statistics; if empty, a cumulative average.
  std::optional<double> momentum = 0.1;
  bool affine = true;               ///< learns a weight and a bias for each channel
  bool track_running_stats = true;  ///< keeps running statistics for eval mode; otherwise always uses the batch's
  Device device = {};               ///< where the layer's tensors are created
};

/// Options of `InstanceNorm1d`, `InstanceNorm2d` and `InstanceNorm3d`.
struct InstanceNormLayerOptions {
  double eps = 1e-5;  ///< added to the variance
  /// The batch's weight in the running statistics; if empty, they stay as they are.
  std::optional<double> momentum = 0.1;
  bool affine = false;               ///< learns a weight and a bias for each channel
  bool track_running_stats = false;  ///< keeps running statistics for eval mode; otherwise always uses each sample's
  Device device = {};                ///< where the layer's tensors are created
};

}  // namespace nn

namespace detail {

/// The state of a batch or an instance norm.
template <class T, class Options>
class ChannelNormLayer : public AffineLayer<T> {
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

  std::int64_t num_features;  ///< the number of channels
  Options options;            ///< the options given to the constructor
  Tensor<T> running_mean;     ///< [num_features]; undefined without `track_running_stats`
  Tensor<T> running_var;      ///< [num_features]; undefined without `track_running_stats`
  /// A scalar: the training batches that a batch norm has seen; undefined without `track_running_stats`.
  Tensor<Count> num_batches_tracked;

 protected:
  ChannelNormLayer(const char* op, std::int64_t features, const Options& settings)
      : AffineLayer<T>(op, {features}, settings.affine, settings.affine, settings.device),
        num_features(features),
        options(settings) {
    if (!options.track_running_stats) return;
    running_mean = zeros<T>({features}, options.device);
    running_var = ones<T>({features}, options.device);
    num_batches_tracked = zeros<Count>({}, options.device);
  }
};

/// Batch norm over `axes` spatial axes.
template <class T, int axes>
class BatchNormLayer : public ChannelNormLayer<T, nn::BatchNormLayerOptions> {
 public:
  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return forward_fused(input, false); }

  /// Applies the layer, with a ReLU fused into it if `relu` is set. It runs no hooks.
  /// @throws Error if the input has the wrong number of dimensions or channels.
  [[nodiscard]] Tensor<T> forward_fused(const Tensor<T>& input, bool relu) const {
    this->refuse_if_sliced();
    if ((input.ndim() != axes + 2 && (axes != 1 || input.ndim() != 2)) || input.size(1) != this->num_features) {
      fail({"BatchNorm", axes, "d: the input must be [batch, ", this->num_features,
            axes == 1 ? std::string("], with or without a length") : join({", ", axis_names(axes), "]"}),
            ", but has shape ", input.shape()});
    }
    const bool tracks = this->is_training() && this->running_mean.defined();
    const bool averages = tracks && !this->options.momentum;
    Tensor<T> output = batch_norm_layer(
        input, this->running_mean, this->running_var, this->weight, this->bias,
        {this->is_training() || !this->running_mean.defined(), this->options.momentum.value_or(0), this->options.eps},
        relu, averages ? this->num_batches_tracked : Tensor<std::int64_t>{});
    if (tracks) this->num_batches_tracked.add_(1);
    return output;
  }

 protected:
  using ChannelNormLayer<T, nn::BatchNormLayerOptions>::ChannelNormLayer;
};

/// Instance norm over `axes` spatial axes.
template <class T, int axes>
class InstanceNormLayer : public ChannelNormLayer<T, nn::InstanceNormLayerOptions> {
 public:
  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    const bool is_batched = input.ndim() == axes + 2;
    // As in PyTorch, a layer with no tensors takes any number of channels.
    const bool has_tensors = this->weight.defined() || this->running_mean.defined();
    if ((!is_batched && input.ndim() != axes + 1) || (has_tensors && input.size(-1 - axes) != this->num_features)) {
      fail({"InstanceNorm", axes, "d: the input must be [batch, ", this->num_features, ", ", axis_names(axes),
            "], with or without the batch, but has shape ", input.shape()});
    }
    const InstanceNormOptions how{this->is_training() || !this->running_mean.defined(),
                                  this->options.momentum.value_or(0), this->options.eps};
    const Tensor<T> output = instance_norm(is_batched ? input : unsqueeze(input, 0), this->running_mean,
                                           this->running_var, this->weight, this->bias, how);
    return is_batched ? output : squeeze(output, 0);
  }

 protected:
  using ChannelNormLayer<T, nn::InstanceNormLayerOptions>::ChannelNormLayer;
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
      : detail::BatchNormLayer<T, 1>("BatchNorm1d", features, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] BatchNorm1d clone_structure() const { return BatchNorm1d(this->num_features, this->options); }
};

/// Batch normalization of [batch, channels, height, width]. Training mode normalizes each channel by the batch's
/// statistics and updates the running ones, which eval mode uses.
template <class T = float>
class BatchNorm2d : public detail::BatchNormLayer<T, 2> {
 public:
  using Fused = BatchNorm2d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates the layer for `features` channels.
  explicit BatchNorm2d(std::int64_t features, const BatchNormLayerOptions& settings = {})
      : detail::BatchNormLayer<T, 2>("BatchNorm2d", features, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] BatchNorm2d clone_structure() const { return BatchNorm2d(this->num_features, this->options); }
};

/// Batch normalization of [batch, channels, depth, height, width]. Training mode normalizes each channel by the batch's
/// statistics and updates the running ones, which eval mode uses.
template <class T = float>
class BatchNorm3d : public detail::BatchNormLayer<T, 3> {
 public:
  using Fused = BatchNorm3d;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates the layer for `features` channels.
  explicit BatchNorm3d(std::int64_t features, const BatchNormLayerOptions& settings = {})
      : detail::BatchNormLayer<T, 3>("BatchNorm3d", features, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] BatchNorm3d clone_structure() const { return BatchNorm3d(this->num_features, this->options); }
};

/// Normalizes each channel of each sample of [batch, channels, length] by its own statistics. The batch is optional.
template <class T = float>
class InstanceNorm1d : public detail::InstanceNormLayer<T, 1> {
 public:
  /// Creates the layer for `features` channels.
  explicit InstanceNorm1d(std::int64_t features, const InstanceNormLayerOptions& settings = {})
      : detail::InstanceNormLayer<T, 1>("InstanceNorm1d", features, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] InstanceNorm1d clone_structure() const { return InstanceNorm1d(this->num_features, this->options); }
};

/// Normalizes each channel of each sample of [batch, channels, height, width] by its own statistics. The batch is
/// optional.
template <class T = float>
class InstanceNorm2d : public detail::InstanceNormLayer<T, 2> {
 public:
  /// Creates the layer for `features` channels.
  explicit InstanceNorm2d(std::int64_t features, const InstanceNormLayerOptions& settings = {})
      : detail::InstanceNormLayer<T, 2>("InstanceNorm2d", features, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] InstanceNorm2d clone_structure() const { return InstanceNorm2d(this->num_features, this->options); }
};

/// Normalizes each channel of each sample of [batch, channels, depth, height, width] by its own statistics. The batch
/// is optional.
template <class T = float>
class InstanceNorm3d : public detail::InstanceNormLayer<T, 3> {
 public:
  /// Creates the layer for `features` channels.
  explicit InstanceNorm3d(std::int64_t features, const InstanceNormLayerOptions& settings = {})
      : detail::InstanceNormLayer<T, 3>("InstanceNorm3d", features, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] InstanceNorm3d clone_structure() const { return InstanceNorm3d(this->num_features, this->options); }
};

}  // namespace nn
}  // namespace gradwell
