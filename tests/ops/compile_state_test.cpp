// By default, a compiled function does what the eager one does, whatever C++ state it reads or changes.
#include <future>
#include <thread>

#include "ops/compile_checks.hpp"

namespace compile_test {
namespace {

TEST(CompileState, ChangingNumbersAreInputsOfOnePlan) {
  float temperature = 1;
  std::int64_t row = 0;
  int calls = 0;
  const Floats table = numbers({{1, 2}, {3, 4}, {5, 6}});
  const auto fast = compiled([&](const Floats& x) { return ++calls, gw::relu(x / temperature + table[row]) * calls; });
  for (int call = 1; call <= 12; ++call) {
    temperature = static_cast<float>(call);
    row = call % 3;
    const double first = 2.0 * static_cast<double>(row) + 1;
    EXPECT_HOLDS(fast(numbers({12, 24})), {12 + first * call, 24 + (first + 1) * call});
  }
  EXPECT_TRUE(says(fast, "div + add + relu + mul"));
  EXPECT_TRUE(says(fast, "recordings: 1;"));
}

TEST(CompileState, ChangingPlacesAndOptionsCostOneMorePlan) {
  const Floats history = gw::zeros({8}, test_device());
  std::int64_t place = 0;
  const auto keep = compiled([&](const Floats& x) {
    const Floats squares = x * x;
    history[place].copy_(squares[place % 3] + history[0]);
    return history.slice(0, 0, 1);
  });
  for (; place < 8; ++place) (void)keep(numbers({1, 2, 3}));
  EXPECT_HOLDS(history, {1, 5, 10, 2, 5, 10, 2, 5});
  EXPECT_TRUE(says(keep, "recordings: 3;")) << "the first call uses less of `history`";

  double p = 0;
  const Unary drop = [&](const Floats& x) { return gw::dropout(gw::layer_norm(x, {50}, {}, {}, {.eps = p}), p); };
  const auto fast = compiled(drop);
  const Floats x = noise({4, 50});
  for (int call = 1; call < 9; ++call) {
    p = call / 10.0;
    gw::manual_seed(call);
    const Floats eager = drop(x);
    gw::manual_seed(call);
    EXPECT_TRUE(near(fast(x), eager));
  }
  EXPECT_TRUE(says(fast, "recordings: 2;"));
}

TEST(CompileState, BranchesHooksAndContainersSimplyRun) {
  nn::Sequential model{nn::LeakyReLU()};
  std::vector<Floats> seen;
  const gw::HookHandle hook =
      model[0].register_forward_hook([&](const Floats& /*x*/, const Floats& y) { seen.push_back(y); });
  Floats state = numbers({0});
  std::vector<float> terms;
  const auto fast = compiled([&](const Floats& x) {
    state = state + model(x);
    for (const float term : terms) state = state + numbers({term});
    return state.item() > 5 ? state * -1 : state * 1;
  });
  EXPECT_HOLDS(fast(numbers({2})), {2});
  terms = {1};
  EXPECT_HOLDS(fast(numbers({2})), {5});
  terms = {3};
  EXPECT_HOLDS(fast(numbers({1})), {-9});
  EXPECT_HOLDS(gw::cat(seen), {2, 2, 1});

  Floats variable = numbers({1});
  const auto assign = gw::compile([](Floats& in) { in = in + 1; });
  for (int call = 0; call < 3; ++call) assign(variable);
  EXPECT_HOLDS(variable, {4});
}

TEST(CompileState, TheTapeCrossesIt) {
  const Floats weight = leaf({2, 3});
  const auto forward = compiled([&](const Floats& x) { return gw::exp(x * weight - x * weight) * x * weight; });
  const auto backward = compiled([](const Floats& y) { return y.sum().backward(), y; });
  for (int call = 1; call <= 3; ++call) {
    (void)backward(forward(numbers({1, 10})) * 2);
    EXPECT_HOLDS(weight.grad(), {2.0 * call, 20.0 * call});
  }
}

TEST(CompileState, OptimizerOptionsAndSeedsTakeEffectInOrder) {
  const Floats weight = leaf({8});
  gw::optim::SGD optimizer({weight}, {.lr = 1});
  const auto fast = compiled([&](const Floats& x) {
    for (int half = 0; half < 2; ++half) {
      optimizer.zero_grad();
      (weight * x).sum().backward();
      optimizer.step();
      optimizer.set_lr(optimizer.lr() / 2);
    }
    gw::manual_seed(3);
    const Floats first = noise({1});
    gw::manual_seed(3);
    return weight.detach() + first - noise({1});
  });
  for (const double expected : {2.0, 0.5, 0.125}) EXPECT_TRUE(near(fast(numbers({4})), numbers({expected})));
}

TEST(CompileState, RawPointersSeeAndGiveWhatTheyDoInEagerMode) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "the host cannot follow a GPU's pointers";
  std::array<float, 2> buffer{};
  const Floats borrowed = gw::from_blob(buffer.data(), {2});
  const Floats watched = numbers({0});
  const float* const window = watched.data();
  const Floats large = gw::ones({1 << 16});
  const auto fast = compiled([&](const Floats& x) {
    Floats total = (large * x).mean();  // enough work for the list to copy `borrowed`
    for (const float value : {1.0F, 10.0F}) {
      buffer.fill(value);
      total = total + borrowed.sum();
    }
    borrowed.mul_(x);
    watched.add_(x);
    return total + buffer[0] + *window;
  });
  EXPECT_HOLDS(fast(numbers({2})), {2 + 22 + 20 + 2});
  EXPECT_HOLDS(fast(numbers({3})), {3 + 22 + 30 + 5});

  Floats late = numbers({1});
  const auto writes_late = compiled([&](const Floats& x) {
    Floats before = late * x;
    *late.data() += 1;
    return before + late;
  });
  EXPECT_HOLDS(writes_late(numbers({10})), {12});
  EXPECT_HOLDS(writes_late(numbers({10})), {23});

  static float factor = 0;
  const gw::Kernel fill{"fill", [](const gw::KernelCall& call) { *call.output<float>().data = factor; }};
  const auto own = compiled([&](const Floats& x) {
    const Floats filled = gw::empty({1});
    factor = 7;
    fill({filled}, {});
    factor = 0;
    return filled * x;
  });
  EXPECT_HOLDS(own(numbers({2})), {14});
}

TEST(CompileState, OtherThreadsMayUseItsTensors) {
  const Floats shared = numbers({1});
  const auto fast = compiled([&](const Floats& x) {
    const Floats doubled = x * 2;
    Floats unread = x * 5;
    std::thread([&] { unread = {}; }).join();
    const Floats elsewhere = std::async(std::launch::async, [&] { return doubled + 1; }).get();
    const Floats before = elsewhere * shared;
    std::thread([&] { shared.add_(1); }).join();
    return before + shared;
  });
  for (int call = 1; call <= 3; ++call) EXPECT_HOLDS(fast(numbers({3})), {7.0 * call + call + 1});
}

TEST(CompileState, AnErrorLosesNothing) {
  const Floats total = numbers({0});
  const auto throws = compiled([&](const Floats& x) { return total.add_(x), x.view({7}); });
  EXPECT_FAILS("does not fit", throws(numbers({1})));
  EXPECT_HOLDS(total, {1});
  if (!test_device().is_cpu()) return;

  int steps = 0;
  const Floats weight = leaf({{0, 0}});
  gw::optim::SGD optimizer({weight}, {.lr = 1, .momentum = 0.5});
  const auto learn = gw::compile([&](const Labels& y) {
    gw::cross_entropy(weight * 1, y + 0).backward();
    optimizer.step();
    optimizer.zero_grad();
    ++steps;
  });
  EXPECT_FAILS("label 2 at position 0", learn(gw::tensor<std::int64_t>({2})));
  EXPECT_EQ(steps, 0);
  learn(gw::tensor<std::int64_t>({0}));
  EXPECT_HOLDS(weight, {0.5, -0.5});

  // This fault shows only once the plan runs.
  Floats kept;
  const auto guess = compiled([&](const Floats& x) {
    kept = gw::binary_cross_entropy(x * weight, gw::ones_like(weight));
    optimizer.zero_grad();
    kept.backward();
    optimizer.step();
    total.fill_(2);
    return x;
  });
  EXPECT_FAILS("must lie from 0 to 1", guess(numbers({{1, 1}})));
  EXPECT_FAILS("the tensor has no values", kept.item());
  EXPECT_FAILS("the tensor has no values", compiled([&](const Floats& x) { return x + weight.grad(); })(total));
  EXPECT_HOLDS(weight, {0.5, -0.5});
  EXPECT_HOLDS(total, {2});
  (void)guess(numbers({{1, -1}}));
  EXPECT_HOLDS(weight, {1.75, -1.75});
  EXPECT_FAILS("must lie from 0 to 1",
               compiled([](const Floats& x) { return gw::binary_cross_entropy(x, x), x; })(total));
}

TEST(CompileState, ALateErrorKeepsEarlierWritesAndReachesTheCaller) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "a GPU reports a bad value at the next read";
  const Floats total = numbers({0, 0});
  const auto fast = compiled([&](const Floats& x) {
    total.add_(1);
    const Floats loss = gw::binary_cross_entropy(x * 2, x);
    return total * loss;
  });
  EXPECT_FAILS("must lie from 0 to 1", fast(numbers({1, 1})));
  EXPECT_HOLDS(total, {1, 1});

  const auto interrupted = compiled([&](const Floats& x) {
    (void)gw::binary_cross_entropy(x * 2, x);
    total.add_(gw::rand({2}));
    std::thread([] { EXPECT_NO_THROW((void)gw::rand({1})); }).join();
    return x;
  });
  EXPECT_FAILS("must lie from 0 to 1", interrupted(numbers({1, 1})));
  EXPECT_HOLDS(total, {1, 1});
}

TEST(CompileState, ACopyThatOnlyTheListHoldsBlocksNoWrite) {
  const auto fast = compiled([](const Floats& x) {
    const Floats y = gw::conv2d(x, gw::ones({2, 2, 1, 1}, test_device()));
    const Floats total = [&] {
      const Floats flat = y.flatten(1);
      return flat.sum() + flat.max().item() + flat.sum();
    }();
    return y.mul_(2).sum() + total;
  });
  EXPECT_HOLDS(fast(gw::ones({1, 2, 2, 2}, test_device())), {32 + 16 + 2 + 16});
}

TEST(CompileState, WeightsThatKeepChangingAreNoLongerPacked) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "only the CPU packs weights";
  const Floats stack = noise({8, 40, 40});
  std::int64_t layer = 0;
  const Unary product = [&](const Floats& x) { return gw::matmul(x, stack[layer]); };
  const auto fast = compiled(product);
  expect_as_eager(fast, product, {30, 40});
  EXPECT_TRUE(says(fast, "weights prepared once"));
  const Floats x = noise({30, 40});
  for (; layer < 8; ++layer) EXPECT_TRUE(near(fast(x), product(x)));
  EXPECT_FALSE(says(fast, "weights prepared once"));
  EXPECT_TRUE(says(fast, "recordings: 2;"));
}

TEST(CompileState, RunsEagerlyWherePlansDoNotPay) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "on a GPU they always do";
  const char* const note = "some calls run eagerly";
  const auto tiny = compiled([](const Floats& x) { return x * 2; });
  const Floats one = numbers({1});
  for (int call = 0; call < 20'000; ++call) (void)tiny(one);
  EXPECT_TRUE(says(tiny, note));
  EXPECT_HOLDS(tiny(gw::ones({3})), {2, 2, 2});
  EXPECT_TRUE(says(tiny, "recordings: 2;")) << "larger arguments are not skipped";

  const auto restless = compiled([](const Floats& x) { return x.sum(); });
  for (int size = 1000; size > 0; --size) EXPECT_HOLDS(restless(gw::ones({size})), {1.0 * size});
  EXPECT_TRUE(says(restless, note));
  EXPECT_TRUE(says(restless, "plans kept: 8 of at most 8"));

  const auto large = compiled([](const Floats& x) { return x * 2 + 1; });
  const Floats many = gw::ones({20'000});
  for (int call = 0; call < 5000; ++call) (void)large(many);
  EXPECT_FALSE(says(large, note));
}

TEST(CompileState, ALongLoopHoldsLittle) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "it would take long on the emulator";
  const auto fast = compiled([](const Floats& x) {
    Floats total = x;
    for (int i = 0; i < 10'000; ++i) total = total + 1;
    return total;
  });
  const Floats x = gw::zeros({1024});
  const std::int64_t before = gw::memory_stats().allocated;
  gw::reset_peak_memory_stats();
  EXPECT_HOLDS(fast(x).mean(), {10'000});
  EXPECT_LE(gw::memory_stats().peak_allocated - before, 5 * 4096);
}

}  // namespace
}  // namespace compile_test
