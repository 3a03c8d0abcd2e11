// Builds generated source with NVRTC, and keeps the kernels loaded.
#pragma once

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "gradwell/backends/cuda/kernel_cache.hpp"
#include "gradwell/backends/cuda/stream.hpp"

namespace gradwell::detail::cuda {

inline constexpr const char* generated_kernel_name = "gradwell_generated";

inline void check(nvrtcResult status, const char* call) {
  if (status != NVRTC_SUCCESS) fail_call(call, nvrtcGetErrorString(status), "NVRTC reports an error", false);
}

class GeneratedKernels {
 public:
  /// `capability` is 90 for compute capability 9.0.
  explicit GeneratedKernels(int capability) : capability_(capability) {}

  cudaKernel_t kernel_for(const std::string& source) {
    if (const auto known = kernels_.find(source); known != kernels_.end()) return known->second.kernel;
    const Target target = choose_target();
    // Disable FMA contraction, which could make a * b - a * b nonzero. Fused chains are memory-bound anyway.
    const std::array<const char*, 3> options{"--std=c++17", "--fmad=false", target.option.c_str()};
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor), "nvrtcVersion");
    const KernelCacheEntry entry(
        join({"NVRTC ", major, ".", minor, " ", options[0], " ", options[1], " ", options[2], "\n", source}));

    Loaded loaded{entry.read()};
    if (loaded.binary.empty()) {
      loaded.binary = compile(source, options, target.is_exact);
      entry.write(loaded.binary);
    }
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, loaded.binary.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "cudaLibraryLoadData");
    loaded.library.reset(library);
    check(cudaLibraryGetKernel(&loaded.kernel, library, generated_kernel_name), "cudaLibraryGetKernel");
    return kernels_.emplace(source, std::move(loaded)).first->second.kernel;
  }

 private:
  struct Loaded {
    std::string binary;  ///< kept, since CUDA may load it only at the first launch
    Owned<cudaLibrary_t, cudaLibraryUnload> library = {};
    cudaKernel_t kernel = nullptr;
  };

  struct Target {
    std::string option;
    bool is_exact;
  };

  /// A GPU that is newer than NVRTC gets PTX, which its driver compiles.
  [[nodiscard]] Target choose_target() const {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
    std::vector<int> known(static_cast<std::size_t>(count));
    check(nvrtcGetSupportedArchs(known.data()), "nvrtcGetSupportedArchs");
    int best = 0;
    for (const int each : known) best = each <= capability_ ? std::max(best, each) : best;
    if (best == 0)
      fail({"compile: this NVRTC has no target for compute capability ", capability_ / 10, ".", capability_ % 10});
    return {join({best == capability_ ? "--gpu-architecture=sm_" : "--gpu-architecture=compute_", best}),
            best == capability_};
  }

  static std::string compile(const std::string& source, const std::array<const char*, 3>& options, bool to_cubin) {
    struct Program {
      ~Program() {
        if (handle != nullptr) (void)nvrtcDestroyProgram(&handle);
      }
      nvrtcProgram handle = nullptr;
    } program;
    check(nvrtcCreateProgram(&program.handle, source.c_str(), "generated.cu", 0, nullptr, nullptr),
          "nvrtcCreateProgram");
    const auto fetch = [&](nvrtcResult (*size_of)(nvrtcProgram, std::size_t*),
                           nvrtcResult (*get)(nvrtcProgram, char*)) {
      std::size_t size = 0;
      check(size_of(program.handle, &size), "reading NVRTC's output");
      std::string bytes(size, '\0');
      check(get(program.handle, bytes.data()), "reading NVRTC's output");
      return bytes;
    };
    const nvrtcResult status = nvrtcCompileProgram(program.handle, static_cast<int>(options.size()), options.data());
    if (status != NVRTC_SUCCESS) {
      const std::string log = fetch(&nvrtcGetProgramLogSize, &nvrtcGetProgramLog);
      fail_call("nvrtcCompileProgram", nvrtcGetErrorString(status),
                log.substr(0, log.find('\0')) + (status == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE
                                                     ? "; put the toolkit's libraries on LD_LIBRARY_PATH"
                                                     : ""),
                false);
    }
    return to_cubin ? fetch(&nvrtcGetCUBINSize, &nvrtcGetCUBIN) : fetch(&nvrtcGetPTXSize, &nvrtcGetPTX);
  }

  int capability_;
  std::unordered_map<std::string, Loaded> kernels_;
};

}  // namespace gradwell::detail::cuda
