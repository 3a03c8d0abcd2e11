#pragma once

#include "gradwell/backends/cuda/stream.hpp"
#include "gradwell/runtime/backend.hpp"

namespace gradwell::detail::cuda {

/// What `gradwell::Event` holds on a GPU. It is made with that device current.
class TimedEvent final : public DeviceEvent {
 public:
  TimedEvent(int device, const Stream& stream) : device_(device), stream_(stream) {}

  void record() override {
    use_device(device_);
    event_.record(stream_.get());
  }

  bool is_reached() override {
    use_device(device_);
    return event_.is_reached();
  }

  void wait() override {
    use_device(device_);
    event_.wait();
  }

  double milliseconds_since(DeviceEvent& start) override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<TimedEvent&>(start).event_.get(), event_.get()),
          "cudaEventElapsedTime");
    return milliseconds;
  }

 private:
  int device_;
  const Stream& stream_;
  StreamEvent event_{cudaEventDefault};
};

}  // namespace gradwell::detail::cuda
