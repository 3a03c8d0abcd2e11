// The stand-in for cuDNN's handle.
#include <cudnn.h>

#include "emulator/calls.hpp"
#include "emulator/streams.hpp"

using namespace emulator;

#define CUDNN_CALL() EMULATED_CALL(CUDNN_STATUS_INTERNAL_ERROR)

struct cudnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

std::size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "CUDNN_STATUS_INTERNAL_ERROR"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  CUDNN_CALL();
  ++counters().handles;
  *handle = new cudnnContext{current_device()};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  CUDNN_CALL();
  require_stream(stream);
  if (stream->device != handle->device) return CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  CUDNN_CALL();
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}
