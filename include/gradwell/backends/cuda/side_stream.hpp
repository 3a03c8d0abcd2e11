// A second stream for collectives. It synchronizes with the main stream only on request.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "gradwell/backends/cuda/timed_event.hpp"

namespace gradwell::detail::cuda {

/// A sticky error. Unlike a kernel's report of a bad value, it is never cleared, so every later read throws.
class StickyError {
 public:
  void set(const char* cause) {
    const std::lock_guard lock(mutex_);
    if (cause_.empty()) cause_ = cause;
  }

  void throw_if_set() {
    const std::lock_guard lock(mutex_);
    if (!cause_.empty()) fail({"this GPU's results cannot be trusted: ", cause_});
  }

 private:
  std::mutex mutex_;
  std::string cause_;
};

/// Its device must be current when it is created.
class SideStream final : public SideQueue {
 public:
  SideStream(int device, const Stream& launches, StickyError& fault)
      : device_(device), launches_(launches), fault_(fault) {}

  void* follow_launches() override {
    order(launches_, stream_);
    return stream_.get();
  }

  void lead_launches() override { order(stream_, launches_); }

  std::unique_ptr<DeviceEvent> mark() override {
    use_device(device_);
    auto event = std::make_unique<TimedEvent>(device_, stream_);
    event->record();
    return event;
  }

  void prepare_to_poll() override {
    use_device(device_);
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
  }

  void spoil(const char* cause) override { fault_.set(cause); }

 private:
  void order(const Stream& first, const Stream& second) const {
    use_device(device_);
    handover_.record(first.get());
    second.follow(handover_);
  }

  int device_;
  const Stream& launches_;
  StickyError& fault_;
  Stream stream_{cudaStreamNonBlocking};
  StreamEvent handover_;
};

}  // namespace gradwell::detail::cuda
