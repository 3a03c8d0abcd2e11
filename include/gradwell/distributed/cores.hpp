// Shares a machine's cores among its ranks.
#pragma once

#include <algorithm>
#include <bitset>
#include <span>

#include "gradwell/backends/cpu/machine.hpp"

namespace gradwell::detail::ranks {

using ProcessorSet = std::bitset<1024>;

inline ProcessorSet allowed_processors() {
  ProcessorSet allowed;
#if defined(__linux__)
  if (cpu_set_t set; sched_getaffinity(0, sizeof(set), &set) == 0) {
    for (std::size_t cpu = 0; cpu < allowed.size(); ++cpu) allowed[cpu] = CPU_ISSET(cpu, &set);
    return allowed;
  }
#endif
  return allowed.set();
}

/// The number of threads for local rank `own`, which may run on `cores` cores. They are divided among the ranks whose
/// affinity sets overlap its own. A CPU `quota` above 0 is divided among all local ranks. The shares are equal, since
/// every step waits for the slowest rank.
inline int share_of_cores(std::span<const ProcessorSet> sets, std::size_t own, int cores, long quota) {
  const auto sharers =
      std::count_if(sets.begin(), sets.end(), [&](const auto& set) { return (set & sets[own]).any(); });
  long share = cores / sharers;
  if (quota > 0) share = std::min<long>(share, quota / std::ssize(sets));
  return static_cast<int>(std::max(share, 1L));
}

}  // namespace gradwell::detail::ranks
