// The paths for tensor cores, against the CPU: fused attention, aligned products, and plans with half activations.
#include <gradwell/gpt2/model.hpp>

#include "cuda/compare.hpp"

namespace {

using gw::bfloat16;
using gw::Device;
using gw::float16;
using Floats = Tensor<float>;

/// Normal values that both half types hold exactly.
Floats coarse(const Shape& shape, Device device) { return ((gw::randn(shape) * 32).round() / 32).to(device); }

Floats joined(const std::vector<Floats>& parts) {
  std::vector<Floats> flat;
  flat.reserve(parts.size());
  for (const Floats& part : parts) flat.push_back(part.detach().flatten());
  return gw::cat(flat);
}

struct AttentionCase {
  const char* name;
  std::int64_t key_heads = 4, queries = 9, keys = 9;
  bool is_causal = false;
  gw::AnyTensor (*mask)() = nullptr;
};

/// The second sample has no key at all.
gw::AnyTensor padding() {
  return (gw::arange<std::int64_t>(9) < gw::tensor<std::int64_t>({{6}, {0}})).reshape({2, 1, 1, 9});
}
gw::AnyTensor slopes() { return coarse({4, 9, 9}, Device::cpu()) / 4 - 1000; }

/// The output and the three gradients. The CPU works in double, and the GPU in T, under an Autocast if that is float.
template <class T>
Floats attention_and_gradients(const AttentionCase& how, Device device) {
  const auto heads = [&](std::int64_t length, std::int64_t count) {
    return coarse({2, length, count, 16}, device).requires_grad_();
  };
  const std::vector<Floats> inputs{heads(how.queries, 4), heads(how.keys, how.key_heads),
                                   heads(how.keys, how.key_heads)};
  gw::AnyTensor mask = how.mask != nullptr ? how.mask().to(device) : gw::AnyTensor();
  if (mask.defined() && mask.is_floating_point() && device.is_cpu()) mask = gw::cast<double>(mask);
  const auto attend = [&]<class U>(U /*type*/) {
    const gw::Autocast autocast(std::same_as<U, float>);
    const auto operand = [&](std::size_t i) { return gw::cast<U>(inputs[i]).transpose(1, 2); };
    return gw::cast<float>(gw::scaled_dot_product_attention(
        operand(0), operand(1), operand(2),
        {.attn_mask = mask, .is_causal = how.is_causal, .enable_gqa = true, .past_length = how.keys - how.queries}));
  };
  const Floats output = device.is_cpu() ? attend(double{}) : attend(T{});
  output.backward(coarse(output.shape(), device));
  return joined({output, inputs[0].grad(), inputs[1].grad(), inputs[2].grad()});
}

// Each bound is four roundings, in that type, of the largest values here.
constexpr double bfloat16_bound = 4 * 0x1p-9 * 4;
constexpr double float16_bound = 4 * 0x1p-12 * 4;

TEST(FusedAttention, AgreesWithTheCpuForEveryMaskAndGroup) {
  for (const AttentionCase& how : {AttentionCase{"plain"},
                                   {"causal", 4, 9, 9, true},
                                   {"after a prompt", 2, 5, 12, true},
                                   {"one head, padded", 1, 9, 9, true, &padding},
                                   {"added", 4, 9, 9, false, &slopes},
                                   {"padded, after a prompt", 4, 5, 9, true, &padding}})
    EXPECT_TRUE(agrees_with_cpu(ON_EACH(attention_and_gradients<float16>(how, device)), 0x1p-11, float16_bound))
        << how.name;
  const AttentionCase grouped{"grouped", 2, 9, 9, true};
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(attention_and_gradients<bfloat16>(grouped, device)), 0x1p-8, bfloat16_bound));
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(attention_and_gradients<float>(grouped, device)), 0x1p-8, bfloat16_bound));
}

gw::AnyTensor every_third() { return gw::arange<std::int64_t>(137) % 3 != 1; }

/// cuDNN's tiles have 128 keys.
TEST(FusedAttention, AgreesOverSeveralTiles) {
  for (const bool repeats : {false, true}) {
    gw::cuda::set_deterministic(repeats);
    const AttentionCase how =
        repeats ? AttentionCase{"whole", 2, 256, 256, true} : AttentionCase{"ragged", 4, 137, 137, false, &every_third};
    EXPECT_TRUE(agrees_with_cpu(ON_EACH(attention_and_gradients<float16>(how, device)), 0x1p-11, float16_bound))
        << how.name;
  }
}

TEST(FusedAttention, AveragesTheValuesWhereAMaskSwampsARow) {
  const auto attend = [](Device device) {
    const gw::Autocast<float16> autocast(device.is_cuda());
    const auto heads = [&](std::int64_t count) { return coarse({2, count, 9, 24}, device).requires_grad_(); };
    const std::vector<Floats> x{heads(4), heads(2), heads(2)};
    const Floats mask = gw::zeros({9, 9}, device);
    mask[0].fill_(-1e9);
    mask[1].fill_(std::numeric_limits<float>::lowest());
    mask[0][3].fill_(-std::numeric_limits<float>::infinity());
    const auto spelled_out = [&] {
      const Floats scores = gw::matmul(x[0], gw::repeat_interleave(x[1], 2, 1).transpose(2, 3)) / std::sqrt(24.0);
      return gw::matmul(gw::softmax(scores + mask, -1), gw::repeat_interleave(x[2], 2, 1));
    };
    const Floats output =
        device.is_cpu() ? spelled_out()
                        : gw::scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = mask, .enable_gqa = true});
    output.backward(coarse(output.shape(), device));
    return joined({output, x[0].grad(), x[1].grad(), x[2].grad()});
  };
  EXPECT_TRUE(agrees_with_cpu(attend, 0x1p-11, float16_bound));
}

TEST(FusedAttention, HasASecondDerivative) {
  const auto curvature = [](Device device) {
    const gw::Autocast<float16> autocast(device.is_cuda());
    const Floats x = (coarse({1, 2, 6, 8}, device) / 2).requires_grad_();
    const Floats slope = gw::grad(gw::scaled_dot_product_attention(x, x, x).sum(), x, {.create_graph = true});
    return gw::grad(slope.square().sum(), x);
  };
  EXPECT_TRUE(agrees_with_cpu(curvature, 0, 1e-4));
}

/// Small integers, so that no type rounds the products, and their float sums are exact.
TEST(HalfProducts, OfARaggedVocabularyAreExact) {
  const auto layer = [](Device device) {
    const auto draw = [&](const Shape& shape) { return gw::randint<float>(-2, 3, shape).to(device).requires_grad_(); };
    const std::vector<Floats> inputs{draw({515, 128}), draw({1029, 128}), draw({1029})};
    const gw::Autocast autocast;
    const Floats output = gw::linear(inputs[0], inputs[1], inputs[2]);
    output.backward(draw(output.shape()).detach());
    return joined({output, inputs[0].grad(), inputs[1].grad(), inputs[2].grad()});
  };
  EXPECT_TRUE(agrees_with_cpu(layer));
}

TEST(WeightCopies, FollowEveryChangeToTheWeight) {
  nn::Linear<> layer(16, 16, {.bias = false, .device = test_device()});
  gw::optim::SGD optimizer(layer.parameters(), {.lr = 1});
  const auto sum = [&](const Floats& x) { return layer(x).sum(); };
  const auto listed = gw::compile(sum);
  const auto fixed = gw::compile(sum, {.assume_static = true});
  const Floats x = gw::ones({16, 16}, test_device());
  const gw::Autocast autocast;
  const auto expect_all = [&](double weight) {
    const gw::NoGrad no_grad;
    for (int call = 0; call < 3; ++call)
      EXPECT_HOLDS(gw::stack({fixed(x), listed(x), sum(x)}), std::vector(3, 4096 * weight));
  };
  layer.weight.detach().fill_(1);
  expect_all(1);
  layer.weight.detach().t()[gw::arange<std::int64_t>(16, test_device())] = 2;
  expect_all(2);
  sum(x).backward();
  optimizer.step();
  expect_all(-14);
}

TEST(WeightCopies, FollowAResultWhoseMemoryIsReused) {
  const auto doubled = gw::compile([](const Floats& w) { return w * 2; }, {.assume_static = true});
  const Floats x = gw::ones({1, 8}, test_device());
  const gw::Autocast autocast;
  for (int call = 0; call < 8; ++call)
    EXPECT_HOLDS(gw::linear(x, doubled(gw::full<float>({2, 8}, call, test_device()))).sum(), {32.0 * call});
}

TEST(HalfActivations, SpareAModelInAHalfTypeItsFloatCopies) {
  const auto images = gw::cast<bfloat16>(coarse({2, 8, 4, 4}, test_device()));
  const auto eager = [](const Tensor<bfloat16>& x) { return gw::layer_norm(gw::max_pool2d(x, 2), {2, 2}); };
  const auto compiled = gw::compile(eager);
  EXPECT_EQ(values_of(compiled(images)), values_of(eager(images)));
  EXPECT_EQ(compiled.explain().find("-> float32"), std::string::npos) << compiled.explain();
}

TEST(HalfActivations, SumAGradientFromManyUsesInFloat) {
  const Floats weight = gw::eye(16, test_device());
  const auto gradient = gw::compile([&](const Floats& given) {
    const gw::Autocast autocast;
    const Floats x = given.detach().requires_grad_();
    const Floats shared = x * 2;
    Floats total = gw::linear(shared, weight).sum();
    for (int use = 1; use < 301; ++use) total = total + gw::linear(shared, weight).sum();
    return gw::grad(total, x);
  });
  EXPECT_HOLDS(gradient(gw::ones({16, 16}, test_device())), std::vector(256, 602.0), 0);
}

TEST(HalfActivations, LeaveInFloatWhatNoProductMade) {
  const Floats weight = gw::eye(16, test_device());
  const auto fine = gw::compile([&](const Floats& x) {
    const gw::Autocast autocast;
    const Floats kept = x * 3;
    return gw::sigmoid(gw::linear(kept, weight) * 8) + gw::linear(kept, weight) + kept;
  });
  const Floats x = gw::full({16, 16}, 1 + 0x1p-12, test_device());
  for (int call = 0; call < 3; ++call) EXPECT_HOLDS(fine(x), std::vector(256, 7 + 3 * 0x1p-12), 0);
}

/// The CPU trains in float, and the GPU under an Autocast.
template <class Loss>
Floats fifty_losses(nn::Module& model, Device device, bool compiles, const Loss& loss_of) {
  model.to(device);
  gw::optim::AdamW optimizer(model.parameters(), {.lr = 2e-3});
  const auto step = [&] {
    const gw::Autocast autocast(device.is_cuda());
    optimizer.zero_grad();
    const Floats loss = loss_of();
    loss.backward();
    optimizer.step();
    return loss.detach();
  };
  const auto compiled = gw::compile(step);
  std::vector<Floats> losses(50);
  for (Floats& loss : losses) loss = compiles && device.is_cuda() ? compiled() : step();
  EXPECT_LT(losses.back().item(), 0.6 * losses.front().item());
  if (compiles && device.is_cuda()) {
    EXPECT_TRUE(has_replayed(compiled.explain()));
    EXPECT_NE(compiled.explain().find("-> bfloat16"), std::string::npos);
  }
  return gw::stack(losses);
}

TEST(HalfTraining, FiftyStepsOfAGptFollowTheCpu) {
  for (const bool compiles : {false, true}) {
    const auto losses_on = [&](Device device) {
      gw::gpt2::Model model({.vocab_size = 37,
                             .n_positions = 8,
                             .n_embd = 32,
                             .n_layer = 2,
                             .n_head = 2,
                             .resid_pdrop = 0,
                             .embd_pdrop = 0,
                             .attn_pdrop = 0});
      const auto tokens = gw::randint(37, {2, 9}).to(device);
      return fifty_losses(model, device, compiles, [&] { return model.loss(tokens); });
    };
    EXPECT_TRUE(agrees_with_cpu(losses_on, 0.01)) << compiles;
  }
}

struct SmallResNet : nn::Module {
  nn::Conv2d<> stem{3, 8, 3, {.padding = 1}};
  nn::Conv2d<> first{8, 8, 3, {.padding = 1, .bias = false}};
  nn::Conv2d<> second{8, 8, 1, {.bias = false}};
  nn::BatchNorm2d<> first_norm{8};
  nn::BatchNorm2d<> second_norm{8};
  nn::Linear<> head{32, 5};

  Floats forward(const Floats& images) const {
    const Floats x = gw::max_pool2d(gw::relu(stem(images)), 2);
    const Floats y = gw::relu(x + second_norm(second(gw::relu(first_norm(first(x))))));
    return head(gw::avg_pool2d(y, 2).flatten(1));
  }
  void members(nn::Members& list) override {
    list.module("stem", stem);
    list.module("first", first);
    list.module("second", second);
    list.module("first_norm", first_norm);
    list.module("second_norm", second_norm);
    list.module("head", head);
  }
};

TEST(HalfTraining, FiftyStepsOfAResNetFollowTheCpu) {
  for (const bool compiles : {false, true}) {
    const auto losses_on = [&](Device device) {
      SmallResNet model;
      const Floats images = gw::randn({10, 3, 8, 8}).to(device);
      const auto labels = gw::randint(5, {10}).to(device);
      return fifty_losses(model, device, compiles, [&] { return gw::cross_entropy(model.forward(images), labels); });
    };
    EXPECT_TRUE(agrees_with_cpu(losses_on, 0, 0.02)) << compiles;
  }
}

/// Sizes for the wide loads and for the narrow ones, for one block and for many, and rows longer than registers hold.
TEST(Norms, OfEverySweepAgreeWithTheCpu) {
  const auto with_gradients = [](const Shape& shape, std::int64_t features, Device device, const auto& norm) {
    const std::vector<Floats> inputs{(gw::randn(shape) + 3).to(device).requires_grad_(),
                                     gw::randn({features}).to(device).requires_grad_(),
                                     gw::randn({features}).to(device).requires_grad_()};
    const Floats output = norm(inputs[0], inputs[1], inputs[2]);
    output.backward(gw::randn(shape).to(device) / 8);
    return joined({output, inputs[0].grad(), inputs[1].grad(), inputs[2].grad()});
  };
  const auto rows = [](const Floats& x, const Floats& weight, const Floats& bias) {
    return gw::layer_norm(x, weight.shape(), weight, bias) + gw::rms_norm(x, weight.shape(), weight);
  };
  for (const Shape& shape : {Shape{700, 24}, Shape{33, 13}, Shape{2, 8200}})
    EXPECT_TRUE(agrees_with_cpu(ON_EACH(with_gradients(shape, shape[1], device, rows)), 1e-5, 2e-5)) << shape;
  const auto channels = [](const Floats& x, const Floats& weight, const Floats& bias) {
    return gw::batch_norm(x, Floats{}, Floats{}, weight, bias, {.training = true});
  };
  for (const Shape& shape : {Shape{5000, 16}, Shape{900, 5}, Shape{5, 2, 8000}, Shape{3, 3, 1001}})
    EXPECT_TRUE(agrees_with_cpu(ON_EACH(with_gradients(shape, shape[1], device, channels)), 1e-5, 2e-5)) << shape;
}

TEST(Decoding, SplitsKeysAndSelectsAsTheCpuDoes) {
  const auto attend = [](Device device) {
    return gw::scaled_dot_product_attention(coarse({2, 2, 24}, device), coarse({2, 300, 24}, device),
                                            coarse({2, 300, 70}, device), {.is_causal = true, .past_length = 298});
  };
  EXPECT_TRUE(agrees_with_cpu(attend, 1e-5, 1e-6));
  // Ties, and more runs than one round can merge.
  for (const std::int64_t count : {1, 500})
    EXPECT_TRUE(agrees_with_cpu(ON_EACH(gw::randint<float>(3000, {2, 9001}).to(device).topk(count).indices)));
}

}  // namespace
