// A KeyValueCache inside `compile`. The expected values come from the whole sequence, with no cache.
#include "gradwell/gpt2/generate.hpp"
#include "support/model_runs.hpp"

namespace {

class CompiledCache : public testing::TestWithParam<bool> {
 protected:
  CompiledCache() {
    fill<float>(model);
    model.eval();
  }

  gw::gpt2::Model model{{.vocab_size = 11, .n_positions = 40, .n_embd = 8, .n_layer = 2, .n_head = 2}};
  Tensor<std::int64_t> tokens = gw::randint(11, {2, 40}).to(test_device());
  gw::CompileOptions options{.assume_static = GetParam()};
  gw::NoGrad no_grad;
};

TEST_P(CompiledCache, DecodesWhileItGrowsIsCroppedAndIsUsedOutside) {
  const Tensor<float> whole = model(tokens);
  gw::gpt2::Cache cache;
  const auto eager = [&](const Tensor<std::int64_t>& next) { return model(next, {.cache = &cache}); };
  const auto compiled = gw::compile(eager, options);
  const auto expect_right = [&](const auto& decode, std::int64_t first, std::int64_t end, std::int64_t count = 1) {
    for (; first < end; first += count) {
      EXPECT_TRUE(all_close(values_of(decode(tokens.narrow(1, first, count).clone())),
                            values_of(whole.narrow(1, first, count)), 0, 2e-5))
          << first;
    }
    EXPECT_EQ(cache[0].length(), end);
  };
  expect_right(compiled, 0, 6, 6);
  expect_right(compiled, 6, 20);
  for (auto& each : cache) each.crop(15);
  expect_right(compiled, 15, 18);
  expect_right(eager, 18, 24, 6);
  expect_right(compiled, 24, 28, 2);
  expect_right(compiled, 28, 40);
  EXPECT_TRUE(has_replayed(compiled.explain()));
  EXPECT_THROW((void)compiled(tokens.narrow(1, 0, 1).clone()).to_vector(), gw::Error);
  for (auto& each : cache) each.clear();
  expect_right(compiled, 0, 3);
}

TEST_P(CompiledCache, ServesTwoStepsOfAttentionInOneCall) {
  nn::MultiheadAttention<> attention(8, 2, {.batch_first = true, .device = test_device()});
  const Tensor<float> x = gw::randn({1, 24, 8}).to(test_device());
  nn::KeyValueCache<> cache;
  const auto attend = [&](const Tensor<float>& part, nn::KeyValueCache<>* its) {
    return attention(part, part, part, {.need_weights = false, .is_causal = true, .cache = its}).first;
  };
  const auto two = gw::compile(
      [&](const Tensor<float>& pair) {
        const Tensor<float> first = attend(pair.narrow(1, 0, 1), &cache);
        return gw::cat({first, attend(pair.narrow(1, 1, 1), &cache)}, 1);
      },
      options);
  std::vector<Tensor<float>> outputs;
  for (const Tensor<float>& pair : x.split(2, 1)) outputs.push_back(two(pair.clone()));
  EXPECT_TRUE(all_close(values_of(gw::cat(outputs, 1)), values_of(attend(x, nullptr)), 0, 1e-5));
}

TEST_P(CompiledCache, TakesGroupedHeads) {
  const Tensor<float> x = gw::randn({2, 10, 10, 4}).to(test_device());
  const gw::AttentionOptions how{.is_causal = true, .enable_gqa = true};
  nn::KeyValueCache<> cache;
  const auto step = gw::compile(
      [&](const Tensor<float>& pair) {
        const auto parts = pair.split({6, 2, 2}, 1);
        return cache.attend(parts[0], parts[1], parts[2], how);
      },
      options);
  std::vector<Tensor<float>> outputs;
  for (const Tensor<float>& pair : x.split(2, 2)) outputs.push_back(step(pair.clone()));
  const auto parts = x.split({6, 2, 2}, 1);
  EXPECT_TRUE(all_close(values_of(gw::cat(outputs, 2)),
                        values_of(gw::scaled_dot_product_attention(parts[0], parts[1], parts[2], how)), 0, 1e-5));
}

TEST_P(CompiledCache, AGeneratorChoosesAsTheWholeSequenceDoes) {
  std::vector<std::int64_t> text{3, 1, 4};
  gw::gpt2::Generator generator(model, text, {.sampling = {.greedy = true}, .expected_tokens = GetParam() ? 2 : 20});
  while (text.size() < 15) text.push_back(generator.next()[0]);
  const auto all = gw::tensor<std::int64_t>(text, test_device());
  EXPECT_EQ(model(all.unsqueeze(0))[0].argmax(1).slice(0, 2, -1).to_vector(), all.slice(0, 3).to_vector());
}

INSTANTIATE_TEST_SUITE_P(Modes, CompiledCache, testing::Bool());

TEST(FailedStep, LeavesNoUnwrittenPositionsInACache) {
  nn::KeyValueCache<> cache(8);
  const auto step = gw::compile([&](const Tensor<float>& x, const Tensor<float>& row) {
    const Tensor<float> picked = x.index_select(0, gw::cast<std::int64_t>(row * 1));
    return cache.attend(picked, picked, picked);
  });
  const Tensor<float> x = gw::tensor<float>({{1, 2}, {3, 4}});
  EXPECT_HOLDS(step(x, gw::zeros({1})), {1, 2});
  EXPECT_FAILS("out of range", step(x, gw::full({1}, 5.0)));
  EXPECT_FAILS("clear() it", step(x, gw::ones({1})));
  cache.clear();
  EXPECT_HOLDS(step(x, gw::ones({1})), {3, 4});
}

TEST(Sampling, RefusesLogitsWithNoBest) {
  for (const double bad : {not_a_number, inf}) {
    const auto logits = gw::tensor<float>({{0, 1, bad}}, test_device());
    EXPECT_FAILS("the logits have a NaN", gw::gpt2::sample(logits, {.top_p = 0.5}).to_vector());
  }
}

}  // namespace
