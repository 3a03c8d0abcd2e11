// Staging, which direct and Winograd convolution share.
//
// Both work on one block of the image at a time. The block is first "staged": copied into the thread's scratch buffer,
// channels-last and with its halo and zero padding, so that later steps can ignore strides and edges. The micro-kernels
// read it through tables of offsets (indirect convolution), so no im2col buffer is needed. Direct
// convolution skips the copy for a block that is channels-last already, and needs no padding.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/convolution/cpu/correlation.hpp"

namespace gradwell::detail::cpu {

/// The layout of a staging buffer, which holds the input pixels that one block of output needs, halo included.
template <class T>
class Stage {
 public:
  Stage(const ConvolutionLoops<T>& loops, const Image<T>& image, const Window& window, const ImageBlock& largest,
        bool whole_vectors, std::int64_t most_channels = INT64_MAX, const Layers& layers = {})
      : loops_(loops), image_(image), window_(window), layers_(layers) {
    pixel_step = round_up(std::min(image.channels, most_channels), whole_vectors ? loops.lanes : 1);
    // Pad the pixel stride: a multiple of 256 bytes would use only some of the cache's sets.
    if (pixel_step * sizeof(T) % 256 == 0) pixel_step += 64 / sizeof(T);
    row_step = covered(window.columns, largest.columns).size() * pixel_step;
    image_step = covered(window.rows, largest.rows).size() * row_step;
    size = round_up(layers.most_positions(largest.images.size()) * image_step + loops.lanes, 64);
  }

  [[gnu::noinline]] void fill(T* to, const ImageBlock& block, Range channels) const {
    const Range rows = covered(window_.rows, block.rows);
    const Range columns = covered(window_.columns, block.columns);
    const Span across = Span{columns.begin, columns.end}.within(image_.width);
    const Span inside = across.begin < across.end ? Span{rows.begin, rows.end}.within(image_.height) : Span{0, 0};
    for (Range left = layers_.positions(block.images); left.size() > 0; ++left.begin, to += image_step) {
      const std::int64_t image = layers_.source_at(left.begin);
      const Span down = image >= 0 ? inside : Span{0, 0};
      if (down.begin < down.end)
        copy(to + (down.begin - rows.begin) * row_step + (across.begin - columns.begin) * pixel_step, image, down,
             across, channels);
      for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        T* const line = to + (row - rows.begin) * row_step;
        const bool is_real = row >= down.begin && row < down.end;
        if (is_real) std::fill_n(line, (across.begin - columns.begin) * pixel_step, T{0});
        std::fill(is_real ? line + (across.end - columns.begin) * pixel_step : line, line + columns.size() * pixel_step,
                  T{0});
      }
    }
  }

  void fill(T* to, const ImageBlock& block) const { fill(to, block, {0, image_.channels}); }

  /// The block's first input pixel, if the block needs no padding, and the image is channels-last or `takes_planes`.
  /// Otherwise null.
  [[nodiscard]] const T* in_place(const ImageBlock& block, bool takes_planes = false) const {
    const Range rows = covered(window_.rows, block.rows);
    const Range columns = covered(window_.columns, block.columns);
    const bool is_inside = layers_.is_flat() && rows.begin >= 0 && rows.end <= image_.height && columns.begin >= 0 &&
                           columns.end <= image_.width;
    return is_inside && (image_.channel_stride == 1 || takes_planes)
               ? image_.at(block.images.begin, 0, rows.begin, columns.begin)
               : nullptr;
  }

  /// The address range of the block's input pixels, for prefetching. Empty if it is far larger than the staging buffer.
  [[nodiscard]] Prefetcher::Stretch prefetch_range(const ImageBlock& block) const {
    if (!layers_.is_flat()) return {};
    const auto real = [](Range range, std::int64_t limit) { return Span{range.begin, range.end}.within(limit); };
    const Span rows = real(covered(window_.rows, block.rows), image_.height);
    const Span columns = real(covered(window_.columns, block.columns), image_.width);
    if (block.cells() == 0 || rows.begin >= rows.end || columns.begin >= columns.end) return {};
    const T* first = image_.at(block.images.begin, 0, rows.begin, columns.begin);
    const T* last = image_.at(block.images.end - 1, image_.channels - 1, rows.end - 1, columns.end - 1);
    if (last - first > 2 * size) return {};
    return {reinterpret_cast<const char*>(first), reinterpret_cast<const char*>(last)};
  }

  /// Lists where the window starts for each cell of the block.
  void list_cells(std::int64_t* offsets, const ImageBlock& block, bool is_in_place = false) const {
    block.list_offsets(offsets, layers_, is_in_place ? image_.image_stride : image_step,
                       window_.rows.stride * (is_in_place ? image_.row_stride : row_step),
                       window_.columns.stride * (is_in_place ? image_.column_stride : pixel_step));
  }

  std::int64_t pixel_step, row_step, image_step, size;

 private:
  /// Takes a channels-first image a few planes at a time, and prefetches the next few: the hardware cannot follow a
  /// stream for each channel. It goes backwards, as `ConvolutionLoops::stage` does.
  void copy(T* to, std::int64_t image, Span rows, Span columns, Range channels) const {
    constexpr std::int64_t line = 64 / sizeof(T);
    const std::int64_t group = image_.channel_stride == 1 ? channels.size() : line;
    const std::int64_t width = columns.end - columns.begin;
    const bool rows_adjoin = image_.row_stride == width * image_.column_stride && row_step == width * pixel_step;
    const std::int64_t pixels = rows_adjoin ? width * (rows.end - rows.begin) : width;
    for (std::int64_t first = (channels.size() - 1) / group * group; first >= 0; first -= group) {
      for (std::int64_t row = rows.begin; row < (rows_adjoin ? rows.begin + 1 : rows.end); ++row) {
        const T* const from = image_.at(image, channels.begin + first, row, columns.begin);
        for (std::int64_t plane = 1; first > 0 && plane <= group; ++plane) {
          for (std::int64_t at = 0; at < std::min(pixels * image_.column_stride, 4 * line); at += line)
            __builtin_prefetch(from - plane * image_.channel_stride + at, 0, 2);
        }
        loops_.stage(to + (row - rows.begin) * row_step + first, pixel_step,
                     {from, image_.column_stride, image_.channel_stride}, pixels,
                     std::min(group, channels.size() - first));
      }
    }
  }

  static Range covered(const Slide& slide, Range outputs) {
    return {slide.start(outputs.begin), slide.start(outputs.end - 1) + slide.kernel_extent()};
  }

  const ConvolutionLoops<T>& loops_;
  Image<T> image_;
  Window window_;
  Layers layers_;
};

/// 0, step, 2 * step, and so on.
inline void list_multiples(std::int64_t* offsets, std::int64_t count, std::int64_t step) {
  for (std::int64_t i = 0; i < count; ++i) offsets[i] = i * step;
}

/// Splits the thread's scratch buffer into `values` elements followed by `offsets` offsets. `values` is
/// a multiple of 16.
template <class T>
std::pair<T*, std::int64_t*> scratch_with_offsets(std::int64_t values, std::int64_t offsets) {
  T* const first = thread_scratch<T>(static_cast<std::size_t>(values + offsets * std::int64_t{8 / sizeof(T)}));
  return {first, reinterpret_cast<std::int64_t*>(first + values)};
}

}  // namespace gradwell::detail::cpu
