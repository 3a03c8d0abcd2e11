// GPT-2 on each device. scripts/gpt2_test.py checks the CPU's results against transformers'.
#include "gradwell/gpt2/generate.hpp"
#include "gradwell/language/text_stream.hpp"
#include "support/model_runs.hpp"

namespace {

namespace gpt2 = gw::gpt2;

class Gpt2 : public testing::Test {
 protected:
  Gpt2() {
    fill<float>(model);
    model.eval();
  }

  gpt2::Model model{{.vocab_size = 11, .n_positions = 6, .n_embd = 8, .n_layer = 2, .n_head = 2, .bos_token_id = 10}};
  Tensor<std::int64_t> tokens = gw::tensor<std::int64_t>({{1, 5, 2, 9, 9, 0}, {3, 3, 7, 1, 4, 10}}, test_device());
};

TEST_F(Gpt2, DecodesWithACacheAsTheCpuDoesWithout) {
  const gw::NoGrad no_grad;
  gpt2::Cache cache;
  const Tensor<float> first = model(tokens.slice(1, 0, 4), {.cache = &cache});
  const Tensor<float> last = model(tokens.slice(1, 4), {.cache = &cache, .last_only = true});
  EXPECT_FAILS("7 tokens are more than the model's context of 6", model(tokens.slice(1, 5), {.cache = &cache}));
  model.to(gw::Device::cpu());
  const Tensor<float> whole = model(tokens.cpu());
  EXPECT_TRUE(all_close(values_of(first), values_of(whole.slice(1, 0, 4)), 0, 1e-5));
  EXPECT_TRUE(all_close(values_of(last), values_of(whole.slice(1, 5)), 0, 1e-5));
}

TEST_F(Gpt2, QuantizesItsTiedTableOnce) {
  const std::vector<double> before = values_of(model(tokens));
  gw::quantize(model);
  EXPECT_TRUE(model.wte.is_quantized());
  EXPECT_FALSE(model.wpe.is_quantized());
  EXPECT_EQ(model.named_buffers().size(), 3U * (1 + 2 * 4));
  EXPECT_TRUE(all_close(values_of(model(tokens)), before, 0, 0.05));
}

TEST(Sampling, DrawsByTheChancesThatAreLeft) {
  constexpr std::int64_t draws = 3000;
  gw::manual_seed(1);
  const Tensor<float> logits = gw::tensor({0.1, 0.4, 0.2, 0.3}, test_device()).log().expand({draws, 4});
  const auto shares = [&](const gpt2::Sampling& how) {
    return values_of(gw::cast<float>(gw::one_hot(gpt2::sample(logits, how), 4)).mean(0));
  };
  EXPECT_TRUE(all_close(shares({.greedy = true}), {0, 1, 0, 0}, 0));
  EXPECT_TRUE(all_close(shares({.temperature = 1e-30}), {0, 1, 0, 0}, 0));
  EXPECT_TRUE(all_close(shares({.top_p = 1e-60}), {0, 1, 0, 0}, 0));
  EXPECT_TRUE(all_close(shares({.temperature = 0.5, .top_k = 0}), {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}, 0, 0.03));
  EXPECT_TRUE(all_close(shares({.top_k = 3}), {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}, 0.12));
  EXPECT_TRUE(all_close(shares({.top_p = 0.6}), {0, 4 / 7.0, 0, 3 / 7.0}, 0.08));
  EXPECT_TRUE(all_close(shares({.top_k = 0, .top_p = 0.6}), {0, 4 / 7.0, 0, 3 / 7.0}, 0.08));
  // Equal chances count in the order of their tokens.
  const auto even = gpt2::sample(gw::zeros({200, 20}, test_device()), {.top_k = 0, .top_p = 0.88});
  EXPECT_EQ(even.max().item(), 17);
  EXPECT_FAILS("top_p must be above 0 and at most 1", gpt2::sample(logits, {.top_p = 2}));
}

TEST(Sampling, KeepsTheTokensThatASortWouldKeep) {
  gw::manual_seed(2);
  const Tensor<float> chances = gw::softmax(gw::cast<float>(gw::randint(40, {2, 700})) / 8, 1);  // with many ties
  const auto [sorted, order] = gw::sort(gw::cast<double>(chances), 1, {.descending = true});
  for (const auto& [top_k, top_p] : {std::pair{700, 0.1}, {700, 0.93}, {600, 1.0}, {513, 0.4}, {700, 1e-60}}) {
    const auto best = gw::where(gw::arange<std::int64_t>(700) < top_k, sorted, 0);
    const auto kept = gw::where(best.cumsum(1) - best < best.sum(1, true) * top_p, best, 0);
    const auto found = gw::detail::keep_likeliest(chances.to(test_device()), top_k, top_p);
    EXPECT_EQ(values_of(found.cpu().gather(1, order)), values_of(kept)) << top_k << " " << top_p;
  }
}

TEST(TextStream, HoldsBackABegunCharacterAndReplacesAsPythonDoes) {
  gw::language::TextStream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x99\x82!"), "🙂!");
  EXPECT_EQ(stream.push("\xE2\x82z\x80\xED\xA0\xE0"), "\uFFFDz\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

}  // namespace
