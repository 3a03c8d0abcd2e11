// Layer, RMS and group norm, as layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/normalization/sample_norms.hpp"

namespace gradwell {
namespace nn {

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

}  // namespace detail

namespace nn {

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

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] LayerNorm clone_structure() const { return LayerNorm(normalized_shape, {.eps = eps}); }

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

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] RMSNorm clone_structure() const { return RMSNorm(normalized_shape, {.eps = eps}); }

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

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] GroupNorm clone_structure() const { return GroupNorm(num_groups, num_channels, {.eps = eps}); }

  [[nodiscard]] std::string extra_repr() const override {
    return detail::join({num_groups, ", ", num_channels, ", eps=", eps});
  }

  std::int64_t num_groups;    ///< the number of groups
  std::int64_t num_channels;  ///< the number of channels
  double eps;                 ///< added to the variance
};

}  // namespace nn
}  // namespace gradwell
