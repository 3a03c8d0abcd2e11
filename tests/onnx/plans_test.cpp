// With gradients off, a model compiles plans by itself. They must follow every change to it.
#include <thread>

#include "onnx/model_files.hpp"

namespace {

using namespace proto;

class OnnxPlans : public WithSmallOnnxModel {
 protected:
  /// Calls often enough for a plan to be made and replayed, and checks each result.
  template <class T>
  void expect_always(const Tensor<T>& expected, double bound = 1e-5) {
    const gw::NoGrad no_grad;
    for (int call = 0; call < 5; ++call) EXPECT_TRUE(near(model(x), expected, bound)) << call;
    EXPECT_TRUE(has_replayed(model.explain()));
    EXPECT_NE(model.explain(), "");
  }
  void expect_present_weights() { expect_always(formula(model.state_dict(), x)); }
};

TEST_F(OnnxPlans, FollowAnOptimizer) {
  expect_always(logits);
  gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  const auto compiled = gw::compile([&] { return train_step(model, optimizer, x, labels); }, {.assume_static = true});
  for (int step = 0; step < 5; ++step) {
    model.train();
    (void)(step == 0 ? train_step(model, optimizer, x, labels) : compiled());
    model.eval();
    expect_present_weights();
  }
  expect_always(pytorch.get<float>("tuned_logits"), 1e-4);
}

TEST_F(OnnxPlans, FollowEditsAndLoadStateDict) {
  const gw::StateDict original = nn::clone(model).state_dict();
  expect_always(logits);
  for (const auto& [name, tensor] : model.state_dict()) {
    if (!tensor.is_floating_point()) continue;
    SCOPED_TRACE(name);
    tensor.as<float>().slice(0, 1, 3).add_(0.25);
    expect_present_weights();
  }
  Tensor<float> weight = model.state_dict().get<float>("conv.weight");
  float* const elements = weight.data();
  for (int edit = 0; edit < 2; ++edit) {
    elements[edit] = 3;
    expect_present_weights();
  }
  model.load_state_dict(original);
  expect_always(logits);
}

TEST_F(OnnxPlans, FollowTheModeAndMoveTheStatisticsOnceACall) {
  expect_always(logits);
  const gw::NoGrad no_grad;
  const gw::StateDict state = model.state_dict();
  const Tensor<float> means =
      gw::conv2d(x, state.get<float>("conv.weight"), state.get<float>("conv.bias"), {.padding = 1}).mean({0, 2, 3});
  for (int calls = 1; calls <= 6; ++calls) {
    model.train();
    EXPECT_NEAR(gw::cross_entropy(model(x).as<float>(), labels).item(), pytorch.get<float>("losses")[0].item(), 1e-5);
    EXPECT_TRUE(near(state.at("norm.running_mean"), means * (1 - std::pow(0.9, calls))));
    EXPECT_EQ(state.at("norm.num_batches_tracked").item(), calls);
    model.eval();
    expect_present_weights();
  }
}

TEST_F(OnnxPlans, DrawNewDropoutMasksOnlyInTraining) {
  model = load_graph(input("x", {-1}) + output("y") + floats("p", {}, {0.5}) + node("Dropout", {"x", "p"}, {"y"}));
  const Tensor<float> ones = gw::ones({256});
  Tensor<float> last = ones;
  for (int call = 0; call < 10; ++call) {
    model.train(call % 5 != 0);
    const Tensor<float> y = model(ones).as<float>();
    EXPECT_EQ(y.max().item(), model.is_training() ? 2 : 1);
    EXPECT_EQ(gw::equal(y, last), call == 0);
    last = y;
  }
}

TEST_F(OnnxPlans, FollowAutocast) {
  const gw::NoGrad no_grad;
  for (int round = 0; round < 2; ++round) {
    const Tensor<double> exact = formula(model.state_dict(), x);
    for (int call = 0; call < 4; ++call) {
      const gw::Autocast autocast;
      const gw::AnyTensor rounded = model(x);
      EXPECT_TRUE(near(rounded, exact, 0.05));
      EXPECT_FALSE(near(rounded, exact, 1e-4));
    }
    expect_always(exact);
    model.state_dict().get<float>("head.weight").neg_();
  }
}

TEST_F(OnnxPlans, FollowQuantize) {
  expect_always(logits);
  // The product rounds both the head's weight and its input, which an identity in the head's place gives.
  gw::StateDict state = model.state_dict();
  const auto rounded = [](const gw::AnyTensor& exact) { return gw::cast<double>(gw::cast<gw::bfloat16>(exact)); };
  const Tensor<double> weight = rounded(state.at("head.weight"));
  const Tensor<double> bias = gw::cast<double>(state.at("head.bias"));
  state.set("head.weight", gw::eye(6));
  state.set("head.bias", gw::zeros({6}));
  const Tensor<double> expected = gw::linear(rounded(formula(state, x)), weight, bias);
  ASSERT_FALSE(near(logits, expected, 1e-4));
  gw::quantize<gw::bfloat16>(model);
  expect_always(expected);
  EXPECT_TRUE(near(nn::clone(model)(x), expected));
  EXPECT_FAILS("was quantized", gw::onnx::save(folder / "quantized.onnx", model));
}

TEST_F(OnnxPlans, FollowAStateDictInInt8) {
  // MatMul's weight is [inputs, outputs], the transpose of a Linear's.
  const auto quantized = [&](float scale) {
    gw::onnx::Model made = load_graph(input("x", {-1, 2}) + output("y") + node("MatMul", {"x", "w"}, {"y"}) +
                                      floats("w", {2, 3}, {scale, 2, 3, 4, 5, 6 * scale}));
    const gw::NoGrad no_grad;
    for (int call = 0; call < 3; ++call) (void)made(x);
    gw::quantize(made);
    return made;
  };
  x = gw::tensor<float>({{1, -1}});
  model = quantized(1);
  EXPECT_EQ(model.state_dict().at("w").dtype(), gw::DType::int8);
  expect_always(gw::tensor<float>({{-3, -3, -3}}), 0.05);  // two half steps of 6 / 127
  model.load_state_dict(quantized(-1).state_dict());
  expect_always(gw::tensor<float>({{-5, -3, 9}}), 0.05);
}

TEST_F(OnnxPlans, FollowElementsThroughControlFlow) {
  // y = sum(x) > 0 ? x * w : nonzero places of x, as floats
  const std::string scaled = node("Mul", {"x", "w"}, {"a"}) + output("a");
  const std::string places =
      node("NonZero", {"x"}, {"i"}) + node("Cast", {"i"}, {"b"}, attribute("to", float32)) + output("b");
  model = load_graph(input("x", {3}) + output("y") + floats("w", {3}, {1, 2, 3}) + floats("zero", {}, {0}) +
                     node("ReduceSum", {"x"}, {"sum"}) + node("Greater", {"sum", "zero"}, {"c"}) +
                     node("If", {"c"}, {"y"}, subgraph("then_branch", scaled) + subgraph("else_branch", places)));
  const gw::NoGrad no_grad;
  for (int round = 0; round < 4; ++round) {
    for (int call = 0; call < 3; ++call) EXPECT_HOLDS(model(gw::tensor<float>({2, 2, 1})).as<float>(), {2, 4, 3});
    EXPECT_HOLDS(model(gw::tensor<float>({0, -1, -1})).as<float>(), {1, 2});
    EXPECT_HOLDS(model(gw::tensor<float>({0, 0, -1})).as<float>(), {2});
  }
}

TEST_F(OnnxPlans, ReturnTensorsThatShareNothing) {
  model = load_graph(input("x", {2}) + output("y") + output("x") + output("w") + output("sizes", int64) +
                     floats("w", {2}, {1, 2}) + node("Add", {"x", "w"}, {"y"}) + node("Shape", {"x"}, {"sizes"}));
  const gw::NoGrad no_grad;
  gw::StateDict inputs;
  inputs.set("x", gw::ones({2}));
  gw::StateDict last;
  for (int call = 0; call < 5; ++call) {
    const gw::StateDict outputs = model.run(inputs);
    EXPECT_HOLDS(outputs.get<float>("y"), {2, 3});
    EXPECT_HOLDS(outputs.get<std::int64_t>("sizes"), {2});
    for (const auto& [name, tensor] : last) EXPECT_HOLDS(tensor.cast<float>(), std::vector<double>(tensor.numel(), 9));
    for (const auto& [name, tensor] : outputs) tensor.fill_(9);
    last = outputs;
  }
}

TEST_F(OnnxPlans, TakeInputsInAnyLayout) {
  expect_always(logits);
  x = x.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
  expect_always(logits);
  x = x.slice(0, 2, 3).expand({8, 2, 6, 6});
  expect_always(logits.slice(0, 2, 3).expand({8, 5}));
}

// More shapes than are remembered. y = x + [0, 1, ..., numel), so a constant of another shape would show.
TEST_F(OnnxPlans, ServeManyShapesInTurn) {
  model = load_graph(input("x", {-1, -1}) + output("y") + integers("zero", {}, {0}) + integers("one", {}, {1}) +
                     node("Size", {"x"}, {"count"}) + node("Range", {"zero", "count", "one"}, {"places"}) +
                     node("Shape", {"x"}, {"sizes"}) + node("Reshape", {"places", "sizes"}, {"grid"}) +
                     node("CastLike", {"grid", "x"}, {"ramp"}) + node("Add", {"x", "ramp"}, {"y"}));
  for (const std::int64_t most : {9, 3, 9}) {
    for (std::int64_t call = 0; call < 3 * most * most; ++call) {
      const std::int64_t turn = most == 3 ? call : call / 3;
      const Shape shape{1 + turn % most, 1 + turn / most % most};
      const auto value = static_cast<float>(call);
      const Tensor<float> ramp = gw::cast<float>(gw::arange(shape[0] * shape[1])).reshape(shape);
      ASSERT_TRUE(near(model(gw::full(shape, value)), ramp + value, 0)) << call;
    }
  }
}

TEST_F(OnnxPlans, ServeSeveralThreadsFromTheFirstCall) {
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (std::int64_t id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      const gw::NoGrad no_grad;
      for (std::int64_t call = 0; call < 30; ++call) {
        const std::int64_t end = id + 1 + (call < 12 ? 0 : call % 5);  // later, more shapes than there are plans
        EXPECT_TRUE(near(model(x.slice(0, id, end)), logits.slice(0, id, end)));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
