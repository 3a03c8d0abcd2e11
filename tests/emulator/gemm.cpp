#include "emulator/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "emulator/calls.hpp"
#include "emulator/elements.hpp"
#include "emulator/emulator.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"

namespace emulator {
namespace {

cudaDataType_t scale_type_of(const Product& product) {
  return product.compute_type == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F;
}

std::size_t extent_bytes(const Matrix& matrix, std::int64_t batches) {
  const std::int64_t elements =
      (batches - 1) * matrix.batch_stride + (matrix.columns - 1) * matrix.leading + matrix.rows;
  return static_cast<std::size_t>(elements) * element_bytes(matrix.type);
}

bool overlap(const Matrix& x, const Matrix& y, std::int64_t batches) {
  const auto x_start = reinterpret_cast<std::uintptr_t>(x.data);
  const auto y_start = reinterpret_cast<std::uintptr_t>(y.data);
  return x_start < y_start + extent_bytes(y, batches) && y_start < x_start + extent_bytes(x, batches);
}

/// op(matrix) for one batch, column-major with no gaps.
template <class T>
std::vector<T> operand(const Matrix& matrix, cublasOperation_t operation, std::int64_t batch, bool tf32) {
  std::vector<T> values(static_cast<std::size_t>(matrix.rows * matrix.columns));
  for (std::int64_t column = 0; column < matrix.columns; ++column) {
    for (std::int64_t row = 0; row < matrix.rows; ++row) {
      const std::int64_t at = batch * matrix.batch_stride + row + column * matrix.leading;
      values[operation == CUBLAS_OP_N ? row + column * matrix.rows : column + row * matrix.columns] =
          static_cast<T>(read_element(matrix.data, matrix.type, at, tf32));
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
      for (std::int64_t i = 0; i < m; ++i) {
        const Matrix& c = product.c;
        const std::int64_t at = batch * c.batch_stride + j * c.leading + i;
        T addend =
            beta == 0
                ? 0
                : beta * static_cast<T>(read_element(product.addend != nullptr ? product.addend : c.data, c.type, at));
        if (product.bias != nullptr) addend += static_cast<T>(read_element(product.bias, c.type, i));
        T value = alpha * sums[i];
        // On Hopper, these two kinds of kernel were seen to round the product to the output's type before they add.
        if (beta != 0 || product.splits_k) {
          write_element(const_cast<void*>(c.data), c.type, at, value);
          value = static_cast<T>(read_element(c.data, c.type, at));
        }
        write_element(const_cast<void*>(c.data), c.type, at, value + addend);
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
            if (product.addend != nullptr)
              open_range(queue.device, product.addend, extent_bytes(product.c, 1), "an addend");
            if (product.bias != nullptr)
              open_range(queue.device, product.bias, product.c.rows * element_bytes(product.c.type), "a bias");
            open_range(queue.device, queue.workspace, queue.workspace_bytes, "cuBLAS's workspace");
            std::memset(queue.workspace, 0xFF, std::min<std::size_t>(queue.workspace_bytes, 4096));
            multiply(product, alpha, beta);
          }});
}

/// Counts it as work, and if cuBLAS would have no fast kernel for it.
void note_product(const Product& product) {
  const auto bytes = [&](const Matrix& matrix) {
    return matrix.rows * matrix.columns * (matrix.batch_stride != 0 ? product.batches : 1) * element_bytes(matrix.type);
  };
  const bool adds = read_element(product.beta, scale_type_of(product), 0) != 0;
  note_work({.bytes = bytes(product.a) + bytes(product.b) + bytes(product.c) * (adds ? 2 : 1) +
                      (product.bias != nullptr ? product.c.rows * element_bytes(product.c.type) : 0)});
  const std::array matrices{product.a, product.b, product.c};
  const auto is_large = [](const Matrix& matrix) { return std::min(matrix.rows, matrix.columns) >= 64; };
  const auto is_ragged = [](const Matrix& matrix) {
    return (reinterpret_cast<std::uintptr_t>(matrix.data) |
            (matrix.rows | matrix.leading) * element_bytes(matrix.type)) %
               16 !=
           0;
  };
  if (is_half(product.a.type) && std::ranges::all_of(matrices, is_large) && std::ranges::any_of(matrices, is_ragged))
    ++counters().misaligned_products;
}

}  // namespace

cublasStatus_t check_shapes(const Product& product) {
  if (product.compute_type != CUBLAS_COMPUTE_64F && product.compute_type != CUBLAS_COMPUTE_32F &&
      product.compute_type != CUBLAS_COMPUTE_32F_FAST_TF32) {
    stop("this compute type is not modelled");
  }
  // The manual's table of types.
  const bool takes_halves = product.compute_type == CUBLAS_COMPUTE_32F && is_half(product.a.type);
  if (product.b.type != product.a.type || (product.a.type != scale_type_of(product) && !takes_halves) ||
      (product.c.type != scale_type_of(product) && product.c.type != product.a.type)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (product.a.type == CUDA_R_16BF && machine().capability < 80) return CUBLAS_STATUS_NOT_SUPPORTED;
  for (const Matrix& matrix : {product.a, product.b, product.c}) {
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
  if (is_half(product.c.type) && !queue.keeps_wide_sums)
    stop("cuBLAS was left free to keep partial sums in a half type");
  if (queue.workspace == nullptr) stop("cuBLAS has no workspace, and would allocate its own");
  if (is_device_address(product.alpha) || is_device_address(product.beta)) stop("alpha and beta must be on the host");
  for (const Matrix& matrix : {product.a, product.b, product.c}) {
    if (matrix.rows == 0 || matrix.columns == 0 || product.batches == 0) stop("an empty product was left to cuBLAS");
    if (reinterpret_cast<std::uintptr_t>(matrix.data) % element_bytes(matrix.type) != 0) stop("a matrix is misaligned");
  }
  const Matrix& c = product.c;
  if (overlap(c, product.a, product.batches) || overlap(c, product.b, product.batches) ||
      (product.batches > 1 && static_cast<std::size_t>(c.batch_stride) * element_bytes(c.type) < extent_bytes(c, 1))) {
    stop("a product's output overlaps its inputs or itself");
  }
  Matrix addend = c;
  addend.data = product.addend;
  if (addend.data != nullptr && overlap(c, addend, 1)) stop("a product's output overlaps a part of its addend");
  note_product(product);
  (c.type == CUDA_R_64F ? queue_typed<double> : queue_typed<float>)(queue, product);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace emulator
