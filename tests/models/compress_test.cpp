// Quantization, pruning and distillation.
#include "support/model_runs.hpp"

namespace {

/// The weight that a quantized layer's state stands for.
Tensor<double> dequantized(const gw::StateDict& state) {
  return state.at("weight").cast<double>() * state.at("weight_scale").cast<double>().unsqueeze(1) *
         state.at("input_scale").cast<double>();
}

TEST(Quantize, Int8LayersComputeWithTheirRoundedWeights) {
  const Threads threads(3);
  for (const Shape& sizes :
       std::vector<Shape>{{1, 1, 1}, {1, 301, 67}, {7, 64, 9}, {13, 33, 2}, {23, 601, 70}, {40, 7, 1700}, {0, 3, 2}}) {
    SCOPED_TRACE(to_string(sizes));
    nn::Sequential model{nn::Linear(sizes[1], sizes[2]), nn::ReLU()};
    fill<float>(model);
    auto& layer = model[0].as<nn::Linear<>>();
    const Tensor<double> original = gw::cast<double>(layer.weight.detach());
    gw::quantize(model);
    const Tensor<double> weight = dequantized(layer.state_dict());
    EXPECT_LE((weight - original).abs().max().item(), original.abs().max().item() / 253);

    const Tensor<float> x = patterned<float>({1, sizes[0], sizes[1]}).requires_grad_();
    const Tensor<float> output = model(x);
    const Tensor<double> exact = gw::linear(gw::cast<double>(x), weight, gw::cast<double>(layer.bias));
    EXPECT_TRUE(all_close(values_of(output), values_of(exact.relu()), 0, 1e-4));  // the CPU keeps 15 bits of an input
    const Tensor<float> seed = patterned<float>(output.shape(), 9) * gw::cast<float>(exact.abs() > 1e-3);
    const auto ours = gw::grad(output, {x, layer.bias}, {.grad_outputs = {seed}});
    const auto expected = gw::grad(gw::cast<float>(exact.relu()), {x, layer.bias}, {.grad_outputs = {seed}});
    for (std::size_t i = 0; i < 2; ++i) EXPECT_TRUE(all_close(values_of(ours[i]), values_of(expected[i]), 1e-5, 1e-4));
  }
}

TEST(Quantize, TheLargestSumsDoNotOverflow) {
  for (const std::int64_t rows : {1, 20}) {
    auto layer = nn::Linear<>::from_pretrained(gw::ones({5, 20000}, test_device()));
    gw::quantize(layer);
    EXPECT_HOLDS(layer(gw::ones({rows, 20000}, test_device()))[rows - 1], std::vector<double>(5, 20000), 1e-4);
    EXPECT_TRUE(layer(gw::full({rows, 20000}, not_a_number, test_device())).isnan().all().item());
  }
}

TEST(Quantize, ReachesPlansAndSurvivesAStateDict) {
  nn::MLP<> model({20, 30, 4});
  fill<float>(model);
  const gw::NoGrad no_grad;
  const Tensor<float> x = patterned<float>({3, 20});
  const auto fast = gw::compile(model);
  (void)fast(x);
  const std::vector<double> before = values_of(fast(x));
  gw::quantize(model);
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(all_close(values_of(fast(x)), values_of(model(x)), 0, 1e-5));
  EXPECT_FALSE(all_close(values_of(model(x)), before, 0, 1e-4));

  nn::MLP<> loaded({20, 30, 4});
  EXPECT_FAILS("\"0.weight\" is int8", loaded.load_state_dict(model.state_dict()));
  gw::quantize(loaded);
  loaded.load_state_dict(model.state_dict());
  loaded.to(test_device());
  EXPECT_HOLDS(loaded(x), values_of(model(x)), 0);
  EXPECT_FAILS("no Linear layer with float weights", gw::quantize(model));
}

TEST(Quantize, ChangesNothingIfAWeightDoesNotFit) {
  nn::MLP<> model({2, 2, 2});
  model.state_dict().get<float>("2.weight")[0].fill_(1e5);
  EXPECT_FAILS("2.weight holds a value of size", gw::quantize<gw::float16>(model));
  EXPECT_EQ(model.parameters().size(), 4U);
  model.state_dict().get<float>("2.weight").zero_();
  gw::quantize(model);
  EXPECT_HOLDS(model(gw::ones({2})), values_of(model.state_dict().get<float>("2.bias")), 0);
}

TEST(Prune, FineTuningFollowsPyTorch) {
  for (const bool compiles : {false, true}) {
    nn::Sequential model{nn::Linear(6, 5), nn::Tanh(), nn::Linear(5, 3)};
    fill<float>(model);
    nn::prune::global_unstructured(nn::prune::weights_of(model), 0.4);
    gw::optim::AdamW optimizer(model.parameters(), {.lr = 0.05});
    const auto step = [&](const Tensor<float>& x) {
      optimizer.zero_grad();
      model(x).square().sum().backward();
      optimizer.step();
    };
    const auto fast = gw::compile(step);
    for (int i = 0; i < 3; ++i) compiles ? fast(patterned<float>({4, 6})) : step(patterned<float>({4, 6}));
    for (const fixtures::Record& record : fixtures::case_in("models.txt", "pruned").records)
      EXPECT_TRUE(agrees(model.state_dict().get<float>(record.key), record));
  }
}

TEST(Prune, MasksHoldAgainstMomentumAndEarlierPlans) {
  const Tensor<float> weight = leaf({4, -1, 3, 2});
  gw::optim::SGD optimizer({weight}, {.lr = 0.125, .momentum = 0.5});
  const auto step = gw::compile([&] {
    optimizer.zero_grad();
    weight.sum().backward();
    optimizer.step();
  });
  for (int i = 0; i < 3; ++i) step();
  auto masks = nn::prune::l1_unstructured({weight}, 0.5);
  for (int i = 0; i < 3; ++i) step();
  EXPECT_HOLDS(weight != 0, {1, 0, 1, 0});
  EXPECT_HOLDS(weight.grad(), {1, 0, 1, 0});
  EXPECT_HOLDS(nn::prune::keep_zeros({weight.detach().clone()})[0], {1, 0, 1, 0});
  masks.remove();
  step();
  EXPECT_HOLDS(weight != 0, {1, 1, 1, 1});
  EXPECT_FAILS("a share from 0 to 1, but is 50", nn::prune::l1_unstructured({weight}, 50));
}

TEST(Prune, RemovingUnitsThatCountForNothingKeepsTheOutput) {
  nn::Sequential model{nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::ReLU(),        nn::Conv2d(4, 6, 1),
                       nn::MaxPool2d(2),    nn::Flatten(),      nn::Linear(24, 8), nn::BatchNorm1d(8),
                       nn::Tanh(),          nn::Linear(8, 3),   nn::Softmax(1),    nn::Linear(3, 2)};
  fill<float>(model);
  model.eval();
  const gw::StateDict state = model.state_dict();
  state.get<float>("3.weight").slice(1, 0, 4, 2).zero_();
  state.get<float>("6.weight").slice(1, 4, 16).zero_();
  state.get<float>("9.weight").slice(1, 1, 8, 2).zero_();
  const Tensor<float> x = patterned<float>({3, 2, 6, 6});
  const std::vector<double> before = values_of(model(x));
  nn::prune::remove_units(model, 0.5);
  EXPECT_TRUE(all_close(values_of(model(x)), before, 0, 1e-5));
  EXPECT_EQ(model.state_dict().at("3.weight").shape(), (Shape{3, 2, 1, 1}));
  EXPECT_EQ(model.state_dict().at("6.weight").shape(), (Shape{4, 12}));
  EXPECT_EQ(model.state_dict().at("9.weight").shape(), (Shape{3, 4}));
  model.train();
  model(x).sum().backward();
  for (const gw::AnyTensor& parameter : model.parameters()) EXPECT_EQ(parameter.grad().shape(), parameter.shape());

  nn::MLP<> tied({3, 3, 3});
  tied[2].as<nn::Linear<>>().weight = tied[0].as<nn::Linear<>>().weight;
  EXPECT_FAILS("0.weight is tied", nn::prune::remove_units(tied, 0.5));
  EXPECT_FAILS("makes 3 units, and the second takes 4",
               nn::prune::remove_units(tied[0].as<nn::Linear<>>(), model[9].as<nn::Linear<>>(), 0.5));
}

TEST(Prune, RemovingUnitsEndsEarlierOptimizersAndKeepsMasks) {
  nn::MLP model({4, 8, 2}, {.activation = nn::Activation::tanh});
  model.to(test_device());
  const auto zeros_after_step = [&](gw::optim::SGD optimizer) {
    model(gw::rand({3, 4}, test_device())).sum().backward();
    optimizer.step();
    return (model.parameters<float>()[0] == 0).sum().item();
  };
  auto masks = nn::prune::l1_unstructured({model.parameters()[0]}, 0.75);
  gw::optim::SGD early(model.parameters());
  nn::prune::remove_units(model, 0.25);
  EXPECT_FAILS("make the optimizer afterwards", early.step());
  EXPECT_GE(zeros_after_step(gw::optim::SGD(model.parameters())), 16);
  masks.remove();
  EXPECT_EQ(zeros_after_step(gw::optim::SGD(model.parameters())), 0);

  gw::optim::SGD before_quantizing(model.parameters());
  gw::quantize(model);
  EXPECT_FAILS("make the optimizer afterwards", before_quantizing.step());
}

TEST(Distillation, FollowsPyTorchAndLeavesTheTeacherAlone) {
  const fixtures::Case& expected = fixtures::case_in("models.txt", "distillation");
  const Tensor<float> student = patterned<float>({4, 5}, 0).requires_grad_();
  const Tensor<float> teacher = patterned<float>({4, 5}, 1).requires_grad_();
  const Tensor<float> loss = gw::distillation_loss(
      student, teacher, gw::tensor<std::int64_t>({0, 4, 2, 2}, test_device()), {.temperature = 3, .alpha = 0.75});
  loss.backward();
  EXPECT_TRUE(agrees(loss, expected.at("loss")));
  EXPECT_TRUE(agrees(student.grad(), expected.at("gradient")));
  EXPECT_FALSE(teacher.grad().defined());
  const Tensor<float> masked = leaf({{-inf, 0, 0}});
  EXPECT_NEAR(gw::distillation_loss(masked, masked).item(), 0, 1e-6);
}

}  // namespace
