// What a device must provide, and the CPU's answer.
#pragma once

#include <cstddef>

#include "gradwell/core/device.hpp"
#include "gradwell/core/pool.hpp"

#if GRADWELL_POSIX
#include <pthread.h>
#endif

namespace gradwell::detail {

struct Launch;

class Backend : public MemorySource {
 public:
  Backend(Device device, std::size_t alignment) : pool_(*this, to_string(device), alignment), device_(device) {}

  /// Runs or queues a launch whose operands all live on this device.
  virtual void run(const Launch& launch) = 0;
  /// Copies between this device and another, in order with the launches. Host memory is done with on return.
  virtual void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) = 0;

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
  inline void run(const Launch& launch) override;

  void copy(void* to, Device /*to_device*/, const void* from, Device /*from_device*/, std::size_t bytes) override {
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
  return device.is_cpu() ? host_backend() : gpu_provider->backend(device.index());
}

}  // namespace gradwell::detail
