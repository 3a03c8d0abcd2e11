// Launches a linear layer with int8 weights. With many rows, it is faster to dequantize the weights and call cuBLAS.
#pragma once

#include <array>
#include <cstdint>

#include "gradwell/backends/cuda/teams.cuh"
#include "gradwell/ops/matmul/cuda/matmul.cuh"
#include "gradwell/ops/matmul/definitions.hpp"
#include "gradwell_kernels/int8_linear.cuh"

namespace gradwell::detail::cuda {

inline void run_int8_linear(Context& gpu, const Launch& launch) {
  constexpr std::int64_t few_rows = 8;
  const View& output = launch.output();
  const View& weights = launch.view(ops::LinearInt8::weight);
  if (output.numel == 0) return;
  if (output.sizes[0] <= few_rows) {
    const Teams teams{output.numel, warp_threads, 1};
    const Int8Linear product{output.data<float>(),
                             launch.data<float>(ops::LinearInt8::input),
                             weights.data<std::int8_t>(),
                             launch.data<float>(ops::LinearInt8::bias),
                             launch.data<float>(ops::LinearInt8::scales),
                             FastDivmod::by(output.sizes[0]),
                             output.sizes[1],
                             weights.sizes[1],
                             launch.parameters.as<MatmulParameters>().relu};
    return gpu.launch(&int8_linear_kernel, blocks_for(gpu, teams), product, teams);
  }
  const View wide = scratch_view(weights, scratch_type<float>, row_major(weights.sizes));
  const View scales = make_view(launch.name(), launch.view(ops::LinearInt8::scales).storage,
                                {{output.sizes[1], 1}, {1, 0}, launch.view(ops::LinearInt8::scales).offset});
  const std::array<Operand, 3> widening{writes(wide), reads(weights), reads(scales)};
  launch_elementwise<Dequantize, float, std::int8_t, float>(gpu, widening);
  const std::array<Operand, 4> product{launch.operands[ops::LinearInt8::output],
                                       launch.operands[ops::LinearInt8::input], reads(wide),
                                       launch.operands[ops::LinearInt8::bias]};
  run_matmul(gpu, with_operands(launch, product));
}

template <>
inline constexpr Launcher launcher<ops::LinearInt8> = &run_int8_linear;

}  // namespace gradwell::detail::cuda
