#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <type_traits>
#include <vector>

namespace emulator {

/// A kernel with its arguments.
struct Kernel {
  const void* code;
  std::function<void()> run_thread;
  std::size_t argument_bytes = 0;
  std::vector<const void*> addresses = {};  ///< the words among the arguments that point into device memory
  bool has_host_pointer = false;

  template <class T>
  void note_argument(T argument) {
    // Stale bytes in a struct's padding can look like a pointer, and only GCC can clear them.
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&argument);
    const bool has_no_stale_bytes = true;
#else
    const bool has_no_stale_bytes = std::is_pointer_v<T>;
#endif
    note_bytes(&argument, sizeof(T), has_no_stale_bytes);  // NOLINT(bugprone-sizeof-expression)
  }
  void note_bytes(const void* argument, std::size_t bytes, bool has_no_stale_bytes);
};

cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel);

}  // namespace emulator
