// LAPACK's factorizations and solvers as plain loops, column-major, for the stand-ins of cuSOLVER and cuBLAS.
//
// They run as queued work. Each opens the device memory that it uses, and so stops the program unless that is live.
#pragma once

#include <cublas_v2.h>

#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

#include "emulator/calls.hpp"
#include "emulator/gemm.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"

namespace emulator {

template <class T>
T* opened(int device, T* values, std::ptrdiff_t count) {
  open_range(device, values, static_cast<std::size_t>(count) * sizeof(T),
             "a solver's operand");  // NOLINT(bugprone-sizeof-expression)
  return values;
}

template <class T>
class Columns {
 public:
  Columns(int device, T* values, int row_count, int column_count, int leading)
      : rows(row_count),
        columns(column_count),
        values_(opened(device, values, std::ptrdiff_t{column_count - 1} * leading + row_count)),
        leading_(leading) {}

  T& operator()(int row, int column) const { return values_[row + column * leading_]; }

  void swap_rows(int first, int second) const {
    if (second < first || second >= rows) stop("a pivot is out of range");
    for (int column = 0; column < columns; ++column) std::swap((*this)(first, column), (*this)(second, column));
  }

  const int rows;
  const int columns;

 private:
  T* values_;
  std::ptrdiff_t leading_;
};

/// Queues a solver's work, after the checks that hold for all of them.
inline void queue_solver(const Queue& queue, int size, int batches, std::function<void()> work) {
  require_stream(queue.stream);
  if (queue.device != current_device() || queue.device != queue.stream->device)
    stop("a solver's handle was used with another device");
  if (size == 0 || batches == 0) stop("an empty problem was left to a solver");
  ++counters().solver_calls;
  enqueue(queue.stream, {std::move(work)});
}

/// Returns LAPACK's `info`. The manual does not say that a NaN is a failure, so here it is none. The other triangle is
/// spoiled, as the batched call may do.
template <class T>
int potrf(const Columns<T>& a) {
  for (int j = 0; j < a.rows; ++j) {
    for (int i = 0; i < j; ++i) a(i, j) = std::numeric_limits<T>::quiet_NaN();
    for (int k = 0; k < j; ++k) {
      for (int i = j; i < a.rows; ++i) a(i, j) -= a(i, k) * a(j, k);
    }
    if (a(j, j) <= 0) return j + 1;
    a(j, j) = std::sqrt(a(j, j));
    for (int i = j + 1; i < a.rows; ++i) a(i, j) /= a(j, j);
  }
  return 0;
}

template <class T>
int getrf(const Columns<T>& a, int* pivots) {
  int info = 0;
  for (int j = 0; j < a.rows; ++j) {
    int best = j;
    for (int i = j + 1; i < a.rows; ++i) best = std::abs(a(i, j)) > std::abs(a(best, j)) ? i : best;
    pivots[j] = best + 1;
    a.swap_rows(j, best);
    if (a(j, j) == 0 && info == 0) info = j + 1;
    for (int i = j + 1; i < a.rows && a(j, j) != 0; ++i) {
      a(i, j) /= a(j, j);
      for (int k = j + 1; k < a.rows; ++k) a(i, k) -= a(i, j) * a(j, k);
    }
  }
  return info;
}

/// B = op(A)⁻¹ B
template <class T>
void trsm(cublasFillMode_t fill, cublasOperation_t on_a, cublasDiagType_t diagonal, const Columns<const T>& a,
          const Columns<T>& b) {
  const bool plain = on_a == CUBLAS_OP_N;
  const bool goes_down = (fill == CUBLAS_FILL_MODE_LOWER) == plain;
  for (int column = 0; column < b.columns; ++column) {
    for (int turn = 0; turn < b.rows; ++turn) {
      const int i = goes_down ? turn : b.rows - 1 - turn;
      for (int k = goes_down ? 0 : i + 1; k < (goes_down ? i : b.rows); ++k)
        b(i, column) -= (plain ? a(i, k) : a(k, i)) * b(k, column);
      if (diagonal == CUBLAS_DIAG_NON_UNIT) b(i, column) /= a(i, i);
    }
  }
}

template <class T>
void getrs(cublasOperation_t on_a, const Columns<const T>& a, const int* pivots, const Columns<T>& b) {
  if (on_a == CUBLAS_OP_N) {
    for (int i = 0; i < b.rows; ++i) b.swap_rows(i, pivots[i] - 1);
    trsm(CUBLAS_FILL_MODE_LOWER, on_a, CUBLAS_DIAG_UNIT, a, b);
    trsm(CUBLAS_FILL_MODE_UPPER, on_a, CUBLAS_DIAG_NON_UNIT, a, b);
  } else {
    trsm(CUBLAS_FILL_MODE_UPPER, on_a, CUBLAS_DIAG_NON_UNIT, a, b);
    trsm(CUBLAS_FILL_MODE_LOWER, on_a, CUBLAS_DIAG_UNIT, a, b);
    for (int i = b.rows - 1; i >= 0; --i) b.swap_rows(i, pivots[i] - 1);
  }
}

}  // namespace emulator
