// Depthwise convolution that gives a row-major result. Transposing a row-major input would take longer than convolving
// it, so this takes each channel's plane as it lies.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/convolution/cpu/correlation.hpp"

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
        row_step_(is_in_place_ ? job.source.row_stride
                               : job.target.width + (across_.kernel_extent() - 1) / across_.stride),
        bands_(std::clamp<std::int64_t>(job.target.height * down_.stride * across_.stride * row_step_ / 4096, 1,
                                        std::max<std::int64_t>(job.target.height / (2 * sliding_pixels), 1))),
        phases_(std::min<std::int64_t>(across_.stride, across_.kernel_extent())),
        phase_size_(
            round_up((divide_up(job.target.height, bands_) * down_.stride + down_.kernel_extent()) * row_step_, 16)) {}

  void run() const {
    const Image<T>& target = job_.target;
    const std::int64_t count = target.images * target.channels * bands_;
    const std::int64_t staged_size = is_in_place_ ? 0 : (takes_pairs() ? 4 : phases_) * phase_size_;
    const auto loop = down_.stride == down_.dilation ? GRADWELL_DISPATCH(convolve_plane<T, true>)
                                                     : GRADWELL_DISPATCH(convolve_plane<T, false>);
    parallel_for(count, count / job_.tasks(), [&](Range items) {
      const auto [filter, offsets] =
          scratch_with_offsets<T>(job_.taps() * repeated_weights + staged_size, across_.taps);
      T* const staged = filter + job_.taps() * repeated_weights;
      std::fill_n(staged, staged_size, T{0});  // the padding at the sides stays zero
      for (std::int64_t tap = 0; tap < across_.taps; ++tap)
        offsets[tap] = tap * across_.dilation % across_.stride * phase_size_ + tap * across_.dilation / across_.stride;
      for (std::int64_t item = items.begin; item < items.end; ++item) {
        const std::int64_t image = item / bands_ / target.channels;
        const std::int64_t channel = item / bands_ % target.channels;
        const Range rows = share_of(target.height, static_cast<int>(item % bands_), static_cast<int>(bands_));
        if (item == items.begin || rows.begin == 0) repeat_weights(filter, channel);
        if (!is_in_place_) stage(staged, job_.source.at(image, channel, 0, 0), rows);
        T* const first = target.at(image, channel, rows.begin, 0);
        loop({is_in_place_ ? job_.source.at(image, channel, down_.start(rows.begin), 0) : staged, filter, offsets,
              first, job_.bias != nullptr ? job_.bias[channel] : 0, rows.size(), target.width, down_.taps, across_.taps,
              down_.stride * row_step_, down_.dilation * row_step_, job_.how.relu});
        if (job_.chained != nullptr) job_.chained->fusion->finish(*job_.chained, first, rows.size() * target.width);
      }
    });
  }

 private:
  void repeat_weights(T* to, std::int64_t channel) const {
    for (std::int64_t column = 0; column < across_.taps; ++column) {
      for (std::int64_t row = 0; row < down_.taps; ++row)
        to = std::fill_n(to, repeated_weights, *job_.filter.at(channel, 0, row, column));
    }
  }

  [[nodiscard]] bool takes_pairs() const { return across_.stride * job_.source.column_stride == 2; }

  /// Copies the padded input of some output rows. With a stride, each remainder of the columns gets a plane, or
  /// "phase", of its own, so that a tap reads adjacent pixels.
  void stage(T* to, const T* plane, Range outputs) const {
    const Image<T>& source = job_.source;
    const Span rows{down_.start(outputs.begin), down_.start(outputs.end - 1) + down_.kernel_extent()};
    if (takes_pairs()) {
      T* const pairs = to + 2 * phase_size_;
      const std::int64_t skipped = across_.padding * source.column_stride;
      copy_rows(pairs, 2 * row_step_, plane, 1, rows,
                {skipped, std::min(2 * row_step_, skipped + (source.width - 1) * source.column_stride + 1)});
      return GRADWELL_DISPATCH(split_pairs<T>)(to, to + phase_size_, pairs, (rows.end - rows.begin) * row_step_);
    }
    for (std::int64_t phase = 0; phase < phases_; ++phase) {
      const auto place_of = [&](std::int64_t column) {
        return divide_up(std::max<std::int64_t>(column + across_.padding - phase, 0), across_.stride);
      };
      copy_rows(
          to + phase * phase_size_, row_step_, plane + (across_.start(place_of(0)) + phase) * source.column_stride,
          across_.stride * source.column_stride, rows, {place_of(0), std::min(row_step_, place_of(source.width))});
    }
  }

  /// Fills `columns` of each staged row, from elements that are `from_step` apart. Rows outside the image get zeros.
  void copy_rows(T* to, std::int64_t to_step, const T* from, std::int64_t from_step, Span rows, Range columns) const {
    constexpr std::int64_t size = sizeof(T);
    const Span real = rows.within(job_.source.height);
    if (real.begin >= real.end || columns.size() <= 0)
      return void(std::fill_n(to, (rows.end - rows.begin) * to_step, T{0}));
    to = std::fill_n(to, (real.begin - rows.begin) * to_step, T{0});
    std::fill_n(to + (real.end - real.begin) * to_step, (rows.end - real.end) * to_step, T{0});
    const std::int64_t row_stride = job_.source.row_stride;
    copy_block(size, {reinterpret_cast<std::byte*>(to + columns.begin),
                      {size, to_step * size},
                      reinterpret_cast<const std::byte*>(from + real.begin * row_stride),
                      {from_step * size, row_stride * size},
                      real.end - real.begin,
                      columns.size()});
  }

  const Correlation<T>& job_;
  Slide down_;
  Slide across_;
  bool is_in_place_;
  std::int64_t row_step_;
  std::int64_t bands_;  // of rows, into which each plane is cut to stay in L1
  std::int64_t phases_;
  std::int64_t phase_size_;
};

}  // namespace gradwell::detail::cpu
