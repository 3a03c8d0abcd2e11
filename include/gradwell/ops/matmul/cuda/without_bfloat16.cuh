// Before compute capability 8.0, cuBLAS and cuDNN lack bfloat16. Their launches then run on float copies.
#pragma once

#include <array>

#include "gradwell/ops/elementwise/cuda/elementwise.cuh"

namespace gradwell::detail::cuda {

inline bool lacks_bfloat16_for(Context& gpu, const Launch& launch) {
  return launch.view(ProductOp::input).type().dtype == DType::bfloat16 &&
         device_attribute(cudaDevAttrComputeCapabilityMajor, gpu.backend().device().index()) < 8;
}

/// Runs a matmul or convolution on float copies of its bfloat16 operands, and converts the result back.
inline void run_on_floats(Context& gpu, const Launch& launch, void (*run)(Context&, const Launch&)) {
  std::array<Operand, ProductOp::operand_count> operands{};
  std::array<View, ProductOp::operand_count> copies;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!launch.has(i)) continue;
    const View& given = launch.view(i);
    operands[i] = launch.operands[i];
    if (given.type().dtype != DType::bfloat16) continue;
    copies[i] = make_view(launch.name(), scratch_like(given, scratch_type<float>), packed_like(given));
    operands[i].view = &copies[i];
    if (i != ProductOp::output) cast_elements<float, bfloat16>(gpu, copies[i], given);
  }
  run(gpu, with_operands(launch, operands));
  if (launch.output().type().dtype == DType::bfloat16)
    cast_elements<bfloat16, float>(gpu, launch.output(), copies[ProductOp::output]);
}

}  // namespace gradwell::detail::cuda
