// Asking about devices, and waiting for them.
#pragma once

#include <string>

#include "gradwell/backends/cpu/instruction_sets.hpp"
#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/runtime/deferral.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell {

namespace cuda {

/// The number of usable GPUs. It is 0 if the CUDA back end is not linked in.
inline int device_count() { return detail::gpu_provider != nullptr ? detail::gpu_provider->device_count() : 0; }
/// Whether there is a usable GPU.
inline bool is_available() { return device_count() > 0; }

/// Lets float32 matmuls and convolutions on a GPU use TF32 tensor cores, which round their inputs to 10 bits of
/// mantissa. It is off by default, and applies to all threads.
inline void set_allow_tf32(bool allow) {
  detail::run_deferred();
  detail::tf32_allowed = allow;
}
/// Whether TF32 is allowed: see `set_allow_tf32`.
inline bool allow_tf32() { return detail::tf32_allowed; }

/// With false, convolutions and attention take cuDNN's fastest engines, even those that add in a changing order, so
/// that the last bits differ from run to run. It is true by default, and applies to all threads.
inline void set_deterministic(bool deterministic) {
  detail::run_deferred();
  detail::gpu_must_repeat = deterministic;
}
/// Whether a GPU's results repeat exactly: see `set_deterministic`.
inline bool is_deterministic() { return detail::gpu_must_repeat; }

}  // namespace cuda

/// Waits for the device's queued work.
/// @throws Error if any of that work failed.
inline void synchronize(Device device) {
  detail::run_deferred();
  detail::backend_of(device).synchronize();
}

/// Waits for the queued work of every device in use.
/// @throws Error if any of that work failed.
inline void synchronize() {
  detail::run_deferred();
  if (detail::gpu_provider != nullptr) detail::gpu_provider->synchronize();
}

/// A few lines of text: the CPU's instruction set and thread count, and each GPU or the reason that there is none.
inline std::string device_report() {
  using namespace detail;
  const int threads = get_num_threads();
  std::string report = join({"cpu: ", cpu_isa(), ", ", threads, threads == 1 ? " thread\n" : " threads\n"});
  if (gpu_provider == nullptr) return join({report, "no GPU: ", no_gpu_back_end, "\n"});
  if (!gradwell::cuda::is_available()) report += join({"no GPU: ", gpu_provider->why_no_device(), "\n"});
  return report + gpu_provider->describe();
}

}  // namespace gradwell
