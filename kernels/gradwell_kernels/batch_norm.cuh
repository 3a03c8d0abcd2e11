// Batch norm in three kernels: the first sums pieces of each channel, the second merges those partial sums, and the
// third writes the output or the input's gradient.
#pragma once

#include <cstdint>

#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/teams.cuh"

namespace gradwell::detail::cuda {

template <class T>
struct TwoSums {
  T terms;
  T products;

  __device__ static TwoSums combine(TwoSums a, TwoSums b) { return {a.terms + b.terms, a.products + b.products}; }
};

template <class T, bool backward>
struct BatchNorm : Normalization<T> {
  const T* gradient;
  T* first_result;   ///< the running mean, or backward the bias's gradient
  T* second_result;  ///< the running variance, or backward the weight's gradient
  FastDivmod channels;
  FastDivmod inner;

  /// Forward and backward compute this identically, so backward recovers exactly the same ReLU mask.
  __device__ T normalized(std::int64_t channel, T centered) const {
    return std::fma(centered, this->scale(channel), this->shift(channel));
  }

  __device__ T gradient_at(std::int64_t at, std::int64_t channel, T centered) const {
    return this->how.relu && normalized(channel, centered) <= 0 ? 0 : gradient[at];
  }

  /// The sums of the CPU's `sum_patch`, over a channel's values `first` to `end`. All threads of the
  /// block must call it.
  __device__ TwoSums<T> sum(const Teams& teams, std::int64_t channel, std::int64_t first, std::int64_t end,
                            T center) const {
    TwoSums<T> own{0, 0};
    for (std::int64_t i = first + teams.member(); i < end; i += teams.size) {
      const Division place = inner.divide(i);
      const std::int64_t at = (place.quotient * channels.divisor + channel) * inner.divisor + place.remainder;
      const T centered = this->input[at] - center;
      const T term = backward ? gradient_at(at, channel, centered) : centered;
      own = {own.terms + term, own.products + term * centered};
    }
    return teams.combine<TwoSums<T>>(own);
  }

  __device__ static Moments combine(Moments a, Moments b) {
    merge_totals<backward>(a, b);
    return a;
  }
};

/// `parts` is [pieces, channels].
template <class T, bool backward>
__global__ void __launch_bounds__(block_threads, 2)
    sum_channels_kernel(Moments* parts, BatchNorm<T, backward> norm, Teams teams, std::int64_t piece) {
  teams.for_each_line([&](std::int64_t line, bool in_bounds) {
    const Division place = norm.channels.divide(line);
    const std::int64_t first = place.quotient * piece;
    const std::int64_t count = smaller(piece, norm.count() - first);
    const std::int64_t end = in_bounds ? first + count : first;
    // The forward pass finds the mean first, to avoid cancellation in the variance.
    const T center = backward ? norm.mean[place.remainder]
                              : norm.sum(teams, place.remainder, first, end, 0).terms / static_cast<T>(count);
    const TwoSums<T> sums = norm.sum(teams, place.remainder, first, end, center);
    if (!in_bounds || teams.member() != 0) return;
    parts[line] = backward ? Moments{0, sums.terms, sums.products}
                           : Moments::around(center, static_cast<double>(count), sums.terms, sums.products);
  });
}

template <class T, bool backward>
__global__ void __launch_bounds__(block_threads, 2)
    conclude_channels_kernel(const Moments* parts, BatchNorm<T, backward> norm, Teams teams, std::int64_t pieces) {
  teams.for_each_line([&](std::int64_t channel, bool in_bounds) {
    Moments total{};
    for (std::int64_t i = teams.member(); i < pieces; i += teams.size)
      merge_totals<backward>(total, parts[i * teams.lines + channel]);
    total = teams.combine<BatchNorm<T, backward>>(total);
    if (!in_bounds || teams.member() != 0) return;
    if constexpr (backward) {
      norm.set_gradients(channel, total, norm.first_result, norm.second_result);
    } else {
      norm.settle(channel, total, norm.first_result, norm.second_result);
    }
  });
}

template <class T, bool backward>
__global__ void __launch_bounds__(block_threads, 2)
    map_channels_kernel(T* output, std::int64_t count, BatchNorm<T, backward> norm) {
  for_each_index(count, [&](std::int64_t at) {
    const std::int64_t channel = norm.channels.divide(norm.inner.divide(at).quotient).remainder;
    const T centered = norm.input[at] - norm.mean[channel];
    if constexpr (backward) {
      T gradient = norm.gradient_at(at, channel, centered);
      if (norm.how.training)
        gradient -=
            norm.drift(norm.first_result[channel]) + centered * norm.slope(channel, norm.second_result[channel]);
      output[at] = gradient * norm.scale(channel);
    } else {
      const T result = norm.normalized(channel, centered);
      output[at] = norm.how.relu && result <= 0 ? 0 : result;
    }
  });
}

}  // namespace gradwell::detail::cuda
