// Depthwise convolution that gives a row-major result. Transposing a row-major input would take longer than convolving
// it, so this takes each channel's plane as it lies.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/convolution/cpu/plane_stage.hpp"

namespace gradwell::detail::cpu {

inline constexpr std::int64_t repeated_weights = 16;  // each fills the widest vector

/// Some rows of one channel's output.
template <class T>
struct DepthwisePlane {
  const T* source;
  const T* filter;                     ///< [columns, rows, repeated_weights]
  const std::int64_t* column_offsets;  ///< of each column of taps, in the source
  T* target;
  T bias;
  std::int64_t height, width, tap_rows, tap_columns, source_step, tap_step;
  bool relu;
  Prefetcher* ahead;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/planar_depthwise_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// The target is contiguous, and no smaller than ops::Convolution::keeps_planes requires.
template <class T>
class PlanarDepthwise {
 public:
  explicit PlanarDepthwise(const Correlation<T>& job)
      : job_(job),
        down_(job.how.rows),
        across_(job.how.columns),
        is_in_place_(across_.stride == 1 && across_.padding == 0 && down_.padding == 0 &&
                     job.source.column_stride == 1),
        band_(std::min(job.target.height,
                       round_up(std::max<std::int64_t>(2048 / (down_.stride * job.source.width), 16), sliding_pixels))),
        // A tile runs down the rows, so they need no phases.
        stage_(job.source, {{static_cast<std::int32_t>(down_.kernel_extent()), 1, down_.padding}, across_}, 1,
               (band_ + job.target.height % band_ - 1) * down_.stride + 1, job.target.width, true) {}

  void run() const {
    const Image<T>& source = job_.source;
    const Image<T>& target = job_.target;
    const std::int64_t bands = target.height / band_;  // the last takes the remainder too
    const std::int64_t count = target.images * target.channels * bands;
    const std::int64_t row_step = is_in_place_ ? source.row_stride : stage_.width;
    const auto loop = down_.stride == down_.dilation ? GRADWELL_DISPATCH(convolve_plane<T, true>)
                                                     : GRADWELL_DISPATCH(convolve_plane<T, false>);
    parallel_for(count, count / job_.tasks(), [&](Range items) {
      const auto [filter, offsets] =
          scratch_with_offsets<T>(job_.taps() * repeated_weights + (is_in_place_ ? 0 : stage_.size()), across_.taps);
      T* const staged = filter + job_.taps() * repeated_weights;
      for (std::int64_t tap = 0; tap < across_.taps; ++tap)
        offsets[tap] = is_in_place_ ? tap * across_.dilation : stage_.offset_of(0, tap);
      std::int64_t image = items.begin / bands / target.channels;
      std::int64_t channel = items.begin / bands % target.channels;
      std::int64_t row = items.begin % bands * band_;
      for (std::int64_t item = items.begin; item < items.end; ++item) {
        if (item == items.begin || row == 0) repeat_weights(filter, channel);
        const std::int64_t first = row;
        const std::int64_t end = row + 2 * band_ > target.height ? target.height : row + band_;
        if (!is_in_place_)
          stage_.fill(staged, image, channel, first * down_.stride, 0, (end - first - 1) * down_.stride + 1);
        Prefetcher ahead{following(image, channel, end), {}};
        loop({is_in_place_ ? source.at(image, channel, down_.start(first), 0) : staged, filter, offsets,
              target.at(image, channel, first, 0), job_.bias != nullptr ? job_.bias[channel] : 0, end - first,
              target.width, down_.taps, across_.taps, down_.stride * row_step, down_.dilation * row_step, job_.how.relu,
              &ahead});
        if (job_.chained != nullptr)
          job_.chained->fusion->finish(*job_.chained, target.at(image, channel, first, 0),
                                       (end - first) * target.width);
        row = end;
        if (row < target.height) continue;
        row = 0;
        if (++channel == target.channels) channel = 0, ++image;
      }
    });
  }

 private:
  /// The input after that of the rows before `end`. Only a long filter has the time to fetch it meanwhile.
  [[nodiscard]] Prefetcher::Stretch following(std::int64_t image, std::int64_t channel, std::int64_t end) const {
    const Image<T>& source = job_.source;
    if (job_.taps() <= 9 || source.row_stride != source.width || source.channel_stride != source.height * source.width)
      return {};
    const std::int64_t row = std::clamp<std::int64_t>(down_.start(end - 1) + down_.kernel_extent(), 0, source.height);
    const T* const first = source.at(image, channel, row, 0);
    const std::int64_t rest = source.at(image, source.channels, 0, 0) - first;
    return {reinterpret_cast<const char*>(first),
            reinterpret_cast<const char*>(first + std::min(rest, 2 * band_ * down_.stride * source.width))};
  }

  void repeat_weights(T* to, std::int64_t channel) const {
    for (std::int64_t column = 0; column < across_.taps; ++column) {
      for (std::int64_t row = 0; row < down_.taps; ++row)
        to = std::fill_n(to, repeated_weights, *job_.filter.at(channel, 0, row, column));
    }
  }

  const Correlation<T>& job_;
  Slide down_;
  Slide across_;
  bool is_in_place_;
  std::int64_t band_;  // each plane is cut into bands of so many rows, to stay in L1
  PlaneStage<T> stage_;
};

}  // namespace gradwell::detail::cpu
