// What the real cuDNN loads as the CUDA driver while it plans. Without one it hides every engine that it compiles at
// run time, which includes all fused attention. The compiled kernels are accepted, and never run. cuDNN looks the
// functions up by name, so each declares only the leading parameters that it uses.

namespace {

constexpr int success = 0;

int create(void** handle) {
  static int never_read = 0;
  *handle = &never_read;
  return success;
}

int give(int* place, int value) {
  *place = value;
  return success;
}

}  // namespace

#define CREATES(function) \
  int function(void** handle) { return create(handle); }
#define GIVES(function, value) \
  int function(int* place) { return give(place, value); }
#define SUCCEEDS(function) \
  int function() { return success; }

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names
extern "C" {
CREATES(cuCtxGetCurrent)
CREATES(cuKernelGetFunction)
CREATES(cuLibraryGetKernel)
CREATES(cuLibraryLoadData)
CREATES(cuLibraryLoadFromFile)
CREATES(cuModuleGetFunction)
CREATES(cuModuleLoadData)
GIVES(cuDeviceGet, 0)
GIVES(cuDeviceGetCount, 1)
GIVES(cuDriverGetVersion, 13000)
GIVES(cuKernelGetAttribute, 0)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, 1)
GIVES(cuOccupancyMaxPotentialClusterSize, 8)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuCtxPopCurrent)
SUCCEEDS(cuCtxPushCurrent)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuGetErrorName)
SUCCEEDS(cuGetErrorString)
SUCCEEDS(cuKernelSetAttribute)
SUCCEEDS(cuLaunchCooperativeKernel)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuLaunchKernelEx)
SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuLinkAddData)
SUCCEEDS(cuLinkComplete)
SUCCEEDS(cuLinkCreate)
SUCCEEDS(cuLinkDestroy)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamGetCtx)
}
// NOLINTEND(readability-identifier-naming)
