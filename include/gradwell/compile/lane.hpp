// The type-erased part of a compiled function. A lane is a cache of plans that one thread uses at a time, so each
// concurrent caller gets its own.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail::compiler {

/// A call's arguments. `key` encodes everything about them except the tensors' values.
struct Call {
  std::vector<std::uint64_t> key;
  std::vector<const AnyTensor*> tensors;
};

class Lane {
 public:
  enum class Outcome : std::uint8_t { replayed, needs_recording, needs_eager_run };
  /// Runs the function on placeholders for its tensor arguments. Moves the result's tensors to `results`, and returns
  /// the rest of the result.
  using Body = std::function<std::shared_ptr<void>(std::span<const AnyTensor> placeholders)>;

  virtual ~Lane() = default;

  virtual Outcome replay() = 0;
  virtual void record(const Body& body) = 0;
  [[nodiscard]] virtual std::string explain() const = 0;

  Call call;
  std::vector<AnyTensor> results;
  const void* rest_of_result = nullptr;

  std::atomic<bool> is_taken{true};
  Lane* next = nullptr;
};

/// A template, so that a program that compiles nothing builds none of this, and the precompiled target can hold it.
GRADWELL_LAZY Lane* make_lane(std::size_t max_plans);

/// A lock-free list of lanes. `take` never waits: if all lanes are in use, it adds one.
class Lanes {
 public:
  struct Release {
    void operator()(Lane* lane) const { lane->is_taken.store(false, std::memory_order_release); }
  };
  using Lease = std::unique_ptr<Lane, Release>;

  Lanes() = default;
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes() {
    for (Lane* lane = first_.load(); lane != nullptr;) delete std::exchange(lane, lane->next);
  }

  GRADWELL_LAZY Lease take(std::size_t max_plans) {
    for (Lane* lane = first_.load(std::memory_order_acquire); lane != nullptr; lane = lane->next) {
      if (!lane->is_taken.exchange(true, std::memory_order_acquire)) return Lease(lane);
    }
    Lane* const lane = make_lane(max_plans);
    lane->next = first_.load();
    while (!first_.compare_exchange_weak(lane->next, lane)) {
    }
    return Lease(lane);
  }

  [[nodiscard]] std::string explain() {
    std::string text;
    for (Lane* lane = first_.load(); lane != nullptr; lane = lane->next) {
      text += lane->is_taken.exchange(true) ? "some plans are in use, and are not shown\n" : Lease(lane)->explain();
    }
    return text.empty() ? "no plan yet: the first call records one\n" : text;
  }

 private:
  std::atomic<Lane*> first_{nullptr};
};

}  // namespace gradwell::detail::compiler
