// Writes through an index tensor or a mask, and indexing that goes in pieces.
#include "support/checks.hpp"

namespace indexed_writes_test {
namespace {

Tensor<float> one_to_four() { return gw::arange(1, 5, test_device()); }
Tensor<std::int64_t> places(const gw::detail::NestedValues<std::int64_t>& values) {
  return gw::tensor<std::int64_t>(values, test_device());
}

TEST(IndexedWrites, AssigningOperatorsChangeTheSource) {
  const auto x = one_to_four();
  x[x > 2] += 1;
  EXPECT_HOLDS(x, {1, 2, 4, 5});
  x[places({0, 0, -1})] *= 2;  // as in PyTorch, a repeated place changes once
  EXPECT_HOLDS(x, {2, 2, 4, 10});
  x[x > 2] -= x[places({0, 1})];
  EXPECT_HOLDS(x, {2, 2, 2, 8});
  x.reshape({2, 2}).index({places({1}), places({-1})}) /= 8;
  x.reshape({2, 2})[0][places({1})] += 3;
  EXPECT_HOLDS(x, {2, 5, 2, 1});
  const auto mask = x > 1;
  mask[places({0, 3})] ^= mask[places({1, 2})];
  EXPECT_HOLDS(mask, {0, 1, 1, 1});
}

TEST(IndexedWrites, ANamedResultIsACopy) {
  auto x = one_to_four();
  auto named = x[x > 2];
  named += 1;
  const auto change = [](const Tensor<float>& given) {
    given.zero_() += 1;
    given[0].zero_();
    given[given > 0] += 1;
    EXPECT_HOLDS(given, {0, 2});
  };
  change(x[x > 2]);
  std::move(named) += 1;
  EXPECT_HOLDS(x, {1, 2, 3, 4});
}

TEST(IndexedWrites, AWriteThatWouldBeLostThrows) {
  const auto x = one_to_four();
  EXPECT_FAILS("use x[indices] = values", x[x > 2].zero_());
  EXPECT_FAILS("use x[indices] = values", x[x > 2].fill_(1));
  EXPECT_FAILS("use x[indices] = values", x[x > 2].copy_(x[0]));
  EXPECT_HOLDS(x, {1, 2, 3, 4});
}

TEST(IndexedWrites, ASingleIntegerGivesAView) {
  const auto counts = gw::zeros({2, 2}, test_device());
  const auto truths = places({0, 1, -1});
  const auto guesses = places({0, 1, 0});
  for (int i = 0; i < 3; ++i) counts[truths[i]][guesses[i]] += 1;
  EXPECT_HOLDS(counts, {1, 0, 1, 1});
  counts.index({{}, truths[1]}).fill_(5);
  counts.index({truths[1], truths[0]}).mul_(3);
  EXPECT_HOLDS(counts, {1, 5, 3, 5});

  const auto x = one_to_four();
  const auto add = gw::compile([&](const Tensor<std::int64_t>& place) { x[place] += 10; });
  for (const int i : {0, 1, 2, 2}) add(truths[i].clone());
  EXPECT_HOLDS(x, {11, 12, 3, 24});
  const auto twice = [&](const Tensor<std::int64_t>& place) { x[place].mul_(2); };
  gw::compile(twice)(truths[0]);
  EXPECT_HOLDS(x, {22, 12, 3, 24});
  const auto scale = gw::compile(twice, {.assume_static = true});
  EXPECT_FAILS("assume_static, indexing by a tensor gives a copy", scale(truths[0]));
}

TEST(IndexedWrites, PassGradients) {
  const auto x = leaf({1, 2, 3, 4});
  const auto y = x * 1;
  y[y > 2] *= x[0] * 3;
  y.sum().backward();
  EXPECT_HOLDS(x.grad(), {22, 1, 3, 3});
  EXPECT_FAILS("a leaf that requires grad", x[x > 2] += 1);
}

TEST(IndexedWrites, TakeWhatPyTorchTakes) {
  const auto flags = gw::zeros<bool>({2}, test_device());
  EXPECT_HOLDS(flags.index_put_({places({0, 0})}, true, {.accumulate = true}), {1, 0});
  const auto square = one_to_four().reshape({2, 2});
  const auto none = gw::zeros<std::int64_t>({0}, test_device());
  EXPECT_EQ(square.gather(1, none).shape(), Shape{0});
  EXPECT_HOLDS(square.scatter(1, none, square), {1, 2, 3, 4});
}

/// Long enough that sums, flips and padding take several pieces.
TEST(LongLines, GoInPieces) {
  constexpr std::int64_t length = (1 << 20) + 7;
  const auto x = gw::arange(length, test_device()).requires_grad_();
  const auto flipped = x.flip(0);
  EXPECT_TRUE(gw::equal(flipped, length - 1 - x));
  EXPECT_TRUE(gw::equal(gw::grad(flipped, x, {.grad_outputs = {x.detach()}}), flipped));
  const auto padded = gw::pad(x.detach(), {2, -1}, {.mode = "reflect"});
  EXPECT_HOLDS(gw::cat({padded.slice(0, 0, 4), padded.slice(0, -1)}), {2, 1, 0, 1, length - 2}, 0);

  const auto mask = (x >= 5).expand({2, length});
  EXPECT_HOLDS(mask.sum(1), {length - 5, length - 5}, 0);
  EXPECT_HOLDS(mask.sum(0).slice(0, 4, 6), {0, 2});
  EXPECT_HOLDS(gw::nonzero((x == 63) | (x == 64) | (x == length - 1)), {63, 64, length - 1}, 0);
}

}  // namespace
}  // namespace indexed_writes_test
