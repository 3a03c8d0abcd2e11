// Launches pooling and resampling.
#pragma once

#include "gradwell/backends/cuda/reals.cuh"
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

/// Whether a thread can take `wide_lanes` channels of each operand at once.
inline bool has_wide_channels(const Launch& launch) {
  return std::all_of(launch.operands.begin(), launch.operands.end(), [](const Operand& operand) {
    const View* const view = operand.view;
    return view == nullptr || (view->sizes[1] % wide_lanes == 0 && same_steps(*view, channels_last(view->sizes)) &&
                               is_channels_last(*view) && is_aligned(view->address(), std::size_t{2} * pack_bytes));
  });
}

inline void run_max_pool(Context& gpu, const Launch& launch) {
  using Op = ops::MaxPool;
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    visit_width<T>(has_wide_channels(launch), [&]<int width>(Width<width>) {
      const Pixels pixels = Pixels::of(launch.output(), width);
      gpu.launch(&max_pool_kernel<T, width>, gpu.blocks_for(pixels.count), reals_of<T>(launch, Op::output),
                 launch.data<std::int32_t>(Op::positions), pixels, SourceImages<T>::of(launch.view(Op::input)),
                 pool_axes(launch, Op::input, false));
    });
  });
}

inline void run_max_pool_backward(Context& gpu, const Launch& launch) {
  using Op = ops::MaxPoolBackward;
  const SourceSpans spans(gpu, Pixels::of(launch.output()), pool_axes(launch, Op::grad_output, true));
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    visit_width<T>(has_wide_channels(launch), [&]<int width>(Width<width>) {
      const Pixels pixels = Pixels::of(launch.output(), width);
      gpu.launch(&max_pool_backward_kernel<T, width>, gpu.blocks_for(pixels.count), reals_of<T>(launch, Op::grad_input),
                 pixels, launch.data<std::int32_t>(Op::positions), SourceImages<T>::of(launch.view(Op::grad_output)),
                 spans.get());
    });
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
  gpu.launch(&resample_kernel<T>, gpu.blocks_for(pixels.count), reals_of<T>(launch, ops::Resample::output), pixels,
             SourceImages<T>::of(launch.view(ops::Resample::input)), axes, spans.get());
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
