// Times what one thread computes, by op.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/profile/recorder.hpp"

namespace gradwell {

/// Options of `Profiler`.
struct ProfilerOptions {
  std::size_t max_trace_events = 200'000;  ///< later launches count in the totals, but are not in the trace
};

/// Times the ops that one thread launches, on any device. It records from its construction until `stop()`, which
/// `ops()`, `table()` and `chrome_trace()` also call. Use it on the thread that made it.
class Profiler final {
 public:
  /// Starts recording.
  GRADWELL_LAZY explicit Profiler(const ProfilerOptions& options = {}) : recorder_(options.max_trace_events) {}

  /// Stops recording, and waits for the recorded GPU launches to finish. Later calls do nothing.
  GRADWELL_LAZY void stop() { recorder_.stop(); }

  /// Stops recording, and returns the totals for each op, phase and device, the longest total time first.
  GRADWELL_LAZY
  [[nodiscard]] std::vector<OpProfile> ops() { return recorder_.stop().slowest_first(); }
  /// Stops recording, and formats `ops()` as a text table.
  /// @param row_limit  The most rows to show.
  GRADWELL_LAZY
  [[nodiscard]] std::string table(std::size_t row_limit = 30) { return recorder_.stop().table(row_limit); }
  /// Stops recording, and returns the timeline as JSON for Perfetto or chrome://tracing.
  GRADWELL_LAZY
  [[nodiscard]] std::string chrome_trace() { return recorder_.stop().chrome_trace(); }

 private:
  friend class ProfileRegion;
  detail::ProfileRecorder<> recorder_;
};

/// A scope guard that shows its lifetime as a named region in a profiler's `chrome_trace()`.
class ProfileRegion {
 public:
  /// Opens the region. `profiler` must outlive it. Nothing is recorded if the profiler has stopped, or already has
  /// `max_trace_events` regions.
  GRADWELL_LAZY ProfileRegion(Profiler& profiler, std::string name)
      : profiler_(profiler), place_(profiler.recorder_.open_region(std::move(name))) {}
  ProfileRegion(const ProfileRegion&) = delete;
  ProfileRegion& operator=(const ProfileRegion&) = delete;
  ~ProfileRegion() { profiler_.recorder_.close_region(place_); }

 private:
  Profiler& profiler_;
  std::size_t place_;
};

}  // namespace gradwell
