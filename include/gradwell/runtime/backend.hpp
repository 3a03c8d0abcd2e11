// The interface that a device's back end implements, and its implementation for the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "gradwell/runtime/device.hpp"
#include "gradwell/runtime/op_def.hpp"
#include "gradwell/runtime/pool.hpp"

#if GRADWELL_POSIX
#include <pthread.h>
#endif

namespace gradwell::detail {

/// An event in a GPU's stream.
class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;
  virtual void record() = 0;
  virtual bool is_reached() = 0;
  virtual void wait() = 0;
  /// Both events must have completed, and be on the same device.
  virtual double milliseconds_since(DeviceEvent& start) = 0;
};

/// Launches that a GPU has captured, with their addresses and parameters.
class DeviceGraph {
 public:
  virtual ~DeviceGraph() = default;
  /// Queues the graph. Returns false, and queues nothing, if it can never run again.
  virtual bool launch() = 0;
};

/// A second stream on a GPU, for another library's work that overlaps with the launches on the main stream.
class SideQueue {
 public:
  virtual ~SideQueue() = default;
  /// Makes the GPU current and returns the side stream, which first waits for the launches queued so far.
  virtual void* follow_launches() = 0;
  /// Makes later launches wait for the side stream's work so far, whose memory may then be freed. The host does not
  /// wait.
  virtual void lead_launches() = 0;
  /// An event that completes when the side stream's work so far is done.
  virtual std::unique_ptr<DeviceEvent> mark() = 0;
  /// Lets the calling thread poll those events even while another thread is capturing a graph.
  virtual void prepare_to_poll() = 0;
  /// Reports that the side stream's work was aborted: every later read from this GPU throws `cause`. Thread-safe.
  virtual void spoil(const char* cause) = 0;
};

enum class CopyOrder : std::uint8_t {
  in_turn,  ///< after the launches before it, and before those after it
  ahead,    ///< an upload that runs beside later launches: its target may be used or freed only after `await_uploads`
};

/// The order in memory that a convolution gives its result.
enum class ImageLayout : std::uint8_t { channels_last, like_input };

class Backend : public MemorySource {
 public:
  Backend(Device device, std::size_t alignment, bool caching = caching_enabled())
      : pool_(*this, to_string(device), alignment, caching), device_(device) {}

  /// Whether it has a kernel. Where a GPU has none, the op runs on the CPU, with its operands copied there and back.
  [[nodiscard]] virtual bool supports(const OpDef& op, DType dtype) const { return op.types.contains(dtype); }
  /// Whether the op's kernel applies a bias and a ReLU itself, with no further pass over the output.
  [[nodiscard]] virtual bool fuses_epilogue(const OpDef& /*op*/) const { return true; }
  /// Whether a fused elementwise chain can include this op with these input and output types.
  [[nodiscard]] virtual bool can_chain(const OpDef& /*op*/, DType /*input*/, DType /*output*/) const { return true; }
  /// Whether products in this type run on tensor cores, which want aligned rows, and images that are channels-last.
  [[nodiscard]] virtual bool has_tensor_cores_for(DType /*dtype*/) const { return false; }
  /// Whether ops::FusedAttention is likely to find an engine, in a half type that has tensor cores.
  [[nodiscard]] virtual bool fuses_attention() const { return false; }
  [[nodiscard]] virtual ImageLayout convolution_layout() const { return ImageLayout::channels_last; }

  /// Runs or queues a launch that it supports, and whose operands all live on this device.
  virtual void run(const Launch& launch) = 0;
  /// Copies between this device and another. The host buffer is no longer in use when it returns.
  virtual void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes,
                    CopyOrder order) = 0;
  /// Makes later launches wait for the uploads made with `CopyOrder::ahead`. The host does not wait.
  virtual void await_uploads() noexcept {}
  /// Waits for all queued work, and throws any error that it raised.
  virtual void synchronize() {}
  /// Waits without throwing, for destructors. Any error is left for the next call to report.
  virtual void wait_quietly() noexcept {}
  /// False if this device is known to be unable to access the address.
  virtual bool can_use(const void* /*address*/) { return true; }
  /// Returns null on a synchronous device, whose work is done before `run` returns.
  virtual std::unique_ptr<DeviceEvent> make_event() { return nullptr; }
  virtual std::unique_ptr<SideQueue> make_side_queue() { return nullptr; }
  /// Captures the launches as a graph without running them. They must have run before at the same addresses. Returns
  /// null if the device has no graphs.
  virtual std::unique_ptr<DeviceGraph> capture(std::span<const Launch> /*launches*/) { return nullptr; }

  [[nodiscard]] Device device() const { return device_; }
  Pool& pool() { return pool_; }

 private:
  Pool pool_;
  Device device_;
};

class HostBackend final : public Backend {
 public:
  HostBackend() : Backend(Device::cpu(), 64) {}

  void* allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void free(void* address, std::size_t bytes) noexcept override { free_host(address, bytes); }
  inline void run(const Launch& launch) override;  // defined beside Launch

  void copy(void* to, Device /*to_device*/, const void* from, Device /*from_device*/, std::size_t bytes,
            CopyOrder /*order*/) override {
    __builtin_memcpy(to, from, bytes);
  }
};

/// Never destroyed: users' static tensors may outlive any static of ours.
GRADWELL_SHARED inline HostBackend& host_backend() {
  static HostBackend* const backend = [] {
#if GRADWELL_POSIX
    const auto unlock = [] { host_backend().pool().unlock(); };
    pthread_atfork([] { host_backend().pool().lock(); }, unlock, unlock);
#endif
    return new HostBackend;
  }();
  return *backend;
}

inline Backend& backend_of(Device device) {
  switch (device.type()) {
    case DeviceType::cuda:
      return gpu_provider->backend(device.index());
    case DeviceType::cpu:
      break;
  }
  return host_backend();
}

}  // namespace gradwell::detail
