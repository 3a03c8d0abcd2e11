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
  /// Once for each leaf that it wants. The gradient may be undefined.
  virtual void take(const TensorCore& leaf, AnyTensor gradient) = 0;
  /// Between two nodes.
  virtual void make_progress() = 0;
  /// After the last node, and before any other leaf has changed.
  virtual void finish() = 0;
};

/// Given the leaves that a pass will reach, and the numbers of its nodes in falling order. Null if it wants none.
using WatchPass = std::unique_ptr<PassWatcher> (*)(std::span<TensorCore* const> leaves,
                                                   std::span<const std::uint64_t> nodes);

GRADWELL_SHARED inline constinit std::atomic<WatchPass> watch_pass{nullptr};

}  // namespace gradwell::detail
