// Max pooling, and the linear maps behind average pooling and interpolation. Each pass writes every element once.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/pooling/definitions.hpp"

namespace gradwell::detail::cpu {

/// The range of input positions that one output position reads along an axis, and their weights.
template <class T>
struct Taps {
  std::int64_t first;
  std::int64_t count;
  const T* weights;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/pooling/cpu/pooling_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Calls `by_pixel(image, row)` if both tensors are channels-last, and otherwise `by_plane(image, channel, row)`.
template <class T, class ByPixel, class ByPlane>
void for_output_rows(const Image<T>& output, const Image<const T>& input, const ByPixel& by_pixel,
                     const ByPlane& by_plane) {
  const bool has_pixels = output.channel_stride == 1 && input.channel_stride == 1 && output.channels > 1;
  const std::int64_t planes = has_pixels ? 1 : output.channels;
  const std::int64_t row_work = std::max(output.width, input.width) * (has_pixels ? output.channels : 8);
  parallel_for(output.images * planes * output.height, elementwise_grain / row_work, [&](Range lines) {
    for (std::int64_t line = lines.begin; line < lines.end; ++line) {
      const std::int64_t plane = line / output.height;
      const std::int64_t row = line - plane * output.height;
      has_pixels ? by_pixel(plane, row) : by_plane(plane / planes, plane % planes, row);
    }
  });
}

template <class T>
void max_pool_kernel(const Launch& launch) {
  const auto window = launch.parameters.as<Window>();
  const auto output = Image<T>::of(launch.output());
  const auto input = Image<const T>::of(launch.view(ops::MaxPool::input));
  auto* const positions = launch.data<std::int32_t>(ops::MaxPool::positions);
  List<Span> columns;
  for (std::int64_t i = 0; i < output.width; ++i) columns.push_back(window.columns.inputs_of(i, input.width));
  const auto pool_row = GRADWELL_DISPATCH(max_pool_row<T>);
  const auto by_pixel = [&](std::int64_t image, std::int64_t row) {
    T* const to = output.at(image, 0, row, 0);
    pool_row(to, positions != nullptr ? positions + (to - output.data) : nullptr, output.column_stride, input,
             input.at(image, 0, 0, 0), window, window.rows.inputs_of(row, input.height), columns);
  };
  for_output_rows(output, input, by_pixel, [&](std::int64_t image, std::int64_t channel, std::int64_t row) {
    const Span rows = window.rows.inputs_of(row, input.height);
    T* to = output.at(image, channel, row, 0);
    for (const Span span : columns) {
      const Largest<T> best = largest_in_window(input, input.at(image, channel, 0, 0), window, rows, span);
      if (positions != nullptr) positions[to - output.data] = best.position;
      *std::exchange(to, to + output.column_stride) = best.value;
    }
  });
}

template <class T>
void max_pool_backward_kernel(const Launch& launch) {
  const auto window = launch.parameters.as<Window>();
  const auto output = Image<T>::of(launch.view(ops::MaxPoolBackward::grad_input));
  const auto gradient = Image<const T>::of(launch.view(ops::MaxPoolBackward::grad_output));
  const auto* const positions = launch.data<std::int32_t>(ops::MaxPoolBackward::positions);
  List<Span> columns;
  for (std::int64_t i = 0; i < output.width; ++i) columns.push_back(window.columns.outputs_over(i, gradient.width));
  const auto route_row = GRADWELL_DISPATCH(max_pool_backward_row<T>);
  const auto by_pixel = [&](std::int64_t image, std::int64_t row) {
    route_row(output.at(image, 0, row, 0), output.column_stride, row * output.width, gradient, positions,
              image * gradient.image_stride, window.rows.outputs_over(row, gradient.height), columns);
  };
  for_output_rows(output, gradient, by_pixel, [&](std::int64_t image, std::int64_t channel, std::int64_t row) {
    const Span rows = window.rows.outputs_over(row, gradient.height);
    const std::int64_t plane = gradient.at(image, channel, 0, 0) - gradient.data;
    for (std::int64_t i = 0; i < output.width; ++i) {
      *output.at(image, channel, row, i) = gradient_at_position(
          gradient, positions, plane, rows, columns[static_cast<std::size_t>(i)], row * output.width + i);
    }
  });
}

/// The taps of every position along an axis.
template <class T>
struct TapTable {
  List<Taps<T>> taps;
  List<T> weights;

  TapTable(const Resampling& map, std::int64_t read, std::int64_t written, bool transposed) {
    const auto axis = Resampler<T>::between(map, read, written, transposed);
    for (std::int64_t target = 0; target < written; ++target) {
      const Span sources = axis.sources(target);
      taps.push_back({sources.begin, sources.end - sources.begin, nullptr});
      for (std::int64_t source = sources.begin; source < sources.end; ++source)
        weights.push_back(axis.weight(target, source));
    }
    const T* next = weights.data();
    for (Taps<T>& each : taps) each.weights = std::exchange(next, next + each.count);
  }
};

template <class T>
void resample_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<ResampleParameters>();
  const auto output = Image<T>::of(launch.output());
  const auto input = Image<const T>::of(launch.view(ops::Resample::input));
  const TapTable<T> down(how.rows, input.height, output.height, how.transposed);
  const TapTable<T> across(how.columns, input.width, output.width, how.transposed);
  const auto map_row = GRADWELL_DISPATCH(resample_row<T>);
  const auto by_pixel = [&](std::int64_t image, std::int64_t row) {
    map_row(output.at(image, 0, row, 0), output.column_stride, input, input.at(image, 0, 0, 0),
            down.taps[static_cast<std::size_t>(row)], across.taps);
  };
  for_output_rows(output, input, by_pixel, [&](std::int64_t image, std::int64_t channel, std::int64_t row) {
    // Interpolate vertically first, so that each input row is read once.
    const Taps<T>& rows = down.taps[static_cast<std::size_t>(row)];
    T* const blended = thread_scratch<T>(static_cast<std::size_t>(input.width));
    std::fill_n(blended, input.width, T{0});
    for (std::int64_t i = 0; i < rows.count; ++i) {
      const T* from = input.at(image, channel, rows.first + i, 0);
      for (std::int64_t j = 0; j < input.width; ++j) blended[j] += rows.weights[i] * from[j * input.column_stride];
    }
    T* to = output.at(image, channel, row, 0);
    for (const Taps<T>& columns : across.taps) {
      T total = 0;
      for (std::int64_t j = 0; j < columns.count; ++j) total += columns.weights[j] * blended[columns.first + j];
      *std::exchange(to, to + output.column_stride) = total;
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::MaxPool, T> = &max_pool_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::MaxPoolBackward, T> = &max_pool_backward_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Resample, T> = &resample_kernel<T>;

}  // namespace gradwell::detail::cpu
