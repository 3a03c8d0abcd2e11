// Whole derivatives of functions, against their formulas, and the gradients that results of ops retain.
#include "support/checks.hpp"

namespace jacobians_test {
namespace {

using Doubles = Tensor<double>;

Doubles doubles(const gw::detail::NestedValues<double>& values) { return gw::tensor<double>(values); }

Doubles cubes(const Doubles& x) { return x.pow(3).sum(); }
Doubles mixed(const Doubles& x, const Doubles& y) { return (x * x * y).sum(); }
const auto outer = [](const Doubles& x, const Doubles& y) { return x.square().unsqueeze(1) * y; };

TEST(Jacobian, AndItsKindGivePyTorchsValues) {
  const auto bent = [](const Doubles& y) { return y.sin() * y.sum(); };
  const auto total = [&](const Doubles& y) { return bent(y).sum(); };
  const Doubles x = doubles({0.5, -1});
  const Doubles v = doubles({2, 3});
  EXPECT_HOLDS(gw::jacobian(bent, x), {0.040634257659, 0.479425538604, -0.841470984808, -1.11162213774}, 1e-10);
  EXPECT_HOLDS(gw::hessian(total, x), {1.99487789308, 1.41788486776, 1.41788486776, 0.659869119332}, 1e-10);
  EXPECT_HOLDS(gw::vjp(bent, x, v).second, {-2.44314443911, -2.37601533602}, 1e-10);
  EXPECT_HOLDS(gw::jvp(bent, x, v).second, {1.51954513113, -5.01780838284}, 1e-10);
  EXPECT_HOLDS(gw::hvp(total, x, v).second, {8.24341038944, 4.81537709351}, 1e-10);
}

TEST(Hessian, OfAScatteredProductReachesItsZeros) {
  const auto product = [](const Doubles& factors) {
    return gw::scatter_reduce(doubles({1.0}).reshape({1}), 0, gw::zeros<std::int64_t>({3}), factors, "prod").sum();
  };
  EXPECT_HOLDS(gw::hessian(product, doubles({3, 0, 2})), {0, 2, 0, 2, 0, 3, 0, 3, 0});
  EXPECT_HOLDS(gw::hessian(product, doubles({3, 0, 0})), {0, 0, 0, 0, 0, 3, 0, 3, 0});
}

TEST(Jacobian, HasTheResultsShapeAndThenTheInputs) {
  const Doubles x = doubles({1, 2});
  const Doubles y = doubles({3, 4, 5}).requires_grad_();
  const std::vector<Doubles> blocks = gw::jacobian(outer, {x, y});
  EXPECT_EQ(blocks[0].shape(), (Shape{2, 3, 2}));
  EXPECT_HOLDS(blocks[0], {6, 0, 8, 0, 10, 0, 0, 12, 0, 16, 0, 20});
  EXPECT_HOLDS(blocks[1], {1, 0, 0, 0, 1, 0, 0, 0, 1, 4, 0, 0, 0, 4, 0, 0, 0, 4});
  EXPECT_FALSE(blocks[1].requires_grad() || x.requires_grad() || y.grad().defined());

  const gw::NoGrad no_grad;
  EXPECT_HOLDS(gw::jacobian([](const Doubles& same) { return same; }, x), {1, 0, 0, 1});
  EXPECT_EQ(gw::jacobian([](const Doubles& v) { return v.slice(0, 0, 0); }, x).shape(), (Shape{0, 2}));
  EXPECT_HOLDS(gw::jacobian([](const gw::AnyTensor& v) { return v.sum(); }, gw::AnyTensor(x)).as<double>(), {1, 1});
  EXPECT_FALSE(gw::is_grad_enabled());
}

TEST(Jacobian, TreatsEachInputAsItsOwnVariable) {
  const Doubles x = doubles({2}).requires_grad_();
  const auto both = [&](const std::vector<Doubles>& v) { return v[0] * v[1].square() * x; };
  const auto blocks = gw::jacobian(both, std::vector<Doubles>{x, x}, {.create_graph = true});
  EXPECT_HOLDS(blocks[0], {8});
  EXPECT_HOLDS(blocks[1], {16});
  EXPECT_HOLDS(gw::grad(blocks[0], x), {12});

  const auto first = [](const Doubles& a, const Doubles& /*b*/) { return a * 2; };
  EXPECT_HOLDS(gw::jacobian(first, {x, x})[1], {0});
  EXPECT_FAILS("does not depend on input 1", gw::jacobian(first, {x, x}, {.strict = true}));
  EXPECT_FAILS("jacobian: the function takes 2 tensors, but got 1", gw::jacobian(first, {x}));
}

TEST(Hessian, ComesInBlocks) {
  const Doubles x = doubles({1, 2});
  EXPECT_HOLDS(gw::hessian(cubes, x), {6, 0, 0, 12});
  EXPECT_HOLDS(gw::hessian([](const Doubles& v) { return v.sum(); }, x), {0, 0, 0, 0});
  const auto blocks = gw::hessian(mixed, {x, doubles(5)});
  EXPECT_HOLDS(blocks[0][0], {10, 0, 0, 10});
  EXPECT_HOLDS(blocks[0][1], {2, 4});
  EXPECT_HOLDS(blocks[1][0], {2, 4});
  EXPECT_HOLDS(blocks[1][1], {0});
  EXPECT_FAILS("must return one element, but gave shape [2, 2]", gw::hessian(outer, {x, x}));
}

TEST(JacobianProducts, GiveTheValueAndTheProduct) {
  const Doubles x = doubles({1, 2});
  const Doubles y = doubles({3, 4, 5});
  const auto [value, pulled] = gw::vjp(outer, {x, y}, doubles({{1, 0, 2}, {0, 1, 0}}));
  EXPECT_HOLDS(value, {3, 4, 5, 12, 16, 20});
  EXPECT_HOLDS(pulled[0], {26, 16});
  EXPECT_HOLDS(pulled[1], {1, 4, 2});
  EXPECT_FALSE(value.requires_grad());
  EXPECT_HOLDS(gw::vjp(cubes, x).second, {3, 12});
  EXPECT_HOLDS(gw::jvp(outer, {x, y}, {doubles({1, -1}), doubles({0, 1, 0})}).second, {6, 9, 10, -12, -12, -20});
  EXPECT_HOLDS(gw::jvp(cubes, doubles(2)).second, {12});
  EXPECT_HOLDS(gw::jvp([&](const Doubles& /*unused*/) { return y.clone(); }, x, x).second, {0, 0, 0});
  EXPECT_HOLDS(gw::hvp(cubes, x, doubles({1, -1})).second, {6, -12});
  const auto products = gw::hvp(mixed, {x, doubles(5)}, {doubles({1, 0}), doubles(2)}).second;
  EXPECT_HOLDS(products[0], {14, 8});
  EXPECT_HOLDS(products[1], {2});
  EXPECT_FAILS("v may be left out only", gw::vjp(outer, {x, y}));
  EXPECT_FAILS("jvp: v has shape [3], but must have shape [2]", gw::jvp(cubes, x, y));
  EXPECT_FAILS("v has 1 tensors for 2 inputs", gw::hvp(mixed, {x, x}, {x}));
}

TEST(JacobianProducts, CanBeDifferentiated) {
  const auto wave = [](const Doubles& x) { return gw::sin(x) * x.sum(); };
  const auto height = [&](const Doubles& x) { return wave(x).square().sum(); };
  const auto all = [&](const Doubles& x, const Doubles& v) {
    const gw::JacobianOptions graph{.create_graph = true};
    const auto [value, pushed] = gw::jvp(wave, x, v, graph);
    return gw::cat({gw::jacobian(wave, x, graph).flatten(), gw::hessian(height, x, graph).flatten(), value, pushed,
                    gw::vjp(wave, x, v, graph).second, gw::hvp(height, x, v, graph).second});
  };
  EXPECT_TRUE(gw::gradcheck(all, {doubles({0.3, -1.2}).requires_grad_(), doubles({0.7, 2}).requires_grad_()}));
}

TEST(RetainGrad, AccumulatesWhatAllHooksLeave) {
  const auto x = leaf({1, 2});
  const auto y = x * 3;
  y.retain_grad();
  y.retain_grad();
  x.retain_grad();
  y.register_hook([](const Tensor<float>& gradient) { return gradient * 10; });
  EXPECT_FALSE(y.grad().defined());
  y.sum().backward({.retain_graph = true});
  EXPECT_HOLDS(y.grad(), {10, 10});
  y.square().sum().backward();
  EXPECT_HOLDS(y.grad(), {70, 130});
  EXPECT_HOLDS(x.grad(), {210, 390});
  EXPECT_FAILS("retain_grad: the tensor of shape [1] does not require grad", gw::ones({1}).retain_grad());
}

TEST(RetainGrad, FollowsWritesViewsAndSeveralOutputs) {
  const auto x = leaf({1, 2});
  const auto y = x + 0;
  y.retain_grad();
  y.mul_(5);
  const auto second = y[1];
  second.retain_grad();
  const auto parts = (x + 1).unbind();
  parts[1].retain_grad();
  (y.sum() + second * 2 + parts[0] * 7 + parts[1] * 4).backward();
  EXPECT_HOLDS(y.grad(), {1, 3});
  EXPECT_HOLDS(second.grad(), {2});
  EXPECT_HOLDS(parts[1].grad(), {4});
  EXPECT_FALSE(parts[0].grad().defined());
}

TEST(RetainGrad, FollowsWritesThroughAViewAndToItsBase) {
  const auto x = leaf({1, 2});
  const auto base = x + 0;
  const auto part = base.slice(0, 1);
  base.retain_grad();
  part.retain_grad();
  part.mul_(3);
  base.mul_(2);
  (base.sum() + 5 * part.sum()).backward();
  EXPECT_HOLDS(part.grad(), {5});
  EXPECT_HOLDS(base.grad(), {1, 6});
  EXPECT_HOLDS(x.grad(), {2, 36});
}

TEST(RetainGrad, DoesNotKeepItsTensorAlive) {
  const auto x = gw::ones({5000}).requires_grad_();
  const auto before = gw::memory_stats().allocated;
  {
    auto y = x + 1;
    y.retain_grad();
    const auto total = y.sum();
    y = {};
    EXPECT_HOLDS(gw::grad(total, x).sum(), {5000});
    const auto kept = gw::exp(x);
    kept.retain_grad();
    (void)gw::grad(kept.square().sum(), x, {.create_graph = true});
    EXPECT_TRUE(kept.grad().requires_grad());
  }
  EXPECT_EQ(gw::memory_stats().allocated, before);
}

TEST(RetainGrad, WorksInACompiledStep) {
  const auto weight = leaf({1, 2});
  for (const bool is_static : {false, true}) {
    auto step = gw::compile(
        [&](const Tensor<float>& x) {
          const auto hidden = x * weight;
          hidden.retain_grad();
          hidden.square().sum().backward();
          return hidden.grad();
        },
        {.assume_static = is_static});
    for (const double value : {1, 2, 3, 4}) EXPECT_HOLDS(step(gw::full({2}, value)), {2 * value, 4 * value});
  }
}

}  // namespace
}  // namespace jacobians_test
