// Owners of CUDA's streams and events. Each belongs to the device that was current when it was made.
#pragma once

#include <memory>
#include <type_traits>

#include "gradwell/backends/cuda/status.hpp"

namespace gradwell::detail::cuda {

template <auto destroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle handle) const noexcept {
    // Nothing can be done about a failure, which is normal once the process is ending.
    if constexpr (std::is_same_v<decltype(destroy(handle)), cudaError_t>) {
      clear_error(destroy(handle));
    } else {
      (void)destroy(handle);
    }
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

class StreamEvent {
 public:
  explicit StreamEvent(unsigned flags = cudaEventDisableTiming) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
    event_.reset(event);
  }

  [[nodiscard]] cudaEvent_t get() const { return event_.get(); }
  void record(cudaStream_t stream) const { check(cudaEventRecord(get(), stream), "cudaEventRecord"); }
  void wait() const { check(cudaEventSynchronize(get()), "cudaEventSynchronize"); }

  [[nodiscard]] bool is_reached() const {
    const cudaError_t status = cudaEventQuery(get());
    if (status != cudaErrorNotReady) check(status, "cudaEventQuery");
    clear_error(status);
    return status == cudaSuccess;
  }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

class Stream {
 public:
  explicit Stream(unsigned flags) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, flags), "cudaStreamCreateWithFlags");
    stream_.reset(stream);
  }

  [[nodiscard]] cudaStream_t get() const { return stream_.get(); }
  void wait() const { check(cudaStreamSynchronize(get()), "cudaStreamSynchronize"); }

  /// Makes later work on this stream wait for the event's latest record. Does not block the host.
  void follow(const StreamEvent& event) const {
    check(cudaStreamWaitEvent(get(), event.get(), 0), "cudaStreamWaitEvent");
  }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace gradwell::detail::cuda
