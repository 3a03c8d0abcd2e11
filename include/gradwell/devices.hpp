// Asking about devices, and waiting for them.
#pragma once

#include <string>

#include "gradwell/backends/cpu/instruction_sets.hpp"
#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell {

namespace cuda {

inline int device_count() { return detail::gpu_provider != nullptr ? detail::gpu_provider->device_count() : 0; }
inline bool is_available() { return device_count() > 0; }

/// Lets float32 matrix products on a GPU round their inputs to 10 bits of mantissa, for tensor cores. Off at first.
inline void set_allow_tf32(bool allow) { detail::tf32_allowed = allow; }
inline bool allow_tf32() { return detail::tf32_allowed; }

}  // namespace cuda

/// Waits for the device's queued work, and throws any error that it met.
inline void synchronize(Device device) { detail::backend_of(device).synchronize(); }

/// The same, for every device in use.
inline void synchronize() {
  if (detail::gpu_provider != nullptr) detail::gpu_provider->synchronize();
}

/// A few lines on the CPU, and on each GPU or why there is none.
inline std::string device_report() {
  using namespace detail;
  const int threads = get_num_threads();
  std::string report = join({"cpu: ", cpu_isa(), ", ", threads, threads == 1 ? " thread\n" : " threads\n"});
  if (gpu_provider == nullptr) return join({report, "no GPU: ", no_gpu_back_end, "\n"});
  if (!gradwell::cuda::is_available()) report += join({"no GPU: ", gpu_provider->why_no_device(), "\n"});
  return report + gpu_provider->describe();
}

}  // namespace gradwell
