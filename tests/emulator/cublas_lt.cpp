// The stand-in for cuBLASLt. Its heuristic picks a kernel that needs all the alignment and workspace it was promised.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "emulator/calls.hpp"
#include "emulator/gemm.hpp"

using namespace emulator;

#define LT_CALL() EMULATED_CALL(CUBLAS_STATUS_INTERNAL_ERROR)

struct cublasLtContext {
  int device;
};

namespace {

struct Operation {
  cublasComputeType_t compute_type;
  cudaDataType_t scale_type;
  cublasOperation_t on_a = CUBLAS_OP_N;
  cublasOperation_t on_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};  // of A, B, C and D
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

/// What a `cublasLtMatmulAlgo_t` holds here.
struct Algorithm {
  Preference needs;
  std::int64_t fingerprint;
  std::uintptr_t bias_alignment;  // that of the bias which the heuristic saw
  std::int32_t k_splits;
};

Algorithm algorithm_in(const cublasLtMatmulAlgo_t* algo) {
  Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), algo, sizeof(algorithm));
  return algorithm;
}

template <class Own, class Handle>
Own& behind(Handle handle) {
  return *reinterpret_cast<Own*>(handle);
}

template <class Own, class Handle>
cublasStatus_t create(Handle* handle, const Own& value) {
  *handle = reinterpret_cast<Handle>(new Own(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Own, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &behind<Own>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t set(T& field, const void* value, std::size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

Product product_of(cublasLtMatmulDesc_t desc, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                   cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  const auto& operation = behind<Operation>(desc);
  if (c != d) stop("only a D that is laid out as C is modelled");
  if (operation.scale_type != (operation.compute_type == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F))
    stop("only scales of the compute type are modelled");
  if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT && operation.epilogue != CUBLASLT_EPILOGUE_BIAS) {
    stop("this epilogue is not modelled");
  }
  return {operation.on_a,    operation.on_b,         behind<Matrix>(a), behind<Matrix>(b),
          behind<Matrix>(d), operation.compute_type, nullptr,           nullptr};
}

std::int64_t fingerprint_of(const Product& product) {
  std::uint64_t mixed = product.compute_type * 4U + product.on_a * 2U + product.on_b;
  for (const Matrix& matrix : {product.a, product.b, product.c}) {
    for (const std::int64_t size : {matrix.rows, matrix.columns, matrix.leading, std::int64_t{matrix.type}})
      mixed = mixed * 1'000'003 + size;
  }
  return static_cast<std::int64_t>(mixed);
}

bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  LT_CALL();
  ++counters().handles;
  return create(handle, cublasLtContext{current_device()});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* desc, cublasComputeType_t compute, cudaDataType_t scale) {
  LT_CALL();
  return create(desc, Operation{compute, scale});
}

/// As the real one, it accepts a bad leading dimension.
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading) {
  LT_CALL();
  return create(layout,
                Matrix{nullptr, type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  LT_CALL();
  return create(preference, Preference{});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<cublasLtContext>(handle); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t desc) { return destroy<Operation>(desc); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<Matrix>(layout); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t desc, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  LT_CALL();
  auto& operation = behind<Operation>(desc);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return set(operation.on_a, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return set(operation.on_b, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(operation.epilogue, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return set(operation.bias, value, bytes);
  stop("this attribute of a product is not modelled");
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    std::size_t bytes) {
  LT_CALL();
  auto& preference = behind<Preference>(handle);
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(preference.workspace_bytes, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES) return set(preference.alignments[0], value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES) return set(preference.alignments[1], value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES) return set(preference.alignments[2], value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) return set(preference.alignments[3], value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set(preference.reductions, value, bytes);
  stop("this preference is not modelled");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t desc,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  LT_CALL();
  ++counters().heuristics;
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  const Product product = product_of(desc, a, b, c, d);
  if (const cublasStatus_t status = check_shapes(product); status != CUBLAS_STATUS_SUCCESS) return status;
  *found = machine().has_bias_kernels ? 1 : 0;
  // The real one says "nothing" in both of these ways.
  if (*found == 0) return product.c.type == CUDA_R_64F ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
  const std::uintptr_t bias = reinterpret_cast<std::uintptr_t>(behind<Operation>(desc).bias) | 256U;
  // The real one often splits K where rows are not multiples of 16 bytes.
  const bool is_ragged = (product.a.leading | product.b.leading | product.c.leading) % 8 != 0;
  const Algorithm algorithm{behind<Preference>(preference), fingerprint_of(product), bias & (~bias + 1),
                            is_ragged ? 2 : 1};
  static_assert(sizeof(algorithm) <= sizeof(results->algo));
  *results = {};
  std::memcpy(&results->algo, &algorithm, sizeof(algorithm));
  results->workspaceSize = algorithm.needs.workspace_bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute, void* value,
                                                    std::size_t bytes, std::size_t* /*written*/) {
  LT_CALL();
  if (attribute != CUBLASLT_ALGO_CONFIG_SPLITK_NUM) stop("this attribute of an algorithm is not modelled");
  const std::int32_t k_splits = algorithm_in(algo).k_splits;
  if (bytes != sizeof(k_splits)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(value, &k_splits, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  LT_CALL();
  if (algo == nullptr) stop("only a chosen algorithm is modelled");
  if (machine().products_to_refuse > 0) {
    --machine().products_to_refuse;
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  Product product = product_of(desc, a_layout, b_layout, c_layout, d_layout);
  const Algorithm algorithm = algorithm_in(algo);
  if (algorithm.fingerprint != fingerprint_of(product)) stop("an algorithm was used for another product");
  const std::array<const void*, 4> pointers{a, b, c, d};
  for (std::size_t i = 0; i < pointers.size(); ++i) {
    if (!is_aligned(pointers[i], algorithm.needs.alignments[i]))
      stop("a matrix lacks the alignment that cuBLASLt was promised");
  }
  if (workspace_bytes < algorithm.needs.workspace_bytes || !is_aligned(workspace, 256))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (const auto& operation = behind<Operation>(desc); operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
    if (operation.bias == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
    if (!is_aligned(operation.bias, std::max<std::uintptr_t>(algorithm.bias_alignment, 16)))
      stop("a bias is misaligned for a kernel that loads it in vectors");
    product.bias = operation.bias;
    ++counters().bias_gemms;
  }
  product.a.data = a;
  product.b.data = b;
  product.c.data = d;
  if (c != d) product.addend = c;
  product.alpha = alpha;
  product.beta = beta;
  product.splits_k = algorithm.k_splits > 1;
  const bool keeps_wide_sums =
      (algorithm.needs.reductions & ~std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) == 0;
  return queue_product({handle->device, stream, workspace, workspace_bytes, keeps_wide_sums}, product);
}
