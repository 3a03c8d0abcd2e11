// Online softmax (Milakov and Gimelshein, 2018): one pass finds a line's largest value and its sum of exponentials.
#pragma once

#include <cstdint>
#include <limits>

#include "gradwell_kernels/reduce.cuh"

namespace gradwell::detail::cuda {

/// `total` is the sum of exp(x - largest). A NaN input leaves `largest` unchanged, but makes `total` NaN.
template <class T>
struct Exponentials {
  T largest;
  T total;

  /// The initial `largest`. It is finite, since with -inf a masked element would give exp(-inf + inf).
  static constexpr T floor = std::numeric_limits<T>::lowest();

  /// Takes in some more values, with one rescaling of the total.
  template <int count>
  __device__ void add(const T (&values)[count]) {
    T high = largest;
    for (const T value : values) high = value > high ? value : high;
    T added = 0;
    for (const T value : values) added += exponential(value - high);
    *this = {high, total * exponential(largest - high) + added};
  }

  /// Orders its arguments first, so that both lanes of a warp shuffle round identically and equal
  /// inputs give equal outputs.
  __device__ static Exponentials combine(Exponentials a, Exponentials b) {
    const Exponentials high = a.largest > b.largest ? a : b;
    const Exponentials low = a.largest > b.largest ? b : a;
    return {high.largest, high.total + low.total * exponential(low.largest - high.largest)};
  }
};

/// The maximum and sum of exponentials of `length` elements, `stride` apart. All threads of the block must call it.
template <class T, class Pointer>
__device__ Exponentials<T> summarize_line(const Teams& teams, Pointer line, std::int64_t length, std::int64_t stride) {
  constexpr int group = 4;  // elements for each rescaling of the total
  Exponentials<T> own{Exponentials<T>::floor, 0};
  for (std::int64_t first = teams.member(); first < length; first += std::int64_t{group} * teams.size) {
    T values[group];
    for (int i = 0; i < group; ++i) {
      const std::int64_t place = first + std::int64_t{i} * teams.size;
      values[i] = place < length ? line[place * stride] : T{Extremes<T>::bottom};
    }
    own.add(values);
  }
  return teams.combine<Exponentials<T>>(own);
}

/// Both tensors are [outer, length, inner].
template <class T, bool log>
__global__ void __launch_bounds__(block_threads)
    softmax_kernel(T* output, const T* input, Teams teams, std::int64_t length, FastDivmod inner) {
  teams.for_each_line([&](std::int64_t line, bool in_bounds) {
    const Division column = inner.divide(line);
    const std::int64_t start = column.quotient * length * inner.divisor + column.remainder;
    const std::int64_t end = in_bounds ? length : 0;
    const Exponentials<T> summary = summarize_line<T>(teams, input + start, end, inner.divisor);
    const T factor = log ? logarithm(summary.total) : 1 / summary.total;
    for (std::int64_t place = teams.member(); place < end; place += teams.size) {
      const std::int64_t at = start + place * inner.divisor;
      const T shifted = input[at] - summary.largest;
      output[at] = log ? shifted - factor : exponential(shifted) * factor;
    }
  });
}

}  // namespace gradwell::detail::cuda
