// Stages row-major images for the kernels whose vectors hold adjacent pixels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/convolution/cpu/stage.hpp"

namespace gradwell::detail::cpu {

/// Copies a box of pixels from each of several planes, and surrounds it with zeros.
template <class T>
struct PlaneCopy {
  T* to;
  const T* from;        ///< the box's first pixel
  Range rows, columns;  ///< the box, within a staged plane
  std::int64_t planes, height, width;
  std::int64_t plane_step, row_step, column_step;  ///< in the source
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/plane_stage_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// The padded input of a block of outputs, as [phases, planes, height, width]. With a stride, each remainder of the
/// rows and columns is a "phase" of its own, so that a tap reads adjacent pixels for adjacent outputs.
template <class T>
class PlaneStage {
 public:
  /// It has room for `planes` channels under `rows` × `columns` outputs. With `aligns`, which needs whole rows of
  /// outputs, each row of the image starts a cache line: a store that straddles two takes several times as long.
  PlaneStage(const Image<T>& source, const Window& window, std::int64_t planes, std::int64_t rows, std::int64_t columns,
             bool aligns = false)
      : height(rows + (window.rows.kernel_extent() - 1) / window.rows.stride),
        width(round_up(columns + (window.columns.kernel_extent() - 1) / window.columns.stride, aligns ? line : 1)),
        source_(source),
        window_(window),
        planes_(planes),
        aligns_(aligns),
        copy_(GRADWELL_DISPATCH(copy_planes<T>)) {}

  /// It includes room for a register tile that starts at the last pixel.
  [[nodiscard]] std::int64_t size() const {
    return round_up(phases(window_.rows) * phases(window_.columns) * phase_size(), 16) + 64;
  }

  /// Of the pixel that a tap reads for the first output, in the first plane.
  [[nodiscard]] std::int64_t offset_of(std::int64_t tap_row, std::int64_t tap_column) const {
    const std::int64_t down = tap_row * window_.rows.dilation;
    const std::int64_t across = tap_column * window_.columns.dilation;
    const std::int64_t phase = down % window_.rows.stride * phases(window_.columns) + across % window_.columns.stride;
    const std::int64_t padding =
        inside(across % window_.columns.stride - window_.columns.padding, window_.columns.stride, source_.width, width)
            .begin;
    return phase * phase_size() + shift(padding) + down / window_.rows.stride * width + across / window_.columns.stride;
  }

  /// Stages the planes from `channel` on, for `count` rows of outputs from `row` and `column` on.
  [[gnu::noinline]] void fill(T* to, std::int64_t image, std::int64_t channel, std::int64_t row, std::int64_t column,
                              std::int64_t count) const {
    const Slide& down = window_.rows;
    const Slide& across = window_.columns;
    for (std::int64_t top = down.start(row), i = phases(down); i > 0; --i, ++top) {
      const Range rows = inside(top, down.stride, source_.height, count + (down.kernel_extent() - 1) / down.stride);
      for (std::int64_t left = across.start(column), j = phases(across); j > 0; --j, ++left) {
        const Range columns = inside(left, across.stride, source_.width, width);
        const bool meets = rows.size() > 0 && columns.size() > 0;
        copy_({to + shift(columns.begin),
               meets ? source_.at(image, channel, top + rows.begin * down.stride, left + columns.begin * across.stride)
                     : source_.data,
               meets ? rows : Range{}, columns, planes_, height, width, source_.channel_stride,
               down.stride * source_.row_stride, across.stride * source_.column_stride});
        to += phase_size();
      }
    }
  }

  std::int64_t height, width;

 private:
  static constexpr std::int64_t line = 64 / sizeof(T);

  [[nodiscard]] std::int64_t phase_size() const { return planes_ * height * width + (aligns_ ? line : 0); }
  [[nodiscard]] std::int64_t shift(std::int64_t padding) const { return aligns_ ? -padding & (line - 1) : 0; }

  static std::int64_t phases(const Slide& slide) { return std::min<std::int64_t>(slide.stride, slide.kernel_extent()); }

  /// Which of the `count` positions `first`, `first + step`, ... lie in the image.
  static Range inside(std::int64_t first, std::int64_t step, std::int64_t size, std::int64_t count) {
    const auto reaching = [&](std::int64_t distance) {
      return std::min(count, distance <= 0 ? 0 : step == 1 ? distance : divide_up(distance, step));
    };
    return {reaching(-first), reaching(size - first)};
  }

  Image<T> source_;
  Window window_;
  std::int64_t planes_;
  bool aligns_;
  void (*copy_)(const PlaneCopy<T>&);
};

}  // namespace gradwell::detail::cpu
