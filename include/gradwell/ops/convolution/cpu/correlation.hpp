// Shared by direct and Winograd convolution.
//
// Both work on one block of the image at a time. The block is first "staged": copied into the thread's scratch buffer,
// channels-last and with its halo and zero padding, so that later steps can ignore strides and edges. The micro-kernels
// read it through tables of offsets (indirect convolution), so no im2col buffer is needed. Direct
// convolution skips the copy for a block that is channels-last already, and needs no padding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/ops/convolution/cpu/indexed_product.hpp"
#include "gradwell/ops/convolution/definitions.hpp"
#include "gradwell/runtime/launch.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

/// A box of "cells" in a batch of images. A cell is a pixel, or for Winograd a tile of pixels.
struct ImageBlock {
  Range images;
  Range rows;
  Range columns;

  [[nodiscard]] std::int64_t cells() const { return images.size() * rows.size() * columns.size(); }

  /// Lists each cell's offset from the first, in row-major order.
  [[gnu::noinline]] void list_offsets(std::int64_t* offsets, std::int64_t image_step, std::int64_t row_step,
                                      std::int64_t column_step) const {
    const std::int64_t width = columns.size();
    for (std::int64_t image = 0; image < images.size(); ++image) {
      for (std::int64_t row = 0; row < rows.size(); ++row) {
        const std::int64_t first = image * image_step + row * row_step;
        baseline::Vec<std::int64_t> pair{first, first + column_step};
        std::int64_t column = 0;
        for (; column + 4 <= width; column += 4, pair += 4 * column_step) {
          baseline::store(offsets + column, pair);
          baseline::store(offsets + column + 2, pair + 2 * column_step);
        }
        for (; column < width; ++column) offsets[column] = first + column * column_step;
        offsets += width;
      }
    }
  }
};

/// Cuts a batch into blocks of about `cells`: several images, or whole rows, or parts of rows.
class ImageBlocks {
 public:
  /// Blocks span at least `least_rows` and `least_columns` where possible, which limits the halo that is staged twice.
  ImageBlocks(std::int64_t images, std::int64_t height, std::int64_t width, std::int64_t cells, std::int64_t least_rows,
              std::int64_t least_columns)
      : images_(images), height_(height), width_(width) {
    least_rows = std::clamp<std::int64_t>(least_rows, 1, height);
    columns_ = even_block(width, std::max({cells / least_rows, least_columns, std::int64_t{1}}), 1);
    rows_ = even_block(height, std::max(cells / columns_, least_rows), 1);
    group_ = even_block(images, std::max<std::int64_t>(cells / (height * width), 1), 1);
  }

  [[nodiscard]] std::int64_t count() const {
    return divide_up(images_, group_) * divide_up(height_, rows_) * divide_up(width_, columns_);
  }

  /// Block 0 is the largest.
  ImageBlock operator[](std::int64_t index) const {
    const auto next = [&index](std::int64_t whole, std::int64_t part) {
      const std::int64_t parts = divide_up(whole, part);
      const std::int64_t first = std::exchange(index, index / parts) % parts * part;
      return Range{first, std::min(first + part, whole)};
    };
    const Range columns = next(width_, columns_);
    const Range rows = next(height_, rows_);
    return {next(images_, group_), rows, columns};
  }

 private:
  std::int64_t images_, height_, width_;
  std::int64_t group_, rows_, columns_;
};

/// A range of one group's output channels, at most one register tile wide.
struct Panel {
  std::int64_t first_input;
  std::int64_t first_output;
  std::int64_t columns;
  std::int64_t width;  ///< `columns`, padded to whole vectors
  std::int64_t place;  ///< the total width of all earlier panels
};

/// target[n, k, i, j] = bias[k] + the sum of filter[k, c, u, v] * source[n, c, row(i, u), column(j, v)], by groups.
/// Padding may be negative, and so may the filter's strides. The pass decides which of the three is written.
template <class T>
struct Correlation {
  Image<T> source;
  Image<T> filter;
  Image<T> target;
  ConvolutionParameters how;
  const T* bias;
  const ConvolutionLoops<T>* loops;
  const Launch* chained = nullptr;  ///< its fused epilogue runs after the ReLU
  PackedWeight* kept = nullptr;
  const View* weight = nullptr;  ///< the tensor that `kept` is packed from

  [[nodiscard]] bool is_depthwise() const { return filter.channels == 1 && filter.images == how.groups; }
  [[nodiscard]] std::int64_t taps() const { return filter.height * filter.width; }
  [[nodiscard]] std::int64_t depth() const { return filter.channels * taps(); }
  [[nodiscard]] std::int64_t pixels() const { return target.images * target.height * target.width; }

  [[nodiscard]] int tasks() const { return task_count(pixels() * padded_outputs() / 16 * (depth() + 8), 1 << 14); }

  // A depthwise convolution's channels share panels, as if they were one group.
  [[nodiscard]] std::int64_t panel_groups() const { return is_depthwise() ? 1 : how.groups; }
  [[nodiscard]] std::int64_t group_outputs() const { return filter.images / panel_groups(); }
  [[nodiscard]] std::int64_t padded_outputs() const { return panel_groups() * round_up(group_outputs(), loops->lanes); }
  [[nodiscard]] std::int64_t panels() const { return panel_groups() * divide_up(group_outputs(), loops->tile_width); }

  [[nodiscard]] Panel panel(std::int64_t index) const {
    const std::int64_t outputs = group_outputs();
    const std::int64_t in_group = divide_up(outputs, loops->tile_width);
    const std::int64_t group = index / in_group;
    // Make the panels about equally wide, since a narrow tile is slow.
    const Range part = share_of(outputs, static_cast<int>(index % in_group), static_cast<int>(in_group), loops->lanes);
    return {is_depthwise() ? part.begin : group * filter.channels, group * outputs + part.begin, part.size(),
            round_up(part.size(), loops->lanes), group * round_up(outputs, loops->lanes) + part.begin};
  }

  /// Returns the filter as packed by `arrange(T*)`: from the cache `kept` if there is one, else newly
  /// written to `room`.
  template <class Arrange>
  const T* arranged_filter(std::optional<Scratch<T>>& room, std::int64_t count, const Arrange& arrange) const {
    if (kept != nullptr) return kept->of<T>(*weight, count, arrange);
    arrange(room.emplace(host_backend().pool(), count).get());
    return room->get();
  }

  /// Runs the fused epilogue on the block's output pixels, for the channels in `some_panels`.
  [[gnu::noinline]] void finish(const ImageBlock& block, Range some_panels) const {
    if (some_panels.size() == 0) return;
    const std::int64_t first = panel(some_panels.begin).first_output;
    const Panel last = panel(some_panels.end - 1);
    const std::int64_t rows_at_once = block.columns.size() == target.width ? block.rows.size() : 1;
    for (std::int64_t image = block.images.begin; image < block.images.end; ++image) {
      for (std::int64_t row = block.rows.begin; row < block.rows.end; row += rows_at_once) {
        finish_rows<T>(*chained, target.at(image, first, row, block.columns.begin), rows_at_once * block.columns.size(),
                       last.first_output + last.columns - first, target.channels);
      }
    }
  }

  /// Packs some input channels of one panel of the filter, as [channels, height, width, panel.width], or with
  /// `by_taps` as [height, width, channels, panel.width].
  [[gnu::noinline]] void pack(T* packed, const Panel& panel, Range channels, bool by_taps = false) const {
    const Image<T>& f = filter;
    const std::int64_t channel_step = (by_taps ? 1 : taps()) * panel.width;
    const std::int64_t tap_step = (by_taps ? f.channels : 1) * panel.width;
    const bool taps_adjoin = f.row_stride == f.width * f.column_stride;
    if (!by_taps && f.column_stride == 1 && taps_adjoin && (f.channels == 1 || f.channel_stride == taps())) {
      const Matrix<T> from{f.at(panel.first_output, channels.begin, 0, 0), 1, f.image_stride};
      return loops->stage(packed + channels.begin * channel_step, panel.width, from, channels.size() * taps(),
                          panel.columns);
    }
    for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
      for (std::int64_t row = 0; row < (taps_adjoin ? 1 : f.height); ++row) {
        const Matrix<T> from{f.at(panel.first_output, channel, row, 0), f.column_stride, f.image_stride};
        loops->stage(packed + channel * channel_step + row * f.width * tap_step, tap_step, from,
                     taps_adjoin ? taps() : f.width, panel.columns);
      }
    }
  }

  /// Unpacks one panel from [height, width, channels, panel.width] into the filter, which must be contiguous.
  [[gnu::noinline]] void unpack(const T* packed, const Panel& panel) const {
    const std::int64_t count = taps();
    for (std::int64_t channel = 0; channel < filter.channels; ++channel) {
      for (std::int64_t column = 0; column < panel.columns; ++column) {
        T* to = filter.at(panel.first_output + column, channel, 0, 0);
        const T* from = packed + channel * panel.width + column;
        for (std::int64_t tap = 0; tap < count; ++tap) to[tap] = from[tap * filter.channels * panel.width];
      }
    }
  }
};

/// The layout of a staging buffer, which holds the input pixels that one block of output needs, halo included.
template <class T>
class Stage {
 public:
  Stage(const ConvolutionLoops<T>& loops, const Image<T>& image, const Window& window, const ImageBlock& largest,
        bool whole_vectors, std::int64_t most_channels = INT64_MAX)
      : loops_(loops), image_(image), window_(window) {
    pixel_step = round_up(std::min(image.channels, most_channels), whole_vectors ? loops.lanes : 1);
    // Pad the pixel stride: a multiple of 256 bytes would use only some of the cache's sets.
    if (pixel_step * sizeof(T) % 256 == 0) pixel_step += 64 / sizeof(T);
    row_step = covered(window.columns, largest.columns).size() * pixel_step;
    image_step = covered(window.rows, largest.rows).size() * row_step;
    size = round_up(largest.images.size() * image_step + loops.lanes, 64);
  }

  [[gnu::noinline]] void fill(T* to, const ImageBlock& block, Range channels) const {
    const Range rows = covered(window_.rows, block.rows);
    const Range columns = covered(window_.columns, block.columns);
    const Span across = Span{columns.begin, columns.end}.within(image_.width);
    const Span down = across.begin < across.end ? Span{rows.begin, rows.end}.within(image_.height) : Span{0, 0};
    for (std::int64_t image = block.images.begin; image < block.images.end; ++image, to += image_step) {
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
    const bool is_inside =
        rows.begin >= 0 && rows.end <= image_.height && columns.begin >= 0 && columns.end <= image_.width;
    return is_inside && (image_.channel_stride == 1 || takes_planes)
               ? image_.at(block.images.begin, 0, rows.begin, columns.begin)
               : nullptr;
  }

  /// The address range of the block's input pixels, for prefetching. Empty if it is far larger than the staging buffer.
  [[nodiscard]] Prefetcher::Stretch prefetch_range(const ImageBlock& block) const {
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
    block.list_offsets(offsets, is_in_place ? image_.image_stride : image_step,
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
