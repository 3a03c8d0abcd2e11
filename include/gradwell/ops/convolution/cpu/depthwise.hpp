// Depthwise convolution of channels-last images. It does too little with each pixel to pay for staging, so it reads the
// image in place, a line at a time, and leaves out the taps that fall in the padding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "gradwell/ops/convolution/cpu/tap_products.hpp"

namespace gradwell::detail::cpu {

/// Output pixels along a line.
template <class T>
struct DepthwiseRun {
  const T* source;  ///< under the first tap that meets the image
  const T* filter;  ///< that tap's, in [rows, columns, channels]
  T* target;
  const T* bias;
  std::int64_t pixels, channels, tap_rows, tap_columns;
  std::int64_t source_step, target_step, tap_step, tap_row_step, filter_row_step;
  bool relu;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/depthwise_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T>
class DepthwiseConvolution {
 public:
  static bool suits(const Correlation<T>& job) {
    return job.is_depthwise() && job.layers.is_flat() && job.source.channel_stride == 1 &&
           job.target.channel_stride == 1 && job.source.channels >= job.loops->lanes;
  }

  DepthwiseConvolution(const Correlation<T>& job, bool is_narrow)
      : job_(job), source_(job.source), target_(job.target), channels_(source_.channels), is_narrow_(is_narrow) {}

  void write_target() const {
    std::optional<Scratch<T>> room;
    const T* const filter = job_.arranged_filter(room, job_.taps() * channels_, [&](T* packed) {
      for_each_weight(
          [&](T& weight, std::int64_t tap, std::int64_t channel) { packed[tap * channels_ + channel] = weight; });
    });
    const Slide& across = job_.how.columns;
    const bool slides = across.stride == across.dilation || across.stride == 2 * across.dilation;
    // A long line is cut up too, so that threads can share it, and an epilogue finds it in the cache.
    const std::int64_t width = even_block(target_.width, std::max<std::int64_t>(16384 / channels_, 64), 8);
    const std::int64_t pieces = divide_up(target_.width, width);
    const std::int64_t count = target_.images * target_.height * pieces;
    parallel_for(count, count / job_.tasks(), [&](Range items) {
      for (std::int64_t item = items.begin; item < items.end; ++item) {
        const std::int64_t image = item / pieces / target_.height;
        const std::int64_t row = item / pieces % target_.height;
        const Range piece{item % pieces * width, std::min((item % pieces + 1) * width, target_.width)};
        slides ? slide_along(filter, image, row, piece) : run_along(filter, image, row, piece);
        if (job_.chained != nullptr)
          finish_rows<T>(*job_.chained, target_.at(image, 0, row, piece.begin), piece.size(), channels_, channels_);
      }
    });
  }

  void write_filter() const {
    const Slide& across = job_.how.columns;
    const std::int64_t padded = round_up(channels_, 16);
    const std::int64_t size = job_.taps() * padded;
    const std::int64_t width = even_block(target_.width, std::max<std::int64_t>(2048 / channels_, 32), 1);
    const std::int64_t pieces = divide_up(target_.width, width);
    const std::int64_t count = target_.images * target_.height * pieces;
    const auto tasks = static_cast<int>(std::min<std::int64_t>(job_.tasks(), count));
    const auto add = GRADWELL_DISPATCH_NARROW(is_narrow_, add_depthwise_tap<T>);
    const Scratch<double> totals(host_backend().pool(), tasks * size);
    parallel_tasks(tasks, [&](int task) {
      double* const own = totals.get() + task * size;
      T* const sums = thread_scratch<T>(static_cast<std::size_t>(size));
      std::fill_n(own, size, 0.0);
      std::fill_n(sums, size, T{0});
      const Range items = share_of(count, task, tasks);
      for (std::int64_t item = items.begin; item < items.end; ++item) {
        const std::int64_t image = item / pieces / target_.height;
        const std::int64_t row = item / pieces % target_.height;
        const Range piece{item % pieces * width, std::min((item % pieces + 1) * width, target_.width)};
        for (Range rows = taps_inside(job_.how.rows, row, source_.height); rows.size() > 0; ++rows.begin) {
          for (std::int64_t tap = 0; tap < across.taps; ++tap) {
            const Range pixels = unpadded_outputs(across, tap, piece, source_.width);
            if (pixels.size() == 0) continue;
            add(sums + (rows.begin * across.taps + tap) * padded, under(image, row, pixels.begin, rows.begin, tap),
                across.stride * source_.column_stride, target_.at(image, 0, row, pixels.begin), target_.column_stride,
                pixels.size(), channels_);
          }
        }
        // Move the sums to double now and then, so that their error does not grow with the batch.
        if (item % 256 != 255 && item + 1 < items.end) continue;
        for (std::int64_t i = 0; i < size; ++i) own[i] += std::exchange(sums[i], T{0});
      }
    });
    for_each_weight([&](T& weight, std::int64_t tap, std::int64_t channel) {
      double total = 0;
      for (int task = 0; task < tasks; ++task) total += totals.get()[task * size + tap * padded + channel];
      weight = static_cast<T>(total);
    });
  }

 private:
  [[nodiscard]] DepthwiseRun<T> run_of(const T* source, const T* filter, T* target, std::int64_t pixels,
                                       std::int64_t tap_rows, std::int64_t tap_columns) const {
    const Slide& across = job_.how.columns;
    return {source,
            filter,
            target,
            job_.bias,
            pixels,
            channels_,
            tap_rows,
            tap_columns,
            across.stride * source_.column_stride,
            target_.column_stride,
            across.dilation * source_.column_stride,
            job_.how.rows.dilation * source_.row_stride,
            across.taps * channels_,
            job_.how.relu};
  }

  /// The taps meet only every dilation-th column, and those are the line's inputs.
  void slide_along(const T* filter, std::int64_t image, std::int64_t row, Range piece) const {
    const Slide& across = job_.how.columns;
    const Range rows = taps_inside(job_.how.rows, row, source_.height);
    const std::int64_t start = across.start(piece.begin);
    const std::int64_t first = across.dilation == 1 ? 0 : (start % across.dilation + across.dilation) % across.dilation;
    const bool meets = rows.size() > 0 && first < source_.width;
    const std::int64_t top = job_.how.rows.start(row) + rows.begin * job_.how.rows.dilation;
    const auto loop = across.stride == across.dilation ? GRADWELL_DISPATCH_NARROW(is_narrow_, depthwise_line<T, 1>)
                                                       : GRADWELL_DISPATCH_NARROW(is_narrow_, depthwise_line<T, 2>);
    loop(run_of(meets ? source_.at(image, 0, top, first) : source_.data,
                meets ? filter + rows.begin * across.taps * channels_ : filter, target_.at(image, 0, row, piece.begin),
                piece.size(), meets ? rows.size() : 0, across.taps),
         (start - first) / across.dilation, meets ? divide_up(source_.width - first, across.dilation) : 0);
  }

  /// For any stride: the pixels near the sides go one at a time, each with the taps that meet the image.
  void run_along(const T* filter, std::int64_t image, std::int64_t row, Range piece) const {
    const Slide& across = job_.how.columns;
    const Range inner{unpadded_outputs(across, 0, piece, source_.width).begin,
                      unpadded_outputs(across, across.taps - 1, piece, source_.width).end};
    const bool has_inner = inner.size() > 0 && taps_inside(across, inner.begin, source_.width).size() == across.taps;
    const Range rows = taps_inside(job_.how.rows, row, source_.height);
    for (std::int64_t column = piece.begin, pixels = 0; column < piece.end; column += pixels) {
      const bool is_inner = has_inner && column >= inner.begin && column < inner.end;
      pixels = is_inner ? std::min(inner.end, piece.end) - column : 1;
      const Range columns = is_inner ? Range{0, across.taps} : taps_inside(across, column, source_.width);
      const bool meets = rows.size() > 0 && columns.size() > 0;
      const auto loop = GRADWELL_DISPATCH_NARROW(is_narrow_, depthwise_run<T>);
      loop(run_of(meets ? under(image, row, column, rows.begin, columns.begin) : source_.data,
                  meets ? filter + (rows.begin * across.taps + columns.begin) * channels_ : filter,
                  target_.at(image, 0, row, column), pixels, meets ? rows.size() : 0, columns.size()));
    }
  }

  /// The source's pixel under a tap of an output.
  [[nodiscard]] const T* under(std::int64_t image, std::int64_t row, std::int64_t column, std::int64_t tap_row,
                               std::int64_t tap_column) const {
    const Window& how = job_.how;
    return source_.at(image, 0, how.rows.start(row) + tap_row * how.rows.dilation,
                      how.columns.start(column) + tap_column * how.columns.dilation);
  }

  template <class Body>
  void for_each_weight(const Body& body) const {
    const Image<T>& filter = job_.filter;
    for (std::int64_t tap = 0; tap < job_.taps(); ++tap) {
      T* const first = filter.at(0, 0, tap / filter.width, tap % filter.width);
      for (std::int64_t channel = 0; channel < channels_; ++channel)
        body(first[channel * filter.image_stride], tap, channel);
    }
  }

  const Correlation<T>& job_;
  Image<T> source_;
  Image<T> target_;
  std::int64_t channels_;
  bool is_narrow_;
};

}  // namespace gradwell::detail::cpu
