// Direct convolution as one GEMM per filter tap, skipping the pixels for which that tap reads padding. With a 7×7
// filter on a 16×16 image, a fifth of all multiplications are by padding.
#pragma once

#include <cstdint>

#include "gradwell/ops/convolution/cpu/correlation.hpp"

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

template <class T>
bool tap_products_pay(const Correlation<T>& job) {
  if (job.depth() == 0 || job.is_depthwise()) return false;
  // Reloading and storing the accumulators for each tap costs as much as this many extra input channels. It costs more
  // when the last vector is partial.
  const double overhead = job.group_outputs() % job.loops->lanes == 0 ? 8 : 16;
  const auto channels = static_cast<double>(job.filter.channels);
  const double share = unpadded_fraction(job.how.rows, job.target.height, job.source.height) *
                       unpadded_fraction(job.how.columns, job.target.width, job.source.width);
  return share * (channels + overhead) < 0.97 * channels;
}

/// Computes `whole`, one tap at a time. `lists` needs room for two offsets per pixel and one per input channel.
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
  std::int64_t* const channels = writes + whole.rows;
  list_multiples(channels, job.filter.channels, 1);
  for (std::int64_t tap = 0; tap < job.taps(); ++tap) {
    const ImageBlock part{block.images,
                          unpadded_outputs(job.how.rows, tap / job.filter.width, block.rows, job.source.height),
                          unpadded_outputs(job.how.columns, tap % job.filter.width, block.columns, job.source.width)};
    if (part.cells() == 0) continue;
    const std::int64_t first =
        (part.rows.begin - block.rows.begin) * block.columns.size() + part.columns.begin - block.columns.begin;
    source.list_cells(reads, part);
    part.list_offsets(writes, job.target.image_stride, job.target.row_stride, job.target.column_stride);
    job.loops->multiply({whole.a + whole.a_rows[first] + whole.a_steps[tap], reads, channels,
                         whole.b + tap * whole.b_step, job.taps() * whole.b_step, whole.c + whole.c_rows[first], writes,
                         part.cells(), job.filter.channels, whole.columns, whole.ahead, false, true},
                        level2_cache_bytes() / 8, false);
  }

  if (!whole.relu) return;
  ends.accumulate = ends.relu = true;
  ends.bias = nullptr;
  job.loops->multiply(ends, level1_cache_bytes, false);
}

}  // namespace gradwell::detail::cpu
