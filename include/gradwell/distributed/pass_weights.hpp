// How much one rank's backward pass counts against the other ranks'.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "gradwell/base/error.hpp"

namespace gradwell::detail::ranks {

struct Weight {
  double value = 0;
  double alternative = value;  ///< if the batch may lie along another dimension, that one's size
};

class PassWeights {
 public:
  /// A forward pass, which made the nodes from `first_node` to just before `end_node`.
  struct Forward {
    std::uint64_t first_node;
    std::uint64_t end_node;
    std::optional<Weight> batch_size;
  };

  void note(const Forward& forward) {
    const std::lock_guard lock(mutex_);
    if (forwards_.size() == 4096) forwards_.pop_back();
    forwards_.push_front(forward);
  }

  void set_next(double weight) { next_ = weight; }
  [[nodiscard]] bool is_next_set() const { return next_.has_value(); }

  /// The one that was set, or else the batch size of the latest forward pass among `nodes`, which are in falling order.
  Weight take(std::span<const std::uint64_t> nodes) {
    if (next_) return {*std::exchange(next_, std::nullopt)};
    const std::lock_guard lock(mutex_);
    for (const Forward& forward : forwards_) {
      const auto latest = std::upper_bound(nodes.begin(), nodes.end(), forward.end_node, std::greater{});
      if (latest == nodes.end() || *latest < forward.first_node) continue;
      if (forward.batch_size) return *forward.batch_size;
      fail({"DistributedDataParallel: the first input is no tensor, so the batch size is not known: call set_weight, ",
            "or pass {.dim = {}} to count all ranks alike"});
    }
    return {1};
  }

 private:
  std::mutex mutex_;
  std::deque<Forward> forwards_;  // the latest first
  std::optional<double> next_;
};

}  // namespace gradwell::detail::ranks
