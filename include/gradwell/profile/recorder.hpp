// Times each launch of one thread: on the CPU by the clock, and on a GPU by events.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/profile/cost.hpp"
#include "gradwell/profile/results.hpp"
#include "gradwell/runtime/run.hpp"

namespace gradwell::detail {

GRADWELL_LAZY class ProfileRecorder final : Observer {
 public:
  explicit ProfileRecorder(std::size_t max_trace_events) : max_trace_events_(max_trace_events) { stop_deferring(); }

  const ProfileResults& stop() {
    if (std::exchange(is_stopped_, true)) return results_;
    detach();
    settle(pending_.size());
    results_.seconds = now();
    return results_;
  }

  /// Returns the number that `close_region` takes.
  std::size_t open_region(std::string name) {
    const std::size_t place = results_.regions.size();
    if (!is_stopped_ && place < max_trace_events_) results_.regions.push_back({std::move(name), now(), -1});
    return place;
  }

  void close_region(std::size_t place) {
    if (!is_stopped_ && place < results_.regions.size()) results_.regions[place].end = now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Mark = std::unique_ptr<DeviceEvent>;

  /// A launch that a GPU may not have run yet.
  struct Pending {
    ProfileSpan span;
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

  void before_derivative(const char* op) override { is_new_derivative_ = *op != '\0'; }

  void around(const Launch& launch) override {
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
  std::size_t count(const Launch& launch, Device device) {
    const char* const derivative = this_thread.derivative_of;
    const bool is_part = derivative != nullptr && *derivative != '\0';
    const bool falls_back = !launch.is_transfer() && falls_back_to_cpu(launch);
    const std::string op = join({is_part ? derivative : launch.name(), falls_back ? " (on the CPU)" : ""});
    const bool is_update = launch.op->kind == OpKind::update;
    const std::size_t row = results_.row_for(op,
                                             derivative != nullptr ? "backward"
                                             : is_update           ? "update"
                                                                   : "forward",
                                             device);
    OpProfile& totals = results_.rows[row];
    totals.calls += !is_part || std::exchange(is_new_derivative_, false) ? 1 : 0;
    totals.flops += floating_operations(launch);
    totals.bytes += bytes_moved(launch);
    return row;
  }

  void add(const ProfileSpan& span) {
    results_.rows[span.row].seconds += span.seconds;
    if (results_.spans.size() < max_trace_events_) results_.spans.push_back(span);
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

  std::size_t max_trace_events_;
  Clock::time_point start_ = Clock::now();
  ProfileResults results_;
  std::vector<Pending> pending_;
  std::vector<GpuClock> clocks_;
  bool is_new_derivative_ = false;
  bool is_stopped_ = false;
};

}  // namespace gradwell::detail
