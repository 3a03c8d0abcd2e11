// Direct convolution as several GEMMs, each of some taps and of the pixels for which those read no padding. With a 7×7
// filter on a 16×16 image, a fifth of all multiplications are by padding.
#pragma once

#include <cstdint>

#include "gradwell/ops/convolution/cpu/stage.hpp"

namespace gradwell::detail::cpu {

/// The part of `outputs`, along one axis, for which `tap` reads the image and not the padding.
[[gnu::noinline]] inline Range unpadded_outputs(const Slide& slide, std::int64_t tap, Range outputs,
                                                std::int64_t inputs) {
  const std::int64_t shift = tap * slide.dilation;
  while (outputs.size() > 0 && slide.start(outputs.begin) + shift < 0) ++outputs.begin;
  while (outputs.size() > 0 && slide.start(outputs.end - 1) + shift >= inputs) --outputs.end;
  return outputs;
}

inline double unpadded_fraction(const Slide& slide, std::int64_t outputs, std::int64_t inputs) {
  std::int64_t meeting = 0;
  for (std::int64_t tap = 0; tap < slide.taps; ++tap)
    meeting += unpadded_outputs(slide, tap, {0, outputs}, inputs).size();
  return static_cast<double>(meeting) / static_cast<double>(outputs * slide.taps);
}

/// The taps of an output that meet the image, along one axis.
inline Range taps_inside(const Slide& slide, std::int64_t output, std::int64_t inputs) {
  Range taps{0, slide.taps};
  const std::int64_t start = slide.start(output);
  while (taps.size() > 0 && start + taps.begin * slide.dilation < 0) ++taps.begin;
  while (taps.size() > 0 && start + (taps.end - 1) * slide.dilation >= inputs) --taps.end;
  return taps;
}

/// With few channels one tap is too shallow a product, so each takes a row of taps. The pixels near the sides then need
/// products of their own, whose tiles are less full.
template <class T>
bool takes_tap_rows(const Correlation<T>& job) {
  return job.filter.channels < 32 * 4 * job.loops->lanes / std::min(job.padded_outputs(), job.loops->tile_width);
}

/// The time that these products take, as a share of one product's. It is 1 if they do not pay.
template <class T>
double tap_products_share(const Correlation<T>& job) {
  if (job.depth() == 0 || job.is_depthwise()) return 1;
  // Reloading and storing the accumulators costs as much as this much more depth: more if the last vector is partial.
  const double overhead = job.group_outputs() % job.loops->lanes == 0 ? 8 : 16;
  const double across = unpadded_fraction(job.how.columns, job.target.width, job.source.width);
  const double depth = static_cast<double>(job.filter.channels) *
                       (takes_tap_rows(job) ? across * static_cast<double>(job.filter.width) / 1.5 : 1);
  const double share =
      unpadded_fraction(job.how.rows, job.target.height, job.source.height) * across * (1 + overhead / depth);
  return share < 0.97 ? share : 1;
}

/// Computes `whole`, whose depth is ordered as [height, width, channels]. `lists` needs room for two offsets per pixel.
template <class T>
[[gnu::noinline]] void multiply_by_taps(const Correlation<T>& job, const Stage<T>& source, const ImageBlock& block,
                                        const IndirectGemm<T>& whole, std::int64_t* lists) {
  // A product of depth 0 only applies the epilogue: the bias here, and the ReLU at the end.
  IndirectGemm<T> ends = whole;
  ends.depth = 0;
  ends.relu = false;
  job.loops->multiply(ends, level1_cache_bytes, false);

  std::int64_t* const reads = lists;
  std::int64_t* const writes = reads + whole.rows;
  const auto add = [&](const ImageBlock& part, std::int64_t tap_row, Range taps) {
    if (part.cells() == 0 || taps.size() == 0) return;
    const std::int64_t first =
        (part.rows.begin - block.rows.begin) * block.columns.size() + part.columns.begin - block.columns.begin;
    const std::int64_t skipped = (tap_row * job.filter.width + taps.begin) * job.filter.channels;
    source.list_cells(reads, part);
    part.list_offsets(writes, job.target.image_stride, job.target.row_stride, job.target.column_stride);
    job.loops->multiply({whole.a + whole.a_rows[first], reads, whole.a_steps + skipped,
                         whole.b + skipped * whole.b_step, whole.b_step, whole.c + whole.c_rows[first], writes,
                         part.cells(), taps.size() * job.filter.channels, whole.columns, whole.ahead, false, true},
                        level2_cache_bytes() / 8, false);
  };
  const Slide& across = job.how.columns;
  for (std::int64_t tap_row = 0; tap_row < job.filter.height; ++tap_row) {
    const Range rows = unpadded_outputs(job.how.rows, tap_row, block.rows, job.source.height);
    if (!takes_tap_rows(job)) {
      for (std::int64_t tap = 0; tap < across.taps; ++tap)
        add({block.images, rows, unpadded_outputs(across, tap, block.columns, job.source.width)}, tap_row,
            {tap, tap + 1});
      continue;
    }
    for (Range alike{block.columns.begin, block.columns.begin}; alike.end < block.columns.end;
         alike.begin = alike.end) {
      const Range taps = taps_inside(across, alike.end++, job.source.width);
      if (taps.size() == across.taps)
        alike.end = unpadded_outputs(across, across.taps - 1, block.columns, job.source.width).end;
      add({block.images, rows, alike}, tap_row, taps);
    }
  }

  if (!whole.relu) return;
  ends.accumulate = ends.relu = true;
  ends.bias = nullptr;
  job.loops->multiply(ends, level1_cache_bytes, false);
}

}  // namespace gradwell::detail::cpu
