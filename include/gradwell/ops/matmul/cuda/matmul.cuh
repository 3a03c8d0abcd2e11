// Launches matrix products. Transposed, sliced and evenly strided operands need no copy.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "gradwell/ops/matmul/cuda/without_bfloat16.cuh"
#include "gradwell/ops/matmul/definitions.hpp"
#include "gradwell_kernels/integer_matmul.cuh"

namespace gradwell::detail::cuda {

/// A view of the operand, transposed if requested, and broadcast to the output's batch dimensions.
inline View oriented(const View& operand, bool transpose, const Shape& output) {
  Layout layout{{}, {}, operand.offset};
  for (int dim = 0; dim < output.ndim() - 2; ++dim) {
    layout.push_back(output[dim], broadcast_stride(operand, dim, output.ndim()));
  }
  layout.push_back(operand.sizes[transpose ? -1 : -2], operand.strides[transpose ? -1 : -2]);
  layout.push_back(operand.sizes[transpose ? -2 : -1], operand.strides[transpose ? -2 : -1]);
  return make_view("matmul", operand.storage, layout);
}

/// Returns nullopt if cuBLAS cannot handle these strides.
inline std::optional<GemmOperand> as_gemm_operand(const View& matrices) {
  std::int64_t batch_stride = 0;
  std::int64_t batches = 1;
  for (int dim = matrices.ndim() - 3; dim >= 0; --dim) {
    if (matrices.sizes[dim] == 1) continue;
    if (batches == 1) batch_stride = matrices.strides[dim];
    if (matrices.strides[dim] != batch_stride * batches) return std::nullopt;
    batches *= matrices.sizes[dim];
  }
  for (int along = -1; along >= -2; --along) {
    const int across = -3 - along;
    const std::int64_t length = matrices.sizes[along];
    // The stride of a size-1 dimension means nothing, but cuBLAS checks it all the same.
    const std::int64_t leading = matrices.sizes[across] == 1 ? length : matrices.strides[across];
    if ((length == 1 || matrices.strides[along] == 1) && leading >= length) {
      return GemmOperand{matrices.address(), along == -2, leading, batch_stride};
    }
  }
  return std::nullopt;
}

/// Replaces `matrices` with a packed copy if need be.
inline GemmOperand make_gemm_operand(Context& gpu, View& matrices) {
  if (const auto in_place = as_gemm_operand(matrices)) return *in_place;
  const View packed = make_view("matmul", scratch_like(matrices), row_major(matrices.sizes));
  copy_elements(gpu, packed, reads(matrices));
  matrices = packed;
  return {packed.address(), false, packed.sizes[-1], packed.sizes[-1] * packed.sizes[-2]};
}

inline void multiply_integers(Context& gpu, const Launch& launch, const Gemm& gemm, bool accumulate) {
  visit(gemm.dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (Integer<T>) {
      const auto strided = [](const GemmOperand& operand) {
        return StridedMatrices<T>{static_cast<const T*>(operand.data), operand.batch_stride,
                                  operand.transposed ? 1 : operand.leading, operand.transposed ? operand.leading : 1};
      };
      const std::int64_t count = launch.output().numel;
      gpu.launch(&integer_matmul_kernel<T>, gpu.blocks_for(count), launch.data<T>(ops::Matmul::output), count,
                 FastDivmod::by(gemm.rows), FastDivmod::by(gemm.columns), gemm.depth, strided(gemm.left),
                 strided(gemm.right), accumulate);
    } else {
      fail_type(launch, gemm.dtype);
    }
  });
}

/// cuBLAS rounds a product to a half type before it adds what the output held. So this adds in float, and rounds once.
inline void multiply_and_add_in_float(Context& gpu, Gemm gemm, const View& output, const View& bias) {
  const View sums = make_view("matmul", scratch_like(output, scratch_type<float>), row_major(output.sizes));
  convert_elements(gpu, sums, bias);
  gemm.dtype = DType::float32;
  gemm.output = sums.address();
  gpu.blas().multiply(gemm, true);
  convert_elements(gpu, output, sums);
}

inline void multiply_and_add_bias(Context& gpu, const Launch& launch, const MatmulParameters& how) {
  const View& output = launch.output();
  const bool has_bias = launch.has(ops::Matmul::bias);
  View left = oriented(launch.view(ops::Matmul::input), how.transpose_left, output.sizes);
  View right = oriented(launch.view(ops::Matmul::weight), how.transpose_right, output.sizes);
  if (left.sizes[-1] == 0)
    return copy_elements(gpu, output, has_bias ? launch.operands[ops::Matmul::bias] : immediate(std::int64_t{0}));

  const Gemm gemm{.dtype = output.type().dtype,
                  .operand_dtype = left.type().dtype,
                  .batches = output.numel / (output.sizes[-2] * output.sizes[-1]),
                  .rows = output.sizes[-2],
                  .depth = left.sizes[-1],
                  .columns = output.sizes[-1],
                  .left = make_gemm_operand(gpu, left),
                  .right = make_gemm_operand(gpu, right),
                  .output = output.address()};
  const bool for_cublas = is_floating(gemm.dtype);
  if (has_bias && for_cublas && gpu.blas().with_bias().multiply(gemm, launch.view(ops::Matmul::bias).address())) return;
  if (has_bias && is_half(gemm.dtype))
    return multiply_and_add_in_float(gpu, gemm, output, launch.view(ops::Matmul::bias));
  if (has_bias) copy_elements(gpu, output, launch.operands[ops::Matmul::bias]);
  if (for_cublas) return gpu.blas().multiply(gemm, has_bias);
  multiply_integers(gpu, launch, gemm, has_bias);
}

inline void run_matmul(Context& gpu, const Launch& launch) {
  if (launch.output().numel == 0) return;
  if (lacks_bfloat16_for(gpu, launch)) return run_on_floats(gpu, launch, &run_matmul);
  const auto how = launch.parameters.as<MatmulParameters>();
  multiply_and_add_bias(gpu, launch, how);
  if (how.relu) rectify_output(gpu, launch);  // not cuBLASLt's ReLU epilogue, which may not propagate NaN
}

template <class H>
void run_half_matmul(Context& gpu, const Launch& launch) {
  std::array<Operand, 4> operands{launch.operands[ops::Matmul::output], {}, {}, launch.operands[ops::Matmul::bias]};
  std::array<View, ops::Matmul::operand_count> rounded;
  for (const std::size_t i : {ops::Matmul::input, ops::Matmul::weight}) {
    const View& given = rounded[i] = launch.view(i);
    if (given.type().dtype == DType::float32) {
      rounded[i] = make_view(launch.name(), scratch_like(given, scratch_type<H>), packed_like(given));
      cast_elements<H, float>(gpu, rounded[i], launch.view(i));
    }
    operands[i] = reads(rounded[i]);
  }
  run_matmul(gpu, with_operands(launch, operands));
}

template <>
inline constexpr Launcher launcher<ops::Matmul> = &run_matmul;
template <>
inline constexpr Launcher launcher<ops::MatmulBFloat16> = &run_half_matmul<bfloat16>;
template <>
inline constexpr Launcher launcher<ops::MatmulFloat16> = &run_half_matmul<float16>;

}  // namespace gradwell::detail::cuda
