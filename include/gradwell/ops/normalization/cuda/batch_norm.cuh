// Launches batch norm.
#pragma once

#include <cstdint>

#include "gradwell/backends/cuda/teams.cuh"
#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell_kernels/batch_norm.cuh"

namespace gradwell::detail::cuda {

template <bool backward>
void run_batch_norm(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    const auto shared = Normalization<T>::of(launch, backward);
    const Axis axis = shared.how.axis;
    const BatchNorm<T, backward> norm{
        shared,
        backward ? launch.data<T>(ops::BatchNormBackward::grad_output) : nullptr,
        backward ? launch.data<T>(ops::BatchNormBackward::grad_bias) : launch.data<T>(ops::BatchNorm::running_mean),
        backward ? launch.data<T>(ops::BatchNormBackward::grad_weight) : launch.data<T>(ops::BatchNorm::running_var),
        FastDivmod::by(axis.length),
        FastDivmod::by(axis.inner)};
    // For coalescing, adjacent threads take adjacent channels if channels come last, else adjacent values of a channel.
    Teams teams = teams_for(axis.inner == 1 ? Axis{1, norm.count(), axis.length} : Axis{axis.length, norm.count(), 1});
    const std::int64_t piece = std::int64_t{32} * teams.size;
    const std::int64_t pieces = backward || shared.how.training ? ceil_div(norm.count(), piece) : 0;
    teams.lines *= pieces;
    const Scratch<Moments> parts(gpu.backend().pool(), teams.lines);
    if (pieces > 0)
      gpu.launch(&sum_channels_kernel<T, backward>, blocks_for(gpu, teams), parts.get(), norm, teams, piece);
    const Teams merging = teams_for({1, pieces, axis.length});
    gpu.launch(&conclude_channels_kernel<T, backward>, blocks_for(gpu, merging), parts.get(), norm, merging, pieces);
    T* const output =
        backward ? launch.data<T>(ops::BatchNormBackward::grad_input) : launch.data<T>(ops::BatchNorm::output);
    const std::int64_t count = launch.view(ops::BatchNorm::input).numel;
    if (output != nullptr) gpu.launch(&map_channels_kernel<T, backward>, gpu.blocks_for(count), output, count, norm);
  });
}

template <>
inline constexpr Launcher launcher<ops::BatchNorm> = &run_batch_norm<false>;
template <>
inline constexpr Launcher launcher<ops::BatchNormBackward> = &run_batch_norm<true>;

}  // namespace gradwell::detail::cuda
