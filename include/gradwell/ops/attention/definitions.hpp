// The attention ops. Their operands have equal leading sizes and any strides, except that an output's last stride is 1.
#pragma once

#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

struct AttentionParameters {
  double scale = 1;
  double dropout = 0;
  std::int64_t causal_offset = 0;  ///< query i sees the keys up to i + causal_offset
};

/// Up to this many queries, a GPU splits the keys across blocks in place of tiling the scores.
inline constexpr std::int64_t few_queries = 4;

namespace ops {

/// From `query` [..., l, e], `key` [..., s, e] and `value` [..., s, v], it writes `result` [..., l, v]. `rows` [..., l,
/// 2] gets each row's largest score, and the inverse of its sum of shifted exponentials. An optional `mask` [..., l, s]
/// is added to the scores. An optional `generator` does not advance: the dropout mask is what Bernoulli would draw from
/// it for [..., l, s rounded up to 4].
struct Attention {
  GRADWELL_OPERANDS(result, rows, query, key, value, mask, generator);
  using Parameters = AttentionParameters;

  /// The template arguments count the matrix products over the keys' features, and over the values'.
  template <int key_products, int value_products>
  static double flops(const Launch& launch) {
    const Shape& keys = launch.view(key).sizes;
    const std::int64_t features = key_products * keys[-1] + value_products * launch.view(value).sizes[-1];
    const std::int64_t queries = launch.view(rows).numel / 2;
    return 2 * static_cast<double>(queries) * static_cast<double>(keys[-2]) * static_cast<double>(features);
  }
  GRADWELL_OP(.name = "attention", .types = float_types, .flops = &flops<1, 1>);
};

/// The operands that Attention has too are in the same positions, and `result` is the query's gradient.
struct AttentionBackward {
  GRADWELL_OPERANDS(result, rows, query, key, value, mask, generator, output, grad_output, grad_key, grad_value);
  using Parameters = AttentionParameters;
  GRADWELL_OP(.name = "attention_backward", .types = float_types, .flops = &Attention::flops<3, 2>);
};

/// Appends `new_key` and `new_value`, of one position for each query, to a cache, and attends to all that it then
/// holds. `key` and `value` are its whole room. `length`, one int64, counts the positions in use, and is advanced. So
/// neither the shapes nor the parameters change from token to token. The causal offset counts from the old length, and
/// there is no mask or generator.
struct CachedAttention {
  GRADWELL_OPERANDS(result, rows, query, key, value, mask, generator, new_key, new_value, length);
  using Parameters = AttentionParameters;
  GRADWELL_OP(.name = "cached_attention", .types = float_types, .flops = &Attention::flops<1, 1>,
              .may_be_half = {result});
};

/// Attention on a GPU's tensor cores, in the launch's half type. The operands are [batch, heads, length, features], and
/// the key and the value may have fewer heads. `rows` [batch, heads, l] is float and contiguous, and gets the logarithm
/// of each row's sum of exponentials. The mask is float, and there is no generator.
struct FusedAttention : Attention {
  template <int key_products, int value_products>
  static double flops(const Launch& launch) {
    return 2 * Attention::flops<key_products, value_products>(launch);
  }
  GRADWELL_OP(.name = "fused_attention", .types = half_types, .flops = &flops<1, 1>,
              .may_be_half = {result, query, key, value});
};

struct FusedAttentionBackward : AttentionBackward {
  GRADWELL_OP(.name = "fused_attention_backward", .types = half_types, .flops = &FusedAttention::flops<3, 2>,
              .may_be_half = {result, query, key, value, output, grad_output, grad_key, grad_value});
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_ATTENTION_OPS(X) X(ops::Attention) X(ops::AttentionBackward) X(ops::CachedAttention)
