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
  void note_argument(const T& argument) {
    note_bytes(&argument, sizeof(T), std::is_pointer_v<T>);  // NOLINT(bugprone-sizeof-expression)
  }
  void note_bytes(const void* argument, std::size_t bytes, bool is_pointer);
};

cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel);

}  // namespace emulator
