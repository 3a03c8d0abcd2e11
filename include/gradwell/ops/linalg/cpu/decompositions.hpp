// The CPU kernels that call LAPACK: QR, SVD, the symmetric eigenproblem and least squares.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/ops/linalg/cpu/blocks.hpp"
#include "gradwell/ops/linalg/cpu/lapack.hpp"

namespace gradwell::detail::cpu {

/// An input's matrices, for copying into column-major buffers.
template <class T>
class LapackInput {
 public:
  LapackInput(matrices::Caller caller, const View& view)
      : rows(checked(caller, view.sizes[-2])),
        columns(checked(caller, view.sizes[-1])),
        shorter(std::min(rows, columns)),
        elements(view.sizes[-2] * view.sizes[-1]),
        caller_(caller),
        view_(view),
        first_(matrix_of<T>(view, true)),
        offsets_(view, matrices::batch_of(view.sizes)) {}

  void copy(std::int64_t index, T* to, std::int64_t leading) const {
    copy_matrix<T>({to, leading}, {first_.data + offsets_(index), first_.row_stride, first_.column_stride}, columns,
                   rows);
  }

  /// LAPACK's iterations may not end on a NaN or an infinity, or may print.
  void copy_finite(std::int64_t index, T* to, bool lower_only = false) const {
    copy(index, to, rows);
    bool is_finite = true;
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = lower_only ? column : 0; row < rows; ++row)
        is_finite &= std::isfinite(to[column * rows + row]);
    }
    if (!is_finite) refuse(index, "holds a NaN or an infinity");
  }

  void check(std::int64_t index, int info) const {
    if (info != 0) refuse(index, join({"could not be decomposed: LAPACK reports ", info}));
  }

  [[noreturn]] void refuse(std::int64_t index, const std::string& why) const {
    fail({name_of(caller_), ": ", matrices::place_in(matrices::batch_of(view_.sizes), index), " ", why});
  }

  /// For the answer to a workspace query, which a float may have rounded down.
  [[nodiscard]] int work_size(T answer) const {
    return checked(caller_, static_cast<std::int64_t>(static_cast<double>(answer) * (1 + 0x1p-22)) + 1);
  }

  /// LAPACK's own formulas for the workspace overflow silently, so this refuses the sizes at which they could.
  void require_room_for_squares(std::int64_t squares) const {
    (void)checked(caller_, (squares * shorter + 256) * shorter);
  }

  /// Calls `body(range)` on parts of the batch. Only one set of threads works at a time: ours, on whole matrices, or
  /// OpenBLAS's on each matrix in turn. OpenBLAS's keep polling for some tens of milliseconds after a call, so they get
  /// only matrices that take about that long.
  template <class Body>
  void share(const Body& body) const {
    const std::int64_t count = matrices::matrix_count(view_);
    const std::int64_t work = elements * shorter;
    const int threads = thread_pool.threads();
    const bool shares_each = count < threads && work >= std::int64_t{1} << 27;
    const lapack::ThreadCount scope(shares_each ? threads : 1);
    if (shares_each) return body(Range{0, count});
    // OpenBLAS has buffers for only so many callers at once.
    constexpr std::int64_t most_callers = 32;
    parallel_for(count, std::max(matmul_grain / (8 * work + 2048), count / most_callers), body);
  }

  const int rows;
  const int columns;
  const int shorter;
  const std::int64_t elements;

 private:
  static int checked(matrices::Caller caller, std::int64_t size) {
    if (size < 0 || size > std::numeric_limits<int>::max())
      fail({name_of(caller), ": the matrix is too large for LAPACK's 32-bit sizes, since it needs ", size});
    return static_cast<int>(size);
  }

  matrices::Caller caller_;
  const View& view_;
  Matrix<T> first_;
  matrices::BatchOffsets offsets_;
};

template <class T>
Scratch<T> host_scratch(std::int64_t count) {
  return {host_backend().pool(), count};
}

/// Item `index` of an output's batch, where each has `dims` dimensions. Null if the output is absent.
template <class T>
T* item_of(const Launch& launch, std::size_t operand, std::int64_t index, int dims) {
  if (!launch.has(operand)) return nullptr;
  const View& view = launch.view(operand);
  return view.data<T>() + index * view.sizes[-1] * (dims == 2 ? view.sizes[-2] : 1);
}

template <class T>
void qr_kernel(const Launch& launch) {
  const LapackInput<T> input(matrices::Caller::qr, launch.view(ops::Qr::input));
  const int m = input.rows;
  const int n = input.columns;
  const auto r_rows = static_cast<int>(launch.output().sizes[-2]);  // and Q's columns
  input.share([&](Range range) {
    const auto a = host_scratch<T>(input.elements);
    const auto tau = host_scratch<T>(input.shorter);
    T for_r = 0;
    T for_q = 0;
    int info = 0;
    lapack::geqrf(m, n, a.get(), m, tau.get(), &for_r, -1, info);
    lapack::orgqr(m, r_rows, input.shorter, a.get(), m, tau.get(), &for_q, -1, info);
    const int size = input.work_size(std::max(for_r, for_q));
    const auto work = host_scratch<T>(size);
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      input.copy(i, a.get(), m);
      lapack::geqrf(m, n, a.get(), m, tau.get(), work.get(), size, info);
      input.check(i, info);
      T* const r = item_of<T>(launch, ops::Qr::r, i, 2);
      for (std::int64_t column = 0; column < n; ++column) {
        for (std::int64_t row = 0; row < r_rows; ++row)
          r[column * r_rows + row] = row <= column ? a.get()[column * m + row] : 0;
      }
      if (T* const q = item_of<T>(launch, ops::Qr::q, i, 2)) {
        std::copy_n(a.get(), std::int64_t{m} * input.shorter, q);
        lapack::orgqr(m, r_rows, input.shorter, q, m, tau.get(), work.get(), size, info);
        input.check(i, info);
      }
    }
  });
}

template <class T>
void svd_kernel(const Launch& launch) {
  using Op = ops::Svd;
  const LapackInput<T> input(launch.parameters.as<matrices::Caller>(), launch.view(Op::input));
  const int m = input.rows;
  const int n = input.columns;
  const int vh_rows = launch.has(Op::vh) ? static_cast<int>(launch.view(Op::vh).sizes[-2]) : 1;
  const char job = !launch.has(Op::u) ? 'N' : launch.view(Op::u).sizes[-1] == m && vh_rows == n ? 'A' : 'S';
  input.require_room_for_squares(job == 'N' ? 1 : 5);
  input.share([&](Range range) {
    const auto a = host_scratch<T>(input.elements);
    const auto integers = host_scratch<int>(std::int64_t{8} * input.shorter);
    int info = 0;
    const auto call = [&](std::int64_t i, T* work, int size) {
      lapack::gesdd(job, m, n, a.get(), m, item_of<T>(launch, Op::values, i, 1), item_of<T>(launch, Op::u, i, 2), m,
                    item_of<T>(launch, Op::vh, i, 2), vh_rows, work, size, integers.get(), info);
    };
    T answer = 0;
    call(range.begin, &answer, -1);
    const int size = input.work_size(answer);
    const auto work = host_scratch<T>(size);
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      input.copy_finite(i, a.get());
      call(i, work.get(), size);
      input.check(i, info);
    }
  });
}

template <class T>
void eigh_kernel(const Launch& launch) {
  using Op = ops::Eigh;
  const LapackInput<T> input(launch.parameters.as<matrices::Caller>(), launch.view(Op::input));
  const int n = input.rows;
  const char job = launch.has(Op::vectors) ? 'V' : 'N';
  input.require_room_for_squares(job == 'N' ? 0 : 2);
  input.share([&](Range range) {
    T answer = 0;
    int integer_count = 0;
    int info = 0;
    lapack::syevd(job, 'L', n, static_cast<T*>(nullptr), n, nullptr, &answer, -1, &integer_count, -1, info);
    const int size = input.work_size(answer);
    const auto work = host_scratch<T>(size);
    const auto integers = host_scratch<int>(integer_count);
    const auto spare = host_scratch<T>(job == 'N' ? input.elements : 0);
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      T* const a = job == 'N' ? spare.get() : item_of<T>(launch, Op::vectors, i, 2);
      input.copy_finite(i, a, true);
      lapack::syevd(job, 'L', n, a, n, item_of<T>(launch, Op::values, i, 1), work.get(), size, integers.get(),
                    integer_count, info);
      input.check(i, info);
    }
  });
}

template <class T>
void lstsq_kernel(const Launch& launch) {
  using Op = ops::Lstsq;
  using matrices::LstsqMethod;
  const auto how = launch.parameters.as<matrices::LstsqParameters>();
  const LapackInput<T> input(matrices::Caller::lstsq, launch.view(Op::matrix));
  const LapackInput<T> targets(matrices::Caller::lstsq, launch.view(Op::targets));
  const int m = input.rows;
  const int n = input.columns;
  const int longer = std::max(m, n);
  const int sides = std::max(targets.columns, 1);  // with none, LAPACK would not find the rank
  input.require_room_for_squares(1);
  input.share([&](Range range) {
    const auto a = host_scratch<T>(input.elements);
    const auto b = host_scratch<T>(std::int64_t{longer} * sides);
    int rank = 0;
    int info = 0;
    const auto call = [&](std::int64_t i, T* work, int size, int* integers) {
      const auto rcond = static_cast<T>(how.rcond);
      if (how.method != LstsqMethod::svd)
        return lapack::gelsy(m, n, sides, a.get(), m, b.get(), longer, integers, rcond, rank, work, size, info);
      lapack::gelsd(m, n, sides, a.get(), m, b.get(), longer, item_of<T>(launch, Op::singular_values, i, 1), rcond,
                    rank, work, size, integers, info);
    };
    T answer = 0;
    int integer_count = n;  // gelsy's pivots; gelsd's query changes it
    call(range.begin, &answer, -1, &integer_count);
    const int size = input.work_size(answer);
    const auto work = host_scratch<T>(size);
    const auto integers = host_scratch<int>(integer_count);
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      input.copy_finite(i, a.get());
      std::fill_n(b.get(), std::int64_t{longer} * sides, T{0});
      if (targets.columns > 0) targets.copy(i, b.get(), longer);
      if (!std::all_of(b.get(), b.get() + std::int64_t{longer} * sides, [](T x) { return std::isfinite(x); }))
        input.refuse(i, "has a NaN or an infinity in its right-hand side");
      std::fill_n(integers.get(), integer_count, 0);  // every column is free to move
      call(i, work.get(), size, integers.get());
      input.check(i, info);
      if (how.method == LstsqMethod::full_rank && rank < input.shorter)
        input.refuse(i, join({"has rank ", rank, ", but the driver gels needs the full ", input.shorter}));
      launch.data<std::int64_t>(Op::rank)[i] = rank;
      if (targets.columns > 0)
        copy_matrix<T>({item_of<T>(launch, Op::solution, i, 2), n}, {b.get(), longer, 1}, sides, n);
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::Qr, T> = &qr_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Svd, T> = &svd_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Eigh, T> = &eigh_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Lstsq, T> = &lstsq_kernel<T>;

}  // namespace gradwell::detail::cpu
