// The tape: its order, its lifetimes, writes in place, and users' own functions.
#include <random>

#include "support/checks.hpp"

namespace {

TEST(Tape, LongChainsNeedNoStack) {
  const auto x = leaf({1});
  auto y = x;
  for (int i = 0; i < 200'000; ++i) y = y + 1;
  y.backward();
  y = {};
  EXPECT_HOLDS(x.grad(), {1});
}

TEST(Tape, EachNodeRunsOnce) {
  const auto x = leaf({1});
  auto y = x;
  for (int i = 0; i < 60; ++i) y = (y + y) * 0.5;
  y.backward();
  EXPECT_HOLDS(x.grad(), {1});
}

TEST(Tape, LeavesShareNoGradientBuffer) {
  const auto a = leaf({0, 0});
  const auto b = leaf({0, 0});
  const auto seed = gw::ones({2});
  (a + b).backward(seed);
  (a * 2).sum().backward();
  EXPECT_HOLDS(a.grad(), {3, 3});
  EXPECT_HOLDS(b.grad(), {1, 1});
  EXPECT_HOLDS(seed, {1, 1});

  const auto both = gw::grad((a + b).sum(), {a, b});
  both[0] *= 5;
  EXPECT_HOLDS(both[1], {1, 1});
  EXPECT_HOLDS(b.grad(), {1, 1});
}

TEST(Tape, FreesWhatItNoLongerNeeds) {
  const auto x = gw::ones({1000}).requires_grad_();
  const auto allocated = [] { return gw::memory_stats().allocated; };
  const std::int64_t before = allocated();
  auto y = gw::exp(x);
  y = x * 1;
  y += y * y;  // y's node now leads to a node that saved y
  y = {};
  EXPECT_EQ(allocated(), before);

  const auto loss = gw::exp(gw::exp(x)).sum();
  EXPECT_GE(allocated(), before + 8000);
  (void)gw::grad(loss, x);
  EXPECT_LE(allocated(), before + 64);
}

TEST(Tape, ASecondBackwardNeedsRetainGraph) {
  const auto x = leaf({3});
  const auto other = leaf({1});
  const auto y = x * x;
  y.backward({.retain_graph = true});
  y.backward();
  EXPECT_FAILS("retain_graph", (y + other).backward());
  EXPECT_HOLDS(x.grad(), {12});
  EXPECT_FALSE(other.grad().defined());

  for (const auto& scaled : {x * 2, x / 2}) {
    scaled.backward();
    EXPECT_FAILS("retain_graph", scaled.backward());
  }
  const auto saves_nothing = (other + 1).mean();
  saves_nothing.backward();
  saves_nothing.backward();
  EXPECT_HOLDS(other.grad(), {2});
}

TEST(Tape, ChangedSavedTensorsAreErrors) {
  const auto x = leaf({1, 2});
  const auto y = gw::exp(x);
  y.detach().slice(0, 1, 2) *= 2;
  EXPECT_FAILS("that exp saved for its gradient was changed in place", y.sum().backward());
  EXPECT_FALSE(x.grad().defined());
}

TEST(Tape, RefusesWhatHasNoGradient) {
  const auto x = leaf({1, 2});
  EXPECT_FAILS("has shape [2], not one element", (x * 2).backward());
  EXPECT_FAILS("gradient of shape [3] does not fit", (x * 2).backward(gw::ones({3})));
  EXPECT_FAILS("does not require grad", x.detach().sum().backward());
  EXPECT_FAILS("a leaf that requires grad", x += 1);
  EXPECT_FAILS("a view of a leaf", x[0].fill_(1));
  EXPECT_FAILS("not a leaf", (x * 2).requires_grad_(false));
  EXPECT_FAILS("only floating tensors", gw::ones<int>({1}).requires_grad_());
  EXPECT_HOLDS(x, {1, 2});
}

TEST(Grad, ReachesInnerTensorsAndNamesUnusedOnes) {
  const auto x = leaf({2});
  const auto unused = leaf({1});
  const auto inner = x * x;
  const auto y = inner * inner;
  EXPECT_FAILS("do not depend on input 1", gw::grad(y, {x, unused}));
  const auto gradients = gw::grad(y, {inner, x, unused, y}, {.allow_unused = true});
  EXPECT_HOLDS(gradients[0], {8});
  EXPECT_HOLDS(gradients[1], {32});
  EXPECT_FALSE(gradients[2].defined());
  EXPECT_HOLDS(gradients[3], {1});
  EXPECT_FALSE(x.grad().defined());
}

TEST(Grad, ReachesAnyOrder) {
  const auto x = leaf({2});
  auto y = x * x * x * x;
  for (const double expected : {32, 48, 48, 24}) {
    y = gw::grad(y, x, {.create_graph = true});
    EXPECT_HOLDS(y, {expected});
  }
  (x * x * x).backward({.create_graph = true});
  EXPECT_HOLDS(gw::grad(x.grad(), x), {12});
  x.set_grad({});  // the gradient's history leads back to x
}

TEST(Modes, NestAndRestore) {
  const auto x = leaf({1});
  const gw::NoGrad outer;
  {
    const gw::EnableGrad inner;
    EXPECT_TRUE((x * 2).requires_grad());
  }
  EXPECT_FALSE((x * 2).requires_grad());
  EXPECT_HOLDS(x -= 3, {-2});
}

TEST(Views, AWriteReachesTheBaseAndItsOtherViews) {
  const auto x = leaf({1, 2, 3});
  const auto y = x * 1;
  const auto earlier = y.slice(0, 0, 2);
  y.slice(0, 1, 3) *= 3;
  EXPECT_HOLDS(gw::grad((y * y).sum(), x, {.retain_graph = true}), {2, 36, 54});
  EXPECT_HOLDS(gw::grad(earlier.sum(), x), {1, 3, 0});
}

TEST(Views, OfAConstantGainItsHistory) {
  const auto x = leaf({2});
  const auto buffer = gw::zeros({2, 2});
  const auto column = buffer.select(1, 0);
  buffer[1].copy_(x * x);
  EXPECT_HOLDS(gw::grad(column.sum(), x), {4});

  const auto reshaped = gw::ones({4}).reshape({2, 2}).requires_grad_();
  reshaped.t().sum().backward();
  EXPECT_HOLDS(reshaped.grad(), {1, 1, 1, 1});
}

TEST(Views, TakenUnderNoGradNeverLoseAGradientSilently) {
  const auto buffer = gw::zeros({2});
  const auto view = [&] {
    const gw::NoGrad no_grad;
    return buffer.slice(0, 0, 1);
  }();
  EXPECT_FAILS("taken under NoGrad", view += leaf({1}));
  buffer += leaf({1});
  EXPECT_FAILS("taken under NoGrad", view * 2);
  const auto target = gw::zeros({1});
  EXPECT_FAILS("taken under NoGrad", target.copy_(view));
  EXPECT_HOLDS(target, {0});
}

TEST(Views, InsideAnOpAreNotTheUsers) {
  const auto w = leaf({{1, 2}, {3, 4}});
  const auto frozen = [&] {
    const gw::NoGrad no_grad;
    return std::array{gw::matmul(gw::ones({1, 2, 2}), w), gw::matmul(w, w[0]), gw::linear(w[0], w),
                      w.t().reshape({-1})};
  }();
  for (const auto& features : frozen) EXPECT_HOLDS(gw::grad((features += w[0][0]).mean(), w), {1, 0, 0, 0});
}

/// Takes random views of one square, and writes through them from each other and from the inputs.
Tensor<double> random_writes(unsigned seed, const Tensor<double>& a, const Tensor<double>& b) {
  std::mt19937 engine(seed);
  const Tensor<double> base = seed % 3 == 0 ? gw::ones<double>({3, 3}) : seed % 3 == 1 ? a * 1 : a.t().clone();
  std::vector<Tensor<double>> views{base};
  const auto pick = [&] { return views[engine() % views.size()]; };
  for (int step = 0; step < 12; ++step) {
    const Tensor<double> view = pick();
    const Tensor<double> other = pick();
    const Tensor<double> source = other.shape() == view.shape() ? other : b * other.mean();
    const auto choice = engine() % 9;
    if (choice == 0) views.push_back(view.transpose(0, -1));
    if (choice == 1 && view.ndim() > 0) views.push_back(view.slice(-1, 0, 3, 2));
    if (choice == 2 && view.ndim() > 0) views.push_back(view[-1]);
    if (choice == 3) views.push_back(view.unsqueeze(0).squeeze(0));
    if (choice == 4) view += source;
    if (choice == 5) view *= source;
    if (choice == 6) view.copy_(gw::tanh(source));
    if (choice == 7) view.fill_(0.5);
    if (choice == 8) view /= source.clone().pow(2) + 1;
  }
  const Tensor<double> wide = pick().unsqueeze(-1);
  Shape doubled = wide.shape();
  doubled[-1] = 2;
  const Tensor<double> expanded = wide.expand(doubled);
  base -= b;
  return base * pick().sum() + expanded.pow(2).mean() * a;
}

TEST(Views, RandomWritesAgreeWithFiniteDifferences) {
  const auto a = gw::linspace<double>(-0.9, 0.7, 9).reshape({3, 3}).requires_grad_();
  const auto b = gw::tensor<double>(0.6).requires_grad_();
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const auto program = [seed](const Tensor<double>& x, const Tensor<double>& y) { return random_writes(seed, x, y); };
    EXPECT_TRUE(gw::gradcheck(program, {a, b}, {.atol = 1e-6, .rtol = 1e-5}));
    EXPECT_TRUE(gw::gradgradcheck(program, {a, b}, {.atol = 1e-6, .rtol = 1e-5}));
  }
}

using Doubles = Tensor<double>;

/// Gives exp(scale * x), x * y and y's largest index.
struct Several : gw::Function<Several> {
  using Outputs = std::tuple<Doubles, Doubles, Tensor<std::int64_t>>;

  static Outputs forward(gw::Context& context, const Doubles& x, double scale, const Doubles& y) {
    const Doubles grown = gw::exp(x * scale);
    context.save_for_backward({x, y, grown});
    context.saved_data["scale"] = scale;
    return {grown, x * y, y.argmax()};
  }
  static std::array<Doubles, 2> backward(gw::Context& context, const Outputs& grads) {
    const auto& [of_grown, of_product, of_index] = grads;
    const auto scale = std::any_cast<double>(context.saved_data.at("scale"));
    return {of_grown * context.saved<double>(2) * scale + of_product * context.saved<double>(1),
            context.needs_input_grad(1) ? of_product * context.saved<double>(0) : Doubles{}};
  }
};

/// The identity, with any derivative.
struct Claims : gw::Function<Claims> {
  using Derivative = std::function<Doubles(const Doubles&)>;

  static Doubles forward(gw::Context& context, const Doubles& x, const Derivative& derivative) {
    context.saved_data["derivative"] = derivative;
    return x;
  }
  static Doubles backward(gw::Context& context, const Doubles& grad) {
    return std::any_cast<Derivative>(context.saved_data.at("derivative"))(grad);
  }
};

struct Overwrites : gw::Function<Overwrites> {
  static Doubles forward(gw::Context& /*context*/, const Doubles& x) { return x *= 2; }
  static Doubles backward(gw::Context& /*context*/, const Doubles& grad) { return grad * 2; }
};

TEST(Functions, TakeSeveralInputsAndOutputsToAnyOrder) {
  const auto x = gw::tensor<double>({0.3, -0.8}).requires_grad_();
  const auto y = gw::tensor<double>({1.5}).requires_grad_();
  const auto both = [](const Doubles& a, const Doubles& b) {
    const auto [grown, product, index] = Several::apply(a, 0.5, b);
    EXPECT_FALSE(index.requires_grad());
    return grown * product;
  };
  const auto second_only = [](const Doubles& a, const Doubles& b) { return std::get<1>(Several::apply(a, 2.0, b)); };
  EXPECT_TRUE(gw::gradcheck(both, {x, y}));
  EXPECT_TRUE(gw::gradgradcheck(both, {x, y}));
  EXPECT_TRUE(gw::gradcheck(second_only, {x, y.detach()}));
}

struct AddAll : gw::Function<AddAll> {
  static Doubles forward(gw::Context& /*context*/, const std::optional<Doubles>& first,
                         const std::vector<std::pair<int, Doubles>>& rest) {
    return first ? *first + rest[0].second : rest[0].second;
  }
  static std::vector<Doubles> backward(gw::Context& /*context*/, const Doubles& grad) { return {grad, grad}; }
};

TEST(Functions, TrackNestedAndOptionalTensors) {
  const auto x = gw::ones<double>({}).requires_grad_();
  const std::vector rest{std::pair(0, x * 10)};
  EXPECT_HOLDS(gw::grad(AddAll::apply(std::optional(x), rest), x, {.retain_graph = true}), {11});
  EXPECT_HOLDS(gw::grad(AddAll::apply(std::optional<Doubles>(), rest), x), {10});
}

TEST(Functions, RefuseATensorThatAStructWouldHide) {
  struct Pair {
    int count;
    Tensor<float> tensor;
  };
  struct Unpack : gw::Function<Unpack> {
    static Tensor<float> forward(gw::Context& /*context*/, const Pair& pair) { return pair.tensor * pair.count; }
    static Tensor<float> backward(gw::Context& /*context*/, const Tensor<float>& grad) { return grad; }
  };
  EXPECT_HOLDS(Unpack::apply(Pair{2, gw::ones({1})}), {2});
  EXPECT_FAILS("a tensor inside a struct gets no gradient", Unpack::apply(Pair{2, leaf({1})}));
}

TEST(Functions, FaultsChangeNoGradient) {
  const auto x = gw::ones<double>({2}).requires_grad_();
  const auto other = gw::ones<double>({2}).requires_grad_();
  const auto through = [&](const Claims::Derivative& derivative) {
    (Claims::apply(x, derivative) + other).sum().backward();
  };
  EXPECT_FAILS("Claims::backward returned a float64 gradient of shape [3]",
               through([](auto&) { return gw::ones<double>({3}); }));
  EXPECT_FAILS("mine", through([](auto&) -> Doubles { throw gw::Error("mine"); }));
  EXPECT_FAILS("changed its input 0 in place", Overwrites::apply(x * 1));
  EXPECT_FALSE(other.grad().defined());
  EXPECT_TRUE(gw::is_grad_enabled());

  through([](const Doubles& grad) { return grad *= -1; });
  EXPECT_HOLDS(x.grad(), {-1, -1});
  EXPECT_HOLDS(other.grad(), {1, 1});
}

TEST(Gradcheck, CatchesWrongDerivatives) {
  const auto x = gw::tensor<double>({1, 2}).requires_grad_();
  const auto claiming = [](const Claims::Derivative& derivative) {
    return [derivative](const Doubles& input) { return Claims::apply(input, derivative); };
  };
  const auto wrong = claiming([](const Doubles& grad) { return grad * gw::tensor<double>({1, 1.01}); });
  EXPECT_FAILS("output element 1 by element 1 of input 0 is 1.01", gw::gradcheck(wrong, {x}));
  EXPECT_FALSE(gw::gradcheck(wrong, {x}, {.raise_exception = false}));
  EXPECT_FAILS("is nan", gw::gradcheck(claiming([](const Doubles& grad) { return grad * not_a_number; }), {x}));

  const auto once_only = claiming([](const Doubles& grad) { return grad.detach(); });
  EXPECT_TRUE(gw::gradcheck(once_only, {x}));
  EXPECT_FAILS("gradgradcheck", gw::gradgradcheck(once_only, {x}));
  EXPECT_FAILS("need float64", gw::gradcheck(once_only, {leaf({1})}));
  EXPECT_FAILS("no input requires grad", gw::gradcheck(once_only, {x.detach()}));
  EXPECT_FALSE(x.grad().defined());
}

}  // namespace
