// What gradwell::compile promises, on the test device. Expected values are worked out by hand, or are eager mode's,
// which the op table checks against PyTorch.
#include <optional>

#include "support/checks.hpp"

namespace compile_test {
namespace {

using Floats = Tensor<float>;
using Labels = Tensor<std::int64_t>;
// One type for most functions, so that the front end is built once.
using Unary = std::function<Floats(const Floats&)>;

gw::Compiled<Unary> compiled(const Unary& function) { return gw::compile(function); }
Floats numbers(const gw::detail::NestedValues<float>& values) { return gw::tensor(values, test_device()); }
Floats noise(const Shape& shape) { return gw::randn(shape, test_device()); }

template <class Function>
testing::AssertionResult says(const gw::Compiled<Function>& function, const std::string& words) {
  const std::string text = function.explain();
  return text.find(words) != std::string::npos ? testing::AssertionSuccess() : testing::AssertionFailure() << text;
}

testing::AssertionResult near(const Floats& actual, const Floats& expected, double tolerance = 2e-5) {
  if (actual.shape() != expected.shape()) return testing::AssertionFailure() << "the shape is " << actual.shape();
  return all_close(values_of(actual), values_of(expected), tolerance, tolerance);
}

/// Enough calls to record, warm up and replay a graph.
void expect_as_eager(const gw::Compiled<Unary>& fast, const Unary& function, const Shape& shape) {
  for (int call = 0; call < 4; ++call) {
    const Floats x = noise(shape);
    EXPECT_TRUE(near(fast(x), function(x))) << "call " << call << '\n' << fast.explain();
  }
  EXPECT_TRUE(has_replayed(fast.explain()));
}

TEST(Compile, KeepsArgumentsApartAndOldResultsWhole) {
  const auto fast = gw::compile([](const Floats& a, const Floats& b) { return a - 2 * b; });
  const Floats one = numbers({1});
  std::vector<Floats> results{fast(one, one)};
  for (int i = 0; i < 8; ++i) results.push_back(fast(numbers({5 + i}), one));
  results.push_back(fast(one, one));
  EXPECT_HOLDS(gw::cat(results), {-1, 3, 4, 5, 6, 7, 8, 9, 10, -1});

  const Floats captured = numbers({10});
  const auto mixed = gw::compile([&](const Floats& x) { return std::tuple(x - captured, captured, x, x.slice(0, 0)); });
  (void)mixed(captured);
  const auto [difference, same, given, view] = mixed(one);
  EXPECT_HOLDS(difference, {-9});
  EXPECT_TRUE(same.is_same(captured) && given.is_same(one));
  view.add_(1);
  EXPECT_HOLDS(one, {2});
}

TEST(Compile, WritesThroughArgumentsEvenWhenTheyOverlap) {
  const auto fast = gw::compile([](Floats& target, const Floats& source) {
    target += source * 2;
    target *= source;
  });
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

TEST(Compile, EachSignatureHasAPlanInABoundedCache) {
  int runs = 0;
  const auto fast = gw::compile(
      [&](const auto& x, double factor, const std::optional<Floats>& extra) {
        ++runs;
        return std::pair(gw::cast<float>(x) * factor + (extra ? *extra : numbers(0)), x.size(0));
      },
      {.max_plans = 6});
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

TEST(Compile, FollowsTrainAndEvalModes) {
  nn::Dropout dropout(1);
  const auto fast = gw::compile(dropout);
  const auto switching = compiled([&](const Floats& x) { return dropout.eval(), nn::Dropout(1)(x) + dropout(x); });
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

/// Every parameter, buffer, optimizer state and loss of a run in which everything moves.
std::vector<Floats> train(bool is_compiled, int variant) {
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
  const auto fast = gw::compile(step);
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
    EXPECT_TRUE(variant == 3 || has_replayed(fast.explain()));
    EXPECT_TRUE(says(fast, variant == 1 ? "recordings: 3;" : "recordings: 2;"));
  }
  for (const gw::StateDict& state : {model.state_dict(), optimizer.state_dict(), schedule.state_dict()}) {
    for (const auto& [name, tensor] : state) record.push_back(tensor.cast<float>());
  }
  return record;
}

TEST(Compile, TrainsAsEagerModeDoes) {
  for (int variant = 0; variant < 4; ++variant) {
    const std::vector<Floats> eager = train(false, variant);
    const std::vector<Floats> fast = train(true, variant);
    ASSERT_EQ(fast.size(), eager.size());
    for (std::size_t i = 0; i < eager.size(); ++i)
      EXPECT_TRUE(near(fast[i], eager[i])) << "variant " << variant << ", tensor " << i;
  }
}

TEST(Compile, SeesEveryKindOfChangeToWeights) {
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
  const auto fast = compiled(infer);
  const auto check = [&](const char* change) {
    SCOPED_TRACE(change);
    expect_as_eager(fast, infer, {2, 3, 4, 4});
  };
  check("none");
  EXPECT_TRUE(says(fast, "convolution + "));
  EXPECT_FALSE(says(fast, "  batch_norm"));

  gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  const auto learn =
      compiled([&](const Floats& x) { return optimizer.zero_grad(), model(x).sum().backward(), optimizer.step(), x; });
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

TEST(Compile, FollowsCapturedHandles) {
  const Floats both = numbers({1, 10});
  Floats front = both[0];
  Floats back = both[1];
  const auto fast = compiled([&](const Floats& x) { return x * front; });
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
      compiled([&](const Floats& x) { return extra.defined() ? x * batch[0] + extra : x * batch[0]; });
  for (int i = 0; i < 2; ++i) {
    batch = both.unbind();
    if (i == 1) batch.erase(batch.begin());
    for (int call = 0; call < 2; ++call) EXPECT_HOLDS(from_container(numbers(2)), {i == 0 ? 2.0 : 20.0});
  }
  extra = numbers(1);
  EXPECT_HOLDS(from_container(numbers(2)), {21});

  const auto counting = compiled([&](const Floats& x) { return extra.add_(x).detach(); });
  Floats seen;
  for (int call = 0; call < 4; ++call) {
    seen = counting(numbers(1));
    leaf({1}).register_hook([](const Floats& /*gradient*/) {});
  }
  EXPECT_HOLDS(seen, {5});
  EXPECT_TRUE(says(counting, "recordings: 1;"));

  const auto swapping = compiled([&](const Floats& x) { return std::swap(front, back), x * front; });
  EXPECT_HOLDS(swapping(numbers(2)), {2});
  EXPECT_FAILS("write it into an existing tensor", swapping(numbers(2)));
}

TEST(Compile, FollowsGradientsOfArgumentsAndFrozenWeights) {
  const Floats weight = leaf({2, 3});
  const auto fast = compiled([&](const Floats& x) { return (x * weight).sum().backward(), x.grad(); });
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
  const auto descend = compiled([&](const Floats& x) {
    return optimizer.zero_grad(), (x * x).sum().backward(), optimizer.step(), x.detach() * 1;
  });
  for (const double expected : {4.0, 2.0, 1.0, 0.5}) EXPECT_HOLDS(descend(image), {expected});
  EXPECT_TRUE(says(descend, "replayed 3 times"));
  EXPECT_HOLDS(descend(leaf({3})), {3});
  EXPECT_HOLDS(image, {0.5});

  const auto slope = compiled([](const Floats& x) {
    x.requires_grad_();
    return gw::grad(gw::grad(gw::pow(x, 3).sum(), x, {.create_graph = true}).sum(), x);
  });
  for (int i = 0; i < 3; ++i) {
    const Floats x = numbers({i});
    EXPECT_HOLDS(slope(x), {6.0 * i});
    EXPECT_TRUE(x.requires_grad());
  }
}

TEST(Compile, SeesAnArgumentThatIsAlsoCapturedAsOneLeaf) {
  const Floats weight = leaf({3});
  const auto slope = compiled([&](const Floats& p) { return gw::grad((weight * 10 + p * p).sum(), p); });
  for (int call = 0; call < 3; ++call) {
    EXPECT_HOLDS(slope(leaf({3})), {6});
    EXPECT_HOLDS(slope(weight), {16});
  }
  const auto descend =
      compiled([&](const Floats& p) { return weight.set_grad({}), (p * 3 + weight * 3).sum().backward(), p.grad(); });
  for (int call = 0; call < 2; ++call) EXPECT_HOLDS(descend(weight), {6});
  gw::HookHandle hook = weight.register_hook([](const Floats& gradient) { return gradient.clamp(-1, 1); });
  for (int call = 0; call < 2; ++call) EXPECT_HOLDS(descend(weight), {1});
  hook.remove();
  EXPECT_HOLDS(descend(weight), {6});
  EXPECT_FALSE(compiled([&](const Floats& p) { return p.requires_grad_(false), weight * 2; })(weight).requires_grad());
  EXPECT_FALSE(weight.requires_grad());
}

TEST(Compile, ReturnsLeavesAndRunsAnOptimizerOfItsOwn) {
  const auto descend = compiled([](const Floats& w) {
    Floats next = w.detach().clone().requires_grad_();
    gw::optim::SGD optimizer({next}, {.lr = 0.25, .momentum = 0.5});
    (next * next).sum().backward();
    optimizer.step();
    return next;
  });
  Floats w = leaf({16});
  for (const double expected : {8.0, 4.0, 2.0, 1.0}) {
    w = descend(w);
    EXPECT_HOLDS(w, {expected});
    EXPECT_HOLDS(w.grad(), {4 * expected});
    EXPECT_TRUE(w.is_leaf() && w.requires_grad());
  }
  EXPECT_TRUE(says(descend, "recordings: 1;"));
}

TEST(Compile, MakesStateOnceAndConstantsAfresh) {
  Floats total;
  const auto fast = compiled([&](const Floats& x) {
    if (!total.defined()) total = gw::zeros_like(x);
    return numbers({1, 2}).add_(total.add_(x)) * numbers({1, -1});
  });
  for (int i = 1; i <= 5; ++i) EXPECT_HOLDS(fast(numbers({1, 1})), {1.0 + i, -2.0 - i});
  EXPECT_TRUE(says(fast, "replayed 3 times"));

  const auto nested = compiled([&](const Floats& x) { return gw::manual_seed(1), fast(x).cpu() * 0 + gw::rand({2}); });
  const Floats first = nested(numbers({1, 1}));
  for (int i = 0; i < 3; ++i) EXPECT_HOLDS(nested(numbers({1, 1})), values_of(first));
  EXPECT_HOLDS(total, {9, 9});
}

TEST(Compile, RefusesWhatItCannotReplay) {
  const Floats x = numbers({1, 2});
  const auto refuses = [&](const std::string& words, const Unary& function) {
    const auto fast = compiled(function);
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
  EXPECT_FAILS("assigning to an argument", gw::compile([](Floats& in) { in = in + 1; })(variable));
  EXPECT_FALSE(weight.grad().defined());

  // No gradient is lost in silence.
  const auto forward = compiled([&](const Floats& in) { return in * weight; });
  for (int call = 0; call < 2; ++call) EXPECT_FAILS("call backward() inside", (forward(x) + weight).sum().backward());
  EXPECT_FAILS("ops that ran before", compiled([](const Floats& in) { return in.sum().backward(), in; })(weight + 1));
  EXPECT_HOLDS(forward(x), {1, 2});
}

TEST(Compile, ChecksValuesOnEachReplay) {
  const auto fast = gw::compile([](const Floats& x, const Labels& y) { return gw::cross_entropy(x, y); });
  const auto loss = [&](std::int64_t label) {
    return fast(numbers({{0, 0}}), gw::full<std::int64_t>({1}, label, test_device())).item();
  };
  for (int call = 0; call < 3; ++call) EXPECT_FLOAT_EQ(loss(1), 0.6931472F);
  EXPECT_FAILS("label 2 at position 0 is out of range", loss(2));
  EXPECT_FLOAT_EQ(loss(0), 0.6931472F);
}

TEST(Compile, ExplainsWhatItFusedAndDropped) {
  const Unary chain = [](const Floats& x) {
    (void)gw::exp(x);
    return gw::tanh(x * 2 + 1).sum(0) * 3;
  };
  const auto fast = compiled(chain);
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

TEST(Compile, FusesIntoProductsOfAnySize) {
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
      const auto fast = compiled(function);
      expect_as_eager(fast, function, {widths[0], rows});
      EXPECT_TRUE(says(fast, "matmul + bias + silu + add"));
    }
  }

  // Large enough for Winograd's path, which an infinity must leave.
  const nn::Conv2d<> conv(32, 72, 3, {.padding = 1});
  const Floats skip = conv(noise({1, 32, 30, 42}));
  const Unary block = [&](const Floats& x) { return gw::tanh(conv(x) * 0.25 + skip); };
  const auto fast = compiled(block);
  expect_as_eager(fast, block, {1, 32, 30, 42});
  EXPECT_TRUE(says(fast, "convolution + bias + mul + add + tanh"));
  const Floats x = noise({1, 32, 30, 42});
  x[0][0][5][5].fill_(inf);
  EXPECT_TRUE(near(fast(x), block(x)));
  expect_as_eager(fast, block, {1, 32, 30, 42});
}

TEST(Compile, StreamsALargeChain) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "only the CPU streams";
  const auto fast = compiled([](const Floats& x) { return (x * 2 + 1).abs(); });
  const Floats x = gw::arange(4'200'001);
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(gw::equal(fast(x), gw::arange(1, 8'400'002, 2)));
}

}  // namespace
}  // namespace compile_test
