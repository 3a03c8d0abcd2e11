// Integer matrix products, which cuBLAS lacks. Overflow wraps.
#pragma once

#include <cstdint>

#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/formulas.cuh"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

template <class T>
struct StridedMatrices {
  const T* data;
  std::int64_t batch_stride;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// The output is contiguous, with `count` elements in all.
template <class T>
__global__ void __launch_bounds__(block_threads)
    integer_matmul_kernel(T* output, std::int64_t count, FastDivmod rows, FastDivmod columns, std::int64_t depth,
                          StridedMatrices<T> left, StridedMatrices<T> right, bool accumulate) {
  for_each_index(count, [&](std::int64_t i) {
    const Division column = columns.divide(i);
    const Division row = rows.divide(column.quotient);
    const T* a = left.data + row.quotient * left.batch_stride + row.remainder * left.row_stride;
    const T* b = right.data + row.quotient * right.batch_stride + column.remainder * right.column_stride;
    auto total = wrapping(accumulate ? output[i] : T{0});
    for (std::int64_t k = 0; k < depth; ++k) {
      total += wrapping(a[k * left.column_stride]) * wrapping(b[k * right.row_stride]);
    }
    output[i] = static_cast<T>(total);
  });
}

}  // namespace gradwell::detail::cuda
