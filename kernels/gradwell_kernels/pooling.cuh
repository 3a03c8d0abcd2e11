// Pooling and resampling. Each thread gathers all contributions to one element, so there are no atomic additions.
#pragma once

#include <cstdint>

#include "gradwell/ops/pooling/definitions.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/grid.cuh"
#include "gradwell_kernels/reals.cuh"

namespace gradwell::detail::cuda {

struct Pixel {
  std::int64_t image, channel, layer, row, column;
};

template <class Axis>
struct ThreeAxes {
  Axis deep, down, across;
};

/// The elements of a dense tensor of images or volumes, in their order in memory. If channels come last, an item may
/// be several of them.
struct Pixels {
  std::int64_t count, layers, height, width;
  FastDivmod by_channels, by_layers, by_height, by_width;
  bool channels_come_last;

  static Pixels of(const View& view, int channels_at_once = 1) {
    const Shape& n = view.sizes;
    const std::int64_t depth = spatial_size(view, -3);
    return {view.numel / channels_at_once,
            depth,
            n[-2],
            n[-1],
            FastDivmod::by(n[1] / channels_at_once),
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

/// Images or volumes with any strides.
template <class T>
struct SourceImages {
  Reals<T> values;
  std::int64_t height, width;
  std::int64_t image_stride, channel_stride, layer_stride, row_stride, column_stride;

  static SourceImages of(const View& view) {
    const auto image = Image<const std::byte>::of(view);
    return {{view.address(), view.type().dtype},
            image.height,
            image.width,
            image.image_stride,
            image.channel_stride,
            image.layer_stride,
            image.row_stride,
            image.column_stride};
  }

  /// The offset of a row's first pixel.
  __device__ std::int64_t row_at(std::int64_t image, std::int64_t channel, std::int64_t layer, std::int64_t row) const {
    return image * image_stride + channel * channel_stride + layer * layer_stride + row * row_stride;
  }
};

/// The first of equal values wins, and a NaN beats any number. A dilated window may miss the image: that gives -inf.
template <class T, int width>
__global__ void __launch_bounds__(block_threads, 2)
    max_pool_kernel(Reals<T> output, std::int32_t* positions, Pixels pixels, SourceImages<T> input,
                    ThreeAxes<PoolAxis> axes) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const Span layers = axes.deep.sources(at.layer);
    const Span rows = axes.down.sources(at.row);
    const Span columns = axes.across.sources(at.column);
    Lanes<T, width> best;
    Pack<std::int32_t, width> chosen;
    for (int lane = 0; lane < width; ++lane) {
      best[lane] = static_cast<T>(-__builtin_huge_val());
      chosen.lanes[lane] = -1;
    }
    GRADWELL_KEEP_ROLLED
    for (std::int64_t layer = layers.begin; layer < layers.end; layer += axes.deep.slide.dilation) {
      GRADWELL_KEEP_ROLLED
      for (std::int64_t row = rows.begin; row < rows.end; row += axes.down.slide.dilation) {
        const std::int64_t line = input.row_at(at.image, at.channel * width, layer, row);
        GRADWELL_KEEP_ROLLED
        for (std::int64_t column = columns.begin; column < columns.end; column += axes.across.slide.dilation) {
          const auto values = input.values.template load<width>(line + column * input.column_stride);
          for (int lane = 0; lane < width; ++lane) {
            const T value = values[lane];
            // NOLINTNEXTLINE(misc-redundant-expression)
            const bool wins = value > best[lane] || value != value || chosen.lanes[lane] < 0;
            if (!wins) continue;
            best[lane] = value;
            chosen.lanes[lane] = static_cast<std::int32_t>((layer * input.height + row) * input.width + column);
          }
        }
      }
    }
    output.store(i * width, best);
    if (positions != nullptr) *reinterpret_cast<Pack<std::int32_t, width>*>(positions + i * width) = chosen;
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

template <class T, int width>
__global__ void __launch_bounds__(block_threads, 2)
    max_pool_backward_kernel(Reals<T> output, Pixels pixels, const std::int32_t* positions, SourceImages<T> gradient,
                             const Span* spans) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const ThreeAxes<Span> over = pixels.look_up(spans, at);
    const std::int64_t position = (at.layer * pixels.height + at.row) * pixels.width + at.column;
    Lanes<T, width> totals{};
    GRADWELL_KEEP_ROLLED
    for (std::int64_t layer = over.deep.begin; layer < over.deep.end; ++layer) {
      GRADWELL_KEEP_ROLLED
      for (std::int64_t row = over.down.begin; row < over.down.end; ++row) {
        const std::int64_t line = gradient.row_at(at.image, at.channel * width, layer, row);
        GRADWELL_KEEP_ROLLED
        for (std::int64_t column = over.across.begin; column < over.across.end; ++column) {
          const std::int64_t source = line + column * gradient.column_stride;
          const auto chosen = *reinterpret_cast<const Pack<std::int32_t, width>*>(positions + source);
          const auto values = gradient.values.template load<width>(source);
          for (int lane = 0; lane < width; ++lane) totals[lane] += chosen.lanes[lane] == position ? values[lane] : 0;
        }
      }
    }
    output.store(i * width, totals);
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2) filter_totals_kernel(T* totals, Resampler<T> axis) {
  for_each_index(axis.outputs, [&](std::int64_t i) { totals[i] = axis.filter_total(i); });
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    resample_kernel(Reals<T> output, Pixels pixels, SourceImages<T> input, ThreeAxes<Resampler<T>> axes,
                    const Span* spans) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const ThreeAxes<Span> read = pixels.look_up(spans, at);
    T total = 0;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t layer = read.deep.begin; layer < read.deep.end; ++layer) {
      T of_layer = 0;
      GRADWELL_KEEP_ROLLED
      for (std::int64_t row = read.down.begin; row < read.down.end; ++row) {
        const Reals<T> line = input.values + input.row_at(at.image, at.channel, layer, row);
        T of_row = 0;
        GRADWELL_KEEP_ROLLED
        for (std::int64_t column = read.across.begin; column < read.across.end; ++column)
          of_row += axes.across.weight(at.column, column) * line[column * input.column_stride];
        of_layer += axes.down.weight(at.row, row) * of_row;
      }
      total += axes.deep.weight(at.layer, layer) * of_layer;
    }
    output.set(i, total);
  });
}

}  // namespace gradwell::detail::cuda
