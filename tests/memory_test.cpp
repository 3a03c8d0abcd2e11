#include <sys/resource.h>

#include <map>
#include <random>
#include <thread>

#include "support/call_counts.hpp"
#include "support/checks.hpp"

namespace {

using gw::detail::Block;
using gw::detail::Pool;
constexpr std::size_t mebibyte = 1 << 20;

/// Hands out addresses that nobody reads, up to a limit.
class Addresses : public gw::detail::MemorySource {
 public:
  explicit Addresses(std::size_t limit) : room_(limit) {}
  void* allocate(std::size_t bytes) override {
    if (bytes > room_) return nullptr;
    room_ -= bytes;
    return reinterpret_cast<void*>(next_ += 1024 * mebibyte);  // NOLINT(performance-no-int-to-ptr)
  }
  void free(void* /*address*/, std::size_t bytes) noexcept override { room_ += bytes; }

 private:
  std::size_t room_;
  std::uintptr_t next_ = 0;
};

TEST(Pool, TakesTheBestFitAndMergesNeighbours) {
  Addresses source(2 * mebibyte);
  Pool pool(source, "test", 256, true);
  std::vector<Block*> blocks;
  for (const std::size_t kibibytes : {300, 10, 100, 10, 200, 10}) blocks.push_back(pool.allocate(kibibytes << 10));
  std::byte* const start = blocks[0]->address;
  for (const int i : {0, 2, 4}) pool.free(blocks[i]);
  Block* snug = pool.allocate(90 << 10);
  EXPECT_EQ(snug->address - start, 310 << 10);
  for (Block* block : {snug, blocks[1], blocks[3]}) pool.free(block);
  Block* merged = pool.allocate(620 << 10);
  EXPECT_EQ(merged->address, start);
  for (Block* block : {merged, blocks[5]}) pool.free(block);
  pool.empty_cache();
}

TEST(Pool, RandomUseNeverOverlapsAndGivesAllBack) {
  Addresses source(~std::size_t{0});
  Pool pool(source, "test", 256, true);
  std::mt19937 engine(1);
  std::map<std::byte*, Block*> live;
  std::int64_t allocated = 0;
  for (int step = 0; step < 20'000 || !live.empty(); ++step) {
    if (step < 20'000 && engine() % 200 >= live.size()) {
      const std::size_t bytes = 1 + engine() % (std::size_t{2} << engine() % 23);
      Block* block = pool.allocate(bytes);
      const auto [place, is_new] = live.emplace(block->address, block);
      ASSERT_TRUE(is_new && block->bytes >= bytes && reinterpret_cast<std::uintptr_t>(block->address) % 256 == 0);
      ASSERT_TRUE(std::next(place) == live.end() || block->address + block->bytes <= std::next(place)->first);
      ASSERT_TRUE(place == live.begin() || std::prev(place)->first + std::prev(place)->second->bytes <= block->address);
      allocated += static_cast<std::int64_t>(block->bytes);
    } else {
      const auto victim = std::next(live.begin(), static_cast<std::ptrdiff_t>(engine() % live.size()));
      allocated -= static_cast<std::int64_t>(victim->second->bytes);
      pool.free(victim->second);
      live.erase(victim);
    }
    ASSERT_EQ(pool.stats().allocated, allocated);
  }
  pool.empty_cache();
  EXPECT_EQ(pool.stats().reserved, 0);
}

TEST(Pool, EmptiesItsCacheBeforeGivingUp) {
  Addresses source(10 * mebibyte);
  Pool pool(source, "test", 64, true);
  pool.free(pool.allocate(100));
  pool.free(pool.allocate(6 * mebibyte));
  Block* all = pool.allocate(10 * mebibyte);
  EXPECT_FAILS("out of memory on test: requested 64 bytes, with 10485760 allocated and 10485760 reserved",
               pool.allocate(1));
  pool.free(all);
  pool.free(pool.allocate(1));
  pool.empty_cache();
}

TEST(Pool, GrowingRequestsDoNotPileUp) {
  Addresses source(~std::size_t{0});
  Pool pool(source, "test", 64, true);
  for (std::size_t size = 2; size <= 200; size += 2) pool.free(pool.allocate(size * mebibyte));
  EXPECT_LE(pool.stats().peak_reserved, 440 << 20);
  pool.empty_cache();
}

TEST(Pool, MiddlingBlocksShareSegmentsAndPinNoHugeOne) {
  Addresses source(~std::size_t{0});
  Pool pool(source, "test", 64, true);
  pool.free(pool.allocate(1000 * mebibyte));
  std::vector<Block*> blocks(18);
  for (Block*& block : blocks) block = pool.allocate(mebibyte + 64);
  pool.empty_cache();
  EXPECT_EQ(pool.stats().reserved, 20 << 20);
  for (Block* block : blocks) pool.free(block);
  pool.empty_cache();
}

TEST(Pool, ALargerRequestTakesTheRoomOfAFreedOne) {
  Addresses source(~std::size_t{0});
  Pool pool(source, "test", 64, true);
  pool.free(pool.allocate(500 * mebibyte));
  pool.free(pool.allocate(550 * mebibyte));
  EXPECT_EQ(pool.stats().peak_reserved, 550 << 20);
  pool.empty_cache();
}

/// As in decoding: each step has a larger temporary, and keeps a small result, made before or after that is freed.
TEST(Pool, KeptResultsPinNoLargeSegments) {
  for (const std::size_t kept_bytes : {std::size_t{1'206'168}, 5 * mebibyte, 12 * mebibyte}) {
    for (const bool keeps_first : {true, false}) {
      Addresses source(~std::size_t{0});
      Pool pool(source, "test", 64, true);
      std::vector<Block*> kept;
      for (std::size_t step = 1; step <= 400; ++step) {
        Block* temporary = pool.allocate(step * kept_bytes);
        if (keeps_first) kept.push_back(pool.allocate(kept_bytes));
        pool.free(temporary);
        if (!keeps_first) kept.push_back(pool.allocate(kept_bytes));
        ASSERT_LE(pool.stats().peak_reserved, 2 * pool.stats().peak_allocated + (60 << 20)) << kept_bytes;
      }
      pool.empty_cache();
      EXPECT_LE(pool.stats().reserved, 2 * pool.stats().allocated) << kept_bytes;
      for (Block* block : kept) pool.free(block);
      pool.empty_cache();
    }
  }
}

TEST(Pool, AlternatingSizesSettle) {
  Addresses source(~std::size_t{0});
  Pool pool(source, "test", 64, true);
  std::int64_t settled = 0;
  for (int step = 0; step < 8; ++step) {
    if (step == 4) settled = pool.stats().system_allocations;
    for (const std::size_t size : {500, 200, 90}) pool.free(pool.allocate(size * mebibyte));
  }
  EXPECT_EQ(pool.stats().system_allocations, settled);
  pool.empty_cache();
}

TEST(Memory, IndexingTakesNoCopyOfEightBytesAnElement) {
  constexpr std::int64_t size = 24 << 20;
  const auto mask = gw::zeros<bool>({size});
  const auto bytes = gw::zeros<std::uint8_t>({size});
  const auto extra_mebibytes = [](const auto& action) {
    gw::reset_peak_memory_stats();
    (void)action();
    return (gw::memory_stats().peak_allocated - gw::memory_stats().allocated) >> 20;
  };
  EXPECT_LE(extra_mebibytes([&] { return gw::nonzero(mask); }), 9);
  EXPECT_LE(extra_mebibytes([&] { return bytes[mask] += 1; }), 9);
  EXPECT_LE(extra_mebibytes([&] { return bytes.unsqueeze(0).index({gw::zeros<std::int64_t>({1}), mask}); }), 9);
  EXPECT_EQ(extra_mebibytes([&] { return bytes.masked_fill_(mask, 1); }), 0);
  EXPECT_LE(extra_mebibytes([&] { return bytes.flip(0); }), 24 + 9);
  EXPECT_LE(extra_mebibytes([&] { return gw::pad(bytes, {1, 1}, {.mode = "reflect"}); }), 24);
}

TEST(Memory, StatisticsFollowTensors) {
  gw::empty_cache();
  gw::reset_peak_memory_stats();
  const gw::MemoryStats before = gw::memory_stats();
  auto tensor = gw::empty({4 << 20});
  EXPECT_EQ(gw::memory_stats().allocated - before.allocated, 16 << 20);
  tensor = {};
  EXPECT_EQ(gw::memory_stats().allocated, before.allocated);
  EXPECT_EQ(gw::memory_stats().peak_allocated - before.allocated, 16 << 20);
  EXPECT_EQ(gw::memory_stats().reserved - before.reserved, 16 << 20);
  gw::empty_cache();
  EXPECT_EQ(gw::memory_stats().reserved, before.reserved);
}

#ifndef GRADWELL_SANITIZED
TEST(Memory, ASteadyStepAsksTheSystemForNothing) {
  const Threads threads(2);
  nn::MLP model({784, 128, 64, 10}, {.dropout = 0.1});
  gw::optim::Adam optimizer(model.parameters());
  gw::data::DataLoader loader(gw::data::TensorDataset(gw::randn({1920, 784}), gw::randint(10, {1920})),
                              {.batch_size = 64});
  std::vector<std::pair<long, std::int64_t>> counts;
  counts.reserve(30);
  // On a busy machine a worker may get its first task of some size late, and only then make its scratch.
  for (int epoch = 0; epoch < 4; ++epoch) {
    counts.clear();
    for (const auto& [x, y] : loader) {
      optimizer.zero_grad();
      gw::cross_entropy(model(x), y).backward();
      optimizer.step();
      counts.emplace_back(heap_allocations, gw::memory_stats().system_allocations);
    }
    if (counts[10] == counts.back()) break;
  }
  EXPECT_GT(counts[0].first, 0);
  EXPECT_EQ(counts[10], counts.back());
}

TEST(Memory, ALongTapeReusesItsRecords) {
  long calls = 0;
  std::thread([&] {
    const auto w = gw::ones({4}).requires_grad_();
    for (int step = 0; step < 3; ++step) {
      const long before = heap_allocations;
      Tensor<float> y = w;
      for (int i = 0; i < 25'000; ++i) y = y * w;
      y.sum().backward();
      calls = heap_allocations - before;
    }
  }).join();
  EXPECT_LT(calls, 100) << "only the pass's few long lists are too large to keep";
}

TEST(Memory, TrainingGoesOnAfterItRunsOut) {
  nn::MLP model({4, 4096, 2});
  gw::optim::SGD optimizer(model.parameters(), {.lr = 1e-3});
  const auto step = [&](std::int64_t batch) {
    optimizer.zero_grad();
    const auto loss = model(gw::ones({batch, 4})).pow(2).mean();
    loss.backward();
    optimizer.step();
    return loss.item();
  };
  const float first = step(8);
  const std::int64_t allocated = gw::memory_stats().allocated;
  rlimit original{};
  getrlimit(RLIMIT_AS, &original);
  const rlimit small{rlim_t{8} << 30, original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &small), 0);
  if (rlimit set{}; getrlimit(RLIMIT_AS, &set) == 0 && set.rlim_cur != small.rlim_cur)
    GTEST_SKIP() << "the limit is ignored here, as it is by qemu";
  EXPECT_THROW(step(1 << 20), gw::OutOfMemoryError);
  setrlimit(RLIMIT_AS, &original);
  EXPECT_LT(step(8), first);
  EXPECT_EQ(gw::memory_stats().allocated, allocated);
}
#endif

}  // namespace
