#include "emulator/gemm.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "emulator/calls.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"

namespace emulator {
namespace {

std::size_t element_bytes(const Matrix& matrix) { return matrix.type == CUDA_R_64F ? 8 : 4; }

std::size_t extent_bytes(const Matrix& matrix, std::int64_t batches) {
  const std::int64_t elements =
      (batches - 1) * matrix.batch_stride + (matrix.columns - 1) * matrix.leading + matrix.rows;
  return static_cast<std::size_t>(elements) * element_bytes(matrix);
}

bool overlap(const Matrix& x, const Matrix& y, std::int64_t batches) {
  const auto x_start = reinterpret_cast<std::uintptr_t>(x.data);
  const auto y_start = reinterpret_cast<std::uintptr_t>(y.data);
  return x_start < y_start + extent_bytes(y, batches) && y_start < x_start + extent_bytes(x, batches);
}

/// Tensor cores keep 10 bits of a float's mantissa.
float to_tf32(float value) { return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xFFFFE000U); }
double to_tf32(double value) { return value; }

/// op(matrix) for one batch, column-major with no gaps.
template <class T>
std::vector<T> operand(const Matrix& matrix, cublasOperation_t operation, std::int64_t batch, bool tf32) {
  const T* stored = static_cast<const T*>(matrix.data) + batch * matrix.batch_stride;
  std::vector<T> values(static_cast<std::size_t>(matrix.rows * matrix.columns));
  for (std::int64_t column = 0; column < matrix.columns; ++column) {
    for (std::int64_t row = 0; row < matrix.rows; ++row) {
      const T value = stored[row + column * matrix.leading];
      values[operation == CUBLAS_OP_N ? row + column * matrix.rows : column + row * matrix.columns] =
          tf32 ? to_tf32(value) : value;
    }
  }
  return values;
}

/// One running sum in T for each element: the least accurate order that cuBLAS might use.
template <class T>
void multiply(const Product& product, T alpha, T beta) {
  const bool tf32 = product.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  const std::int64_t m = product.c.rows;
  const std::int64_t k = product.on_a == CUBLAS_OP_N ? product.a.columns : product.a.rows;
  for (std::int64_t batch = 0; batch < product.batches; ++batch) {
    const std::vector<T> a = operand<T>(product.a, product.on_a, batch, tf32);
    const std::vector<T> b = operand<T>(product.b, product.on_b, batch, tf32);
    for (std::int64_t j = 0; j < product.c.columns; ++j) {
      std::vector<T> sums(static_cast<std::size_t>(m));
      for (std::int64_t l = 0; l < k; ++l) {
        const T factor = b[l + j * k];
        for (std::int64_t i = 0; i < m; ++i) sums[i] += a[i + l * m] * factor;
      }
      T* c =
          static_cast<T*>(const_cast<void*>(product.c.data)) + batch * product.c.batch_stride + j * product.c.leading;
      for (std::int64_t i = 0; i < m; ++i) {
        c[i] = alpha * sums[i] + (beta == 0 ? 0 : beta * c[i]);
        if (product.bias != nullptr) c[i] += static_cast<const T*>(product.bias)[i];
      }
    }
  }
}

template <class T>
void queue_typed(const Queue& queue, const Product& product) {
  enqueue(queue.stream,
          {[=, alpha = *static_cast<const T*>(product.alpha), beta = *static_cast<const T*>(product.beta)] {
            for (const Matrix& matrix : {product.a, product.b, product.c}) {
              open_range(queue.device, matrix.data, extent_bytes(matrix, product.batches), "a cuBLAS matrix");
            }
            if (product.bias != nullptr) open_range(queue.device, product.bias, product.c.rows * sizeof(T), "a bias");
            open_range(queue.device, queue.workspace, queue.workspace_bytes, "cuBLAS's workspace");
            std::memset(queue.workspace, 0xFF, std::min<std::size_t>(queue.workspace_bytes, 4096));
            multiply(product, alpha, beta);
          }});
}

}  // namespace

cublasStatus_t check_shapes(const Product& product) {
  const cudaDataType_t type = product.compute_type == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F;
  if (product.compute_type != CUBLAS_COMPUTE_64F && product.compute_type != CUBLAS_COMPUTE_32F &&
      product.compute_type != CUBLAS_COMPUTE_32F_FAST_TF32) {
    stop("this compute type is not modelled");
  }
  for (const Matrix& matrix : {product.a, product.b, product.c}) {
    if (matrix.type != type) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (matrix.rows < 0 || matrix.columns < 0 || matrix.leading < std::max<std::int64_t>(1, matrix.rows)) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
  }
  const bool plain_a = product.on_a == CUBLAS_OP_N;
  const bool plain_b = product.on_b == CUBLAS_OP_N;
  const bool fits = (plain_a ? product.a.rows : product.a.columns) == product.c.rows &&
                    (plain_b ? product.b.columns : product.b.rows) == product.c.columns &&
                    (plain_a ? product.a.columns : product.a.rows) == (plain_b ? product.b.rows : product.b.columns);
  return fits && product.batches >= 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t queue_product(const Queue& queue, const Product& product) {
  if (const cublasStatus_t status = check_shapes(product); status != CUBLAS_STATUS_SUCCESS) return status;
  require_stream(queue.stream);
  if (queue.device != current_device() || queue.device != queue.stream->device) {
    stop("a cuBLAS handle was used with another device");
  }
  if (queue.workspace == nullptr) stop("cuBLAS has no workspace, and would allocate its own");
  if (is_device_address(product.alpha) || is_device_address(product.beta)) stop("alpha and beta must be on the host");
  for (const Matrix& matrix : {product.a, product.b, product.c}) {
    if (matrix.rows == 0 || matrix.columns == 0 || product.batches == 0) stop("an empty product was left to cuBLAS");
    if (reinterpret_cast<std::uintptr_t>(matrix.data) % element_bytes(matrix) != 0) stop("a matrix is misaligned");
  }
  const Matrix& c = product.c;
  if (overlap(c, product.a, product.batches) || overlap(c, product.b, product.batches) ||
      (product.batches > 1 && static_cast<std::size_t>(c.batch_stride) * element_bytes(c) < extent_bytes(c, 1))) {
    stop("a product's output overlaps its inputs or itself");
  }
  (c.type == CUDA_R_64F ? queue_typed<double> : queue_typed<float>)(queue, product);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace emulator
