// Attention layers, transformers and recurrent layers, against the runs of fixtures/make_models.py.
#include "gradwell/nn/encoder_decoder.hpp"
#include "gradwell/nn/recurrent_cells.hpp"
#include "support/model_runs.hpp"

namespace {

Tensor<float> joined(const std::vector<Tensor<float>>& parts) {
  std::vector<Tensor<float>> flat;
  flat.reserve(parts.size());
  for (const Tensor<float>& part : parts) flat.push_back(part.flatten());
  return gw::cat(flat);
}

class SequenceLayers : public testing::Test {
 protected:
  Tensor<float> x = patterned<float>({5, 2, 8});
  Tensor<float> memory = patterned<float>({7, 2, 8}, 7);
  Tensor<bool> padding =
      gw::arange<std::int64_t>(7, test_device()) >= gw::tensor<std::int64_t>({7, 4}, test_device()).unsqueeze(1);
  Tensor<bool> hidden = patterned<float>({5, 7}, 6) > 1.2;
};

TEST_F(SequenceLayers, AttentionFollowsPyTorch) {
  nn::MultiheadAttention<> cross(8, 2, {.kdim = 3, .vdim = 5});
  exercise<float>("attention_across", cross, [&] {
    const auto [output, weights] =
        cross(x, memory.slice(2, 0, 3), memory.slice(2, 3), {.key_padding_mask = padding, .attn_mask = hidden});
    return joined({output, weights});
  });
  nn::MultiheadAttention<> own(8, 4, {.bias = false, .batch_first = true});
  exercise<float>("attention_to_self", own, [&] {
    return own(x, x, x, {.need_weights = false, .attn_mask = patterned<float>({20, 2, 2}, 6)}).first;
  });
  EXPECT_FAILS("do not divide into 3 heads", nn::MultiheadAttention<>(8, 3));
  EXPECT_FAILS("with 8, 3 and 5 features", cross(x, x, x));
  EXPECT_FAILS("key_padding_mask [2, 7] does not fit: expected [5, 2]", own(x, x, x, {.key_padding_mask = padding}));
}

TEST_F(SequenceLayers, TransformersFollowPyTorch) {
  nn::TransformerEncoder<> encoder(nn::TransformerEncoderLayer<>(8, 2, {.dim_feedforward = 12, .dropout = 0}), 2,
                                   nn::LayerNorm<>(8));
  exercise<float>("encoder", encoder,
                  [&] { return encoder(x, {.src_key_padding_mask = padding.slice(1, 0, 5), .is_causal = true}); });
  nn::TransformerDecoder<> decoder(
      nn::TransformerDecoderLayer<>(8, 2,
                                    {.dim_feedforward = 12, .dropout = 0, .activation = "gelu", .norm_first = true}),
      2);
  const auto later = nn::generate_square_subsequent_mask(5, test_device());
  exercise<float>("decoder", decoder, [&] {
    return decoder(x, memory, {.tgt_mask = later, .memory_mask = hidden, .memory_key_padding_mask = padding});
  });
  nn::RMSNorm<> norm(8, {.eps = 0.1});
  exercise<float>("rms_norm", norm, [&] { return norm(x); });

  const gw::NoGrad no_grad;
  std::vector<nn::KeyValueCache<>> caches;
  std::vector<Tensor<float>> steps;
  for (const Tensor<float>& part : gw::split(x, 2))
    steps.push_back(decoder(part, memory, {.tgt_is_causal = true, .cache = &caches}));
  EXPECT_TRUE(all_close(values_of(gw::cat(steps)), values_of(decoder(x, memory, {.tgt_mask = later})), 0, 1e-5));
  EXPECT_EQ(caches[1].length(), 5);
  EXPECT_FAILS("clear() it first", decoder(x.slice(1, 0, 1), memory.slice(1, 0, 1), {.cache = &caches}));
}

TEST_F(SequenceLayers, RecurrentOnesFollowPyTorch) {
  nn::LSTM<> lstm(8, 6, {.num_layers = 2, .bidirectional = true, .proj_size = 3});
  exercise<float>("lstm", lstm, [&] {
    const auto [output, state] = lstm(x, {patterned<float>({4, 2, 3}, 6), patterned<float>({4, 2, 6}, 5)});
    return joined({output, state.first, state.second});
  });
  nn::GRU<> gru(8, 6, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  exercise<float>("gru", gru, [&] {
    const auto [output, last] = gru(x);
    const auto [alone, its_last] = gru(x[0]);
    return joined({output, last, alone, its_last});
  });
  EXPECT_FAILS("expected [4, 5, 6]", gru(x, x));
  EXPECT_FAILS("with a length above 0", lstm(x.slice(0, 0, 0)));
}

TEST_F(SequenceLayers, TheWholeTransformerFollowsPyTorch) {
  nn::Transformer<> model(8, 2, {.num_encoder_layers = 1, .num_decoder_layers = 1, .dim_feedforward = 6, .dropout = 0});
  const double bound = std::sqrt(6.0 / (8 + 6));  // Xavier's, where Linear's own is 0.35
  EXPECT_NEAR(model.decoder.layers[0].linear1.weight.abs().amax().item(), bound - 0.1, 0.1);
  exercise<float>("transformer", model, [&] {
    return model(memory, x,
                 {.memory_mask = hidden,
                  .src_key_padding_mask = padding,
                  .memory_key_padding_mask = padding,
                  .tgt_is_causal = true});
  });
}

TEST_F(SequenceLayers, PlainRecurrenceAndCellsFollowPyTorch) {
  nn::RNN<> rnn(8, 3, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  exercise<float>("rnn", rnn, [&] {
    const auto [output, last] = rnn(x, patterned<float>({4, 5, 3}, 6));
    return joined({output, last});
  });
  nn::RNNCell<> elman(8, 3, {.nonlinearity = "relu"});
  exercise<float>("rnn_cell", elman, [&] { return elman(x[1], elman(x[0])); });
  nn::LSTMCell<> lstm(8, 3);
  exercise<float>("lstm_cell", lstm, [&] {
    const auto [h, c] = lstm(x[1], lstm(x[0]));
    return joined({h, c});
  });
  nn::GRUCell<> gru(8, 3, {.bias = false});
  exercise<float>("gru_cell", gru, [&] { return gru(x[1][0], gru(x[0][0])); });
  EXPECT_FAILS("GRUCell: the state [3] does not fit the input [2, 8]", gru(x[0], gru(x[0][0])));
  EXPECT_FAILS("LSTMCell: the input must be [batch, 8] or [8]", lstm(x));
  EXPECT_FAILS("nonlinearity must be tanh or relu", nn::RNN<>(1, 1, {.nonlinearity = "gelu"}));
}

TEST_F(SequenceLayers, PackedSequencesFollowPyTorch) {
  namespace rnn = nn::utils::rnn;
  const auto batch = patterned<float>({4, 5, 2});
  nn::LSTM<> lstm(2, 3, {.num_layers = 2, .bidirectional = true});
  exercise<float>("packed_lstm", lstm, [&] {
    const auto packed = rnn::pack_padded_sequence(batch, {2, 4, 1, 4}, {.batch_first = true, .enforce_sorted = false});
    const auto [output, state] = lstm(packed, {patterned<float>({4, 4, 3}, 6), patterned<float>({4, 4, 3}, 5)});
    const auto [padded, lengths] = rnn::pad_packed_sequence(output, {.padding_value = -1, .total_length = 6});
    EXPECT_HOLDS(lengths, {2, 4, 1, 4});
    return joined({padded, state.first, state.second});
  });
  nn::GRU<> gru(2, 3);
  exercise<float>("packed_gru", gru, [&] {
    const auto [output, last] = gru(rnn::pack_padded_sequence(batch, gw::tensor<std::int64_t>({4, 3, 3, 1, 1})));
    return joined({rnn::pad_packed_sequence(output, {.batch_first = true}).first, last});
  });
  nn::RNN<> elman(2, 3, {.nonlinearity = "relu", .bidirectional = true});
  exercise<float>("packed_rnn", elman, [&] {
    const auto [output, last] = elman(rnn::pack_sequence({batch[0].slice(0, 2), batch[1]}, {.enforce_sorted = false}));
    return joined({output.data, last});
  });

  const auto steps = leaf({{1, 2}, {3, 4}});
  auto packed = rnn::pack_padded_sequence(steps, {2, 1});
  EXPECT_HOLDS(packed.batch_sizes, {2, 1});
  rnn::pad_packed_sequence(packed).first.square().sum().backward();
  EXPECT_HOLDS(steps.grad(), {2, 4, 6, 0});
  EXPECT_FAILS("1 comes before 2", rnn::pack_padded_sequence(steps, {1, 2}));
  EXPECT_FAILS("sequence 1 has 0", rnn::pack_padded_sequence(steps, {1, 0}));
  EXPECT_FAILS("a length is 3", rnn::pack_padded_sequence(steps, {3, 1}));
  EXPECT_FAILS("1 lengths do not fit the input [2, 2]", rnn::pack_padded_sequence(steps, {2}));
  EXPECT_FAILS("total_length is 1", rnn::pad_packed_sequence(packed, {.total_length = 1}));
  EXPECT_FAILS("packed data must be [steps in all, 2]", gru(packed));
  packed.data = steps;
  EXPECT_FAILS("batch_sizes add up to 3", gru(packed));
}

/// The plain ops follow PyTorch in RecurrentOnesFollowPyTorch, where a projection makes the layer use them.
void check_recurrence_kernel(const gw::detail::RecurrenceParameters& how, bool has_bias) {
  using namespace gw::detail;
  const auto random = [](const Shape& shape) { return (gw::randn<double>(shape) / 4).requires_grad_(); };
  const std::int64_t width = how.gate_width();
  const Shape state{how.batch, how.hidden};
  const Tensor<double> none;
  const RecurrenceInputs::Tensors given{
      random(how.batch_first ? Shape{how.batch, how.steps, 5} : Shape{how.steps, how.batch, 5}),
      random({width, 5}),
      has_bias ? random({width}) : none,
      random({width, how.hidden}),
      has_bias ? random({width}) : none,
      random(state),
      how.is_lstm ? random(state) : none};
  std::vector<gw::AnyTensor> inputs;
  std::ranges::copy_if(given, std::back_inserter(inputs), [](const gw::AnyTensor& each) { return each.defined(); });
  const auto run = [&](bool is_fused) {
    // The second half of the run starts from a state that depends on the weights.
    RecurrenceInputs::Tensors next = given;
    RecurrenceOutputs made;
    for (int half = 0; half < 2; ++half) {
      made = is_fused ? recur_impl<gw::AnyType>(next, {}, how) : recur_in_ops<gw::AnyType>(next, {}, how);
      next[RecurrenceInputs::hidden] = made[1];
      next[RecurrenceInputs::cell] = made[2];
    }
    const gw::AnyTensor loss = gw::sin(made[0]).sum() + gw::cos(made[how.is_lstm ? 2 : 1]).sum();
    std::vector<gw::AnyTensor> all = gw::grad({loss}, inputs, {.retain_graph = true});
    all.push_back(made[0]);
    if (how.hidden > 50) return all;
    const gw::AnyTensor slope = gw::grad({loss}, inputs, {.create_graph = true})[has_bias ? 3 : 2];
    for (const gw::AnyTensor& second : gw::grad({(slope * slope).sum()}, inputs)) all.push_back(second);
    return all;
  };
  const std::vector<gw::AnyTensor> fused = run(true);
  const std::vector<gw::AnyTensor> plain = run(false);
  const auto compiled = gw::compile(run)(true);
  for (std::size_t i = 0; i < plain.size(); ++i) {
    EXPECT_TRUE(all_close(values_of(fused[i].as<double>()), values_of(plain[i].as<double>()), 1e-9, 1e-9)) << i;
    EXPECT_TRUE(all_close(values_of(compiled[i].as<double>()), values_of(plain[i].as<double>()), 1e-9, 1e-9)) << i;
  }
}

TEST(Recurrence, TheKernelAgreesWithPlainOps) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "a GPU uses the plain ops";
  const Threads threads(3);
  unsigned options = 0;
  for (const Shape& sizes :
       {Shape{1, 1, 1}, Shape{3, 4, 1}, Shape{5, 3, 7}, Shape{4, 20, 45}, Shape{2, 1, 200}, Shape{4, 7, 190}}) {
    for (const bool is_lstm : {false, true, true, false}) {
      SCOPED_TRACE(to_string(sizes) + ", options " + std::to_string(options += 3));
      check_recurrence_kernel({sizes[0], sizes[1], sizes[2], is_lstm, (options & 1U) != 0, (options & 2U) != 0},
                              (options & 4U) != 0);
    }
  }
}

TEST(TiedWeights, AreOneParameterWithBothGradients) {
  nn::Embedding<> table(2, 1, {.device = test_device()});
  table.weight.detach().copy_(gw::tensor({{2}, {3}}));
  const auto head = nn::Linear<>::from_pretrained(table.weight);
  head(table(gw::tensor<std::int64_t>({0}, test_device()))).sum().backward();  // w0 * (w0 + w1)
  EXPECT_HOLDS(table.weight.grad(), {7, 2});
  EXPECT_FAILS("a bias [out_features]", nn::Linear<>::from_pretrained(table.weight, table.weight));
}

/// The plain form draws the same mask, and the table checks it against PyTorch.
template <class T>
void check_tiles_with_dropout(double share) {
  const std::vector inputs{patterned<T>({2, 110, 20}, 0).requires_grad_(),
                           patterned<T>({2, 263, 20}, 1).requires_grad_(),
                           patterned<T>({2, 263, 9}, 2).requires_grad_()};
  const auto run = [&](const gw::AnyTensor& learnt_mask) {
    gw::manual_seed(3);
    const Tensor<T> output = gw::scaled_dot_product_attention(
        inputs[0], inputs[1], inputs[2],
        {.attn_mask = learnt_mask, .dropout_p = 0.25, .is_causal = true, .past_length = 153});
    std::vector<Tensor<T>> all = gw::grad(output, inputs, {.grad_outputs = {patterned<T>(output.shape(), 9)}});
    all.push_back(output);
    return all;
  };
  const auto tiled = run({});
  const auto plain = run(gw::zeros<T>({1, 1}, test_device()).requires_grad_());
  for (std::size_t i = 0; i < tiled.size(); ++i)
    EXPECT_TRUE(all_close(values_of(tiled[i]), values_of(plain[i]), 0, share)) << i;
}

TEST(Attention, TilesDropWhatThePlainFormDrops) {
  check_tiles_with_dropout<float>(2e-5);
  check_tiles_with_dropout<double>(1e-12);
  // Equal scores and an identity of values show the mask itself.
  const auto none = gw::zeros({64, 1}, test_device());
  const Tensor<float> weights =
      gw::scaled_dot_product_attention(none, none, gw::eye(64, test_device()), {.dropout_p = 0.25});
  EXPECT_NEAR(gw::cast<float>(weights == 0).mean().item(), 0.25, 0.03);
  EXPECT_NEAR(weights.max().item(), 1 / (64 * 0.75), 1e-7);
}

TEST(Attention, FewQueriesAgreeWithThePlainForm) {
  const std::vector inputs{patterned<float>({2, 3, 20}, 0).requires_grad_(),
                           patterned<float>({2, 300, 20}, 1).requires_grad_(),
                           patterned<float>({2, 300, 70}, 2).requires_grad_()};
  const auto run = [&](bool learns_mask) {
    Tensor<float> mask = patterned<float>({3, 300}, 3);
    mask[1].fill_(-inf);
    const Tensor<float> output = gw::scaled_dot_product_attention(
        inputs[0], inputs[1], inputs[2],
        {.attn_mask = mask.requires_grad_(learns_mask), .is_causal = true, .past_length = 290});
    return gw::cat({output.flatten(), gw::grad(output.sum(), inputs)[0].flatten()});
  };
  EXPECT_TRUE(all_close(values_of(run(false)), values_of(run(true)), 0, 2e-5));
}

TEST(TransformerEncoder, CopiesWhatIsFrozenAndTheMode) {
  nn::TransformerEncoderLayer<> layer(4, 2, {.dim_feedforward = 3});
  layer.linear1.freeze();
  layer.eval();
  const nn::TransformerEncoder<> stack(layer, 2);
  EXPECT_FALSE(stack.layers[1].linear1.weight.requires_grad());
  EXPECT_TRUE(stack.layers[1].linear2.weight.requires_grad());
  EXPECT_FALSE(stack.layers[1].is_training());
}

TEST(Attention, NeverHoldsAllTheScores) {
  const std::int64_t length = test_device().is_cpu() ? 2048 : 384;
  const Threads threads(2);
  const Tensor<float> x = patterned<float>({length, 4}).requires_grad_();
  gw::reset_peak_memory_stats(test_device());
  const std::int64_t before = gw::memory_stats(test_device()).peak_allocated;
  const auto padding = gw::ones<bool>({length}, test_device()).expand({length, length});
  gw::scaled_dot_product_attention(x, x, x, {.attn_mask = padding, .dropout_p = 0.1, .is_causal = true})
      .sum()
      .backward();
  EXPECT_LT(gw::memory_stats(test_device()).peak_allocated - before, length * length);  // a quarter of their bytes
}

TEST(Attention, GroupsKeysAndValuesApart) {
  const auto query = (gw::arange(12, test_device()) / 10).reshape({6, 1, 2});
  const auto key = (gw::arange(8, test_device()) / 7).reshape({2, 2, 2});
  const auto value = gw::arange(6, test_device()).reshape({3, 2, 1});
  EXPECT_HOLDS(gw::scaled_dot_product_attention(query, key, value, {.enable_gqa = true}),
               {0.5050506, 0.5252324, 2.545332, 2.565285, 4.585029, 4.604503});
  EXPECT_HOLDS(gw::scaled_dot_product_attention(query, key, value.slice(0, 0, 1), {.enable_gqa = true}),
               {0.5050506, 0.5252324, 0.545332, 0.565285, 0.5850288, 0.6045032});
}

TEST(KeyValueCache, NeverDropsAGradientSilently) {
  const auto x = leaf({{1}});
  nn::KeyValueCache<> cache;
  cache.append(x, x).first.sum().backward();
  EXPECT_FAILS("backward needs the history of earlier positions", cache.append(x, x).first.sum().backward());
  EXPECT_FAILS("backward needs the history", (cache.append(x.detach(), x.detach()).first * x).sum().backward());
  cache.detach();
  cache.append(x, x).first.sum().backward();
  EXPECT_HOLDS(x.grad(), {2});
}

TEST(Attention, NamesWhatDoesNotFit) {
  const auto x = gw::ones({2, 3, 4}, test_device());
  EXPECT_FAILS("expected [..., L, E]", gw::scaled_dot_product_attention(x, x.transpose(1, 2), x));
  EXPECT_FAILS("does not broadcast to the scores [2, 3, 3]",
               gw::scaled_dot_product_attention(x, x, x, {.attn_mask = x}));
  EXPECT_FAILS("must hold bool or float32",
               gw::scaled_dot_product_attention(x, x, x, {.attn_mask = gw::cast<double>(x)}));
}

}  // namespace
