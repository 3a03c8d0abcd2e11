// Which of cuDNN's and cuBLAS's engines the half types get, and what happens when those refuse.
#include <gradwell/backends/cuda/limits.hpp>
#include <gradwell/gpt2/generate.hpp>

#include "cuda/compare.hpp"
#include "emulator/emulator.hpp"

namespace {

using emulator::counters;
using emulator::machine;
using gw::Device;

class Engines : public testing::Test {
  void SetUp() override { counters() = {}; }
  void TearDown() override {
    machine() = before_;
    gw::cuda::set_deterministic(true);
  }
  emulator::Machine before_ = machine();
};

/// Causal, with grouped heads. It gives the gradient of an input that is the query, the key and the value.
testing::AssertionResult attention_agrees(std::int64_t length) {
  const auto gradient = [&](Device device) {
    const gw::Autocast<gw::float16> autocast(device.is_cuda());
    const auto x = gw::cast<float>(gw::cast<gw::float16>(gw::randn({2, length, 8, 8}))).to(device).requires_grad_();
    const auto parts = x.transpose(1, 2).split({4, 2, 2}, 1);
    return gw::grad(
        gw::scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true, .enable_gqa = true}).sum(),
        x);
  };
  return agrees_with_cpu(gradient, 0x1p-10, 0x1p-8);
}

TEST_F(Engines, AttentionIsFusedEachWayAndRepeatsUnlessToldNotTo) {
  EXPECT_TRUE(attention_agrees(7));
  EXPECT_EQ(counters().fused_attentions, 2);
  gw::cuda::set_deterministic(false);
  EXPECT_TRUE(attention_agrees(7));
  EXPECT_EQ(counters().fused_attentions, 4);
  EXPECT_EQ(counters().unrepeatable_runs, 1);
}

TEST_F(Engines, AttentionBoundsItsWorkspace) {
  const gw::detail::Scoped<std::int64_t> few(gw::detail::cuda::most_kept_scores, std::int64_t{2} * 8 * 8);
  EXPECT_TRUE(attention_agrees(8));
  EXPECT_EQ(counters().fused_attentions, 1 + 4);
}

TEST_F(Engines, AttentionThatCudnnRefusesRunsOnOurKernels) {
  machine().plans_to_refuse = 1000;
  EXPECT_TRUE(attention_agrees(6));
  machine().plans_to_refuse = 0;
  machine().capability = 75;
  EXPECT_TRUE(attention_agrees(10));
  EXPECT_EQ(counters().fused_attentions, 0);
}

/// In small integers, which every type sums exactly.
template <class T>
Tensor<float> weight_gradient(const Shape& images, const Shape& filter, Device device) {
  const auto weight = gw::randint<T>(-1, 2, filter).to(device).requires_grad_();
  const auto output =
      gw::conv2d(gw::randint<T>(-1, 2, images).to(device), weight, {}, {.padding = 1, .groups = images[1] / filter[1]});
  return gw::cast<float>(gw::grad(output, weight, {.grad_outputs = gw::randint<T>(-1, 2, output.shape()).to(device)}));
}

TEST_F(Engines, HalfAndTf32ConvolutionsAreChannelsLast) {
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(weight_gradient<gw::bfloat16>({2, 8, 5, 5}, {8, 8, 3, 3}, device))));
  gw::cuda::set_allow_tf32(true);
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(weight_gradient<float>({2, 8, 5, 5}, {8, 8, 3, 3}, device))));
  gw::cuda::set_allow_tf32(false);
  EXPECT_EQ(counters().convolutions_in_planes, 0);
}

TEST_F(Engines, AHugeBatchGivesItsWeightGradientInTurns) {
  const gw::detail::Scoped<std::int64_t> few(gw::detail::cuda::most_convolved_elements, std::int64_t{2} * 3 * 5 * 5);
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(weight_gradient<gw::bfloat16>({5, 3, 5, 5}, {3, 3, 3, 3}, device))));
  EXPECT_GE(counters().cudnn_plans, 3);
}

TEST_F(Engines, ALargeDepthwiseLayerGetsCudnnsFirstChoice) {
  const auto ones = [](const Shape& shape) { return gw::ones<gw::bfloat16>(shape, test_device()); };
  const auto output = gw::conv2d(ones({8, 64, 32, 32}), ones({64, 1, 3, 3}), {}, {.padding = 1, .groups = 64});
  EXPECT_HOLDS(gw::cast<float>(output[7][63][31].slice(0, 30)), {6, 4});
  EXPECT_EQ(counters().compiled_convolutions, 1);
}

TEST_F(Engines, FloatGradientsTakeFasterEnginesOnlyWhenAllowed) {
  for (const bool repeats : {true, false}) {
    gw::cuda::set_deterministic(repeats);
    EXPECT_TRUE(agrees_with_cpu(ON_EACH(weight_gradient<float>({16, 8, 16, 16}, {8, 8, 3, 3}, device))));
    EXPECT_EQ(counters().unrepeatable_runs, repeats ? 0 : 1);
  }
}

TEST_F(Engines, ALackOfMemoryThatCudnnHidesIsNotRemembered) {
  const auto convolve = [] {
    return gw::conv2d(gw::ones({1, 2, 3, 45}, test_device()), gw::ones({1, 2, 3, 3}, test_device())).sum();
  };
  gw::empty_cache(test_device());
  machine().hides_lack_of_memory = true;
  machine().planning_bytes = 70 << 20;
  machine().memory_bytes = emulator::device_bytes_in_use(0) + (60 << 20);
  EXPECT_THROW((void)convolve(), gw::OutOfMemoryError);
  machine().planning_bytes = 0;
  EXPECT_HOLDS(convolve(), {18 * 43});
  const std::int64_t plans = counters().cudnn_plans;
  machine().memory_bytes += 1 << 30;
  for (int call = 0; call < 2; ++call) EXPECT_HOLDS(convolve(), {18 * 43});
  EXPECT_EQ(counters().cudnn_plans, plans + 1);
}

TEST_F(Engines, AProductThatCublasLtRefusesGoesToCublas) {
  machine().products_to_refuse = 1;
  const auto layer = [](const auto& x) { return gw::linear(x, x, x[0].slice(0, 0, 19)); };
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(layer(gw::randint<float>(9, {19, 31}, device)))));
  EXPECT_EQ(machine().products_to_refuse, 0);
  EXPECT_EQ(counters().gemms, 1);
}

TEST_F(Engines, ARaggedVocabularyIsAlignedAndAWeightIsCastOnce) {
  nn::Linear<> layer(128, 1029, {.device = test_device()});
  const auto x = gw::ones({512, 128}, test_device()).requires_grad_() * 2;
  const gw::Autocast autocast;
  struct : gw::detail::Observer {
    int copies = 0;
    void around(const gw::detail::Launch& launch) override {
      copies += launch.op == &gw::detail::ops::WeightCopy::def ? 1 : 0;
      proceed(launch);
    }
  } observer;
  (layer(x).sum() + layer(x[0]).sum()).backward();
  EXPECT_EQ(observer.copies, 1);
  EXPECT_EQ(counters().misaligned_products, 0);
}

TEST_F(Engines, ASampledTokenIsOneGraphAndOneWait) {
  gw::gpt2::Model model({.vocab_size = 11, .n_positions = 16, .n_embd = 8, .n_layer = 2, .n_head = 2});
  model.to(test_device());
  model.eval();
  gw::gpt2::Generator generator(model, std::vector<std::int64_t>{1, 2}, {.sampling = {.top_k = 5, .top_p = 0.9}});
  for (int token = 0; token < 8; ++token) (void)generator.next();
  counters() = {};
  for (int token = 0; token < 3; ++token) (void)generator.next();
  EXPECT_EQ(counters().graph_launches, 3);
  EXPECT_EQ(counters().downloads, 3);
}

}  // namespace
