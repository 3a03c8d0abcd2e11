// Attention, linear attention and rotary positions.
#pragma once

#include "gradwell/onnx/operators/indexing.hpp"

namespace gradwell::detail::onnx {

/// [batch, heads, length, features], from that or from [batch, length, heads * features].
inline AnyTensor in_heads(const Call& call, const AnyTensor& x, const char* count) {
  if (x.ndim() == 4) return x;
  if (x.ndim() != 3) fail({"its inputs must have 3 or 4 dimensions, but one has shape ", x.shape()});
  const std::int64_t heads = call.positive(count);
  return transpose(unflatten(x, 2, {heads, x.size(2) / heads}), 1, 2);
}

inline AnyTensor like_first_input(const Call& call, const AnyTensor& heads) {
  return in(call[0].dtype(), call[0].ndim() == 3 ? flatten(transpose(heads, 1, 2), 2) : heads);
}

/// What Attention adds to its scores, for its mask, window and lengths, and for causality if `with_causal`. It may be
/// undefined.
inline AnyTensor attention_bias(const Call& call, const AnyTensor& query, std::int64_t keys, bool with_causal) {
  AnyTensor bias;
  const auto hide = [&](const AnyTensor& is_seen) {
    bias = where(is_seen, bias.defined() ? bias : query.new_zeros({}), -infinity);
  };
  if (call.has(3)) {
    call[3].dtype() == DType::boolean ? hide(call[3]) : void(bias = in(query.dtype(), call[3]));
    bias = padded_along(bias, bias.ndim() - 1, 0, keys - bias.size(-1), "constant", query.new_full({}, -infinity));
  }
  const Indices places = arange<std::int64_t>(keys, call.device);
  Indices positions =
      unsqueeze(arange<std::int64_t>(query.size(2), call.device), 1) + (call.has(4) ? call[4].size(2) : 0);
  if (call.has(6)) {
    const Indices lengths = reshape(as_indices(call[6]), {-1, 1, 1, 1});
    hide(places < lengths);
    positions = positions + lengths - query.size(2);
  }
  if (with_causal) hide(places <= positions);
  if (const std::int64_t left = call.integer("left_window_size", -1); left >= 0) hide(positions - places <= left);
  if (const std::int64_t right = call.integer("right_window_size", -1); right >= 0) hide(places - positions <= right);
  return bias;
}

inline void run_attention(Call& call) {
  const AnyTensor query = in_heads(call, call[0], "q_num_heads");
  std::array<AnyTensor, 2> memory;  // the keys and the values
  for (std::size_t i = 0; i < 2; ++i) {
    memory[i] = in_heads(call, call[1 + i], "kv_num_heads");
    if (call.has(4)) memory[i] = cat({call[4 + i], memory[i]}, 2);
    call.set(1 + i, memory[i]);
    memory[i] = in(query.dtype(), memory[i]);
  }
  const double scale = call.number("scale", 1 / std::sqrt(static_cast<double>(query.size(3))));
  const double cap = call.number("softcap", 0);
  const bool is_fused = cap <= 0 && !call.wants(3);
  const bool kernel_is_causal = call.flag("is_causal") && is_fused && !call.has(6);
  const AnyTensor bias = attention_bias(call, query, memory[0].size(2), call.flag("is_causal") && !kernel_is_causal);
  if (is_fused) {
    const AttentionOptions options{
        bias, 0, kernel_is_causal, scale, query.size(1) != memory[0].size(1), call.has(4) ? call[4].size(2) : 0};
    return call.give(like_first_input(call, scaled_dot_product_attention(query, memory[0], memory[1], options)));
  }
  for (AnyTensor& each : memory)
    each = repeat_interleave(wide(each), query.size(1) / std::max<std::int64_t>(each.size(1), 1), 1);
  std::array<AnyTensor, 4> stages;
  stages[0] = matmul(wide(query), memory[0].mT()) * scale;
  stages[1] = cap > 0 ? tanh(stages[0] / cap) * cap : stages[0];
  stages[2] = bias.defined() ? stages[1] + wide(bias) : stages[1];
  const AnyTensor is_blind = amax(detach(stages[2]), {-1}, true) == -infinity;
  stages[3] = where(is_blind, 0, softmax(where(is_blind, 0, stages[2]), -1));
  call.give(like_first_input(call, matmul(stages[3], memory[1])));
  call.set(3, in(query.dtype(), stages.at(static_cast<std::size_t>(call.integer("qk_matmul_output_mode", 0)))));
}

/// Token by token, as the specification defines it.
inline void run_linear_attention(Call& call) {
  const std::string_view rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool has_value_heads = call.integer("v_num_heads", 0) != 0;
  const auto heads_of = [&](std::size_t index, const char* count) {
    return in_heads(call, in(DType::float32, call[index]), count);
  };
  const char* const state_heads = has_value_heads ? "v_num_heads" : "kv_num_heads";
  const AnyTensor value = heads_of(2, state_heads);
  const auto repeated = [&](const AnyTensor& x, std::int64_t heads) {
    return x.size(1) >= heads ? x : repeat_interleave(x, heads / x.size(1), 1);
  };
  const AnyTensor query = repeated(heads_of(0, "q_num_heads"), value.size(1));
  const AnyTensor key = repeated(heads_of(1, "kv_num_heads"), value.size(1));
  const AnyTensor decay = rule.starts_with("gated") ? exp(heads_of(4, state_heads)) : AnyTensor();
  const AnyTensor rate = rule.ends_with("delta") ? unsqueeze(in(DType::float32, call[5]).mT(), -1) : AnyTensor();
  const double given_scale = call.number("scale", 0);
  const double scale = given_scale != 0 ? given_scale : 1 / std::sqrt(static_cast<double>(key.size(3)));
  AnyTensor state =
      call.has(3) ? in(DType::float32, call[3]) : key.new_zeros({key.size(0), key.size(1), key.size(3), value.size(3)});
  std::vector<AnyTensor> outputs{key.new_zeros({query.size(0), query.size(1), 0, value.size(3)})};
  std::vector<AnyTensor> states{slice(unsqueeze(state, 1), 1, 0, 0)};
  for (std::int64_t time = 0; time < query.size(2); ++time) {
    const auto now = [&](const AnyTensor& x) { return narrow(x, 2, time, 1); };
    if (decay.defined()) state = state * now(decay).mT();
    state = state + now(key).mT() * (rate.defined() ? now(rate) * (now(value) - matmul(now(key), state)) : now(value));
    outputs.push_back(matmul(now(query), repeated(state, query.size(1))) * scale);
    if (call.wants(2)) states.push_back(unsqueeze(state, 1));
  }
  const DType of_state = call[call.has(3) ? 3 : 0].dtype();
  call.give(like_first_input(call, cat(outputs, 2)));
  call.set(1, in(of_state, state));
  if (call.wants(2)) call.set(2, in(of_state, cat(states, 1)));
}

inline void run_rotary_embedding(Call& call) {
  const AnyTensor x = in_heads(call, call[0], "num_heads");
  const std::int64_t width =
      call.integer("rotary_embedding_dim", 0) > 0 ? call.positive("rotary_embedding_dim") : x.size(3);
  const auto table = [&](std::size_t index) {
    return unsqueeze(narrow(call.has(3) ? embedding(as_indices(call[3]), call[index]) : call[index], -1, 0, width / 2),
                     1);
  };
  const AnyTensor cosines = table(1);
  const AnyTensor sines = table(2);
  const bool is_interleaved = call.flag("interleaved");
  const std::int64_t pair_dim = is_interleaved ? 4 : 3;
  const std::vector<AnyTensor> pair = unbind(
      unflatten(narrow(x, 3, 0, width), 3, is_interleaved ? Shape{width / 2, 2} : Shape{2, width / 2}), pair_dim);
  const AnyTensor turned =
      flatten(stack({pair[0] * cosines - pair[1] * sines, pair[0] * sines + pair[1] * cosines}, pair_dim), 3);
  call.give(like_first_input(call, width == x.size(3) ? turned : cat({turned, slice(x, 3, width)}, 3)));
}

inline Operators attention_operators() {
  return {
      {"Attention",
       {&run_attention,
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
        "softmax_precision",
        0, inputs<3>}},
      {"LinearAttention", {&run_linear_attention, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"}},
      {"RotaryEmbedding", {&run_rotary_embedding, "interleaved num_heads rotary_embedding_dim", 0, inputs<1, 2>}},
  };
}

}  // namespace gradwell::detail::onnx
