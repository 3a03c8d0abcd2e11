// The network of Radford and others (2019), with the names that transformers gives its parts.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/gradwell.hpp"

namespace gradwell {
namespace gpt2 {

/// A model's settings, named as in config.json. The defaults are those of the model with 124 million parameters.
struct Config {
  std::int64_t vocab_size = 50257;               ///< the number of token ids
  std::int64_t n_positions = 1024;               ///< the context: the most tokens in a sequence
  std::int64_t n_embd = 768;                     ///< the width of the embeddings and hidden states
  std::int64_t n_layer = 12;                     ///< the number of blocks
  std::int64_t n_head = 12;                      ///< attention heads in a block; must divide `n_embd`
  std::optional<std::int64_t> n_inner = {};      ///< the MLP's hidden width; by default 4 * n_embd
  std::string activation_function = "gelu_new";  ///< "gelu_new", "gelu_pytorch_tanh", "gelu" or "relu"
  double resid_pdrop = 0.1;                      ///< dropout on the outputs of attention and of the MLP
  double embd_pdrop = 0.1;                       ///< dropout on the embeddings
  double attn_pdrop = 0.1;                       ///< dropout on the attention weights
  double layer_norm_epsilon = 1e-5;              ///< added to the variance in each layer norm
  bool scale_attn_weights = true;                ///< divides attention scores by the square root of the head size
  bool scale_attn_by_inverse_layer_idx = false;  ///< divides the attention scores of block i by i + 1
  bool tie_word_embeddings = true;               ///< `lm_head` shares its weight with `wte`
  std::int64_t bos_token_id = 50256;             ///< the token that starts a text; -1 if there is none
  std::int64_t eos_token_id = 50256;             ///< the token that ends a text; -1 if there is none
  /// The config.json that this was read from. `save_pretrained` writes back the settings in it that have no field here.
  std::string source_json = "{}";
  std::vector<std::int64_t> more_eos_token_ids = {};  ///< the ids after the first, if eos_token_id is a list
  /// Generation settings in the model's files that `Generator` does not implement. Its constructor throws unless this
  /// is empty.
  std::vector<std::string> unsupported_generation_settings = {};

  /// Whether a text ends at this token.
  [[nodiscard]] bool is_eos_token(std::int64_t token) const {
    return token == eos_token_id || std::count(more_eos_token_ids.begin(), more_eos_token_ids.end(), token) > 0;
  }
};

/// A key-value cache for each block. An empty vector is sized by the first forward pass that uses it.
using Cache = std::vector<nn::KeyValueCache<>>;

/// Options of `Model::forward`.
struct ForwardOptions {
  Cache* cache = nullptr;   ///< holds the earlier tokens' keys and values, and is extended with the new ones
  bool last_only = false;   ///< computes logits for the last position only
  bool checkpoint = false;  ///< recomputes each block in backward instead of keeping its activations
};

}  // namespace gpt2

namespace detail {

/// A weight drawn as in transformers, with a standard deviation of 0.02 / sqrt(`depth`).
inline Tensor<float> gpt2_weight(const Shape& shape, std::int64_t depth = 1) {
  return empty(shape).normal_(0, 0.02 / std::sqrt(static_cast<double>(depth))).requires_grad_();
}

inline nn::Linear<> gpt2_linear(std::int64_t inputs, std::int64_t outputs, std::int64_t depth = 1) {
  Tensor<float> weight = gpt2_weight({outputs, inputs}, depth);
  return nn::Linear<>::from_pretrained(std::move(weight), zeros({outputs}).requires_grad_());
}

inline const gpt2::Config& checked_config(const gpt2::Config& config) {
  constexpr std::int64_t most = std::int64_t{1} << 31;
  const std::initializer_list<std::pair<const char*, std::int64_t>> sizes{
      {"vocab_size", config.vocab_size}, {"n_positions", config.n_positions}, {"n_embd", config.n_embd},
      {"n_layer", config.n_layer},       {"n_head", config.n_head},           {"n_inner", config.n_inner.value_or(1)}};
  for (const auto& [name, size] : sizes) {
    if (size < 1 || size >= most) fail({"gpt2: ", name, " must be from 1 to below 2^31, but is ", size});
  }
  if (config.n_embd % config.n_head != 0)
    fail({"gpt2: n_embd ", config.n_embd, " does not divide into ", config.n_head, " heads"});
  const std::string& name = config.activation_function;
  if (name != "gelu_new" && name != "gelu_pytorch_tanh" && name != "gelu" && name != "relu")
    fail({"gpt2: activation_function must be gelu_new, gelu_pytorch_tanh, gelu or relu, but is ", excerpt(name)});
  for (const double p : {config.resid_pdrop, config.embd_pdrop, config.attn_pdrop}) check_dropout_probability(p);
  return config;
}

}  // namespace detail

namespace gpt2 {

/// One transformer block: causal self-attention and then an MLP, each with a layer norm before it and a residual
/// connection around it.
class Block : public nn::Module {
 public:
  /// Builds block number `index`, counting from 0, with random weights.
  Block(Config config, std::int64_t index)
      : ln_1(config.n_embd, {.eps = config.layer_norm_epsilon}),
        c_attn(detail::gpt2_linear(config.n_embd, 3 * config.n_embd)),
        attn_proj(detail::gpt2_linear(config.n_embd, config.n_embd, 2 * config.n_layer)),
        ln_2(config.n_embd, {.eps = config.layer_norm_epsilon}),
        c_fc(detail::gpt2_linear(config.n_embd, config.n_inner.value_or(4 * config.n_embd))),
        mlp_proj(detail::gpt2_linear(c_fc.out_features(), config.n_embd, 2 * config.n_layer)),
        config_(std::move(config)),
        index_(index) {
    if (config_.scale_attn_weights)
      scale_ = std::sqrt(static_cast<double>(config_.n_head) / static_cast<double>(config_.n_embd));
    if (config_.scale_attn_by_inverse_layer_idx) scale_ /= static_cast<double>(index + 1);
  }

  /// A block with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Block clone_structure() const { return {config_, index_}; }

  /// Maps hidden states [batch, length, n_embd] to the same shape.
  /// @param cache  If not null, holds the keys and values of earlier positions, and is extended with the new ones.
  [[nodiscard]] Tensor<float> forward(const Tensor<float>& input, nn::KeyValueCache<>* cache = nullptr) const {
    const auto dropped = [this](const Tensor<float>& x) { return dropout(x, config_.resid_pdrop, {is_training()}); };
    const Tensor<float> x = input + dropped(attn_proj(attend(ln_1(input), cache)));
    return x + dropped(mlp_proj(activate(c_fc(ln_2(x)))));
  }

  void members(nn::Members& list) override {
    list.module("ln_1", ln_1);
    list.module("attn.c_attn", c_attn);
    list.module("attn.c_proj", attn_proj);
    list.module("ln_2", ln_2);
    list.module("mlp.c_fc", c_fc);
    list.module("mlp.c_proj", mlp_proj);
  }

  nn::LayerNorm<> ln_1;    ///< the norm before attention
  nn::Linear<> c_attn;     ///< projects to the queries, keys and values
  nn::Linear<> attn_proj;  ///< attention's output projection, saved as "attn.c_proj"
  nn::LayerNorm<> ln_2;    ///< the norm before the MLP
  nn::Linear<> c_fc;       ///< the MLP's first layer
  nn::Linear<> mlp_proj;   ///< the MLP's second layer, saved as "mlp.c_proj"

 private:
  [[nodiscard]] Tensor<float> attend(const Tensor<float>& x, nn::KeyValueCache<>* cache) const {
    const Shape split{x.size(0), x.size(1), 3 * config_.n_head, config_.n_embd / config_.n_head};
    std::vector<Tensor<float>> parts = chunk(reshape(c_attn(x), split), 3, 2);  // the queries, keys and values
    for (Tensor<float>& part : parts) part = transpose(part, 1, 2);
    const AttentionOptions how{.dropout_p = is_training() ? config_.attn_pdrop : 0, .is_causal = true, .scale = scale_};
    const Tensor<float> heads = cache != nullptr ? cache->attend(parts[0], parts[1], parts[2], how)
                                                 : scaled_dot_product_attention(parts[0], parts[1], parts[2], how);
    return flatten(transpose(heads, 1, 2), 2);
  }

  [[nodiscard]] Tensor<float> activate(const Tensor<float>& x) const {
    if (config_.activation_function == "relu") return relu(x);
    return gelu(x, {.approximate = config_.activation_function == "gelu" ? "none" : "tanh"});
  }

  Config config_;
  std::int64_t index_;
  double scale_ = 1;
};

/// The GPT-2 language model. Its Linear weights are [out, in], like all of gradwell's; transformers stores the blocks'
/// weights transposed.
class Model : public nn::Module {
 public:
  /// Builds a model with random weights, initialized as in transformers.
  /// @throws Error if a size, a dropout probability or the activation function in `config` is invalid.
  explicit Model(const Config& config = {})
      : wte(nn::Embedding<>::from_pretrained(
            detail::gpt2_weight({detail::checked_config(config).vocab_size, config.n_embd}))),
        wpe(nn::Embedding<>::from_pretrained(detail::gpt2_weight({config.n_positions, config.n_embd}))),
        ln_f(config.n_embd, {.eps = config.layer_norm_epsilon}),
        lm_head(nn::Linear<>::from_pretrained(config.tie_word_embeddings ? wte.weight
                                                                         : detail::gpt2_weight(wte.weight.shape()))),
        config_(config) {
    for (std::int64_t i = 0; i < config.n_layer; ++i) h.push_back(Block(config, i));
  }

  /// A model with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Model clone_structure() const { return Model(config_); }

  /// Computes the logits of the token that follows each position.
  /// @param tokens  Token ids, as [batch, length].
  /// @return [batch, length, vocab_size], or [batch, 1, vocab_size] with `last_only`.
  /// @throws Error if `tokens` is empty or not 2-D, if it and the cached tokens exceed `n_positions`, or if both
  ///     `cache` and `checkpoint` are set.
  [[nodiscard]] Tensor<float> forward(const Tensor<std::int64_t>& tokens, const ForwardOptions& options = {}) const {
    check_call(tokens, options);
    const auto positions = options.cache != nullptr
                               ? options.cache->back().next_positions(tokens.size(1), tokens.device())
                               : arange<std::int64_t>(tokens.size(1), tokens.device());
    Tensor<float> x = dropout(wte(tokens) + wpe(positions), config_.embd_pdrop, {is_training()});
    for (std::size_t i = 0; i < h.size(); ++i)
      x = options.checkpoint ? checkpoint(h[i], x)
                             : nn::call(h[i], x, options.cache != nullptr ? &(*options.cache)[i] : nullptr);
    return lm_head(ln_f(options.last_only ? slice(x, 1, -1) : x));
  }

  /// Calls `forward` through `nn::call`.
  Tensor<float> operator()(const Tensor<std::int64_t>& tokens, const ForwardOptions& options = {}) const {
    return nn::call(*this, tokens, options);
  }

  /// The mean cross-entropy of each token after the first, given those before it, as a scalar.
  /// @throws Error unless `tokens` is [batch, length] with a length of 2 or more.
  [[nodiscard]] Tensor<float> loss(const Tensor<std::int64_t>& tokens, const ForwardOptions& options = {}) const {
    if (tokens.ndim() != 2 || tokens.size(1) < 2)
      detail::fail({"gpt2: a loss needs [batch, length] tokens with a length of 2 or more, got ", tokens.shape()});
    return cross_entropy(flatten((*this)(slice(tokens, 1, 0, -1), options), 0, 1), flatten(slice(tokens, 1, 1)));
  }

  /// The settings that the model was built with.
  [[nodiscard]] const Config& config() const { return config_; }
  /// The device that holds the weights.
  [[nodiscard]] Device device() const { return ln_f.weight.device(); }

  void members(nn::Members& list) override {
    list.module("transformer.wte", wte);
    list.module("transformer.wpe", wpe);
    list.module("transformer.h", h);
    list.module("transformer.ln_f", ln_f);
    list.module("lm_head", lm_head);
  }

  nn::Embedding<> wte;      ///< the token embeddings, [vocab_size, n_embd]
  nn::Embedding<> wpe;      ///< the position embeddings, [n_positions, n_embd]
  nn::ModuleList<Block> h;  ///< the blocks
  nn::LayerNorm<> ln_f;     ///< the norm after the last block
  nn::Linear<> lm_head;     ///< maps hidden states to logits; shares `wte`'s weight if `tie_word_embeddings` is set

 private:
  void check_call(const Tensor<std::int64_t>& tokens, const ForwardOptions& options) const {
    using detail::fail;
    Cache* const cache = options.cache;
    if (tokens.ndim() != 2 || tokens.numel() == 0)
      fail({"gpt2: the tokens must be [batch, length] and not empty, but have shape ", tokens.shape()});
    if (cache != nullptr && options.checkpoint) fail({"gpt2: a block that writes a cache cannot be checkpointed"});
    if (cache != nullptr && cache->empty()) cache->resize(h.size());
    if (cache != nullptr && cache->size() != h.size())
      fail({"gpt2: there are ", cache->size(), " caches for ", h.size(), " blocks"});
    if (cache != nullptr && detail::current_tracer != nullptr) return;  // `wpe` checks the positions at each replay
    const std::int64_t past = cache != nullptr ? cache->back().length() : 0;
    if (past + tokens.size(1) > config_.n_positions)
      fail({"gpt2: ", past + tokens.size(1), " tokens are more than the model's context of ", config_.n_positions});
    // A call that threw may have extended only the first blocks.
    for (std::size_t i = 0; cache != nullptr && i < h.size(); ++i) (*cache)[i].crop(past);
  }

  Config config_;
};

}  // namespace gpt2
}  // namespace gradwell
