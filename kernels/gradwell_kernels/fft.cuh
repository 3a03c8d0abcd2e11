// The copies before and after cuFFT, which apply windows and factors, and overlap-add.
#pragma once

#include <cstdint>

#include "gradwell/ops/fft/definitions.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

/// One side of a transform, and the factors for its elements.
template <class T>
struct FftSide {
  std::int64_t count;  ///< of elements, in all the lines
  FastDivmod lines;
  FastDivmod length;
  std::int64_t n;
  bool is_real;
  bool is_one_sided;
  const T* window;  ///< null, except on a real side
  T scale;
  T mirrored_scale;  ///< the whole factor of a one-sided spectrum's mirrored frequencies
};

/// It zeros the imaginary parts that a one-sided spectrum cannot have, for which cuFFT's results are undefined.
template <class T>
__global__ void __launch_bounds__(block_threads)
    copy_fft_side_kernel(FftLines<T> to, FftLines<const T> from, FftSide<T> side) {
  for_each_index(side.count, [&](std::int64_t index) {
    const Division place = side.length.divide(index);
    const Division line = side.lines.divide(place.quotient);
    const std::int64_t k = place.remainder;
    T* const target = to.at(line.quotient, line.remainder) + k * to.step;
    const T* const source = from.at(line.quotient, line.remainder) + k * from.step;
    const bool is_own_mirror = side.is_one_sided && (k == 0 || 2 * k == side.n);
    const T factor = side.is_one_sided && !is_own_mirror ? side.mirrored_scale : side.scale;
    target[0] = source[0] * (side.window != nullptr ? factor * side.window[k] : factor);
    if (!side.is_real) target[1] = is_own_mirror ? 0 : source[1] * factor;
  });
}

struct Overlap {
  std::int64_t samples;  ///< in all the signals
  FastDivmod length;
  FastDivmod hop;
  std::int64_t count;
  std::int64_t width;
};

/// Each thread adds up one sample, in the frames' order.
template <class T>
__global__ void __launch_bounds__(block_threads) overlap_add_kernel(T* output, const T* frames, Overlap overlap) {
  for_each_index(overlap.samples, [&](std::int64_t index) {
    const Division place = overlap.length.divide(index);
    const std::int64_t at = place.remainder;
    const auto last = smaller<std::int64_t>(overlap.hop.divide(at).quotient, overlap.count - 1);
    T total = 0;
    for (std::int64_t frame = at < overlap.width ? 0 : overlap.hop.divide(at - overlap.width).quotient + 1;
         frame <= last; ++frame)
      total += frames[(place.quotient * overlap.count + frame) * overlap.width + at - frame * overlap.hop.divisor];
    output[index] = total;
  });
}

}  // namespace gradwell::detail::cuda
