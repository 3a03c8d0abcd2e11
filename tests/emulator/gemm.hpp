// D = alpha op(A) op(B) + beta C + bias, as cuBLAS's manual defines it: column-major, with D laid out as C.
#pragma once

#include <cublas_v2.h>

#include <cstddef>
#include <cstdint>

namespace emulator {

struct Matrix {
  const void* data;
  cudaDataType_t type;
  std::int64_t rows;  ///< as stored
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t batch_stride = 0;
};

struct Product {
  cublasOperation_t on_a;
  cublasOperation_t on_b;
  Matrix a, b, c;
  cublasComputeType_t compute_type;
  const void* alpha;
  const void* beta;
  std::int64_t batches = 1;
  const void* bias = nullptr;    ///< one for each row of D
  const void* addend = nullptr;  ///< C's elements, if `c.data` has only D's
  bool splits_k = false;         ///< whether partial sums are added by a second kernel
};

/// Where a library's work goes.
struct Queue {
  int device;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  bool keeps_wide_sums = false;
};

const Queue& queue_of(cublasHandle_t handle);

/// The rules on sizes and types, which need no pointers.
cublasStatus_t check_shapes(const Product& product);
cublasStatus_t queue_product(const Queue& queue, const Product& product);

}  // namespace emulator
