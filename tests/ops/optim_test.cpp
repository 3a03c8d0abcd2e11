#include <fstream>
#include <iterator>
#include <sstream>

#include "support/checks.hpp"

namespace {

namespace optim = gw::optim;
using Weights = std::vector<gw::AnyTensor>;
using Clip = std::function<void(const Weights&)>;

std::vector<double> from_pytorch(const std::string& run) {
  std::ifstream file(GRADWELL_FIXTURES "/optimizers.txt");
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    if (std::string name; words >> name && name == run) return {std::istream_iterator<double>(words), {}};
  }
  return {};
}

/// The run of fixtures/make_optimizers.py.
template <class T>
std::vector<double> final_weights(const std::function<std::unique_ptr<optim::Optimizer>(const Weights&)>& make,
                                  const Clip& clip) {
  const auto first = gw::linspace<T>(-2, 3, 19, test_device()).requires_grad_();
  const auto second = gw::linspace<T>(1, 2, 3, test_device()).requires_grad_();
  const auto optimizer = make({first, second});
  for (int step = 0; step < 30; ++step) {
    optimizer->zero_grad();
    auto loss = gw::tanh(first - 0.1 * step).pow(2).sum();
    if (step % 3 != 0) loss = loss + (second * second).sum() * first.mean();
    loss.backward();
    if (clip) clip({first, second});
    if (step == 20) optimizer->set_lr(0.004);
    optimizer->step();
  }
  std::vector<double> values = values_of(first);
  for (const double value : values_of(second)) values.push_back(value);
  return values;
}

void expect_run(const std::string& run, const std::function<std::unique_ptr<optim::Optimizer>(const Weights&)>& make,
                const Clip& clip = {}) {
  EXPECT_TRUE(all_close(final_weights<double>(make, clip), from_pytorch(run), 0, 1e-11)) << run;
  EXPECT_TRUE(all_close(final_weights<float>(make, clip), from_pytorch(run), 0, 2e-5)) << run;
}

template <class Optimizer>
auto with(const typename Optimizer::Options& options = {}) {
  return [options](const Weights& weights) { return std::make_unique<Optimizer>(weights, options); };
}

TEST(Optimizers, FollowPyTorch) {
  expect_run("sgd", with<optim::SGD>());
  expect_run("sgd_momentum", with<optim::SGD>({.lr = 0.02, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1}));
  expect_run("sgd_nesterov", with<optim::SGD>({.lr = 0.002, .momentum = 0.8, .nesterov = true, .maximize = true}));
  expect_run("adam", with<optim::Adam>());
  expect_run("adam_amsgrad",
             with<optim::Adam>({.lr = 0.1, .betas = {0.8, 0.6}, .eps = 1e-3, .weight_decay = 0.1, .amsgrad = true}));
  expect_run("adamw", with<optim::AdamW>({.lr = 0.05, .maximize = true}));
  expect_run("rmsprop", with<optim::RMSprop>());
  expect_run("rmsprop_centered",
             with<optim::RMSprop>({.alpha = 0.9, .eps = 1e-3, .weight_decay = 0.1, .momentum = 0.5, .centered = true}));
}

TEST(Optimizers, GroupsInheritWhatTheyLeaveOut) {
  expect_run("adamw_groups", [](const Weights& w) {
    optim::AdamW optimizer({{.params = {w[0]}}, {.params = {w[1]}, .lr = 0.2, .weight_decay = 0}},
                           {.lr = 0.05, .betas = {0.7, 0.9}, .weight_decay = 0.3});
    EXPECT_EQ(optimizer.lr(1), 0.2);
    EXPECT_EQ(optimizer.options(1).betas.first, 0.7);
    return std::make_unique<optim::AdamW>(std::move(optimizer));
  });
}

TEST(Clipping, FollowsPyTorch) {
  const auto sgd = with<optim::SGD>({.lr = 0.1});
  expect_run("clip_norm", sgd, [](const Weights& w) { optim::clip_grad_norm_(w, 2.5); });
  expect_run("clip_norm_1", sgd, [](const Weights& w) { optim::clip_grad_norm_(w, 5, {.norm_type = 1}); });
  expect_run("clip_max", sgd, [](const Weights& w) { nn::utils::clip_grad_norm_(w, 0.9, {.norm_type = inf}); });
  expect_run("clip_value", sgd, [](const Weights& w) { optim::clip_grad_value_(w, 0.3); });

  const auto w = leaf({0, 0});
  EXPECT_HOLDS(optim::clip_grad_norm_({w}, 1), {0});
  w.set_grad(gw::tensor({3, 4}, test_device()));
  EXPECT_HOLDS(optim::clip_grad_norm_({w, w}, 1), {5});
  w.set_grad(gw::tensor({inf, 4}, test_device()));
  EXPECT_FAILS("norm is inf", optim::clip_grad_norm_({w}, 1, {.error_if_nonfinite = true}));
  EXPECT_HOLDS(w.grad(), {inf, 4});
}

TEST(Clipping, TakesAnyOrder) {
  const auto weight = leaf({0, 0});
  for (const auto& [order, norm] : {std::pair(0.0, 1.0), {-1, 12.0 / 7}, {-inf, 3}}) {
    weight.set_grad(gw::tensor({3, 4}, test_device()));
    EXPECT_HOLDS(gw::optim::clip_grad_norm_({weight}, 1, {.norm_type = order}), {norm});
    EXPECT_HOLDS(weight.grad(), {3 / norm, 4 / norm}, 1e-5);
  }
}

TEST(SGD, DampeningSkipsTheFirstStep) {
  const auto w = leaf({1});
  w.set_grad(gw::ones({1}, test_device()));
  optim::SGD optimizer({w}, {.lr = 0.1, .momentum = 0.9, .dampening = 0.5});
  for (const double expected : {0.9, 0.76}) {
    optimizer.step();
    EXPECT_HOLDS(w, {expected});
  }
  nn::init::ones_(w);
  optimizer.set_options({.lr = 0.1, .weight_decay = 0.5});
  optimizer.step();
  EXPECT_HOLDS(w, {0.85});
}

TEST(RMSprop, TinyGradientsGiveNoNaN) {
  const auto w = leaf({1, 1, 1, 1});
  w.set_grad(gw::tensor({1e-18, 1e-19, 1e-20, 1e-21}, test_device()));
  optim::RMSprop optimizer({w}, {.centered = true});
  for (int step = 0; step < 5; ++step) optimizer.step();
  EXPECT_HOLDS(w, {1, 1, 1, 1});
}

TEST(Optimizers, ReachEveryElementInAnyLayout) {
  const Threads threads(3);
  const std::vector<Tensor<float>> weights{gw::randn({301, 97}, test_device()),
                                           gw::randn({97, 51}, test_device()).t(),
                                           gw::randn({9, 20}, test_device()).slice(1, 1, 20, 3),
                                           gw::randn({4100}, test_device()),
                                           gw::randn({0}, test_device()),
                                           gw::randn({}, test_device())};
  std::vector<Tensor<float>> expected;
  for (const auto& w : weights) {
    const auto gradient = gw::rand(w.shape(), test_device()) + 1;
    expected.push_back(w - 0.5 * gradient - 0.5 * 1.9 * gradient);
    w.requires_grad_().set_grad(gradient);
  }
  optim::SGD optimizer(weights, {.lr = 0.5, .momentum = 0.9});
  optimizer.step();
  optimizer.step();
  for (std::size_t i = 0; i < weights.size(); ++i)
    EXPECT_TRUE(all_close(values_of(weights[i]), values_of(expected[i]), 0, 2e-6));

  optimizer.zero_grad({.set_to_none = false});
  EXPECT_HOLDS(weights[0].grad().abs().sum(), {0});
  optimizer.zero_grad();
  EXPECT_FALSE(weights[0].grad().defined());
}

TEST(Optimizers, AStepInvalidatesSavedWeights) {
  const auto w = leaf({1});
  const auto loss = w * w;
  loss.backward({.retain_graph = true});
  optim::SGD({w}).step();
  EXPECT_FAILS("changed in place", loss.backward());
}

TEST(Optimizers, RefuseBadArguments) {
  const auto w = leaf({1});
  EXPECT_FAILS("Adam: lr must be 0 or more, but is -1", optim::Adam({w}, {.lr = -1}));
  EXPECT_FAILS("betas must be", optim::AdamW({w}, {.betas = {0.9, 1}}));
  EXPECT_FAILS("nesterov needs momentum", optim::SGD({w}, {.nesterov = true}));
  EXPECT_FAILS("no parameters", optim::RMSprop(Weights{}));
  EXPECT_FAILS("not a leaf", optim::SGD({w * 2}));
  EXPECT_FAILS("does not hold a floating type", optim::SGD({gw::ones<int>({1}, test_device())}));
  optim::SGD optimizer({w, w});
  EXPECT_FAILS("already in another group", optimizer.add_param_group({.params = {w}}));
  EXPECT_FAILS("no group 1", optimizer.set_lr(0.1, 1));
  EXPECT_EQ(optimizer.parameters().size(), 1U);
}

}  // namespace
