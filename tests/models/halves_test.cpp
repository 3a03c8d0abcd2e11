// What the op table leaves out: float16, exact products, autocast and loss scaling.
#include "support/model_runs.hpp"

namespace {

using gw::bfloat16;
using gw::float16;

template <class H>
Tensor<double> rounded(const Tensor<float>& x) {
  return gw::cast<double>(gw::cast<H>(x));
}

/// Products of rounded operands are exact in float, so only the order of the sum and the last rounding are left.
template <class H>
void check_products(double rounding) {
  const Threads threads(3);
  for (const Shape& sizes :
       std::vector<Shape>{{1, 1, 1}, {1, 301, 67}, {5, 64, 9}, {17, 33, 1}, {23, 601, 70}, {40, 7, 1700}, {3, 0, 2}}) {
    for (int transposed = 0; transposed < 4; ++transposed) {
      SCOPED_TRACE(to_string(sizes) + " " + std::to_string(transposed));
      const auto operand = [&](std::int64_t rows, std::int64_t columns, int bit) {
        return (transposed & bit) != 0 ? patterned<float>({columns, rows}, bit).transpose(0, 1)
                                       : patterned<float>({rows, columns}, bit);
      };
      const Tensor<float> a = operand(sizes[0], sizes[1], 1);
      const Tensor<float> w = operand(sizes[2], sizes[1], 2);
      const Tensor<float> bias = gw::cast<float>(gw::cast<H>(patterned<float>({sizes[2]})));
      const Tensor<float> b = transposed % 3 == 0 ? bias : Tensor<float>{};
      const auto expected =
          values_of(gw::linear(rounded<H>(a), rounded<H>(w), b.defined() ? rounded<H>(b) : Tensor<double>{}));
      const double sums = 5e-7 * static_cast<double>(sizes[1]);
      EXPECT_TRUE(
          all_close(values_of(gw::linear(gw::cast<H>(a), gw::cast<H>(w), b.defined() ? gw::cast<H>(b) : Tensor<H>{})),
                    expected, rounding, sums));
      const gw::Autocast<H> autocast;
      EXPECT_TRUE(all_close(values_of(gw::linear(a, w, b)), expected, 0, sums));
    }
  }
}

TEST(Halves, ProductsRoundTheirOperandsAndSumInFloat) {
  check_products<bfloat16>(0x1p-8);
  check_products<float16>(0x1p-11);
}

TEST(Halves, SumsPassWhereTheTypeWouldStall) {
  const auto ones = gw::ones<bfloat16>({4096}, test_device());
  EXPECT_HOLDS(ones.sum(), {4096}, 0);
  EXPECT_HOLDS(gw::cumsum(ones, 0)[4095], {4096}, 0);
  EXPECT_HOLDS(gw::full<float16>({1000}, 100, test_device()).mean(), {100}, 0);
  const auto row = gw::ones<bfloat16>({1, 1}, test_device()).requires_grad_();
  gw::embedding(gw::zeros<std::int64_t>({1024}, test_device()), row).sum().backward();
  EXPECT_HOLDS(row.grad(), {1024}, 0);
}

TEST(Halves, ARecurrentLayerSumsItsStepsInFloat) {
  const nn::GRU<bfloat16> half(2, 3, {.device = test_device()});
  nn::GRU<> wide(2, 3, {.device = test_device()});
  wide.load_state_dict(half.state_dict());
  const auto input = gw::ones({test_device().is_cpu() ? 1000 : 40, 2}, test_device());
  half(gw::cast<bfloat16>(input)).first.sum().backward();
  wide(input).first.sum().backward();
  EXPECT_TRUE(all_close(values_of(half.cells[0].bias_hh.grad()), values_of(wide.cells[0].bias_hh.grad()), 0x1p-8, 0));
}

TEST(Halves, ClampRoundsItsBounds) {
  const auto x = gw::full<bfloat16>({1}, 0.1, test_device()).requires_grad_();
  gw::clamp(x, 0, 0.1).sum().backward();
  EXPECT_HOLDS(x.grad(), {1}, 0);
}

TEST(Halves, Float16RoundsEachResultOnce) {
  const Tensor<float16> x = gw::cast<float16>(patterned<float>({2, 3, 5, 37})).requires_grad_();
  const Tensor<float> wide = gw::cast<float>(x.detach()).requires_grad_();
  const auto check = [](const Tensor<float16>& half, const Tensor<float>& exact) {
    return all_close(values_of(half), values_of(exact), 0x1p-11, 1e-5);
  };
  EXPECT_TRUE(check(x * 1e-3, wide * 1e-3));
  EXPECT_TRUE(check(gw::where(x > 1, x, 0.1), gw::where(wide > 1, wide, 0.1)));
  EXPECT_TRUE(check(gw::softmax(x, 1), gw::softmax(wide, 1)));
  EXPECT_TRUE(
      check(gw::conv2d(x, x.slice(2, 0, 2).slice(3, 0, 3)), gw::conv2d(wide, wide.slice(2, 0, 2).slice(3, 0, 3))));
  gw::gelu(x).sum().backward();
  gw::gelu(wide).sum().backward();
  EXPECT_TRUE(check(x.grad(), wide.grad()));
  EXPECT_HOLDS(gw::tensor<float16>({60000, -60000, 0x1p-24}, test_device()) * 2, {inf, -inf, 0x1p-23}, 0);
  EXPECT_LT(gw::rand<bfloat16>({20000}, test_device()).max().item(), 1);
}

TEST(Halves, ParametersTrainWithFloatState) {
  const auto weight = gw::tensor<bfloat16>({1, -2}, test_device()).requires_grad_();
  gw::optim::SGD optimizer({weight}, {.lr = 0.25, .momentum = 0.5});
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    (weight * 4).sum().backward();
    gw::optim::clip_grad_value_({weight}, 1);
    optimizer.step();
  }
  EXPECT_HOLDS(weight, {0.375, -2.625}, 0);
}

/// Each step is an eighth of the type's spacing, so alone it would be rounded away.
TEST(Halves, SmallStepsAddUpInMasterWeights) {
  for (const int mode : {0, 1, 2}) {
    const auto w = gw::full<bfloat16>({2}, 1.5, test_device()).requires_grad_();
    gw::optim::SGD optimizer({w}, {.lr = 0x1p-10});
    const auto step = [&] {
      optimizer.zero_grad();
      w.sum().backward();
      optimizer.step();
    };
    const auto compiled = gw::compile(step, {.assume_static = mode == 2});
    const auto take = [&](int steps) {
      for (int i = 0; i < steps; ++i) mode == 0 ? step() : compiled();
    };
    take(19);
    EXPECT_HOLDS(w, {1.5 - 0x1p-6, 1.5 - 0x1p-6}, 0);
    w.detach()[0].fill_(1.25);
    optimizer.load_state_dict(optimizer.state_dict());
    take(2);
    EXPECT_HOLDS(w, {1.25, 1.5 - 3 * 0x1p-7}, 0);
    EXPECT_HOLDS(optimizer.state_dict().get<float>("state.0.master"), {1.25 - 0x1p-9, 1.5 - 21 * 0x1p-10}, 0);
  }
}

/// A constant gradient teaches no curvature, so each step is the learning rate: an eighth of the type's spacing.
TEST(Halves, SmallStepsOfLbfgsAddUpToo) {
  const auto w = gw::full<bfloat16>({1}, 1.5, test_device()).requires_grad_();
  gw::optim::LBFGS optimizer({w}, {.lr = 0x1p-10, .max_iter = 1});
  for (int i = 0; i < 16; ++i) {
    optimizer.step([&] {
      optimizer.zero_grad();
      const auto loss = gw::cast<float>(w).sum();
      loss.backward();
      return loss;
    });
    if (i == 2) optimizer.load_state_dict(optimizer.state_dict());
  }
  EXPECT_HOLDS(w, {1.5 - 0x1p-6}, 0);
}

TEST(Halves, AComposedOptimizerFollowsItsFloatRun) {
  const auto train = []<class T>(T /*type*/) {
    const auto w = gw::full<T>({3, 2}, 1.5, test_device()).requires_grad_();
    gw::optim::Adafactor optimizer({w}, {.lr = 1e-3});
    for (int i = 0; i < 20; ++i) {
      w.set_grad(gw::ones_like(w));
      optimizer.step();
    }
    return values_of(gw::cast<bfloat16>(w));
  };
  EXPECT_EQ(train(bfloat16{}), train(float{}));
  EXPECT_LT(train(bfloat16{})[0], 1.5);
}

TEST(Autocast, AWeightThatWasUsedWithoutGradientsStillGetsOne) {
  const nn::Linear<> layer(2, 1, {.device = test_device()});
  const auto x = gw::tensor({1, 2.001}, test_device());
  Tensor<float> output;
  {
    const gw::Autocast autocast;
    {
      const gw::NoGrad no_grad;
      (void)layer(x);
    }
    output = layer(x);
  }
  EXPECT_FALSE(gw::is_autocast_enabled());
  output.sum().backward();
  EXPECT_HOLDS(layer.weight.grad(), {1, 2}, 0);
}

TEST(Autocast, GetsAPlanOfItsOwn) {
  const auto x = gw::tensor({{1.001}}, test_device());
  const auto square = gw::compile([](const Tensor<float>& y) { return gw::matmul(y, y); });
  for (int call = 0; call < 3; ++call) {
    EXPECT_HOLDS(square(x), {1.002001});
    const gw::Autocast autocast;
    EXPECT_HOLDS(square(x), {1}, 0);
  }
}

TEST(Autocast, ConvolutionsStayCloseWithTheirGradients) {
  const std::vector inputs{patterned<float>({2, 8, 6, 5}, 0).requires_grad_(),
                           patterned<float>({8, 8, 3, 3}, 1).requires_grad_()};
  const auto run = [&](bool enabled) {
    const gw::Autocast autocast(enabled);
    const Tensor<float> output = gw::conv2d(inputs[0], inputs[1]);
    const auto gradients = gw::grad(output, inputs, {.grad_outputs = {patterned<float>(output.shape())}});
    return gw::cat({output.flatten(), gradients[0].flatten(), gradients[1].flatten()});
  };
  const Tensor<float> exact = run(false);
  EXPECT_TRUE(all_close(values_of(run(true)), values_of(exact), 0, 0x1p-6 * exact.abs().max().item()));
  EXPECT_EQ(gw::equal(run(true), exact), test_device().is_cpu());
}

TEST(GradScaler, RefusesGradientsThatWereNotScaled) {
  const auto weight = leaf({1});
  gw::optim::SGD optimizer({weight}, {.lr = 0.25});
  gw::amp::GradScaler scaler({.device = test_device()});
  for (const double expected : {0.75, 0.5}) {
    const auto loss = weight.sum();
    const auto scaled = scaler.scale(loss);
    loss.backward();
    EXPECT_FAILS("call scaler.scale(loss).backward()", scaler.step(optimizer));
    optimizer.zero_grad();
    scaled.backward();
    scaler.step(optimizer);
    scaler.update();
    EXPECT_HOLDS(weight, {expected});
  }
}

TEST(AveragedModel, RefusesToAverageInAHalfType) {
  EXPECT_FAILS("round away in bfloat16", gw::optim::AveragedModel(nn::Linear<gw::bfloat16>(1, 1)));
}

TEST(GradScaler, RefusesAnUpdateAfterAStepThatWentPastIt) {
  const auto weight = leaf({1});
  gw::amp::GradScaler scaler({.device = test_device()});
  scaler.scale(weight.sum()).backward();
  EXPECT_FAILS("call scaler.step(optimizer)", scaler.update());
}

TEST(GradScaler, FollowsPyTorchEagerAndCompiled) {
  const fixtures::Case& expected = fixtures::case_in("models.txt", "scaler");
  for (const auto& [compiles, is_static] : {std::pair(false, false), std::pair(true, false), std::pair(true, true)}) {
    const Tensor<float> weight = patterned<float>({3}, 0).requires_grad_();
    gw::optim::Adam optimizer({weight}, {.lr = 0.1});
    gw::amp::GradScaler scaler({.device = test_device(), .init_scale = 1024, .growth_interval = 2});
    const auto step = [&](const Tensor<float>& factor) {
      optimizer.zero_grad();
      scaler.scale((weight * weight * factor).sum()).backward();
      scaler.step(optimizer);
      scaler.update();
    };
    const auto fast = gw::compile(step, {.assume_static = is_static});
    std::vector<float> scales;
    for (const double factor : {1.0, inf, 2.0, 3.0, not_a_number, 1e36, 1.0, 1.0}) {
      compiles ? fast(gw::full({}, factor, test_device())) : step(gw::full({}, factor, test_device()));
      scales.push_back(static_cast<float>(scaler.get_scale()));
    }
    EXPECT_TRUE(agrees(weight, expected.at("weight")));
    EXPECT_TRUE(agrees(gw::tensor(scales), expected.at("scales")));
    EXPECT_TRUE(!is_static || has_replayed(fast.explain()));

    gw::amp::GradScaler resumed({.device = test_device()});
    resumed.load_state_dict(scaler.state_dict());
    EXPECT_EQ(resumed.get_scale(), scales.back());
    resumed.unscale_(optimizer);
    EXPECT_FAILS("already called", resumed.unscale_(optimizer));
    resumed.step(optimizer);
    EXPECT_FAILS("call update()", resumed.step(optimizer));
    EXPECT_FAILS("call update()", resumed.unscale_(optimizer));
  }
}

}  // namespace
