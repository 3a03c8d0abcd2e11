// Public functions to inspect and control the caching allocators.
#pragma once

#include "gradwell/runtime/launch.hpp"

namespace gradwell {

/// The current and peak memory use of the device's caching allocator.
inline MemoryStats memory_stats(Device device = Device::cpu()) { return detail::backend_of(device).pool().stats(); }

/// Resets the peaks in `memory_stats(device)` to the current values.
inline void reset_peak_memory_stats(Device device = Device::cpu()) { detail::backend_of(device).pool().reset_peaks(); }

/// Returns the device's cached memory to the system, except for segments that a live tensor still uses part of.
inline void empty_cache(Device device = Device::cpu()) {
  detail::backend_of(device).pool().empty_cache();
  if (device.is_cpu()) detail::empty_object_cache();
}

}  // namespace gradwell
