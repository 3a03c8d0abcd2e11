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
  virtual ~Lane() = default;

  [[nodiscard]] virtual std::string explain() const = 0;

  Call call;
  std::atomic<bool> is_taken{true};
  Lane* next = nullptr;
};

/// Runs the function at every call, and its launches as plans.
class ListingLane : public Lane {
 public:
  /// `body` calls the function, and puts its results in `call`. Returns how many of the next calls should be eager.
  virtual std::int64_t run(const std::function<void()>& body) = 0;
};

/// For `assume_static`: records the function once, and then replays it.
class StaticLane : public Lane {
 public:
  enum class Outcome : std::uint8_t { replayed, needs_recording, needs_eager_run };
  /// Runs the function on placeholders for its tensor arguments. Moves the result's tensors to `results`, and returns
  /// the rest of the result.
  using Body = std::function<std::shared_ptr<void>(std::span<const AnyTensor> placeholders)>;

  virtual Outcome replay() = 0;
  virtual void record(const Body& body) = 0;

  std::vector<AnyTensor> results;
  const void* rest_of_result = nullptr;
};

// Templates, so that a program that compiles nothing builds none of this, and the precompiled target can hold it.
GRADWELL_LAZY ListingLane* make_listing_lane(std::size_t max_plans);
GRADWELL_LAZY StaticLane* make_static_lane(std::size_t max_plans);

/// The calls that skip compiling, since it has not paid for arguments of their size.
class Pause {
 public:
  void start(std::int64_t calls, std::int64_t elements) {
    most_elements_.store(2 * elements, std::memory_order_relaxed);
    calls_left_.store(calls, std::memory_order_relaxed);
  }

  /// Whether it covers a call whose arguments have so many elements. Threads may miscount, which does no harm.
  bool covers(std::int64_t elements) {
    const std::int64_t left = calls_left_.load(std::memory_order_relaxed);
    if (left <= 0 || elements > most_elements_.load(std::memory_order_relaxed)) return false;
    // A long pause is counted by samples: threads that all wrote here would slow each other's tiny calls.
    static constinit thread_local std::uint32_t ticks = 0;
    const std::uint32_t stride = left > 4096 ? 61 : 1;
    if (stride == 1 || ++ticks % 61 == 0) calls_left_.store(left - stride, std::memory_order_relaxed);
    return true;
  }

 private:
  std::atomic<std::int64_t> calls_left_{0};
  std::atomic<std::int64_t> most_elements_{0};
};

/// A lock-free list of lanes. `take` never waits: if all lanes are in use, it adds one.
class Lanes {
 public:
  struct Release {
    void operator()(Lane* lane) const { lane->is_taken.store(false, std::memory_order_release); }
  };
  template <class Kind>
  using Lease = std::unique_ptr<Kind, Release>;

  Lanes() = default;
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes() {
    for (Lane* lane = first_.load(); lane != nullptr;) delete std::exchange(lane, lane->next);
  }

  /// All the lanes must be of one kind.
  template <class Kind>
  Lease<Kind> take(Kind* (*make)(std::size_t), std::size_t max_plans) {
    for (Lane* lane = first_.load(std::memory_order_acquire); lane != nullptr; lane = lane->next) {
      if (!lane->is_taken.exchange(true, std::memory_order_acquire)) return Lease<Kind>(static_cast<Kind*>(lane));
    }
    Kind* const lane = make(max_plans);
    lane->next = first_.load();
    while (!first_.compare_exchange_weak(lane->next, lane)) {
    }
    return Lease<Kind>(lane);
  }

  [[nodiscard]] std::string explain() {
    std::string text;
    for (Lane* lane = first_.load(); lane != nullptr; lane = lane->next) {
      text +=
          lane->is_taken.exchange(true) ? "some plans are in use, and are not shown\n" : Lease<Lane>(lane)->explain();
    }
    return text.empty() ? "no plan yet: the first call records one\n" : text;
  }

 private:
  std::atomic<Lane*> first_{nullptr};
};

}  // namespace gradwell::detail::compiler
