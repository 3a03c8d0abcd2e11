// How data-parallel training follows a backward pass.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail {

/// Takes the gradients of some leaves as each is complete, and sets their `grad` itself.
class PassWatcher {
 public:
  virtual ~PassWatcher() = default;

  [[nodiscard]] virtual bool wants(const TensorCore& leaf) const = 0;
  /// Called once for each wanted leaf. The gradient may be undefined.
  virtual void take(const TensorCore& leaf, AnyTensor gradient) = 0;
  /// Called after each node.
  virtual void make_progress() = 0;
  /// Called after the last node, before the gradient of any other leaf changes.
  virtual void finish() = 0;
};

/// Creates the watcher for a pass, given the leaves that it will reach and its nodes' numbers in descending order.
/// Returns null if it wants none of the leaves.
using WatchPass = std::unique_ptr<PassWatcher> (*)(std::span<TensorCore* const> leaves,
                                                   std::span<const std::uint64_t> nodes);

GRADWELL_SHARED inline constinit std::atomic<WatchPass> watch_pass{nullptr};

}  // namespace gradwell::detail
