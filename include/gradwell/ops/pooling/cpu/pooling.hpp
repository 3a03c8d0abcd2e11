// Max pooling, and the linear maps behind average pooling and interpolation. Each pass writes every element once, a row
// at a time. The rows that one reads, from whichever layers, are listed first, so the loops serve volumes too.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/convolution/cpu/plane_stage.hpp"
#include "gradwell/ops/pooling/definitions.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

/// A row that an output row reads.
template <class T>
struct SourceRow {
  std::int64_t offset;    ///< within one channel of one image
  std::int32_t position;  ///< of its first pixel, for max pooling
  T weight;               ///< for resampling
};

/// What each position along an axis reads.
template <class T>
struct AxisTaps {
  List<Span> spans;
  std::int64_t dilation = 1;
  std::int64_t longest = 1;  ///< the most sources that a position has
  List<T> weights = {};      ///< `longest` for each position; empty for max pooling
  /// Positions that each have `longest` sources, and start `regular_step` after the one before.
  Span regular = {0, 0};
  std::int64_t regular_step = 0;
  /// For resampling: how many positions from each have its sources and weights, as when an image is enlarged.
  List<std::int64_t> alike = {};
  std::int64_t distinct = 0;  ///< the number of such runs

  template <class Axis>
  AxisTaps(const Axis& axis, std::int64_t written, std::int64_t step)
      : spans(static_cast<std::size_t>(written)), dilation(step) {
    for (std::int64_t target = 0; target < written; ++target) {
      const Span span = spans.data()[target] = axis.sources(target);
      longest = std::max(longest, count_of(span));
    }
    const Span* const all = spans.data();
    regular = {written / 2, written / 2};
    if (written < 3) return;
    regular_step = all[regular.begin + 1].begin - all[regular.begin].begin;
    const auto fits = [&](std::int64_t at) {
      return count_of(all[at]) == longest &&
             all[at].begin == all[written / 2].begin + (at - written / 2) * regular_step;
    };
    while (regular.end < written && fits(regular.end)) ++regular.end;
    while (regular.end > regular.begin && regular.begin > 0 && fits(regular.begin - 1)) --regular.begin;
  }

  [[nodiscard]] std::int64_t count_of(Span span) const {
    if (span.end <= span.begin) return 0;
    return dilation == 1 ? span.end - span.begin : divide_up(span.end - span.begin, dilation);
  }
};

/// One row of the written tensor: of all its channels if `channels` is above 1, and otherwise of one plane.
template <class T>
struct PooledRow {
  T* output;
  std::int64_t output_step;  ///< between pixels
  const T* input;            ///< the image's or the plane's first element
  std::int64_t input_step, input_width;
  std::int64_t channels;
  std::int64_t position;  ///< of the first pixel that is written
  std::span<const SourceRow<T>> rows;
  const AxisTaps<T>* columns;
  T* room;  ///< for a row of the input, and a vector more
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/pooling/cpu/pooling_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T>
void list_source_rows(SourceRow<T>* to, const Image<const T>& input, const AxisTaps<T>& deep, std::int64_t layer,
                      const AxisTaps<T>& down, std::int64_t row) {
  const Span layers = deep.spans.data()[layer];
  const Span rows = down.spans.data()[row];
  for (std::int64_t k = layers.begin; k < layers.end; k += deep.dilation) {
    for (std::int64_t i = rows.begin; i < rows.end; i += down.dilation) {
      const T weight = down.weights.empty() ? 1
                                            : deep.weights.data()[layer * deep.longest + k - layers.begin] *
                                                  down.weights.data()[row * down.longest + i - rows.begin];
      *to++ = {k * input.layer_stride + i * input.row_stride,
               static_cast<std::int32_t>((k * input.height + i) * input.width), weight};
    }
  }
}

/// Whether a vector can hold the channels of one pixel.
template <class T>
bool has_whole_pixels(const Image<T>& output, const Image<const T>& input) {
  return output.channel_stride == 1 && input.channel_stride == 1 && output.channels > 1;
}

/// Calls `body(row)` for each PooledRow. `taps_along(dim)` makes an axis's AxisTaps.
template <class T, class TapsAlong, class Body>
void for_output_rows(const Image<T>& output, const Image<const T>& input, const TapsAlong& taps_along,
                     const Body& body) {
  const AxisTaps<T> deep = taps_along(-3);
  const AxisTaps<T> down = taps_along(-2);
  const AxisTaps<T> across = taps_along(-1);
  const bool has_pixels = has_whole_pixels(output, input);
  const std::int64_t planes = has_pixels ? 1 : output.channels;
  const bool is_dense = output.column_stride == (has_pixels ? output.channels : 1);
  const std::int64_t most_rows = deep.longest * down.longest;
  const std::int64_t row_work = std::max(output.width, input.width) * most_rows * (has_pixels ? output.channels : 4);
  // The lists of small planes are made once, and serve them all.
  const std::int64_t plane_rows = output.layers * output.height;
  const std::int64_t lists = plane_rows * most_rows <= 512 ? plane_rows : 1;
  parallel_for(output.images * planes * plane_rows, elementwise_grain / row_work, [&](Range lines) {
    auto* const rows = thread_scratch<SourceRow<T>>(static_cast<std::size_t>(lists * most_rows + input.width + 16));
    PooledRow<T> job{nullptr,     output.column_stride,
                     nullptr,     input.column_stride,
                     input.width, has_pixels ? output.channels : 1,
                     0,           {},
                     &across,     reinterpret_cast<T*>(rows + lists * most_rows)};
    std::int64_t row = lines.begin % output.height;
    std::int64_t layer = lines.begin / output.height % output.layers;
    std::int64_t plane = lines.begin / plane_rows % planes;
    std::int64_t image = lines.begin / plane_rows / planes;
    for (std::int64_t done = 0; done < lines.size(); ++done) {
      const std::int64_t line = layer * output.height + row;
      SourceRow<T>* const list = rows + (lists == plane_rows ? line * most_rows : 0);
      if (lists != plane_rows || done < plane_rows) list_source_rows(list, input, deep, layer, down, row);
      job.rows = {list, static_cast<std::size_t>(deep.count_of(deep.spans.data()[layer]) *
                                                 down.count_of(down.spans.data()[row]))};
      job.output = output.at(image, plane, row, 0) + layer * output.layer_stride;
      job.input = input.at(image, plane, 0, 0);
      job.position = line * output.width;
      if (done > 0 && row > 0 && is_dense && !down.alike.empty() && down.alike.data()[row - 1] > 1) {
        std::copy_n(job.output - output.row_stride, output.width * job.channels, job.output);
      } else {
        body(job);
      }
      if (++row < output.height) continue;
      row = 0;
      if (++layer < output.layers) continue;
      layer = 0;
      if (++plane < planes) continue;
      plane = 0;
      ++image;
    }
  });
}

template <class T>
void max_pool_kernel(const Launch& launch) {
  const auto output = Image<T>::of(launch.output());
  auto* const positions = launch.data<std::int32_t>(ops::MaxPool::positions);
  const auto by_pixel = GRADWELL_DISPATCH(max_pool_pixels<T>);
  const auto by_plane = positions != nullptr ? GRADWELL_DISPATCH(max_pool_plane_row<T, true>)
                                             : GRADWELL_DISPATCH(max_pool_plane_row<T, false>);
  const auto taps_along = [&](int dim) {
    const PoolAxis axis = PoolAxis::of(launch, ops::MaxPool::input, dim, false);
    return AxisTaps<T>(axis, axis.written, axis.slide.dilation);
  };
  for_output_rows(output, Image<const T>::of(launch.view(ops::MaxPool::input)), taps_along,
                  [&](const PooledRow<T>& row) {
                    (row.channels > 1 ? by_pixel : by_plane)(
                        row, positions != nullptr ? positions + (row.output - output.data) : nullptr);
                  });
}

/// Each window adds its gradient where it chose. Channels-last pixels gather from the windows over them instead, in
/// vectors, unless those are the few large ones of adaptive pooling.
template <class T>
void max_pool_backward_kernel(const Launch& launch) {
  const auto output = Image<T>::of(launch.output());
  const auto input = Image<const T>::of(launch.view(ops::MaxPoolBackward::grad_output));
  const auto* const positions = launch.data<std::int32_t>(ops::MaxPoolBackward::positions);
  const std::int64_t pixels = output.layers * output.height * output.width;
  const std::int64_t windows = input.layers * input.height * input.width;
  const std::int64_t channels = has_whole_pixels(output, input) ? output.channels : 1;  // that lie side by side
  if (channels > 1 && !(launch.parameters.as<MaxPoolParameters>().adaptive && pixels >= 16 * windows)) {
    const auto route = GRADWELL_DISPATCH(route_pixels<T>);
    const auto taps_along = [&](int dim) {
      const PoolAxis axis = PoolAxis::of(launch, ops::MaxPoolBackward::grad_output, dim, true);
      return AxisTaps<T>(axis, axis.written, 1);
    };
    return for_output_rows(output, input, taps_along,
                           [&](const PooledRow<T>& row) { route(row, positions + (row.input - input.data)); });
  }
  const std::int64_t grain = elementwise_grain / ((pixels + windows) * channels);
  parallel_for(output.images * output.channels / channels, grain, [&](Range planes) {
    for (std::int64_t plane = planes.begin; plane < planes.end; ++plane) {
      T* const to = output.data + plane * pixels * channels;
      std::memset(to, 0, static_cast<std::size_t>(pixels * channels) * sizeof(T));
      std::int64_t channel = 0;
      for (std::int64_t i = plane * windows * channels, end = i + windows * channels; i < end; ++i) {
        if (positions[i] >= 0) to[positions[i] * channels + channel] += input.data[i];
        channel = channel + 1 < channels ? channel + 1 : 0;
      }
    }
  });
}

template <class T>
AxisTaps<T> weighted_taps(Resampler<T> axis) {
  List<T> totals;
  for (std::int64_t i = 0; axis.is_antialiased() && i < axis.outputs; ++i) totals.push_back(axis.filter_total(i));
  axis.totals = totals.data();
  const std::int64_t written = axis.transposed ? axis.inputs : axis.outputs;
  AxisTaps<T> taps(axis, written, 1);
  taps.weights.resize(static_cast<std::size_t>(written * taps.longest));
  for (std::int64_t target = 0; target < written; ++target) {
    T* next = taps.weights.data() + target * taps.longest;
    for (Span left = taps.spans.data()[target]; left.begin < left.end; ++left.begin)
      *next++ = axis.weight(target, left.begin);
  }
  taps.alike.resize(static_cast<std::size_t>(written));
  for (std::int64_t target = written - 1; target >= 0; --target) {
    const Span* const span = taps.spans.data() + target;
    const T* const weights = taps.weights.data() + target * taps.longest;
    const bool repeats = target + 1 < written && span[0].begin == span[1].begin && span[0].end == span[1].end &&
                         std::equal(weights, weights + taps.count_of(*span), weights + taps.longest);
    taps.alike.data()[target] = repeats ? taps.alike.data()[target + 1] + 1 : 1;
    taps.distinct += repeats ? 0 : 1;
  }
  return taps;
}

/// For an output of one pixel, as of a global average. Each thread sums some of the rows that it reads, which are those
/// that the same thread has just written.
template <class T, class Loop>
void resample_in_shares(const PooledRow<T>& whole, int tasks, Loop loop) {
  const std::int64_t padded = round_up(whole.channels, 16);
  const Scratch<T> sums(host_backend().pool(), tasks * padded);
  parallel_tasks(tasks, [&](int task) {
    const Range rows = share_of(std::ssize(whole.rows), task, tasks);
    PooledRow<T> part = whole;
    part.rows = whole.rows.subspan(static_cast<std::size_t>(rows.begin), static_cast<std::size_t>(rows.size()));
    part.output = sums.get() + task * padded;
    loop(part);
  });
  std::copy_n(sums.get(), whole.channels, whole.output);
  for (int task = 1; task < tasks; ++task) {
    for (std::int64_t i = 0; i < whole.channels; ++i) whole.output[i] += sums.get()[task * padded + i];
  }
}

template <class T>
void resample_kernel(const Launch& launch) {
  const auto by_pixel = GRADWELL_DISPATCH(resample_pixels<T>);
  const auto by_plane = GRADWELL_DISPATCH(resample_plane_row<T>);
  const auto output = Image<T>::of(launch.output());
  const View& input = launch.view(ops::Resample::input);
  const int tasks = launch.output().numel == output.channels ? task_count(input.numel, elementwise_grain / 4) : 1;
  for_output_rows(
      output, Image<const T>::of(input), [&](int dim) { return weighted_taps(Resampler<T>::of(launch, dim)); },
      [&](const PooledRow<T>& row) {
        if (row.channels == 1) return by_plane(row);
        tasks > 1 ? resample_in_shares(row, tasks, by_pixel) : by_pixel(row);
      });
}

template <class T>
inline constexpr CpuKernel kernel<ops::MaxPool, T> = &max_pool_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::MaxPoolBackward, T> = &max_pool_backward_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Resample, T> = &resample_kernel<T>;

}  // namespace gradwell::detail::cpu
