// What `members()` lists, and what happens to what it leaves out.
#include <memory>
#include <optional>
#include <tuple>

#include "support/checks.hpp"

namespace members_test {
namespace {

/// Lists `first`, and holds a `Last` behind it.
template <class Last>
struct Forgetful : nn::Module {
  nn::Linear<> first{2, 2};
  Last last;

  explicit Forgetful(Last layer) : last(std::move(layer)) {}
  void members(nn::Members& list) override { list.module("first", first); }
};

TEST(Members, ALayerThatIsLeftOutIsAnError) {
  Forgetful net(nn::Linear(2, 3));
  EXPECT_FAILS("Forgetful: members() leaves out its Linear(in_features=2, out_features=3", net.parameters());
  EXPECT_FAILS("list.exclude(layer)", net.state_dict());
  EXPECT_FAILS("leaves out its Dropout(p=0.25)", Forgetful(nn::Dropout(0.25)).eval());
  EXPECT_FAILS("leaves out its BatchNorm1d", Forgetful(nn::BatchNorm1d(2, {.affine = false})).eval());
  EXPECT_FAILS("leaves out its Sequential", Forgetful(nn::Sequential{nn::ReLU(), nn::Dropout()}).eval());
  EXPECT_FAILS("leaves out its Linear", Forgetful(std::optional(nn::Linear(2, 2))).parameters());
  EXPECT_FAILS("leaves out its Linear", Forgetful(nn::AnyModule<>(nn::Linear(2, 2))).parameters());
  EXPECT_FAILS("leaves out its Linear", Forgetful(std::pair(1, nn::Linear(2, 2))).parameters());

  Forgetful stack(std::vector<nn::Linear<>>{});
  for (int i = 0; i < 3; ++i) stack.last.emplace_back(2, 7);
  EXPECT_FAILS("leaves out its Linear(in_features=2, out_features=7", stack.state_dict());
  EXPECT_FAILS("leaves out its Linear", stack.eval());
  Forgetful pointing(std::unique_ptr<nn::Dropout>{});
  pointing.last = std::make_unique<nn::Dropout>();
  EXPECT_FAILS("leaves out its Dropout", pointing.eval());

  struct Unlisted : nn::Callable<Unlisted> {
    nn::Linear<> layer{2, 2};
    [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const { return layer(x); }
  };
  const nn::Sequential nested{nn::Linear(2, 2), Unlisted()};
  EXPECT_FAILS("Unlisted: members() leaves out its Linear", nested.parameters());
  EXPECT_FAILS("Unlisted: members() leaves out its Linear", nested[1].parameters());
}

TEST(Members, MayLeaveOutWhatHasNoStateOrIsFrozenOrExcluded) {
  EXPECT_EQ(Forgetful(nn::ReLU()).parameters().size(), 2);
  EXPECT_EQ(Forgetful(std::optional<nn::Linear<>>()).parameters().size(), 2);

  struct Noise : nn::Module {};
  Forgetful noisy(Noise{});
  noisy.eval();
  EXPECT_FALSE(noisy.last.is_training());

  Forgetful taught(nn::Sequential{nn::Linear(2, 2), nn::BatchNorm1d(2), nn::Dropout()});
  taught.last.freeze();
  taught.last.eval();
  taught.train();
  EXPECT_EQ(taught.state_dict().size(), 2);
  EXPECT_FALSE(taught.last.is_training());

  struct Excluding : Forgetful<nn::Dropout> {
    Excluding() : Forgetful(nn::Dropout()) {}
    void members(nn::Members& list) override {
      Forgetful::members(list);
      list.exclude(last);
    }
  } excluding;
  excluding.eval();
  EXPECT_TRUE(excluding.last.is_training());

  struct Flat : Forgetful<nn::Linear<>> {
    Flat() : Forgetful(nn::Linear(2, 2)) {}
    void members(nn::Members& list) override {
      Forgetful::members(list);
      last.members(list);
    }
  };
  EXPECT_EQ(Flat().parameters().size(), 4);
}

TEST(Members, AFrozenLayerThatIsLeftOutIsEvaluatedWithItsParent) {
  Forgetful net(nn::Sequential{nn::Linear(2, 2), nn::Dropout()});
  net.last.freeze();
  for (const bool trains : {false, false, true}) {
    net.train(trains);
    EXPECT_EQ(net.last[1].is_training(), trains);
  }
  net.eval();
  net.last.eval();
  net.train();
  EXPECT_FALSE(net.last[1].is_training());
}

TEST(Members, ANeighbourIsNoMember) {
  struct Program {
    nn::Dropout before;
    Forgetful<nn::ReLU> net{nn::ReLU()};
    nn::Linear<> after{2, 2};
  } program;
  EXPECT_EQ(program.net.parameters().size(), 2);
}

TEST(Members, TheFirstStepFindsALayerOnTheHeap) {
  struct Deep : nn::Module {
    nn::Linear<> first{2, 2};
    std::vector<std::unique_ptr<nn::Linear<>>> rest;

    Deep() { rest.push_back(std::make_unique<nn::Linear<>>(2, 5)); }
    void members(nn::Members& list) override { list.module("first", first); }
  } net;
  gw::optim::SGD optimizer(net.parameters());
  (*net.rest[0])(net.first(gw::ones({2}))).sum().backward();
  const std::vector<double> before = values_of(net.first.weight);
  EXPECT_FAILS("Deep: members() leaves out its Linear(in_features=2, out_features=5", optimizer.step());
  EXPECT_HOLDS(net.first.weight, before, 0);
  const gw::optim::SGD second({net.rest[0]->weight, net.rest[0]->bias});
  optimizer.step();
  EXPECT_NE(values_of(net.first.weight), before);
}

TEST(Members, TheFirstStepFindsATensor) {
  struct Gated : nn::Module {
    nn::Linear<> first{2, 2};
    Tensor<float> gate = gw::ones({1, 2}).requires_grad_();

    void members(nn::Members& list) override { list.module("first", first); }
  } net;
  gw::optim::SGD optimizer(net.parameters());
  const Tensor<float> input = gw::ones({2}).requires_grad_();
  net.first(input).sum().backward();
  gw::optim::SGD(net.parameters()).step();
  (net.first(input) * net.gate).sum().backward();
  EXPECT_FAILS("Gated: members() leaves out its tensor of shape [1, 2]", optimizer.step());
}

TEST(Members, AStepRefusesAWeightThatAnAssignmentReplaced) {
  nn::Linear layer(2, 3);
  gw::optim::SGD optimizer(layer.parameters());
  layer.weight = layer.weight.detach().clamp(-1, 1);
  layer(gw::ones({2})).sum().backward();
  EXPECT_FAILS("nothing else holds its parameter of shape [3, 2]", optimizer.step());
}

TEST(Members, AFrozenModuleStaysSoWithNewWeights) {
  Forgetful net(nn::Linear(2, 2));
  net.last.freeze();
  net.last.weight = gw::ones({2, 2});
  EXPECT_EQ(net.parameters().size(), 2);
  EXPECT_FALSE(net.last.parameters()[0].requires_grad());
  net.last.unfreeze();
  net.last.weight = gw::ones({2, 2});
  EXPECT_TRUE(net.last.parameters()[0].requires_grad());
}

TEST(Members, OtherNetworksInThePassAreNotRefused) {
  Forgetful generator(std::string("with room for a pointer"));
  const nn::Sequential standalone{nn::Linear(2, 2)};
  const auto teacher = std::make_unique<nn::Linear<>>(2, 2);
  const auto critic = std::make_unique<nn::Sequential<>>(nn::Linear(2, 1));
  teacher->freeze();
  gw::optim::SGD of_generator(generator.parameters());
  const gw::optim::SGD of_critic(critic->parameters());
  (*critic)((*teacher)(standalone(generator.first(gw::ones({2}))))).sum().backward();
  const std::vector<double> before = values_of(generator.first.weight);
  of_generator.step();
  EXPECT_NE(values_of(generator.first.weight), before);
}

TEST(Members, ANumberDoesNotPointToALayerOnTheHeap) {
  Forgetful net(std::tuple(std::int64_t{512}, 0.1, 64, 8));
  const auto head = std::make_unique<nn::Linear<>>(2, 1);
  gw::optim::SGD optimizer(net.parameters());
  (*head)(net.first(gw::ones({2}))).sum().backward();
  const std::vector<double> before = values_of(net.first.weight);
  optimizer.step();
  EXPECT_NE(values_of(net.first.weight), before);
}

TEST(Members, PaddingDoesNotPointToALayerOnTheHeap) {
  using Net = Forgetful<std::array<double, 3>>;
  const auto on_heap = std::make_unique<int>();
  alignas(Net) std::array<const void*, sizeof(Net) / sizeof(void*)> used_before{};
  used_before.fill(on_heap.get());
  const std::shared_ptr<Net> net(new (&used_before) Net({1, 2, 3}), [](Net* each) { each->~Net(); });
  const auto head = std::make_unique<nn::Linear<>>(2, 1);
  gw::optim::SGD optimizer(net->parameters());
  (*head)(net->first(gw::ones({2}))).sum().backward();
  EXPECT_NO_THROW(optimizer.step());
}

TEST(Members, AListedParameterTrainsUnlessItWasFrozen) {
  struct Scaled : nn::Module {
    Tensor<float> scale = gw::ones({4}).reshape({2, 2});
    Tensor<float> fixed = gw::ones({1}).requires_grad_(false);
    nn::Embedding<> table = nn::Embedding<>::from_pretrained(gw::ones({2, 2}));

    void members(nn::Members& list) override {
      list.parameter("scale", scale);
      list.parameter("fixed", fixed);
      list.module("table", table);
    }
  } net;
  gw::optim::SGD optimizer(net.parameters(), {.lr = 0.25});
  (net.scale * net.fixed * net.table.weight).sum().backward();
  optimizer.step();
  EXPECT_HOLDS(net.scale, {0.75, 0.75, 0.75, 0.75});
  EXPECT_FALSE(net.fixed.requires_grad() || net.table.weight.requires_grad());
  net.freeze();
  EXPECT_FALSE(net.parameters()[0].requires_grad());
  net.unfreeze();
  EXPECT_TRUE(net.parameters()[1].requires_grad());
}

TEST(Members, AValueThatWouldOverflowIsNotLoaded) {
  nn::Linear<gw::float16> layer(1, 1, {.bias = false});
  EXPECT_FAILS("holds 70000, which does not fit float16", layer.load_state_dict({{"weight", gw::tensor({{70000}})}}));
}

TEST(Members, BatchNormLoadsWithoutItsCounter) {
  nn::Sequential model{nn::BatchNorm1d(1)};
  gw::StateDict state = nn::Sequential{nn::BatchNorm1d(1)}.state_dict();
  state.erase("0.num_batches_tracked");
  state.set("0.running_mean", gw::tensor({3}));
  EXPECT_TRUE(model.load_state_dict(state).missing_keys.empty());
  EXPECT_HOLDS(model[0].as<nn::BatchNorm1d<>>().running_mean, {3});
}

}  // namespace
}  // namespace members_test
