// Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): 16 outputs of a 3×3 convolution take 36 multiplications, not 144.
//
// A block of tiles is transformed, multiplied at each of the 36 points and transformed back, all within L2. The
// transforms spread a NaN over its whole tile, and likewise the rounding error of a value far larger than its
// neighbours. So each pass checks its results, and the caller falls back to direct convolution where the check fails.
//
// Of a volume, each staged layer is transformed once, and the products at each point also sum over the depth's taps.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <mutex>

#include "gradwell/ops/convolution/cpu/block_sharing.hpp"

namespace gradwell::detail::cpu {

/// Limits cancellation: a result may be this many times smaller than its terms, and still keep three to four digits.
inline constexpr int max_cancellation = 128;
/// The same limit for a few results of a single channel. It is looser, since those are far more often small by chance.
inline constexpr int widest_channel_range = 256;

struct WinogradPoints {
  // The interpolation points. They are exact in binary and nearly reciprocal, which makes the rounding error several
  // times smaller than with the usual 1 and 2.
  static constexpr double p = 0.625;
  static constexpr double q = 1.5;

  /// The reciprocal of the product of a point's distances from the others.
  static constexpr double filter_scale(int point) {
    return 1 / (point == 0 ? p * p * q * q : point < 3 ? 2 * p * p * (p * p - q * q) : 2 * q * q * (q * q - p * p));
  }
};

template <class T>
struct WinogradTile {
  const T* points;
  std::int64_t point_step;
  T* target;
  std::int64_t row_step, column_step;
  std::int64_t rows, columns;  ///< from the tile's corner to the image's edge
  std::int64_t channels;
  const T* bias;
  bool relu;
  bool streaming;
  bool checks_range;
};

template <class T>
struct WinogradLoops {
  /// The results lie `to_step` apart, in row-major order.
  using Transform = void (*)(T* to, std::int64_t to_step, const T* from, std::int64_t row_step,
                             std::int64_t column_step, std::int64_t channels);

  Transform from_source, from_filter, from_target, to_filter;
  bool (*to_target)(const WinogradTile<T>&);
  T (*largest_size)(const T* values, std::int64_t rows, std::int64_t row_step, std::int64_t columns);
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/winograd_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Whether the filter is finite, and each of its taps has a magnitude of `floor` or more in some channel pair.
template <class T>
bool is_filter_above(const Correlation<T>& job, T floor) {
  const T* const filter = job.filter.data;
  const std::int64_t count = job.filter.images * job.depth();
  for (std::int64_t tap = 0; tap < job.taps(); ++tap) {
    std::int64_t at = tap;
    while (at < count && std::abs(filter[at]) < floor) at += job.taps();
    if (at >= count) return false;
  }
  return std::all_of(filter, filter + count, [](T x) { return std::isfinite(x); });
}

template <class T>
class WinogradConvolution {
 public:
  /// Whether Winograd applies to `job`, and saves more multiplications than its transforms cost.
  static bool pays(const Correlation<T>& job) {
    const auto is_plain = [](const Slide& slide) {
      return slide.taps == 3 && slide.stride == 1 && slide.dilation == 1;
    };
    if (!is_plain(job.how.rows) || !is_plain(job.how.columns) || job.is_depthwise()) return false;
    if (job.group_outputs() < min_checked_channels) return false;
    // Costs are in multiply-adds. Transforming the filter costs as much as multiplying 24 tiles. Setting up and storing
    // a product costs as much as 12 more input channels.
    const auto inputs = static_cast<double>(job.filter.channels);
    const auto outputs = static_cast<double>(round_up(job.group_outputs(), job.loops->lanes));
    const auto tiles = static_cast<double>(job.target.images * tiles_down(job) * tiles_across(job));
    const double transformed =
        job.layers.is_flat() ? inputs : 1.3 * static_cast<double>(job.group_inputs() * job.layers.slide.stride);
    const double cost =
        36 * outputs * ((inputs + 12) * tiles + 24 * inputs) + 400 * (std::max(transformed, 16.0) + outputs) * tiles;
    return cost < 9 * inputs * outputs * static_cast<double>(job.pixels());
  }

  WinogradConvolution(const Correlation<T>& job, const WinogradLoops<T>& loops)
      : job_(job),
        loops_(loops),
        blocks_(plan_blocks(job)),
        source_(*job.loops, job.source, {{6, 4, job.how.rows.padding}, {6, 4, job.how.columns.padding}}, blocks_[0],
                true, INT64_MAX, job.layers),
        source_step_(odd_lines(job.layers.most_positions(blocks_[0].images.size()) * layer_step(blocks_[0]))) {}

  /// Computes the output. Returns the range of images that failed the accuracy check and must be recomputed.
  [[nodiscard]] Range write_target() const {
    const std::int64_t channels = job_.filter.channels;
    std::optional<Scratch<T>> room;
    const T* const filter =
        job_.arranged_filter(room, points * channels * job_.padded_outputs(), [&](T* to) { transform_filter(to); });

    Range spoiled{job_.target.images, 0};
    SpinLock lock;
    for_each_block(job_, blocks_, [&](const ImageBlock& block, Range panels, const ImageBlock& next) {
      Prefetcher ahead{source_.prefetch_range(next), {}};
      const std::int64_t tiles = block.cells();
      const std::int64_t shared = std::max(source_.size, points * point_step(job_.panel(0).width));
      const auto [source, tile_rows] = scratch_with_offsets<T>(points * source_step_ + shared, 2 * tiles + channels);
      T* const products = source + points * source_step_;  // also holds the staged pixels until they are transformed
      std::int64_t* const product_rows = tile_rows + tiles;
      std::int64_t* const each_channel = product_rows + tiles;
      transform_source(source, products, tile_rows, block);
      job_.layers.list_channels(each_channel, channels, 1, layer_step(block));
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        const std::int64_t step = point_step(panel.width);
        list_multiples(product_rows, tiles, panel.width);
        for (std::int64_t point = 0; point < points; ++point) {
          job_.loops->multiply({source + point * source_step_ + panel.first_input, tile_rows, each_channel,
                                filter + (points * panel.place + point * panel.width) * channels, panel.width,
                                products + point * step, product_rows, tiles, channels, panel.columns, &ahead, true},
                               level1_cache_bytes, false);
        }
        if (write_tiles(products, step, block, panel)) continue;
        const std::lock_guard guard(lock);
        spoiled = {std::min(spoiled.begin, block.images.begin), std::max(spoiled.end, block.images.end)};
      }
      if (job_.chained != nullptr) job_.finish(pixels_of(block), panels);
    });
    return spoiled.begin < spoiled.end ? spoiled : Range{0, 0};
  }

  /// Computes the filter's gradient. Returns false if it failed the accuracy check and must be recomputed.
  [[nodiscard]] bool write_filter() const {
    T largest_term = 0;
    SpinLock lock;
    const std::int64_t channels = job_.filter.channels;
    const Stage<T> target(*job_.loops, job_.target, {{4, 4}, {4, 4}}, blocks_[0], true);

    const auto add = [&](const ImageBlock& block, Range panels, const ImageBlock& next, T* totals, bool accumulate) {
      Prefetcher ahead{source_.prefetch_range(next), target.prefetch_range(next)};
      const std::int64_t tiles = block.cells();
      const std::int64_t staging = std::max(source_.size, target.size);
      const auto [source, tile_rows] = scratch_with_offsets<T>(
          points * (source_step_ + point_step(job_.panel(0).width)) + staging, 2 * tiles + 2 * channels);
      T* const staged = source + points * source_step_;
      T* const gradient = staged + staging;
      std::int64_t* const target_tiles = tile_rows + tiles;
      std::int64_t* const each_channel = target_tiles + tiles;
      std::int64_t* const total_rows = each_channel + channels;
      transform_source(source, staged, tile_rows, block);
      target.fill(staged, block);
      target.list_cells(target_tiles, block);
      job_.layers.list_channels(each_channel, channels, 1, layer_step(block));
      const std::int64_t transformed = job_.layers.positions(block.images).size() * tiles / block.images.size();
      const T largest_input =
          largest_point(source, source_step_, transformed, source_.pixel_step, job_.source.channels);
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        const std::int64_t step = point_step(panel.width);
        for (std::int64_t tile = 0; tile < tiles; ++tile) {
          loops_.from_target(gradient + tile * panel.width, step, staged + target_tiles[tile] + panel.first_output,
                             target.row_step, target.pixel_step, panel.width);
        }
        {
          const T term = largest_input * largest_point(gradient, step, tiles, panel.width, panel.columns);
          const std::lock_guard guard(lock);
          largest_term = std::max(largest_term, term);
        }
        list_multiples(total_rows, channels, panel.width);
        for (std::int64_t point = 0; point < points; ++point) {
          job_.loops->multiply(
              {source + point * source_step_ + panel.first_input, each_channel, tile_rows, gradient + point * step,
               panel.width, totals + (points * panel.place + point * panel.width) * channels, total_rows, channels,
               tiles, panel.columns, &ahead, true, accumulate},
              level1_cache_bytes, false);
        }
      }
    };
    sum_over_blocks(job_, blocks_, points * channels, add, [&](const Panel& panel, const T* total) {
      const std::int64_t plane = channels * panel.width;
      T* const taps = thread_scratch<T>(static_cast<std::size_t>(9 * plane));
      loops_.to_filter(taps, plane, total, 6 * plane, plane, plane);
      job_.unpack(taps, panel);
    });
    return is_filter_above(job_, largest_term / max_cancellation);
  }

 private:
  static constexpr std::int64_t points = 36;
  /// The accuracy check pools a panel's channels, and needs this many: one or two are often near zero by chance.
  static constexpr std::int64_t min_checked_channels = 3;

  /// The largest magnitude at five points that together depend on every input of a tile except its corners, scaled to
  /// the units of the filter's gradient.
  [[nodiscard]] T largest_point(const T* first, std::int64_t step, std::int64_t tiles, std::int64_t tile_step,
                                std::int64_t channels) const {
    T largest = 0;
    for (const int point : {3, 18, 21, 23, 33})
      largest = std::max(largest, loops_.largest_size(first + point * step, tiles, tile_step, channels));
    return largest * static_cast<T>(WinogradPoints::filter_scale(3));
  }

  static std::int64_t tiles_down(const Correlation<T>& job) { return divide_up(job.target.height, 4); }
  static std::int64_t tiles_across(const Correlation<T>& job) { return divide_up(job.target.width, 4); }

  static ImageBlocks plan_blocks(const Correlation<T>& job) {
    const std::int64_t tile_bytes = points * (job.source.channels + job.panel(0).width) * std::int64_t{sizeof(T)};
    // Take enough tiles to amortize reading the filter, even if they exceed the cache.
    const std::int64_t fitting = std::max<std::int64_t>(level2_cache_bytes() / 2 / tile_bytes, 32);
    const std::int64_t tiles = job.target.images * tiles_down(job) * tiles_across(job);
    const std::int64_t cells = std::min(fitting, divide_up(tiles, divide_up(job.tasks(), job.panels())));
    return {job.target.images, tiles_down(job), tiles_across(job), cells, 2, 2, job.layers.least_images()};
  }

  /// The stride between the points' matrices: an odd number of cache lines, so a tile's points map to different sets.
  static std::int64_t odd_lines(std::int64_t elements) {
    constexpr std::int64_t line = 64 / sizeof(T);
    return (divide_up(elements, line) | 1) * line;
  }
  [[nodiscard]] std::int64_t point_step(std::int64_t row_length) const {
    return odd_lines(blocks_[0].cells() * row_length);
  }

  /// The stride between the block's source images, in a point's matrix.
  [[nodiscard]] std::int64_t layer_step(const ImageBlock& block) const {
    return block.rows.size() * block.columns.size() * source_.pixel_step;
  }

  [[nodiscard]] ImageBlock pixels_of(const ImageBlock& tiles) const {
    return {tiles.images,
            {4 * tiles.rows.begin, std::min(4 * tiles.rows.end, job_.target.height)},
            {4 * tiles.columns.begin, std::min(4 * tiles.columns.end, job_.target.width)}};
  }

  void transform_filter(T* to) const {
    const std::int64_t channels = job_.filter.channels;
    parallel_for(job_.panels(), 1, [&](Range panels) {
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        T* const taps = thread_scratch<T>(static_cast<std::size_t>(job_.depth() * panel.width));
        job_.pack(taps, panel, {0, job_.filter.channels});
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          loops_.from_filter(to + points * channels * panel.place + channel * panel.width, channels * panel.width,
                             taps + 9 * channel * panel.width, 3 * panel.width, panel.width, panel.width);
        }
      }
    });
  }

  /// Stages the block and applies the input transform. Sets `tile_rows` to each tile's offset in a point's matrix.
  void transform_source(T* to, T* staged, std::int64_t* tile_rows, const ImageBlock& block) const {
    source_.fill(staged, block);
    const std::int64_t step = source_.pixel_step;
    block.list_offsets(tile_rows, job_.layers, layer_step(block), block.columns.size() * step, step);
    for (std::int64_t left = job_.layers.positions(block.images).size(); left > 0;
         --left, staged += source_.image_step) {
      for (std::int64_t row = 0; row < block.rows.size(); ++row) {
        for (std::int64_t column = 0; column < block.columns.size(); ++column, to += step) {
          loops_.from_source(to, source_step_, staged + 4 * (row * source_.row_step + column * step), source_.row_step,
                             step, job_.source.channels);
        }
      }
    }
  }

  bool write_tiles(const T* products, std::int64_t step, const ImageBlock& block, const Panel& panel) const {
    const Image<T>& target = job_.target;
    const bool is_aligned =
        (job_.group_outputs() * sizeof(T) | reinterpret_cast<std::uintptr_t>(target.data)) % 64 == 0;
    WinogradTile<T> tile{products,
                         step,
                         nullptr,
                         target.row_stride,
                         target.column_stride,
                         0,
                         0,
                         panel.columns,
                         job_.bias != nullptr ? job_.bias + panel.first_output : nullptr,
                         job_.how.relu,
                         is_aligned && job_.chained == nullptr &&
                             job_.pixels() * target.channels * std::int64_t{sizeof(T)} >= streamed_bytes,
                         panel.columns >= min_checked_channels};
    bool is_trusted = true;
    for (std::int64_t image = block.images.begin; image < block.images.end; ++image) {
      for (std::int64_t row = 4 * block.rows.begin; row < 4 * block.rows.end; row += 4) {
        for (std::int64_t column = 4 * block.columns.begin; column < 4 * block.columns.end; column += 4) {
          tile.target = target.at(image, panel.first_output, row, column);
          tile.rows = target.height - row;
          tile.columns = target.width - column;
          is_trusted = loops_.to_target(tile) && is_trusted;
          tile.points += panel.width;
        }
      }
    }
    if (tile.streaming) baseline::finish_streaming();
    return is_trusted;
  }

  const Correlation<T>& job_;
  const WinogradLoops<T>& loops_;
  ImageBlocks blocks_;
  Stage<T> source_;
  std::int64_t source_step_;
};

}  // namespace gradwell::detail::cpu
