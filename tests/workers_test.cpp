// Batches that are made in the background.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <optional>
#include <set>
#include <thread>

#include "support/checks.hpp"

namespace {

/// Each item is its index and a random number.
struct Noisy {
  std::int64_t broken = -1;
  std::shared_ptr<std::atomic<int>> made_elsewhere = std::make_shared<std::atomic<int>>(0);
  std::thread::id home = std::this_thread::get_id();

  [[nodiscard]] static std::int64_t size() { return 10; }
  [[nodiscard]] std::pair<Tensor<float>, std::int64_t> get(std::int64_t index) const {
    if (index == broken) throw gw::Error("this item is broken");
    *made_elsewhere += std::this_thread::get_id() != home ? 1 : 0;
    return {gw::rand({}), index};
  }
};

TEST(Workers, GiveTheSameBatchesAsNone) {
  const auto two_epochs = [](std::int64_t workers) {
    const Noisy items;
    gw::manual_seed(4);
    gw::data::DataLoader loader(items, {.batch_size = 3, .shuffle = true, .num_workers = workers});
    std::vector<double> seen;
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (const auto& [noise, indices] : loader) {
        for (const double value : values_of(noise + gw::cast<float>(indices))) seen.push_back(value);
        seen.push_back(gw::rand({}).item());  // the loop's own draws
      }
    }
    EXPECT_EQ(*items.made_elsewhere, workers > 0 ? 20 : 0);
    return seen;
  };
  const std::vector<double> expected = two_epochs(0);
  EXPECT_EQ(std::set(expected.begin(), expected.end()).size(), 28);
  EXPECT_EQ(two_epochs(1), expected);
  EXPECT_EQ(two_epochs(3), expected);
}

TEST(Workers, StopWhenTheLoopIsLeft) {
  const Noisy items;
  gw::data::DataLoader loader(items, {.batch_size = 4, .num_workers = 1, .prefetch_factor = 1});
  EXPECT_EQ(loader.begin()->target.numel(), 4);
  EXPECT_LE(*items.made_elsewhere, 8);
  std::vector<std::int64_t> sizes;
  for (const auto& batch : loader) sizes.push_back(batch.target.numel());
  EXPECT_EQ(sizes, (std::vector<std::int64_t>{4, 4, 2}));
}

TEST(Workers, NeverShareAGetThatMayChangeTheDataSet) {
  struct Reader {
    std::int64_t position = 0;

    [[nodiscard]] static std::int64_t size() { return 16; }
    Tensor<float> get(std::int64_t index) {
      position = index;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      return gw::full({}, position);
    }
  };
  const auto same = [](const Tensor<float>& x) { return x; };
  static_assert(gw::detail::has_const_get<gw::data::TransformedDataset<Noisy, decltype(same)>>);
  float expected = 0;
  for (const auto& item : gw::data::DataLoader(gw::data::TransformedDataset(Reader(), same), {.num_workers = 4}))
    EXPECT_EQ(item.item(), expected++);
}

TEST(Workers, AForkedChildFinishesTheEpochItself) {
  gw::data::DataLoader loader(Noisy(), {.batch_size = 1, .num_workers = 2});
  std::optional batch = loader.begin();
  const auto sum_of_the_rest = [&] {
    std::int64_t total = 0;
    for (; *batch != loader.end(); ++*batch) total += (*batch)->target.item();
    batch.reset();
    return total;
  };
  EXPECT_HOLDS((*batch)->target, {0});
#ifdef GRADWELL_SANITIZED
  GTEST_SKIP() << "the sanitizers' allocators may be locked by another thread at a fork";
#endif
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(static_cast<int>(sum_of_the_rest()));
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 45);
  EXPECT_EQ(sum_of_the_rest(), 45);
}

TEST(Workers, AnErrorWaitsForItsBatch) {
  gw::data::DataLoader loader(Noisy{5}, {.batch_size = 2, .num_workers = 2});
  auto batch = loader.begin();
  EXPECT_HOLDS((++batch)->target, {2, 3});
  EXPECT_FAILS("this item is broken", *++batch);
  EXPECT_HOLDS((++batch)->target, {6, 7});
}

}  // namespace
