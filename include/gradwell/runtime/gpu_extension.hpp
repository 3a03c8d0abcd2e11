// A GPU extension is a set of launchers that needs one more of NVIDIA's libraries, such as cuSOLVER. It is apart from
// the back end, so that only programs that include its ops' header link and load that library. This is the ops' side;
// backends/cuda/extension.cuh is the launchers'.
#pragma once

#include "gradwell/runtime/launch.hpp"

// Makes the linker take extension `name` from a static library. gradwell::cuda defines GRADWELL_LINKS_CUDA, and has a
// member for each extension. Without that macro, a common symbol does the same with GNU ld, and needs no definition.
#if defined(GRADWELL_LINKS_CUDA)
#define GRADWELL_WANT_GPU_EXTENSION(name)                 \
  extern "C" GRADWELL_SHARED void gradwell_cuda_##name(); \
  [[gnu::used]] static void (*const gradwell_wants_cuda_##name)() = &gradwell_cuda_##name
#elif defined(__ELF__) && !defined(__CUDACC__)
#define GRADWELL_WANT_GPU_EXTENSION(name) asm(".comm gradwell_cuda_" #name "_marker, 1, 1")
#else
#define GRADWELL_WANT_GPU_EXTENSION(name) static_assert(true)
#endif

namespace gradwell::detail {

struct GpuExtensionNames {
  const char* header;
  const char* library;
};

/// Throws if `operand` is on a GPU and the extension is absent, so that the op does not quietly run on the CPU.
inline void require_gpu_extension(const char* name, const OpDef& op, DType dtype, const View& operand,
                                  const GpuExtensionNames& extension) {
  const Backend& backend = operand.backend();
  if (backend.device().is_cpu() || backend.supports(op, dtype)) return;
  fail({name, ": on ", backend.device(), " it needs lib", extension.library,
        ", which is not built in: include <gradwell/", extension.header, "> in one .cu file and link -l",
        extension.library, ", or link gradwell::cuda where CMake finds that library"});
}

}  // namespace gradwell::detail
