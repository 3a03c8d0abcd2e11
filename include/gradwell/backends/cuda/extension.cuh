// How a GPU extension registers its launchers with the back end. See runtime/gpu_extension.hpp.
#pragma once

#include "gradwell/backends/cuda/context.cuh"

namespace gradwell::detail::cuda {

struct ExtensionLauncher {
  const OpDef* op;
  Launcher start;
  const ExtensionLauncher* next = nullptr;
};

/// Written only by constructors that run as the program loads.
GRADWELL_SHARED inline constinit const ExtensionLauncher* extension_launchers = nullptr;

/// Null if no extension has the op.
inline Launcher find_extension_launcher(const OpDef& op) {
  for (const ExtensionLauncher* each = extension_launchers; each != nullptr; each = each->next) {
    if (each->op == &op) return each->start;
  }
  return nullptr;
}

/// `launcher` must live until the process ends. Shared libraries may each try to add the same one.
inline void add_extension_launcher(ExtensionLauncher& launcher) {
  if (find_extension_launcher(*launcher.op) == nullptr) launcher.next = std::exchange(extension_launchers, &launcher);
}

}  // namespace gradwell::detail::cuda

// Defines the common symbol of GRADWELL_WANT_GPU_EXTENSION.
#if defined(__CUDACC__)
#define GRADWELL_GPU_EXTENSION_MARKER(name)               \
  extern "C" {                                            \
  GRADWELL_SHARED char gradwell_cuda_##name##_marker = 1; \
  }
#else
#define GRADWELL_GPU_EXTENSION_MARKER(name)
#endif

/// Registers pairs of an OpDef's address and a launcher, before the program's own static constructors run.
#define GRADWELL_GPU_EXTENSION(name, ...)                                                    \
  extern "C" GRADWELL_SHARED __attribute__((constructor(101))) void gradwell_cuda_##name() { \
    using namespace gradwell::detail;                                                        \
    using namespace gradwell::detail::cuda;                                                  \
    static ExtensionLauncher launchers[] = {__VA_ARGS__};                                    \
    for (ExtensionLauncher & each : launchers) add_extension_launcher(each);                 \
  }                                                                                          \
  GRADWELL_GPU_EXTENSION_MARKER(name)
