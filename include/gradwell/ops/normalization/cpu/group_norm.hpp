// Group norm. Each sample, or each group of a channels-first one, is written straight after it is summed, while it may
// still be in cache.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "gradwell/ops/normalization/cpu/channel_sweeps.hpp"

namespace gradwell::detail::cpu {

template <class T, bool backward>
class GroupNormPass {
 public:
  explicit GroupNormPass(const Launch& launch)
      : launch_(launch),
        how_(launch.parameters.as<GroupNormParameters>()),
        width_(how_.channels / how_.groups),
        mean_(launch.data<T>(ops::Norm::mean)),
        inverse_(launch.data<T>(ops::Norm::inverse_deviation)),
        weight_(launch.data<T>(ops::Norm::weight)),
        bias_(launch.data<T>(ops::Norm::bias)),
        totals_(host_backend().pool(), how_.samples * how_.channels) {}

  void run() const {
    const std::int64_t sample_size = how_.channels * how_.positions;
    if (!how_.channels_last) {
      parallel_for(how_.samples * how_.groups, elementwise_grain / 2 / (width_ * how_.positions),
                   [&](Range groups) { run_by_planes(groups); });
    } else if (const std::int64_t threads = thread_pool.threads();
               how_.samples % threads == 0 || how_.samples > 4 * threads) {
      parallel_for(how_.samples, elementwise_grain / 2 / sample_size, [&](Range samples) { run_by_rows(samples, 1); });
    } else {
      run_by_rows({0, how_.samples}, tasks_for_rows(how_.positions, how_.channels));
    }
    if constexpr (backward) sum_over_samples();
  }

 private:
  using Sweeps = ChannelSweeps<T, backward>;

  // A group's number runs over all the samples, and so does an index into `totals_`.
  [[nodiscard]] Range channels_of(std::int64_t group) const {
    return {group % how_.groups * width_, (group % how_.groups + 1) * width_};
  }
  [[nodiscard]] T weight(std::int64_t channel) const { return weight_ != nullptr ? weight_[channel] : 1; }

  void set_forward(const Sweeps& sweeps, std::int64_t group) const {
    for (Range left = channels_of(group); left.size() > 0; ++left.begin)
      sweeps.set_forward(left.begin, mean_[group], inverse_[group] * weight(left.begin),
                         bias_ != nullptr ? bias_[left.begin] : 0);
  }

  void conclude(const Sweeps& sweeps, std::int64_t group) const {
    const Range channels = channels_of(group);
    Moments total{};
    for (std::int64_t i = 0; i < width_; ++i) {
      const Moments& own = totals_.get()[group * width_ + i];
      const double factor = weight(channels.begin + i);
      merge_totals<backward>(total, backward ? Moments{0, own.mean * factor, own.squares * factor} : own);
    }
    const auto count = static_cast<double>(width_ * how_.positions);
    if constexpr (backward) {
      const double inverse = inverse_[group];
      for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
        sweeps.set_backward(channel, static_cast<T>(total.mean * inverse / count),
                            static_cast<T>(total.squares * inverse * inverse * inverse / count));
      }
    } else {
      mean_[group] = static_cast<T>(total.mean);
      inverse_[group] = static_cast<T>(1 / std::sqrt(total.squares / count + how_.eps));
      set_forward(sweeps, group);
    }
  }

  void run_by_planes(Range groups) const {
    const Sweeps sweeps(launch_, {how_.channels, 0});
    for (std::int64_t group = groups.begin; group < groups.end; ++group) {
      if constexpr (backward) set_forward(sweeps, group);
      const Range planes{group * width_, (group + 1) * width_};
      for (std::int64_t plane = planes.begin; plane < planes.end; ++plane)
        sweeps.sum_plane(plane * how_.positions, how_.positions, plane % how_.channels, totals_.get()[plane] = {});
      conclude(sweeps, group);
      for (std::int64_t plane = planes.begin; plane < planes.end; ++plane)
        sweeps.write_plane(plane * how_.positions, how_.positions, plane % how_.channels);
    }
  }

  void run_by_rows(Range samples, int tasks) const {
    const Sweeps sweeps(launch_, {how_.channels, how_.positions});
    for (std::int64_t sample = samples.begin; sample < samples.end; ++sample) {
      const std::int64_t offset = sample * how_.channels * how_.positions;
      const Range groups{sample * how_.groups, (sample + 1) * how_.groups};
      for (std::int64_t group = groups.begin; backward && group < groups.end; ++group) set_forward(sweeps, group);
      std::copy_n(sweeps.sum_rows(offset, tasks).data(), how_.channels, totals_.get() + sample * how_.channels);
      for (std::int64_t group = groups.begin; group < groups.end; ++group) conclude(sweeps, group);
      sweeps.write_rows(offset, tasks);
    }
  }

  void sum_over_samples() const {
    for (std::int64_t channel = 0; channel < how_.channels; ++channel) {
      double of_bias = 0;
      double of_weight = 0;
      for (std::int64_t sample = 0; sample < how_.samples; ++sample) {
        const Moments& own = totals_.get()[sample * how_.channels + channel];
        of_bias += own.mean;
        of_weight += own.squares * inverse_[sample * how_.groups + channel / width_];
      }
      launch_.data<T>(ops::NormBackward::grad_bias)[channel] = static_cast<T>(of_bias);
      launch_.data<T>(ops::NormBackward::grad_weight)[channel] = static_cast<T>(of_weight);
    }
  }

  const Launch& launch_;
  GroupNormParameters how_;
  std::int64_t width_;  // channels in a group
  T* mean_;
  T* inverse_;
  const T* weight_;
  const T* bias_;
  Scratch<Moments> totals_;  // for each sample and channel
};

template <class T, bool backward>
void group_norm_kernel(const Launch& launch) {
  GroupNormPass<T, backward>(launch).run();
}

template <class T>
inline constexpr CpuKernel kernel<ops::GroupNorm, T> = &group_norm_kernel<T, false>;
template <class T>
inline constexpr CpuKernel kernel<ops::GroupNormBackward, T> = &group_norm_kernel<T, true>;

}  // namespace gradwell::detail::cpu
