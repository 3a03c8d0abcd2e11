// Direct convolution, for any kernel size, stride and dilation, as an implicit GEMM. The GEMM's rows are output pixels
// and its depth is the filter's taps and input channels. For the filter's gradient the two swap roles.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/convolution/cpu/block_sharing.hpp"
#include "gradwell/ops/convolution/cpu/tap_products.hpp"

namespace gradwell::detail::cpu {

template <class T>
class DirectConvolution {
 public:
  explicit DirectConvolution(const Correlation<T>& job)
      : job_(job),
        blocks_(plan_blocks(job)),
        source_(*job.loops, job.source, job.how, blocks_[0], job.is_depthwise(), staged_channels(job, job.source),
                job.layers),
        taps_(host_backend().pool(), 2 * job.depth() + job.filter.channels) {}

  void write_target() const {
    const std::int64_t depth = job_.depth();
    const bool by_taps = tap_products_share(job_) < 1;
    list_taps(by_taps);
    std::optional<Scratch<T>> room;
    const T* const filter = job_.arranged_filter(room, depth * job_.padded_outputs(), [&](T* packed) {
      // With few panels, the threads share each one's channels.
      const auto parts =
          static_cast<int>(std::min<std::int64_t>(divide_up(job_.tasks(), job_.panels()), job_.filter.channels));
      parallel_for(job_.panels() * parts, 1 + 128 / (depth / parts + 1), [&](Range items) {
        for (std::int64_t item = items.begin; item < items.end && depth > 0; ++item) {
          const Panel panel = job_.panel(item / parts);
          job_.pack(packed + panel.place * depth, panel,
                    share_of(job_.filter.channels, static_cast<int>(item % parts), parts), by_taps);
        }
      });
    });

    const Image<T>& target = job_.target;
    // A shallow tile ends before the lines that it writes can arrive, so those are fetched a block ahead too.
    const bool is_shallow = depth <= 64 && !job_.is_depthwise();
    const Stage<T> outputs(*job_.loops, target, {}, blocks_[0], false);
    const bool can_slide = job_.is_depthwise() && job_.how.columns.stride == job_.how.columns.dilation;
    for_each_block(job_, blocks_, [&](const ImageBlock& block, Range panels, const ImageBlock& next) {
      Prefetcher ahead{source_.prefetch_range(next), is_shallow ? outputs.prefetch_range(next) : Prefetcher::Stretch{}};
      const bool slides = can_slide && block.columns.size() >= sliding_pixels;
      // A sliding kernel needs only each row's first pixel.
      const ImageBlock listed{block.images, block.rows, slides ? Range{0, 1} : block.columns};
      const std::int64_t pixels = listed.cells();
      const auto [staged, reads] = scratch_with_offsets<T>(source_.size, 4 * pixels);
      std::int64_t* const writes = reads + pixels;
      // A tile reads its inputs one by one, so it can take a few planes as they lie.
      const T* const unstaged =
          job_.is_depthwise() || by_taps || depth == 0 ? nullptr : source_.in_place(block, job_.source.channels <= 8);
      source_.list_cells(reads, listed, unstaged != nullptr);
      listed.list_offsets(writes, target.image_stride, target.row_stride, target.column_stride);
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        T* const first = target.at(block.images.begin, panel.first_output, block.rows.begin, block.columns.begin);
        const T* const inputs = unstaged != nullptr ? unstaged + panel.first_input * job_.source.channel_stride
                                : depth > 0
                                    ? fill(source_, staged, block, panel.first_input, panel, index == panels.begin)
                                    : staged;
        const IndirectGemm<T> product{inputs,
                                      reads,
                                      tap_offsets(unstaged != nullptr),
                                      filter + panel.place * depth,
                                      panel.width,
                                      first,
                                      writes,
                                      pixels,
                                      depth,
                                      panel.columns,
                                      &ahead,
                                      false,
                                      false,
                                      job_.how.relu,
                                      job_.bias != nullptr ? job_.bias + panel.first_output : nullptr};
        if (slides) {
          job_.loops->slide(product,
                            {block.columns.size(), job_.filter.width, tap_column_step(false), target.column_stride});
        } else if (by_taps) {
          multiply_by_taps(job_, source_, block, product, writes + pixels);
        } else {
          job_.loops->multiply(product, level2_cache_bytes() / 8, job_.is_depthwise());
        }
      }
      if (job_.chained != nullptr) job_.finish(block, panels);
    });
  }

  void write_filter() const {
    // Channels come last here, so that a tile's rows read one cache line.
    const std::int64_t rows = job_.depth();
    list_taps(true);
    const std::int64_t target_channels = staged_channels(job_, job_.target);
    const Stage<T> target(*job_.loops, job_.target, {}, blocks_[0], true, target_channels);

    const auto add = [&](const ImageBlock& block, Range panels, const ImageBlock& next, T* totals, bool accumulate) {
      Prefetcher ahead{source_.prefetch_range(next), target.prefetch_range(next)};
      const std::int64_t pixels = block.cells();
      const auto [staged, reads] = scratch_with_offsets<T>(source_.size + target.size, pixels + rows);
      T* const gradient = staged + source_.size;
      std::int64_t* const writes = reads + pixels;
      const Stage<T> gapless(*job_.loops, job_.target, {}, block, true, target_channels);
      const T* const own_inputs =
          may_skip_staging(job_.source, job_.group_outputs()) ? source_.in_place(block) : nullptr;
      const T* const own_outputs =
          may_skip_staging(job_.target, rows) && is_one_run(block) ? target.in_place(block) : nullptr;
      source_.list_cells(reads, block, own_inputs != nullptr);
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        const T* const inputs = own_inputs != nullptr
                                    ? own_inputs + panel.first_input
                                    : fill(source_, staged, block, panel.first_input, panel, index == panels.begin);
        const T* const outputs = own_outputs != nullptr
                                     ? own_outputs + panel.first_output
                                     : fill(gapless, gradient, block, panel.first_output, panel, index == panels.begin);
        const std::int64_t output_step = own_outputs != nullptr ? job_.target.column_stride : target.pixel_step;
        list_multiples(writes, rows, panel.width);
        job_.loops->multiply(
            {inputs, tap_offsets(own_inputs != nullptr), reads, outputs, output_step, totals + panel.place * rows,
             writes, rows, pixels, panel.columns, &ahead, true, accumulate},
            level1_cache_bytes, job_.is_depthwise());
      }
    };
    sum_over_blocks(job_, blocks_, rows, add, [&](const Panel& panel, const T* total) { job_.unpack(total, panel); });
  }

 private:
  /// A depthwise panel reads only its own channels. Staging just those lets a block hold more pixels.
  static std::int64_t staged_channels(const Correlation<T>& job, const Image<T>& image) {
    return job.is_depthwise() ? std::min(image.channels, job.loops->tile_width) : image.channels;
  }

  /// Stages the channels that `panel` needs, and returns the address of its first, `channel`. Unless the convolution is
  /// depthwise, the block's first panel stages all channels and later panels reuse them.
  const T* fill(const Stage<T>& stage, T* to, const ImageBlock& block, std::int64_t channel, const Panel& panel,
                bool is_first) const {
    if (job_.is_depthwise()) {
      stage.fill(to, block, {channel, channel + panel.columns});
      return to;
    }
    if (is_first) stage.fill(to, block);
    return to + channel;
  }

  static ImageBlocks plan_blocks(const Correlation<T>& job) {
    const auto& [rows, columns, layers] = static_cast<const Window&>(job.how);
    const std::int64_t inputs = staged_channels(job, job.source) * rows.stride * columns.stride * layers.stride;
    const std::int64_t pixel_bytes = (inputs + staged_channels(job, job.target)) * std::int64_t{sizeof(T)};
    // Take enough pixels to amortize reading the filter, even if they exceed their share of the cache.
    const std::int64_t least =
        job.is_depthwise() ? 24 : std::clamp<std::int64_t>(level2_cache_bytes() / 2 / pixel_bytes, 48, 96);
    const std::int64_t fitting = std::clamp<std::int64_t>(level2_cache_bytes() / 8 / pixel_bytes, least, 1024);
    const std::int64_t cells = std::min(fitting, divide_up(job.pixels(), divide_up(job.tasks(), job.panels())));
    return {job.target.images,
            job.target.height,
            job.target.width,
            cells,
            rows.kernel_extent() / rows.stride,
            columns.kernel_extent() / columns.stride,
            job.layers.least_images()};
  }

  /// For the filter's gradient, which walks down the pixels once for each tile of `reuse` channels. Where pixels are a
  /// multiple of 256 bytes apart, many such walks pay for a copy that spreads over all the cache's sets.
  [[nodiscard]] bool may_skip_staging(const Image<T>& image, std::int64_t reuse) const {
    return !job_.is_depthwise() && (reuse <= 48 || image.column_stride * sizeof(T) % 256 != 0);
  }

  /// Whether the block's pixels are evenly spaced in the target, and its panels are whole vectors.
  [[nodiscard]] bool is_one_run(const ImageBlock& block) const {
    const Image<T>& target = job_.target;
    return job_.group_outputs() % job_.loops->lanes == 0 &&
           (block.rows.size() == 1 || target.row_stride == block.columns.size() * target.column_stride) &&
           (block.images.size() == 1 ||
            target.image_stride == block.rows.size() * block.columns.size() * target.column_stride);
  }

  void list_taps(bool channels_come_last) const {
    const Range channels{0, job_.filter.channels};
    const Range rows{0, job_.filter.height};
    const Range columns{0, job_.filter.width};
    if (!job_.layers.is_flat()) return list_layered_taps(channels_come_last);
    for (const bool in_place : {false, true}) {
      const std::int64_t down = tap_row_step(in_place);
      const std::int64_t across = tap_column_step(in_place);
      const std::int64_t deeper = in_place ? job_.source.channel_stride : 1;
      channels_come_last
          ? ImageBlock{rows, columns, channels}.list_offsets(tap_offsets(in_place), down, across, deeper)
          : ImageBlock{channels, rows, columns}.list_offsets(tap_offsets(in_place), deeper, down, across);
    }
  }

  /// Layers are always staged.
  void list_layered_taps(bool channels_come_last) const {
    const std::int64_t channels = job_.filter.channels;
    const std::int64_t taps = job_.taps();
    std::int64_t* const of_channel = taps_.get() + 2 * job_.depth();
    job_.layers.list_channels(of_channel, channels, 1, source_.image_step);
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t first =
          tap / job_.filter.width * tap_row_step(false) + tap % job_.filter.width * tap_column_step(false);
      for (std::int64_t channel = 0; channel < channels; ++channel)
        taps_.get()[channels_come_last ? tap * channels + channel : channel * taps + tap] = first + of_channel[channel];
    }
  }

  [[nodiscard]] std::int64_t* tap_offsets(bool in_place) const { return taps_.get() + (in_place ? job_.depth() : 0); }
  [[nodiscard]] std::int64_t tap_row_step(bool in_place) const {
    return job_.how.rows.dilation * (in_place ? job_.source.row_stride : source_.row_step);
  }
  [[nodiscard]] std::int64_t tap_column_step(bool in_place) const {
    return job_.how.columns.dilation * (in_place ? job_.source.column_stride : source_.pixel_step);
  }

  const Correlation<T>& job_;
  ImageBlocks blocks_;
  Stage<T> source_;
  Scratch<std::int64_t>
      taps_;  // each tap's offset in the staged source, then in the source itself, then room for each channel's
};

}  // namespace gradwell::detail::cpu
