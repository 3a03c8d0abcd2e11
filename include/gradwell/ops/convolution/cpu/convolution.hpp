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
  for (Image<T>* batch : {&job.source, &job.target}) {
    batch->data = batch->at(spoiled.begin, 0, 0, 0);
    batch->images = spoiled.size();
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

/// The weight with input and output channels swapped within each group: a view for one group, else written to `copy`.
template <class T>
Image<T> exchange_channels(const Image<T>& w, std::int64_t groups, T* copy) {
  const std::int64_t outputs = w.images / groups;
  Image<T> result{w.data,           groups * w.channels, outputs,      w.height,       w.width,
                  w.channel_stride, w.image_stride,      w.row_stride, w.column_stride};
  if (groups == 1) return result;
  result = {copy, result.images, outputs, w.height, w.width, outputs * w.height * w.width, w.height * w.width, w.width,
            1};
  for (std::int64_t image = 0; image < result.images; ++image) {
    for (std::int64_t channel = 0; channel < outputs; ++channel) {
      const T* from = w.at(image / w.channels * outputs + channel, image % w.channels, 0, 0);
      for (std::int64_t row = 0; row < w.height; ++row) {
        for (std::int64_t column = 0; column < w.width; ++column) {
          *copy++ = from[row * w.row_stride + column * w.column_stride];
        }
      }
    }
  }
  return result;
}

template <class T>
void correlate_backwards(const Image<T>& input, const Image<T>& output, const Image<T>& weight, const T* bias,
                         const ConvolutionParameters& how) {
  const Scratch<T> copy(host_backend().pool(),
                        how.groups > 1 ? weight.images * weight.channels * weight.height * weight.width : 0);
  const Image<T> w = exchange_channels(weight, how.groups, copy.get());
  for (std::int64_t row = 0; row < std::min<std::int64_t>(how.rows.stride, input.height); ++row) {
    for (std::int64_t column = 0; column < std::min<std::int64_t>(how.columns.stride, input.width); ++column) {
      const Phase down(how.rows, row, input.height);
      const Phase across(how.columns, column, input.width);
      const Image<T> filter{w.at(0, 0, down.last_tap, across.last_tap),
                            w.images,
                            w.channels,
                            down.slide.taps,
                            across.slide.taps,
                            w.image_stride,
                            w.channel_stride,
                            -down.tap_step * w.row_stride,
                            -across.tap_step * w.column_stride};
      const Image<T> target{input.at(0, 0, row, column),
                            input.images,
                            input.channels,
                            down.count,
                            across.count,
                            input.image_stride,
                            1,
                            input.row_stride * how.rows.stride,
                            input.column_stride * how.columns.stride};
      correlate<T>({output, filter, target, {{down.slide, across.slide}, how.groups, how.relu}, bias, nullptr}, false);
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
  if (how.pass == ConvolutionPass::weight) return correlate<T>({first, written, second, how, nullptr, nullptr}, true);
  correlate<T>({first, second, written, how, launch.data<T>(ops::Convolution::bias), nullptr, if_chained(launch),
                packed_weight_of(launch), &launch.view(ops::Convolution::weight)},
               false);
}

template <class T>
inline constexpr CpuKernel kernel<ops::Convolution, T> = &convolution_kernel<T>;

}  // namespace gradwell::detail::cpu
