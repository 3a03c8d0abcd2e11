// The public face of the memory pools.
#pragma once

#include "gradwell/runtime/launch.hpp"

namespace gradwell {

inline MemoryStats memory_stats(Device device = Device::cpu()) { return detail::backend_of(device).pool().stats(); }

inline void reset_peak_memory_stats(Device device = Device::cpu()) { detail::backend_of(device).pool().reset_peaks(); }

/// Returns the memory that no tensor is using to the system.
inline void empty_cache(Device device = Device::cpu()) {
  detail::backend_of(device).pool().empty_cache();
  if (device.is_cpu()) detail::empty_object_cache();
}

}  // namespace gradwell
