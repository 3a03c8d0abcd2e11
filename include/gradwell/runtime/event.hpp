#pragma once

#include <chrono>
#include <memory>

#include "gradwell/runtime/launch.hpp"

namespace gradwell {

/// A marker in a device's queue of work, to wait for or to time. On the CPU it completes as soon as it is recorded.
class Event {
 public:
  /// An event on `device` that has not been recorded yet.
  explicit Event(Device device) : device_(device), on_gpu_(detail::backend_of(device).make_event()) {}

  /// Marks the end of the work queued so far, and does not wait for it.
  /// @throws Error inside a function compiled with `assume_static`.
  void record() {
    detail::refuse_if_tracing("Event::record");
    detail::run_deferred();
    if (on_gpu_) on_gpu_->record();
    host_time_ = Clock::now();
    recorded_ = true;
  }

  /// Whether the work before `record()` is done. It does not wait.
  [[nodiscard]] bool query() const { return !on_gpu_ || on_gpu_->is_reached(); }

  /// Waits until the work before `record()` is done.
  void synchronize() const {
    if (on_gpu_) on_gpu_->wait();
  }

  /// The milliseconds from this event to `end`. It waits for both.
  /// @throws Error if either has not been recorded, or if they are on different devices.
  [[nodiscard]] double elapsed_time(const Event& end) const {
    if (!recorded_ || !end.recorded_) detail::fail({"Event::elapsed_time: both events must be recorded first"});
    if (device_ != end.device_) {
      detail::fail({"Event::elapsed_time: the events are on different devices, ", device_, " and ", end.device_});
    }
    if (!on_gpu_ || !end.on_gpu_) return static_cast<double>(nanoseconds_until(end)) / 1e6;
    synchronize();
    end.synchronize();
    return end.on_gpu_->milliseconds_since(*on_gpu_);
  }

  /// The device whose work it marks.
  [[nodiscard]] Device device() const { return device_; }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::int64_t nanoseconds_until(const Event& end) const {
    return std::chrono::nanoseconds(end.host_time_ - host_time_).count();
  }

  Device device_;
  std::unique_ptr<detail::DeviceEvent> on_gpu_;
  Clock::time_point host_time_;
  bool recorded_ = false;
};

}  // namespace gradwell
