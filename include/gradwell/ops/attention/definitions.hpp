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

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_ATTENTION_OPS(X) X(ops::Attention) X(ops::AttentionBackward)
