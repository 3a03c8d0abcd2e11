#include <map>
#include <numbers>

#include "support/checks.hpp"

namespace {

using gw::detail::Philox;
using Words = std::array<std::uint32_t, 4>;

// The known answers that Random123, the reference implementation, publishes for Philox4x32-10.
TEST(Philox, GivesThePublishedValues) {
  EXPECT_EQ((Philox{0, 0}.block(0)), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ((Philox{~0ULL, ~0ULL}.block(~0ULL)), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ((Philox{0x299f31d0a4093822, 0x0370734413198a2e}.block(0x85a308d3243f6a88)),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Random, VectorKernelsFollowTheScalarStream) {
  constexpr std::uint64_t seed = 0x123456789ABCDEF;
  std::vector<double> floats;
  std::vector<double> doubles;
  std::vector<double> normals;
  for (std::uint64_t counter = 0; counter < 150; ++counter) {
    const Words words = Philox{seed}.block(counter);
    for (const std::uint32_t word : words) floats.push_back((word >> 8) * 0x1p-24);
    for (const int i : {0, 2})
      doubles.push_back(static_cast<double>((words[i] | std::uint64_t{words[i + 1]} << 32) >> 12) * 0x1p-52);
    const double radius = std::sqrt(-2 * std::log(1 - doubles.end()[-2]));
    const double angle = 2 * std::numbers::pi * doubles.back();
    normals.insert(normals.end(), {radius * std::cos(angle), radius * std::sin(angle)});
  }
  gw::manual_seed(seed);
  EXPECT_HOLDS(gw::rand({3}, test_device()), {floats.begin(), floats.begin() + 3}, 0);
  EXPECT_HOLDS(gw::rand({596}, test_device()), {floats.begin() + 4, floats.end()}, 0);
  gw::manual_seed(seed);
  EXPECT_HOLDS(gw::rand<double>({300}, test_device()), doubles, 0);
  gw::manual_seed(seed);
  EXPECT_TRUE(all_close(values_of(gw::randn<double>({300}, test_device())), normals, 0, 1e-14));
}

// The bounds on statistics are five standard errors.
TEST(Random, AHundredMillionDrawsStayInRange) {
  gw::manual_seed(1);
  std::array<double, 4> moments{};
  const auto buffer = gw::empty({1'000'000}, test_device());
  for (int round = 0; round < 100; ++round) {
    ASSERT_LT(buffer.uniform_().amax().item(), 1);
    ASSERT_GE(buffer.amin().item(), 0);
    moments[0] += buffer.mean().item() / 100;
    ASSERT_LT(buffer.normal_().abs().amax().item(), 7);
    moments[1] += buffer.mean().item() / 100;
    const auto squares = buffer * buffer;
    moments[2] += squares.mean().item() / 100;
    moments[3] += (squares * squares).mean().item() / 100;
  }
  EXPECT_NEAR(moments[0], 0.5, 1.5e-4);
  EXPECT_NEAR(moments[1], 0, 5e-4);
  EXPECT_NEAR(moments[2], 1, 7.1e-4);
  EXPECT_NEAR(moments[3], 3, 4.9e-3);
}

TEST(Random, IntegersAndPermutationsAreUniform) {
  gw::manual_seed(2);
  const auto draws = gw::randint(-2, 3, {50'000}, test_device());
  EXPECT_EQ(draws.amin().item(), -2);
  EXPECT_EQ(draws.amax().item(), 2);
  for (int value = -2; value < 3; ++value) EXPECT_NEAR((draws == value).sum().item(), 10'000, 450);

  std::map<std::vector<std::int64_t>, int> orders;
  for (int i = 0; i < 6000; ++i) ++orders[gw::randperm(3, test_device()).to_vector()];
  EXPECT_EQ(orders.size(), 6U);
  for (const auto& [order, count] : orders) EXPECT_NEAR(count, 1000, 145);
  EXPECT_FAILS("low must be less than high", gw::randint(3, 3, {1}, test_device()));
  EXPECT_FAILS("does not fit in float32", gw::randint<float>(16777220, {1}, test_device()));
  EXPECT_FAILS("does not fit in uint8", gw::randint<std::uint8_t>(0, 257, {1}, test_device()));
}

TEST(Random, ValuesDoNotDependOnThreadsOrStrides) {
  const auto draw = [](int count) {
    const Threads threads(count);
    gw::manual_seed(3);
    const auto mask = gw::dropout(gw::ones({300'001}, test_device()), 0.3);
    return std::pair(mask.to_vector(), gw::randint(1000, {9001}, test_device()).to_vector());
  };
  EXPECT_EQ(draw(1), draw(4));
  gw::manual_seed(4);
  const auto plain = gw::randn({3, 5}, test_device());
  gw::manual_seed(4);
  EXPECT_EQ(gw::randn_like(gw::empty({5, 3}, test_device()).t()).to_vector(), plain.to_vector());
}

TEST(Random, EachRunHasItsOwnSeedAndCanBeRepeated) {
  EXPECT_NE(gw::detail::Generators().present_seed(), gw::detail::Generators().present_seed());
  gw::manual_seed(77);
  const std::vector<double> drawn = values_of(gw::rand({3}, test_device()));
  EXPECT_EQ(gw::initial_seed(), 77);
  gw::manual_seed(gw::initial_seed());
  EXPECT_HOLDS(gw::rand({3}, test_device()), drawn, 0);
}

TEST(Dropout, ScalesWhatItKeeps) {
  gw::manual_seed(5);
  const auto x = gw::ones({100'000}, test_device()).requires_grad_();
  const auto y = gw::dropout(x, 0.75);
  EXPECT_NEAR((y == 4).sum().item(), 25'000, 685);
  EXPECT_EQ((y == 4).sum().item() + (y == 0).sum().item(), 100'000);
  EXPECT_EQ(gw::grad(y.sum(), x).to_vector(), y.to_vector());
  EXPECT_TRUE(gw::dropout(x, 0.5, {.training = false}).is_same(x));
  EXPECT_FAILS("p must lie from 0 to 1", gw::dropout(x, 1.5));
}

TEST(Dropout, DrawsOneMaskForAnyLayoutAndMode) {
  const auto x = gw::arange(1, 36, test_device()).reshape({5, 7});
  const auto dropped = [](const Tensor<float>& input) {
    gw::manual_seed(6);
    return gw::dropout(input, 0.4);
  };
  gw::manual_seed(6);
  const auto expected = x * gw::where(gw::rand({5, 7}, test_device()) < 0.6F, gw::full_like(x, 1 / 0.6), 0);
  for (const auto& input : {x, x.clone().requires_grad_(), x.t().contiguous().t()}) {
    EXPECT_EQ(dropped(input).to_vector(), expected.to_vector());
  }
  const auto smooth = [](const Tensor<double>& input) {
    gw::manual_seed(6);
    return gw::dropout(input.sqrt(), 0.4).pow(3);
  };
  EXPECT_TRUE(gw::gradgradcheck(smooth, gw::cast<double>(x).requires_grad_()));
}

TEST(Dropout, OfEverything) {
  const auto x = leaf({1, 2});
  const auto y = gw::dropout(x, 1);
  EXPECT_HOLDS(y, {0, 0});
  EXPECT_HOLDS(gw::grad(y.sum(), x), {0, 0});
}

}  // namespace
