// Multi-head attention.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "gradwell/nn/key_value_cache.hpp"
#include "gradwell/nn/linear.hpp"
#include "gradwell/ops/attention/attention.hpp"

namespace gradwell::nn {

/// Options of the `MultiheadAttention` constructor.
struct MultiheadAttentionOptions {
  double dropout = 0;                     ///< the probability of dropping an attention weight in training
  bool bias = true;                       ///< adds a bias to the input and output projections
  std::optional<std::int64_t> kdim = {};  ///< the features of a key; `embed_dim` by default
  std::optional<std::int64_t> vdim = {};  ///< the features of a value; `embed_dim` by default
  bool batch_first = false;  ///< inputs and output are [batch, length, features], not [length, batch, features]
  Device device = {};        ///< where the parameters are created
};

/// Options of one call of `MultiheadAttention`. In a bool mask, true hides a key. Any other mask is added to the
/// scores.
template <class T = float>
struct AttendOptions {
  AnyTensor key_padding_mask = {};   ///< [batch, keys], or [keys] for an unbatched input
  bool need_weights = true;          ///< also returns the attention weights, which takes memory for all the scores
  AnyTensor attn_mask = {};          ///< [queries, keys] or [batch * heads, queries, keys]
  bool average_attn_weights = true;  ///< averages the returned weights over the heads
  bool is_causal = false;            ///< hides from each query the keys that come after it
  /// The new keys and values are appended to it; masks must cover the cached ones too.
  KeyValueCache<T>* cache = nullptr;
};

/// Multi-head attention: `auto [output, weights] = attention(query, key, value, options);`
template <class T = float>
class MultiheadAttention : public detail::LayerWithOptions<std::pair<Tensor<T>, Tensor<T>>, AttendOptions<T>, Tensor<T>,
                                                           Tensor<T>, Tensor<T>> {
 public:
  using value_type = T;  ///< the element type
  /// The output, in the query's shape, and the attention weights: [batch, queries, keys], or
  /// [batch, heads, queries, keys] if not averaged. The weights are undefined without `need_weights`.
  using Result = std::pair<Tensor<T>, Tensor<T>>;

  /// Creates the projections for `features` (PyTorch's `embed_dim`) split evenly among `heads`.
  /// @throws Error unless both are positive, `heads` divides `features`, and `dropout` is from 0 to 1.
  MultiheadAttention(std::int64_t features, std::int64_t heads, const MultiheadAttentionOptions& options = {})
      : embed_dim(features),
        num_heads(heads),
        dropout(options.dropout),
        batch_first(options.batch_first),
        out_proj(features, features, {options.bias, options.device}) {
    if (heads < 1 || features < 1 || features % heads != 0)
      detail::fail({"MultiheadAttention: ", features, " features do not divide into ", heads, " heads"});
    detail::check_dropout_probability(dropout);
    const auto weight = [&](std::int64_t outputs, std::int64_t inputs) {
      return init::xavier_uniform_(empty<T>({outputs, inputs}, options.device)).requires_grad_();
    };
    if (options.kdim.value_or(features) == features && options.vdim.value_or(features) == features) {
      in_proj_weight = weight(3 * features, features);
    } else {
      q_proj_weight = weight(features, features);
      k_proj_weight = weight(features, options.kdim.value_or(features));
      v_proj_weight = weight(features, options.vdim.value_or(features));
    }
    if (!options.bias) return;
    in_proj_bias = zeros<T>({3 * features}, options.device).requires_grad_();
    init::zeros_(out_proj.bias);
  }

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] MultiheadAttention clone_structure() const {
    return {embed_dim, num_heads, {.dropout = dropout, .bias = false, .batch_first = batch_first}};
  }

  /// The inputs are [length, batch, features], [batch, length, features] with `batch_first`, or [length, features].
  /// @throws Error if the shapes of the inputs or masks do not fit.
  [[nodiscard]] Result base_forward(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                                    const AttendOptions<T>& options) const override {
    check_inputs(query, key, value);
    const bool is_batched = query.ndim() == 3;
    KeyValueCache<T>* const cache = options.cache;
    const bool needs_past = options.need_weights || options.attn_mask.defined() || options.key_padding_mask.defined();
    const std::int64_t past = cache != nullptr && needs_past ? cache->length() : 0;
    const std::vector<Tensor<T>> projected = project(query, key, value);
    const Tensor<T> queries = split_heads(projected[0]);
    Tensor<T> keys = split_heads(projected[1]);
    Tensor<T> values = split_heads(projected[2]);
    const AnyTensor mask = joint_mask(options, queries, past + keys.size(2), is_batched);
    const AttentionOptions how{.attn_mask = mask,
                               .dropout_p = this->is_training() ? dropout : 0,
                               .is_causal = options.is_causal,
                               .past_length = past};
    if (!options.need_weights) {
      const Tensor<T> heads = cache != nullptr ? cache->attend(queries, keys, values, how)
                                               : scaled_dot_product_attention(queries, keys, values, how);
      return {out_proj(join_heads(heads, is_batched)), {}};
    }
    if (cache != nullptr) std::tie(keys, values) = cache->append(keys, values);
    const auto [output, of_heads] = detail::attention_with_weights<detail::Kernels<T>>(queries, keys, values, how);
    const auto shares = detail::typed<detail::Widened<T>>(of_heads);
    const Tensor<T> weights = cast<T>(options.average_attn_weights ? mean(shares, 1) : shares);
    return {out_proj(join_heads(cast<T>(detail::typed<detail::Widened<T>>(output)), is_batched)),
            is_batched ? weights : weights[0]};
  }

  void members(Members& list) override {
    list.parameter("in_proj_weight", in_proj_weight);
    list.parameter("q_proj_weight", q_proj_weight);
    list.parameter("k_proj_weight", k_proj_weight);
    list.parameter("v_proj_weight", v_proj_weight);
    list.parameter("in_proj_bias", in_proj_bias);
    list.module("out_proj", out_proj);
  }

  std::int64_t embed_dim;  ///< the features of a query and of the output
  std::int64_t num_heads;  ///< the number of heads
  double dropout;          ///< the probability of dropping an attention weight in training
  bool batch_first;        ///< whether the batch dimension comes before the length
  /// The query, key and value projections packed as [3 * embed_dim, embed_dim]. Undefined if `kdim` or `vdim` differs
  /// from `embed_dim`: the next three are then defined instead.
  Tensor<T> in_proj_weight;
  Tensor<T> q_proj_weight;  ///< [embed_dim, embed_dim]
  Tensor<T> k_proj_weight;  ///< [embed_dim, kdim]
  Tensor<T> v_proj_weight;  ///< [embed_dim, vdim]
  Tensor<T> in_proj_bias;   ///< [3 * embed_dim]; undefined without a bias
  Linear<T> out_proj;       ///< projects the concatenated heads

 private:
  void check_inputs(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value) const {
    const std::int64_t ndim = query.ndim();
    const auto features = [&](const Tensor<T>& weight) { return weight.defined() ? weight.size(1) : embed_dim; };
    const std::int64_t batch = batch_first ? 0 : 1;
    if ((ndim == 2 || ndim == 3) && key.ndim() == ndim && value.ndim() == ndim && query.size(-1) == embed_dim &&
        key.size(-1) == features(k_proj_weight) && value.size(-1) == features(v_proj_weight) &&
        key.size(0) == value.size(0) &&
        (ndim == 2 || (key.size(1) == value.size(1) && key.size(batch) == query.size(batch)))) {
      return;
    }
    detail::fail({"MultiheadAttention: the query ", query.shape(), ", key ", key.shape(), " and value ", value.shape(),
                  " do not fit: expected ", batch_first ? "[batch, length, features]" : "[length, batch, features]",
                  ", with ", embed_dim, ", ", features(k_proj_weight), " and ", features(v_proj_weight), " features"});
  }

  [[nodiscard]] std::vector<Tensor<T>> project(const Tensor<T>& query, const Tensor<T>& key,
                                               const Tensor<T>& value) const {
    const bool is_packed = in_proj_weight.defined();
    if (is_packed && query.is_same(key) && key.is_same(value))
      return chunk(linear(query, in_proj_weight, in_proj_bias), 3, -1);
    const auto weights =
        is_packed ? chunk(in_proj_weight, 3) : std::vector<Tensor<T>>{q_proj_weight, k_proj_weight, v_proj_weight};
    const auto biases = in_proj_bias.defined() ? chunk(in_proj_bias, 3) : std::vector<Tensor<T>>(3);
    return {linear(query, weights[0], biases[0]), linear(key, weights[1], biases[1]),
            linear(value, weights[2], biases[2])};
  }

  /// Reshapes a projected input to [batch, heads, length, features per head].
  [[nodiscard]] Tensor<T> split_heads(const Tensor<T>& x) const {
    const Tensor<T> by_batch = x.ndim() == 2 ? unsqueeze(x, 0) : batch_first ? x : transpose(x, 0, 1);
    return transpose(reshape(by_batch, {by_batch.size(0), by_batch.size(1), num_heads, embed_dim / num_heads}), 1, 2);
  }

  [[nodiscard]] Tensor<T> join_heads(const Tensor<T>& x, bool is_batched) const {
    if (!is_batched) return flatten(transpose(x[0], 0, 1), 1);
    return flatten(batch_first ? transpose(x, 1, 2) : permute(x, {2, 0, 1, 3}), 2);
  }

  [[nodiscard]] AnyTensor joint_mask(const AttendOptions<T>& options, const Tensor<T>& queries, std::int64_t keys,
                                     bool is_batched) const {
    const char* op = "MultiheadAttention";
    const std::int64_t batch = queries.size(0);
    const std::int64_t rows = queries.size(2);
    const auto additive = [op](const AnyTensor& given) {
      using Wide = detail::Widened<T>;
      return detail::typed<Wide>(
          detail::additive_mask<detail::Kernels<Wide>>(op, given, detail::element_type<Wide>(), true));
    };
    auto mask = additive(options.attn_mask);
    if (mask.defined() && mask.shape() != Shape{rows, keys}) {
      if (const Shape each{batch * num_heads, rows, keys}; mask.shape() != each)
        detail::fail({op, ": attn_mask ", mask.shape(), " does not fit: expected ", Shape{rows, keys}, " or ", each});
      mask = reshape(mask, {batch, num_heads, rows, keys});
    }
    auto padding = additive(options.key_padding_mask);
    if (!padding.defined()) return mask;
    if (const Shape expected = is_batched ? Shape{batch, keys} : Shape{keys}; padding.shape() != expected)
      detail::fail({op, ": key_padding_mask ", padding.shape(), " does not fit: expected ", expected});
    padding = reshape(padding, {batch, 1, 1, keys});
    return mask.defined() ? mask + padding : padding;
  }
};

}  // namespace gradwell::nn
