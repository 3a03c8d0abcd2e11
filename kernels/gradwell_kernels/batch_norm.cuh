// Batch norm as jobs for channels.cuh. Each way, one kernel sums the channels and one writes the result.
#pragma once

#include <cstdint>

#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell_kernels/channels.cuh"

namespace gradwell::detail::cuda {

/// Finds each channel's mean and deviation. In eval mode the input is absent, and the sweep is empty.
template <class T>
struct BatchStatistics {
  Normalization<T> norm;
  Reals<T> input;
  T* running_mean;
  T* running_variance;
  T* scale;  ///< may be null

  /// To avoid cancellation in the variance, a thread sums around its own first value. It then moves its sums, in
  /// double, to the channel's first value, which all threads share.
  template <int width>
  __device__ Lanes<ChannelSums, width> sum(const ChannelSweep& sweep) const {
    Lanes<T, width> center{};
    Lanes<TwoSums<T>, width> sums{};
    int count = 0;
    sweep.for_each<width>([&](std::int64_t at, std::int64_t /*index*/) {
      const auto values = input.template load<width>(at);
      if (count++ == 0) center = values;
      for (int lane = 0; lane < width; ++lane) {
        const T distance = values[lane] - center[lane];
        sums[lane] = {sums[lane].terms + distance, sums[lane].products + distance * distance};
      }
    });
    Lanes<ChannelSums, width> moved = in_double(sums);
    if (count == 0) return moved;
    GRADWELL_UNROLLED
    for (int lane = 0; lane < width; ++lane) {
      const double gap = center[lane] - first_value(sweep.channel<width>(lane));
      const ChannelSums own = moved[lane];
      moved[lane] = {own.terms + gap * count, own.products + gap * (2 * own.terms + gap * count)};
    }
    return moved;
  }

  __device__ void conclude(std::int64_t channel, ChannelSums sums) const {
    Moments batch{};
    if (norm.how.training)
      batch = Moments::around(first_value(channel), static_cast<double>(norm.count()), sums.terms, sums.products);
    norm.settle(channel, batch, running_mean, running_variance);
    if (scale != nullptr) scale[channel] = norm.scale(channel);
  }

 private:
  __device__ double first_value(std::int64_t channel) const { return input[channel * norm.how.axis.inner]; }
};

/// The factors of a thread's channels.
template <class T, int width>
struct ChannelFactors {
  Lanes<T, width> mean, scale, shift;

  __device__ ChannelFactors(const Normalization<T>& norm, const ChannelSweep& sweep) {
    for (int lane = 0; lane < width; ++lane) {
      const std::int64_t channel = sweep.channel<width>(lane);
      mean[lane] = norm.mean[channel];
      scale[lane] = norm.scale(channel);
      shift[lane] = norm.shift(channel);
    }
  }

  /// Forward and backward compute this identically, so backward recovers exactly the same ReLU mask.
  __device__ T normalized(int lane, T centered) const { return std::fma(centered, scale[lane], shift[lane]); }
};

template <class T>
struct BatchNormOutput {
  Normalization<T> norm;
  Reals<T> input, output;

  template <int width>
  __device__ void map(const ChannelSweep& sweep) const {
    const ChannelFactors<T, width> factors(norm, sweep);
    sweep.for_each<width>([&](std::int64_t at, std::int64_t /*index*/) {
      auto values = input.template load<width>(at);
      for (int lane = 0; lane < width; ++lane) {
        const T result = factors.normalized(lane, values[lane] - factors.mean[lane]);
        values[lane] = norm.how.relu && result <= 0 ? 0 : result;
      }
      output.store(at, values);
    });
  }
};

/// Its sums give the gradients of the bias and the weight, from which its map gives the input's.
template <class T>
struct BatchNormGradients {
  Normalization<T> norm;
  Reals<T> input, grad_output;
  T* grad_bias;
  T* grad_weight;
  Reals<T> grad_input = {};

  template <int width>
  __device__ Lanes<ChannelSums, width> sum(const ChannelSweep& sweep) const {
    const ChannelFactors<T, width> factors(norm, sweep);
    Lanes<TwoSums<T>, width> sums{};
    sweep.for_each<width>([&](std::int64_t at, std::int64_t /*index*/) {
      visit_lanes(factors, at, [&](int lane, T gradient, T centered) {
        sums[lane] = {sums[lane].terms + gradient, sums[lane].products + gradient * centered};
      });
    });
    return in_double(sums);
  }

  __device__ void conclude(std::int64_t channel, ChannelSums sums) const {
    norm.set_gradients(channel, {0, sums.terms, sums.products}, grad_bias, grad_weight);
  }

  template <int width>
  __device__ void map(const ChannelSweep& sweep) const {
    const ChannelFactors<T, width> factors(norm, sweep);
    Lanes<T, width> drift, slope;
    GRADWELL_UNROLLED
    for (int lane = 0; lane < width; ++lane) {
      const std::int64_t channel = sweep.channel<width>(lane);
      drift[lane] = norm.drift(grad_bias[channel]);
      slope[lane] = norm.slope(channel, grad_weight[channel]);
    }
    sweep.for_each<width>([&](std::int64_t at, std::int64_t /*index*/) {
      Lanes<T, width> result;
      visit_lanes(factors, at, [&](int lane, T gradient, T centered) {
        if (norm.how.training) gradient -= drift[lane] + centered * slope[lane];
        result[lane] = gradient * factors.scale[lane];
      });
      grad_input.store(at, result);
    });
  }

 private:
  /// Calls `body(lane, the gradient before the ReLU, the input less its mean)`.
  template <int width, class Body>
  __device__ void visit_lanes(const ChannelFactors<T, width>& factors, std::int64_t at, const Body& body) const {
    const auto values = input.template load<width>(at);
    const auto gradients = grad_output.template load<width>(at);
    for (int lane = 0; lane < width; ++lane) {
      const T centered = values[lane] - factors.mean[lane];
      body(lane, norm.how.relu && factors.normalized(lane, centered) <= 0 ? 0 : gradients[lane], centered);
    }
  }
};

}  // namespace gradwell::detail::cuda
