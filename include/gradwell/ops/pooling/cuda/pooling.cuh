// Launches pooling and resampling.
#pragma once

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/pooling/definitions.hpp"
#include "gradwell_kernels/pooling.cuh"

namespace gradwell::detail::cuda {

inline void run_max_pool(Context& gpu, const Launch& launch) {
  const Pixels pixels = Pixels::of(launch.output());
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&max_pool_kernel<T>, gpu.blocks_for(pixels.count), launch.data<T>(ops::MaxPool::output),
               launch.data<std::int32_t>(ops::MaxPool::positions), pixels,
               Image<const T>::of(launch.view(ops::MaxPool::input)), launch.parameters.as<Window>());
  });
}

/// Precomputes the source range of each output row and column, since finding one takes divisions or a search.
struct SourceSpans : Scratch<Span> {
  template <class Axis>
  SourceSpans(Context& gpu, const Shape& written, const Axis& down, const Axis& across)
      : Scratch(gpu.backend().pool(), written[2] + written[3]) {
    gpu.launch(&list_sources_kernel<Axis>, gpu.blocks_for(written[2] + written[3]), get(), down, written[2], across,
               written[3]);
  }
};

inline void run_max_pool_backward(Context& gpu, const Launch& launch) {
  const auto window = launch.parameters.as<Window>();
  const Pixels pixels = Pixels::of(launch.view(ops::MaxPoolBackward::grad_input));
  const Shape& pooled = launch.view(ops::MaxPoolBackward::grad_output).sizes;
  const SourceSpans spans(gpu, launch.view(ops::MaxPoolBackward::grad_input).sizes, Coverage{window.rows, pooled[2]},
                          Coverage{window.columns, pooled[3]});
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&max_pool_backward_kernel<T>, gpu.blocks_for(pixels.count),
               Image<T>::of(launch.view(ops::MaxPoolBackward::grad_input)), pixels,
               launch.data<std::int32_t>(ops::MaxPoolBackward::positions),
               Image<const T>::of(launch.view(ops::MaxPoolBackward::grad_output)), spans.get());
  });
}

inline void run_resample(Context& gpu, const Launch& launch) {
  const auto how = launch.parameters.as<ResampleParameters>();
  const Pixels pixels = Pixels::of(launch.output());
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    const auto output = Image<T>::of(launch.output());
    const auto input = Image<const T>::of(launch.view(ops::Resample::input));
    const auto down = Resampler<T>::between(how.rows, input.height, output.height, how.transposed);
    const auto across = Resampler<T>::between(how.columns, input.width, output.width, how.transposed);
    const SourceSpans spans(gpu, launch.output().sizes, down, across);
    gpu.launch(&resample_kernel<T>, gpu.blocks_for(pixels.count), output, pixels, input, down, across, spans.get());
  });
}

template <>
inline constexpr Launcher launcher<ops::MaxPool> = &run_max_pool;
template <>
inline constexpr Launcher launcher<ops::MaxPoolBackward> = &run_max_pool_backward;
template <>
inline constexpr Launcher launcher<ops::Resample> = &run_resample;

}  // namespace gradwell::detail::cuda
