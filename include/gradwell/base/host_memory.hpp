// Host memory, straight from the system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <new>
#include <string_view>

#include "gradwell/base/compiled_mode.hpp"
#include "gradwell/base/error.hpp"

#if GRADWELL_POSIX
#include <sys/mman.h>
#endif

namespace gradwell::detail {

inline constexpr std::size_t huge_page = std::size_t{2} << 20;
inline constexpr std::align_val_t cache_line{64};

/// False if GRADWELL_NO_CACHE=1. Every allocation then goes straight to the system, so that memory checkers can detect
/// overruns and use after free.
inline bool caching_enabled() {
  static const bool enabled = [] {
    const char* value = std::getenv("GRADWELL_NO_CACHE");
    return value == nullptr || std::string_view(value).empty() || std::string_view(value) == "0";
  }();
  return enabled;
}

inline bool is_mapped([[maybe_unused]] std::size_t bytes) {
#if defined(__wasm__)
  return false;  // its munmap cannot free a part of a mapping
#else
  return caching_enabled() && bytes % huge_page == 0;
#endif
}

/// The size of `count` items in bytes. Throws if it is too large for a 32-bit target such as WebAssembly, where a plain
/// cast would wrap around to a small size.
inline std::size_t bytes_of(std::int64_t count, std::int64_t item_bytes) {
  if constexpr (sizeof(std::size_t) < sizeof(std::int64_t)) {
    if (count > std::numeric_limits<std::ptrdiff_t>::max() / item_bytes) {
      throw OutOfMemoryError(join({"out of memory on cpu: requested ", count * item_bytes,
                                   " bytes, but a block in a 32-bit program must be under 2 GiB"}));
    }
  }
  return static_cast<std::size_t>(count * item_bytes);
}

/// Returns null if memory has run out. A multiple of the huge page size is requested as huge pages, which avoids most
/// TLB misses in large kernels.
[[gnu::cold]] GRADWELL_FUNCTION void* allocate_host(std::size_t bytes) {
#if GRADWELL_POSIX
  if (is_mapped(bytes)) {
    // Map extra and trim, since huge pages need aligned addresses.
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

[[gnu::cold]] GRADWELL_FUNCTION void free_host(void* address, [[maybe_unused]] std::size_t bytes) noexcept {
#if GRADWELL_POSIX
  if (address != nullptr && is_mapped(bytes)) {
    munmap(address, bytes);
    return;
  }
#endif
  ::operator delete(address, cache_line);
}

}  // namespace gradwell::detail
