// The threads that kernels share.
//
// Task i always goes to thread i, so the slice of a weight that a thread used in one kernel is still in its cache
// for the next. The caller runs task 0, then any task whose worker has not woken yet. A caller that finds the pool
// busy runs all its tasks itself. Results depend on how work is cut, never on who runs it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "gradwell/backends/cpu/machine.hpp"
#include "gradwell/base/shape.hpp"
#include "gradwell/base/spin_lock.hpp"
#include "gradwell/base/thread_state.hpp"

#if GRADWELL_POSIX
#include <pthread.h>
#endif

namespace gradwell {
namespace detail::cpu {

inline constexpr int max_threads = 256;

struct Job {
  void (*function)(const void* context, int task) = nullptr;
  const void* context = nullptr;

  [[nodiscard]] std::exception_ptr attempt(int task) const noexcept {
    try {
      function(context, task);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }
};

class alignas(128) Worker {
 public:
  explicit Worker(int task) : task_(task) {}

  void post(const Job& job) {
    job_ = job;
    state_.store(State::posted);
    if (sleeping_.load()) {
      const std::lock_guard lock(mutex_);
      wake_.notify_one();
    }
  }

  /// Runs the posted task, unless another thread has begun it.
  void try_to_run() {
    State expected = State::posted;
    if (state_.load(std::memory_order_relaxed) != expected ||
        !state_.compare_exchange_strong(expected, State::running)) {
      return;
    }
    error_ = job_.attempt(task_);
    state_.store(State::idle, std::memory_order_release);
  }

  std::exception_ptr wait() {
    spin_until([this] { return state_.load(std::memory_order_acquire) == State::idle; });
    return error_ ? std::exchange(error_, nullptr) : nullptr;
  }

  [[noreturn]] void serve() {
    while (true) {
      wait_for_work();
      try_to_run();
    }
  }

 private:
  enum class State : std::uint8_t { idle, posted, running };

  // Spins for a while before sleeping: gaps between kernels are short, and waking takes tens of microseconds.
  void wait_for_work() {
    using namespace std::chrono_literals;
    const auto has_work = [this] { return state_.load() == State::posted; };
    const auto start = std::chrono::steady_clock::now();
    for (auto waited = 0ns; waited < 500us; waited = std::chrono::steady_clock::now() - start) {
      for (int spins = 0; spins < 64; ++spins) {
        if (has_work()) return;
        relax();
      }
      if (waited > 50us) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    sleeping_.store(true);
    if (!has_work()) wake_.wait(lock);  // no loop: if it wakes too late for this task, it spins for the next
    sleeping_.store(false);
  }

  std::atomic<State> state_{State::idle};
  std::atomic<bool> sleeping_{false};
  int task_;
  Job job_;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

/// Has no destructor, and its threads are detached: it works until the process ends.
class ThreadPool {
 public:
  int threads() {
    if (threads_.load(std::memory_order_relaxed) == 0) {
      int unset = 0;
      threads_.compare_exchange_strong(unset, default_threads());
    }
    return threads_.load(std::memory_order_relaxed);
  }

  void set_threads(int count) {
    is_chosen_.store(true, std::memory_order_relaxed);
    threads_.store(std::min(count, max_threads), std::memory_order_relaxed);
  }

  /// Lowers the default thread count, for processes that share a machine. Does nothing if the user has set a count.
  void lower_default(int count) {
    if (!is_chosen_ && threads_from_environment() == 0) threads_ = std::min(count, threads());
  }

  /// Runs tasks 0 to `tasks` - 1, and rethrows the first failure once all have ended.
  [[gnu::noinline]] void run(int tasks, const Job& job) {
    if (tasks == 1) return job.function(job.context, 0);
    watch_for_fork();
    std::unique_lock lock(busy_, std::defer_lock);
    if (!this_thread.works_alone) (void)lock.try_lock();
    const int helpers = lock.owns_lock() ? start_workers(tasks - 1) : 0;
    for (int i = 0; i < helpers; ++i) worker(i).post(job);

    std::exception_ptr error = job.attempt(0);
    for (int task = helpers + 1; task < tasks && !error; ++task) error = job.attempt(task);
    for (int i = 0; i < helpers; ++i) worker(i).try_to_run();
    for (int i = 0; i < helpers; ++i) {
      if (std::exception_ptr failure = worker(i).wait(); !error) error = failure;
    }
    if (error) std::rethrow_exception(error);
  }

 private:
  [[gnu::cold]] static int threads_from_environment() {
    for (const char* name : {"GRADWELL_NUM_THREADS", "OMP_NUM_THREADS"}) {
      const char* text = std::getenv(name);
      const long count = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
      if (count > 0) return static_cast<int>(std::min<long>(count, max_threads));
    }
    return 0;
  }

  [[gnu::cold]] static int default_threads() {
    const int given = threads_from_environment();
    return given > 0 ? given : std::min(usable_cores(), max_threads);
  }

  Worker& worker(int index) { return *workers_[static_cast<std::size_t>(index)]; }

  /// Starts any missing workers, and returns how many of `wanted` exist. If the system refuses to create a thread, the
  /// calling thread runs its task.
  int start_workers(int wanted) {
    for (; started_ < std::min(wanted, max_threads); ++started_) {
      Worker* fresh = nullptr;
      try {
        fresh = new Worker(started_ + 1);
        std::thread([fresh] { fresh->serve(); }).detach();
      } catch (const std::exception&) {
        delete fresh;
        break;
      }
      workers_[static_cast<std::size_t>(started_)] = fresh;
    }
    return std::min(wanted, started_);
  }

  inline void watch_for_fork();

  std::atomic<int> threads_{0};
  std::atomic<bool> is_chosen_{false};
  std::atomic<bool> watching_{false};
  SpinLock busy_;
  int started_ = 0;
  std::array<Worker*, max_threads> workers_{};
};

GRADWELL_SHARED inline constinit ThreadPool thread_pool;

/// Threads do not survive fork, so this resets the pool in the child, which then starts its own workers.
inline void ThreadPool::watch_for_fork() {
#if GRADWELL_POSIX
  if (watching_.load(std::memory_order_acquire)) return;
  pthread_atfork(nullptr, nullptr, [] {
    thread_pool.started_ = 0;
    thread_pool.busy_.unlock();
  });
  watching_.store(true, std::memory_order_release);
#endif
}

/// How many tasks to cut `work` into, so that each has at least `grain`.
inline int task_count(std::int64_t work, std::int64_t grain) {
  return work < 2 * grain ? 1 : static_cast<int>(std::min<std::int64_t>(work / grain, thread_pool.threads()));
}

template <class Body>
void parallel_tasks(int tasks, const Body& body) {
  thread_pool.run(tasks, {[](const void* context, int task) { (*static_cast<const Body*>(context))(task); }, &body});
}

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

/// Part `part` of `parts` near-equal parts of 0 to `count`, cut at multiples of `step`.
[[gnu::noinline]] inline Range share_of(std::int64_t count, int part, int parts, std::int64_t step = 1) {
  if (parts == 1) return {0, count};
  const std::int64_t steps = divide_up(count, step);
  const auto edge = [&](std::int64_t i) {
    return std::min(count, (steps / parts * i + std::min(steps % parts, i)) * step);
  };
  return {edge(part), edge(part + 1)};
}

[[gnu::noinline]] inline void share_out(std::int64_t count, std::int64_t grain, std::int64_t step,
                                        void (*function)(const void*, Range), const void* context) {
  const int tasks = task_count(count, std::max<std::int64_t>(grain, 1));
  parallel_tasks(tasks, [=](int task) {
    if (const Range range = share_of(count, task, tasks, step); range.size() > 0) function(context, range);
  });
}

/// Calls `body(range)` on parts of 0 to `count`, each of at least about `grain` items.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body, std::int64_t step = 1) {
  share_out(
      count, grain, step, [](const void* context, Range range) { (*static_cast<const Body*>(context))(range); }, &body);
}

}  // namespace detail::cpu

/// Sets how many threads CPU kernels may use, for the whole process. At most 256 are used.
inline void set_num_threads(int count) {
  if (count < 1) detail::fail({"set_num_threads: expected 1 or more, got ", count});
  detail::cpu::thread_pool.set_threads(count);
}

/// Returns how many threads CPU kernels may use. Until `set_num_threads` is called, this is GRADWELL_NUM_THREADS or
/// OMP_NUM_THREADS if set, and otherwise the physical cores available to the process.
inline int get_num_threads() { return detail::cpu::thread_pool.threads(); }

}  // namespace gradwell
