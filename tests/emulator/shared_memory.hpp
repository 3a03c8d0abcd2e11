// `__shared__` variables are `thread_local` here, so they lie in the thread-local segment of the kernel's library.
#pragma once

#include <link.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace emulator {

/// Borrows that segment for a launch. The main program's is left alone, since a sanitizer keeps its own state there.
class SharedMemory {
 public:
  explicit SharedMemory(const void* code) : code_(reinterpret_cast<std::uintptr_t>(code)) {
    dl_iterate_phdr(&look_in, this);
    saved_.assign(segment_.begin(), segment_.end());
  }
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory() { std::copy(saved_.begin(), saved_.end(), segment_.begin()); }

  /// A block finds NaNs, not what the last one left.
  void poison() const { std::fill(segment_.begin(), segment_.end(), std::byte{0xFF}); }

 private:
  static int look_in(dl_phdr_info* library, std::size_t /*size*/, void* self_pointer) {
    auto& self = *static_cast<SharedMemory*>(self_pointer);
    bool has_code = false;
    std::size_t bytes = 0;
    for (const auto& part : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      has_code |= part.p_type == PT_LOAD && self.code_ - (library->dlpi_addr + part.p_vaddr) < part.p_memsz;
      if (part.p_type == PT_TLS) bytes = part.p_memsz;
    }
    if (has_code && *library->dlpi_name != '\0' && library->dlpi_tls_data != nullptr) {
      self.segment_ = {static_cast<std::byte*>(library->dlpi_tls_data), bytes};
    }
    return has_code ? 1 : 0;
  }

  std::uintptr_t code_;
  std::span<std::byte> segment_;
  std::vector<std::byte> saved_;
};

}  // namespace emulator
