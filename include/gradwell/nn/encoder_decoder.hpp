// The whole transformer of Vaswani and others (2017): an encoder and a decoder.
#pragma once

#include <cstdint>
#include <string>

#include "gradwell/nn/transformer.hpp"

namespace gradwell::nn {

/// Options of the `Transformer` constructor.
struct TransformerOptions {
  std::int64_t num_encoder_layers = 6;  ///< the layers of the encoder
  std::int64_t num_decoder_layers = 6;  ///< the layers of the decoder
  std::int64_t dim_feedforward = 2048;  ///< the hidden width of each feed-forward block
  double dropout = 0.1;                 ///< for attention weights, feed-forward activations and each block's output
  std::string activation = "relu";      ///< of the feed-forward blocks: "relu" or "gelu"
  double layer_norm_eps = 1e-5;         ///< added to the variance in the layer norms
  bool batch_first = false;             ///< tensors are [batch, length, features], not [length, batch, features]
  bool norm_first = false;              ///< normalizes each block's input (pre-norm), not the residual sum
  bool bias = true;                     ///< gives the projections and norms biases
  Device device = {};                   ///< where the parameters are created
};

/// Options of one call of a `Transformer`. In a bool mask, true hides a key. Any other mask is added to the scores.
struct TransformerCallOptions {
  AnyTensor src_mask = {};                 ///< the encoder's `attn_mask`
  AnyTensor tgt_mask = {};                 ///< the `attn_mask` of the decoder's self-attention
  AnyTensor memory_mask = {};              ///< the cross-attention's `attn_mask`
  AnyTensor src_key_padding_mask = {};     ///< [batch, source length], for the encoder
  AnyTensor tgt_key_padding_mask = {};     ///< [batch, target length]
  AnyTensor memory_key_padding_mask = {};  ///< [batch, source length], for the cross-attention
  bool src_is_causal = false;              ///< hides from each source position those that come after it
  bool tgt_is_causal = false;              ///< hides from each target position those that come after it
  bool memory_is_causal = false;           ///< makes the cross-attention causal
};

/// An encoder and a decoder, each ending in a layer norm. `model(src, tgt, options)` takes two [length, batch, d_model]
/// tensors, unless `batch_first` is set, and returns the shape of `tgt`. To decode with a cache, call `encoder` and
/// `decoder` yourself.
template <class T = float>
class Transformer : public detail::LayerWithOptions<Tensor<T>, TransformerCallOptions, Tensor<T>, Tensor<T>> {
 public:
  using value_type = T;  ///< the element type

  /// Creates the model with `d_model` features and `nhead` heads. Each matrix is drawn by `xavier_uniform_`.
  /// @throws Error if `nhead` does not divide `d_model`, a count of layers is below 1, or an option is invalid.
  explicit Transformer(std::int64_t d_model = 512, std::int64_t nhead = 8, const TransformerOptions& options = {})
      : encoder(TransformerEncoderLayer<T>(d_model, nhead, for_layers(options)), options.num_encoder_layers,
                last_norm(d_model, options)),
        decoder(TransformerDecoderLayer<T>(d_model, nhead, for_layers(options)), options.num_decoder_layers,
                last_norm(d_model, options)) {
    for (const Tensor<T>& parameter : this->template parameters<T>()) {
      if (parameter.ndim() > 1) init::xavier_uniform_(parameter);
    }
  }

  /// `nn::generate_square_subsequent_mask<T>(size, device)`
  static Tensor<T> generate_square_subsequent_mask(std::int64_t size, Device device = {}) {
    return nn::generate_square_subsequent_mask<T>(size, device);
  }

  /// A model whose submodules `nn::clone` is to replace.
  [[nodiscard]] Transformer clone_structure() const { return Transformer(1, 1, {1, 1, 1}); }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& src, const Tensor<T>& tgt,
                                       const TransformerCallOptions& how) const override {
    return decoder(tgt, encoder(src, {how.src_mask, how.src_key_padding_mask, how.src_is_causal}),
                   {how.tgt_mask, how.memory_mask, how.tgt_key_padding_mask, how.memory_key_padding_mask,
                    how.tgt_is_causal, how.memory_is_causal});
  }

  void members(Members& list) override {
    list.module("encoder", encoder);
    list.module("decoder", decoder);
  }

  TransformerEncoder<T> encoder;  ///< turns the source into the memory
  TransformerDecoder<T> decoder;  ///< attends to the target and to the memory

 private:
  static TransformerLayerOptions for_layers(const TransformerOptions& all) {
    return {all.dim_feedforward, all.dropout,    all.activation, all.layer_norm_eps,
            all.batch_first,     all.norm_first, all.bias,       all.device};
  }

  static LayerNorm<T> last_norm(std::int64_t d_model, const TransformerOptions& all) {
    return LayerNorm<T>(d_model, {.eps = all.layer_norm_eps, .bias = all.bias, .device = all.device});
  }
};

}  // namespace gradwell::nn
