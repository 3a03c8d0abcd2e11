// Weight norm and spectral norm, against the runs of fixtures/make_models.py.
#include "support/model_runs.hpp"

namespace {

namespace parametrizations = nn::utils::parametrizations;

TEST(WeightNorms, FollowPyTorch) {
  nn::Sequential magnitudes{nn::utils::weight_norm(nn::Conv1d(3, 4, 2)),
                            parametrizations::weight_norm(nn::Linear(4, 3), {.dim = 1})};
  const auto x = patterned<float>({2, 3, 5});
  exercise<float>("weight_norm", magnitudes, [&] { return magnitudes(x); });
  nn::Sequential spectra{nn::utils::spectral_norm(nn::ConvTranspose2d(2, 3, 2), {.n_power_iterations = 2}),
                         parametrizations::spectral_norm(nn::Linear(6, 2))};
  exercise<float>("spectral_norm", spectra, [&] { return spectra(x); });
}

TEST(WeightNorms, StartFromTheWeightAndGiveItBack) {
  nn::Linear<> layer(3, 2, {.device = test_device()});
  const auto x = patterned<float>({4, 3});
  const std::vector<double> expected = values_of(layer(x));
  auto normed = nn::utils::weight_norm(std::move(layer), {.dim = {}});
  EXPECT_EQ(normed.weight_g.ndim(), 0);
  EXPECT_TRUE(all_close(values_of(normed(x)), expected, 1e-5, 1e-6));
  layer = std::move(normed).remove();
  EXPECT_TRUE(layer.weight.is_leaf() && layer.weight.requires_grad());
  EXPECT_TRUE(all_close(values_of(layer(x)), expected, 1e-5, 1e-6));

  layer.weight = gw::tensor({{0, 4, 0}, {1, 0, 0}}, test_device());
  EXPECT_TRUE(all_close(values_of(parametrizations::spectral_norm(std::move(layer)).remove().weight),
                        {0, 1, 0, 0.25, 0, 0}, 1e-5));
  EXPECT_FAILS("Linear has no parameter \"kernel\"", nn::utils::weight_norm(nn::Linear(1, 1), {.name = "kernel"}));
  EXPECT_FAILS("\"bias\" is undefined", nn::utils::spectral_norm(nn::Linear(1, 1, {.bias = false}), {.name = "bias"}));
}

TEST(WeightNorms, TrainCompiledAsInEagerMode) {
  nn::Sequential start{nn::utils::weight_norm(nn::Conv1d(3, 2, 2)), nn::utils::spectral_norm(nn::Linear(4, 2))};
  start.to(test_device());
  const auto x = patterned<float>({2, 3, 5});
  std::vector<double> expected;
  for (const int mode : {0, 1, 2}) {
    auto model = nn::clone(start);
    gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
    const auto step = [&](const Tensor<float>& input) {
      optimizer.zero_grad();
      (model(input) * model(input + 1)).mean().backward();
      optimizer.step();
    };
    auto compiled = gw::compile(step, {.assume_static = mode == 2});
    for (int i = 0; i < 5; ++i) mode == 0 ? step(x) : compiled(x);
    EXPECT_TRUE(mode < 2 || has_replayed(compiled.explain())) << compiled.explain();
    const std::vector<double> output = values_of(model(x));
    if (mode == 0) expected = output;
    EXPECT_TRUE(all_close(output, expected, 1e-4, 1e-5));
  }
}

TEST(SkipInit, AModelMovesBeforeItIsLoaded) {
  auto layer = nn::utils::skip_init<nn::Linear<>>(1, 1);
  layer.to(test_device());
  const auto x = gw::ones({1}, test_device());
  EXPECT_FAILS("has no values", layer(x));
  layer.load_state_dict(nn::Linear<>::from_pretrained(gw::ones({1, 1}), gw::ones({1})).state_dict());
  EXPECT_HOLDS(nn::clone(layer)(x), {2});
}

}  // namespace
