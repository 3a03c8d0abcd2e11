// Batch norm, with an optional fused ReLU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gradwell/ops/normalization/cpu/channel_sweeps.hpp"

namespace gradwell::detail::cpu {

template <class T, bool backward>
class BatchNormPass {
 public:
  explicit BatchNormPass(const Launch& launch)
      : launch_(launch),
        norm_(Normalization<T>::of(launch, backward)),
        axis_(norm_.how.axis),
        sweeps_(launch, {axis_.length, axis_.inner > 1 ? 0 : axis_.outer, norm_.how.relu, norm_.how.training}) {}

  void run() const {
    for (std::int64_t channel = 0; backward && channel < axis_.length; ++channel) set_forward(channel);
    axis_.inner > 1 ? run_by_channels() : run_by_rows();
  }

 private:
  [[nodiscard]] bool needs_sums() const { return backward || norm_.how.training; }

  void set_forward(std::int64_t channel) const {
    sweeps_.set_forward(channel, norm_.mean[channel], norm_.scale(channel), norm_.shift(channel));
  }

  void conclude(std::int64_t channel, const Moments& total) const {
    if constexpr (backward) {
      T* const grad_bias = launch_.data<T>(ops::NormBackward::grad_bias);
      T* const grad_weight = launch_.data<T>(ops::NormBackward::grad_weight);
      norm_.set_gradients(channel, total, grad_bias, grad_weight);
      const T scale = norm_.scale(channel);
      sweeps_.set_backward(channel, norm_.drift(grad_bias[channel]) * scale,
                           norm_.slope(channel, grad_weight[channel]) * scale);
    } else {
      norm_.settle(channel, total, launch_.data<T>(ops::BatchNorm::running_mean),
                   launch_.data<T>(ops::BatchNorm::running_var));
      set_forward(channel);
    }
  }

  /// For channels-first input. Each channel is written straight after it is summed, while it may still be in cache.
  void run_by_channels() const {
    parallel_for(axis_.length, elementwise_grain / 2 / norm_.count(), [&](Range channels) {
      for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
        const auto plane = [&](std::int64_t outer) { return (outer * axis_.length + channel) * axis_.inner; };
        Moments total{};
        for (std::int64_t outer = 0; needs_sums() && outer < axis_.outer; ++outer)
          sweeps_.sum_plane(plane(outer), axis_.inner, channel, total);
        conclude(channel, total);
        for (std::int64_t outer = 0; outer < axis_.outer; ++outer)
          sweeps_.write_plane(plane(outer), axis_.inner, channel);
      }
    });
  }

  void run_by_rows() const {
    const int tasks = tasks_for_rows(axis_.outer, axis_.length);
    const List<Moments> totals = needs_sums() ? sweeps_.sum_rows(0, tasks) : List<Moments>();
    for (std::int64_t channel = 0; channel < axis_.length; ++channel)
      conclude(channel, needs_sums() ? totals[static_cast<std::size_t>(channel)] : Moments{});
    sweeps_.write_rows(0, tasks);
  }

  const Launch& launch_;
  Normalization<T> norm_;
  Axis axis_;
  ChannelSweeps<T, backward> sweeps_;
};

template <class T, bool backward>
void batch_norm_kernel(const Launch& launch) {
  BatchNormPass<T, backward>(launch).run();
}

template <class T>
inline constexpr CpuKernel kernel<ops::BatchNorm, T> = &batch_norm_kernel<T, false>;
template <class T>
inline constexpr CpuKernel kernel<ops::BatchNormBackward, T> = &batch_norm_kernel<T, true>;

}  // namespace gradwell::detail::cpu
