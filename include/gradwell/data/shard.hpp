// How the ranks of a job share an epoch.
#pragma once

#include <cstdint>

#include "gradwell/backends/cpu/thread_pool.hpp"

namespace gradwell {
namespace data {

/// One of `world_size` loaders that go through the same order together. `distributed::shard()` gives this rank's.
struct Shard {
  int rank = 0;
  int world_size = 1;
  /// Called as a loader is made, to give all the same seed. Without it, each must be given that seed.
  std::uint64_t (*agree)(std::uint64_t seed, std::int64_t items, std::int64_t batch_size, bool shuffles) = nullptr;
};

}  // namespace data

namespace detail {

/// Each step's items are those of one loader with `world_size` times the batch, cut into near-equal parts.
/// A last few that could not give each rank one join the step before, so that no batch is empty.
class EpochSteps {
 public:
  EpochSteps(std::int64_t items, std::int64_t batch_size, bool drop_last, const data::Shard& shard)
      : items_(items), rank_(shard.rank), ranks_(shard.world_size) {
    if (__builtin_mul_overflow(batch_size, ranks_, &step_items_)) fail({"DataLoader: batch_size is too large"});
    const std::int64_t rest = items % step_items_;
    if (drop_last) items_ -= rest;
    if (items_ > 0 && items_ < ranks_) fail({"DataLoader: ", ranks_, " ranks cannot share ", items_, " items"});
    count_ = items / step_items_ + (drop_last || rest < ranks_ ? 0 : 1);
  }

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t step_items() const { return step_items_; }

  /// This rank's places in the epoch's order.
  [[nodiscard]] cpu::Range part(std::int64_t step) const {
    const std::int64_t first = step * step_items_;
    const cpu::Range own = cpu::share_of(step + 1 == count_ ? items_ - first : step_items_, rank_, ranks_);
    return {first + own.begin, first + own.end};
  }

 private:
  std::int64_t items_;
  int rank_;
  int ranks_;
  std::int64_t step_items_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace detail
}  // namespace gradwell
