// Schedules, against the runs of fixtures/make_models.py.
#include <numbers>

#include "support/fixtures.hpp"

namespace {

namespace optim = gw::optim;

optim::Adam two_groups(double lr) {
  return optim::Adam({{.params = {leaf({0})}}, {.params = {leaf({0})}, .lr = 5 * lr}}, {.lr = lr});
}

/// Part of the way through, the run moves to new objects with other rates, by way of a state_dict.
template <class Make>
void expect_schedule(const std::string& name, const Make& make) {
  const std::vector<double> metrics = fixtures::pattern({20}, 0, "positive");
  std::vector<double> seen;
  gw::StateDict state;
  for (const std::size_t end : {3, 8, 20}) {
    optim::Adam optimizer = two_groups(state.empty() ? 0.1 : 7);
    auto schedule = make(optimizer);
    if (!state.empty()) schedule.load_state_dict(state);
    for (std::size_t step = seen.size() / 3; step < end; ++step) {
      seen.insert(seen.end(), {optimizer.lr(0), schedule.get_last_lr()[1], optimizer.options().betas.first});
      if constexpr (requires { schedule.step(); }) {
        schedule.step();
      } else {
        schedule.step(metrics[step]);
      }
    }
    state = schedule.state_dict();
  }
  EXPECT_TRUE(all_close(seen, fixtures::case_in("schedules.txt", name).at("seen").values, 1e-10, 1e-16)) << name;
}

#define EXPECT_SCHEDULE(name, ...) expect_schedule(name, [](optim::Optimizer& o) { return optim::__VA_ARGS__; })

TEST(Schedules, RefuseASavedBaseRateThatIsNegative) {
  optim::Adam optimizer = two_groups(0.1);
  optim::ExponentialLR schedule(optimizer, 0.5);
  gw::StateDict state = schedule.state_dict();
  state.set("base_lrs", gw::tensor<double>({0.1, -1.0}));
  EXPECT_FAILS("base_lrs", schedule.load_state_dict(state));
}

TEST(Schedules, FollowPyTorchAndResume) {
  EXPECT_SCHEDULE("step", StepLR(o, 3, {.gamma = 0.5}));
  EXPECT_SCHEDULE("multi_step", MultiStepLR(o, {4, 9, 9}));
  EXPECT_SCHEDULE("exponential", ExponentialLR(o, 0.9));
  EXPECT_SCHEDULE("exponential", ExponentialLR(o, {.gamma = 0.9}));
  EXPECT_SCHEDULE("lambda", LambdaLR(o, [](std::int64_t step) { return 1.0 / (step + 2); }));
  EXPECT_SCHEDULE("linear", LinearLR(o, {.start_factor = 0.1, .end_factor = 0.8, .total_iters = 12}));
  EXPECT_SCHEDULE("cosine", CosineAnnealingLR(o, 7, {.eta_min = 0.01}));
  EXPECT_SCHEDULE("one_cycle", OneCycleLR(o, 0.3, {.epochs = 4, .steps_per_epoch = 5}));
  EXPECT_SCHEDULE("one_cycle_three_phases", OneCycleLR(o, {0.3, 0.7},
                                                       {.total_steps = 20,
                                                        .pct_start = 0.33,
                                                        .anneal_strategy = "linear",
                                                        .cycle_momentum = false,
                                                        .three_phase = true}));
  EXPECT_SCHEDULE("warm_up_then_cosine",
                  SequentialLR(o, {optim::LinearLR(o, {0.1, 0.9, 5}), optim::CosineAnnealingLR(o, 15)}, {5}));
  EXPECT_SCHEDULE("plateau", ReduceLROnPlateau(o, {.factor = 0.5, .patience = 1, .cooldown = 2, .min_lr = 0.02}));
  EXPECT_SCHEDULE("plateau_max",
                  ReduceLROnPlateau(o, {.mode = "max", .patience = 2, .threshold = 0.2, .threshold_mode = "abs"}));
}

TEST(Schedules, ACosineThatIsLoadedGoesOn) {
  optim::SGD first({leaf({1})}, {.lr = 0.1});
  optim::CosineAnnealingLR saved(first, 4);
  saved.step();
  saved.step();
  const auto weight = leaf({1});
  optim::SGD second({weight}, {.lr = 0.1});
  optim::CosineAnnealingLR loaded(second, 4);
  loaded.load_state_dict(saved.state_dict());
  for (const double expected : {0.05, 0.01464466, 0.0}) {
    EXPECT_NEAR(second.lr(), expected, 1e-8);
    weight.set_grad(gw::ones({1}));
    second.step();
    loaded.step();
  }
  EXPECT_HOLDS(weight, {1 - 0.05 - 0.01464466});
}

TEST(Schedules, AStateBringsItsOptions) {
  optim::SGD optimizer({leaf({1})}, {.lr = 1});
  optim::CosineAnnealingLR saved(optimizer, 10);
  for (int step = 0; step < 5; ++step) saved.step();
  gw::StateDict state = saved.state_dict();
  const auto next_rate = [&] {
    optim::CosineAnnealingLR loaded(optimizer, 100);
    loaded.load_state_dict(state);
    loaded.step();
    return optimizer.lr();
  };
  EXPECT_NEAR(next_rate(), 0.3454915, 1e-7);
  EXPECT_FAILS("another kind of schedule", optim::StepLR(optimizer, 1).load_state_dict(state));
  state.set("options.T_max", gw::tensor<double>(0));
  EXPECT_FAILS("T_max must be 1 or more", saved.load_state_dict(state));
  EXPECT_HOLDS(saved.state_dict().get<double>("options.T_max"), {10});
  // A state from before options were saved.
  state.erase("options.T_max");
  state.erase("options.eta_min");
  EXPECT_NEAR(next_rate(), 0.5 * (1 + std::cos(0.06 * std::numbers::pi)) / (1 + std::cos(0.05 * std::numbers::pi)),
              1e-12);

  optim::SGD other({leaf({1})}, {.lr = 1});
  const gw::StateDict parts =
      optim::SequentialLR(other, {optim::StepLR(other, 1), optim::StepLR(other, 1, {0.5})}, {1}).state_dict();
  optim::SequentialLR loaded(other, {optim::StepLR(other, 9), optim::StepLR(other, 9)}, {9});
  loaded.load_state_dict(parts);
  loaded.step();
  loaded.step();
  EXPECT_EQ(other.lr(), 0.5);
}

TEST(Schedules, TakeAWarmUpOfNoSteps) {
  optim::SGD optimizer({leaf({1})}, {.lr = 1});
  optim::SequentialLR schedule(
      optimizer,
      {optim::LinearLR(optimizer, {.start_factor = 0.1, .total_iters = 0}), optim::CosineAnnealingLR(optimizer, 4)},
      {0});
  for (const double expected : {1.0, 0.8535534, 0.5, 0.1464466}) {
    EXPECT_NEAR(optimizer.lr(), expected, 1e-7);
    schedule.step();
  }
}

TEST(Schedules, NoticeThatTheirOptimizerHasMoved) {
  optim::SGD optimizer({leaf({1})});
  optim::StepLR schedule(optimizer, 1);
  const optim::SGD moved = std::move(optimizer);
  EXPECT_FAILS("optimizer has been moved", schedule.step());
}

TEST(Schedules, BadInputChangesNothing) {
  optim::Adam optimizer = two_groups(0.1);
  EXPECT_FAILS("step_size must be 1 or more, but is 0", optim::StepLR(optimizer, 0));
  EXPECT_FAILS("ExponentialLR: gamma", optim::ExponentialLR(optimizer, -1.0));
  EXPECT_FAILS("total_steps, or epochs times", optim::OneCycleLR(optimizer, 1, {.epochs = 3}));
  EXPECT_FAILS("mode must be min or max", optim::ReduceLROnPlateau(optimizer, {.mode = "least"}));
  EXPECT_FAILS("lr must be 0 or more", optim::LambdaLR(optimizer, [](std::int64_t /*step*/) { return -1.0; }));
  EXPECT_FAILS("another kind of schedule",
               optim::StepLR(optimizer, 1).load_state_dict(optim::ReduceLROnPlateau(optimizer).state_dict()));
  EXPECT_EQ(optimizer.lr(), 0.1);
  optim::OneCycleLR cycle(optimizer, 1, {.total_steps = 1});
  EXPECT_DOUBLE_EQ(optimizer.initial_lr(), 1.0 / 25);
  cycle.step();
  EXPECT_FAILS("step 2 is past total_steps, 1", cycle.step());
  EXPECT_EQ(cycle.last_epoch(), 1);
}

}  // namespace
