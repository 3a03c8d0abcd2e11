// The small kernels around the libraries' calls. Matrices are column-major.
#pragma once

#include <cstdint>

#include "gradwell/ops/linalg/definitions.hpp"
#include "gradwell_kernels/fault.cuh"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

/// The batched calls take an array of pointers, on the device.
template <class T>
__global__ void matrix_pointers_kernel(T** pointers, T* first, std::int64_t count,
                                       const __grid_constant__ matrices::BatchOffsets offsets) {
  for_each_index(count, [&](std::int64_t i) { pointers[i] = first + offsets(i); });
}

/// potrf leaves the input there, and its batched form uses that triangle as working space.
template <class T>
__global__ void clear_upper_kernel(T* values, std::int64_t count, std::int64_t size) {
  for_each_index(count, [&](std::int64_t i) {
    if (i % size < i / size % size) values[i] = 0;
  });
}

template <class T>
__global__ void permutation_sign_kernel(T* signs, const std::int32_t* pivots, std::int64_t count, std::int64_t size) {
  for_each_index(count, [&](std::int64_t i) {
    T sign = 1;
    for (std::int64_t j = 0; j < size; ++j) sign = pivots[i * size + j] != j + 1 ? -sign : sign;
    signs[i] = sign;
  });
}

struct Diagonals {
  matrices::BatchOffsets offsets;
  std::int64_t count;
  std::int64_t size;
  std::int64_t step;
};

/// Sets `info`, as LAPACK does, to 1 plus the first row whose diagonal element is 0, or else to 0. After Cholesky it
/// keeps a failure that is there, and a NaN fails too.
template <class T>
__global__ void bad_diagonal_kernel(int* info, const T* first, const __grid_constant__ Diagonals diagonals,
                                    bool after_cholesky) {
  for_each_index(diagonals.count, [&](std::int64_t i) {
    if (after_cholesky && info[i] != 0) return;
    const T* const diagonal = first + diagonals.offsets(i);
    std::int64_t found = 0;
    for (std::int64_t j = diagonals.size; j > 0; --j) {
      const T value = diagonal[(j - 1) * diagonals.step];
      if (after_cholesky ? !(value > 0) : value == 0) found = j;
    }
    info[i] = static_cast<int>(found);
  });
}

/// A template, so that it may be defined in a header.
template <class Info>
__global__ void report_pivots_kernel(const Info* info, std::int64_t count, matrices::Caller caller, FaultSink sink) {
  for_each_index(count, [&](std::int64_t i) {
    if (info[i] == 0) return;
    FaultDetails details;
    details.index = info[i] - 1;
    details.limit = count;
    details.position = i;
    details.op = static_cast<int>(caller);
    sink.report(FaultKind::pivot, details);
  });
}

}  // namespace gradwell::detail::cuda
