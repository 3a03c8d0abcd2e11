// Winograd's F(4, 3) along the lines of channels-last images: 4 outputs of a 1×3 convolution take 6 multiplications,
// not
// 12. With a dilation, a tile's pixels lie that far apart, and tiles interleave. It checks its results as winograd.hpp
// does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>

#include "gradwell/ops/convolution/cpu/winograd.hpp"

namespace gradwell::detail::cpu {

/// Consecutive tiles of one line, and their points: six matrices of a row for each tile.
template <class T>
struct LineTiles {
  T* line;
  T* points;
  Range tiles;
  std::int64_t width, pixel_step, channels, dilation, padding, point_step, tile_step;

  /// The position of a tile's first pixel.
  [[nodiscard]] std::int64_t start(std::int64_t tile) const {
    return tile / dilation * 4 * dilation + tile % dilation - padding;
  }
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/line_winograd_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T>
class LineWinograd {
 public:
  /// Whether it applies to `job`, and saves more multiplications than its transforms cost.
  static bool pays(const Correlation<T>& job) {
    const Slide& rows = job.how.rows;
    const Slide& columns = job.how.columns;
    if (!job.layers.is_flat()) return false;
    // With few outputs or tiles, the accuracy check would often fail by chance.
    if (rows.taps != 1 || rows.padding != 0 || columns.taps != 3 || columns.stride != 1 || job.how.groups != 1 ||
        job.source.channel_stride != 1 || job.target.channel_stride != 1 || job.target.height > job.source.height ||
        job.filter.images < 16 || tiles_across(job) < 8)
      return false;
    // As in WinogradConvolution::pays.
    const auto inputs = static_cast<double>(job.filter.channels);
    const auto outputs = static_cast<double>(job.padded_outputs());
    const auto tiles = static_cast<double>(job.target.images * job.target.height * tiles_across(job));
    const double cost = 6 * outputs * ((inputs + 12) * tiles + 24 * inputs) + 50 * (inputs + outputs) * tiles;
    return cost < 3 * (inputs + 4) * outputs * static_cast<double>(job.pixels());
  }

  explicit LineWinograd(const Correlation<T>& job)
      : job_(job),
        inputs_(job.filter.channels),
        tile_step_(round_up(inputs_, 16) | 16),
        blocks_(job.target.images, job.target.height, tiles_across(job),
                std::min<std::int64_t>(48, divide_up(job.pixels() / 4, divide_up(job.tasks(), job.panels()))), 1, 1),
        source_step_(point_step(tile_step_)),
        target_step_(point_step(job.panel(0).width)) {}

  /// Computes the output. Returns the range of images that failed the accuracy check and must be recomputed.
  [[nodiscard]] Range write_target() const {
    std::optional<Scratch<T>> room;
    const T* const filter =
        job_.arranged_filter(room, 6 * inputs_ * job_.padded_outputs(), [&](T* to) { transform_filter(to); });
    const auto write = GRADWELL_DISPATCH(points_to_line<T>);
    Range spoiled{job_.target.images, 0};
    SpinLock lock;
    for_each_block(job_, blocks_, [&](const ImageBlock& block, Range panels, const ImageBlock& next) {
      const Room own = start(block, next);
      Prefetcher ahead = own.ahead;
      bool is_trusted = true;
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        list_multiples(own.rows, block.cells(), panel.width);
        for (std::int64_t point = 0; point < 6; ++point) {
          job_.loops->multiply(
              {own.source + point * source_step_, own.tiles, own.channels,
               filter + (6 * panel.place + point * panel.width) * inputs_, panel.width,
               own.target + point * target_step_, own.rows, block.cells(), inputs_, panel.columns, &ahead, true},
              level1_cache_bytes, false);
        }
        const T* const bias = job_.bias != nullptr ? job_.bias + panel.first_output : nullptr;
        for_each_line(block, panel, own.target,
                      [&](const LineTiles<T>& tiles) { is_trusted = write(tiles, bias, job_.how.relu) && is_trusted; });
      }
      if (job_.chained != nullptr) finish(block, panels);
      if (is_trusted) return;
      const std::lock_guard guard(lock);
      spoiled = {std::min(spoiled.begin, block.images.begin), std::max(spoiled.end, block.images.end)};
    });
    return spoiled.begin < spoiled.end ? spoiled : Range{0, 0};
  }

  /// Computes the filter's gradient. Returns false if it failed the accuracy check and must be recomputed.
  [[nodiscard]] bool write_filter() const {
    const auto transform = GRADWELL_DISPATCH(line_to_points<T, 4>);
    T largest_term = 0;
    SpinLock lock;
    const auto add = [&](const ImageBlock& block, Range panels, const ImageBlock& next, T* totals, bool accumulate) {
      const Room own = start(block, next);
      Prefetcher ahead = own.ahead;
      T largest = 0;
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        for_each_line(block, panel, own.target,
                      [&](const LineTiles<T>& tiles) { largest = std::max(largest, transform(tiles)); });
        list_multiples(own.rows, inputs_, panel.width);
        for (std::int64_t point = 0; point < 6; ++point) {
          job_.loops->multiply(
              {own.source + point * source_step_, own.channels, own.tiles, own.target + point * target_step_,
               panel.width, totals + (6 * panel.place + point * panel.width) * inputs_, own.rows, inputs_,
               block.cells(), panel.columns, &ahead, true, accumulate},
              level1_cache_bytes, false);
        }
      }
      const std::lock_guard guard(lock);
      largest_term = std::max(largest_term, largest * own.largest);
    };
    sum_over_blocks(job_, blocks_, 6 * inputs_, add, [&](const Panel& panel, const T* total) {
      const std::int64_t plane = inputs_ * panel.width;
      T* const taps = thread_scratch<T>(static_cast<std::size_t>(3 * plane));
      baseline::transform_rows<baseline::Combine<3>>(taps, plane, total, plane, plane);
      job_.unpack(taps, panel);
    });
    return is_filter_above(job_, largest_term * static_cast<T>(WinogradPoints::filter_scale(3)) / max_cancellation);
  }

 private:
  /// A thread's scratch memory for one block.
  struct Room {
    T* source;  ///< the points of each, for all input channels and for one panel
    T* target;
    std::int64_t* tiles;  ///< offsets in `source`
    std::int64_t* channels;
    std::int64_t* rows;  ///< for the offsets of a product's result
    T largest;           ///< in `source`
    Prefetcher ahead;
  };

  static std::int64_t tiles_across(const Correlation<T>& job) {
    const std::int64_t dilation = job.how.columns.dilation;
    return job.target.width / (4 * dilation) * dilation + std::min(job.target.width % (4 * dilation), dilation);
  }

  /// An odd number of cache lines, so that a tile's points map to different sets.
  [[nodiscard]] std::int64_t point_step(std::int64_t row_length) const {
    return round_up(blocks_[0].cells() * row_length, 16) | 16;
  }

  template <class Body>
  void for_each_line(const Image<T>& batch, const ImageBlock& block, LineTiles<T> tiles, const Body& body) const {
    T* const first = tiles.line;
    for (std::int64_t image = block.images.begin; image < block.images.end; ++image) {
      for (std::int64_t row = block.rows.begin; row < block.rows.end; ++row) {
        tiles.line = first + image * batch.image_stride + row * batch.row_stride;
        body(tiles);
        tiles.points += block.columns.size() * tiles.tile_step;
      }
    }
  }

  /// Of the target.
  template <class Body>
  void for_each_line(const ImageBlock& block, const Panel& panel, T* points, const Body& body) const {
    const Image<T>& target = job_.target;
    for_each_line(target, block,
                  {target.data + panel.first_output, points, block.columns, target.width, target.column_stride,
                   panel.columns, job_.how.columns.dilation, 0, target_step_, panel.width},
                  body);
  }

  /// Transforms a block's input.
  [[nodiscard]] Room start(const ImageBlock& block, const ImageBlock& next) const {
    const Image<T>& source = job_.source;
    const std::int64_t tiles = block.cells();
    const auto [points, offsets] = scratch_with_offsets<T>(6 * (source_step_ + target_step_), 2 * (tiles + inputs_));
    Room own{points,
             points + 6 * source_step_,
             offsets,
             offsets + tiles,
             offsets + tiles + inputs_,
             0,
             {pixels_of(source, next), pixels_of(job_.target, next)}};
    list_multiples(own.tiles, tiles, tile_step_);
    list_multiples(own.channels, inputs_, 1);
    const auto transform = GRADWELL_DISPATCH(line_to_points<T, 6>);
    for_each_line(source, block,
                  {source.data, points, block.columns, source.width, source.column_stride, inputs_,
                   job_.how.columns.dilation, job_.how.columns.padding, source_step_, tile_step_},
                  [&](const LineTiles<T>& line) { own.largest = std::max(own.largest, transform(line)); });
    return own;
  }

  /// About where a block's first line lies, for prefetching.
  [[nodiscard]] Prefetcher::Stretch pixels_of(const Image<T>& batch, const ImageBlock& block) const {
    const auto at = [&](std::int64_t tile) {
      const std::int64_t column = std::min(4 * tile + job_.how.columns.dilation, batch.width - 1);
      return reinterpret_cast<const char*>(batch.at(block.images.begin, 0, block.rows.begin, column));
    };
    return {at(block.columns.begin), at(block.columns.end)};
  }

  void transform_filter(T* to) const {
    parallel_for(job_.panels(), 1, [&](Range panels) {
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        const std::int64_t plane = inputs_ * panel.width;
        T* const taps = thread_scratch<T>(static_cast<std::size_t>(3 * plane));
        job_.pack(taps, panel, {0, inputs_}, true);
        baseline::transform_rows<baseline::Evaluate<3>>(to + 6 * inputs_ * panel.place, plane, taps, plane, plane);
      }
    });
  }

  /// Runs the fused epilogue on the pixels of a block's tiles. Those adjoin where the tiles make up whole interleaved
  /// sets.
  void finish(const ImageBlock& block, Range panels) const {
    const std::int64_t dilation = job_.how.columns.dilation;
    const auto run = [&](std::int64_t first, std::int64_t count) {
      if (first < job_.target.width)
        job_.finish({block.images, block.rows, {first, std::min(first + count, job_.target.width)}}, panels);
    };
    for (std::int64_t tile = block.columns.begin, count = 0; tile < block.columns.end; tile += count) {
      const std::int64_t phase = tile % dilation;
      const std::int64_t rest = block.columns.end - tile;
      count = phase == 0 && rest >= dilation ? rest / dilation * dilation : std::min(rest, dilation - phase);
      if (count >= dilation) run(4 * tile, 4 * count);
      for (std::int64_t i = 0; i < 4 && count < dilation; ++i) run(4 * (tile - phase) + i * dilation + phase, count);
    }
  }

  const Correlation<T>& job_;
  std::int64_t inputs_;
  std::int64_t tile_step_;
  ImageBlocks blocks_;
  std::int64_t source_step_, target_step_;
};

}  // namespace gradwell::detail::cpu
