// The stand-in for cuBLAS's triangular solves and batched LU.
#include <cstddef>

#include "emulator/solvers.hpp"

using namespace emulator;

namespace {

template <class T>
cublasStatus_t check_trsm(cublasHandle_t handle, cublasSideMode_t side, int m, int n, const T* alpha, int lda,
                          int ldb) {
  if (m < 0 || n < 0 || lda < m || ldb < m) return CUBLAS_STATUS_INVALID_VALUE;
  if (is_device_address(alpha)) stop("alpha must be on the host");
  if (side != CUBLAS_SIDE_LEFT || *alpha != 1) stop("only trsm from the left, with alpha 1, is modelled");
  if (queue_of(handle).workspace == nullptr) stop("cuBLAS has no workspace, and would allocate its own");
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t queue_trsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill, cublasOperation_t on_a,
                          cublasDiagType_t diagonal, int m, int n, const T* alpha, const T* a, int lda, T* b, int ldb) {
  if (const cublasStatus_t status = check_trsm(handle, side, m, n, alpha, lda, ldb)) return status;
  const int device = queue_of(handle).device;
  queue_solver(queue_of(handle), m, n, [=] {
    trsm<T>(fill, on_a, diagonal, {device, a, m, m, lda}, {device, b, m, n, ldb});
  });
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t queue_trsm_batched(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                                  cublasOperation_t on_a, cublasDiagType_t diagonal, int m, int n, const T* alpha,
                                  const T* const* a, int lda, T* const* b, int ldb, int batches) {
  if (const cublasStatus_t status = check_trsm(handle, side, m, n, alpha, lda, ldb)) return status;
  const int device = queue_of(handle).device;
  queue_solver(queue_of(handle), m, batches, [=] {
    for (int i = 0; i < batches; ++i) {
      trsm<T>(fill, on_a, diagonal, {device, *opened(device, a + i, 1), m, m, lda},
              {device, *opened(device, b + i, 1), m, n, ldb});
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t queue_getrf_batched(cublasHandle_t handle, int n, T* const* a, int lda, int* pivots, int* info,
                                   int batches) {
  if (n < 0 || lda < n || batches < 0) return CUBLAS_STATUS_INVALID_VALUE;
  const int device = queue_of(handle).device;
  queue_solver(queue_of(handle), n, batches, [=] {
    for (std::ptrdiff_t i = 0; i < batches; ++i) {
      *opened(device, info + i, 1) =
          getrf<T>({device, *opened(device, a + i, 1), n, n, lda}, opened(device, pivots + i * n, n));
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t queue_getrs_batched(cublasHandle_t handle, cublasOperation_t on_a, int n, int sides, const T* const* a,
                                   int lda, const int* pivots, T* const* b, int ldb, int* info, int batches) {
  if (is_device_address(info)) stop("getrsBatched's info must be on the host");
  if (n < 0 || sides < 0 || lda < n || ldb < n || batches < 0) return CUBLAS_STATUS_INVALID_VALUE;
  *info = 0;
  const int device = queue_of(handle).device;
  queue_solver(queue_of(handle), n, batches, [=] {
    for (std::ptrdiff_t i = 0; i < batches; ++i) {
      getrs<T>(on_a, {device, *opened(device, a + i, 1), n, n, lda}, opened(device, pivots + i * n, n),
               {device, *opened(device, b + i, 1), n, sides, ldb});
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define DEFINE_CALLS(T, letter)                                                                                      \
  cublasStatus_t cublas##letter##trsm_v2(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,        \
                                         cublasOperation_t on_a, cublasDiagType_t diagonal, int m, int n,            \
                                         const T* alpha, const T* a, int lda, T* b, int ldb) {                       \
    EMULATED_CALL(CUBLAS_STATUS_INTERNAL_ERROR);                                                                     \
    return queue_trsm(handle, side, fill, on_a, diagonal, m, n, alpha, a, lda, b, ldb);                              \
  }                                                                                                                  \
  cublasStatus_t cublas##letter##trsmBatched(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,    \
                                             cublasOperation_t on_a, cublasDiagType_t diagonal, int m, int n,        \
                                             const T* alpha, const T* const a[], int lda, T* const b[], int ldb,     \
                                             int batches) {                                                          \
    EMULATED_CALL(CUBLAS_STATUS_INTERNAL_ERROR);                                                                     \
    return queue_trsm_batched(handle, side, fill, on_a, diagonal, m, n, alpha, a, lda, b, ldb, batches);             \
  }                                                                                                                  \
  cublasStatus_t cublas##letter##getrfBatched(cublasHandle_t handle, int n, T* const a[], int lda, int* pivots,      \
                                              int* info, int batches) {                                              \
    EMULATED_CALL(CUBLAS_STATUS_INTERNAL_ERROR);                                                                     \
    return queue_getrf_batched(handle, n, a, lda, pivots, info, batches);                                            \
  }                                                                                                                  \
  cublasStatus_t cublas##letter##getrsBatched(cublasHandle_t handle, cublasOperation_t on_a, int n, int sides,       \
                                              const T* const a[], int lda, const int* pivots, T* const b[], int ldb, \
                                              int* info, int batches) {                                              \
    EMULATED_CALL(CUBLAS_STATUS_INTERNAL_ERROR);                                                                     \
    return queue_getrs_batched(handle, on_a, n, sides, a, lda, pivots, b, ldb, info, batches);                       \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_CALLS(float, S)
DEFINE_CALLS(double, D)
#undef DEFINE_CALLS
