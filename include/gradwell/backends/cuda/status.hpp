// Turns the statuses of CUDA and its libraries into exceptions.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cudnn.h>

#include <string>

#include "gradwell/base/error.hpp"

namespace gradwell::detail::cuda {

[[noreturn, gnu::cold]] inline void fail_call(const char* call, const char* name, const std::string& meaning,
                                              bool is_memory) {
  const std::string message = join({call, " failed: ", meaning, " (", name, ")"});
  if (is_memory) throw OutOfMemoryError(message);
  throw Error(message);
}

/// Clears an error that was handled or must be ignored, so that the user's own `cudaGetLastError` does not see it.
inline void clear_error(cudaError_t status) noexcept {
  if (status != cudaSuccess) (void)cudaGetLastError();
}

inline const char* advice_for(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return "; build for this GPU, with CMAKE_CUDA_ARCHITECTURES or nvcc's -arch";
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorInvalidResourceHandle:
    case cudaErrorCudartUnloading:
      return "; note that a GPU cannot compute before main starts or after it returns";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorAssert:
    case cudaErrorLaunchFailure:
      return "; an earlier kernel caused this, and CUDA cannot be used again in this process";
    default:
      return "";
  }
}

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  clear_error(status);
  fail_call(call, cudaGetErrorName(status), join({cudaGetErrorString(status), advice_for(status)}),
            status == cudaErrorMemoryAllocation);
}

inline void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail_call(call, cublasGetStatusName(status), cublasGetStatusString(status), status == CUBLAS_STATUS_ALLOC_FAILED);
}

inline void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail_call(call, cudnnGetErrorString(status), "cuDNN reports an error",
            status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
}

/// Calls `allocate(void**)`. Returns null if memory has run out, and throws on any other error.
template <class Allocate>
void* allocate_or_null(const char* call, const Allocate& allocate) {
  void* address = nullptr;
  const cudaError_t status = allocate(&address);
  if (status != cudaErrorMemoryAllocation) check(status, call);
  clear_error(status);
  return status == cudaSuccess ? address : nullptr;
}

/// Makes the device current and leaves it so. Restoring the previous device would create a context, of hundreds of
/// megabytes, on a GPU that the program may never have meant to use.
inline void use_device(int index) { check(cudaSetDevice(index), "cudaSetDevice"); }

}  // namespace gradwell::detail::cuda
