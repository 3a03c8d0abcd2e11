// Launches pooling and resampling.
#pragma once

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/pooling/definitions.hpp"
#include "gradwell_kernels/pooling.cuh"

namespace gradwell::detail::cuda {

/// Precomputes the source range of each written layer, row and column, since finding one takes divisions or a search.
struct SourceSpans : Scratch<Span> {
  template <class Axis>
  SourceSpans(Context& gpu, const Pixels& pixels, const ThreeAxes<Axis>& axes)
      : Scratch(gpu.backend().pool(), pixels.places()) {
    gpu.launch(&list_sources_kernel<Axis>, gpu.blocks_for(pixels.places()), get(), pixels, axes);
  }
};

inline ThreeAxes<PoolAxis> pool_axes(const Launch& launch, std::size_t source, bool backward) {
  return {PoolAxis::of(launch, source, -3, backward), PoolAxis::of(launch, source, -2, backward),
          PoolAxis::of(launch, source, -1, backward)};
}

inline void run_max_pool(Context& gpu, const Launch& launch) {
  const Pixels pixels = Pixels::of(launch.output());
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&max_pool_kernel<T>, gpu.blocks_for(pixels.count), launch.data<T>(ops::MaxPool::output),
               launch.data<std::int32_t>(ops::MaxPool::positions), pixels,
               Image<const T>::of(launch.view(ops::MaxPool::input)), pool_axes(launch, ops::MaxPool::input, false));
  });
}

inline void run_max_pool_backward(Context& gpu, const Launch& launch) {
  const Pixels pixels = Pixels::of(launch.output());
  const SourceSpans spans(gpu, pixels, pool_axes(launch, ops::MaxPoolBackward::grad_output, true));
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&max_pool_backward_kernel<T>, gpu.blocks_for(pixels.count),
               launch.data<T>(ops::MaxPoolBackward::grad_input), pixels,
               launch.data<std::int32_t>(ops::MaxPoolBackward::positions),
               Image<const T>::of(launch.view(ops::MaxPoolBackward::grad_output)), spans.get());
  });
}

template <class T>
void resample_on_gpu(Context& gpu, const Launch& launch) {
  const Pixels pixels = Pixels::of(launch.output());
  ThreeAxes<Resampler<T>> axes{Resampler<T>::of(launch, -3), Resampler<T>::of(launch, -2),
                               Resampler<T>::of(launch, -1)};
  const Scratch<T> totals(gpu.backend().pool(), axes.deep.outputs + axes.down.outputs + axes.across.outputs);
  T* next = totals.get();
  for (Resampler<T>* axis : {&axes.deep, &axes.down, &axes.across}) {
    if (!axis->is_antialiased()) continue;
    gpu.launch(&filter_totals_kernel<T>, gpu.blocks_for(axis->outputs), next, *axis);
    axis->totals = std::exchange(next, next + axis->outputs);
  }
  const SourceSpans spans(gpu, pixels, axes);
  gpu.launch(&resample_kernel<T>, gpu.blocks_for(pixels.count), launch.data<T>(ops::Resample::output), pixels,
             Image<const T>::of(launch.view(ops::Resample::input)), axes, spans.get());
}

inline void run_resample(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) { resample_on_gpu<T>(gpu, launch); });
}

template <>
inline constexpr Launcher launcher<ops::MaxPool> = &run_max_pool;
template <>
inline constexpr Launcher launcher<ops::MaxPoolBackward> = &run_max_pool_backward;
template <>
inline constexpr Launcher launcher<ops::Resample> = &run_resample;

}  // namespace gradwell::detail::cuda
