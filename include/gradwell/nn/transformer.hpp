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

/// Options of the `TransformerEncoderLayer` and `TransformerDecoderLayer` constructors.
struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;  ///< the hidden width of the feed-forward block
  double dropout = 0.1;                 ///< for attention weights, feed-forward activations and each block's output
  std::string activation = "relu";      ///< of the feed-forward block: "relu" or "gelu"
  double layer_norm_eps = 1e-5;         ///< added to the variance in the layer norms
  bool batch_first = false;             ///< tensors are [batch, length, features], not [length, batch, features]
  bool norm_first = false;              ///< normalizes each block's input (pre-norm), not the residual sum
  bool bias = true;                     ///< gives the projections and norms biases
  Device device = {};                   ///< where the parameters are created
};

/// Options of one call of an encoder or encoder layer. In a bool mask, true hides a key. Any other mask is added to the
/// scores. `Cache` is a `KeyValueCache` for a layer, and a vector of them for a stack, which fills an empty vector
/// itself.
template <class Cache>
struct EncodeOptions {
  AnyTensor src_mask = {};              ///< [queries, keys] or [batch * heads, queries, keys]
  AnyTensor src_key_padding_mask = {};  ///< [batch, keys]
  bool is_causal = false;               ///< hides from each position those that come after it
  Cache* cache = nullptr;               ///< keeps the self-attention's keys and values between calls
};

/// Options of one call of a decoder or decoder layer. Masks and `Cache` are as in `EncodeOptions`.
template <class Cache>
struct DecodeOptions {
  AnyTensor tgt_mask = {};                 ///< the self-attention's `attn_mask`
  AnyTensor memory_mask = {};              ///< the cross-attention's `attn_mask`
  AnyTensor tgt_key_padding_mask = {};     ///< [batch, target keys]
  AnyTensor memory_key_padding_mask = {};  ///< [batch, memory length]
  bool tgt_is_causal = false;              ///< hides from each position those that come after it
  bool memory_is_causal = false;           ///< makes the cross-attention causal; an error together with `cache`
  Cache* cache = nullptr;                  ///< keeps the self-attention's keys and values between calls
};

/// An additive causal mask [size, size]: 0 on and below the diagonal, and -inf above it. `is_causal` has the same
/// effect without a mask.
template <class T = float>
Tensor<T> generate_square_subsequent_mask(std::int64_t size, Device device = {}) {
  return triu(full<T>({size, size}, -std::numeric_limits<double>::infinity(), device), 1);
}

}  // namespace nn

namespace detail {

/// The parts that encoder and decoder layers share.
template <class T, class Options, class... Inputs>
class TransformerLayer : public LayerWithOptions<Tensor<T>, Options, Inputs...> {
 public:
  using value_type = T;  ///< the element type

  nn::TransformerLayerOptions options;  ///< the options given to the constructor
  nn::MultiheadAttention<T> self_attn;  ///< the self-attention
  nn::Linear<T> linear1;                ///< from `d_model` to `dim_feedforward`
  nn::Linear<T> linear2;                ///< from `dim_feedforward` back to `d_model`
  nn::LayerNorm<T> norm1;               ///< of the self-attention block
  nn::LayerNorm<T> norm2;  ///< of the second block: feed-forward in an encoder, cross-attention in a decoder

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

/// The base of `TransformerEncoder` and `TransformerDecoder`: copies of one layer, followed by an optional norm.
template <class Layer, class Options, class... Inputs>
class TransformerStack : public LayerWithOptions<Tensor<typename Layer::value_type>, Options, Inputs...> {
 public:
  using value_type = typename Layer::value_type;              ///< the element type
  using Caches = std::vector<nn::KeyValueCache<value_type>>;  ///< one cache for each layer

  /// Stacks `num_layers` independent copies of `layer`, each starting with its weights, followed by `last_norm` if
  /// given.
  /// @throws Error if `num_layers` is below 1, or `layer` is of a derived class, which cannot be copied.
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

  nn::ModuleList<Layer> layers;                   ///< in the order that they run
  std::optional<nn::LayerNorm<value_type>> norm;  ///< applied after the last layer, if present

 protected:
  TransformerStack() = default;

  template <class Stack>
  [[nodiscard]] Stack with_same_norm(Stack stack) const {
    if (norm) stack.norm.emplace(structure_of(*norm));
    return stack;
  }

  /// Runs `step(layer, x, cache)` for each layer, and then the norm. An empty `caches` is given one cache per layer.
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

/// Self-attention and a feed-forward block, each with a residual connection and layer norm. `layer(src, options)` takes
/// [length, batch, d_model], unless `batch_first` is set, and returns the same shape.
template <class T = float>
class TransformerEncoderLayer : public detail::TransformerLayer<T, EncodeOptions<KeyValueCache<T>>, Tensor<T>> {
 public:
  using Options = EncodeOptions<KeyValueCache<T>>;  ///< the options of one call

  /// Creates a layer of `d_model` features and `nhead` attention heads.
  /// @throws Error if `nhead` does not divide `d_model`, or the activation or dropout is invalid.
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& settings = {})
      : TransformerEncoderLayer::TransformerLayer(d_model, nhead, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] TransformerEncoderLayer clone_structure() const {
    return {this->self_attn.embed_dim, this->self_attn.num_heads, this->options};
  }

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

/// Self-attention, cross-attention to the encoder's output, and a feed-forward block, each with a residual connection
/// and layer norm. `layer(tgt, memory, options)` takes two [length, batch, d_model] tensors, unless `batch_first` is
/// set, and returns the shape of `tgt`.
template <class T = float>
class TransformerDecoderLayer
    : public detail::TransformerLayer<T, DecodeOptions<KeyValueCache<T>>, Tensor<T>, Tensor<T>> {
 public:
  using Options = DecodeOptions<KeyValueCache<T>>;  ///< the options of one call

  /// Creates a layer of `d_model` features and `nhead` attention heads.
  /// @throws Error if `nhead` does not divide `d_model`, or the activation or dropout is invalid.
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& settings = {})
      : TransformerDecoderLayer::TransformerLayer(d_model, nhead, settings),
        multihead_attn(this->make_attention_layer(d_model, nhead)),
        norm3(this->make_norm(d_model)) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] TransformerDecoderLayer clone_structure() const {
    return {this->self_attn.embed_dim, this->self_attn.num_heads, this->options};
  }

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

  MultiheadAttention<T> multihead_attn;  ///< the cross-attention to `memory`
  LayerNorm<T> norm3;                    ///< of the feed-forward block
};

/// A stack of `TransformerEncoderLayer`s. `encoder(src, options)` returns the shape of `src`.
template <class T = float>
class TransformerEncoder : public detail::TransformerStack<TransformerEncoderLayer<T>,
                                                           EncodeOptions<std::vector<KeyValueCache<T>>>, Tensor<T>> {
 public:
  using Options = EncodeOptions<std::vector<KeyValueCache<T>>>;  ///< the options of one call

  /// Stacks `num_layers` independent copies of `layer`, each starting with its weights, followed by `last_norm` if
  /// given.
  /// @throws Error if `num_layers` is below 1, or `layer` is of a derived class, which cannot be copied.
  TransformerEncoder(const TransformerEncoderLayer<T>& layer, std::int64_t num_layers,
                     std::type_identity_t<std::optional<LayerNorm<T>>> last_norm = {})
      : TransformerEncoder::TransformerStack(layer, num_layers, std::move(last_norm)) {}

  /// A stack whose submodules `nn::clone` is to replace.
  [[nodiscard]] TransformerEncoder clone_structure() const { return this->with_same_norm(TransformerEncoder()); }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& src, const Options& how) const override {
    return this->run_layers(src, how.cache, [&](const auto& layer, const Tensor<T>& x, KeyValueCache<T>* cache) {
      return layer(x, {how.src_mask, how.src_key_padding_mask, how.is_causal, cache});
    });
  }

 private:
  TransformerEncoder() = default;
};

/// A stack of `TransformerDecoderLayer`s. `decoder(tgt, memory, options)` returns the shape of `tgt`.
template <class T = float>
class TransformerDecoder
    : public detail::TransformerStack<TransformerDecoderLayer<T>, DecodeOptions<std::vector<KeyValueCache<T>>>,
                                      Tensor<T>, Tensor<T>> {
 public:
  using Options = DecodeOptions<std::vector<KeyValueCache<T>>>;  ///< the options of one call

  /// Stacks `num_layers` independent copies of `layer`, each starting with its weights, followed by `last_norm` if
  /// given.
  /// @throws Error if `num_layers` is below 1, or `layer` is of a derived class, which cannot be copied.
  TransformerDecoder(const TransformerDecoderLayer<T>& layer, std::int64_t num_layers,
                     std::type_identity_t<std::optional<LayerNorm<T>>> last_norm = {})
      : TransformerDecoder::TransformerStack(layer, num_layers, std::move(last_norm)) {}

  /// A stack whose submodules `nn::clone` is to replace.
  [[nodiscard]] TransformerDecoder clone_structure() const { return this->with_same_norm(TransformerDecoder()); }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& tgt, const Tensor<T>& memory,
                                       const Options& how) const override {
    return this->run_layers(tgt, how.cache, [&](const auto& layer, const Tensor<T>& x, KeyValueCache<T>* cache) {
      return layer(x, memory,
                   {how.tgt_mask, how.memory_mask, how.tgt_key_padding_mask, how.memory_key_padding_mask,
                    how.tgt_is_causal, how.memory_is_causal, cache});
    });
  }

 private:
  TransformerDecoder() = default;
};

}  // namespace nn
}  // namespace gradwell
