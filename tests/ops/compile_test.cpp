// What gradwell::compile promises on the test device, both by default and with `assume_static`.
#include <array>
#include <optional>

#include "ops/compile_checks.hpp"

namespace compile_test {
namespace {

struct Compile : testing::TestWithParam<bool> {
  static gw::CompileOptions options() { return {.assume_static = GetParam()}; }
};
INSTANTIATE_TEST_SUITE_P(, Compile, testing::Bool(), [](const auto& mode) { return mode.param ? "static" : "listed"; });

TEST_P(Compile, KeepsArgumentsApartAndOldResultsWhole) {
  const auto fast = gw::compile([](const Floats& a, const Floats& b) { return a - 2 * b; }, options());
  const Floats one = numbers({1});
  std::vector<Floats> results{fast(one, one)};
  for (int i = 0; i < 8; ++i) results.push_back(fast(numbers({5 + i}), one));
  results.push_back(fast(one, one));
  EXPECT_HOLDS(gw::cat(results), {-1, 3, 4, 5, 6, 7, 8, 9, 10, -1});

  const Floats captured = numbers({10});
  const auto mixed =
      gw::compile([&](const Floats& x) { return std::tuple(x - captured, captured, x, x.slice(0, 0)); }, options());
  (void)mixed(captured);
  const auto [difference, same, given, view] = mixed(one);
  EXPECT_HOLDS(difference, {-9});
  EXPECT_TRUE(same.is_same(captured) && given.is_same(one));
  view.add_(1);
  EXPECT_HOLDS(one, {2});
}

/// Every parameter, buffer, optimizer state and loss of a run in which everything moves.
std::vector<Floats> train(bool is_compiled, int variant, const gw::CompileOptions& options = {}) {
  gw::manual_seed(5);
  nn::Sequential model{nn::Conv2d(2, 4, 3, {.bias = false}),
                       nn::BatchNorm2d(4, {.momentum = variant == 0 ? std::optional(0.1) : std::nullopt}),
                       nn::Tanh(),
                       nn::Flatten(),
                       nn::Dropout(0.3),
                       nn::Linear(16, 3)};
  model.to(test_device());
  gw::optim::Adam optimizer(model.parameters(), {.lr = 0.01});
  gw::optim::OneCycleLR schedule(optimizer, 0.05, {.total_steps = 20});
  const std::function<Floats(const Floats&, const Labels&)> step = [&](const Floats& x, const Labels& y) {
    if (variant < 2) optimizer.zero_grad({.set_to_none = variant == 0});
    Floats loss = gw::cross_entropy(model(x + 0.1 * gw::randn_like(x)), y);
    loss.backward();
    if (variant == 3) return loss;  // gradients add up over calls
    gw::optim::clip_grad_norm_(model.parameters(), 0.5);
    optimizer.step();
    if (variant == 2) optimizer.zero_grad();
    if (variant != 1) schedule.step();
    return loss;
  };
  const auto fast = gw::compile(step, options);
  std::vector<Floats> record;
  gw::StateDict saved;
  for (int i = 0; i < 12; ++i) {
    const Floats x = noise({6, 2, 4, 4});
    const Labels y = gw::randint(3, {6}, test_device());
    record.push_back((is_compiled ? fast(x, y) : step(x, y)).detach());
    if (variant == 1) schedule.step();
    if (i == 4 && variant != 2) record.push_back(model.parameters<float>()[0].grad());
    if (variant == 3 && i % 3 == 2) optimizer.step(), optimizer.zero_grad();
    if (i == 7) optimizer.load_state_dict(saved = optimizer.state_dict());
  }
  if (is_compiled) {
    // Without the pool or `assume_static`, new gradients have new addresses, which no graph can follow.
    const bool addresses_repeat = options.assume_static || gw::detail::caching_enabled();
    EXPECT_TRUE(variant == 3 || !addresses_repeat || has_replayed(fast.explain()));
    // Variant 3 has a plan for each state of the gradients. One finds new weights at every call, and stops packing
    // them.
    const std::array<int, 4> listed{1, 2, 1, test_device().is_cpu() ? 3 : 2};
    const int recordings = !options.assume_static ? listed.at(variant) : variant == 1 ? 3 : 2;
    EXPECT_TRUE(says(fast, "recordings: " + std::to_string(recordings) + ";"));
  }
  for (const gw::StateDict& state : {model.state_dict(), optimizer.state_dict(), schedule.state_dict()}) {
    for (const auto& [name, tensor] : state) record.push_back(tensor.cast<float>());
  }
  return record;
}

TEST_P(Compile, TrainsAsEagerModeDoes) {
  for (int variant = 0; variant < 4; ++variant) {
    const std::vector<Floats> eager = train(false, variant);
    const std::vector<Floats> fast = train(true, variant, options());
    ASSERT_EQ(fast.size(), eager.size());
    for (std::size_t i = 0; i < eager.size(); ++i)
      EXPECT_TRUE(near(fast[i], eager[i])) << "variant " << variant << ", tensor " << i;
  }
}

TEST_P(Compile, FoldsALayerScaleIntoTheWeights) {
  const gw::NoGrad no_grad;
  nn::Sequential convolution{nn::Conv2d(3, 8, 1)};
  nn::Sequential linear{nn::Linear(8, 8)};
  convolution.to(test_device());
  linear.to(test_device());
  Floats scale = noise({8});
  // The last scale runs along the rows, which are as many as the channels.
  const Unary infer = [&](const Floats& x) {
    const Floats rows = gw::mean(convolution(x) * scale.reshape({8, 1, 1}), {2, 3});
    return linear(scale * linear(rows) + rows) * scale.reshape({8, 1});
  };
  const auto fast = compiled(infer, options());
  expect_as_eager(fast, infer, {8, 3, 4, 4});
  if (test_device().is_cpu()) {
    EXPECT_TRUE(says(fast, "convolution + bias + scale"));
    EXPECT_TRUE(says(fast, "matmul + bias + scale"));
  }
  scale.add_(1);
  expect_as_eager(fast, infer, {8, 3, 4, 4});
}

TEST_P(Compile, SeesEveryKindOfChangeToWeights) {
  const auto make = [] {
    nn::Sequential model{nn::Conv2d(3, 8, 3), nn::BatchNorm2d(8), nn::ReLU(),       nn::Flatten(),
                         nn::Linear(32, 20),  nn::Tanh(),         nn::Linear(20, 7)};
    model.to(test_device());
    (void)model(noise({5, 3, 4, 4}));
    model.eval();
    return model;
  };
  auto model = make();
  const Unary infer = [&](const Floats& x) {
    const gw::NoGrad no_grad;
    return model(x);
  };
  const auto fast = compiled(infer, options());
  const auto check = [&](const char* change) {
    SCOPED_TRACE(change);
    expect_as_eager(fast, infer, {2, 3, 4, 4});
  };
  check("none");
  EXPECT_TRUE(says(fast, "convolution + "));
  EXPECT_FALSE(says(fast, "  batch_norm"));

  gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  const auto learn =
      compiled([&](const Floats& x) { return optimizer.zero_grad(), model(x).sum().backward(), optimizer.step(), x; },
               options());
  for (int i = 0; i < 3; ++i) {
    (void)learn(noise({2, 3, 4, 4}));
    check("a compiled optimizer");
  }
  model(noise({2, 3, 4, 4})).sum().backward();
  optimizer.step();
  check("an eager optimizer");
  model.load_state_dict(make().state_dict());
  check("load_state_dict");
  EXPECT_TRUE(says(fast, "recordings: 1;"));

  model.to(gw::Device::cpu());
  model.load_state_dict(make().state_dict());
  model.to(test_device());
  check("to");
  model[4].as<nn::Linear<>>().weight = noise({20, 32});
  check("another tensor");
  gw::HookHandle hook = model[5].register_forward_hook([](const Floats& /*x*/, const Floats& y) { return y * 2; });
  check("a hook");
  hook.remove();
  check("no hook");
  model.push_back(nn::Sigmoid());
  check("another layer");
  std::swap(model[2], model[5]);
  check("layers that trade places");
  model = make();
  check("another model");
  if (!test_device().is_cpu()) return;
  float* const raw = model[6].as<nn::Linear<>>().weight.data();
  for (int i = 0; i < 2; ++i) {
    raw[i] += 1;
    check("a pointer");
  }
}

TEST_P(Compile, FollowsGradientsOfArgumentsAndFrozenWeights) {
  const Floats weight = leaf({2, 3});
  const auto fast = compiled([&](const Floats& x) { return (x * weight).sum().backward(), x.grad(); }, options());
  for (int i = 1; i < 5; ++i) {
    const Floats x = leaf({i, 1});
    weight.requires_grad_(i != 3);
    EXPECT_HOLDS(fast(x), {2, 3});
    EXPECT_HOLDS(fast(x), {4, 6});
    EXPECT_HOLDS(x.grad(), {4, 6});
  }
  EXPECT_HOLDS(weight.grad(), {14, 6});
  for (int i = 0; i < 3; ++i) {
    weight.set_grad({});
    EXPECT_HOLDS(fast(weight), {4, 6});
  }

  const Floats image = leaf({8});
  gw::optim::SGD optimizer({image}, {.lr = 0.25});
  const auto descend = compiled(
      [&](const Floats& x) {
        return optimizer.zero_grad(), (x * x).sum().backward(), optimizer.step(), x.detach() * 1;
      },
      options());
  for (const double expected : {4.0, 2.0, 1.0, 0.5}) EXPECT_HOLDS(descend(image), {expected});
  EXPECT_TRUE(says(descend, "replayed 3 times"));
  EXPECT_HOLDS(descend(leaf({3})), {3});
  EXPECT_HOLDS(image, {0.5});

  const auto slope = compiled(
      [](const Floats& x) {
        x.requires_grad_();
        return gw::grad(gw::grad(gw::pow(x, 3).sum(), x, {.create_graph = true}).sum(), x);
      },
      options());
  for (int i = 0; i < 3; ++i) {
    const Floats x = numbers({i});
    EXPECT_HOLDS(slope(x), {6.0 * i});
    EXPECT_TRUE(x.requires_grad());
  }
}

TEST_P(Compile, SeesAnArgumentThatIsAlsoCapturedAsOneLeaf) {
  const Floats weight = leaf({3});
  const auto slope = compiled([&](const Floats& p) { return gw::grad((weight * 10 + p * p).sum(), p); }, options());
  for (int call = 0; call < 3; ++call) {
    EXPECT_HOLDS(slope(leaf({3})), {6});
    EXPECT_HOLDS(slope(weight), {16});
  }
  const auto descend = compiled(
      [&](const Floats& p) { return weight.set_grad({}), (p * 3 + weight * 3).sum().backward(), p.grad(); }, options());
  for (int call = 0; call < 2; ++call) EXPECT_HOLDS(descend(weight), {6});
  gw::HookHandle hook = weight.register_hook([](const Floats& gradient) { return gradient.clamp(-1, 1); });
  for (int call = 0; call < 2; ++call) EXPECT_HOLDS(descend(weight), {1});
  hook.remove();
  EXPECT_HOLDS(descend(weight), {6});
  EXPECT_FALSE(compiled([&](const Floats& p) { return p.requires_grad_(false), weight * 2; }, options())(weight)
                   .requires_grad());
  EXPECT_FALSE(weight.requires_grad());
}

TEST_P(Compile, ReturnsLeavesAndRunsAnOptimizerOfItsOwn) {
  const auto descend = compiled(
      [](const Floats& w) {
        Floats next = w.detach().clone().requires_grad_();
        gw::optim::SGD optimizer({next}, {.lr = 0.25, .momentum = 0.5});
        (next * next).sum().backward();
        optimizer.step();
        return next;
      },
      options());
  Floats w = leaf({16});
  for (const double expected : {8.0, 4.0, 2.0, 1.0}) {
    w = descend(w);
    EXPECT_HOLDS(w, {expected});
    EXPECT_HOLDS(w.grad(), {4 * expected});
    EXPECT_TRUE(w.is_leaf() && w.requires_grad());
  }
  EXPECT_TRUE(says(descend, "recordings: 1;"));
}

TEST_P(Compile, ChecksValuesOnEachReplay) {
  const auto fast = gw::compile([](const Floats& x, const Labels& y) { return gw::cross_entropy(x, y); }, options());
  const auto loss = [&](std::int64_t label) {
    return fast(numbers({{0, 0}}), gw::full<std::int64_t>({1}, label, test_device())).item();
  };
  for (int call = 0; call < 3; ++call) EXPECT_FLOAT_EQ(loss(1), 0.6931472F);
  EXPECT_FAILS("label 2 at position 0 is out of range", loss(2));
  EXPECT_FLOAT_EQ(loss(0), 0.6931472F);
}

TEST_P(Compile, ExplainsWhatItFusedAndDropped) {
  const Unary chain = [](const Floats& x) {
    (void)gw::exp(x);
    return gw::tanh(x * 2 + 1).sum(0) * 3;
  };
  const auto fast = compiled(chain, options());
  EXPECT_TRUE(says(fast, "no plan yet"));
  expect_as_eager(fast, chain, {4, 64});
  EXPECT_TRUE(says(fast, "mul + add + tanh -> float32 [4, 64], fused"));
  EXPECT_TRUE(says(fast, "6 recorded, 1 dead"));
  EXPECT_TRUE(says(fast, "arena: 1280 bytes"));

  gw::Profiler profiler;
  (void)fast(gw::ones({4, 64}, test_device()));
  EXPECT_NE(profiler.table().find("fused"), std::string::npos);
  const Floats huge = gw::full({4, 64}, 100, test_device());
  const gw::DetectAnomaly detect;
  EXPECT_FAILS("DetectAnomaly: exp", fast(huge));
}

TEST_P(Compile, FusesIntoProductsOfAnySize) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "a GPU's libraries take no chains";
  const Threads threads(3);
  const gw::NoGrad no_grad;
  for (const Shape& widths : {Shape{16, 64, 32, 2}, Shape{19, 53, 1, 45, 3}, Shape{300, 700, 130}, Shape{5, 100}}) {
    for (const std::int64_t rows : {1, 2, 13, 200}) {
      const nn::MLP<> model({widths.begin(), widths.end()},
                            {.activation = rows % 2 == 0 ? nn::Activation::relu : nn::Activation::tanh});
      const Floats bias = noise({widths.back()});
      const Floats matrix = noise({widths.back(), widths.back()}) / 8;
      const Unary function = [&](const Floats& x) {
        const Floats hidden = model(x.t());
        return gw::silu(gw::matmul(hidden, matrix) + bias) + hidden;
      };
      const auto fast = compiled(function, options());
      expect_as_eager(fast, function, {widths[0], rows});
      EXPECT_TRUE(says(fast, "matmul + bias + silu + add"));
    }
  }

  // Large enough for Winograd's path, which an infinity must leave.
  const nn::Conv2d<> conv(32, 72, 3, {.padding = 1});
  const Floats skip = conv(noise({1, 32, 30, 42}));
  const Unary block = [&](const Floats& x) { return gw::tanh(conv(x) * 0.25 + skip); };
  const auto fast = compiled(block, options());
  expect_as_eager(fast, block, {1, 32, 30, 42});
  EXPECT_TRUE(says(fast, "convolution + bias + mul + add + tanh"));
  const Floats x = noise({1, 32, 30, 42});
  x[0][0][5][5].fill_(inf);
  EXPECT_TRUE(near(fast(x), block(x)));
  expect_as_eager(fast, block, {1, 32, 30, 42});
}

/// A training step of a deep stack of `block`s. Returns the gradients, and the peak of the memory that tensors took.
std::pair<std::vector<Floats>, std::int64_t> step_through(const std::function<void(nn::Sequential<>&)>& add_block,
                                                          const Shape& shape,
                                                          const std::optional<gw::CompileOptions>& options) {
  gw::manual_seed(2);
  nn::Sequential<> model;
  for (int i = 0; i < 5; ++i) add_block(model);
  const Floats x = noise(shape);
  const Unary step = [&](const Floats& input) {
    model.zero_grad();
    gw::sin(model(input)).mean().backward();
    return input;
  };
  const Unary run = options ? Unary(compiled(step, *options)) : step;
  for (int call = 0; call < 2; ++call) (void)run(x);
  gw::reset_peak_memory_stats();
  (void)run(x);
  const std::int64_t peak = gw::memory_stats().peak_allocated;
  std::vector<Floats> record;
  for (const Floats& parameter : model.parameters<float>()) record.push_back(parameter.grad().cpu() * 100);
  for (const auto& [name, tensor] : model.state_dict()) record.push_back(tensor.cast<float>());
  return {record, peak};
}

TEST_P(Compile, KeepsLessForTheBackwardPass) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "only the CPU's plans recompute";
  const Threads threads(3);
  const auto check = [](const Shape& shape, const std::function<void(nn::Sequential<>&)>& add_block) {
    SCOPED_TRACE(to_string(shape));
    const std::int64_t before = gw::memory_stats().allocated;
    const auto [eager, eager_peak] = step_through(add_block, shape, std::nullopt);
    const std::int64_t between = gw::memory_stats().allocated;
    const auto [fast, peak] = step_through(add_block, shape, options());
    for (std::size_t i = 0; i < eager.size(); ++i) EXPECT_TRUE(near(fast[i], eager[i], 1e-4)) << "tensor " << i;
    EXPECT_LE(4 * (peak - between), 3 * (eager_peak - before));
  };
  const auto add = [](nn::Sequential<>& model, auto... layers) { (model.push_back(std::move(layers)), ...); };
  check({6, 12, 25, 27}, [&](auto& model) { add(model, nn::Conv2d(12, 12, 1), nn::BatchNorm2d(12), nn::SiLU()); });
  check({5, 12, 25, 31}, [&](auto& model) { add(model, nn::Conv2d(12, 12, 1), nn::GroupNorm(3, 12), nn::GELU()); });
  check({4, 5, 3001}, [&](auto& model) { add(model, nn::GroupNorm(1, 5), nn::SiLU(), nn::BatchNorm1d(5), nn::ELU()); });
  check({4, 20, 700}, [&](auto& model) { add(model, nn::Conv1d(20, 20, 3, {.padding = 1}), nn::GELU()); });
  check({1500, 37},
        [&](auto& model) { add(model, nn::LayerNorm(37), nn::Linear(37, 37), nn::GELU(), nn::Dropout(0.2)); });
}

TEST_P(Compile, StreamsALargeChain) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "only the CPU streams";
  const auto fast = compiled([](const Floats& x) { return (x * 2 + 1).abs(); }, options());
  const Floats x = gw::arange(4'200'001);
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(gw::equal(fast(x), gw::arange(1, 8'400'002, 2)));
}

}  // namespace
}  // namespace compile_test
