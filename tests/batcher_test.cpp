#include <sys/wait.h>
#include <unistd.h>

#include <gradwell/batcher.hpp>
#include <latch>
#include <optional>
#include <thread>

#include "support/checks.hpp"

namespace {

using namespace std::chrono_literals;

Tensor<float> doubled(const Tensor<float>& batch) { return batch * 2; }

TEST(Batcher, GivesEachThreadItsOwnAnswers) {
  nn::MLP<> model({3, 8, 2});
  const auto inputs = gw::randn({8, 100, 3});
  const auto expected = model(inputs).detach();
  gw::Batcher batcher(model, {.max_batch_size = 5});
  std::vector<std::thread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 100; ++i) {
        const auto answer = batcher(inputs[thread][i]);
        EXPECT_EQ(answer.shape(), Shape{2});
        EXPECT_FALSE(answer.requires_grad());
        EXPECT_TRUE(all_close(values_of(answer), values_of(expected[thread][i]), 0, 1e-5));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(batcher.stats().samples, 800);
}

TEST(Batcher, LeavesWhenFullOrClosedAndCutsUpALargeRequest) {
  std::vector<std::int64_t> sizes;
  const auto buffer = gw::zeros({4});
  gw::Batcher batcher(
      [&](const Tensor<float>& batch) { return buffer.narrow(0, 0, sizes.emplace_back(batch.size(0))).copy_(batch); },
      {.max_batch_size = 4, .max_wait = 1h});
  const auto sample = gw::zeros({});
  std::vector<std::future<Tensor<float>>> answers;
  answers.reserve(4);
  for (int i = 0; i < 4; ++i) answers.push_back(batcher.submit(sample.fill_(i)));
  EXPECT_HOLDS(batcher.submit_batch(gw::tensor({5., 6., 7., 8., 9., 10.})).get(), {5, 6, 7, 8, 9, 10});
  for (int i = 0; i < 4; ++i) EXPECT_EQ(answers[i].get().item(), i);
  auto last = batcher.submit(sample);
  batcher.close();
  EXPECT_EQ(last.get().item(), 3);
  EXPECT_EQ(sizes, (std::vector<std::int64_t>{4, 4, 2, 1}));
  EXPECT_FAILS("closed", batcher(sample));
}

TEST(Batcher, WaitsItsLongestForARequestThatStaysAlone) {
  gw::Batcher batcher(doubled, {.max_wait = 30ms});
  const auto start = std::chrono::steady_clock::now();
  EXPECT_HOLDS(batcher(gw::ones({1})), {2});
  EXPECT_GE(std::chrono::steady_clock::now() - start, 30ms);
}

TEST(Batcher, RefusesWhatItsQueueCannotHold) {
  std::latch has_begun(1);
  std::latch may_end(1);
  gw::Batcher batcher(
      [&, is_first = true](const Tensor<float>& batch) mutable {
        if (std::exchange(is_first, false)) has_begun.count_down();
        may_end.wait();
        return batch;
      },
      {.max_queue = 3});
  auto running = batcher.submit_batch(gw::ones({5}));
  has_begun.wait();
  auto waiting = batcher.submit_batch(gw::zeros({2}));
  EXPECT_THROW(batcher.submit_batch(gw::ones({2})), gw::QueueFullError);
  auto fits = batcher.submit(gw::ones({}));
  EXPECT_THROW(batcher(gw::ones({})), gw::QueueFullError);
  may_end.count_down();
  EXPECT_EQ(running.get().numel(), 5);
  EXPECT_HOLDS(waiting.get(), {0, 0});
  EXPECT_HOLDS(fits.get(), {1});
}

/// Notes each batch's first number, and holds the first batch until it is released.
struct HeldModel {
  Tensor<float> operator()(const Tensor<float>& batch) {
    firsts.push_back(batch[0].item());
    if (firsts.size() == 1) has_begun.count_down();
    may_end.wait();
    if (firsts.back() < 0) throw gw::Error("a negative part");
    return batch;
  }

  std::vector<float> firsts;
  std::latch has_begun{1};
  std::latch may_end{1};
};

Tensor<float> numbers(int first, int count) { return gw::cast<float>(gw::arange<std::int64_t>(first, first + count)); }

TEST(Batcher, LetsSmallAndLargeRequestsTakeTurns) {
  HeldModel model;
  gw::Batcher batcher(model, {.max_batch_size = 2, .max_queue = 4});
  auto largest = batcher.submit_batch(numbers(100, 8));
  model.has_begun.wait();
  auto larger = batcher.submit_batch(numbers(200, 5));
  auto large = batcher.submit_batch(numbers(300, 3));
  EXPECT_THROW(batcher.submit_batch(numbers(400, 3)), gw::QueueFullError);
  auto small = batcher.submit_batch(numbers(1, 2));
  auto next_small = batcher.submit_batch(numbers(3, 2));
  EXPECT_EQ(batcher.stats().waiting, 6 + 5 + 3 + 2 + 2);
  model.may_end.count_down();
  batcher.close();
  EXPECT_EQ(model.firsts, (std::vector<float>{100, 1, 200, 3, 300, 102, 202, 302, 104, 204, 106}));
  EXPECT_TRUE(gw::equal(largest.get(), numbers(100, 8)));
  EXPECT_TRUE(gw::equal(larger.get(), numbers(200, 5)));
  EXPECT_HOLDS(large.get(), {300, 301, 302});
  EXPECT_HOLDS(small.get(), {1, 2});
  EXPECT_HOLDS(next_small.get(), {3, 4});
}

TEST(Batcher, DropsWhatIsCancelledOrFollowsAnError) {
  // The second request fails in the part during which it is cancelled.
  for (const auto& [first, outcome] : {std::pair(100, "cancelled"), std::pair(-100, "a negative part")}) {
    HeldModel model;
    std::vector<std::exception_ptr> errors;
    const auto note = [&](const Tensor<float>& /*output*/, const std::exception_ptr& error) {
      errors.push_back(error);
    };
    gw::Batcher batcher(model, {.max_batch_size = 2, .max_queue = 2});
    const gw::RequestId running = batcher.submit_batch(numbers(first, 100), note);
    model.has_begun.wait();
    const gw::RequestId waiting = batcher.submit_batch(numbers(1, 2), note);
    for (const gw::RequestId request : {running, waiting, waiting}) batcher.cancel(request);
    EXPECT_EQ(batcher.stats().waiting, 0);
    auto in_its_place = batcher.submit_batch(numbers(3, 2));
    auto failing = batcher.submit_batch(numbers(-50, 10));
    model.may_end.count_down();
    batcher.close();
    EXPECT_EQ(model.firsts, (std::vector<float>{static_cast<float>(first), 3, -50}));
    EXPECT_HOLDS(in_its_place.get(), {3, 4});
    EXPECT_FAILS("a negative part", failing.get());
    ASSERT_EQ(errors.size(), 2);
    EXPECT_FAILS(outcome, std::rethrow_exception(errors[0]));
    EXPECT_THROW(std::rethrow_exception(errors[1]), gw::CancelledError);
  }
}

/// Gives its input back in eval mode, since the running statistics start at 0 and 1.
struct NoisyModule : nn::Callable<NoisyModule> {
  [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const { return layers(x) + (is_training() ? 100 : 0); }
  void members(nn::Members& list) override { list.module("layers", layers); }

  nn::Sequential<> layers{nn::BatchNorm1d(1, {.eps = 1e-12}), nn::Dropout(0.5)};
};

TEST(Batcher, RunsModulesInEvalModeHoweverItReachesThem) {
  NoisyModule model;
  const auto check = [&](auto&& given) {
    model.eval();
    gw::Batcher<> batcher(given, {.max_batch_size = 2, .max_wait = 1h});
    for (nn::Module* part : std::initializer_list<nn::Module*>{&model.layers[0], &model.layers[1], &model}) {
      part->train();
      auto first = batcher.submit(gw::tensor({3.}));
      EXPECT_HOLDS(batcher(gw::tensor({5.})), {5});
      EXPECT_HOLDS(first.get(), {3});
      EXPECT_TRUE(part->is_training());
    }
  };
  check(model);
  check(std::ref(model));
  check([&](const Tensor<float>& batch) { return model(batch); });
  EXPECT_HOLDS(model.state_dict().get<float>("layers.0.running_mean"), {0});

  // A plan from either thread must not serve the other.
  const gw::NoGrad no_grad;
  const auto compiled = gw::compile(model);
  model.layers[0].as<nn::BatchNorm1d<>>().options.momentum = 0;
  for (int round = 0; round < 2; ++round) {
    EXPECT_GT(compiled(gw::ones({2, 1})).min().item(), 90);
    check(compiled);
  }
  EXPECT_GT(gw::Batcher(model, {.eval_mode = false}).submit_batch(gw::ones({2, 1})).get().min().item(), 90);
}

TEST(Batcher, NeverNormalizesOneRequestByAnother) {
  nn::BatchNorm1d norm(1, {.eps = 1e-12, .track_running_stats = false});
  gw::Batcher batcher(norm, {.max_batch_size = 2, .max_wait = 1h});
  auto first = batcher.submit(gw::tensor({{1., 3.}}));
  EXPECT_HOLDS(batcher(gw::tensor({{30., 10.}})), {1, -1});
  EXPECT_HOLDS(first.get(), {-1, 1});
  auto several = batcher.submit_batch(gw::ones({2, 1, 2}));
  batcher.close();
  EXPECT_FAILS("mix one request into another", several.get());
}

TEST(Batcher, KeepsABadRequestFromHarmingTheOthers) {
  nn::Embedding table(3, 2);
  gw::Batcher<Tensor<std::int64_t>> batcher(table, {.max_wait = 1h});
  auto good = batcher.submit(gw::tensor<std::int64_t>({2}));
  auto longer = batcher.submit(gw::tensor<std::int64_t>({0, 1}));
  auto bad = batcher.submit(gw::tensor<std::int64_t>({7}));
  batcher.close();
  EXPECT_TRUE(gw::equal(good.get()[0], table.weight[2]));
  EXPECT_EQ(longer.get().shape(), (Shape{2, 2}));
  EXPECT_FAILS("index 7 is out of range", bad.get());
}

TEST(Batcher, SplitsAPolicyAndAValue) {
  gw::Batcher batcher(
      gw::compile([](const Tensor<float>& boards) { return std::tuple(gw::argmax(boards, 1), gw::sum(boards, 1)); }),
      {.max_batch_size = 2, .max_wait = 1h});
  auto other = batcher.submit(gw::tensor({9., 1., 1.}));
  const auto [move, value] = batcher(gw::tensor({1., 2., 3.}));
  EXPECT_EQ(move.item(), 2);
  EXPECT_EQ(value.item(), 6);
  EXPECT_EQ(std::get<1>(other.get()).item(), 11);
  EXPECT_EQ(batcher.stats().batches, 1);
}

TEST(Batcher, NamesEachMisuse) {
  EXPECT_FAILS("1 or more", gw::Batcher(doubled, {.max_batch_size = 0}));
  EXPECT_FAILS("max_wait", gw::Batcher(doubled, {.max_wait = -1us}));
  EXPECT_FAILS("has shape [0]", gw::Batcher(doubled).submit_batch(gw::ones({0})));
  EXPECT_FAILS("a row for each sample",
               gw::Batcher([](const Tensor<float>& batch) { return batch.sum(); })(gw::ones({1})));
  gw::Batcher<> recursive([&](const Tensor<float>& batch) { return recursive(batch); });
  auto nested = recursive.submit(gw::ones({1}));
  recursive.close();
  EXPECT_FAILS("cannot wait for it", nested.get());
}

TEST(Batcher, RefusesAForkedChild) {
#ifdef GRADWELL_SANITIZED
  GTEST_SKIP() << "the sanitizers' allocators may be locked by another thread at a fork";
#endif
  std::optional<gw::Batcher<>> doubler(std::in_place, [](const Tensor<float>& x) { return x * 2; });
  EXPECT_HOLDS((*doubler)(gw::ones({1})), {2});
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool has_refused = fails_with([&] { (*doubler)(gw::ones({1})); }, "a child of fork");
    doubler.reset();
    _exit(has_refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
