// Threads that make an epoch's batches ahead of the loop that takes them.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "gradwell/autograd/grad_mode.hpp"
#include "gradwell/base/bounded_list.hpp"

namespace gradwell::detail {

/// Makes type-erased batches, so that `Workers` need not be a template.
class BatchSource {
 public:
  virtual ~BatchSource() = default;
  [[nodiscard]] virtual std::shared_ptr<void> make_erased(std::size_t number) const = 0;
};

class Workers {
 public:
  /// Starts the threads. At most `ahead` batches are finished or in progress at a time.
  [[gnu::cold]] GRADWELL_MEMBER Workers(const BatchSource& source, std::size_t first, std::size_t batches,
                                        std::size_t threads, std::size_t ahead)
      : source_(source), batches_(batches), started_(first), taken_(first), slots_(ahead), threads_(threads) {
    while (slots_.size() < ahead) slots_.push_back({});
    try {
      while (threads_.size() < threads)
        threads_.push_back(std::thread([this, records = is_grad_enabled()] { work(records); }));
    } catch (...) {
      stop();
      throw;
    }
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() { stop(); }

  /// Waits for batch `number`, and discards any earlier ones. Returns null if it was already taken. If making the batch
  /// threw, the exception is rethrown here.
  [[gnu::cold]] GRADWELL_MEMBER std::shared_ptr<void> take(std::size_t number) {
    std::unique_lock lock(mutex_);
    Slot taken;
    while (taken_ <= number) {
      Slot& slot = slots_[taken_ % slots_.size()];
      while (!slot.batch && !slot.failure) changed_.wait(lock);
      taken = std::exchange(slot, {});
      ++taken_;
      changed_.notify_all();
    }
    if (taken.failure) std::rethrow_exception(taken.failure);
    return taken.batch;
  }

 private:
  struct Slot {
    std::shared_ptr<void> batch;
    std::exception_ptr failure;
  };

  [[gnu::cold]] void work(bool records) {
    const GradMode mode(records);
    this_thread.works_alone = true;  // leave the thread pool to the training step
    std::unique_lock lock(mutex_);
    while (true) {
      while (started_ < batches_ && started_ >= taken_ + slots_.size()) changed_.wait(lock);
      if (started_ >= batches_) return;
      const std::size_t number = started_++;
      lock.unlock();
      Slot made;
      try {
        made.batch = source_.make_erased(number);
      } catch (...) {
        made.failure = std::current_exception();
      }
      lock.lock();
      slots_[number % slots_.size()] = std::move(made);
      changed_.notify_all();
    }
  }

  [[gnu::cold]] GRADWELL_MEMBER void stop() {
    {
      const std::lock_guard lock(mutex_);
      batches_ = 0;
    }
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  const BatchSource& source_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t batches_;
  std::size_t started_;
  std::size_t taken_;
  BoundedList<Slot, 1> slots_;
  BoundedList<std::thread, 1> threads_;
};

}  // namespace gradwell::detail
