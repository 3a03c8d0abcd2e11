// The stand-in for NVRTC. The real one compiles each program. Its output is then put behind the source, from which
// cudaLibraryLoadData builds code that can run here.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "emulator/calls.hpp"

using namespace emulator;

namespace {

void* real_nvrtc_symbol(const char* name) {
  static void* const library = dlopen(GRADWELL_NVRTC_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  void* const symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) stop(std::string("the real NVRTC cannot be loaded: ") + dlerror());
  return symbol;
}

auto& sources = *new std::map<nvrtcProgram, std::string>;

using SizeOfOutput = nvrtcResult (*)(nvrtcProgram, std::size_t*);
using GetOutput = nvrtcResult (*)(nvrtcProgram, char*);

nvrtcResult size_with_source(SizeOfOutput real, nvrtcProgram program, std::size_t* size) {
  const nvrtcResult status = real(program, size);
  if (status == NVRTC_SUCCESS && *size == 0) stop("NVRTC made no output of that kind");
  *size += sources.at(program).size() + 1;
  return status;
}

nvrtcResult get_with_source(GetOutput real, nvrtcProgram program, char* output) {
  const std::string& source = sources.at(program);
  return real(program, std::copy_n(source.c_str(), source.size() + 1, output));
}

}  // namespace

#define NVRTC_CALL() EMULATED_CALL(NVRTC_ERROR_INTERNAL_ERROR)
#define REAL_NVRTC(name) reinterpret_cast<decltype(&name)>(real_nvrtc_symbol(#name))

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL_NVRTC(nvrtcGetErrorString)(result); }

/// No real version has this number, so no real program takes the stand-in's output from a cache.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  NVRTC_CALL();
  const nvrtcResult status = REAL_NVRTC(nvrtcVersion)(major, minor);
  *minor += 1000;
  return status;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  NVRTC_CALL();
  return REAL_NVRTC(nvrtcGetNumSupportedArchs)(count);
}

nvrtcResult nvrtcGetSupportedArchs(int* known) {
  NVRTC_CALL();
  return REAL_NVRTC(nvrtcGetSupportedArchs)(known);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  NVRTC_CALL();
  const nvrtcResult status = REAL_NVRTC(nvrtcCreateProgram)(program, source, name, count, headers, names);
  if (status == NVRTC_SUCCESS) sources[*program] = source;
  return status;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  const Call call(__func__);
  sources.erase(*program);
  return REAL_NVRTC(nvrtcDestroyProgram)(program);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  NVRTC_CALL();
  ++counters().programs_compiled;
  const LeaksIgnored in_the_real_library;
  std::vector all(options, options + count);
#if CUDART_VERSION >= 13000
  all.push_back("--Ofast-compile=max");  // its output never runs, so optimizing it would only slow the tests
#endif
  return REAL_NVRTC(nvrtcCompileProgram)(program, static_cast<int>(all.size()), all.data());
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  NVRTC_CALL();
  return REAL_NVRTC(nvrtcGetProgramLogSize)(program, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  NVRTC_CALL();
  return REAL_NVRTC(nvrtcGetProgramLog)(program, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  NVRTC_CALL();
  return size_with_source(REAL_NVRTC(nvrtcGetCUBINSize), program, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  NVRTC_CALL();
  return get_with_source(REAL_NVRTC(nvrtcGetCUBIN), program, cubin);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, std::size_t* size) {
  NVRTC_CALL();
  return size_with_source(REAL_NVRTC(nvrtcGetPTXSize), program, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
  NVRTC_CALL();
  return get_with_source(REAL_NVRTC(nvrtcGetPTX), program, ptx);
}
