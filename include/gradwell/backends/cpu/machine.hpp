// What this process may use of the machine: its cores and their caches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "gradwell/base/error.hpp"

#if defined(__linux__)
#include <sched.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace gradwell::detail::cpu {

/// Empty if the file cannot be read.
[[gnu::cold]] inline std::string read_small_file(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "r");
  if (file == nullptr) return {};
  std::string text(4096, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  std::fclose(file);
  return text;
}

/// The CPU quota of the cgroup in `folder`, in cores, rounded up. 0 if it sets no limit.
[[gnu::cold]] inline long cpu_quota_of(const std::string& folder) {
  std::string limit = read_small_file(folder + "/cpu.max");
  if (limit.empty()) {
    limit = read_small_file(folder + "/cpu.cfs_quota_us") + read_small_file(folder + "/cpu.cfs_period_us");
  }
  char* rest = nullptr;
  const long quota = std::strtol(limit.c_str(), &rest, 10);
  const long period = std::strtol(rest, nullptr, 10);
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

/// The tightest quota on the groups listed in `membership` (as in /proc/self/cgroup) and their ancestors, or 0.
[[gnu::cold]] inline long cgroup_cpu_limit(const std::string& membership, const std::string& root) {
  long tightest = 0;
  for (std::size_t start = 0, end = 0; start < membership.size(); start = end + 1) {
    end = std::min(membership.find('\n', start), membership.size());
    const std::string line = membership.substr(start, end - start);  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = join({",", line.substr(first + 1, second - first - 1), ","});
    if (controllers != ",," && controllers.find(",cpu,") == std::string::npos) continue;
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      const long quota = cpu_quota_of(join({root, controllers == ",," ? "" : "/cpu", path}));
      if (quota > 0 && (tightest == 0 || quota < tightest)) tightest = quota;
      if (path.find('/') == std::string::npos) break;
    }
  }
  return tightest;
}

/// The CPU quota of this process's cgroups, in cores. 0 if there is no limit.
[[gnu::cold]] inline long cpu_quota() {
  return cgroup_cpu_limit(read_small_file("/proc/self/cgroup"), "/sys/fs/cgroup");
}

/// Counts physical cores, within the affinity mask and the quota. Hyper-threads share a core's vector units.
[[gnu::cold]] inline int usable_cores() {
  long cores = std::thread::hardware_concurrency();
#if defined(__linux__)
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    cpu_set_t first_siblings;
    CPU_ZERO(&first_siblings);
    for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      const auto siblings =
          read_small_file(join({"/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"}));
      CPU_SET(siblings.empty() ? cpu : std::strtoul(siblings.c_str(), nullptr, 10), &first_siblings);
    }
    cores = CPU_COUNT(&first_siblings);
  }
  if (const long quota = cpu_quota(); quota > 0) cores = std::min(cores, quota);
#elif defined(__APPLE__)
  // Count only performance cores, if there are two kinds: work is split evenly, so the slowest core sets the pace.
  for (const char* name : {"hw.physicalcpu", "hw.perflevel0.physicalcpu"}) {
    int count = 0;
    std::size_t size = sizeof(count);
    if (sysctlbyname(name, &count, &size, nullptr, 0) == 0 && count > 0) cores = count;
  }
#endif
  return static_cast<int>(std::max(cores, 1L));
}

inline constexpr std::int64_t level1_cache_bytes = 32 << 10;

inline std::int64_t level2_cache_bytes() {
  static const std::int64_t bytes = [] {
    std::int64_t reported = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return reported > 0 ? std::clamp<std::int64_t>(reported, 256 << 10, 2 << 20) : 512 << 10;
  }();
  return bytes;
}

}  // namespace gradwell::detail::cpu
