#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/nn/quantized_weight.hpp"

namespace gradwell::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;    ///< adds a learned bias
  Device device = {};  ///< where the parameters are created
};

/// A fully connected layer, `input * weightᵀ + bias`, from [..., in_features] to [..., out_features].
template <class T = float>
class Linear : public detail::Layer<T> {
 public:
  using Fused = Linear;  ///< lets `Sequential` fuse a following ReLU into this exact class

  /// Creates the layer with random parameters, as `reset_parameters` draws them.
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {})
      : weight(detail::allocate_on<T>("Linear", {out_features, in_features}, options.device).requires_grad_()) {
    if (options.bias) bias = empty<T>({out_features}, options.device).requires_grad_();
    reset_parameters();
  }

  /// A layer that shares these tensors: `Linear<>::from_pretrained(embedding.weight)` ties the two layers.
  /// @throws Error unless `weights` is [out_features, in_features] and `biases` is [out_features] or undefined.
  static Linear from_pretrained(Tensor<T> weights, Tensor<T> biases = {}) {
    if (weights.ndim() != 2 || (biases.defined() && biases.shape() != Shape{weights.size(0)})) {
      detail::fail({"Linear: expected a weight [out_features, in_features] and a bias [out_features], got ",
                    weights.shape(), " and ", biases.defined() ? to_string(biases.shape()) : "none"});
    }
    Linear layer;
    layer.weight = std::move(weights);
    layer.bias = std::move(biases);
    return layer;
  }

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Linear clone_structure() const {
    Linear layer;
    layer.quantized_.use_kernels_of(quantized_);
    return layer;
  }

  /// Draws the weight and bias uniformly from ±1 / sqrt(in_features), as in PyTorch.
  void reset_parameters() {
    const double bound = in_features() > 0 ? 1 / std::sqrt(static_cast<double>(in_features())) : 0;
    init::uniform_(weight, -bound, bound);
    if (bias.defined()) init::uniform_(bias, -bound, bound);
  }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return forward_fused(input, false); }
  /// Applies the layer, with a ReLU fused into it if `relu` is set. It runs no hooks.
  [[nodiscard]] Tensor<T> forward_fused(const Tensor<T>& input, bool relu) const {
    this->refuse_if_sliced();
    return is_quantized() ? quantized_.multiply(quantized_, input, bias, relu)
                          : detail::linear_layer(input, weight, bias, relu);
  }

  /// Whether `quantize` has replaced the weight.
  [[nodiscard]] bool is_quantized() const { return !weight.defined() && quantized_.multiply != nullptr; }
  /// The size of the input's last dimension.
  [[nodiscard]] std::int64_t in_features() const { return stored().size(1); }
  /// The size of the output's last dimension.
  [[nodiscard]] std::int64_t out_features() const { return stored().size(0); }

  void members(Members& list) override {
    list.parameter("weight", weight);
    list.parameter("bias", bias);
    if (is_quantized()) quantized_.list(list);
  }

  [[nodiscard]] std::string extra_repr() const override {
    return detail::join({"in_features=", in_features(), ", out_features=", out_features(), ", bias=", bias.defined(),
                         is_quantized() ? detail::join({", weight=", stored().dtype()}) : std::string()});
  }

  Tensor<T> weight;  ///< [out_features, in_features]; undefined once it is quantized
  Tensor<T> bias;    ///< [out_features]; undefined without a bias

 private:
  friend detail::QuantizedWeight<T>& quantized_weight_of(Linear& layer) { return layer.quantized_; }

  Linear() = default;

  [[nodiscard]] const AnyTensor& stored() const { return is_quantized() ? quantized_.values : weight; }

  detail::QuantizedWeight<T> quantized_;
};
GRADWELL_COMPILE_CLASS_ONCE(Linear<float>);

}  // namespace gradwell::nn
