// The problem that every convolution kernel solves, and the blocks and panels that it is cut into.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/ops/convolution/cpu/indexed_product.hpp"
#include "gradwell/ops/convolution/cpu/layers.hpp"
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

  /// The same, with each image at its position among staged layers.
  void list_offsets(std::int64_t* offsets, const Layers& layers, std::int64_t layer_step, std::int64_t row_step,
                    std::int64_t column_step) const {
    if (layers.is_flat()) return list_offsets(offsets, layer_step, row_step, column_step);
    const ImageBlock plane{{0, 1}, rows, columns};
    plane.list_offsets(offsets, 0, row_step, column_step);
    const std::int64_t count = plane.cells();
    for (std::int64_t image = 1; image < images.size(); ++image) {
      const std::int64_t first = (layers.position(images.begin + image) - layers.position(images.begin)) * layer_step;
      for (std::int64_t cell = 0; cell < count; ++cell) offsets[image * count + cell] = first + offsets[cell];
    }
  }
};

/// Cuts a batch into blocks of about `cells`: several images, or whole rows, or parts of rows.
class ImageBlocks {
 public:
  /// Blocks span at least `least_rows` and `least_columns` where possible, and then `least_images`. That limits the
  /// halo that is staged twice.
  ImageBlocks(std::int64_t images, std::int64_t height, std::int64_t width, std::int64_t cells, std::int64_t least_rows,
              std::int64_t least_columns, std::int64_t least_images = 1)
      : images_(images), height_(height), width_(width) {
    least_rows = std::clamp<std::int64_t>(least_rows, 1, height);
    const std::int64_t in_plane = cells / std::min(least_images, images);
    columns_ = even_block(width, std::max({in_plane / least_rows, least_columns, std::int64_t{1}}), 1);
    rows_ = even_block(height, std::max(in_plane / columns_, least_rows), 1);
    const std::int64_t taken = least_images > 1 ? rows_ * columns_ : height * width;
    group_ = even_block(images, std::max<std::int64_t>(cells / taken, 1), 1);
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
  Layers layers = {};

  /// The source's channels in each group.
  [[nodiscard]] std::int64_t group_inputs() const { return filter.channels / layers.slide.taps; }
  [[nodiscard]] bool is_depthwise() const {
    return filter.channels == layers.slide.taps && filter.images == how.groups;
  }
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
    return {is_depthwise() ? part.begin : group * group_inputs(), group * outputs + part.begin, part.size(),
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

}  // namespace gradwell::detail::cpu
