#pragma once

#include <atomic>
#include <charconv>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <system_error>

#include "gradwell/base/error.hpp"

namespace gradwell {
namespace detail {

class Backend;

/// The interface through which a GPU back end registers itself. Nothing else in the library knows of CUDA.
class GpuProvider {
 public:
  virtual ~GpuProvider() = default;
  virtual int device_count() = 0;
  virtual std::string why_no_device() = 0;
  /// Describes the GPUs and the libraries' versions, in complete lines of text.
  virtual std::string describe() = 0;
  /// Lives until the process ends.
  virtual Backend& backend(int index) = 0;
  /// Waits for each GPU that has been used.
  virtual void synchronize() = 0;
};

GRADWELL_SHARED inline constinit GpuProvider* gpu_provider = nullptr;
GRADWELL_SHARED inline constinit std::atomic<bool> tf32_allowed{false};
GRADWELL_SHARED inline constinit std::atomic<bool> gpu_must_repeat{true};

/// The settings that decide which kernels a GPU runs, as two bits for the key of a compiled plan.
inline unsigned gpu_settings() {
  return (tf32_allowed.load(std::memory_order_relaxed) ? 1U : 0U) |
         (gpu_must_repeat.load(std::memory_order_relaxed) ? 2U : 0U);
}

inline constexpr const char* no_gpu_back_end =
    "CUDA is not built in: link gradwell::cuda, or a .cu file that includes <gradwell/cuda.cuh>";

// A linker pulls from a static library only the objects that something refers to, and nothing refers to the CUDA back
// end by name. GNU ld searches libraries for a definition of a common symbol, but does not fail without one. So this
// links the back end if it is available.
#if defined(__ELF__) && !defined(__CUDACC__)
asm(".comm gradwell_cuda_marker, 1, 1");
#endif

}  // namespace detail

/// A kind of hardware, with a back end of its own.
enum class DeviceType : std::uint8_t {
  cpu,   ///< the host's processor
  cuda,  ///< an NVIDIA GPU
};

/// The CPU, which is the default, or one GPU. A `Device` always names hardware that exists.
class Device {
 public:
  constexpr Device() = default;

  /// The CPU.
  static constexpr Device cpu() { return {}; }

  /// The GPU with that index.
  /// @throws Error if the CUDA back end is not linked in, or if there is no such GPU.
  static Device cuda(int index = 0) {
    if (detail::gpu_provider == nullptr) detail::fail({"Device::cuda: there is no GPU: ", detail::no_gpu_back_end});
    const int count = detail::gpu_provider->device_count();
    if (count == 0) detail::fail({"Device::cuda: there is no GPU: ", detail::gpu_provider->why_no_device()});
    if (index < 0 || index >= count) {
      detail::fail({"Device::cuda: there is no GPU ", index, ": expected 0 to ", count - 1});
    }
    Device device;
    device.type_ = DeviceType::cuda;
    device.index_ = index;
    return device;
  }

  /// The first GPU if there is one, and the CPU otherwise.
  static Device best() {
    return detail::gpu_provider != nullptr && detail::gpu_provider->device_count() > 0 ? cuda() : cpu();
  }

  /// The device that `text` names: "cpu", "cuda", "cuda:N" or "best".
  /// @throws Error for any other text, or if there is no such GPU.
  static Device parse(std::string_view text) {
    if (text == "cpu") return cpu();
    if (text == "cuda") return cuda();
    if (text == "best") return best();
    if (constexpr std::string_view prefix = "cuda:"; text.starts_with(prefix)) {
      int index = 0;
      const char* end = text.data() + text.size();
      const auto parsed = std::from_chars(text.data() + prefix.size(), end, index);
      if (parsed.ec == std::errc{} && parsed.ptr == end) return cuda(index);
    }
    detail::fail({"Device::parse: \"", text, "\" is not a device: expected cpu, cuda, cuda:N or best"});
  }

  /// The kind of hardware.
  [[nodiscard]] constexpr DeviceType type() const { return type_; }
  /// Whether it is the CPU.
  [[nodiscard]] constexpr bool is_cpu() const { return type_ == DeviceType::cpu; }
  /// Whether it is an NVIDIA GPU.
  [[nodiscard]] constexpr bool is_cuda() const { return type_ == DeviceType::cuda; }
  /// Its number among the devices of its type, from 0.
  [[nodiscard]] constexpr int index() const { return index_; }

  constexpr bool operator==(const Device&) const = default;

  /// "cpu" or "cuda:N"
  friend std::string to_string(Device device) {
    return device.is_cpu() ? "cpu" : detail::join({"cuda:", device.index_});
  }
  /// Prints what `to_string` gives.
  friend std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

 private:
  DeviceType type_ = DeviceType::cpu;
  int index_ = 0;
};

}  // namespace gradwell
