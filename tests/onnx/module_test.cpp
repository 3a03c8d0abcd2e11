// An ONNX model does what any other module does.
#include <algorithm>

#include "onnx/model_files.hpp"

namespace {

using namespace proto;
using OnnxModule = WithSmallOnnxModel;

TEST_F(OnnxModule, HasPyTorchsNamesAndResults) {
  const auto keys = [](const gw::StateDict& state) {
    Names names;
    names.reserve(state.size());
    for (const auto& [name, tensor] : state) names.push_back(name);
    std::sort(names.begin(), names.end());
    return names;
  };
  EXPECT_EQ(keys(model.named_parameters()), (Names{"conv.bias", "conv.weight", "head.bias", "head.weight", "norm.bias",
                                                   "norm.weight", "token_norm.bias", "token_norm.weight"}));
  EXPECT_EQ(keys(model.named_buffers()), (Names{"norm.num_batches_tracked", "norm.running_mean", "norm.running_var"}));
  EXPECT_EQ(to_string(model.inputs().at(0)), "float32 [batch, 2, 6, 6]");
  EXPECT_FALSE(model.is_training());
  EXPECT_TRUE(near(logits, formula(model.state_dict(), x)));  // which other tests rely on
}

TEST_F(OnnxModule, LoadsTheStateDictOfTheModuleThatWasExported) {
  gw::StateDict state;
  const auto add = [&](const std::string& prefix, const nn::Module& layer) {
    for (const auto& [name, tensor] : layer.state_dict()) state.set(prefix + name, tensor);
  };
  add("conv.", nn::Conv2d<>(2, 6, 3));
  add("norm.", nn::BatchNorm2d<>(6));
  add("token_norm.", nn::LayerNorm<>(6));
  add("head.", nn::Linear<>(6, 5));
  model.load_state_dict(state);
  EXPECT_TRUE(near(model(x), formula(state, x)));
}

TEST_F(OnnxModule, TakesANewHeadInASequential) {
  const nn::Sequential whole{gw::onnx::load(small_file), nn::Linear<>(5, 2)};
  const gw::StateDict state = whole.state_dict();
  const Tensor<float> scores = whole(x);
  EXPECT_TRUE(near(scores, gw::linear(logits, state.get<float>("1.weight"), state.get<float>("1.bias"))));
  scores.sum().backward();
  EXPECT_TRUE(whole.named_parameters().at("0.conv.weight").grad().defined());
}

TEST_F(OnnxModule, GivesInputGradientsEvenIfFrozen) {
  const Tensor<double> image = gw::cast<double>(x.slice(0, 0, 1));
  const Tensor<double> nudges = gw::eye<double>(72).reshape({72, 2, 6, 6}) * 1e-6;
  const gw::StateDict state = model.state_dict();
  const Tensor<double> slopes = (formula(state, image + nudges) - formula(state, image - nudges)).sum(1) / 2e-6;
  for (int call = 0; call < 4; ++call) {
    if (call == 1) model.freeze();
    (void)model(gw::cast<float>(image));
    const Tensor<float> given = gw::cast<float>(image).requires_grad_();
    model(given).as<float>().sum().backward();
    EXPECT_TRUE(near(given.grad().flatten(), slopes));
    EXPECT_EQ(model.parameters()[0].grad().defined(), call == 0);
  }
}

TEST_F(OnnxModule, TrainsInACompiledStep) {
  for (const bool assume_static : {false, true}) {
    model = gw::onnx::load(small_file);
    gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
    const auto step =
        gw::compile([&](const Tensor<float>& batch) { return train_step(model, optimizer, batch, labels); },
                    {.assume_static = assume_static});
    expect_pytorchs_training([&] { return step(x); });
    EXPECT_TRUE(has_replayed(step.explain()));
  }
}

TEST_F(OnnxModule, TrainsUnderAutocast) {
  model.train();
  gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  for (const float expected : pytorch.get<float>("losses").to_vector()) {
    const gw::Autocast autocast;
    const float loss = train_step(model, optimizer, x, labels).item();
    EXPECT_NEAR(loss, expected, 0.02);  // a few roundings to bfloat16's 8 bits
    EXPECT_NE(loss, expected);
  }
}

TEST_F(OnnxModule, TrainsOnlyWhatIsNotFrozen) {
  model.freeze();
  for (int call = 0; call < 3; ++call) EXPECT_FALSE(model(x).requires_grad());
  const gw::StateDict before = nn::clone(model).state_dict();
  const Tensor<float> bias = model.named_parameters().get<float>("head.bias").requires_grad_();
  gw::optim::SGD optimizer(model.parameters(), {.lr = 1});
  train_step(model, optimizer, x, labels);
  const Tensor<float> slope = (gw::softmax(logits, 1) - gw::cast<float>(gw::one_hot(labels, 5))).mean(0);
  EXPECT_TRUE(near(bias, before.get<float>("head.bias") - slope));
  for (const auto& [name, tensor] : model.state_dict())
    EXPECT_EQ(gw::equal(tensor.cast<float>(), before.at(name).cast<float>()), name != "head.bias") << name;
}

TEST_F(OnnxModule, AClonesWeightsAreItsOwn) {
  model.freeze();
  for (int call = 0; call < 3; ++call) (void)model(x);
  const gw::onnx::Model copy = nn::clone(model);
  model.unfreeze();
  gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  expect_pytorchs_training([&] { return train_step(model, optimizer, x, labels); });
  const gw::onnx::Model moved = std::move(model);
  EXPECT_TRUE(near(moved(x), pytorch.get<float>("tuned_logits"), 1e-4));
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(copy(x), logits));
  EXPECT_EQ(copy.state_dict().at("norm.num_batches_tracked").item(), 0);
}

TEST_F(OnnxModule, ResumesFromACheckpoint) {
  // Each step is taken by a model and an optimizer that are new but for the checkpoint.
  const auto resumed_step = [&](double momentum, const std::string& file) {
    model = gw::onnx::load(small_file);
    model.train();
    gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = momentum});
    gw::Checkpoint checkpoint{{"model", model}, {"optimizer", optimizer}};
    if (std::filesystem::exists(folder / file)) checkpoint.load(folder / file);
    Tensor<float> loss = train_step(model, optimizer, x, labels);
    checkpoint.save(folder / file);
    return loss;
  };
  expect_pytorchs_training([&] { return resumed_step(0, "plain"); });

  gw::onnx::Model unbroken = gw::onnx::load(small_file);
  unbroken.train();
  gw::optim::SGD optimizer(unbroken.parameters(), {.lr = 0.1, .momentum = 0.9});
  for (int step = 0; step < 4; ++step)
    EXPECT_EQ(resumed_step(0.9, "momentum").item(), train_step(unbroken, optimizer, x, labels).item());
}

TEST_F(OnnxModule, ShowsItsOpsToTheProfiler) {
  const auto flops = [&](const std::string& phase, const std::function<void()>& work) {
    gw::Profiler profiler;
    work();
    profiler.stop();
    double total = 0;
    for (const gw::OpProfile& row : profiler.ops())
      total += row.op.starts_with("conv") && row.phase == phase ? row.flops : 0;
    return total;
  };
  const double convolution = 2.0 * (8 * 6 * 6 * 6) * (2 * 3 * 3);
  const auto both_ways = [&] { model(x).as<float>().sum().backward(); };
  EXPECT_EQ(flops("forward", both_ways), convolution);
  EXPECT_EQ(flops("backward", both_ways), convolution + 8 * 6 * 6 * 6);  // the weight's and the bias's gradients
  const gw::NoGrad no_grad;
  for (int call = 0; call < 4; ++call) EXPECT_EQ(flops("forward", [&] { (void)model(x); }), convolution) << call;
}

/// y = x * w * w, with nothing that tells whether the two are one weight.
class OnnxSharedWeight : public WithOnnxFiles {
 protected:
  static void step(gw::onnx::Model& model) {
    gw::optim::SGD optimizer(model.parameters(), {.lr = 0.25});
    model(gw::ones({2})).as<float>().sum().backward();
    optimizer.step();
  }
  static Tensor<float> result(const gw::onnx::Model& model) { return model(gw::ones({2})).as<float>(); }

  const std::string graph = input("x", {2}) + output("y") + floats("b", {2}, {0, 0}) + floats("w", {2}, {2, 4}) +
                            node("Mul", {"x", "w"}, {"h"}) + node("Mul", {"h", "w"}, {"g"}) +
                            node("Add", {"g", "b"}, {"y"});
};

TEST_F(OnnxSharedWeight, RunsButDoesNotTrain) {
  gw::onnx::Model model = load_graph(graph);
  EXPECT_FAILS("optimize=False", step(model));
  EXPECT_HOLDS(result(model), {4, 16});  // nor has the bias moved
  gw::onnx::Model copy = nn::clone(model);
  EXPECT_FAILS("optimize=False", step(copy));

  const auto loss = [&] {
    Tensor<float> sum = result(model).sum();
    sum.backward();
    return sum;
  };
  gw::optim::AdamW adam(model.parameters());
  EXPECT_FAILS("optimize=False", gw::compile([&] { (void)loss(), adam.step(); })());
  gw::optim::LBFGS lbfgs(model.parameters());
  EXPECT_FAILS("optimize=False", lbfgs.step(loss));
  EXPECT_HOLDS(result(model), {4, 16});
}

TEST_F(OnnxSharedWeight, LetsTheRestTrainIfItIsFrozen) {
  gw::onnx::Model model = load_graph(graph);
  model.named_parameters().at("w").requires_grad_(false);
  step(model);
  EXPECT_HOLDS(result(model), {3.75, 15.75});
}

TEST_F(OnnxSharedWeight, TrainsAsTheOptionSays) {
  gw::onnx::Model tied = load_graph(graph, {.shared_weights = gw::onnx::SharedWeights::tied});
  step(tied);
  EXPECT_HOLDS(result(tied), {1 - 0.25, 4 - 0.25});  // w - 2w / 4

  gw::onnx::Model apart = load_graph(graph, {.shared_weights = gw::onnx::SharedWeights::separate});
  step(apart);
  EXPECT_HOLDS(result(apart), {2.25 - 0.25, 9 - 0.25});  // each is w - w / 4
  gw::onnx::save(folder / "apart.onnx", apart);
  gw::onnx::Model again = gw::onnx::load(folder / "apart.onnx");
  step(again);
  EXPECT_HOLDS(result(again), {1.125 * 1.125 - 0.5, 2.25 * 2.25 - 0.5});
}

}  // namespace
