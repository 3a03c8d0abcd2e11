// Choosing the next token, and continuing a prompt.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "gradwell/gpt2/model.hpp"

namespace gradwell::detail {

/// One draw for each row, as [rows, 1]. Unlike `multinomial`, it does not wait for a GPU.
inline Tensor<std::int64_t> draw_tokens(const Tensor<float>& chances) {
  refuse_any(IndexingOp::bad_logits, !isfinite(chances));
  return draw_without_replacement(cast<double>(chances), 1);
}

/// Top-k and top-p filtering, with no sort.
inline Tensor<float> keep_likeliest(const Tensor<float>& chances, std::int64_t top_k, double top_p) {
  if (chances.numel() == 0 || (top_k == chances.size(1) && top_p == 1)) return chances;
  refuse_any(IndexingOp::bad_logits, !isfinite(chances));
  const Tensor<float> kept = empty_like(chances.contiguous());
  launch<ops::KeepLikeliest, float>(DType::float32, {.output = writes(kept), .chances = reads(packed(chances))},
                                    {top_k, top_p});
  return kept;
}

}  // namespace gradwell::detail

namespace gradwell::gpt2 {

/// How `sample` chooses a token. The settings apply in this order, and have transformers' defaults.
struct Sampling {
  bool greedy = false;      ///< always takes the most likely token
  double temperature = 1;   ///< divides the logits; 0 is greedy
  std::int64_t top_k = 50;  ///< keeps this many of the most likely tokens; 0 keeps all
  double top_p = 1;         ///< keeps the fewest most likely tokens whose probabilities sum to at least this
};

/// Draws one token for each row of logits.
/// @param logits  [batch, vocabulary].
/// @return Token ids, as [batch].
/// @throws Error if `logits` is not 2-D, if a row has a NaN or no finite maximum, or if a setting is out of range.
inline Tensor<std::int64_t> sample(const Tensor<float>& logits, const Sampling& how = {}) {
  using detail::fail;
  if (logits.ndim() != 2) fail({"sample: the logits must be [batch, vocabulary], but have shape ", logits.shape()});
  if (!(how.temperature >= 0) || !std::isfinite(how.temperature))
    fail({"sample: the temperature must be finite, and 0 or more, but is ", how.temperature});
  if (how.top_k < 0) fail({"sample: top_k must be 0 or more, but is ", how.top_k});
  if (!(how.top_p > 0 && how.top_p <= 1)) fail({"sample: top_p must be above 0 and at most 1, but is ", how.top_p});
  const NoGrad no_grad;
  if (how.greedy || how.temperature < std::numeric_limits<float>::min()) return argmax(logits, 1);
  // Subtract the maximum first, so that dividing by a low temperature cannot overflow.
  const auto chances_of = [&](const Tensor<float>& scores) {
    return softmax((scores - amax(scores, 1, true)) / how.temperature, 1);
  };
  const std::int64_t top_k = how.top_k > 0 ? std::min(how.top_k, logits.size(1)) : logits.size(1);
  // A few are cheaper to pick out first. `topk` would sort the whole row for more.
  if (how.top_k == 0 || top_k > 512)
    return squeeze(detail::draw_tokens(detail::keep_likeliest(chances_of(logits), top_k, how.top_p)), 1);
  const auto [best, tokens] = topk(logits, top_k, 1);
  Tensor<float> chances = chances_of(best);
  if (how.top_p < 1) chances = where(cumsum(chances, 1) - chances >= std::max(how.top_p, 1e-30), 0, chances);
  return squeeze(gather(tokens, 1, detail::draw_tokens(chances)), 1);
}

/// Options of `Generator`.
struct GeneratorOptions {
  Sampling sampling = {};              ///< how each token is chosen
  std::int64_t batch = 1;              ///< the number of independent continuations of the prompt
  std::int64_t expected_tokens = 128;  ///< new tokens that the key-value cache has room for before it must grow
};

/// Continues a prompt a token at a time, which on a GPU is one CUDA graph. The model must outlive it.
class Generator {
 public:
  /// Prepares to continue `prompt`. An empty prompt starts a new document, with `bos_token_id`.
  /// @throws Error if the prompt is longer than the context, has an id outside the vocabulary, or is empty when there
  ///     is no `bos_token_id`; if `batch` is below 1; or if the config has `unsupported_generation_settings`.
  Generator(const Model& model, std::span<const std::int64_t> prompt, const GeneratorOptions& options = {})
      : model_(model), step_{&model, std::make_shared<Cache>(), options.sampling} {
    const std::int64_t batch = options.batch;
    const Config& config = model.config();
    if (batch < 1) detail::fail({"gpt2: the batch must be 1 or more, but is ", batch});
    if (!config.unsupported_generation_settings.empty())
      detail::fail({"gpt2: generating does not support ", config.unsupported_generation_settings[0],
                    ": to do without it, remove it from that file"});
    if (prompt.empty() && config.bos_token_id < 0)
      detail::fail({"gpt2: the model has no bos_token_id to start a document with: give it a prompt"});
    if (std::ssize(prompt) > config.n_positions)
      detail::fail(
          {"gpt2: the prompt has ", prompt.size(), " tokens, and the model's context holds ", config.n_positions});
    std::vector<std::int64_t> first(prompt.begin(), prompt.end());
    if (first.empty()) first.push_back(config.bos_token_id);
    for (const std::int64_t token : first) {
      if (token < 0 || token >= config.vocab_size)
        detail::fail({"gpt2: the token ", token, " is not among the model's ", config.vocab_size});
    }
    if (options.expected_tokens < 0)
      detail::fail({"gpt2: expected_tokens must not be negative, but is ", options.expected_tokens});
    length_ = std::ssize(first);
    unread_ = expand(tensor<std::int64_t>(first, model.device()), {batch, length_});
    const std::int64_t capacity = length_ + std::min(options.expected_tokens, config.n_positions - length_);
    for (std::size_t i = 0; i < model.h.size(); ++i) step_.cache->emplace_back(capacity);
  }

  Generator(const Generator&) = delete;
  Generator(Generator&&) = default;

  /// How many more times `next` can be called before the model's context is full.
  [[nodiscard]] std::int64_t room() const { return model_.config().n_positions + 1 - length_; }

  /// Generates one token for each continuation in the batch. The first call also runs the model on the prompt. It does
  /// not stop at the end of a text: check `Config::is_eos_token`.
  /// @throws Error if `room()` is 0, or a sampling setting is out of range.
  std::vector<std::int64_t> next() {
    const NoGrad no_grad;
    // Run the prompt in chunks, to bound the activations' memory. A long prompt gets smaller chunks, because its cache
    // takes more of the memory.
    const std::int64_t most_read = length_ <= 512 ? 512 : 256;
    const std::vector<Tensor<std::int64_t>> parts = split(unread_, most_read, 1);
    for (std::size_t i = 0; i + 1 < parts.size(); ++i) (void)step_.logits(parts[i]);
    // On the CPU a plan would keep a second, packed copy of the weights.
    const bool is_graph = unread_.device().is_cuda() && unread_.size(1) == 1;
    unread_ = is_graph ? compiled_step_(parts.back()) : step_(parts.back());
    ++length_;
    return unread_.to_vector();
  }

 private:
  struct Step {
    const Model* model;
    std::shared_ptr<Cache> cache;
    Sampling sampling;

    [[nodiscard]] Tensor<float> logits(const Tensor<std::int64_t>& tokens) const {
      return (*model)(tokens, {.cache = cache.get(), .last_only = true});
    }
    Tensor<std::int64_t> operator()(const Tensor<std::int64_t>& tokens) const {
      return unsqueeze(sample(squeeze(logits(tokens), 1), sampling), 1);
    }
  };

  const Model& model_;
  Step step_;
  Compiled<Step> compiled_step_ = compile(step_);
  Tensor<std::int64_t> unread_;
  std::int64_t length_ = 0;
};

/// The perplexity of a text: exp of the mean loss over every token after the first. A text longer than the model's
/// context is scored in windows of that length that do not overlap.
/// @throws Error if there are fewer than 2 tokens.
inline double perplexity(const Model& model, std::span<const std::int64_t> tokens) {
  if (tokens.size() < 2) detail::fail({"perplexity: it takes 2 tokens or more, but the text has ", tokens.size()});
  constexpr std::int64_t piece = 64;  // tokens per forward pass, which bounds the logits' memory
  const NoGrad no_grad;
  const auto all = tensor<std::int64_t>(std::vector(tokens.begin(), tokens.end()), model.device()).unsqueeze(0);
  const std::int64_t count = all.numel() - 1;
  const std::int64_t context = model.config().n_positions;
  double total = 0;
  Cache cache;
  for (std::size_t i = 0; i < model.h.size(); ++i) cache.emplace_back(std::min(count, context));
  for (std::int64_t at = 0, length = 0; at < count; at += length) {
    for (auto& each : cache) each.crop(at % context);
    length = std::min({piece, count - at, context - at % context});
    total += model.loss(narrow(all, 1, at, length + 1), {.cache = &cache}).item() * static_cast<double>(length);
  }
  return std::exp(total / static_cast<double>(count));
}

}  // namespace gradwell::gpt2
