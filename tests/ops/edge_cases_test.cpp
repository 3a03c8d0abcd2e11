// Ties, special values and bad input, for images, orderings and indexing. Figures are PyTorch's.
#include "support/checks.hpp"

namespace {

using Longs = Tensor<std::int64_t>;

Longs longs(const gw::detail::NestedValues<std::int64_t>& values) {
  return gw::tensor<std::int64_t>(values, test_device());
}
Tensor<float> counting(const Shape& shape) {
  return gw::arange(1, gw::empty(shape).numel() + 1, test_device()).reshape(shape);
}
Tensor<float> blank(const Shape& shape) { return gw::zeros(shape, test_device()); }

/// The gradient of the result's sum.
Tensor<float> slope(const Tensor<float>& x, const std::function<Tensor<float>(const Tensor<float>&)>& op) {
  const Tensor<float> input = x.detach().requires_grad_();
  return gw::grad(op(input).sum(), input);
}

#define SLOPE(at, ...) slope(at, [&](const Tensor<float>& x) { return __VA_ARGS__; })

TEST(Ties, ShareTheGradientOrGiveItToTheFirst) {
  EXPECT_HOLDS(SLOPE(leaf({3, 1, 3}), x.max()), {0.5, 0, 0.5});
  EXPECT_HOLDS(SLOPE(leaf({3, 1, 3}), x.max(0).values), {1, 0, 0});
  EXPECT_HOLDS(SLOPE(leaf({2, 2}), gw::maximum(x[0], x[1])), {0.5, 0.5});
  EXPECT_HOLDS(SLOPE(leaf({0, 1, 2}), x.clamp(0, 1)), {1, 1, 0});
  const auto image = leaf({{{-1, -1}, {-3, -4}}});
  EXPECT_HOLDS(gw::max_pool2d(image, 3, {.stride = 1, .padding = 1}), {-1, -1, -1, -1});
  EXPECT_HOLDS(SLOPE(image, gw::max_pool2d(x, 3, {.stride = 1, .padding = 1})), {4, 0, 0, 0});
  EXPECT_HOLDS(SLOPE(blank({1, 2, 2, 2}).permute({0, 3, 1, 2}), gw::max_pool2d(x, 2)), {1, 0, 0, 0, 1, 0, 0, 0});
}

TEST(Zeros, HaveFiniteGradients) {
  EXPECT_HOLDS(SLOPE(leaf({2, 0, 5}), x.prod()), {0, 10, 0});
  EXPECT_HOLDS(SLOPE(leaf({0, 0, 5}), x.prod()), {0, 0, 0});
  EXPECT_HOLDS(SLOPE(leaf({0, 0}), x.pow(leaf({0, 2}))), {0, 0});
  EXPECT_HOLDS(SLOPE(leaf({0, 2}), blank({2}).pow(x)), {0, 0});
  EXPECT_HOLDS(SLOPE(leaf({0, 0}), x.norm()), {0, 0});
  EXPECT_HOLDS(gw::kl_div(leaf({-1, -2}), leaf({0, 1}), {.reduction = "none"}), {0, 2});
  for (const float value : {2.0F, 0.1F}) {
    EXPECT_HOLDS(leaf({value, value, value}).std(), {0});
    EXPECT_HOLDS(SLOPE(leaf({value, value, value}), x.std()), {0, 0, 0});
  }
  EXPECT_HOLDS(leaf({5}).var(), {not_a_number});
}

TEST(SpecialValues, NaNComesThroughBoundsAndOrders) {
  for (const int place : {0, 17, 36}) {
    const auto x = gw::ones({37}, test_device());
    x[place].fill_(not_a_number);
    for (const auto& result : {x.clamp(0, 2), gw::maximum(x, 0), gw::maximum(blank({37}), x), gw::minimum(x + 1, x)})
      EXPECT_HOLDS(result, values_of(x));
    EXPECT_HOLDS(gw::stack({x.max(), x.min(), x.sort().values[-1]}), {not_a_number, not_a_number, not_a_number});
    EXPECT_EQ(x.topk(1).indices.item(), place);
    EXPECT_EQ(SLOPE(x, x.max())[place].item(), 1);
    for (const auto& image : {x.reshape({1, 1, 37}), x.reshape({1, 37, 1}).repeat({1, 1, 2}).permute({2, 0, 1})}) {
      EXPECT_HOLDS(gw::max_pool2d(image, {1, 37})[0], {not_a_number});
    }
  }
  EXPECT_HOLDS(leaf({{-inf, -inf}, {inf, 0}}).logsumexp(1), {-inf, inf});
  EXPECT_HOLDS(leaf({-1, inf, -2}).log1p(), {-inf, inf, not_a_number});
  EXPECT_HOLDS(leaf({-inf, inf, 88.5, not_a_number}).expm1(), {-1, inf, 2.723088e38, not_a_number});
  EXPECT_HOLDS(leaf({-inf, 30, not_a_number}).erf(), {-1, 1, not_a_number});
  EXPECT_HOLDS(leaf({0.5, 1.5, -2.5, 8388609, inf}).round(), {0, 2, -2, 8388609, inf}, 0);
  EXPECT_TRUE(gw::allclose(leaf({inf, 1}), leaf({inf, 1.000001})));
  EXPECT_FALSE(gw::allclose(leaf({1}), leaf({inf})));
}

TEST(Integers, KeepTheirTypeAndTheirDigits) {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  EXPECT_EQ(longs({large, -3, large - 1}).sort().values.to_vector(), (std::vector{std::int64_t{-3}, large - 1, large}));
  EXPECT_EQ(longs({large, 2}).cumsum(0)[1].item(), large + 2);
  EXPECT_HOLDS(longs({2, 3, -1, 1}).pow(longs({3, -1, -3, -2})), {8, 0, -1, 1});
  EXPECT_HOLDS(longs({-5, 0, 7}).clamp(-0.5, 2), {-0.5, 0, 2});
  EXPECT_HOLDS(gw::cast<std::uint8_t>(longs({5, 200})).clamp(-1, 300), {5, 200});
  EXPECT_HOLDS(longs({-5, 0, 7}).sign(), {-1, 0, 1});
  EXPECT_HOLDS(gw::cast<std::int16_t>(longs({300, 300})).prod(), {90000});
  EXPECT_HOLDS((longs({1, 0, 1}) > 0).cumsum(0), {1, 1, 2});
  EXPECT_HOLDS(gw::cat({blank({0, 3}).prod(0), gw::cast<float>(blank({0, 1}).all(0))}), {1, 1, 1, 1});
}

TEST(Indexing, RepeatedIndicesAddUpAndOnlyTheLastWriteCounts) {
  EXPECT_HOLDS(SLOPE(leaf({1, 2, 3}), x.index_select(0, longs({2, 0, 2, 2}))), {1, 0, 3});
  EXPECT_HOLDS(SLOPE(leaf({1, 2, 3}), blank({2}).scatter(0, longs({1, 0, 1}), x)), {0, 1, 1});
  const auto x = counting({2, 3});
  x.t().index_put_({longs({-1, 0})}, leaf({{7}, {8}}).detach());
  x.index_put_({longs({1, 0})}, x);
  EXPECT_HOLDS(x, {8, 5, 7, 8, 2, 7});
}

TEST(Indexing, ABadIndexIsNamedAndChangesNothing) {
  const auto x = counting({2, 3});
  // A GPU reports it at the next read.
  EXPECT_FAILS("gather: index 3 is out of range for dimension 1 of size 3", x.gather(1, longs({{3}})).cpu());
  EXPECT_FAILS("index_select: index -1 is out of range for dimension 0 of size 2",
               x.index_select(0, longs({-1})).cpu());
  EXPECT_FAILS("index: index -4 is out of range for dimension 1 of size 3", x.index({longs({0}), longs({-4})}).cpu());
  EXPECT_FAILS("embedding: index 2 is out of range", gw::embedding(longs({2}), x).cpu());
  EXPECT_FAILS("one_hot: label 4 is out of range for 4 classes", gw::one_hot(longs({4}), 4).cpu());
  EXPECT_FAILS("nll_loss: label 3 is out of range for 3 classes", gw::nll_loss(x, longs({0, 3})).cpu());
  EXPECT_FAILS("index_put_: index 2 is out of range", x.index_put_({longs({0, 2})}, 9).cpu());
  EXPECT_FAILS("index_put_: index 3 is out of range", x.index_put_({longs({0, 1}), longs({1, 3})}, 9).cpu());
  EXPECT_FAILS("scatter_add: index 5 is out of range", x.scatter_add_(1, longs({{0, 5}}), x).cpu());
  EXPECT_HOLDS(x, {1, 2, 3, 4, 5, 6});
}

TEST(Images, SmallCasesByHand) {
  const auto nine = counting({1, 3, 3});
  EXPECT_HOLDS(gw::max_pool2d(nine, 2, {.stride = 2, .padding = 1, .ceil_mode = true}), {1, 3, 7, 9});
  EXPECT_HOLDS(gw::avg_pool2d(nine, 2, {.stride = 2, .ceil_mode = true}), {3, 4.5, 7.5, 9});
  EXPECT_HOLDS(SLOPE(blank({4, 1, 1, 1}) + 1, gw::conv2d(counting({2, 2, 1, 2}), x, {}, {.groups = 2})),
               {14, 14, 22, 22});

  nn::BatchNorm1d norm(1, {.device = test_device()});
  EXPECT_HOLDS(norm(leaf({{1}, {3}})), {-0.999995, 0.999995});
  EXPECT_FAILS("more than one value per channel, but the input has shape [1, 1]", norm(counting({1, 1})));
  EXPECT_HOLDS(gw::cat({norm.running_mean, norm.running_var}), {0.2, 1.1});
  EXPECT_EQ(norm.num_batches_tracked.item(), 1);
}

TEST(Images, NormsKeepTheirDigitsFarFromZero) {
  const auto signs = gw::tensor({-1, 1}, test_device()).repeat({3000});
  for (const auto& x : {signs.reshape({1, 1, -1}), signs.reshape({-1, 1}).repeat({1, 3})}) {
    EXPECT_HOLDS(gw::batch_norm(x + 1e6, {}, {}, {}, {}, {.training = true, .eps = 0}), values_of(x));
  }
}

TEST(Images, ANaNSpoilsOnlyTheWindowsThatHoldIt) {
  const auto x = gw::ones({4, 32, 16, 16}, test_device());
  x[1][2][5][6].fill_(not_a_number);
  const auto weight = gw::ones({32, 32, 3, 3}, test_device()).requires_grad_();
  const auto y = gw::conv2d(x, weight, {}, {.padding = 1});
  EXPECT_EQ(y.isnan().sum().item(), 32 * 9);
  x[1][2][5][6].fill_(1);
  x[0][0][0][0].fill_(inf);
  EXPECT_EQ(gw::grad(gw::conv2d(x, weight).sum(), weight).isfinite().logical_not().sum().item(), 32);
}

TEST(Images, LargeResultsAreWrittenWhole) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "this is about stores that pass the CPU's caches";
  const auto x = gw::randn({1, 32, 64, 64});
  const auto weight = gw::randn({32, 32, 3, 3});
  const auto run = [&](const Tensor<float>& input) {
    return gw::batch_norm(gw::conv2d(input, weight, {}, {.padding = 1}), {}, {}, {}, {}, {.training = true});
  };
  EXPECT_LT((run(x.expand({33, -1, -1, -1})) - run(x)).abs().max().item(), 1e-5);
}

// One large channels-last image: threads share its average, and its short rows are joined for a gate.
TEST(Images, SqueezeAndExcite) {
  for (const std::int64_t channels : {16, 40, 120}) {
    const auto places = gw::arange<float>(std::int64_t{51} * 49, test_device()).reshape({1, 51, 49, 1});
    const auto gate = gw::arange<float>(channels, test_device());
    const auto image = (places + gate).permute({0, 3, 1, 2});
    const std::vector<float> means = gw::adaptive_avg_pool2d(image, 1).to_vector();
    const std::vector<float> gated = (image * gate.reshape({channels, 1, 1})).permute({0, 2, 3, 1}).to_vector();
    for (std::int64_t i = 0; i < channels; ++i) EXPECT_NEAR(means.data()[i], static_cast<double>(1249 + i), 0.005);
    for (std::int64_t i = 0; i < std::ssize(gated); ++i) {
      const std::int64_t channel = i % channels;
      const std::int64_t expected = (i / channels + channel) * channel;
      ASSERT_EQ(gated.data()[i], static_cast<float>(expected)) << i;
    }
  }
}

TEST(Images, ResultsKeepTheOrderInMemory) {
  const auto x = blank({2, 6, 6, 4}).permute({0, 3, 1, 2});
  for (const auto& y :
       {gw::max_pool2d(x, 2), gw::avg_pool2d(x, 2), gw::interpolate(x, {.scale_factor = 2}), gw::cat({x, x}, 1),
        x.flip(-1), gw::pad(x, {1, 1}), gw::batch_norm(x, {}, {}, {}, {}, {.training = true}), gw::dropout2d(x),
        gw::conv2d(x, blank({3, 4, 1, 1}))}) {
    EXPECT_EQ(y.stride(1), 1) << y.shape();
  }
  EXPECT_TRUE(gw::max_pool2d(x.contiguous(), 2).is_contiguous());
}

TEST(Images, ViewFlattensChannelsLastDataAndRefusesWritesThatWouldBeLost) {
  const auto image = counting({1, 1, 2, 2}).permute({0, 3, 1, 2});
  EXPECT_HOLDS(SLOPE(image, x.view({1, -1}) * counting({4})), {1, 2, 3, 4});
  {
    const auto flat = image.view({1, -1});
    EXPECT_HOLDS(flat, {1, 3, 2, 4});
    EXPECT_FAILS("the other would miss this write", flat[0].zero_());
    EXPECT_FAILS("the other would miss this write", image.add_(1));
  }
  EXPECT_HOLDS(image.add_(1)[0].view({-1}), {2, 4, 3, 5});
}

TEST(Pad, CircularCropsBeforeItWraps) {
  const auto x = counting({1, 1, 5});
  EXPECT_HOLDS(gw::pad(x, {-1, 2}, {.mode = "circular"}), {2, 3, 4, 5, 2, 3});
  EXPECT_HOLDS(gw::pad(x, {2, -2}, {.mode = "circular"}), {2, 3, 1, 2, 3});
  EXPECT_HOLDS(gw::pad(x, {-1, -2}, {.mode = "circular"}), {2, 3});
  EXPECT_FAILS("pad: ", gw::pad(gw::ones({1, 1}, test_device()), {1LL << 40, 0, 1LL << 40, 0}));
  EXPECT_FAILS("after cropping", gw::pad(x, {-3, 3}, {.mode = "circular"}));
}

TEST(Methods, TakeWhatTheirFunctionsTake) {
  const auto x = leaf({{1, -3}}).detach();
  EXPECT_HOLDS(gw::cat({x.var(1, {.correction = 0}), x.std(1, {.correction = 0}), x.norm(1, {.p = 1})}), {4, 2, 4});
  EXPECT_HOLDS(leaf({0, not_a_number, 3}).norm(0, {.p = 0}), {2});
  EXPECT_HOLDS(gw::cat({x.max(-x), x.min(-x)}), {1, 3, -1, -3});
  EXPECT_TRUE(x[0].expand_as(x).view_as(x.t()).reshape_as(x).allclose(x + 0.1, {.atol = 0.2}));
  const auto mask = x > 5;
  EXPECT_HOLDS(x.masked_select(mask |= x < 0), {-3});
  EXPECT_HOLDS(mask ^= x != 0, {1, 0});
  EXPECT_HOLDS(mask &= x < 0, {0, 0});
}

TEST(BadInput, NamesTheOpAndTheSizes) {
  const auto x = blank({2, 3, 5, 5});
  const auto weight = blank({4, 3, 3, 3});
  EXPECT_FAILS("conv2d: the input [2, 3, 5, 5] has 3 channels, but the weight [4, 2, 3, 3]",
               gw::conv2d(x, blank({4, 2, 3, 3})));
  EXPECT_FAILS("conv2d: a window of (7, 7) is larger than the input [2, 3, 5, 5]",
               gw::conv2d(x, weight, {}, {.dilation = 3}));
  EXPECT_FAILS("conv2d: stride must lie from 1 to", gw::conv2d(x, weight, {}, {.stride = {1, 0}}));
  EXPECT_FAILS("does not divide into 3 groups", gw::conv2d(x, weight, {}, {.groups = 3}));
  EXPECT_FAILS("the bias [3] does not fit", gw::conv2d(x, weight, blank({3})));
  EXPECT_FAILS("needs a stride of 1", gw::conv2d(x, weight, {}, {.stride = 2, .padding = "same"}));
  EXPECT_FAILS("conv1d: the input must be [batch, channels, length]", gw::conv1d(x, weight[0]));
  EXPECT_FAILS("output_padding (1, 1) must be",
               gw::conv_transpose2d(x, blank({3, 1, 2, 2}), {}, {.output_padding = 1}));
  EXPECT_FAILS("max_pool2d: a window of (6, 6) is larger", gw::max_pool2d(x, 6));
  EXPECT_FAILS("avg_pool2d: stride must lie from 1", gw::avg_pool2d(x, 2, {.stride = 0}));
  EXPECT_FAILS("more than half of the kernel's size", gw::max_pool2d(x, 2, {.padding = 2}));
  EXPECT_FAILS("give either size or scale_factor", gw::interpolate(x, {}));
  EXPECT_FAILS("but is \"trilinear\"", gw::interpolate(x, {.size = 2, .mode = "trilinear"}));
  EXPECT_FAILS("batch_norm: running_var [2] does not fit the input [2, 3, 5, 5]",
               gw::batch_norm(x, blank({3}), blank({2})));
  EXPECT_FAILS("BatchNorm2d: the input must be [batch, 4, height, width]", nn::BatchNorm2d(4)(x));
  EXPECT_FAILS("does not end in normalized_shape [4]", gw::layer_norm(x, {4}));
  EXPECT_FAILS("divide into 2 groups", gw::group_norm(x, 2));
  EXPECT_FAILS("less than its dimension's size", gw::pad(x, {5, 0}, {.mode = "reflect"}));
  EXPECT_FAILS("cat: tensor 1 has shape [4, 3, 3, 3]", gw::cat({x, weight}));
  EXPECT_FAILS("stack: tensor 1 has shape", gw::stack({x, weight}));
  EXPECT_FAILS("the lengths [1, 1] do not add up", x.split({1, 1}, 1));
  EXPECT_FAILS("k = 6 is out of range", x.topk(6));
  EXPECT_FAILS("the mask [4, 3, 3, 3] does not fit", x[weight > 0]);
  EXPECT_FAILS("gather: the index [1] does not fit the input", x.gather(0, longs({0})));
  EXPECT_FAILS("does not fit the size 5", gw::einsum("abcd,efgd", x, weight));
  EXPECT_FAILS("each label of the output", gw::einsum("abcd->e", x));
  EXPECT_FAILS("only kl_div takes batchmean", gw::l1_loss(x, x, {.reduction = "batchmean"}));
  EXPECT_FAILS("fewer than 2 weights above 0", gw::multinomial(leaf({0, 1}), 2));
  EXPECT_FAILS("must be finite, and 0 or more", gw::multinomial(leaf({-1, 2}), 1));
}

TEST(Multinomial, DrawsInProportion) {
  gw::manual_seed(1);
  const auto weights = leaf({0, 1, 0, 3, 6, 0});
  const auto shares = [](const Longs& drawn) { return values_of(gw::cast<double>(gw::one_hot(drawn, 6)).mean(0)); };
  // Five standard deviations of a share of 10,000 draws.
  EXPECT_TRUE(
      all_close(shares(gw::multinomial(weights, 10000, {.replacement = true})), {0, 0.1, 0, 0.3, 0.6, 0}, 0.15));
  const Longs pairs = gw::multinomial(weights.expand({10000, 6}), 2);
  EXPECT_TRUE(all_close(shares(pairs.select(1, 0)), {0, 0.1, 0, 0.3, 0.6, 0}, 0.15));
  EXPECT_TRUE(all_close(shares(pairs.select(1, 1)), {0, 27 / 140.0, 0, 29 / 60.0, 34 / 105.0, 0}, 0.11));
  EXPECT_TRUE((pairs.select(1, 0) != pairs.select(1, 1)).all().item());
}

TEST(Dropout2d, DropsWholeChannels) {
  gw::manual_seed(1);
  const auto x = gw::ones({40, 50, 2, 3}, test_device());
  const auto y = gw::dropout2d(x, 0.25);
  EXPECT_TRUE(gw::equal(y.amax({2, 3}), y.amin({2, 3})));
  EXPECT_NEAR(y.mean().item(), 1, 0.065);
  EXPECT_HOLDS(y.max(), {4.0 / 3});
  gw::manual_seed(1);
  EXPECT_TRUE(gw::equal(SLOPE(x, gw::dropout2d(x, 0.25)), y));
  EXPECT_TRUE(gw::dropout2d(x, 0.25, {.training = false}).is_same(x));
}

}  // namespace
