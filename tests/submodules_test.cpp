// Walking, replacing and calling modules, the containers, and the initializers that draw in several steps.
#include "support/checks.hpp"

namespace {
namespace submodules {

using Strings = std::vector<std::string>;

template <class Pairs>
Strings keys_of(const Pairs& pairs) {
  Strings keys;
  for (const auto& [key, value] : pairs) keys.push_back(key);
  return keys;
}

struct Agent : nn::Module {
  void members(nn::Members& list) override {
    list.module("net.body", body);
    list.module("heads", heads);
    list.module("out", out);
    list.module("again", out);
    list.buffer("mask", mask, {.persistent = false});
  }

  nn::Sequential<> body{nn::Linear(2, 2), nn::ReLU()};
  nn::ModuleDict<> heads{{"value", nn::Linear(2, 1)}, {"gate", nn::Sigmoid()}};
  nn::Linear<> out{2, 2};
  Tensor<float> mask = gw::ones({2});
};

TEST(Submodules, AreWalkedInPyTorchsOrder) {
  Agent agent;
  EXPECT_EQ(keys_of(agent.named_modules()),
            (Strings{"", "net.body", "net.body.0", "net.body.1", "heads", "heads.value", "heads.gate", "out"}));
  EXPECT_EQ(agent.modules()[2], &agent.body[0].get());
  EXPECT_EQ(agent.children(), (std::vector<nn::Module*>{&agent.body, &agent.heads, &agent.out}));
  Strings visited;
  agent.apply([&](nn::Module& each) { visited.push_back(each.name()); });
  EXPECT_EQ(visited, (Strings{"Linear", "ReLU", "Sequential", "Linear", "Sigmoid", "ModuleDict", "Linear", "Agent"}));
  agent.apply<nn::Linear<>>([](nn::Linear<>& layer) { nn::init::constant_(layer.bias, 3); });
  EXPECT_HOLDS(agent.get_submodule<nn::Linear<>>("heads.value").bias, {3});
  EXPECT_EQ(&agent.get_submodule("again"), &agent.out);
  EXPECT_EQ(&agent.get_submodule(""), &agent);
  EXPECT_FAILS("no submodule \"net.body.2\"; its children are [net.body, heads", agent.get_submodule("net.body.2"));
  EXPECT_FAILS("\"net.body.1\" is a ReLU, not a Linear", agent.get_submodule<nn::Linear<>>("net.body.1"));
}

TEST(Submodules, AreReplaced) {
  Agent agent;
  const auto x = gw::tensor({-1, 2});
  auto compiled = gw::compile(agent.body, {.assume_static = true});
  for (int call = 0; call < 3; ++call) (void)compiled(x);
  agent.body[0] = [](const Tensor<float>& input) { return input * 3; };
  EXPECT_HOLDS(compiled(x), {0, 6});
  agent.set_submodule("net.body.1", nn::Identity());
  EXPECT_HOLDS(compiled(x), {-3, 6});
  agent.set_submodule("out", nn::Linear(2, 5, {.bias = false}));
  EXPECT_EQ(agent.out(x).numel(), 5);
  EXPECT_EQ(keys_of(agent.named_parameters()), (Strings{"heads.value.weight", "heads.value.bias", "out.weight"}));
  EXPECT_FAILS("a ReLU cannot replace \"out\", a Linear", agent.set_submodule("out", nn::ReLU()));
  EXPECT_FAILS("cannot replace \"heads.gate\"", agent.set_submodule("heads.gate", nn::Linear<double>(1, 1)));
}

TEST(Submodules, ABufferThatIsNotPersistentIsNotSaved) {
  Agent agent;
  EXPECT_EQ(keys_of(agent.named_buffers()), Strings{"mask"});
  gw::StateDict state = agent.state_dict();
  EXPECT_FALSE(state.contains("mask"));
  agent.load_state_dict(state);
  state.set("mask", agent.mask);
  EXPECT_FAILS("\"mask\" is unexpected", agent.load_state_dict(state));
}

TEST(Containers, ADictionaryKeepsItsOrder) {
  nn::ModuleDict<nn::Linear<>> layers{{"b", nn::Linear(1, 1)}, {"a", nn::Linear(1, 2)}};
  layers.insert("c", nn::Linear(1, 3));
  layers.insert("b", nn::Linear(1, 4, {.bias = false}));
  EXPECT_EQ(layers.pop("a").out_features(), 2);
  EXPECT_EQ(layers.keys(), keys_of(layers));
  EXPECT_EQ(keys_of(layers.state_dict()), (Strings{"b.weight", "c.weight", "c.bias"}));
  EXPECT_FAILS("no module named \"a\" among [b, c]", layers["a"]);
  EXPECT_FAILS("must not be empty or have a dot", layers.insert("x.y", nn::Linear(1, 1)));
}

TEST(Containers, AListOfParametersTrains) {
  nn::ParameterList<> list{gw::ones({2})};
  list.push_back(gw::ones({1}).requires_grad_(false));
  (list[0] * list[-1] * 3).sum().backward();
  EXPECT_HOLDS(list[0].grad(), {3, 3});
  EXPECT_FALSE(list[1].requires_grad());
  EXPECT_EQ(keys_of(list.state_dict()), (Strings{"0", "1"}));
  EXPECT_FAILS("must be a leaf", list.push_back(list[0] * 2));
  EXPECT_FAILS("index 2 is out of range for 2 parameters", list[2]);
}

TEST(Containers, TakeLambdas) {
  nn::Sequential model{[](const auto& x) { return x + 1; }, nn::ReLU()};
  model.push_back([calls = 0](const Tensor<float>& x) mutable { return x * ++calls; });
  EXPECT_HOLDS(model(gw::tensor({-2, 2})), {0, 3});
  EXPECT_HOLDS(model(gw::tensor({-2, 2})), {0, 6});
  EXPECT_EQ(model[0].name(), "Lambda");
}

struct Scaling {
  float times = 1;
  float plus = 0;
};

struct Cached : nn::Callable<Cached> {
  static Tensor<float> remember(const Tensor<float>& x, nn::KeyValueCache<>& cache) { return cache.append(x, x).first; }
  Tensor<float> forward(const Tensor<float>& x, nn::KeyValueCache<>& cache, const Scaling& how = {}) {
    ++calls;
    return remember(x, cache) * how.times + how.plus;
  }
  int calls = 0;
};

struct Generic : nn::Callable<Generic> {
  template <class T>
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& x, Scaling how, std::unique_ptr<int> more = {}) const {
    return x * how.times + (more ? *more : 0);
  }
};

TEST(Calls, ForwardReferencesAndBraces) {
  Cached cached;
  nn::KeyValueCache<> cache;
  const auto x = gw::ones({1, 1});
  cached.register_forward_pre_hook([](const auto& input) { return input * 2; });
  EXPECT_HOLDS(cached(x, cache), {2});
  EXPECT_HOLDS(cached(x, cache, {.plus = 1}), {3, 3});
  EXPECT_HOLDS(nn::call(cached, x + 1, cache, {.times = 2}), {4, 4, 8});
  EXPECT_EQ(cached.calls, 3);
  const Generic generic;
  EXPECT_HOLDS(generic(gw::ones<double>({1}), {.times = 4}, std::make_unique<int>(1)), {5});
  const nn::LSTM<> lstm(1, 1);
  EXPECT_TRUE(gw::equal(nn::call(lstm, x, {x, x}).first, lstm(x, {x, x}).first));
}

TEST(Init, TruncatedNormalHasTheMomentsOfItsRange) {
  const auto values = gw::empty<double>({20000});
  nn::init::trunc_normal_(values, {.mean = 1, .std = 2, .a = 0, .b = 5});
  EXPECT_TRUE(values.amin().item() >= 0 && values.amax().item() <= 5);
  // From the closed forms, with the bounds at -0.5 and 2 standard deviations.
  EXPECT_NEAR(values.mean().item(), 1.8915, 0.03);
  EXPECT_NEAR(values.std().item(), 1.2273, 0.03);
  EXPECT_NEAR(nn::init::trunc_normal_(gw::empty({20000}), {.a = 5, .b = inf}).mean().item(), 5.1865, 0.01);
  EXPECT_NEAR(nn::init::trunc_normal_(values, {.std = 0.02}).std().item(), 0.02, 0.001);
  EXPECT_FAILS("next to no values from 9 to 10", nn::init::trunc_normal_(values, {.a = 9, .b = 10}));
}

TEST(Init, OrthogonalMatricesAreOrthogonal) {
  const auto error = [](const auto& rows, double gain) {
    const auto wide = gw::cast<double>(rows);
    return (gw::matmul(wide, wide.t()) / (gain * gain) - gw::eye<double>(rows.size(0))).abs().amax().item();
  };
  EXPECT_LT(error(nn::init::orthogonal_(gw::empty<double>({65, 65})), 1), 1e-14);
  EXPECT_LT(error(nn::init::orthogonal_(gw::empty({65, 65}).requires_grad_(), 2), 2), 1e-6);
  EXPECT_LT(error(nn::init::orthogonal_(gw::empty({3, 2, 2, 2}), {.gain = 3}).flatten(1), 3), 1e-6);
  EXPECT_LT(error(nn::init::orthogonal_(gw::empty({7, 3})).t(), 1), 1e-6);
  EXPECT_FAILS("at least 2 dimensions", nn::init::orthogonal_(gw::empty({3})));
}

}  // namespace submodules
}  // namespace
