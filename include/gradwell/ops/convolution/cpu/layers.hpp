// Lets the kernels for images convolve volumes.
//
// The layers of all the volumes form one batch of images, and a filter's taps along the depth become further input
// channels: [outputs, inputs, depth, height, width] is read as [outputs, inputs * depth, height, width]. A block of
// output layers stages the input layers that it needs just once, and the kernels' tables of offsets send each such
// channel to its layer.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/ops/windows.hpp"

namespace gradwell::detail::cpu {

/// Which source images each target image reads. A "position" numbers the source's layers with each volume's padding
/// written out. The default is a batch of plain images, where each reads its own.
struct Layers {
  Slide slide = {};
  std::int64_t inputs = 1;   ///< in each volume of the source
  std::int64_t outputs = 1;  ///< in each volume of the target
  std::int64_t skipped = 0;  ///< target images before the first one that is computed

  [[nodiscard]] bool is_flat() const {
    return slide.taps == 1 && slide.stride == 1 && slide.padding == 0 && inputs == outputs;
  }

  /// The position of a target image's first tap.
  [[nodiscard]] std::int64_t position(std::int64_t image) const {
    if (is_flat()) return image;
    image += skipped;
    return image / outputs * period() + image % outputs * slide.stride;
  }

  [[nodiscard]] Range positions(Range images) const {
    return {position(images.begin), position(images.end - 1) + slide.kernel_extent()};
  }

  /// The most positions that `count` consecutive target images can span.
  [[nodiscard]] std::int64_t most_positions(std::int64_t count) const {
    const std::int64_t extent = slide.kernel_extent();
    const std::int64_t seams = extent > slide.stride ? divide_up(count - 1, outputs) : 0;
    return (count - 1) * slide.stride + extent + seams * (extent - slide.stride);
  }

  /// The source image at a position, or -1 for padding.
  [[nodiscard]] std::int64_t source_at(std::int64_t position) const {
    if (is_flat()) return position;
    const std::int64_t layer = position % period() - slide.padding;
    return layer >= 0 && layer < inputs ? position / period() * inputs + layer : -1;
  }

  /// The fewest target images that a block should have, so that it stages little that the next block stages again.
  [[nodiscard]] std::int64_t least_images() const { return slide.kernel_extent() > slide.stride ? 8 : 1; }

  /// Lists the offset of each of a filter's channels, where positions are `layer_step` apart.
  void list_channels(std::int64_t* offsets, std::int64_t channels, std::int64_t channel_step,
                     std::int64_t layer_step) const {
    for (std::int64_t at = 0, first = 0; at < channels; first += channel_step) {
      for (std::int64_t tap = 0; tap < slide.taps; ++tap) offsets[at++] = first + tap * slide.dilation * layer_step;
    }
  }

 private:
  [[nodiscard]] std::int64_t period() const { return (outputs - 1) * slide.stride + slide.kernel_extent(); }
};

/// Volumes whose layers are evenly spaced, as one batch of images.
template <class T>
Image<T> as_planes(Image<T> volumes) {
  if (volumes.layers > 1) volumes.image_stride = volumes.layer_stride;
  volumes.images *= std::exchange(volumes.layers, 1);
  return volumes;
}

/// A contiguous filter for volumes, with its taps along the depth as channels.
template <class T>
Image<T> with_layers_as_channels(Image<T> filter) {
  if (filter.layers > 1) filter.channel_stride = filter.layer_stride;
  filter.channels *= std::exchange(filter.layers, 1);
  return filter;
}

}  // namespace gradwell::detail::cpu
