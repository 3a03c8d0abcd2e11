// Times what one thread computes, by op.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwell/profile/cost.hpp"
#include "gradwell/profile/results.hpp"
#include "gradwell/runtime/run.hpp"

namespace gradwell {

/// Options of `Profiler`.
struct ProfilerOptions {
  std::size_t max_trace_events = 200'000;  ///< later launches count in the totals, but are not in the trace
};

/// Times the ops that one thread launches, on any device. It records from its construction until `stop()`, which
/// `ops()`, `table()` and `chrome_trace()` also call. Use it on the thread that made it.
class Profiler final : private detail::Observer {
 public:
  /// Starts recording.
  explicit Profiler(const ProfilerOptions& options = {}) : options_(options) { detail::stop_deferring(); }

  /// Stops recording, and waits for the recorded GPU launches to finish. Later calls do nothing.
  void stop() {
    if (std::exchange(is_stopped_, true)) return;
    detach();
    settle(pending_.size());
    results_.seconds = now();
  }

  /// Stops recording, and returns the totals for each op, phase and device, the longest total time first.
  [[nodiscard]] std::vector<OpProfile> ops() { return results().slowest_first(); }
  /// Stops recording, and formats `ops()` as a text table.
  /// @param row_limit  The most rows to show.
  [[nodiscard]] std::string table(std::size_t row_limit = 30) { return results().table(row_limit); }
  /// Stops recording, and returns the timeline as JSON for Perfetto or chrome://tracing.
  [[nodiscard]] std::string chrome_trace() { return results().chrome_trace(); }

 private:
  friend class ProfileRegion;
  using Clock = std::chrono::steady_clock;
  using Mark = std::unique_ptr<detail::DeviceEvent>;

  /// A launch that a GPU may not have run yet.
  struct Pending {
    detail::ProfileSpan span;
    Mark begin, end;
  };

  /// The end of a GPU's last timed launch. The next is timed from there, since CUDA gives elapsed times as floats,
  /// which lose precision over a long interval.
  struct GpuClock {
    Device device;
    Mark mark;
    double seconds;
  };

  static constexpr std::size_t most_pending = 2048;

  [[nodiscard]] double now() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  const detail::ProfileResults& results() {
    stop();
    return results_;
  }

  void before_derivative(const char* op) override { is_new_derivative_ = *op != '\0'; }

  void around(const detail::Launch& launch) override {
    using namespace detail;
    const bool is_download = launch.is_transfer() && launch.output().backend().device().is_cpu();
    Backend& backend = (is_download ? launch.view(ops::Transfer::source) : launch.output()).backend();
    Pending timed{{}, backend.make_event(), backend.make_event()};
    if (timed.begin) timed.begin->record();
    const double begin = now();
    proceed(launch);
    timed.span = {0, begin, now() - begin};
    if (timed.end) timed.end->record();
    timed.span.row = count(launch, backend.device());
    if (!timed.end) return add(timed.span);
    pending_.push_back(std::move(timed));
    if (pending_.size() >= most_pending) settle(most_pending / 2);
  }

  /// Adds a launch to its row's totals, and returns the row. A derivative counts as one call, however many launches it
  /// takes.
  std::size_t count(const detail::Launch& launch, Device device) {
    const char* const derivative = detail::this_thread.derivative_of;
    const bool is_part = derivative != nullptr && *derivative != '\0';
    const bool falls_back = !launch.is_transfer() && detail::falls_back_to_cpu(launch);
    const std::string op = detail::join({is_part ? derivative : launch.name(), falls_back ? " (on the CPU)" : ""});
    const bool is_update = launch.op->kind == detail::OpKind::update;
    const std::size_t row = results_.row_for(op,
                                             derivative != nullptr ? "backward"
                                             : is_update           ? "update"
                                                                   : "forward",
                                             device);
    OpProfile& totals = results_.rows[row];
    totals.calls += !is_part || std::exchange(is_new_derivative_, false) ? 1 : 0;
    totals.flops += detail::floating_operations(launch);
    totals.bytes += detail::bytes_moved(launch);
    return row;
  }

  void add(const detail::ProfileSpan& span) {
    results_.rows[span.row].seconds += span.seconds;
    if (results_.spans.size() < options_.max_trace_events) results_.spans.push_back(span);
  }

  /// Waits for the oldest `count` pending launches, and adds their times to the results.
  void settle(std::size_t count) {
    std::vector<Pending> oldest(std::make_move_iterator(pending_.begin()),
                                std::make_move_iterator(pending_.begin() + count));
    pending_.erase(pending_.begin(), pending_.begin() + count);
    for (Pending& timed : oldest) {
      timed.end->wait();
      const Device device = results_.rows[timed.span.row].device;
      auto clock =
          std::find_if(clocks_.begin(), clocks_.end(), [&](const GpuClock& each) { return each.device == device; });
      if (clock == clocks_.end()) {
        clock = clocks_.insert(clock, {device, nullptr, 0});
      } else {
        timed.span.begin = clock->seconds + timed.begin->milliseconds_since(*clock->mark) / 1e3;
      }
      timed.span.seconds = timed.end->milliseconds_since(*timed.begin) / 1e3;
      *clock = {device, std::move(timed.end), timed.span.begin + timed.span.seconds};
      add(timed.span);
    }
  }

  ProfilerOptions options_;
  Clock::time_point start_ = Clock::now();
  detail::ProfileResults results_;
  std::vector<Pending> pending_;
  std::vector<GpuClock> clocks_;
  bool is_new_derivative_ = false;
  bool is_stopped_ = false;
};

/// A scope guard that shows its lifetime as a named region in a profiler's `chrome_trace()`.
class ProfileRegion {
 public:
  /// Opens the region. `profiler` must outlive it. Nothing is recorded if the profiler has stopped, or already has
  /// `max_trace_events` regions.
  ProfileRegion(Profiler& profiler, std::string name) : profiler_(profiler), place_(profiler.results_.regions.size()) {
    if (!profiler.is_stopped_ && place_ < profiler.options_.max_trace_events)
      profiler.results_.regions.push_back({std::move(name), profiler.now(), -1});
  }
  ProfileRegion(const ProfileRegion&) = delete;
  ProfileRegion& operator=(const ProfileRegion&) = delete;
  ~ProfileRegion() {
    if (!profiler_.is_stopped_ && place_ < profiler_.results_.regions.size())
      profiler_.results_.regions[place_].end = profiler_.now();
  }

 private:
  Profiler& profiler_;
  std::size_t place_;
};

}  // namespace gradwell
