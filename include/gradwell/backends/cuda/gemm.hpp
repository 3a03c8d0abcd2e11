// Describes a matrix product for both cuBLAS and cuBLASLt.
//
// Both are column-major, and a row-major matrix read that way is its transpose. So we ask them for Cᵀ = Bᵀ Aᵀ: the
// right operand goes first, and the output's rows and columns are swapped.
#pragma once

#include <cublas_v2.h>

#include <cstdint>

#include "gradwell/base/dtype.hpp"
#include "gradwell/runtime/device.hpp"

namespace gradwell::detail::cuda {

inline cudaDataType_t blas_type(DType dtype) {
  if (is_half(dtype)) return dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_16F;
  return dtype == DType::float64 ? CUDA_R_64F : CUDA_R_32F;
}

/// Row-major matrices, or their transposes.
struct GemmOperand {
  const void* data;
  bool transposed;
  std::int64_t leading;  ///< elements from one stored row to the next: at least a stored row's length
  std::int64_t batch_stride;

  [[nodiscard]] cublasOperation_t operation() const { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }
};

/// The output is [batches, rows, columns]. No size is 0.
struct Gemm {
  DType dtype;  ///< of the output and the bias
  DType operand_dtype;
  std::int64_t batches, rows, depth, columns;
  GemmOperand left;
  GemmOperand right;
  void* output;
  std::int64_t output_leading = columns;
  const void* bias = nullptr;    ///< [columns]
  const void* addend = nullptr;  ///< laid out like the output, which it may be

  [[nodiscard]] bool is_double() const { return dtype == DType::float64; }
  [[nodiscard]] cudaDataType_t factor_type() const { return is_double() ? CUDA_R_64F : CUDA_R_32F; }

  [[nodiscard]] cublasComputeType_t compute_type() const {
    if (is_double()) return CUBLAS_COMPUTE_64F;
    if (is_half(operand_dtype)) return CUBLAS_COMPUTE_32F;  // uses the tensor cores
    return tf32_allowed.load(std::memory_order_relaxed) ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }

  /// A pointer to 1 or 0, in the type that cuBLAS expects for alpha and beta.
  [[nodiscard]] const void* factor(bool one) const {
    static constexpr float floats[] = {0, 1};
    static constexpr double doubles[] = {0, 1};
    return is_double() ? static_cast<const void*>(&doubles[one ? 1 : 0]) : &floats[one ? 1 : 0];
  }
};

}  // namespace gradwell::detail::cuda
