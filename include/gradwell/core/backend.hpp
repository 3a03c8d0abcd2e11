// What a device must provide, and the CPU's answer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "gradwell/core/device.hpp"
#include "gradwell/core/pool.hpp"

#if GRADWELL_POSIX
#include <pthread.h>
#include <sys/mman.h>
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

  void* allocate(std::size_t bytes) override {
#if GRADWELL_POSIX
    if (is_mapped(bytes)) {
      // Map extra and trim, since huge pages need aligned addresses. They spare large kernels most TLB misses.
      void* raw = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (raw == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
      const std::size_t lead = -reinterpret_cast<std::uintptr_t>(raw) % huge_page;
      std::byte* address = static_cast<std::byte*>(raw) + lead;
      if (lead != 0) munmap(raw, lead);
      munmap(address + bytes, huge_page - lead);
#ifdef MADV_HUGEPAGE
      madvise(address, bytes, MADV_HUGEPAGE);
#endif
      return address;
    }
#endif
    return ::operator new(bytes, cache_line, std::nothrow);
  }

  void free(void* address, [[maybe_unused]] std::size_t bytes) noexcept override {
#if GRADWELL_POSIX
    if (is_mapped(bytes)) {
      munmap(address, bytes);
      return;
    }
#endif
    ::operator delete(address, cache_line);
  }

  inline void run(const Launch& launch) override;

  void copy(void* to, Device /*to_device*/, const void* from, Device /*from_device*/, std::size_t bytes) override {
    __builtin_memcpy(to, from, bytes);
  }

 private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20;

  static bool is_mapped(std::size_t bytes) { return caching_enabled() && bytes % huge_page == 0; }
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
