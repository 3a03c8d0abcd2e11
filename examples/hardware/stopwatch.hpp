// Times calls by the wall clock.
#pragma once

#include <chrono>
#include <utility>
#include <vector>

namespace examples::hardware {

class Stopwatch {
 public:
  /// The seconds since it was made, or since the last lap.
  double lap() {
    const Clock::time_point before = std::exchange(last_, Clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

/// Each call's seconds, for about `seconds` in all. Slow calls get up to five times that, to make 100 for a p99.
template <class Call>
std::vector<double> time_calls(const Call& call, double seconds) {
  std::vector<double> times;
  double total = 0;
  while (total < (times.size() < 100 ? 5 : 1) * seconds || times.size() < 3) {
    Stopwatch watch;
    call();
    total += times.emplace_back(watch.lap());
  }
  return times;
}

}  // namespace examples::hardware
