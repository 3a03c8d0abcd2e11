// Launches batch norm.
#pragma once

#include <cstdint>

#include "gradwell/backends/cuda/channels.cuh"
#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell_kernels/batch_norm.cuh"

namespace gradwell::detail::cuda {

/// The operands with a value for each channel. Kernels take the input apart from them, in its own type.
template <class T>
Normalization<T> channel_operands(const Launch& launch, bool backward) {
  auto norm = Normalization<T>::of(launch, backward);
  norm.input = nullptr;
  return norm;
}

template <class T>
void find_batch_statistics(Context& gpu, const Launch& launch, T* scale) {
  using Op = ops::BatchNorm;
  const Normalization<T> norm = channel_operands<T>(launch, false);
  const Reals<T> input = norm.how.training ? reals_of<T>(launch, Op::input) : Reals<T>{};
  sum_channels<T>(
      gpu, {norm.how.training ? norm.how.axis : Axis{0, norm.how.axis.length, 1}, are_aligned(input)},
      BatchStatistics<T>{norm, input, launch.data<T>(Op::running_mean), launch.data<T>(Op::running_var), scale});
}

inline void run_batch_norm(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    find_batch_statistics<T>(gpu, launch, nullptr);
    const BatchNormOutput<T> job{channel_operands<T>(launch, false), reals_of<T>(launch, ops::BatchNorm::input),
                                 reals_of<T>(launch, ops::BatchNorm::output)};
    map_channels<T>(gpu, {job.norm.how.axis, are_aligned(job.input, job.output)}, job);
  });
}

inline void run_batch_statistics(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    find_batch_statistics(gpu, launch, launch.data<T>(ops::BatchStatistics::output));
  });
}

inline void run_batch_norm_backward(Context& gpu, const Launch& launch) {
  using Op = ops::BatchNormBackward;
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    BatchNormGradients<T> job{channel_operands<T>(launch, true), reals_of<T>(launch, Op::input),
                              reals_of<T>(launch, Op::grad_output), launch.data<T>(Op::grad_bias),
                              launch.data<T>(Op::grad_weight)};
    sum_channels<T>(gpu, {job.norm.how.axis, are_aligned(job.input, job.grad_output)}, job);
    if (!launch.has(Op::grad_input)) return;
    job.grad_input = reals_of<T>(launch, Op::grad_input);
    map_channels<T>(gpu, {job.norm.how.axis, are_aligned(job.input, job.grad_output, job.grad_input)}, job);
  });
}

template <>
inline constexpr Launcher launcher<ops::BatchNorm> = &run_batch_norm;
template <>
inline constexpr Launcher launcher<ops::BatchStatistics> = &run_batch_statistics;
template <>
inline constexpr Launcher launcher<ops::BatchNormBackward> = &run_batch_norm_backward;

}  // namespace gradwell::detail::cuda
