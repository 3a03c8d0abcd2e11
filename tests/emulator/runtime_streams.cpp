// The runtime's calls on streams and events, and the launch of a kernel.
#include <chrono>
#include <cstring>
#include <memory>

#include "emulator/grid.hpp"
#include "emulator/memory.hpp"
#include "emulator/runtime_status.hpp"
#include "emulator/streams.hpp"

using namespace emulator;
using Clock = std::chrono::steady_clock;

struct CUevent_st {
  int device;
  bool is_timed;
  Mark mark = {};
  std::shared_ptr<Clock::time_point> time = {};
};

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  RUNTIME_CALL();
  *stream = make_stream(current_device(), flags != cudaStreamNonBlocking);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  RUNTIME_CALL();
  require_stream(stream);  // and kept, since marks may still point at it
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(stream);
  ++counters().host_waits;
  run_until(end_of(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  RUNTIME_CALL();
  if (flags != 0) return refuse(cudaErrorInvalidValue);
  if (stream->capture) stop("events in a capture are not modelled");
  enqueue(stream, {{}, event->mark});
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  RUNTIME_CALL();
  *event = new CUevent_st{current_device(), (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::unique_ptr<CUevent_st> owner(event);
  RUNTIME_CALL();
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  RUNTIME_CALL();
  require_stream(stream);
  if (stream->capture) stop("events in a capture are not modelled");
  if (event->device != stream->device) return refuse(cudaErrorInvalidResourceHandle);
  event->time = std::make_shared<Clock::time_point>();
  enqueue(stream, {[time = event->time] { *time = Clock::now(); }});
  event->mark = end_of(stream);
  return cudaSuccess;
}

/// It never runs anything, so a program that only polls sees no progress.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(nullptr);
  return is_reached(event->mark) ? cudaSuccess : refuse(cudaErrorNotReady);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(nullptr);
  ++counters().host_waits;
  run_until(event->mark);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  RUNTIME_CALL();
  if (!start->is_timed || !end->is_timed || !start->time || !end->time || start->device != end->device) {
    return refuse(cudaErrorInvalidResourceHandle);
  }
  if (!is_reached(start->mark) || !is_reached(end->mark)) return refuse(cudaErrorNotReady);
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

namespace emulator {

void Kernel::note_bytes(const void* argument, std::size_t bytes, bool has_no_stale_bytes) {
  const std::lock_guard lock(state_mutex());
  argument_bytes += (bytes + 7) / 8 * 8;
  for (std::size_t at = 0; at + sizeof(void*) <= bytes; at += sizeof(void*)) {
    const void* word = nullptr;
    std::memcpy(&word, static_cast<const std::byte*>(argument) + at, sizeof(word));
    if (is_device_address(word)) {
      addresses.push_back(word);
    } else if (has_no_stale_bytes && is_pageable(word)) {
      has_host_pointer = true;
    }
  }
}

cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel) {
  RUNTIME_CALL();
  const dim3 blocks = config.gridDim;
  const dim3 threads = config.blockDim;
  const std::size_t block_size = std::size_t{threads.x} * threads.y * threads.z;
  if (block_size == 0 || block_size > 1024 || threads.z > 64 || blocks.x == 0 || blocks.y == 0 || blocks.z == 0 ||
      blocks.x >= 1U << 31 || blocks.y > 65535 || blocks.z > 65535) {
    return refuse(cudaErrorInvalidConfiguration);
  }
  if (kernel.argument_bytes > 32764) return refuse(cudaErrorInvalidValue);
  if (config.dynamicSmemBytes != 0 || config.numAttrs != 0)
    stop("dynamic shared memory and attributes are not modelled");
  if (kernel.has_host_pointer) stop("a kernel was given a pointer to pageable host memory");
  require_stream(config.stream);
  const int device = config.stream->device;
  if (device != current_device()) return refuse(cudaErrorInvalidResourceHandle);

  ++counters().kernels;
  note_work({kernel.addresses});
  enqueue(config.stream, {[=, kernel = std::move(kernel)] {
            for (const void* address : kernel.addresses) open_on(device, address);
            run_grid(kernel, blocks, threads);
          }});
  return cudaSuccess;
}

}  // namespace emulator
