// Before compute capability 8.0, cuBLAS and cuDNN lack bfloat16. Their launches then run on float copies.
#pragma once

#include <vector>

#include "gradwell/ops/elementwise/cuda/elementwise.cuh"

namespace gradwell::detail::cuda {

inline bool lacks_bfloat16_for(Context& gpu, const Launch& launch) {
  return launch.view(ProductOp::input).type().dtype == DType::bfloat16 && gpu.capability() < 80;
}

/// Runs a matmul or convolution on float copies of its bfloat16 operands, and converts the result back.
inline void run_on_floats(Context& gpu, const Launch& launch, void (*run)(Context&, const Launch&)) {
  std::vector<Operand> operands(launch.operands.size());
  std::vector<View> copies(operands.size());
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    if (!launch.has(i)) continue;
    const View& given = launch.view(i);
    operands[i] = launch.operands[i];
    if (given.type().dtype != DType::bfloat16) continue;
    copies[i] = scratch_view(given, scratch_type<float>, packed_like(given));
    operands[i].view = &copies[i];
    if (i != ProductOp::output) cast_elements<float, bfloat16>(gpu, copies[i], given);
  }
  run(gpu, {launch.op, nullptr, DType::float32, operands, launch.parameters});
  if (launch.output().type().dtype == DType::bfloat16)
    cast_elements<bfloat16, float>(gpu, launch.output(), copies[ProductOp::output]);
}

}  // namespace gradwell::detail::cuda
