// Loads what the NVRTC stand-in made, by building its source with the host's compiler, and launches its kernel.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "emulator/elements.hpp"
#include "emulator/launch.hpp"
#include "emulator/runtime_status.hpp"

using namespace emulator;

// For generated_prelude.inl.
extern "C" unsigned short round_to_float16(float x) { return __half_raw(__float2half_rn(x)).x; }
extern "C" float widen_float16(unsigned short bits) { return __half2float(__half_raw{bits}); }

struct CUkern_st {
  void (*run_thread)(const unsigned long* words) = nullptr;
  std::vector<unsigned long> parameter_sizes;
};

struct CUlib_st {
  std::string source;
  CUkern_st kernel = {};
};

namespace {

/// A misaligned load or store traps, as it would on a GPU.
void* build_and_open(const std::string& source) {
  std::string folder = std::filesystem::temp_directory_path() / "gradwell-kernel-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) stop("cannot make a folder for a generated kernel");
  const std::string file = folder + "/kernel.cpp";
  const std::string library = folder + "/kernel.so";
  std::ofstream(file) << source;
  const std::array<const char*, 17> command{GRADWELL_HOST_COMPILER,
                                            "-std=c++17",
                                            "-w",
                                            "-shared",
                                            "-fPIC",
                                            "-nostdlib",
                                            "-fno-exceptions",
                                            "-fsanitize=alignment",
                                            "-fsanitize-undefined-trap-on-error",
                                            "-include",
                                            GRADWELL_GENERATED_PRELUDE,
                                            file.c_str(),
                                            "-lm",
                                            "-o",
                                            library.c_str()};
  pid_t compiler = 0;
  int status = -1;
  if (posix_spawn(&compiler, command[0], nullptr, nullptr, const_cast<char**>(command.data()), environ) == 0)
    waitpid(compiler, &status, 0);
  void* const handle = status == 0 ? dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  std::filesystem::remove_all(folder);
  if (handle == nullptr) stop(status == 0 ? dlerror() : "the host's compiler refused a generated kernel");
  return handle;
}

}  // namespace

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*jit_options*/,
                                void** /*jit_values*/, unsigned jit_count, cudaLibraryOption* /*options*/,
                                void** /*values*/, unsigned count) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(nullptr);
  if (jit_count != 0 || count != 0) stop("a library's options are not modelled");
  const std::string source = static_cast<const char*>(code);
  const char* const binary = static_cast<const char*>(code) + source.size() + 1;
  const bool is_cubin = std::strncmp(binary, "\177ELF", 4) == 0;
  if (!is_cubin && std::strstr(binary, ".entry") == nullptr) return refuse(cudaErrorInvalidKernelImage);
  *library = new CUlib_st{source};
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  const std::unique_ptr<CUlib_st> owner(library);
  RUNTIME_CALL();
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  RUNTIME_CALL();
  void* const handle = build_and_open(library->source + "EXPORT_KERNEL(" + name + ")\n");
  if (dlsym(handle, name) == nullptr) return refuse(cudaErrorSymbolNotFound);  // it is not extern "C"
  CUkern_st& found = library->kernel;
  found.run_thread = reinterpret_cast<decltype(found.run_thread)>(dlsym(handle, "run_thread"));
  found.parameter_sizes.resize(4096);
  found.parameter_sizes.resize(
      reinterpret_cast<int (*)(unsigned long*)>(dlsym(handle, "parameter_sizes"))(found.parameter_sizes.data()));
  *kernel = &found;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 blocks, dim3 threads, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  const auto& found = *static_cast<const CUkern_st*>(function);
  std::vector<unsigned long> words(found.parameter_sizes.size());
  for (std::size_t i = 0; i < words.size(); ++i) std::memcpy(&words[i], arguments[i], found.parameter_sizes[i]);
  Kernel kernel{reinterpret_cast<const void*>(found.run_thread),
                [run = found.run_thread, words] { run(words.data()); }};
  kernel.note_bytes(words.data(), words.size() * sizeof(words[0]), true);
  return launch({blocks, threads, shared_bytes, stream, nullptr, 0}, std::move(kernel));
}
