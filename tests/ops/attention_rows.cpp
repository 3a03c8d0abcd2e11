// What transformers are made of. PyTorch's results are the reference.
#include "ops/table.hpp"

namespace op_table {
namespace {

gw::AnyTensor attend(const Inputs& x, const gw::AttentionOptions& options = {}) {
  return gw::scaled_dot_product_attention(x[0], x[1], x[2], options);
}

/// The first query sees nothing.
gw::Tensor<bool> visible(std::int64_t queries, std::int64_t keys) {
  return (places({queries, keys}, 3) > 0) & (gw::arange<std::int64_t>(queries, test_device()) > 0).unsqueeze(1);
}

}  // namespace

std::vector<Row> attention_rows() {
  return {
      Row{"attention", OP(attend(x))}.refusing({{2, 3}, {2, 4}, {2, 4}}, "do not fit"),
      {"attention_causal", OP(attend(x, {.is_causal = true, .scale = 0.25}))},
      {"attention_after_a_past", OP(attend(x, {.is_causal = true, .past_length = x[1].size(-2) - x[0].size(-2)}))},
      {"attention_bool_mask", OP(attend(x, {.attn_mask = visible(x[0].size(-2), x[1].size(-2))}))},
      {"attention_added_mask",
       OP(attend(x, {.attn_mask = like(x, patterned<double>({x[0].size(-2), x[1].size(-2)}, 4, "mixed"))}))},
      Row{"attention_learnt_mask", OP(attend(x, {.attn_mask = x[3]}))}.refusing({{2, 3}, {4, 3}, {4, 3}, {2, 5}},
                                                                                "does not broadcast to the scores"),
      Row{"attention_grouped", OP(attend(x, {.is_causal = true, .enable_gqa = true}))}.refusing(
          {{3, 2, 2}, {2, 2, 2}, {2, 2, 2}}, "must each divide"),
      Row{"rms_norm", OP(gw::rms_norm(x[0], x[1].shape(), x[1], {.eps = 1e-3}))}.refusing({{2, 3}, {4}},
                                                                                          "does not end in"),
  };
}

TABLE_FAMILY(Attention, "ops.txt", attention_rows());

}  // namespace op_table
