// Convolution of row-major images into few channels, such as a network's last layer. A vector of output channels would
// be mostly empty, so here a vector holds adjacent pixels, and neither the input nor the filter is transposed.
//
// A staged block's rows are treated as one long row. The results under the padding between them are dropped.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/convolution/cpu/block_sharing.hpp"
#include "gradwell/ops/convolution/cpu/plane_stage.hpp"
#include "gradwell/ops/convolution/cpu/tap_products.hpp"

namespace gradwell::detail::cpu {

/// sums[k * sums_step + j] = the sum over d of filter[k * filter_step + weight_offsets[d]] * source[offsets[d] + j]
template <class T>
struct PlanarProduct {
  const T* filter;
  const T* source;
  const std::int64_t* weight_offsets;
  const std::int64_t* offsets;
  T* sums;
  std::int64_t outputs, pixels, depth, filter_step, sums_step;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/planar_convolution_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T>
class PlanarConvolution {
 public:
  explicit PlanarConvolution(const Correlation<T>& job)
      : job_(job),
        blocks_(plan_blocks(job)),
        stage_(job.source, job.how, job.filter.channels, blocks_[0].rows.size(), blocks_[0].columns.size()) {}

  static bool suits(const Correlation<T>& job) {
    return job.how.groups == 1 && job.layers.is_flat() && job.source.channel_stride != 1 && job.panels() == 1 &&
           job.depth() > 0;
  }

  /// Compares its multiply-adds for each pixel with direct convolution's. Copies count as the number that take as long.
  [[nodiscard]] bool pays() const {
    const ConvolutionLoops<T>& widest = *GRADWELL_DISPATCH(convolution_loops<T>);
    const ImageBlock block = blocks_[0];
    const auto real = [](std::int64_t count) { return static_cast<double>(count); };
    const double outputs = real(job_.filter.images);
    const double inputs = real(job_.filter.channels * job_.how.rows.stride * job_.how.columns.stride);
    const double vectors = real(round_up(run_length(block), widest.tile_width) / widest.lanes) /
                           real(block.rows.size() * block.columns.size());
    const double planar = real(job_.depth()) * vectors * (outputs + 1.5) + 0.5 * inputs + 3 * outputs;
    const double direct = real(job_.depth() * job_.padded_outputs() / job_.loops->lanes) * tap_products_share(job_);
    return planar < (job_.padded_outputs() == job_.loops->lanes ? 1.25 : 0.9) * direct + 1.2 * inputs + 8;
  }

  void write_target() const {
    const Image<T>& filter = job_.filter;
    const std::int64_t depth = job_.depth();
    const Scratch<std::int64_t> tables(host_backend().pool(), 2 * depth);
    std::int64_t* const offsets = tables.get() + depth;
    ImageBlock{{0, filter.channels}, {0, filter.height}, {0, filter.width}}.list_offsets(
        tables.get(), filter.channel_stride, filter.row_stride, filter.column_stride);
    const std::int64_t taps = job_.taps();
    for (std::int64_t at = 0; at < depth; ++at) {
      offsets[at] = at < taps ? stage_.offset_of(at / filter.width, at % filter.width)
                              : offsets[at - taps] + stage_.height * stage_.width;
    }
    const std::int64_t step = round_up(run_length(blocks_[0]), 64) + 16;
    const auto multiply = GRADWELL_DISPATCH(multiply_planes<T>);
    for_each_block(job_, blocks_, [&](const ImageBlock& block, Range panels, const ImageBlock& /*next*/) {
      T* const staged = thread_scratch<T>(static_cast<std::size_t>(stage_.size() + filter.images * step));
      T* const sums = staged + stage_.size();
      std::fill(sums - 80, sums, T{0});
      for (std::int64_t image = block.images.begin; image < block.images.end; ++image) {
        stage_.fill(staged, image, 0, block.rows.begin, block.columns.begin, block.rows.size());
        multiply({filter.data, staged, tables.get(), offsets, sums, filter.images, run_length(block), depth,
                  filter.image_stride, step});
        scatter(sums, step, image, block);
      }
      if (job_.chained != nullptr) job_.finish(block, panels);
    });
  }

 private:
  static ImageBlocks plan_blocks(const Correlation<T>& job) {
    const Slide& rows = job.how.rows;
    const Slide& columns = job.how.columns;
    const std::int64_t bytes = (job.filter.channels * rows.stride * columns.stride + job.filter.images) * sizeof(T);
    const std::int64_t fitting = std::clamp<std::int64_t>(level2_cache_bytes() / 3 / bytes, 128, 2048);
    return {job.target.images,
            job.target.height,
            job.target.width,
            std::min({fitting, divide_up(job.pixels(), job.tasks()), job.target.height * job.target.width}),
            rows.kernel_extent() / rows.stride,
            columns.kernel_extent() / columns.stride};
  }

  [[nodiscard]] std::int64_t run_length(const ImageBlock& block) const {
    return (block.rows.size() - 1) * stage_.width + block.columns.size();
  }

  /// Writes an image's sums to the target, which is channels-last.
  void scatter(const T* sums, std::int64_t step, std::int64_t image, const ImageBlock& block) const {
    const Image<T> target = job_.target;
    const std::int64_t width = block.columns.size();
    for (std::int64_t row = block.rows.begin; row < block.rows.end; ++row, sums += stage_.width) {
      for (std::int64_t channel = 0; channel < target.channels; ++channel) {
        const T bias = job_.bias != nullptr ? job_.bias[channel] : 0;
        const T* from = sums + channel * step;
        T* to = target.at(image, channel, row, block.columns.begin);
        if (job_.how.relu) {
          for (std::int64_t i = 0; i < width; ++i) to[i * target.column_stride] = std::max(from[i] + bias, T{0});
        } else {
#ifndef __NVCC__  // it does not know this pragma
          GRADWELL_UNROLL_BY_4
#endif
          for (std::int64_t i = 0; i < width; ++i) to[i * target.column_stride] = from[i] + bias;
        }
      }
    }
  }

  const Correlation<T>& job_;
  ImageBlocks blocks_;
  PlaneStage<T> stage_;
};

}  // namespace gradwell::detail::cpu
