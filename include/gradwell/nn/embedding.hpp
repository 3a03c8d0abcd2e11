#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/nn/quantized_weight.hpp"

namespace gradwell::nn {

/// Options of `Embedding`.
struct EmbeddingLayerOptions {
  std::optional<std::int64_t> padding_idx = {};  ///< the row that starts as zeros and gets no gradient
  Device device = {};                            ///< where the weight is created
};

/// A table of vectors, looked up by int64 indices. Indices of shape [...] give [..., embedding_dim].
template <class T = float>
class Embedding : public detail::Layer<T, std::int64_t> {
 public:
  /// Creates `num_embeddings` random rows of `embedding_dim` features.
  /// @throws Error if `padding_idx` is out of range.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingLayerOptions& options = {})
      : weight(detail::allocate_on<T>("Embedding", {num_embeddings, embedding_dim}, options.device).requires_grad_()),
        padding_idx(options.padding_idx) {
    detail::check_padding_idx(padding_idx, num_embeddings);
    reset_parameters();
  }

  /// A layer that shares `embeddings` as its weight. The weight is frozen unless it already requires grad.
  /// @throws Error unless the shape is [rows, features].
  static Embedding from_pretrained(Tensor<T> embeddings) {
    if (embeddings.ndim() != 2)
      detail::fail({"Embedding: the weight must be [rows, features], but has shape ", embeddings.shape()});
    Embedding layer;
    layer.weight = std::move(embeddings);
    if (!layer.weight.requires_grad()) layer.weight.requires_grad_(false);
    return layer;
  }

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Embedding clone_structure() const {
    Embedding layer;
    layer.padding_idx = padding_idx;
    layer.quantized_.use_kernels_of(quantized_);
    return layer;
  }

  /// Draws the weight from the standard normal distribution, and zeroes the padding row.
  void reset_parameters() {
    init::normal_(weight);
    if (padding_idx) weight.detach()[*padding_idx].zero_();
  }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<std::int64_t>& input) const override {
    return is_quantized() ? quantized_.look_up(quantized_, input) : embedding(input, weight, {padding_idx});
  }

  /// Whether `quantize` has replaced the weight.
  [[nodiscard]] bool is_quantized() const { return !weight.defined() && quantized_.look_up != nullptr; }

  void members(Members& list) override {
    list.parameter("weight", weight);
    if (is_quantized()) quantized_.list(list);
  }

  [[nodiscard]] std::string extra_repr() const override {
    const AnyTensor& stored = is_quantized() ? quantized_.values : weight;
    return detail::join({stored.size(0), ", ", stored.size(1),
                         padding_idx ? detail::join({", padding_idx=", *padding_idx}) : std::string()});
  }

  Tensor<T> weight;                         ///< [num_embeddings, embedding_dim]; undefined once it is quantized
  std::optional<std::int64_t> padding_idx;  ///< the row that gets no gradient

 private:
  friend detail::QuantizedWeight<T>& quantized_weight_of(Embedding& layer) { return layer.quantized_; }

  Embedding() = default;

  detail::QuantizedWeight<T> quantized_;
};

}  // namespace gradwell::nn
