// Launches layer and RMS norm.
#pragma once

#include <cstdint>

#include "gradwell/backends/cuda/channels.cuh"
#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell_kernels/row_norm.cuh"

namespace gradwell::detail::cuda {

template <class T>
NormalizedRows<T> normalized_rows(const Launch& launch) {
  return {reals_of<T>(launch, ops::Norm::input), launch.data<T>(ops::Norm::mean),
          launch.data<T>(ops::Norm::inverse_deviation), launch.parameters.as<RowNormParameters>().length};
}

inline void run_row_norm(Context& gpu, const Launch& launch) {
  const auto how = launch.parameters.as<RowNormParameters>();
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    const NormalizedRows<T> rows = normalized_rows<T>(launch);
    const Reals<T> output = reals_of<T>(launch, ops::Norm::output);
    const Reals<T> weight = reals_of<T>(launch, ops::Norm::weight);
    const Reals<T> bias = reals_of<T>(launch, ops::Norm::bias);
    const bool can_be_wide = how.length % wide_lanes == 0 && are_aligned(rows.input, output, weight, bias);
    visit_width<T>(can_be_wide, [&]<int width>(Width<width>) {
      const Teams teams = teams_for({how.rows, how.length / width, 1});
      gpu.launch(&row_norm_kernel<T, width>, blocks_for(gpu, teams), output, rows, weight, bias,
                 static_cast<T>(how.eps), teams);
    });
  });
}

inline void run_row_norm_backward(Context& gpu, const Launch& launch) {
  using Op = ops::RowNormBackward;
  const auto how = launch.parameters.as<RowNormParameters>();
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    const NormalizedRows<T> rows = normalized_rows<T>(launch);
    const Reals<T> grad_output = reals_of<T>(launch, Op::grad_output);
    const Reals<T> grad_input = reals_of<T>(launch, Op::grad_input);
    const Reals<T> weight = reals_of<T>(launch, Op::weight);
    const ChannelLayout layout{{how.rows, how.length, 1}, are_aligned(rows.input, grad_output, grad_input, weight)};
    sum_channels<T>(
        gpu, layout,
        RowNormWeightGradients<T>{rows, grad_output, launch.data<T>(Op::grad_bias), launch.data<T>(Op::grad_weight)});
    if (!launch.has(Op::grad_input)) return;
    visit_width<T>(layout.can_be_wide(), [&]<int width>(Width<width>) {
      const Teams teams = teams_for({how.rows, how.length / width, 1});
      gpu.launch(&row_norm_backward_kernel<T, width>, blocks_for(gpu, teams), grad_input, rows, grad_output, weight,
                 teams);
    });
  });
}

template <>
inline constexpr Launcher launcher<ops::RowNorm> = &run_row_norm;
template <>
inline constexpr Launcher launcher<ops::RowNormBackward> = &run_row_norm_backward;

}  // namespace gradwell::detail::cuda
