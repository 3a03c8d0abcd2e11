// Pooling and resampling. Each thread gathers all contributions to one element, so there are no atomic additions.
#pragma once

#include <cstdint>

#include "gradwell/ops/pooling/definitions.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

struct Pixel {
  std::int64_t image, channel, layer, row, column;
};

template <class Axis>
struct ThreeAxes {
  Axis deep, down, across;
};

/// The elements of a dense tensor of images or volumes, in their order in memory.
struct Pixels {
  std::int64_t count, layers, height, width;
  FastDivmod by_channels, by_layers, by_height, by_width;
  bool channels_come_last;

  static Pixels of(const View& view) {
    const Shape& n = view.sizes;
    const std::int64_t depth = spatial_size(view, -3);
    return {view.numel,
            depth,
            n[-2],
            n[-1],
            FastDivmod::by(n[1]),
            FastDivmod::by(depth),
            FastDivmod::by(n[-2]),
            FastDivmod::by(n[-1]),
            is_channels_last(view)};
  }

  /// The length of a table with an entry for each layer, then each row, and then each column.
  [[nodiscard]] __host__ __device__ std::int64_t places() const { return layers + height + width; }

  [[nodiscard]] __device__ ThreeAxes<Span> look_up(const Span* table, const Pixel& at) const {
    return {table[at.layer], table[layers + at.row], table[layers + height + at.column]};
  }

  template <class Body>
  __device__ void for_each(const Body& body) const {
    for_each_index(count, [&](std::int64_t i) {
      std::int64_t rest = i;
      const auto next = [&rest](const FastDivmod& size) {
        const Division parts = size.divide(rest);
        rest = parts.quotient;
        return parts.remainder;
      };
      Pixel at{};
      if (channels_come_last) at.channel = next(by_channels);
      at.column = next(by_width);
      at.row = next(by_height);
      if (layers > 1) at.layer = next(by_layers);
      if (!channels_come_last) at.channel = next(by_channels);
      at.image = rest;
      body(i, at);
    });
  }
};

/// The first of equal values wins, and a NaN beats any number. A dilated window may miss the image: that gives -inf.
template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    max_pool_kernel(T* output, std::int32_t* positions, Pixels pixels, Image<const T> input, ThreeAxes<PoolAxis> axes) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const Span layers = axes.deep.sources(at.layer);
    const Span rows = axes.down.sources(at.row);
    const Span columns = axes.across.sources(at.column);
    auto best = static_cast<T>(-__builtin_huge_val());
    std::int64_t chosen = -1;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t layer = layers.begin; layer < layers.end; layer += axes.deep.slide.dilation) {
      for (std::int64_t row = rows.begin; row < rows.end; row += axes.down.slide.dilation) {
        const T* const line = input.at(at.image, at.channel, row, 0) + layer * input.layer_stride;
        for (std::int64_t column = columns.begin; column < columns.end; column += axes.across.slide.dilation) {
          const T value = line[column * input.column_stride];
          const bool wins = value > best || value != value || chosen < 0;  // NOLINT(misc-redundant-expression)
          if (!wins) continue;
          best = value;
          chosen = (layer * input.height + row) * input.width + column;
        }
      }
    }
    output[i] = best;
    if (positions != nullptr) positions[i] = static_cast<std::int32_t>(chosen);
  });
}

/// Writes the range of source positions for each of the `places` of the written tensor.
template <class Axis>
__global__ void __launch_bounds__(block_threads, 2)
    list_sources_kernel(Span* spans, Pixels pixels, ThreeAxes<Axis> axes) {
  for_each_index(pixels.places(), [&](std::int64_t i) {
    const std::int64_t row = i - pixels.layers;
    spans[i] = row < 0               ? axes.deep.sources(i)
               : row < pixels.height ? axes.down.sources(row)
                                     : axes.across.sources(row - pixels.height);
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    max_pool_backward_kernel(T* output, Pixels pixels, const std::int32_t* positions, Image<const T> gradient,
                             const Span* spans) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const ThreeAxes<Span> over = pixels.look_up(spans, at);
    const std::int64_t position = (at.layer * pixels.height + at.row) * pixels.width + at.column;
    T total = 0;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t layer = over.deep.begin; layer < over.deep.end; ++layer) {
      for (std::int64_t row = over.down.begin; row < over.down.end; ++row) {
        for (std::int64_t column = over.across.begin; column < over.across.end; ++column) {
          const T* const source = gradient.at(at.image, at.channel, row, column) + layer * gradient.layer_stride;
          if (positions[source - gradient.data] == position) total += *source;
        }
      }
    }
    output[i] = total;
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2) filter_totals_kernel(T* totals, Resampler<T> axis) {
  for_each_index(axis.outputs, [&](std::int64_t i) { totals[i] = axis.filter_total(i); });
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    resample_kernel(T* output, Pixels pixels, Image<const T> input, ThreeAxes<Resampler<T>> axes, const Span* spans) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const ThreeAxes<Span> read = pixels.look_up(spans, at);
    T total = 0;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t layer = read.deep.begin; layer < read.deep.end; ++layer) {
      T of_layer = 0;
      GRADWELL_KEEP_ROLLED
      for (std::int64_t row = read.down.begin; row < read.down.end; ++row) {
        const T* const line = input.at(at.image, at.channel, row, 0) + layer * input.layer_stride;
        T of_row = 0;
        GRADWELL_KEEP_ROLLED
        for (std::int64_t column = read.across.begin; column < read.across.end; ++column)
          of_row += axes.across.weight(at.column, column) * line[column * input.column_stride];
        of_layer += axes.down.weight(at.row, row) * of_row;
      }
      total += axes.deep.weight(at.layer, layer) * of_layer;
    }
    output[i] = total;
  });
}

}  // namespace gradwell::detail::cuda
