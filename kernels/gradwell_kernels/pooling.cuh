// Pooling and resampling. Each thread gathers all contributions to one element, so there are no atomic additions.
#pragma once

#include <cstdint>

#include "gradwell/ops/pooling/definitions.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

struct Pixel {
  std::int64_t image, channel, row, column;
};

/// The elements of a dense tensor of images, in their order in memory.
struct Pixels {
  std::int64_t count;
  FastDivmod fastest, middle, slowest;
  bool channels_come_last;

  static Pixels of(const View& view) {
    const Shape& n = view.sizes;
    if (is_channels_last(view))
      return {view.numel, FastDivmod::by(n[1]), FastDivmod::by(n[3]), FastDivmod::by(n[2]), true};
    return {view.numel, FastDivmod::by(n[3]), FastDivmod::by(n[2]), FastDivmod::by(n[1]), false};
  }

  template <class Body>
  __device__ void for_each(const Body& body) const {
    for_each_index(count, [&](std::int64_t i) {
      const Division a = fastest.divide(i);
      const Division b = middle.divide(a.quotient);
      const Division c = slowest.divide(b.quotient);
      body(i, channels_come_last ? Pixel{c.quotient, a.remainder, c.remainder, b.remainder}
                                 : Pixel{c.quotient, c.remainder, b.remainder, a.remainder});
    });
  }
};

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    max_pool_kernel(T* output, std::int32_t* positions, Pixels pixels, Image<const T> input, Window window) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const Largest<T> best = largest_in_window(input, input.at(at.image, at.channel, 0, 0), window,
                                              window.rows.inputs_of(at.row, input.height),
                                              window.columns.inputs_of(at.column, input.width));
    output[i] = best.value;
    if (positions != nullptr) positions[i] = best.position;
  });
}

/// Writes the range of source positions for each destination row, and then for each destination column.
template <class Axis>
__global__ void __launch_bounds__(block_threads, 2)
    list_sources_kernel(Span* spans, Axis down, std::int64_t height, Axis across, std::int64_t width) {
  for_each_index(height + width,
                 [&](std::int64_t i) { spans[i] = i < height ? down.sources(i) : across.sources(i - height); });
}

/// Finds the pooling windows that cover an input position, along one axis.
struct Coverage {
  Slide slide;
  std::int64_t outputs;

  __device__ Span sources(std::int64_t input) const { return slide.outputs_over(input, outputs); }
};

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    max_pool_backward_kernel(Image<T> output, Pixels pixels, const std::int32_t* positions, Image<const T> gradient,
                             const Span* spans) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const std::int64_t plane = at.image * gradient.image_stride + at.channel * gradient.channel_stride;
    output.data[i] = gradient_at_position(gradient, positions, plane, spans[at.row], spans[output.height + at.column],
                                          at.row * output.width + at.column);
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    resample_kernel(Image<T> output, Pixels pixels, Image<const T> input, Resampler<T> down, Resampler<T> across,
                    const Span* spans) {
  pixels.for_each([&](std::int64_t i, Pixel at) {
    const Span rows = spans[at.row];
    const Span columns = spans[output.height + at.column];
    T total = 0;
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      T of_row = 0;
      GRADWELL_KEEP_ROLLED
      for (std::int64_t column = columns.begin; column < columns.end; ++column) {
        of_row += across.weight(at.column, column) * *input.at(at.image, at.channel, row, column);
      }
      total += down.weight(at.row, row) * of_row;
    }
    output.data[i] = total;
  });
}

}  // namespace gradwell::detail::cuda
