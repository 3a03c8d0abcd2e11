// What gradwell::compile promises with `assume_static`, where it skips the function.
#include <optional>

#include "ops/compile_checks.hpp"

namespace compile_test {
namespace {

TEST(CompileStatic, WritesThroughArgumentsEvenWhenTheyOverlap) {
  const auto fast = gw::compile(
      [](Floats& target, const Floats& source) {
        target += source * 2;
        target *= source;
      },
      as_static);
  for (int call = 0; call < 4; ++call) {
    const Floats all = numbers({1, 2, 3, 4});
    Floats target = all.slice(0, 0, 2);
    fast(target, all.slice(0, call == 2 ? 1 : 2, call == 2 ? 3 : 4));
    EXPECT_HOLDS(all, call == 2 ? std::vector<double>{40, 24, 3, 4} : std::vector<double>{21, 40, 3, 4});
  }
  EXPECT_TRUE(says(fast, "ran eagerly 1 times"));

  Floats saved = numbers({1, 2});
  const Floats product = (leaf({1, 1}) * saved).sum();
  fast(saved, numbers({1, 1}));
  EXPECT_FAILS("changed in place", product.backward());
}

TEST(CompileStatic, EachSignatureHasAPlanInABoundedCache) {
  int runs = 0;
  const auto fast = gw::compile(
      [&](const auto& x, double factor, const std::optional<Floats>& extra) {
        ++runs;
        return std::pair(gw::cast<float>(x) * factor + (extra ? *extra : numbers(0)), x.size(0));
      },
      {.max_plans = 6, .assume_static = true});
  const Floats square = numbers({{1, 2}, {3, 4}});
  const std::optional<Floats> none;
  for (int round = 0; round < 3; ++round) {
    EXPECT_HOLDS(fast(square, 2, none).first, {2, 4, 6, 8});
    EXPECT_HOLDS(fast(square.t(), 2, none).first, {2, 6, 4, 8});
    EXPECT_HOLDS(fast(square, 3, none).first, {3, 6, 9, 12});
    EXPECT_HOLDS(fast(square, 2, std::optional(square)).first, {3, 6, 9, 12});
    EXPECT_HOLDS(fast(square.cast<std::int32_t>(), 2, none).first, {2, 4, 6, 8});
    EXPECT_EQ(fast(square.slice(0, 1), 2, none).second, 1);
  }
  EXPECT_EQ(runs, 6);
  const gw::NoGrad no_grad;
  (void)fast(square, 2, none);
  EXPECT_EQ(runs, 7);
  EXPECT_TRUE(says(fast, "plans kept: 6 of at most 6"));
  EXPECT_FAILS("max_plans must be 1 or more", gw::compile(Unary(), {.max_plans = 0}));
}

TEST(CompileStatic, FollowsTrainAndEvalModes) {
  nn::Dropout dropout(1);
  const auto fast = gw::compile(dropout, as_static);
  const auto switching =
      compiled([&](const Floats& x) { return dropout.eval(), nn::Dropout(1)(x) + dropout(x); }, as_static);
  for (int round = 0; round < 3; ++round) {
    dropout.train();
    EXPECT_HOLDS(fast(numbers({1, 2})), {0, 0});
    EXPECT_HOLDS(switching(numbers({1, 2})), {1, 2});
    EXPECT_FALSE(dropout.is_training());
    EXPECT_HOLDS(fast(numbers({1, 2})), {1, 2});
  }
  EXPECT_TRUE(says(fast, "recordings: 2;"));
  EXPECT_TRUE(says(switching, "recordings: 1;"));
}

TEST(CompileStatic, FollowsCapturedHandles) {
  const Floats both = numbers({1, 10});
  Floats front = both[0];
  Floats back = both[1];
  const auto fast = compiled([&](const Floats& x) { return x * front; }, as_static);
  for (int call = 0; call < 3; ++call) {
    EXPECT_HOLDS(fast(numbers(2)), {2});
    Floats local = front;
    local = local.sum() + 1;
  }
  EXPECT_TRUE(says(fast, "recordings: 1;"));
  std::swap(front, back);
  EXPECT_HOLDS(fast(numbers(2)), {20});
  front = numbers(3);
  const Floats old = std::exchange(front, numbers(4));
  EXPECT_HOLDS(fast(numbers(2)), {8});

  std::vector<Floats> batch;
  Floats extra;
  const auto from_container =
      compiled([&](const Floats& x) { return extra.defined() ? x * batch[0] + extra : x * batch[0]; }, as_static);
  for (int i = 0; i < 2; ++i) {
    batch = both.unbind();
    if (i == 1) batch.erase(batch.begin());
    for (int call = 0; call < 2; ++call) EXPECT_HOLDS(from_container(numbers(2)), {i == 0 ? 2.0 : 20.0});
  }
  extra = numbers(1);
  EXPECT_HOLDS(from_container(numbers(2)), {21});

  const auto counting = compiled([&](const Floats& x) { return extra.add_(x).detach(); }, as_static);
  Floats seen;
  for (int call = 0; call < 4; ++call) {
    seen = counting(numbers(1));
    leaf({1}).register_hook([](const Floats& /*gradient*/) {});
  }
  EXPECT_HOLDS(seen, {5});
  EXPECT_TRUE(says(counting, "recordings: 1;"));

  const auto swapping = compiled([&](const Floats& x) { return std::swap(front, back), x * front; }, as_static);
  EXPECT_HOLDS(swapping(numbers(2)), {2});
  EXPECT_FAILS("write it into an existing tensor", swapping(numbers(2)));
}

TEST(CompileStatic, MakesStateOnceAndConstantsAfresh) {
  Floats total;
  const auto fast = compiled(
      [&](const Floats& x) {
        if (!total.defined()) total = gw::zeros_like(x);
        return numbers({1, 2}).add_(total.add_(x)) * numbers({1, -1});
      },
      as_static);
  for (int i = 1; i <= 5; ++i) EXPECT_HOLDS(fast(numbers({1, 1})), {1.0 + i, -2.0 - i});
  EXPECT_TRUE(says(fast, "replayed 3 times"));

  const auto nested =
      compiled([&](const Floats& x) { return gw::manual_seed(1), fast(x).cpu() * 0 + gw::rand({2}); }, as_static);
  const Floats first = nested(numbers({1, 1}));
  for (int i = 0; i < 3; ++i) EXPECT_HOLDS(nested(numbers({1, 1})), values_of(first));
  EXPECT_HOLDS(total, {9, 9});
}

TEST(CompileStatic, RefusesWhatItCannotReplay) {
  const Floats x = numbers({1, 2});
  const auto refuses = [&](const std::string& words, const Unary& function) {
    const auto fast = compiled(function, as_static);
    return fails_with([&] { (void)fast(x), (void)fast(x); }, words);
  };
  Floats outside = numbers({0, 0});
  const Floats weight = leaf({1, 1});
  const Floats earlier = weight * weight;
  gw::optim::SGD optimizer({weight});
  float buffer = 0;
  const std::string reading = "return the tensor and read it after the call";
  EXPECT_TRUE(refuses(reading, [](const Floats& in) { return in * in.sum().item(); }));
  EXPECT_TRUE(refuses(reading, [&](const Floats& in) { return (void)outside.data(), in; }));
  EXPECT_TRUE(refuses(reading, [](const Floats& in) { return (void)to_string(in), in; }));
  EXPECT_TRUE(refuses(reading, [](const Floats& in) { return in.masked_select(in > 1); }));
  EXPECT_TRUE(
      refuses("from_blob cannot be replayed", [&](const Floats& /*in*/) { return gw::from_blob(&buffer, {1}); }));
  EXPECT_TRUE(refuses("optimizer's rate", [&](const Floats& in) { return optimizer.set_lr(0.1), in; }));
  EXPECT_TRUE(refuses("ops that ran before", [&](const Floats& in) { return (in * earlier).sum().backward(), in; }));
  EXPECT_TRUE(refuses("write it into an existing tensor", [&](const Floats& in) { return outside = outside + in; }));
  EXPECT_TRUE(refuses("write it into an existing tensor", [&](const Floats& in) { return outside = in; }));
  outside = numbers({0, 0});
  EXPECT_TRUE(
      refuses("gives history to a tensor from outside", [&](const Floats& /*in*/) { return outside.add_(weight); }));
  Floats variable = x;
  EXPECT_FAILS("assigning to an argument", gw::compile([](Floats& in) { in = in + 1; }, as_static)(variable));
  EXPECT_FALSE(weight.grad().defined());

  // No gradient is lost in silence.
  const auto forward = compiled([&](const Floats& in) { return in * weight; }, as_static);
  for (int call = 0; call < 2; ++call) EXPECT_FAILS("call backward() inside", (forward(x) + weight).sum().backward());
  EXPECT_FAILS("ops that ran before",
               compiled([](const Floats& in) { return in.sum().backward(), in; }, as_static)(weight + 1));
  EXPECT_HOLDS(forward(x), {1, 2});
}

}  // namespace
}  // namespace compile_test
