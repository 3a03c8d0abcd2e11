// The queue of requests that wait for a model, and its scheduling policy.
//
// Small requests are joined into batches. A large one, which exceeds a batch or max_queue, runs one part at a time.
// Each kind has its own queue and limit, and the two take turns, so that a large request neither starves a small one
// nor crowds it out.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell {

/// Options of `Batcher`.
struct BatcherOptions {
  std::int64_t max_batch_size = 64;  ///< the most samples in one call of the model; 1 or more
  /// How long a request waits for others to fill its batch, from 0 to a day. With 0, a batch is whatever arrived while
  /// the model was busy.
  std::chrono::microseconds max_wait{200};
  /// The most samples that may wait; 1 or more. Requests larger than this or `max_batch_size` have a separate allowance
  /// of the same size, against which the two largest do not count.
  std::int64_t max_queue = 1024;
  /// Runs every module that the model calls as in eval mode, without changing its mode for other threads. With false,
  /// each module uses its own mode, as Monte Carlo dropout needs.
  bool eval_mode = true;
};

/// The counters that `Batcher::stats` returns.
struct BatcherStats {
  std::int64_t samples = 0;  ///< samples sent to the model so far
  std::int64_t batches = 0;  ///< batches sent to the model so far
  std::int64_t waiting = 0;  ///< samples in the queue now
};

/// Identifies a request, for `Batcher::cancel`.
enum class RequestId : std::uint64_t {};

/// Thrown when a batcher's queue has no room for a request. The request was not queued, and may be sent again.
class GRADWELL_SHARED QueueFullError : public Error {
 public:
  using Error::Error;
};

/// What a request's callback gets after `Batcher::cancel`.
class GRADWELL_SHARED CancelledError : public Error {
 public:
  using Error::Error;
};

namespace detail {

class RequestQueue {
 public:
  using Clock = std::chrono::steady_clock;

  struct Request {
    AnyTensor rows;
    /// Receives a pointer to the batcher's `Output`, or an error.
    std::function<void(void*, const std::exception_ptr&)> answer;
    Clock::time_point arrival = Clock::now();
    RequestId id = {};
    std::int64_t rows_left = rows.size(0);           ///< rows not yet sent to the model
    std::vector<std::vector<AnyTensor>> parts = {};  ///< for each output tensor, its parts so far
  };
  using Requests = std::list<Request>;

  /// One piece of work for the batcher's thread. It is empty once the queue is closed and nothing waits.
  struct Turn {
    Requests cancelled = {};
    Requests batch = {};
    Request* large = nullptr;  ///< stays in the queue, until `end_part`
    std::int64_t first = 0;    ///< the first of the `count` rows of `large` to run
    std::int64_t count = 0;

    [[nodiscard]] bool empty() const { return cancelled.empty() && batch.empty() && large == nullptr; }
  };

  explicit RequestQueue(const BatcherOptions& options) : options_(options) {
    if (options.max_batch_size < 1 || options.max_queue < 1) {
      fail({"Batcher: max_batch_size and max_queue must be 1 or more, but are ", options.max_batch_size, " and ",
            options.max_queue});
    }
    if (options.max_wait.count() < 0 || options.max_wait > std::chrono::hours(24))
      fail({"Batcher: max_wait must be from 0 to a day, but is ", options.max_wait.count(), " microseconds"});
  }

  [[nodiscard]] const BatcherOptions& options() const { return options_; }

  [[nodiscard]] BatcherStats stats() const {
    const std::lock_guard lock(mutex_);
    BatcherStats stats{samples_, batches_, small_rows_};
    for (const Request& request : large_) stats.waiting += request.rows_left;
    return stats;
  }

  RequestId push(Request request) {
    const std::int64_t rows = request.rows_left;
    const bool is_large = rows > full_batch();
    Requests node;
    node.push_back(std::move(request));
    std::unique_lock lock(mutex_);
    if (is_closed_) fail({"Batcher: it is closed"});
    if (is_large ? !has_room_for_large(rows) : small_rows_ + rows > options_.max_queue) {
      throw QueueFullError(join({"the queue is full: ", is_large ? std::ssize(large_) : small_rows_,
                                 is_large ? " large requests" : " samples", " are waiting, ", rows,
                                 " more samples came, and max_queue is ", options_.max_queue}));
    }
    const RequestId id = node.front().id = RequestId{++last_id_};
    const bool is_first = small_.empty();
    Requests& queue = is_large ? large_ : small_;
    queue.splice(queue.end(), node);
    if (!is_large) small_rows_ += rows;
    const bool wakes = is_first || is_due();
    lock.unlock();
    if (wakes) wake_.notify_one();
    return id;
  }

  /// Frees the request's place in the queue at once. Does nothing if all its rows have been sent to the model.
  void cancel(RequestId id) {
    const auto has_id = [id](const Request& request) { return request.id == id; };
    const std::lock_guard lock(mutex_);
    if (const auto large = std::find_if(large_.begin(), large_.end(), has_id); large != large_.end()) {
      if (large->rows_left > 0) cancelled_.splice(cancelled_.end(), large_, large);
    } else if (const auto small = std::find_if(small_.begin(), small_.end(), has_id); small != small_.end()) {
      small_rows_ -= small->rows_left;
      cancelled_.splice(cancelled_.end(), small_, small);
    }
    wake_.notify_one();
  }

  Turn next_turn() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return is_closed_ || !small_.empty() || !large_.empty() || !cancelled_.empty(); });
    if (!small_.empty()) {
      if (const auto end = small_.front().arrival + options_.max_wait; Clock::now() < end)
        wake_.wait_until(lock, end, [this] { return is_due() || !cancelled_.empty(); });
    }
    Turn turn;
    if (!cancelled_.empty()) {
      turn.cancelled.swap(cancelled_);
    } else {
      was_large_ = !large_.empty() && (small_.empty() || !was_large_);
      was_large_ ? take_part(turn) : take_batch(turn);
    }
    return turn;
  }

  /// Call it after running a part of a large request. If `is_over`, removes and returns the request, even if it was
  /// cancelled meanwhile. Otherwise the request goes to the back of its queue, unless it was cancelled.
  Requests end_part(const Request& request, bool is_over) {
    const std::lock_guard lock(mutex_);
    const bool is_cancelled = large_.empty() || &large_.front() != &request;
    Requests ended;
    if (!is_cancelled) {
      Requests& target = is_over ? ended : large_;
      target.splice(target.end(), large_, large_.begin());
    } else if (is_over) {
      const auto is_it = [&](const Request& other) { return &other == &request; };
      ended.splice(ended.end(), cancelled_, std::find_if(cancelled_.begin(), cancelled_.end(), is_it));
    }
    return ended;
  }

  /// From now on, no request waits for its batch to fill.
  void hurry(bool closes) {
    const std::lock_guard lock(mutex_);
    is_hurried_ = true;
    is_closed_ = is_closed_ || closes;
    wake_.notify_one();
  }

 private:
  [[nodiscard]] std::int64_t full_batch() const { return std::min(options_.max_batch_size, options_.max_queue); }

  [[nodiscard]] bool is_due() const { return is_hurried_ || small_rows_ >= full_batch() || !large_.empty(); }

  /// The two largest requests do not count against the limit, so that one of any size can run while the next waits.
  [[nodiscard]] bool has_room_for_large(std::int64_t rows) const {
    std::int64_t total = rows;
    std::int64_t largest = rows;
    std::int64_t second = 0;
    for (const Request& request : large_) {
      total += request.rows_left;
      second = std::max(second, std::min(largest, request.rows_left));
      largest = std::max(largest, request.rows_left);
    }
    return total - largest - second <= options_.max_queue;
  }

  /// Takes the oldest small request, and the later ones with the same sample shape and device that fit in the batch.
  void take_batch(Turn& turn) {
    Requests& batch = turn.batch;
    std::int64_t rows = 0;
    for (auto next = small_.begin(); next != small_.end() && rows < options_.max_batch_size;) {
      const auto request = next++;
      const std::int64_t more = request->rows_left;
      if (!batch.empty() && (rows + more > options_.max_batch_size || !are_alike(batch.front().rows, request->rows)))
        continue;
      batch.splice(batch.end(), small_, request);
      rows += more;
    }
    small_rows_ -= rows;
    samples_ += rows;
    if (rows > 0) ++batches_;
  }

  void take_part(Turn& turn) {
    Request& request = large_.front();
    turn.large = &request;
    turn.first = request.rows.size(0) - request.rows_left;
    turn.count = std::min(request.rows_left, options_.max_batch_size);
    request.rows_left -= turn.count;
    samples_ += turn.count;
    ++batches_;
  }

  static bool are_alike(const AnyTensor& a, const AnyTensor& b) {
    const Shape& first = sizes_of(a);
    const Shape& second = sizes_of(b);
    return a.device() == b.device() && std::equal(first.begin() + 1, first.end(), second.begin() + 1, second.end());
  }

  BatcherOptions options_;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Requests small_;
  Requests large_;      // the first has the next turn, and then goes to the back
  Requests cancelled_;  // until the batcher's thread has told their callbacks
  std::int64_t small_rows_ = 0;
  std::int64_t samples_ = 0;
  std::int64_t batches_ = 0;
  std::uint64_t last_id_ = 0;
  bool was_large_ = true;  // whether the last turn went to a large request
  bool is_hurried_ = false;
  bool is_closed_ = false;
};

}  // namespace detail
}  // namespace gradwell
