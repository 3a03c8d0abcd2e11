#include <fstream>
#include <iterator>
#include <sstream>

#include "support/fixtures.hpp"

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
  expect_run("adagrad", with<optim::Adagrad>());
  expect_run("adagrad_decay",
             with<optim::Adagrad>(
                 {.lr = 0.1, .lr_decay = 0.05, .weight_decay = 0.1, .initial_accumulator_value = 0.5, .eps = 1e-3}));
  expect_run("adafactor", with<optim::Adafactor>());
}

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const Weights&)>;

Weights patterned_weights(gw::DType dtype, const std::vector<Shape>& shapes) {
  Weights weights;
  for (const Shape& shape : shapes)
    weights.push_back(gw::cast(patterned<double>(shape, std::ssize(weights)), dtype).requires_grad_());
  return weights;
}

gw::AnyTensor end_to_end(const Weights& weights) {
  Weights flat;
  for (const gw::AnyTensor& weight : weights) flat.push_back(weight.flatten());
  return gw::cat(flat);
}

std::vector<double> all_values(const Weights& weights) { return values_of(end_to_end(weights).cast<double>()); }

enum class Way { eager, compiled, replayed, resumed, scaled };

/// `run_on_matrices` of fixtures/make_optimizers.py. Every way must give the same weights.
std::vector<double> run_on_matrices(const MakeOptimizer& make, const std::vector<Shape>& shapes, gw::DType dtype,
                                    Way way) {
  const Weights weights = patterned_weights(dtype, shapes);
  Weights targets;
  for (const Shape& shape : shapes) targets.push_back(gw::cast(patterned<double>(shape, 9), dtype));
  auto optimizer = make(weights);
  std::optional<optim::ExponentialLR> schedule(std::in_place, *optimizer, 0.9);
  gw::amp::GradScaler scaler({.device = test_device(), .enabled = way == Way::scaled});
  const auto backward = [&](double factor) {
    optimizer->zero_grad();
    gw::AnyTensor loss = gw::tanh(end_to_end(weights) - end_to_end(targets)).square().sum() * factor;
    scaler.scale(loss).backward();
    return loss.detach();
  };
  const auto train = [&] {
    gw::AnyTensor loss = optimizer->step([&] { return backward(1); });
    schedule->step();
    return loss;
  };
  auto compiled = gw::compile(train, {.assume_static = way == Way::replayed});
  for (int step = 0; step < 8; ++step) {
    if (way == Way::scaled) {
      for (const double factor : {inf, 1.0}) {
        backward(factor);
        scaler.step(*optimizer);
        scaler.update();
      }
      schedule->step();
      continue;
    }
    if (way == Way::resumed && step % 4 == 0) {
      const gw::StateDict state = optimizer->state_dict();
      optimizer = make(weights);
      optimizer->set_lr(7);
      optimizer->load_state_dict(state);
      schedule.emplace(*optimizer, 0.9);
    }
    way == Way::compiled || way == Way::replayed ? compiled() : train();
  }
  if (way == Way::replayed) {
    EXPECT_EQ(compiled.explain().find("replayed 0 times"), std::string::npos);
  }
  return all_values(weights);
}

void expect_matrix_run(const std::string& run, const MakeOptimizer& make, const std::vector<Shape>& shapes,
                       double in_double, double in_float, std::initializer_list<Way> ways) {
  const std::vector<double> expected = from_pytorch(run);
  EXPECT_TRUE(all_close(run_on_matrices(make, shapes, gw::DType::float32, Way::eager), expected, 0, in_float)) << run;
  for (const Way way : ways) {
    EXPECT_TRUE(all_close(run_on_matrices(make, shapes, gw::DType::float64, way), expected, 0, in_double))
        << run << ", way " << static_cast<int>(way);
  }
}

TEST(Adafactor, FollowsPyTorchInEveryWay) {
  const std::vector<Shape> shapes{{5, 3}, {2, 3, 2}, {3}, {}};
  expect_matrix_run("adafactor_factored", with<optim::Adafactor>({.lr = 0.1}), shapes, 1e-11, 2e-5,
                    {Way::eager, Way::compiled, Way::scaled});
  expect_matrix_run(
      "adafactor_options",
      with<optim::Adafactor>(
          {.lr = 0.8, .beta2_decay = -0.5, .eps = {0.1, 1.1}, .d = 1.05, .weight_decay = 0.2, .maximize = true}),
      shapes, 1e-11, 2e-5, {Way::replayed, Way::resumed});
}

// Muon works in bfloat16, where a sum in another order may round the other way and move a weight by a few percent of a
// step. The weights move by 0.1 and more.
TEST(Muon, FollowsPyTorchInEveryWay) {
  const std::vector<Shape> shapes{{5, 3}, {2, 4}};
  expect_matrix_run("muon", with<optim::Muon>({.lr = 0.05}), shapes, 2e-3, 2e-3,
                    {Way::eager, Way::compiled, Way::scaled});
  const auto in_groups = [](const Weights& w) {
    return std::make_unique<optim::Muon>(
        optim::Muon({{.params = {w[0]}}, {.params = {w[1]}, .ns_steps = 2, .adjust_lr_fn = "spectral_unclamped"}},
                    {.lr = 0.05, .momentum = 0.6, .nesterov = false, .adjust_lr_fn = "match_rms_adamw"}));
  };
  expect_matrix_run("muon_groups", in_groups, shapes, 2e-3, 2e-3, {Way::replayed, Way::resumed});
  EXPECT_TRUE(all_close(run_on_matrices(in_groups, shapes, gw::DType::bfloat16, Way::eager),
                        from_pytorch("muon_groups"), 0, 0.03));
}

TEST(Adagrad, ReplaysResumesAndSkipsOverflows) {
  const auto make = with<optim::Adagrad>({.lr = 0.1, .lr_decay = 0.1, .initial_accumulator_value = 2});
  const std::vector<double> expected = run_on_matrices(make, {{3}}, gw::DType::float64, Way::eager);
  for (const Way way : {Way::replayed, Way::resumed, Way::scaled})
    EXPECT_TRUE(all_close(run_on_matrices(make, {{3}}, gw::DType::float64, way), expected, 1e-12));
}

TEST(Adafactor, KeepsOnlyRowsAndColumnsAndRecordsAgainForNewOptions) {
  const Weights weights = patterned_weights(gw::DType::float32, {{2, 5, 3}});
  weights[0].set_grad(gw::ones_like(weights[0]));
  optim::Adafactor optimizer(weights);
  auto step = gw::compile([&] { optimizer.step(); }, {.assume_static = true});
  const double start = weights[0].sum().item();
  for (int i = 0; i < 3; ++i) step();
  EXPECT_LT(weights[0].sum().item(), start - 0.5);
  optimizer.set_options({.maximize = true});
  for (int i = 0; i < 3; ++i) step();
  EXPECT_NEAR(weights[0].sum().item(), start, 0.05);

  gw::StateDict state = optimizer.state_dict();
  EXPECT_EQ(state.at("state.0.row_var").shape(), (Shape{2, 5, 1}));
  EXPECT_EQ(state.at("state.0.col_var").shape(), (Shape{2, 1, 3}));
  EXPECT_FALSE(state.contains("state.0.variance"));
  state.erase("state.0.col_var");
  EXPECT_FAILS("\"state.0.col_var\" is missing", optimizer.load_state_dict(state));
}

/// `run_lbfgs` of fixtures/make_optimizers.py. Each step is taken by a new optimizer, from the last one's state.
std::vector<double> run_lbfgs(int steps, const optim::LBFGSOptions& options, gw::DType dtype = gw::DType::float64) {
  const Weights weights = patterned_weights(dtype, {{2, 2}, {2}});
  gw::StateDict state = optim::LBFGS(weights, options).state_dict();
  int evaluations = 0;
  for (int step = 0; step < steps; ++step) {
    optim::LBFGS lbfgs(weights);
    optim::Optimizer& optimizer = lbfgs;
    optimizer.load_state_dict(state);
    const gw::NoGrad no_grad;
    optimizer.step([&] {
      ++evaluations;
      optimizer.zero_grad();
      const gw::AnyTensor x = end_to_end(weights);
      const gw::AnyTensor head = x.slice(0, 0, -1);
      gw::AnyTensor loss = (10 * (x.slice(0, 1) - head * head).square() + (1 - head).square()).sum();
      if (options.maximize) loss = -loss;
      loss.backward();
      return loss;
    });
    state = optimizer.state_dict();
  }
  EXPECT_EQ(state.get<std::int64_t>("state.0.func_evals").item(), evaluations);
  std::vector<double> values = all_values(weights);
  values.push_back(evaluations);
  return values;
}

TEST(LBFGS, FollowsPyTorchAndResumes) {
  const std::string wolfe = "strong_wolfe";
  const auto expect = [](const char* run, int steps, const optim::LBFGSOptions& options) {
    EXPECT_TRUE(all_close(run_lbfgs(steps, options), from_pytorch(run), 0, 1e-9)) << run;
  };
  expect("lbfgs", 3, {.lr = 0.5, .max_iter = 4});
  expect("lbfgs_wolfe", 3, {.max_iter = 6, .history_size = 3, .line_search_fn = wolfe});
  expect("lbfgs_long_steps", 3, {.lr = 300, .max_iter = 4, .max_eval = 30, .line_search_fn = wolfe});
  expect("lbfgs_short_steps", 3, {.lr = 1e-3, .max_iter = 4, .max_eval = 9, .line_search_fn = wolfe, .maximize = true});
  expect("lbfgs_converged", 2, {.max_iter = 100, .tolerance_grad = 1e-3, .line_search_fn = wolfe});
  // A short run, since each iteration multiplies float's rounding error.
  EXPECT_TRUE(
      all_close(run_lbfgs(1, {.lr = 0.5, .max_iter = 4}, gw::DType::float32), from_pytorch("lbfgs_one_step"), 0, 2e-5));
}

TEST(LBFGS, BacksAwayFromNaNAndUndoesAFailedSearch) {
  const auto x = leaf({3});
  optim::LBFGS optimizer({x}, {.lr = 50, .max_eval = 100, .line_search_fn = "strong_wolfe"});
  int calls_left = 1;
  const auto closure = [&] {
    if (calls_left-- == 0) throw gw::Error("no data");
    optimizer.zero_grad();
    const auto loss = (x - gw::log(x)).sum();
    loss.backward();
    return loss.item();
  };
  EXPECT_FAILS("no data", optimizer.step(closure));
  EXPECT_HOLDS(x, {3});
  EXPECT_NEAR(optimizer.step(closure), 3 - std::log(3), 1e-6);
  EXPECT_HOLDS(x, {1}, 1e-2);

  const gw::StateDict before = optimizer.state_dict();
  gw::StateDict damaged = before;
  damaged.set("param_groups.0.lr", gw::tensor<double>(2));
  damaged.set("state.0.d", gw::zeros({2}));
  EXPECT_FAILS("but must be float32 [1]", optimizer.load_state_dict(damaged));
  EXPECT_EQ(optimizer.lr(), 50);
  EXPECT_EQ(optimizer.state_dict().size(), before.size());
  EXPECT_FAILS("needs a closure", optimizer.step());
  EXPECT_FAILS("only one parameter group", optimizer.add_param_group({.params = {leaf({1})}}));
}

TEST(LBFGS, RunsInACompiledFunctionUnlessThatIsStatic) {
  const auto run = [](Way way) {
    const Weights weights = patterned_weights(gw::DType::float64, {{4}});
    optim::LBFGS optimizer(weights, {.max_iter = 2, .line_search_fn = "strong_wolfe"});
    const auto closure = [&] {
      optimizer.zero_grad();
      const gw::AnyTensor loss = (weights[0].pow(4) + gw::sin(weights[0])).sum();
      loss.backward();
      return loss.detach();
    };
    auto replayed_closure = gw::compile(closure, {.assume_static = true});
    auto compiled_step = gw::compile([&] { return optimizer.step(closure); });
    for (int step = 0; step < 3; ++step) {
      if (way == Way::eager) optimizer.step(closure);
      if (way == Way::compiled) compiled_step();
      if (way == Way::replayed) optimizer.step(replayed_closure);
    }
    EXPECT_FAILS("compile only the closure", gw::compile([&] { optimizer.step(closure); }, {.assume_static = true})());
    return all_values(weights);
  };
  const std::vector<double> expected = run(Way::eager);
  EXPECT_TRUE(all_close(run(Way::compiled), expected, 1e-9));
  EXPECT_TRUE(all_close(run(Way::replayed), expected, 1e-9));
}

TEST(WarmRestarts, FollowPyTorchAndResume) {
  using Schedule = optim::CosineAnnealingWarmRestarts;
  const auto rates = [](const std::vector<double>& epochs, std::int64_t length,
                        const optim::CosineAnnealingWarmRestartsOptions& options) {
    optim::SGD optimizer({leaf({0})}, {.lr = 0.1});
    gw::StateDict state = Schedule(optimizer, length, options).state_dict();
    std::vector<double> seen;
    for (const double epoch : epochs) {
      Schedule schedule(optimizer, 99);
      schedule.load_state_dict(state);
      epoch < 0 ? schedule.step() : schedule.step(epoch);
      seen.push_back(optimizer.lr());
      state = schedule.state_dict();
    }
    return seen;
  };
  const std::vector<double> plain(12, -1);
  EXPECT_TRUE(all_close(rates(plain, 5, {}), from_pytorch("warm_restarts"), 1e-12));
  EXPECT_TRUE(
      all_close(rates(plain, 2, {.T_mult = 2, .eta_min = 0.01}), from_pytorch("warm_restarts_doubling"), 1e-12));
  EXPECT_TRUE(all_close(rates({0.5, 2.25, -1, -1, 3, 13.75, -1, 1}, 3, {.T_mult = 2}),
                        from_pytorch("warm_restarts_by_epoch"), 1e-12));
  EXPECT_FAILS("T_0 must be 1 or more", rates({}, 0, {}));
  EXPECT_FAILS("epoch must be finite", rates({inf}, 1, {}));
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
  EXPECT_FAILS("lr_decay must be 0 or more", optim::Adagrad({w}, {.lr_decay = -1}));
  EXPECT_FAILS("d must be 1 or more, but is 0.5", optim::Adafactor({w}, {.d = 0.5}));
  EXPECT_FAILS("a parameter has shape [1]", optim::Muon({w}));
  EXPECT_FAILS("but is \"adamw\"", optim::Muon({leaf({{1, 2}})}, {.adjust_lr_fn = "adamw"}));
  EXPECT_FAILS("but is \"wolfe\"", optim::LBFGS({w}, {.line_search_fn = "wolfe"}));
  EXPECT_FAILS("Adagrad has no momentum", optim::Adagrad({w}).set_momentum(0.9));
  optim::SGD optimizer({w, w});
  EXPECT_FAILS("already in another group", optimizer.add_param_group({.params = {w}}));
  EXPECT_FAILS("no group 1", optimizer.set_lr(0.1, 1));
  EXPECT_EQ(optimizer.parameters().size(), 1U);
}

}  // namespace
