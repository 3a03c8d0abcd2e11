// The data loader's epochs and shards, and its progress bar.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "support/checks.hpp"

namespace {

namespace data = gw::data;
using Labels = std::vector<std::int64_t>;

data::TensorDataset<> ten_items() { return {gw::arange(20).reshape({10, 2}), gw::arange<std::int64_t>(10)}; }

/// The targets of one epoch, checking that each input is still with its target.
template <class Loader>
Labels epoch_of(Loader& loader) {
  Labels all;
  for (const auto& [x, y] : loader) {
    EXPECT_HOLDS(x.select(1, 0) / 2, values_of(y));
    for (const std::int64_t label : y.to_vector()) all.push_back(label);
  }
  return all;
}

TEST(DataLoader, StartsAgainAfterABreak) {
  data::DataLoader loader(ten_items(), {.batch_size = 4});
  for (auto& batch : loader) {
    batch.input.fill_(-1);  // a batch is a copy
    break;
  }
  Labels sizes;
  for (const auto& [x, y] : loader) sizes.push_back(x.size(0));
  EXPECT_EQ(sizes, (Labels{4, 4, 2}));
  EXPECT_EQ(loader.size(), 3);
  EXPECT_EQ(epoch_of(loader), ten_items().targets.to_vector());
}

TEST(DataLoader, GivesEachShardItsPartOfEachStep) {
  const auto batches = [](int rank, int ranks, std::int64_t batch_size, bool drop_last = false) {
    std::vector<Labels> all;
    data::DataLoader loader(ten_items(), {.batch_size = batch_size, .drop_last = drop_last, .shard = {rank, ranks}});
    for (const auto& [x, y] : loader) all.push_back(y.to_vector());
    EXPECT_EQ(loader.size(), std::ssize(all));
    return all;
  };
  EXPECT_EQ(batches(0, 2, 3), (std::vector<Labels>{{0, 1, 2}, {6, 7}}));
  EXPECT_EQ(batches(1, 2, 3), (std::vector<Labels>{{3, 4, 5}, {8, 9}}));
  EXPECT_EQ(batches(1, 2, 3, true), (std::vector<Labels>{{3, 4, 5}}));
  Labels last_step;  // the tenth item joins it
  for (int rank = 0; rank < 3; ++rank) {
    const std::vector<Labels> own = batches(rank, 3, 1);
    ASSERT_EQ(own.size(), 3);
    last_step.insert(last_step.end(), own[2].begin(), own[2].end());
  }
  EXPECT_EQ(last_step, (Labels{6, 7, 8, 9}));
  EXPECT_FAILS("11 ranks cannot share 10 items", batches(0, 11, 1));
  EXPECT_FAILS("shard.rank", batches(2, 2, 1));
}

TEST(DataLoader, ShufflesByItsSeedAndEpochAlone) {
  const auto make = [] {
    gw::manual_seed(1);
    return data::DataLoader(ten_items(), {.batch_size = 3, .shuffle = true});
  };
  auto loader = make();
  const Labels first = epoch_of(loader);
  const Labels second = epoch_of(loader);
  EXPECT_NE(first, second);
  EXPECT_TRUE(std::is_permutation(first.begin(), first.end(), ten_items().targets.to_vector().begin()));

  auto again = make();
  (void)gw::rand({100});
  again.set_epoch(1);
  EXPECT_EQ(epoch_of(again), second);
  data::DataLoader other(ten_items(), {.batch_size = 3, .shuffle = true});
  EXPECT_NE(epoch_of(other), first);
}

TEST(DataLoader, FollowsAFirstManualSeedThatComesAfterIt) {
  const auto first_epoch = [](std::uint64_t from_system) {
    gw::manual_seed(from_system);
    gw::detail::generators().is_seeded = false;
    data::DataLoader loader(ten_items(), {.batch_size = 3, .shuffle = true});
    gw::manual_seed(0);
    return epoch_of(loader);
  };
  EXPECT_EQ(first_epoch(1), first_epoch(2));
}

TEST(DataLoader, DropsTheLastAndTakesAnyStrides) {
  auto items = ten_items();
  items.inputs = items.inputs.t().contiguous().t();
  data::DataLoader loader(items, {.batch_size = 4, .drop_last = true});
  EXPECT_EQ(loader.size(), 2);
  EXPECT_EQ(epoch_of(loader), (Labels{0, 1, 2, 3, 4, 5, 6, 7}));
  data::DataLoader too_large(items, {.batch_size = 11, .drop_last = true});
  EXPECT_EQ(epoch_of(too_large), Labels{});
  EXPECT_FAILS("batch_size must be 1 or more", data::DataLoader(items, {.batch_size = 0}));
  EXPECT_FAILS("inputs [10, 2] and targets [9]", data::TensorDataset(items.inputs, items.targets.slice(0, 1)));
}

TEST(DataLoader, TakesUsersOwnDataSets) {
  struct Counting {
    int calls = 0;
    std::size_t size() const { return 3; }
    auto get(std::size_t index) {
      ++calls;
      return std::pair(gw::full({2}, 2 * index), index);
    }
  } counting;
  data::DataLoader lent(std::ref(counting), {.batch_size = 2});
  EXPECT_EQ(epoch_of(lent), (Labels{0, 1, 2}));
  EXPECT_EQ(counting.calls, 3);

  data::DataLoader uneven(std::vector{gw::ones({2}), gw::ones({2}), gw::ones({2}), gw::ones({3})}, {.batch_size = 2});
  auto batch = uneven.begin();
  EXPECT_EQ(batch->shape(), (Shape{2, 2}));
  EXPECT_FAILS("item 3 has shape [3], but item 2", *++batch);
}

void show_progress(std::FILE* file) {
  data::ProgressBar bar(4, {.description = "epoch", .file = file});
  bar.set_postfix("loss 1");
  bar.update(2);
}

TEST(ProgressBar, DrawsOnlyOnATerminal) {
  setenv("TERM", "xterm", 1);
  std::FILE* log = std::tmpfile();
  show_progress(log);
  EXPECT_EQ(std::ftell(log), 0);
  std::fclose(log);

  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  ASSERT_TRUE(screen >= 0 && grantpt(screen) == 0 && unlockpt(screen) == 0);
  std::FILE* terminal = fdopen(open(ptsname(screen), O_WRONLY | O_NOCTTY), "w");
  show_progress(terminal);
  std::fclose(terminal);
  std::string shown;
  for (char letter = 0; read(screen, &letter, 1) == 1;) shown += letter;
  close(screen);
  EXPECT_TRUE(shown.starts_with("\repoch [############............] 2/4, ")) << shown;
  EXPECT_TRUE(shown.ends_with("loss 1\x1b[K\r\x1b[K")) << shown;
}

}  // namespace
