// The stand-in for cuBLAS.
#include <cstdint>

#include "emulator/calls.hpp"
#include "emulator/gemm.hpp"
#include "emulator/memory.hpp"

using namespace emulator;

#define CUBLAS_CALL() EMULATED_CALL(CUBLAS_STATUS_INTERNAL_ERROR)

struct cublasContext {
  Queue queue;
  void* own_memory;
};

const Queue& emulator::queue_of(cublasHandle_t handle) { return handle->queue; }

const char* cublasGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_INVALID_VALUE) return "CUBLAS_STATUS_INVALID_VALUE";
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "CUBLAS_STATUS_NOT_SUPPORTED";
  return status == CUBLAS_STATUS_ALLOC_FAILED ? "CUBLAS_STATUS_ALLOC_FAILED" : "CUBLAS_STATUS_INTERNAL_ERROR";
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "the emulator refused it"; }

/// As the real one, it takes some device memory.
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  CUBLAS_CALL();
  void* own_memory = allocate_device(current_device(), std::size_t{8} << 20);
  if (own_memory == nullptr) return CUBLAS_STATUS_ALLOC_FAILED;
  ++counters().handles;
  *handle = new cublasContext{{current_device()}, own_memory};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  CUBLAS_CALL();
  free_device(handle->own_memory);
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

/// It drops the workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  CUBLAS_CALL();
  handle->queue = {handle->queue.device, stream, nullptr, 0, handle->queue.keeps_wide_sums};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  CUBLAS_CALL();
  if (mode != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) stop("this math mode is not modelled");
  handle->queue.keeps_wide_sums = true;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  CUBLAS_CALL();
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  handle->queue.workspace = workspace;
  handle->queue.workspace_bytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                                             std::int64_t m, std::int64_t n, std::int64_t k, const void* alpha,
                                             const void* a, cudaDataType a_type, std::int64_t lda, long long a_stride,
                                             const void* b, cudaDataType b_type, std::int64_t ldb, long long b_stride,
                                             const void* beta, void* c, cudaDataType c_type, std::int64_t ldc,
                                             long long c_stride, std::int64_t batches, cublasComputeType_t compute_type,
                                             cublasGemmAlgo_t algorithm) {
  CUBLAS_CALL();
  if (algorithm != CUBLAS_GEMM_DEFAULT) stop("only the default algorithm is modelled");
  ++counters().gemms;
  const bool plain_a = on_a == CUBLAS_OP_N;
  const bool plain_b = on_b == CUBLAS_OP_N;
  return queue_product(handle->queue, {on_a,
                                       on_b,
                                       {a, a_type, plain_a ? m : k, plain_a ? k : m, lda, a_stride},
                                       {b, b_type, plain_b ? k : n, plain_b ? n : k, ldb, b_stride},
                                       {c, c_type, m, n, ldc, c_stride},
                                       compute_type,
                                       alpha,
                                       beta,
                                       batches});
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, std::int64_t m,
                               std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType a_type,
                               std::int64_t lda, const void* b, cudaDataType b_type, std::int64_t ldb, const void* beta,
                               void* c, cudaDataType c_type, std::int64_t ldc, cublasComputeType_t compute_type,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, on_a, on_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                                       c, c_type, ldc, 0, 1, compute_type, algorithm);
}
