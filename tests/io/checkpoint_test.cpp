#include <gradwell/gpt2/pretrained.hpp>
#include <gradwell/io.hpp>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace {

using Checkpoints = InScratchFolder;

nn::Sequential<> make_model(std::uint64_t seed) {
  gw::manual_seed(seed);
  return {nn::Linear(3, 4), nn::Dropout(0.3), nn::Linear(4, 2)};
}

/// Everything that has state: dropout, running statistics, augmentation, workers and a schedule that moves the
/// momentum.
template <class Optimizer>
struct Training {
  struct Noisy {
    [[nodiscard]] static std::int64_t size() { return 10; }
    [[nodiscard]] static auto get(std::int64_t i) { return std::pair{gw::randn({3}) + i, i % 2}; }
  };

  explicit Training(std::uint64_t seed, std::int64_t batch_size = 4)
      : model(make_model(seed)),
        optimizer(model.parameters(),
                  {.lr = 0.01 * static_cast<double>(seed), .weight_decay = 0.1 / static_cast<double>(seed)}),
        loader(Noisy{}, {.batch_size = batch_size, .shuffle = true, .num_workers = 2}) {}

  /// Three epochs in all.
  void run(std::int64_t last_step = -1) {
    while (loader.epoch() < 3) {
      for (const auto& [x, y] : loader) {
        optimizer.zero_grad();
        gw::cross_entropy(model(norm(x)), y).backward();
        optimizer.step();
        schedule.step();
        if (++steps == last_step) return;
      }
      ++epochs_ended;
    }
  }

  nn::BatchNorm1d<> norm{3};
  nn::Sequential<> model;
  Optimizer optimizer;
  gw::optim::OneCycleLR schedule{optimizer, 0.1, {.total_steps = 9}};
  gw::data::DataLoader<Noisy> loader;
  int steps = 0;
  int epochs_ended = 0;
  gw::Checkpoint checkpoint{{"norm", norm},     {"model", model}, {"optimizer", optimizer}, {"schedule", schedule},
                            {"loader", loader}, {"steps", steps}, {"epochs", epochs_ended}};
};

TEST_F(Checkpoints, ARunResumedAtAnyStepEndsWithTheSameBits) {
  const auto check = [&]<class Optimizer>(std::type_identity<Optimizer>) {
    Training<Optimizer> unbroken(1);
    unbroken.run();
    unbroken.checkpoint.save(folder / "unbroken");
    for (int step = 0; step <= 9; ++step) {
      Training<Optimizer> first(1);
      if (step > 0) first.run(step);
      first.checkpoint.save(folder / "broken");
      Training<Optimizer> second(2);
      second.checkpoint.load(folder / "broken");
      second.run();
      second.checkpoint.save(folder / "resumed");
      EXPECT_TRUE(content_of(folder / "resumed") == content_of(folder / "unbroken")) << step;
    }
  };
  check(std::type_identity<gw::optim::AdamW>{});
  check(std::type_identity<gw::optim::SGD>{});
  check(std::type_identity<gw::optim::RMSprop>{});
}

TEST_F(Checkpoints, CarryStateOfAnyShapeAndWarmRestarts) {
  const auto check = [&]<class Optimizer>(std::type_identity<Optimizer>) {
    const auto weight = leaf({{1, -2, 3}, {0.5, 4, -1}});
    Optimizer optimizer({weight}, {.lr = 0.02});
    gw::optim::CosineAnnealingWarmRestarts schedule(optimizer, 3);
    const auto run = [&](gw::optim::Optimizer& updater, gw::optim::LRScheduler& rates) {
      for (int step = 0; step < 4; ++step, rates.step()) {
        updater.step([&] {
          updater.zero_grad();
          auto loss = weight.pow(4).sum();
          loss.backward();
          return loss;
        });
      }
      return values_of(weight);
    };
    const std::vector<double> midway = run(optimizer, schedule);
    gw::Checkpoint({{"weight", weight}, {"optimizer", optimizer}, {"schedule", schedule}}).save(folder / "run");
    const std::vector<double> unbroken = run(optimizer, schedule);
    EXPECT_NE(unbroken, midway);

    Optimizer fresh({weight});
    gw::optim::CosineAnnealingWarmRestarts fresh_schedule(fresh, 50);
    gw::Checkpoint({{"weight", weight}, {"optimizer", fresh}, {"schedule", fresh_schedule}}).load(folder / "run");
    EXPECT_EQ(run(fresh, fresh_schedule), unbroken);
  };
  check(std::type_identity<gw::optim::Adagrad>{});
  check(std::type_identity<gw::optim::Adafactor>{});
  check(std::type_identity<gw::optim::Muon>{});
  check(std::type_identity<gw::optim::LBFGS>{});
}

TEST_F(Checkpoints, ALoadThatFailsChangesNothing) {
  Training<gw::optim::AdamW> saved(1);
  saved.run(2);
  saved.checkpoint.save(folder / "saved");
  Training<gw::optim::AdamW> other(2, 5);
  other.checkpoint.save(folder / "before");
  const auto load = [&](const std::string& bytes) { other.checkpoint.load(file_with(bytes)); };
  const std::string whole = content_of(folder / "saved");
  EXPECT_FAILS("part \"loader\": load_state_dict: the saved loader had batch_size = 4, but this one has 5",
               load(whole));
  EXPECT_FAILS("checksum is wrong", load(whole.substr(0, whole.size() - 1) + "!"));
  EXPECT_FAILS("version \"2\"", load(std::string(whole).replace(whole.find("checkpoint\":\"1") + 13, 1, "2")));
  gw::save(folder / "weights.safetensors", saved.model.state_dict());
  EXPECT_FAILS("is no checkpoint", other.checkpoint.load(folder / "weights.safetensors"));
  other.checkpoint.save(folder / "after");
  EXPECT_TRUE(content_of(folder / "before") == content_of(folder / "after"));
  EXPECT_FAILS("\"random\" is taken", other.checkpoint.add({"random", other.steps}));
}

TEST_F(Checkpoints, AFailedLoadUndoesAnEmptyDictAndAHalfLoadedPart) {
  struct Pair {
    Tensor<float> first, second;
    [[nodiscard]] gw::StateDict state_dict() const { return {{"first", first}, {"second", second}}; }
    void load_state_dict(const gw::StateDict& state) {
      first.copy_(state.get<float>("first"));
      second.copy_(state.get<float>("second"));
    }
  };
  int steps = 5;
  gw::StateDict notes{{"note", gw::ones({1})}};
  Pair pair{gw::ones({1}), gw::ones({3})};
  const gw::Checkpoint checkpoint{{"steps", steps}, {"notes", notes}, {"pair", pair}};
  checkpoint.save(folder / "saved");
  steps = 0;
  notes = {};
  pair = {gw::zeros({1}), gw::zeros({2})};
  EXPECT_FAILS("part \"pair\": copy_", checkpoint.load(folder / "saved"));
  EXPECT_EQ(steps, 0);
  EXPECT_TRUE(notes.empty());
  EXPECT_HOLDS(pair.first, {0});
}

TEST_F(Checkpoints, ANumberLoadsOnlyIntoAVariableThatHoldsIt) {
  const auto as = [&](auto saved, auto loaded) {
    gw::Checkpoint{{"n", saved}}.save(folder / "run");
    gw::Checkpoint{{"n", loaded}}.load(folder / "run");
    return loaded;
  };
  constexpr std::int64_t large = 5'000'000'000;
  constexpr std::uint64_t largest = std::numeric_limits<std::uint64_t>::max();
  EXPECT_FAILS("part \"n\": the saved 5000000000 does not fit", as(large, 0));
  EXPECT_FAILS("the saved -5000000000 does not fit", as(-large, 0));
  EXPECT_FAILS("the saved -1 does not fit", as(-1, std::uint64_t{0}));
  EXPECT_FAILS("the saved 18446744073709551615 does not fit", as(largest, std::int64_t{0}));
  EXPECT_FAILS("the saved 2 does not fit a variable that holds 0 to 1", as(2, false));
  EXPECT_FAILS("is float64 [], but must be int64", as(2.5, 0));
  EXPECT_FAILS("is int64 [], but must be float64", as(large + 1, 0.0F));
  EXPECT_FAILS("1e+39 does not fit a float", as(1e39, 0.0F));
  EXPECT_FAILS("1e-60 does not fit a float", as(1e-60, 1.0F));
  EXPECT_EQ(as(largest, std::uint64_t{0}), largest);
  EXPECT_EQ(as(std::int64_t{-2147483648}, 0), -2147483648);
  EXPECT_EQ(as(0.1, 0.0F), 0.1F);
  EXPECT_EQ(as(-inf, 0.0F), -inf);

  EXPECT_FAILS("holds 70000, which does not fit float16", as(gw::tensor({1, 70000}), gw::zeros<gw::float16>({2})));
  EXPECT_HOLDS(as(gw::tensor({1, inf}), gw::zeros<gw::float16>({2})), {1, inf});
  nn::Linear<double> wide(1, 1);
  wide.bias.detach().fill_(1e300);
  gw::Checkpoint{{"model", wide}}.save(folder / "run");
  nn::Linear narrow(1, 1);
  EXPECT_FAILS("\"bias\" holds 1e+300", gw::Checkpoint{{"model", narrow}}.load(folder / "run"));
}

// The first writers of version 1 did not note a number's sign. This file has the largest uint64_t as its part "seed".
TEST_F(Checkpoints, AnUnsignedNumberWithNoNoteKeepsItsBits) {
  std::uint64_t seed = 0;
  gw::Checkpoint{{"seed", seed}}.load(GRADWELL_FIXTURES "/checkpoint_v1_seed.safetensors");
  EXPECT_EQ(seed, std::numeric_limits<std::uint64_t>::max());
}

TEST_F(Checkpoints, AKeyThatCouldNotBeReadBackIsNotSaved) {
  gw::StateDict notes{{"\xFF", gw::ones({1})}};
  EXPECT_FAILS("not UTF-8", gw::Checkpoint{{"notes", notes}}.save(folder / "run"));
}

TEST_F(Checkpoints, AFrozenLayerStaysInEvalModeButAnEvaluationDoesNotLast) {
  nn::Sequential<> saved = make_model(1);
  nn::Sequential<> resumed = make_model(2);
  const auto resume = [&] {
    gw::Checkpoint{{"model", saved}}.save(folder / "run");
    gw::Checkpoint{{"model", resumed}}.load(folder / "run");
  };
  saved.eval();
  resume();
  EXPECT_TRUE(resumed.is_training() && resumed[1].is_training());
  saved.train();
  saved[1].eval();
  resume();
  EXPECT_TRUE(resumed[1].is_training());
  gw::optim::SGD(saved.parameters()).step();
  resume();
  EXPECT_TRUE(resumed.is_training() && resumed[0].is_training());
  EXPECT_EQ(values_of(resumed(gw::ones({8, 3}))), values_of(saved(gw::ones({8, 3}))));
  EXPECT_FALSE(resumed[1].is_training());

  // A run that is saved again before its next step keeps the mode, and a layer that was just frozen needs no step.
  saved = std::exchange(resumed, make_model(3));
  saved[0].freeze();
  saved[0].eval();
  resume();
  EXPECT_FALSE(resumed[0].is_training() || resumed[1].is_training());
}

TEST_F(Checkpoints, GradientsAreSavedUntilAStepHasAppliedThem) {
  for (const bool compiles : {false, true}) {
    nn::Linear saved(1, 1);
    nn::Linear resumed(1, 1);
    gw::optim::SGD optimizer(saved.parameters());
    const auto accumulate = [&](const Tensor<float>& x) { saved(x).sum().backward(); };
    const auto accumulate_fast = gw::compile(accumulate);
    const auto resume = [&] {
      gw::Checkpoint{{"model", saved}}.save(folder / "run");
      gw::Checkpoint{{"model", resumed}}.load(folder / "run");
    };
    for (int step = 0; step < 4; ++step) {
      for (int part = 1; part <= 3; ++part) {
        compiles ? accumulate_fast(gw::full({1}, 2)) : accumulate(gw::full({1}, 2));
        resume();
        ASSERT_TRUE(resumed.weight.grad().defined()) << compiles << step << part;
        EXPECT_HOLDS(resumed.weight.grad(), {2.0 * part});
      }
      optimizer.step();
      resume();
      EXPECT_FALSE(resumed.weight.grad().defined());
      optimizer.zero_grad();
    }
    const auto learn = gw::compile([&](const Tensor<float>& x) {
      optimizer.zero_grad();
      accumulate(x);
      optimizer.step();
    });
    for (int step = 0; step < 4; ++step) {
      learn(gw::ones({1}));
      resume();
      EXPECT_FALSE(resumed.weight.grad().defined()) << step;
    }
  }
}

TEST_F(Checkpoints, GradientsThatTheLoopDiscardsAreNotSaved) {
  for (const int variant : {0, 1, 2}) {
    nn::Linear generator(1, 1);
    nn::Linear critic(1, 1);
    nn::Linear resumed(1, 1);
    gw::optim::SGD generator_optimizer(generator.parameters());
    gw::optim::SGD critic_optimizer(critic.parameters());
    const gw::optim::ZeroGradOptions zeroing{.set_to_none = variant != 1};
    const auto teach_generator = [&](const Tensor<float>& x) {
      critic(generator(x)).sum().backward();
      generator_optimizer.step();
    };
    const auto teach_generator_fast = gw::compile(teach_generator);
    const auto resume = [&] {
      gw::Checkpoint{{"critic", critic}}.save(folder / "run");
      gw::Checkpoint{{"critic", resumed}}.load(folder / "run");
    };
    for (int step = 0; step < 5; ++step) {
      critic(gw::full({1}, 2)).sum().backward();
      resume();
      EXPECT_HOLDS(resumed.weight.grad(), {2});
      critic_optimizer.step();
      variant == 2 ? teach_generator_fast(gw::ones({1})) : teach_generator(gw::ones({1}));
      resume();
      EXPECT_FALSE(resumed.weight.grad().defined()) << variant << step;
      critic_optimizer.zero_grad(zeroing);
      generator_optimizer.zero_grad(zeroing);
    }
  }
}

TEST_F(Checkpoints, GradientsThatAccumulateOverAnotherOptimizersStepsAreSaved) {
  nn::Linear quick(1, 1);
  nn::Linear slow(1, 1);
  nn::Linear resumed(1, 1);
  gw::optim::SGD quick_optimizer(quick.parameters());
  gw::optim::SGD slow_optimizer(slow.parameters());
  for (const int parts : {3, 1, 3}) {
    for (int part = 1; part <= parts; ++part) {
      (quick(gw::ones({1})) + slow(gw::full({1}, 2))).sum().backward();
      if (part == parts) slow_optimizer.step();
      quick_optimizer.step();
      quick_optimizer.zero_grad();
      if (part == parts) break;
      gw::Checkpoint{{"slow", slow}}.save(folder / "run");
      gw::Checkpoint{{"slow", resumed}}.load(folder / "run");
      ASSERT_TRUE(resumed.weight.grad().defined());
      EXPECT_HOLDS(resumed.weight.grad(), {2.0 * part});
    }
    slow_optimizer.zero_grad();
  }
}

TEST(Generators, FollowARunToAnotherGpu) {
  const gw::StateDict saved{{"cpu", gw::tensor(1)}, {"cuda:0", gw::tensor(2)}};
  const gw::StateDict moved = gw::detail::with_moved_generator(saved, {"cuda:1"});
  EXPECT_HOLDS(moved.get<float>("cuda:1"), {2});
  EXPECT_HOLDS(moved.get<float>("cpu"), {1});
  EXPECT_FALSE(gw::detail::with_moved_generator(saved, {"cuda:0", "cuda:1"}).contains("cuda:1"));
}

// This file must open in every later version, so it is never written again. It holds w = {1, 2} after one Adam step
// with the gradient {1, -2} and a rate of 0.1, on a cosine schedule of 4 steps, after one batch of 2 from 5 items, with
// seed 7.
TEST_F(Checkpoints, Version1Opens) {
  nn::Linear layer(2, 1, {.bias = false});
  gw::optim::Adam optimizer(layer.parameters());
  gw::optim::CosineAnnealingLR schedule(optimizer, 4);
  gw::data::DataLoader loader(gw::data::TensorDataset(gw::arange(5), gw::arange(5)), {.batch_size = 2});
  double best = 0;
  gw::Checkpoint{{"model", layer}, {"optimizer", optimizer}, {"schedule", schedule}, {"loader", loader}, {"best", best}}
      .load(GRADWELL_FIXTURES "/checkpoint_v1.safetensors");
  EXPECT_EQ(best, 0.25);
  EXPECT_EQ(gw::get_rng_state()[0].item(), 7);
  EXPECT_HOLDS((*loader.begin()).input, {2, 3});
  EXPECT_HOLDS(layer.weight, {0.9, 2.1});
  // With the same gradient again, Adam moves by its rate.
  layer.weight.set_grad(gw::tensor({{1, -2}}));
  optimizer.step();
  schedule.step();
  EXPECT_HOLDS(layer.weight, {0.9 - 0.08535534, 2.1 + 0.08535534});
  EXPECT_NEAR(optimizer.lr(), 0.05, 1e-12);
  EXPECT_HOLDS(optimizer.state_dict().get<float>("state.0.exp_avg"), {0.19, -0.38});
}

TEST(StateDicts, FloatingTypesConvertAndOthersDoNot) {
  nn::Linear layer(2, 1);
  layer.load_state_dict(
      {{"weight", gw::cast<gw::bfloat16>(gw::tensor({{1.5, -2}}))}, {"bias", gw::tensor<double>({0.1})}});
  EXPECT_HOLDS(layer(gw::ones({2})), {-0.4});
  EXPECT_FAILS("\"bias\" is int64 [1], but must be float32 [1]",
               layer.load_state_dict({{"bias", gw::ones<std::int64_t>({1})}}, {.strict = false}));
}

TEST(StateDicts, AnOptimizerTakesOnlyItsOwnKind) {
  const auto w = leaf({1, 2});
  w.set_grad(gw::ones({2}));
  gw::optim::Adam adam({w}, {.lr = 0.5, .betas = {0.5, 0.75}, .amsgrad = true});
  adam.step();
  gw::StateDict state = adam.state_dict();
  EXPECT_FAILS("the state is Adam's, not AdamW's", gw::optim::AdamW({w}).load_state_dict(state));
  EXPECT_FAILS("\"param_groups.0.momentum\" is missing", gw::optim::SGD({w}).load_state_dict(state));
  EXPECT_FAILS("\"state.0.exp_avg\" is float32 [2], but must be float32 [1]",
               gw::optim::Adam({leaf({1})}).load_state_dict(state));
  EXPECT_FAILS("has 1 parameters, but the optimizer's has 2", gw::optim::Adam({w, leaf({1})}).load_state_dict(state));

  gw::optim::Adam other({w});
  other.load_state_dict(state);
  EXPECT_TRUE(other.options().amsgrad && other.options().betas.second == 0.75 && other.lr() == 0.5);
  other.step();
  EXPECT_HOLDS(state.get<float>("state.0.exp_avg"), {0.5, 0.5}) << "the loaded state is a copy";
  state.set("param_groups.0.beta1", gw::tensor(2));
  EXPECT_FAILS("betas must be", other.load_state_dict(state));
  state.erase("state.0.exp_avg_sq");
  EXPECT_FAILS("\"state.0.exp_avg_sq\" is missing", other.load_state_dict(state));
}

TEST_F(Checkpoints, AGpt2ConfigKeepsItsAliasesAndEndTokens) {
  gw::gpt2::Config config = gw::gpt2::load_config(GRADWELL_FIXTURES "/faults/config_alias");
  EXPECT_EQ(config.n_head, 2);
  const gw::gpt2::Config ends = gw::gpt2::load_config(GRADWELL_FIXTURES "/faults/config_eos_list");
  EXPECT_TRUE(ends.is_eos_token(0) && ends.is_eos_token(1) && !ends.is_eos_token(50256));

  config.vocab_size = config.n_positions = config.n_head = 4;
  config.eos_token_id = 2;
  config.more_eos_token_ids = {3};
  (void)file_with(R"({"eos_token_id": 1})", "generation_config.json");
  gw::gpt2::save_pretrained(gw::gpt2::Model(config), folder);
  const gw::gpt2::Config saved = gw::gpt2::load_config(folder);
  EXPECT_EQ(saved.n_head, 4);
  EXPECT_TRUE(saved.is_eos_token(2) && saved.is_eos_token(3) && !saved.is_eos_token(1));
}

TEST_F(Checkpoints, APartlyQuantizedGpt2IsNotSavedForTransformers) {
  gw::gpt2::Model model({.vocab_size = 11, .n_positions = 6, .n_embd = 8, .n_layer = 1, .n_head = 2});
  gw::gpt2::save_pretrained(model, folder);
  const std::string whole = content_of(folder / "model.safetensors");
  gw::quantize(model.h);
  EXPECT_FAILS("cannot read quantized weights", gw::gpt2::save_pretrained(model, folder));
  EXPECT_EQ(content_of(folder / "model.safetensors"), whole);
}

}  // namespace
