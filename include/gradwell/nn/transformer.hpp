// The layers of a transformer's encoder and decoder, and stacks of them.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/nn/attention.hpp"
#include "gradwell/nn/containers.hpp"
#include "gradwell/nn/normalization.hpp"

namespace gradwell {
namespace nn {

struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::string activation = "relu";  ///< or "gelu"
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  Device device = {};
};

/// The masks are MultiheadAttention's. `Cache` is one cache for a layer, and a vector of them for a stack.
template <class Cache>
struct EncodeOptions {
  AnyTensor src_mask = {};
  AnyTensor src_key_padding_mask = {};
  bool is_causal = false;
  Cache* cache = nullptr;
};

template <class Cache>
struct DecodeOptions {
  AnyTensor tgt_mask = {};
  AnyTensor memory_mask = {};
  AnyTensor tgt_key_padding_mask = {};
  AnyTensor memory_key_padding_mask = {};
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
  Cache* cache = nullptr;  ///< for the self-attention
};

/// 0 where a query may look, and -inf at the keys after it. `is_causal` does the same with no mask.
template <class T = float>
Tensor<T> generate_square_subsequent_mask(std::int64_t size, Device device = {}) {
  return triu(full<T>({size, size}, -std::numeric_limits<double>::infinity(), device), 1);
}

}  // namespace nn

namespace detail {

/// What both layers have.
template <class T, class Options, class... Inputs>
class TransformerLayer : public LayerWithOptions<Tensor<T>, Options, Inputs...> {
 public:
  using value_type = T;

  nn::TransformerLayerOptions options;
  nn::MultiheadAttention<T> self_attn;
  nn::Linear<T> linear1, linear2;
  nn::LayerNorm<T> norm1, norm2;

 protected:
  TransformerLayer(std::int64_t features, std::int64_t heads, nn::TransformerLayerOptions settings)
      : options(std::move(settings)),
        self_attn(make_attention_layer(features, heads)),
        linear1(features, options.dim_feedforward, {options.bias, options.device}),
        linear2(options.dim_feedforward, features, {options.bias, options.device}),
        norm1(make_norm(features)),
        norm2(make_norm(features)) {
    if (options.activation != "relu" && options.activation != "gelu")
      fail({"a transformer layer's activation must be relu or gelu, but is \"", options.activation, "\""});
  }

  [[nodiscard]] nn::MultiheadAttention<T> make_attention_layer(std::int64_t features, std::int64_t heads) const {
    return {features,
            heads,
            {.dropout = options.dropout,
             .bias = options.bias,
             .batch_first = options.batch_first,
             .device = options.device}};
  }

  [[nodiscard]] nn::LayerNorm<T> make_norm(std::int64_t features) const {
    return nn::LayerNorm<T>(features, {.eps = options.layer_norm_eps, .bias = options.bias, .device = options.device});
  }

  template <class Block>
  [[nodiscard]] Tensor<T> with_residual(const Tensor<T>& x, const nn::LayerNorm<T>& norm, const Block& block) const {
    return options.norm_first ? x + dropped(block(norm(x))) : norm(x + dropped(block(x)));
  }

  [[nodiscard]] Tensor<T> attend_to_self(const Tensor<T>& x, const nn::AttendOptions<T>& how) const {
    return with_residual(x, norm1, [&](const Tensor<T>& y) { return self_attn(y, y, y, how).first; });
  }

  [[nodiscard]] Tensor<T> feed_forward(const Tensor<T>& x, const nn::LayerNorm<T>& norm) const {
    return with_residual(x, norm, [&](const Tensor<T>& y) {
      return linear2(dropped(options.activation == "gelu" ? gelu(linear1(y)) : relu(linear1(y))));
    });
  }

  void list_feed_forward_and_norms(nn::Members& list) {
    list.module("linear1", linear1);
    list.module("linear2", linear2);
    list.module("norm1", norm1);
    list.module("norm2", norm2);
  }

 private:
  [[nodiscard]] Tensor<T> dropped(const Tensor<T>& x) const {
    return dropout(x, options.dropout, {this->is_training()});
  }
};

/// Copies of one layer, weights and all, and then an optional norm.
template <class Layer, class Options, class... Inputs>
class TransformerStack : public LayerWithOptions<Tensor<typename Layer::value_type>, Options, Inputs...> {
 public:
  using value_type = typename Layer::value_type;
  using Caches = std::vector<nn::KeyValueCache<value_type>>;

  TransformerStack(const Layer& layer, std::int64_t num_layers, std::optional<nn::LayerNorm<value_type>> last_norm = {})
      : norm(std::move(last_norm)) {
    if (num_layers < 1) fail({"a transformer needs 1 layer or more, but got ", num_layers});
    if (typeid(layer) != typeid(Layer)) {
      fail({"a transformer copies the layer that it is given, and cannot copy a ", layer.name(),
            ", which derives from ours: keep such layers in an nn::ModuleList"});
    }
    nn::TransformerLayerOptions options = layer.options;
    options.device = layer.norm1.weight.device();
    for (std::int64_t i = 0; i < num_layers; ++i) {
      layers.push_back(Layer(layer.self_attn.embed_dim, layer.self_attn.num_heads, options));
      layers[i].load_state_dict(layer.state_dict());
      layers[i].self_attn.dropout = layer.self_attn.dropout;
      layers[i].train(layer.is_training());
      const std::vector<AnyTensor> originals = layer.parameters();
      for (std::size_t at = 0; const AnyTensor& copy : layers[i].parameters())
        copy.as<value_type>().requires_grad_(originals.at(at++).requires_grad());
    }
  }

  void members(nn::Members& list) override {
    list.module("layers", layers);
    if (norm) list.module("norm", *norm);
  }

  nn::ModuleList<Layer> layers;
  std::optional<nn::LayerNorm<value_type>> norm;

 protected:
  /// `step(layer, x, its cache)`. An empty vector gets a cache for each layer.
  template <class Step>
  Tensor<value_type> run_layers(Tensor<value_type> x, Caches* caches, const Step& step) const {
    if (caches != nullptr) refuse_cache_in_checkpoint();
    if (caches != nullptr && caches->empty()) caches->resize(layers.size());
    if (caches != nullptr && caches->size() != layers.size())
      fail({this->name(), ": there are ", caches->size(), " caches for ", layers.size(), " layers"});
    for (std::size_t i = 0; i < layers.size(); ++i) x = step(layers[i], x, caches != nullptr ? &(*caches)[i] : nullptr);
    return norm ? (*norm)(x) : x;
  }
};

}  // namespace detail

namespace nn {

template <class T = float>
class TransformerEncoderLayer : public detail::TransformerLayer<T, EncodeOptions<KeyValueCache<T>>, Tensor<T>> {
 public:
  using Options = EncodeOptions<KeyValueCache<T>>;

  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& settings = {})
      : TransformerEncoderLayer::TransformerLayer(d_model, nhead, settings) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& src, const Options& how) const override {
    const Tensor<T> x =
        this->attend_to_self(src, {how.src_key_padding_mask, false, how.src_mask, true, how.is_causal, how.cache});
    return this->feed_forward(x, this->norm2);
  }

  void members(Members& list) override {
    list.module("self_attn", this->self_attn);
    this->list_feed_forward_and_norms(list);
  }
};

template <class T = float>
class TransformerDecoderLayer
    : public detail::TransformerLayer<T, DecodeOptions<KeyValueCache<T>>, Tensor<T>, Tensor<T>> {
 public:
  using Options = DecodeOptions<KeyValueCache<T>>;

  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& settings = {})
      : TransformerDecoderLayer::TransformerLayer(d_model, nhead, settings),
        multihead_attn(this->make_attention_layer(d_model, nhead)),
        norm3(this->make_norm(d_model)) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& tgt, const Tensor<T>& memory,
                                       const Options& how) const override {
    if (how.memory_is_causal && how.cache != nullptr)
      detail::fail({"TransformerDecoderLayer: memory_is_causal does not follow a cache: give memory_mask instead"});
    const Tensor<T> x =
        this->attend_to_self(tgt, {how.tgt_key_padding_mask, false, how.tgt_mask, true, how.tgt_is_causal, how.cache});
    const AttendOptions<T> across{how.memory_key_padding_mask, false, how.memory_mask, true, how.memory_is_causal};
    const auto attend = [&](const Tensor<T>& y) { return multihead_attn(y, memory, memory, across).first; };
    return this->feed_forward(this->with_residual(x, this->norm2, attend), norm3);
  }

  void members(Members& list) override {
    list.module("self_attn", this->self_attn);
    list.module("multihead_attn", multihead_attn);
    this->list_feed_forward_and_norms(list);
    list.module("norm3", norm3);
  }

  MultiheadAttention<T> multihead_attn;
  LayerNorm<T> norm3;
};

template <class T = float>
class TransformerEncoder : public detail::TransformerStack<TransformerEncoderLayer<T>,
                                                           EncodeOptions<std::vector<KeyValueCache<T>>>, Tensor<T>> {
 public:
  using Options = EncodeOptions<std::vector<KeyValueCache<T>>>;

  TransformerEncoder(const TransformerEncoderLayer<T>& layer, std::int64_t num_layers,
                     std::type_identity_t<std::optional<LayerNorm<T>>> last_norm = {})
      : TransformerEncoder::TransformerStack(layer, num_layers, std::move(last_norm)) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& src, const Options& how) const override {
    return this->run_layers(src, how.cache, [&](const auto& layer, const Tensor<T>& x, KeyValueCache<T>* cache) {
      return layer(x, {how.src_mask, how.src_key_padding_mask, how.is_causal, cache});
    });
  }
};

template <class T = float>
class TransformerDecoder
    : public detail::TransformerStack<TransformerDecoderLayer<T>, DecodeOptions<std::vector<KeyValueCache<T>>>,
                                      Tensor<T>, Tensor<T>> {
 public:
  using Options = DecodeOptions<std::vector<KeyValueCache<T>>>;

  TransformerDecoder(const TransformerDecoderLayer<T>& layer, std::int64_t num_layers,
                     std::type_identity_t<std::optional<LayerNorm<T>>> last_norm = {})
      : TransformerDecoder::TransformerStack(layer, num_layers, std::move(last_norm)) {}

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& tgt, const Tensor<T>& memory,
                                       const Options& how) const override {
    return this->run_layers(tgt, how.cache, [&](const auto& layer, const Tensor<T>& x, KeyValueCache<T>* cache) {
      return layer(x, memory,
                   {how.tgt_mask, how.memory_mask, how.tgt_key_padding_mask, how.memory_key_padding_mask,
                    how.tgt_is_causal, how.memory_is_causal, cache});
    });
  }
};

}  // namespace nn
}  // namespace gradwell
