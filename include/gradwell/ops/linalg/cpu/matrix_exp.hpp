// The matrix exponential, by scaling and squaring a Taylor polynomial.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "gradwell/ops/linalg/cpu/blocks.hpp"

namespace gradwell::detail::cpu {

template <class T>
class Exponential {
 public:
  Exponential(std::int64_t size, int threads)
      : size_(size), count_(size * size), threads_(threads), memory_(host_backend().pool(), 5 * count_) {}

  void compute(T* output, const Matrix<T>& input) const {
    // Our GEMM here gives -A B, so the even powers are kept negated.
    T* const a = memory_.get();
    T* const minus_a2 = a + count_;
    T* const a3 = minus_a2 + count_;
    T* const minus_a4 = a3 + count_;
    copy_matrix<T>({a, size_}, input, size_, size_);
    if (size_ == 1) return void(*output = std::exp(*a));
    const double norm = largest_row_sum(a);
    if (!std::isfinite(norm)) return void(std::fill_n(output, count_, std::numeric_limits<T>::quiet_NaN()));
    const int squarings = norm > largest_norm ? static_cast<int>(std::ceil(std::log2(norm / largest_norm))) : 0;
    const double scale = std::ldexp(1.0, -squarings);
    for (std::int64_t i = 0; i < count_; ++i) a[i] = static_cast<T>(a[i] * scale);
    multiply(minus_a2, a, a, false);
    multiply(a3, minus_a2, a, false);
    multiply(minus_a4, a3, a, false);

    // Horner's rule in A⁴, whose coefficients are cubics in A.
    T* result = minus_a4 + count_;
    T* spare = output;
    for (int cubic = cubics - 1; cubic >= 0; --cubic) {
      const double* const c = taylor.data() + std::ptrdiff_t{4} * cubic;
      const std::array<T, 4> factors{T(c[0]), T(c[1]), T(c[2]), T(c[3])};
      for (std::int64_t i = 0; i < count_; ++i)
        spare[i] = factors[3] * a3[i] - factors[2] * minus_a2[i] + factors[1] * a[i];
      for (std::int64_t i = 0; i < count_; i += size_ + 1) spare[i] += factors[0];
      if (cubic < cubics - 1) multiply(spare, minus_a4, result, true);
      std::swap(result, spare);
    }
    for (int i = 0; i < squarings; ++i) {
      multiply(spare, result, result, false);
      std::swap(result, spare);
    }
    for (std::int64_t i = 0; i < count_; ++i) output[i] = squarings > 0 ? 0 - result[i] : result[i];
  }

 private:
  /// Up to this norm, the first term that is left out is below half the type's epsilon.
  static constexpr double largest_norm = 1.25;
  static constexpr int cubics = sizeof(T) == 4 ? 3 : 5;
  static constexpr std::array<double, 20> taylor = [] {
    std::array<double, 20> inverse_factorials{1};
    for (std::size_t i = 1; i < 20; ++i) inverse_factorials[i] = inverse_factorials[i - 1] / static_cast<double>(i);
    return inverse_factorials;
  }();

  void multiply(T* c, const T* a, const T* b, bool accumulate) const {
    subtract_product<T>({c, size_}, {a, size_, 1}, {b, size_, 1}, size_, size_, size_, threads_, accumulate);
  }

  [[nodiscard]] double largest_row_sum(const T* a) const {
    double largest = 0;
    for (std::int64_t row = 0; row < size_; ++row) {
      double sum = 0;
      for (std::int64_t i = 0; i < size_; ++i) sum += std::abs(a[row * size_ + i]);
      if (std::isnan(sum)) return sum;
      largest = std::max(largest, sum);
    }
    return largest;
  }

  std::int64_t size_;
  std::int64_t count_;
  int threads_;
  Scratch<T> memory_;
};

template <class T>
void matrix_exp_kernel(const Launch& launch) {
  const View& input = launch.view(ops::MatrixExp::input);
  const std::int64_t size = input.sizes[-1];
  const matrices::BatchOffsets offsets(input, matrices::batch_of(input.sizes));
  const Matrix<T> first = matrix_of<T>(input, false);
  T* const output = launch.data<T>(ops::MatrixExp::output);
  share_matrices(matrices::matrix_count(input), 8 * size * size * size, [&](Range range, int threads) {
    const Exponential<T> exponential(size, threads);
    for (std::int64_t i = range.begin; i < range.end; ++i)
      exponential.compute(output + i * size * size, {first.data + offsets(i), first.row_stride, first.column_stride});
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::MatrixExp, T> = &matrix_exp_kernel<T>;

}  // namespace gradwell::detail::cpu
