// The stand-in for cuSOLVER's dense Cholesky and LU.
#include <cusolverDn.h>

#include <algorithm>
#include <cstddef>
#include <limits>

#include "emulator/solvers.hpp"

using namespace emulator;

#define CUSOLVER_CALL() EMULATED_CALL(CUSOLVER_STATUS_INTERNAL_ERROR)

struct cusolverDnContext {
  Queue queue;
  void* own_memory;
};

namespace {

/// Any size would do that grows with the matrix.
int workspace_for(int n) { return 3 * n + 40; }

template <class T>
void spoil_workspace(int device, T* work, int n) {
  std::fill_n(opened(device, work, workspace_for(n)), workspace_for(n), std::numeric_limits<T>::quiet_NaN());
}

cusolverStatus_t answer_query(int n, int lda, int* size) {
  if (n < 0 || lda < n) return CUSOLVER_STATUS_INVALID_VALUE;
  *size = workspace_for(n);
  return CUSOLVER_STATUS_SUCCESS;
}

void require_lower(cublasFillMode_t fill) {
  if (fill != CUBLAS_FILL_MODE_LOWER) stop("only potrf of the lower triangle is modelled");
}

template <class T>
cusolverStatus_t queue_potrf(const Queue& queue, cublasFillMode_t fill, int n, T* a, int lda, T* work, int size,
                             int* info) {
  require_lower(fill);
  if (n < 0 || lda < n || size < workspace_for(n)) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_solver(queue, n, 1, [=, device = queue.device] {
    spoil_workspace(device, work, n);
    *opened(device, info, 1) = potrf<T>({device, a, n, n, lda});
  });
  return CUSOLVER_STATUS_SUCCESS;
}

template <class T>
cusolverStatus_t queue_potrf_batched(const Queue& queue, cublasFillMode_t fill, int n, T** a, int lda, int* info,
                                     int batches) {
  require_lower(fill);
  if (n < 0 || lda < n || batches < 1) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_solver(queue, n, batches, [=, device = queue.device] {
    for (int i = 0; i < batches; ++i)
      *opened(device, info + i, 1) = potrf<T>({device, *opened(device, a + i, 1), n, n, lda});
  });
  return CUSOLVER_STATUS_SUCCESS;
}

template <class T>
cusolverStatus_t queue_getrf(const Queue& queue, int m, int n, T* a, int lda, T* work, int* pivots, int* info) {
  if (m != n) stop("only getrf of a square matrix is modelled");
  if (n < 0 || lda < n) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_solver(queue, n, 1, [=, device = queue.device] {
    spoil_workspace(device, work, n);
    *opened(device, info, 1) = getrf<T>({device, a, n, n, lda}, opened(device, pivots, n));
  });
  return CUSOLVER_STATUS_SUCCESS;
}

template <class T>
cusolverStatus_t queue_getrs(const Queue& queue, cublasOperation_t on_a, int n, int sides, const T* a, int lda,
                             const int* pivots, T* b, int ldb, int* info) {
  if (n < 0 || sides < 0 || lda < n || ldb < n) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_solver(queue, n, sides, [=, device = queue.device] {
    getrs<T>(on_a, {device, a, n, n, lda}, opened(device, pivots, n), {device, b, n, sides, ldb});
    *opened(device, info, 1) = 0;
  });
  return CUSOLVER_STATUS_SUCCESS;
}

}  // namespace

/// As the real one, it takes some device memory.
cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  CUSOLVER_CALL();
  if (spoils_capture()) return CUSOLVER_STATUS_INTERNAL_ERROR;
  void* own_memory = allocate_device(current_device(), std::size_t{2} << 20);
  if (own_memory == nullptr) return CUSOLVER_STATUS_ALLOC_FAILED;
  ++counters().handles;
  *handle = new cusolverDnContext{{current_device()}, own_memory};
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  CUSOLVER_CALL();
  free_device(handle->own_memory);
  delete handle;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  CUSOLVER_CALL();
  handle->queue.stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define DEFINE_CALLS(T, letter)                                                                                      \
  cusolverStatus_t cusolverDn##letter##potrf_bufferSize(cusolverDnHandle_t, cublasFillMode_t, int n, T*, int lda,    \
                                                        int* size) {                                                 \
    CUSOLVER_CALL();                                                                                                 \
    return answer_query(n, lda, size);                                                                               \
  }                                                                                                                  \
  cusolverStatus_t cusolverDn##letter##getrf_bufferSize(cusolverDnHandle_t, int m, int, T*, int lda, int* size) {    \
    CUSOLVER_CALL();                                                                                                 \
    return answer_query(m, lda, size);                                                                               \
  }                                                                                                                  \
  cusolverStatus_t cusolverDn##letter##potrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, T* a, int lda, \
                                             T* work, int size, int* info) {                                         \
    CUSOLVER_CALL();                                                                                                 \
    return queue_potrf(handle->queue, fill, n, a, lda, work, size, info);                                            \
  }                                                                                                                  \
  cusolverStatus_t cusolverDn##letter##potrfBatched(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, T* a[], \
                                                    int lda, int* info, int batches) {                               \
    CUSOLVER_CALL();                                                                                                 \
    return queue_potrf_batched(handle->queue, fill, n, a, lda, info, batches);                                       \
  }                                                                                                                  \
  cusolverStatus_t cusolverDn##letter##getrf(cusolverDnHandle_t handle, int m, int n, T* a, int lda, T* work,        \
                                             int* pivots, int* info) {                                               \
    CUSOLVER_CALL();                                                                                                 \
    return queue_getrf(handle->queue, m, n, a, lda, work, pivots, info);                                             \
  }                                                                                                                  \
  cusolverStatus_t cusolverDn##letter##getrs(cusolverDnHandle_t handle, cublasOperation_t on_a, int n, int sides,    \
                                             const T* a, int lda, const int* pivots, T* b, int ldb, int* info) {     \
    CUSOLVER_CALL();                                                                                                 \
    return queue_getrs(handle->queue, on_a, n, sides, a, lda, pivots, b, ldb, info);                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_CALLS(float, S)
DEFINE_CALLS(double, D)
#undef DEFINE_CALLS
