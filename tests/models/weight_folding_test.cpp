// A plan computes a derived weight only when its sources change. Eager mode gives the expected values.
#include "support/checks.hpp"

namespace {

/// On the CPU whatever the device under test, since only the CPU's plans fold weights.
class WeightFolding : public testing::TestWithParam<bool> {
 protected:
  using Function = std::function<Tensor<float>(const Tensor<float>&)>;

  /// Compares with eager mode before and after each change.
  void expect_follows(const Function& function, const std::vector<std::function<void()>>& changes) {
    const auto compiled = gw::compile(function, {.assume_static = GetParam()});
    for (std::size_t done = 0; done <= changes.size(); ++done) {
      if (done > 0) changes[done - 1]();
      for (int call = 0; call < 4; ++call) {
        const Tensor<float> x = gw::randn({4, 16});
        EXPECT_TRUE(all_close(values_of(compiled(x)), values_of(function(x)), 1e-5, 1e-4)) << done << ", " << call;
      }
      if (done == 0) first_plan = compiled.explain();
    }
    EXPECT_TRUE(has_replayed(first_plan));
  }

  Tensor<float> upper = gw::randn({4, 16});
  Tensor<float> lower = gw::randn({4, 16});
  Tensor<std::int8_t> codes = gw::cast<std::int8_t>(gw::randint(-9, 9, {4, 16}));
  Tensor<float> scales = gw::rand({4, 1});
  std::string first_plan;
  gw::NoGrad no_grad;
};

TEST_P(WeightFolding, FollowsEachSource) {
  float* elements = nullptr;
  expect_follows(
      [&](const Tensor<float>& x) {
        return gw::linear(x, gw::cat({upper.sin(), gw::cast<float>(codes) * scales}));
      },
      {[&] { upper.mul_(2); }, [&] { codes[1].fill_(3); }, [&] { scales.neg_(); }, [&] { elements = scales.data(); },
       [&] { elements[2] = 5; }});
  if (!GetParam()) return;  // an elementwise op's parameters may then change between calls, so it is not folded
  EXPECT_NE(first_plan.find(" 1 in the plan"), std::string::npos) << first_plan;
}

TEST_P(WeightFolding, FollowsAnotherTensorOrNumber) {
  const double next = GetParam() ? 2 : 3;  // a static function may not change a number that it captures
  double scale = 2;
  expect_follows([&](const Tensor<float>& x) { return gw::linear(x, upper * scale); },
                 {[&] { scale = next; }, [&] { scale = 2; },
                  [&] {
                    upper = gw::randn({4, 16});
                  }});
}

TEST_P(WeightFolding, LeavesWhatDependsOnTheInput) {
  const std::vector<std::function<void()>> change{[&] { upper.add_(1); }};
  expect_follows([&](const Tensor<float>& x) { return gw::linear(x, gw::cat({upper * 2, x})); }, change);
  expect_follows([&](const Tensor<float>& x) { return gw::linear(lower, x * 2); }, change);
}

TEST_P(WeightFolding, KeepsTheOrderOfReadsAndWrites) {
  expect_follows(
      [&](const Tensor<float>& x) {
        const Tensor<float> weight = upper * 2;
        const Tensor<float> first = gw::linear(x, weight);
        weight.copy_(lower);
        return first + gw::linear(x, weight);
      },
      {[&] { lower.add_(1); }});
}

TEST_P(WeightFolding, FollowsASourceThatThePlanWritesAndARandomOne) {
  const Tensor<float> x = gw::eye(16);
  const auto grows = gw::compile([&] { return gw::linear(x, upper.add_(1) * 2); }, {.assume_static = GetParam()});
  const auto drops = gw::compile([&] { return gw::linear(x, gw::dropout(lower, 0.5)); }, {.assume_static = GetParam()});
  Tensor<float> last = drops();
  for (int call = 0; call < 4; ++call) {
    const Tensor<float> expected = (upper.t() + 1) * 2;
    EXPECT_HOLDS(grows(), values_of(expected));
    const Tensor<float> dropped = drops();
    EXPECT_FALSE(gw::equal(dropped, std::exchange(last, dropped)));
  }
}

INSTANTIATE_TEST_SUITE_P(AssumeStatic, WeightFolding, testing::Bool());

}  // namespace
