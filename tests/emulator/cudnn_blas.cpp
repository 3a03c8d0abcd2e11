// What the real cuDNN loads as cuBLASLt while it plans. The real one does not start without a GPU, and cuDNN then hides
// every engine that uses it: Winograd's and Fourier's among them, which a GPU is offered first.
#include <cublasLt.h>

namespace {

template <class Handle>
cublasStatus_t create(Handle* handle) {
  static int never_read = 0;
  *handle = reinterpret_cast<Handle>(&never_read);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter)
std::size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return create(preference); }
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* desc, cublasComputeType_t, cudaDataType_t) {
  return create(desc);
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType, uint64_t, uint64_t, int64_t) {
  return create(layout);
}

#define SUCCEEDS(function, ...) \
  cublasStatus_t function(__VA_ARGS__) { return CUBLAS_STATUS_SUCCESS; }
SUCCEEDS(cublasLtDestroy, cublasLtHandle_t)
SUCCEEDS(cublasLtMatmulDescDestroy, cublasLtMatmulDesc_t)
SUCCEEDS(cublasLtMatrixLayoutDestroy, cublasLtMatrixLayout_t)
SUCCEEDS(cublasLtMatmulPreferenceDestroy, cublasLtMatmulPreference_t)
SUCCEEDS(cublasLtMatmulDescSetAttribute, cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t, const void*, size_t)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t, const void*, size_t)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t,
         const void*, size_t)

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  *results = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-named-parameter)
