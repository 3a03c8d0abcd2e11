// Activation checkpointing gives what the plain run gives, in less memory.
#include "support/model_runs.hpp"

namespace {

nn::Sequential<> noisy_block() {
  nn::Sequential block{nn::Linear(6, 16), nn::BatchNorm1d(16), nn::Tanh(), nn::Dropout(0.3), nn::Linear(16, 6)};
  fill<float>(block);
  return block;
}

/// The gradients of two steps, then the buffers and the next random number.
std::vector<double> run_blocks(bool recomputes, bool compiles) {
  nn::Sequential<> block = noisy_block();
  gw::manual_seed(5);
  const auto step = [&](const Tensor<float>& x) {
    const auto twice = [&](const Tensor<float>& y) {
      return block(recomputes ? gw::checkpoint(block, y) : block(y)).sin();
    };
    block.zero_grad();
    (recomputes ? gw::checkpoint(twice, x) : twice(x)).square().sum().backward();
    std::vector<Tensor<float>> gradients;
    for (const Tensor<float>& weight : block.parameters<float>()) gradients.push_back(weight.grad().flatten());
    return gw::cat(gradients);
  };
  const auto fast = gw::compile(step);
  std::vector<Tensor<float>> all;
  all.reserve(3);
  for (std::int64_t salt = 0; salt < 3; ++salt)
    all.push_back(compiles ? fast(patterned<float>({5, 6}, salt)) : step(patterned<float>({5, 6}, salt)));
  for (const gw::AnyTensor& buffer : block.buffers()) all.push_back(buffer.cast<float>().flatten());
  all.push_back(gw::rand({1}, test_device()));
  return values_of(gw::cat(all));
}

TEST(Recompute, KeepsGradientsMasksAndRunningStatistics) {
  const std::vector<double> plain = run_blocks(false, false);
  EXPECT_TRUE(all_close(run_blocks(true, false), plain, 0));
  EXPECT_TRUE(all_close(run_blocks(true, true), plain, 1e-4, 1e-4));
}

TEST(Recompute, HoldsNothingThatTheFunctionMade) {
  const Tensor<float> x = patterned<float>({1 << 12}).requires_grad_();
  const auto chain = [](Tensor<float> y) {
    for (int i = 0; i < 8; ++i) y = y.sin();
    return y;
  };
  const auto held_by = [&](const std::function<Tensor<float>()>& run) {
    const std::int64_t before = gw::memory_stats(test_device()).allocated;
    const Tensor<float> output = run();
    return (gw::memory_stats(test_device()).allocated - before) / (x.numel() * 4);
  };
  EXPECT_EQ(held_by([&] { return chain(x); }), 8);
  EXPECT_EQ(held_by([&] { return gw::checkpoint(chain, x); }), 1);
}

TEST(Recompute, HasSecondDerivatives) {
  const auto function = [](const std::vector<Tensor<double>>& x) {
    return gw::checkpoint([&](const Tensor<double>& y) { return (y * y).tanh().exp(); }, x[0] * 0.5);
  };
  EXPECT_TRUE(gw::gradgradcheck(function, std::vector{patterned<double>({3}).requires_grad_()}));
}

TEST(Recompute, NoticesATensorThatWasReplaced) {
  const Tensor<float> x = gw::ones({2}, test_device()).requires_grad_();
  Tensor<float> factor = gw::full({2}, 2, test_device());
  const auto scaled = [&](const Tensor<float>& y) { return y * (factor + gw::tensor({1, 2}, test_device())); };
  gw::checkpoint(scaled, x).sum().backward();
  EXPECT_HOLDS(x.grad(), {3, 4});
  const Tensor<float> loss = gw::checkpoint(scaled, x).sum();
  factor = gw::full({2}, 7, test_device());
  EXPECT_FAILS("read another tensor", loss.backward());
}

TEST(Recompute, RefusesACacheAndLeavesItAlone) {
  const auto x = gw::ones({1, 2}, test_device()).requires_grad_();
  nn::KeyValueCache<> cache;
  const auto append = [&](const Tensor<float>& input) { return cache.append(input, input).first.exp(); };
  (void)append(x.detach());
  EXPECT_FAILS("changes a KeyValueCache", gw::checkpoint(append, x));
  EXPECT_EQ(cache.length(), 1);
}

TEST(Recompute, NoticesAModuleThatIsGone) {
  const auto loss = [] {
    const nn::Sequential block{nn::Tanh(), nn::Tanh()};
    return gw::checkpoint(block, leaf({1}));
  }();
  EXPECT_FAILS("the module was moved or destroyed", loss.backward());
}

TEST(Recompute, RefusesWhatWouldGiveAWrongGradient) {
  nn::Sequential<> block = noisy_block();
  const Tensor<float> x = patterned<float>({5, 6});
  Tensor<float> loss = gw::checkpoint(block, x).sum();
  block.eval();
  EXPECT_FAILS("ran other ops", loss.backward());
  loss = gw::checkpoint(block, x).sum();
  block.state_dict().get<float>("0.bias").add_(1);
  EXPECT_FAILS("was changed in place", loss.backward());
  EXPECT_FAILS("changed an argument in place", gw::checkpoint([](const Tensor<float>& y) { return y.mul_(2); }, x));
}

}  // namespace
