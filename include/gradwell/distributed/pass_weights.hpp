// The weight of one rank's backward pass in the average over all ranks.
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
  double alternative = value;  ///< the size of dimension 1, if the batch dimension is ambiguous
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

  /// The weight of a backward pass: the one from `set_next`, or else the batch size of the latest forward pass that
  /// made any of `nodes`, or else 1. `nodes` are in descending order.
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
