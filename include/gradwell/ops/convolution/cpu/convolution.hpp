// Expresses each pass of a convolution as cross-correlations, and chooses an algorithm for them.
#pragma once

#include <cstdint>
#include <numeric>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/convolution/cpu/depthwise.hpp"
#include "gradwell/ops/convolution/cpu/direct_convolution.hpp"
#include "gradwell/ops/convolution/cpu/line_winograd.hpp"
#include "gradwell/ops/convolution/cpu/planar_convolution.hpp"
#include "gradwell/ops/convolution/cpu/planar_depthwise.hpp"
#include "gradwell/ops/convolution/definitions.hpp"

namespace gradwell::detail::cpu {

/// An unpadded kernel of size 1 reads only every stride-th pixel. Folding its stride into the image's
/// lets staging skip the others.
inline void fold_stride(Slide& slide, std::int64_t& size, std::int64_t& stride) {
  if (slide.taps != 1 || slide.padding != 0) return;
  size = divide_up(size, slide.stride);
  stride *= std::exchange(slide.stride, 1);
}

/// False if the accuracy check fails. `job` is then narrowed to what must be computed again.
template <class Winograd, class T>
bool try_winograd(const Winograd& winograd, Correlation<T>& job, bool writes_filter) {
  if (writes_filter) return winograd.write_filter();
  const Range spoiled = winograd.write_target();
  job.target.data = job.target.at(spoiled.begin, 0, 0, 0);
  job.target.images = spoiled.size();
  if (job.layers.is_flat()) {
    job.source.data = job.source.at(spoiled.begin, 0, 0, 0);
    job.source.images = spoiled.size();
  } else {
    job.layers.skipped += spoiled.begin;
  }
  job.kept = nullptr;  // the cache holds the transformed filter
  return spoiled.size() == 0;
}

template <class T>
[[gnu::noinline]] void correlate(Correlation<T> job, bool writes_filter) {
  fold_stride(job.how.rows, job.source.height, job.source.row_stride);
  fold_stride(job.how.columns, job.source.width, job.source.column_stride);

  // Few channels would leave half of the widest vectors idle.
  const bool is_narrow = job.group_outputs() * sizeof(T) <= 32;
  job.loops = GRADWELL_DISPATCH_NARROW(is_narrow, convolution_loops<T>);
  if (!writes_filter && job.target.channel_stride != 1) return PlanarDepthwise<T>(job).run();
  if (DepthwiseConvolution<T>::suits(job)) {
    const DepthwiseConvolution<T> depthwise(job, is_narrow);
    return writes_filter ? depthwise.write_filter() : depthwise.write_target();
  }
  if (!writes_filter && PlanarConvolution<T>::suits(job)) {
    if (const PlanarConvolution<T> planar(job); planar.pays()) return planar.write_target();
  }
  // Only float uses Winograd: it has larger rounding errors, and double is used for gradient checks.
  if constexpr (std::same_as<T, float>) {
    if (WinogradConvolution<T>::pays(job) &&
        try_winograd(WinogradConvolution<T>(job, *GRADWELL_DISPATCH_NARROW(is_narrow, winograd_loops<T>)), job,
                     writes_filter))
      return;
    if (LineWinograd<T>::pays(job) && try_winograd(LineWinograd<T>(job), job, writes_filter)) return;
  }
  const DirectConvolution<T> direct(job);
  writes_filter ? direct.write_filter() : direct.write_target();
}

/// One phase of a transposed convolution, along one axis. Input positions with the same `remainder`
/// modulo the stride all use the same filter taps. Their gradient is a stride-1 correlation of the
/// output gradient with those taps reversed.
struct Phase {
  Slide slide{0};
  std::int64_t last_tap = 0;
  std::int64_t tap_step;
  std::int64_t count;

  Phase(const Slide& forward, std::int64_t remainder, std::int64_t inputs)
      : tap_step(forward.stride / std::gcd(forward.stride, forward.dilation)),
        count(divide_up(inputs - remainder, forward.stride)) {
    for (std::int64_t tap = 0; tap < forward.taps; ++tap) {
      const std::int64_t behind = tap * forward.dilation - forward.padding - remainder;
      if (behind % forward.stride != 0) continue;
      last_tap = tap;
      slide = {slide.taps + 1, 1, static_cast<std::int32_t>(behind / forward.stride),
               static_cast<std::int32_t>(tap_step * forward.dilation / forward.stride)};
    }
  }
};

/// The weight with input and output channels swapped within each group, and with the layers that a phase uses as
/// channels. It is a view if `copy` is null, which needs one group and at most one such layer.
template <class T>
Image<T> exchange_channels(const Image<T>& w, std::int64_t groups, const Phase& deep, T* copy) {
  const std::int64_t outputs = w.images / groups;
  T* const last = w.data + deep.last_tap * w.layer_stride;
  if (copy == nullptr)
    return {last,           w.channels,   outputs,        w.height, w.width, w.channel_stride,
            w.image_stride, w.row_stride, w.column_stride};
  const std::int64_t taps = std::max(deep.slide.taps, 1);
  const std::int64_t plane = w.height * w.width;
  const Image<T> result{
      copy, groups * w.channels, outputs * taps, w.height, w.width, outputs * taps * plane, plane, w.width, 1};
  parallel_for(result.images, elementwise_grain / result.image_stride, [&](Range images) {
    T* to = result.at(images.begin, 0, 0, 0);
    for (std::int64_t image = images.begin; image < images.end; ++image) {
      const T* const first =
          last + image / w.channels * outputs * w.image_stride + image % w.channels * w.channel_stride;
      for (std::int64_t output = 0; output < outputs; ++output) {
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          const T* from = first + output * w.image_stride - tap * deep.tap_step * w.layer_stride;
          for (std::int64_t row = 0; row < w.height; ++row, from += w.row_stride) {
            for (std::int64_t column = 0; column < w.width; ++column) *to++ = from[column * w.column_stride];
          }
        }
      }
    }
  });
  return result;
}

/// Runs each phase along the rows and the columns. `job` has the whole input as its target, and the exchanged weight.
template <class T>
void correlate_phases(Correlation<T> job, bool has_taps) {
  const Image<T> input = job.target;
  const Image<T> w = job.filter;
  const Window forward = job.how;
  for (std::int64_t row = 0; row < std::min<std::int64_t>(forward.rows.stride, input.height); ++row) {
    for (std::int64_t column = 0; column < std::min<std::int64_t>(forward.columns.stride, input.width); ++column) {
      Phase down(forward.rows, row, input.height);
      const Phase across(forward.columns, column, input.width);
      if (!has_taps) down.slide = {0};
      job.filter = {w.at(0, 0, down.last_tap, across.last_tap),
                    w.images,
                    w.channels,
                    down.slide.taps,
                    across.slide.taps,
                    w.image_stride,
                    w.channel_stride,
                    -down.tap_step * w.row_stride,
                    -across.tap_step * w.column_stride};
      job.target = {input.at(0, 0, row, column),
                    input.images,
                    input.channels,
                    down.count,
                    across.count,
                    input.image_stride,
                    1,
                    input.row_stride * forward.rows.stride,
                    input.column_stride * forward.columns.stride};
      job.how = {{down.slide, across.slide, job.layers.slide}, job.how.groups, job.how.relu};
      correlate(job, false);
    }
  }
}

template <class T>
void correlate_backwards(const Image<T>& input, const Image<T>& output, const Image<T>& weight, const T* bias,
                         const ConvolutionParameters& how) {
  const bool copies = how.groups > 1 || how.layers.taps > how.layers.stride || how.layers.dilation > 1;
  const Scratch<T> copy(host_backend().pool(),
                        copies ? weight.images * weight.channels * weight.layers * weight.height * weight.width : 0);
  // A phase's layers are evenly spaced through the batch only if the stride divides the depth.
  const std::int64_t at_once = input.layers % how.layers.stride == 0 ? input.images : 1;
  for (std::int64_t layer = 0; layer < std::min<std::int64_t>(how.layers.stride, input.layers); ++layer) {
    const Phase deep(how.layers, layer, input.layers);
    const bool has_taps = deep.slide.taps > 0;
    const Image<T> filter = exchange_channels(weight, how.groups, deep, copies ? copy.get() : nullptr);
    for (std::int64_t first = 0; first < input.images; first += at_once) {
      Image<T> source = output;
      source.data += first * output.image_stride;
      Image<T> target = input;
      target.data += first * input.image_stride + layer * input.layer_stride;
      source.images = target.images = at_once;
      target.layers = deep.count;
      target.layer_stride *= how.layers.stride;
      Correlation<T> job{as_planes(source), filter, as_planes(target), how, bias, nullptr};
      job.layers = {has_taps ? deep.slide : Slide{}, source.layers, target.layers};
      correlate_phases(job, has_taps);
    }
  }
}

/// No operand is empty.
template <class T>
void convolution_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<ConvolutionParameters>();
  const auto written = Image<T>::of(launch.output());
  const auto first = Image<T>::of(launch.view(ops::Convolution::input));
  const auto second = Image<T>::of(launch.view(ops::Convolution::weight));
  if (how.pass == ConvolutionPass::input)
    return correlate_backwards(written, first, second, launch.data<T>(ops::Convolution::bias), how);
  const bool writes_filter = how.pass == ConvolutionPass::weight;
  const Image<T>& results = writes_filter ? second : written;
  correlate<T>({as_planes(first),
                with_layers_as_channels(writes_filter ? written : second),
                as_planes(results),
                how,
                launch.data<T>(ops::Convolution::bias),
                nullptr,
                if_chained(launch),
                packed_weight_of(launch),
                &launch.view(ops::Convolution::weight),
                {how.layers, first.layers, results.layers}},
               writes_filter);
}

template <class T>
inline constexpr CpuKernel kernel<ops::Convolution, T> = &convolution_kernel<T>;

}  // namespace gradwell::detail::cpu
