// Reductions along one axis.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "gradwell/ops/reduction/definitions.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/formulas.cuh"
#include "gradwell_kernels/teams.cuh"

namespace gradwell::detail::cuda {

template <class T>
struct Extremes {
  using Limits = std::numeric_limits<T>;
  static constexpr T top = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T bottom = Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::lowest();
};

template <class T>
__device__ bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(value);
  } else {
    return false;
  }
}

template <Reduce reduce, class T>
struct Reducer {
  using Value = T;
  static constexpr T neutral = reduce == Reduce::sum    ? T{}
                               : reduce == Reduce::amax ? Extremes<T>::bottom
                                                        : Extremes<T>::top;

  /// Propagates NaN.
  __device__ static T combine(T a, T b) {
    if constexpr (reduce == Reduce::sum) {
      return static_cast<T>(wrapping(a) + wrapping(b));
    } else {
      return (reduce == Reduce::amax ? a > b : a < b) || is_nan(a) ? a : b;
    }
  }
};

template <class T>
using Sum = Reducer<Reduce::sum, T>;

// A reduction reads its input through a functor of (flat offset, index along the axis, line number).
template <class T, class Pointer = const T*>
struct Elements {
  Pointer input;
  __device__ T operator()(std::int64_t offset, std::int64_t /*place*/, std::int64_t /*line*/) const {
    return input[offset];
  }
};

/// Gives an element's index if it equals its line's `sought` value or is NaN, and INT64_MAX otherwise.
template <class T>
struct Matches {
  const T* input;
  const T* sought;
  __device__ std::int64_t operator()(std::int64_t offset, std::int64_t place, std::int64_t line) const {
    const T element = input[offset];
    return element == sought[line] || is_nan(element) ? place : INT64_MAX;
  }
};

/// The most elements that one thread reduces. Longer lines are split into pieces, whose results are reduced in another
/// launch. That keeps the GPU busy, and makes a sum's rounding error grow only with the logarithm of its length.
inline constexpr std::int64_t longest_run = 64;

/// The input is [outer, length, inner], and the output [outer, pieces, inner].
template <class Fold, class Source>
__global__ void __launch_bounds__(block_threads)
    reduce_kernel(typename Fold::Value* output, Source source, Teams teams, std::int64_t length, FastDivmod pieces,
                  FastDivmod inner) {
  using T = typename Fold::Value;
  constexpr int chains = 4;  // independent loads, to cover memory's latency
  teams.for_each_line([&](std::int64_t line, bool in_bounds) {
    const Division column = inner.divide(line);
    const Division piece = pieces.divide(column.quotient);
    const std::int64_t start = piece.quotient * length * inner.divisor + column.remainder;
    const std::int64_t whole_line = piece.quotient * inner.divisor + column.remainder;
    const std::int64_t begin = piece.remainder * teams.size * longest_run;
    const std::int64_t end = in_bounds ? smaller(length, begin + teams.size * longest_run) : 0;

    T totals[chains] = {Fold::neutral, Fold::neutral, Fold::neutral, Fold::neutral};
    for (std::int64_t first = begin + teams.member(); first < end; first += std::int64_t{chains} * teams.size) {
      T values[chains];
      for (int chain = 0; chain < chains; ++chain) {
        const std::int64_t place = first + std::int64_t{chain} * teams.size;
        values[chain] = place < end ? source(start + place * inner.divisor, place, whole_line) : T{Fold::neutral};
      }
      for (int chain = 0; chain < chains; ++chain) totals[chain] = Fold::combine(totals[chain], values[chain]);
    }
    const T own = Fold::combine(Fold::combine(totals[0], totals[1]), Fold::combine(totals[2], totals[3]));
    const T total = teams.combine<Fold>(own);
    if (in_bounds && teams.member() == 0) output[line] = total;
  });
}

}  // namespace gradwell::detail::cuda
