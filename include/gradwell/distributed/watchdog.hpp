// Ends the process when a call that nothing can interrupt does not return. The launcher then ends the job.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <thread>

namespace gradwell::detail::ranks {

/// Its thread calls neither CUDA nor NCCL, which could hang too.
class Watchdog {
  using Clock = std::chrono::steady_clock;

  struct Call {
    const char* name;
    Clock::time_point start;
  };

 public:
  /// Marks a call as in progress, for as long as this object lives.
  class [[nodiscard]] Watched {
   public:
    Watched(Watchdog& owner, const char* name) : owner_(owner) {
      const std::lock_guard lock(owner_.mutex_);
      call_ = owner_.calls_.insert(owner_.calls_.end(), {name, Clock::now()});
    }
    Watched(const Watched&) = delete;
    Watched& operator=(const Watched&) = delete;
    ~Watched() {
      const std::lock_guard lock(owner_.mutex_);
      owner_.calls_.erase(call_);
    }

   private:
    Watchdog& owner_;
    std::list<Call>::iterator call_;
  };

  explicit Watchdog(std::chrono::duration<double> limit) : limit_(limit), thread_([this] { watch(); }) {}
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() {
    {
      const std::lock_guard lock(mutex_);
      is_ending_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  void watch() {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, std::chrono::seconds(1), [this] { return is_ending_; })) {
      if (calls_.empty() || Clock::now() - calls_.front().start < limit_) continue;
      std::fprintf(stderr,
                   "distributed: %s did not return in %g s, so this rank ends: a rank or the network may be down\n",
                   calls_.front().name, limit_.count());
      std::_Exit(1);
    }
  }

  std::chrono::duration<double> limit_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Call> calls_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace gradwell::detail::ranks
