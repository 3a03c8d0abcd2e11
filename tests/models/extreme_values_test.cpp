// Values that are very large, very small or not finite beside ordinary ones. The figures are PyTorch's.
#include "support/checks.hpp"

namespace extreme_values_test {
namespace {

TEST(ExtremeValues, StatisticsDoNotOverflowOnTheWay) {
  const auto x = leaf({3e19, -3e19, 1e19});
  EXPECT_HOLDS(x.std(), {3.0550505e19});
  EXPECT_HOLDS(gw::grad(x.std(), x), {0.4364, -0.5455, 0.1091}, 2e-4);
  EXPECT_HOLDS(leaf({3e-25, -3e-25, 1e-25}).detach().std(), {3.0550505e-25});
  EXPECT_HOLDS(leaf({1.5e19, -1.5e19}).repeat(4).var(), {2.5714286e38});
  EXPECT_HOLDS(leaf({1e30, 1e-30, 1e30, 1e-30}).prod(), {1});
  EXPECT_HOLDS(leaf({1, 2, 3}).var(0, {.correction = 0, .keepdim = true})[0], {2.0 / 3});
  EXPECT_HOLDS(leaf({{3, 4}}).norm(1, {.p = 1, .keepdim = true})[0][0], {7});
  EXPECT_HOLDS(leaf({{3, 4}}).norm({1}), {5});
  if (!test_device().is_cpu()) return;
  const auto huge = gw::tensor({3e38, -3e38, 3e38, -3e38});
  EXPECT_HOLDS(huge.sum(), {0});
  EXPECT_HOLDS(gw::stack({huge, huge.abs(), huge * 0 + 1}).mean(1), {0, inf, 1});
}

TEST(ExtremeValues, ANumberThatDoesNotFitIsAnError) {
  EXPECT_FAILS("a whole number that does not fit in float32: use arange<std::int64_t>",
               gw::arange(1700000000, 1700000003));
  EXPECT_FAILS("does not fit in float32", gw::arange(-16777218, 0));
  EXPECT_FAILS("does not fit in bfloat16", gw::arange<gw::bfloat16>(258));
  EXPECT_EQ(gw::arange(0.F, 1.F, 0.01F).numel(), 100);
  EXPECT_EQ(gw::arange(0.F, 0.3F, 0.1F).numel(), 3);
  EXPECT_HOLDS(gw::arange(16777214, 16777221, 2), {16777214, 16777216, 16777218, 16777220}, 0);
  EXPECT_FAILS("the whole number 16777217 does not fit in float32", gw::tensor({1, 16777217}));
  EXPECT_FAILS("as in full<std::int64_t>", gw::full({1}, 16777217));
  EXPECT_HOLDS(gw::tensor<float>({16777217}) + gw::full<float>({1}, 16777217), {33554432}, 0);

  const auto halves = gw::zeros<gw::float16>({2}, test_device());
  EXPECT_FAILS("full: 1e+39 does not fit in float32", gw::full({1}, 1e39));
  EXPECT_FAILS("does not fit in float16", halves.fill_(1e5));
  EXPECT_FAILS("does not fit in float16", halves.masked_fill(halves == 0, -1e9));
  EXPECT_HOLDS(halves.masked_fill_(halves == 0, -inf), {-inf, -inf});
}

/// The largest error of `actual`, where `exact` is no larger than `limit`.
double worst_error(const Tensor<float>& actual, const Tensor<double>& exact, double limit) {
  return gw::where(exact.abs() <= limit, (actual.cast<double>() - exact).abs(), 0).amax().item();
}

TEST(ExtremeValues, AnOutlierSpoilsNoOtherWindowOfAConvolution) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "cuDNN is never given to Winograd's method";
  const auto mean = gw::full({16, 16, 3, 3}, 1.0 / 144);
  const auto shift = gw::zeros({16, 16, 3, 3});
  shift.select(3, 0).select(2, 1).fill_(1.0 / 16);
  for (const double outlier : {1e4, 1e6, 1e9, 1e20}) {
    for (const Tensor<float>& weight : {mean, shift}) {
      // Each place in a tile of inputs, in the second image.
      for (std::int64_t place = 0; place < 16; ++place) {
        const auto x = gw::ones({3, 16, 32, 32});
        x[1][5][8 + place / 4][8 + place % 4].fill_(outlier);
        const auto exact = gw::conv2d(x.cast<double>(), weight.cast<double>());
        ASSERT_LT(worst_error(gw::conv2d(x, weight), exact, 1.5), 1e-3) << outlier << " at " << place;
      }
    }
  }
  // One channel's bias must not hide it.
  const auto x = gw::ones({1, 16, 32, 32});
  const auto bias = gw::zeros({16});
  x[0][5][9][9].fill_(1e9);
  bias[0].fill_(1e9);
  const auto exact = gw::conv2d(x.cast<double>(), mean.cast<double>(), bias.cast<double>());
  EXPECT_LT(worst_error(gw::conv2d(x, mean, bias), exact, 1.5), 1e-3);
}

TEST(ExtremeValues, ALargeChannelHidesNoOutlierInAConvolution) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "cuDNN is never given to Winograd's method";
  const auto weight = gw::full({16, 16, 3, 3}, 1.0 / 135);
  weight.select(1, 0).zero_();
  weight[0][0].fill_(1);  // only the first output sees the first input, which is huge everywhere
  for (const double outlier : {1e5, 1e7, 1e9}) {
    // Each place in a whole tile, and in the last one, which is cut short.
    for (const std::int64_t corner : {8, 29}) {
      for (std::int64_t place = 0; place < 16; ++place) {
        const auto x = gw::ones({2, 16, 33, 33});
        x.select(1, 0).fill_(1e9);
        x[1][5][corner + place / 4][corner + place % 4].fill_(outlier);
        const auto exact = gw::conv2d(x.cast<double>(), weight.cast<double>());
        ASSERT_LT(worst_error(gw::conv2d(x, weight), exact, 1.5), 1e-3) << outlier << " at " << corner << place;
      }
    }
  }
}

TEST(ExtremeValues, AMaskedOutlierSpoilsNoGradientOfAConvolution) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "cuDNN is never given to Winograd's method";
  for (const bool is_in_input : {true, false}) {
    const auto x = gw::rand({1, 16, 32, 32});
    const auto seed = gw::rand({1, 16, 32, 32});
    const auto weight = gw::rand({16, 16, 3, 3}) / 144;
    if (is_in_input) {
      x[0][3][9][10].fill_(1e12);
      seed.slice(2, 8, 11).slice(3, 9, 12).zero_();
    } else {
      seed[0][3][0][0].fill_(1e12);
    }
    const auto gradients = [&]<class T>(std::type_identity<T>) {
      const auto input = x.cast<T>().detach().requires_grad_();
      const auto filter = weight.cast<T>().detach().requires_grad_();
      return gw::grad(gw::conv2d(input, filter, {}, {.padding = 1}), {input, filter},
                      {.grad_outputs = {seed.cast<T>()}});
    };
    const auto exact = gradients(std::type_identity<double>{});
    const auto actual = gradients(std::type_identity<float>{});
    EXPECT_LT(worst_error(actual[0], exact[0], 1), 1e-4);
    EXPECT_LT(worst_error(actual[1], exact[1], 1000), 1e-2);
  }
}

TEST(ExtremeValues, AnOutlierSpoilsNoOtherWindowAlongALine) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "cuDNN is never given to Winograd's method";
  for (const bool has_large_channel : {false, true}) {
    const auto weight = gw::full({64, 64, 3}, 1.0 / 189);
    weight.select(1, 0).zero_();
    weight[0][0].fill_(1);
    for (const std::int64_t place : {100, 101, 102, 103, 104, 105, 106, 107, 597, 598, 599, 600, 601, 602}) {
      const auto x = gw::ones({2, 603, 64}).transpose(1, 2);
      x.select(1, 0).fill_(has_large_channel ? 1e9 : 1);
      x[1][5][place].fill_(1e7);
      const auto exact = gw::conv1d(x.cast<double>(), weight.cast<double>(), {}, {.dilation = 2});
      ASSERT_LT(worst_error(gw::conv1d(x, weight, {}, {.dilation = 2}), exact, 1.5), 1e-3) << place;
    }
  }
  const auto x = gw::rand({2, 600, 64}).transpose(1, 2);
  const auto seed = gw::rand({2, 600, 64}).transpose(1, 2);
  x[0][3][10].fill_(1e12);
  seed.slice(2, 9, 12).zero_();
  const auto gradient = [&]<class T>(std::type_identity<T>) {
    const auto filter = gw::zeros<T>({64, 64, 3}).requires_grad_();
    return gw::grad(gw::conv1d(x.cast<T>(), filter, {}, {.padding = 1}), filter, {.grad_outputs = {seed.cast<T>()}});
  };
  EXPECT_LT(worst_error(gradient(std::type_identity<float>{}), gradient(std::type_identity<double>{}), 1000), 1e-2);
}

TEST(ExtremeValues, ResizeSpreadsANaNOnlyOverItsFilter) {
  const auto image = gw::ones({1, 64, 64}, test_device());
  image[0][10][10].fill_(not_a_number);
  EXPECT_EQ(gw::data::Resize({32, 32})(image).isnan().sum().item(), 4);
  EXPECT_EQ(gw::data::Resize({32, 32}, {.interpolation = "bicubic"})(image).isnan().sum().item(), 16);
  const auto squares = gw::arange(20, test_device()).square().reshape({4, 5});
  EXPECT_HOLDS(gw::data::Resize({3, 2})(squares), {12.227273, 26.227272, 79.227272, 117.227264, 216.22731, 278.227264},
               1e-5);
}

}  // namespace
}  // namespace extreme_values_test
