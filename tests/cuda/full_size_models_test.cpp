// Whole models at their real sizes, beside the CPU.
#include "cuda/full_size.hpp"
#include "gradwell/gpt2/model.hpp"

namespace {

using gw::Device;
namespace gpt2 = gw::gpt2;

TEST(FullSizeModels, ResNet50HasTheCpusGradients) {
  const auto gradients_on = [](Device device) {
    gw::manual_seed(1);
    auto model = nn::resnet50<double>();  // in float, a value near 0 may fall on either side of a ReLU
    model.to(device);
    gw::cross_entropy(model(gw::randn<double>({4, 3, 224, 224}).to(device)), gw::randint(1000, {4}).to(device))
        .backward();
    gw::StateDict gradients;
    for (const auto& [name, weight] : model.named_parameters()) gradients.set(name, weight.grad());
    return gradients;
  };
  const gw::StateDict expected = gradients_on(Device::cpu());
  for (const auto& [name, gradient] : gradients_on(test_device()))
    EXPECT_LE(scaled_error(gradient, expected.at(name)), 1e-8) << name;
}

/// The losses of six steps on one batch.
Tensor<float> train_gpt2(Device device, bool is_compiled, bool in_bfloat16) {
  gw::manual_seed(1);
  gpt2::Model model({.resid_pdrop = 0, .embd_pdrop = 0, .attn_pdrop = 0});
  model.to(device);
  gw::optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});
  const auto step = [&](const Tensor<std::int64_t>& tokens) {
    optimizer.zero_grad();
    const gw::Autocast autocast(in_bfloat16);
    const Tensor<float> loss = model.loss(tokens);
    loss.backward();
    optimizer.step();
    return loss.detach();
  };
  const auto compiled = gw::compile(step);
  const auto tokens = gw::randint(50257, {2, 256}).to(device);
  const auto losses = gw::zeros({6}, device);
  for (std::int64_t i = 0; i < losses.numel(); ++i) losses[i].copy_(is_compiled ? compiled(tokens) : step(tokens));
  EXPECT_TRUE(!is_compiled || has_replayed(compiled.explain()));
  return losses;
}

TEST(FullSizeModels, Gpt2TrainsAsOnTheCpu) {
  const Tensor<float> expected = train_gpt2(Device::cpu(), false, false);
  EXPECT_LT(expected[-1].item(), 0.9 * expected[0].item());
  for (const bool is_compiled : {false, true}) {
    EXPECT_LE(scaled_error(train_gpt2(test_device(), is_compiled, false), expected), 1e-4) << is_compiled;
    EXPECT_LE(scaled_error(train_gpt2(test_device(), is_compiled, true), expected), 0x1p-8) << is_compiled;
  }
}

TEST(FullSizeModels, Gpt2DecodesAsOnTheCpu) {
  const gw::NoGrad no_grad;
  gw::manual_seed(1);
  gpt2::Model model(gpt2::Config{});
  model.eval();
  const auto tokens = gw::randint(50257, {1, 900});
  const Tensor<float> expected = model(tokens, {.last_only = true});
  model.to(test_device());
  const auto decode = [&] {
    gpt2::Cache cache;
    Tensor<float> logits = model(tokens.slice(1, 0, 890).to(test_device()), {.cache = &cache, .last_only = true});
    for (std::int64_t i = 890; i < 900; ++i)
      logits = model(tokens.slice(1, i, i + 1).to(test_device()), {.cache = &cache});
    return logits;
  };
  EXPECT_LE(scaled_error(decode(), expected), 2e-5);
  gw::quantize(model);
  EXPECT_LE(scaled_error(decode(), expected), 0.05);
}

}  // namespace
