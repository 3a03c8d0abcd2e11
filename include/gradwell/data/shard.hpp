// How the ranks of a distributed job divide an epoch.
#pragma once

#include <cstdint>

#include "gradwell/backends/cpu/thread_pool.hpp"

namespace gradwell {
namespace data {

/// Makes a loader one of `world_size` that share one order of items, and each take a part of every batch.
/// `distributed::shard()` returns this rank's.
struct Shard {
  int rank = 0;        ///< this loader's number, from 0 to `world_size - 1`
  int world_size = 1;  ///< the number of loaders
  /// Called by the loader's constructor; returns the seed that all ranks use. If it is null, give every rank's loader
  /// the same `seed` yourself.
  std::uint64_t (*agree)(std::uint64_t seed, std::int64_t items, std::int64_t batch_size, bool shuffles) = nullptr;
};

}  // namespace data

namespace detail {

/// Divides an epoch between the ranks. Each step takes a global batch of `world_size * batch_size` items, and splits it
/// into near-equal parts. If the last batch has fewer items than ranks, it is merged into the one before, so that no
/// rank gets an empty batch.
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

  /// This rank's range of positions in the epoch's order, for one step.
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
