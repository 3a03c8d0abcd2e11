// The CUDA back end. Include this in one .cu file of a program, or link gradwell::cuda.
#pragma once

#include "gradwell/backends/cuda/provider.cuh"
#include "gradwell/ops/cuda_launchers.cuh"

/// Makes the GPUs known to the library, and calls nothing of CUDA's. It runs before the program's own static objects
/// are made. Naming it to the linker (`-Wl,-u,gradwell_cuda_back_end`) keeps it when it lies in a static library.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" GRADWELL_SHARED __attribute__((constructor(101))) void gradwell_cuda_back_end() {
  using namespace gradwell::detail;
  // Never destroyed: CUDA must not be called at exit.
  if (gpu_provider == nullptr) gpu_provider = new cuda::Provider(&cuda::find_launcher);
}

// Answers the common symbol in runtime/device.hpp.
#if defined(__CUDACC__)
extern "C" {
GRADWELL_SHARED char gradwell_cuda_marker = 1;
}
#endif
