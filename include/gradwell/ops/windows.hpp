// Windows that slide over images: the geometry that convolution and pooling share, for every back end.
#pragma once

#include <cstdint>

#include "gradwell/runtime/storage.hpp"

namespace gradwell::detail {

/// A tensor of shape [images, channels, height, width], or volumes [images, channels, layers, height, width]. A
/// filter's images are its output channels.
template <class T>
struct Image {
  T* data;
  std::int64_t images, channels, height, width;
  std::int64_t image_stride, channel_stride, row_stride, column_stride;
  std::int64_t layers = 1, layer_stride = 0;

  static Image of(const View& view) {
    const Shape& n = view.sizes;
    const Shape& step = view.strides;
    const bool is_volume = n.ndim() == 5;
    return {view.data<T>(),
            n[0],
            n[1],
            n[-2],
            n[-1],
            step[0],
            n[1] == 1 ? 1 : step[1],
            step[-2],
            step[-1],
            is_volume ? n[2] : 1,
            is_volume ? step[2] : 0};
  }

  /// In the first layer.
  GRADWELL_HOST_DEVICE T* at(std::int64_t image, std::int64_t channel, std::int64_t row, std::int64_t column) const {
    return data + (image * image_stride + channel * channel_stride + row * row_stride + column * column_stride);
  }
};

inline bool is_channels_last(const View& images) { return images.sizes[1] > 1 && images.strides[1] == 1; }

struct Span {
  std::int64_t begin;
  std::int64_t end;

  /// The part that lies from 0 up to `limit`.
  [[nodiscard]] GRADWELL_HOST_DEVICE Span within(std::int64_t limit) const {
    const std::int64_t first = begin < 0 ? 0 : begin > limit ? limit : begin;
    return {first, end < first ? first : end > limit ? limit : end};
  }
};

/// How a window moves along one axis.
struct Slide {
  std::int32_t taps = 1;
  std::int32_t stride = 1;
  std::int32_t padding = 0;
  std::int32_t dilation = 1;

  [[nodiscard]] GRADWELL_HOST_DEVICE std::int64_t start(std::int64_t output) const { return output * stride - padding; }
  [[nodiscard]] GRADWELL_HOST_DEVICE std::int64_t kernel_extent() const {
    return (std::int64_t{taps} - 1) * dilation + 1;
  }

  /// The input positions of an output's taps, which are `dilation` apart, less those in the padding.
  [[nodiscard]] GRADWELL_HOST_DEVICE Span inputs_of(std::int64_t output, std::int64_t inputs) const {
    std::int64_t first = start(output);
    const std::int64_t end = first + kernel_extent();
    if (first < 0) first = dilation == 1 ? 0 : (first % dilation + dilation) % dilation;
    return {first, end < inputs ? end : inputs};
  }

  /// The outputs whose windows reach over an input position.
  [[nodiscard]] GRADWELL_HOST_DEVICE Span outputs_over(std::int64_t input, std::int64_t outputs) const {
    const std::int64_t past = input + padding - kernel_extent();
    return Span{past < 0 ? 0 : past / stride + 1, (input + padding) / stride + 1}.within(outputs);
  }
};

struct Window {
  Slide rows;
  Slide columns;
  Slide layers = {};  ///< along a volume's depth

  /// Along a spatial dimension, counted from the end: -1 is the width.
  [[nodiscard]] const Slide& along(int dim) const { return dim == -1 ? columns : dim == -2 ? rows : layers; }
};

}  // namespace gradwell::detail
