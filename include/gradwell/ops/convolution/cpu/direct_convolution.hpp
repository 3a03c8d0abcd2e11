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
        source_(*job.loops, job.source, job.how, blocks_[0], job.is_depthwise(), staged_channels(job, job.source)),
        taps_(host_backend().pool(), job.depth()) {}

  void write_target() const {
    const std::int64_t depth = job_.depth();
    const ImageBlock taps{{0, job_.filter.channels}, {0, job_.filter.height}, {0, job_.filter.width}};
    taps.list_offsets(taps_.get(), 1, tap_row_step(), tap_column_step());
    std::optional<Scratch<T>> room;
    const T* const filter = job_.arranged_filter(room, depth * job_.padded_outputs(), [&](T* packed) {
      parallel_for(job_.panels(), 1 + 128 / (depth + 1), [&](Range panels) {
        for (std::int64_t index = panels.begin; index < panels.end; ++index) {
          const Panel panel = job_.panel(index);
          if (depth > 0) job_.pack(packed + panel.place * depth, panel);
        }
      });
    });

    const bool by_taps = tap_products_pay(job_);
    const Image<T>& target = job_.target;
    const bool can_slide = job_.is_depthwise() && job_.how.columns.stride == job_.how.columns.dilation;
    for_each_block(job_, blocks_, [&](const ImageBlock& block, Range panels, const ImageBlock& next) {
      Prefetcher ahead{source_.prefetch_range(next), {}};
      const bool slides = can_slide && block.columns.size() >= sliding_pixels;
      // A sliding kernel needs only each row's first pixel.
      const ImageBlock listed{block.images, block.rows, slides ? Range{0, 1} : block.columns};
      const std::int64_t pixels = listed.cells();
      const auto [staged, reads] = scratch_with_offsets<T>(source_.size, 4 * pixels + job_.filter.channels);
      std::int64_t* const writes = reads + pixels;
      source_.list_cells(reads, listed);
      listed.list_offsets(writes, target.image_stride, target.row_stride, target.column_stride);
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        T* const first = target.at(block.images.begin, panel.first_output, block.rows.begin, block.columns.begin);
        const T* const inputs =
            depth > 0 ? fill(source_, staged, block, panel.first_input, panel, index == panels.begin) : staged;
        const IndirectGemm<T> product{inputs,
                                      reads,
                                      taps_.get(),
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
                            {block.columns.size(), job_.filter.width, tap_column_step(), target.column_stride});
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
    const ImageBlock taps{{0, job_.filter.height}, {0, job_.filter.width}, {0, job_.filter.channels}};
    taps.list_offsets(taps_.get(), tap_row_step(), tap_column_step(), 1);
    const std::int64_t target_channels = staged_channels(job_, job_.target);
    const Stage<T> target(*job_.loops, job_.target, {}, blocks_[0], true, target_channels);

    const auto add = [&](const ImageBlock& block, Range panels, const ImageBlock& next, T* totals, bool accumulate) {
      Prefetcher ahead{source_.prefetch_range(next), target.prefetch_range(next)};
      const std::int64_t pixels = block.cells();
      const auto [staged, reads] = scratch_with_offsets<T>(source_.size + target.size, pixels + rows);
      T* const gradient = staged + source_.size;
      std::int64_t* const writes = reads + pixels;
      const Stage<T> gapless(*job_.loops, job_.target, {}, block, true, target_channels);
      source_.list_cells(reads, block);
      for (std::int64_t index = panels.begin; index < panels.end; ++index) {
        const Panel panel = job_.panel(index);
        const T* const inputs = fill(source_, staged, block, panel.first_input, panel, index == panels.begin);
        const T* const outputs = fill(gapless, gradient, block, panel.first_output, panel, index == panels.begin);
        list_multiples(writes, rows, panel.width);
        job_.loops->multiply({inputs, taps_.get(), reads, outputs, target.pixel_step, totals + panel.place * rows,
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
    const auto& [rows, columns] = static_cast<const Window&>(job.how);
    const std::int64_t inputs = staged_channels(job, job.source) * rows.stride * columns.stride;
    const std::int64_t pixel_bytes = (inputs + staged_channels(job, job.target)) * std::int64_t{sizeof(T)};
    // Take enough pixels to amortize reading the filter, even if they exceed their share of the cache.
    const std::int64_t least = job.is_depthwise() ? 24 : 96;
    const std::int64_t fitting = std::clamp<std::int64_t>(level2_cache_bytes() / 8 / pixel_bytes, least, 1024);
    const std::int64_t cells = std::min(fitting, divide_up(job.pixels(), divide_up(job.tasks(), job.panels())));
    return {job.target.images,
            job.target.height,
            job.target.width,
            cells,
            rows.kernel_extent() / rows.stride,
            columns.kernel_extent() / columns.stride};
  }

  [[nodiscard]] std::int64_t tap_row_step() const { return job_.how.rows.dilation * source_.row_step; }
  [[nodiscard]] std::int64_t tap_column_step() const { return job_.how.columns.dilation * source_.pixel_step; }

  const Correlation<T>& job_;
  ImageBlocks blocks_;
  Stage<T> source_;
  Scratch<std::int64_t> taps_;  // each tap's offset in the staged source
};

}  // namespace gradwell::detail::cpu
