// Launches the passes of a convolution through cuDNN, whose fast engines want all three tensors dense in one layout.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradwell/ops/convolution/definitions.hpp"
#include "gradwell/ops/matmul/cuda/without_bfloat16.cuh"

namespace gradwell::detail::cuda {

/// Returns `view` as a dense NCHW or NHWC tensor, in scratch memory if necessary. Copies the data only if `is_read`.
inline View in_layout(Context& gpu, const View& view, bool channels_come_last, bool is_read) {
  Layout layout = channels_come_last ? channels_last(view.sizes) : row_major(view.sizes);
  // Half types must be 16-byte aligned to use the tensor cores.
  const bool needs_aligning = is_read && is_half(view.type().dtype) && !is_aligned(view.address(), 16);
  if (same_steps(view, layout) && !needs_aligning) {
    layout.offset = view.offset;
    return make_view("convolution", view.storage, layout);
  }
  View copy = make_view("convolution", scratch_like(view), layout);
  if (is_read) copy_elements(gpu, copy, reads(view));
  return copy;
}

inline void add_channel_bias(Context& gpu, const View& result, const View& bias) {
  const View lined_up = make_view("convolution", bias.storage, {{bias.numel, 1, 1}, {1, 0, 0}, bias.offset});
  const std::array<Operand, 3> operands{updates(result), reads(result), reads(lined_up)};
  run_formula::add(gpu, {&formulas::add::def, nullptr, result.type().dtype, operands});
}

inline void run_convolution(Context& gpu, const Launch& launch) {
  if (lacks_bfloat16_for(gpu, launch)) return run_on_floats(gpu, launch, &run_convolution);
  const auto how = launch.parameters.as<ConvolutionParameters>();
  const DType dtype = launch.output().type().dtype;
  ConvolutionProblem problem{{},
                             {how.rows.stride, how.columns.stride},
                             {how.rows.padding, how.columns.padding},
                             {how.rows.dilation, how.columns.dilation},
                             how.pass,
                             dtype,
                             dtype == DType::float32 && tf32_allowed.load(std::memory_order_relaxed)};
  const auto roles = ops::Convolution::roles_in(how.pass);
  const std::array<std::size_t, 3> order{roles.images, roles.filter, roles.results};  // as cuDNN takes them
  std::array<View, 3> views;
  std::array<void*, 3> data{};
  for (std::size_t i = 0; i < 3; ++i) {
    views[i] = in_layout(gpu, launch.view(order[i]), is_channels_last(launch.view(ops::Convolution::input)),
                         order[i] != ops::Convolution::output);
    data[i] = views[i].address();
    ConvolutionProblem::Operand& operand = problem.operands[i];
    std::copy_n(views[i].sizes.begin(), 4, operand.sizes.begin());
    std::copy_n(views[i].strides.begin(), 4, operand.strides.begin());
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(data[i]) | 32U;
    operand.alignment = static_cast<std::int64_t>(bits & (~bits + 1));
  }
  gpu.convolve(problem, data);
  // The result is in scratch if the output has another layout, as can happen when a strided input was copied to float.
  const View& written =
      views[static_cast<std::size_t>(std::find(order.begin(), order.end(), ops::Convolution::output) - order.begin())];
  if (written.address() != launch.output().address()) copy_elements(gpu, launch.output(), reads(written));
  if (launch.has(ops::Convolution::bias)) add_channel_bias(gpu, launch.output(), launch.view(ops::Convolution::bias));
  if (how.relu) rectify_output(gpu, launch);
}

template <>
inline constexpr Launcher launcher<ops::Convolution> = &run_convolution;

}  // namespace gradwell::detail::cuda
