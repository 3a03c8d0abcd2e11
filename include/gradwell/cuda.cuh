// The CUDA back end. Include this in one .cu file of a program, or link gradwell::cuda.
#pragma once

#include "gradwell/backends/cuda/extension.cuh"
#include "gradwell/backends/cuda/provider.cuh"
#include "gradwell/ops/cuda_launchers.cuh"

/// Registers the CUDA back end, without calling CUDA. It runs before the program's own static constructors. In a static
/// library, `-Wl,-u,gradwell_cuda_back_end` keeps the linker from dropping it.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" GRADWELL_SHARED __attribute__((constructor(101))) void gradwell_cuda_back_end() {
  using namespace gradwell::detail;
  const cuda::LauncherFinder find_any = [](const OpDef& op) {
    const cuda::Launcher built_in = cuda::find_launcher(op);
    return built_in != nullptr ? built_in : cuda::find_extension_launcher(op);
  };
  // Never destroyed: CUDA must not be called at exit.
  if (gpu_provider == nullptr) gpu_provider = new cuda::Provider(find_any);
}

// Defines the common symbol that runtime/device.hpp declares, so that GNU ld takes this file from a static library.
#if defined(__CUDACC__)
extern "C" {
GRADWELL_SHARED char gradwell_cuda_marker = 1;
}
#endif
