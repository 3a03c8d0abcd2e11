// Launches matrix products. Transposed, sliced and evenly strided operands need no copy.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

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
  const View packed = scratch_view(matrices, matrices.type(), row_major(matrices.sizes));
  copy_elements(gpu, packed, reads(matrices));
  matrices = packed;
  return {packed.address(), false, packed.sizes[-1], packed.sizes[-1] * packed.sizes[-2]};
}

/// output = left · right + bias + addend, where the last two may have no storage. The factors are oriented.
struct ProductViews {
  View output, left, right, bias, addend;
};

inline void multiply_integers(Context& gpu, const View& output, const Gemm& gemm, bool accumulate) {
  visit(gemm.dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (Integer<T>) {
      const auto strided = [](const GemmOperand& operand) {
        return StridedMatrices<T>{static_cast<const T*>(operand.data), operand.batch_stride,
                                  operand.transposed ? 1 : operand.leading, operand.transposed ? operand.leading : 1};
      };
      const std::int64_t count = output.numel;
      gpu.launch(&integer_matmul_kernel<T>, gpu.blocks_for(count), output.data<T>(), count, FastDivmod::by(gemm.rows),
                 FastDivmod::by(gemm.columns), gemm.depth, strided(gemm.left), strided(gemm.right), accumulate);
    } else {
      fail({"matmul: the CUDA back end has no kernel for ", gemm.dtype});
    }
  });
}

/// Starts the output off with the bias and the addend.
inline void fill_with_terms(Context& gpu, const View& output, const ProductViews& product) {
  if (product.bias.storage && product.addend.storage) {
    const std::array<Operand, 3> operands{updates(output), reads(product.addend), reads(product.bias)};
    return run_formula::add(gpu, {&formulas::add::def, nullptr, output.type().dtype, operands});
  }
  const View& term = product.bias.storage ? product.bias : product.addend;
  if (!term.storage) return copy_elements(gpu, output, immediate(std::int64_t{0}));
  if (term.address() != output.address()) convert_elements(gpu, output, term);
}

inline void multiply(Context& gpu, ProductViews product) {
  const View& output = product.output;
  if (product.left.sizes[-1] == 0) return fill_with_terms(gpu, output, product);
  Gemm gemm{.dtype = output.type().dtype,
            .operand_dtype = product.left.type().dtype,
            .batches = output.numel / (output.sizes[-2] * output.sizes[-1]),
            .rows = output.sizes[-2],
            .depth = product.left.sizes[-1],
            .columns = output.sizes[-1],
            .left = make_gemm_operand(gpu, product.left),
            .right = make_gemm_operand(gpu, product.right),
            .output = output.address(),
            .output_leading = output.sizes[-2] > 1 ? output.strides[-2] : output.sizes[-1],
            .bias = product.bias.storage ? product.bias.address() : nullptr,
            .addend = product.addend.storage ? product.addend.address() : nullptr};
  const bool adds = gemm.bias != nullptr || gemm.addend != nullptr;
  const bool for_cublas = is_floating(gemm.dtype);
  if (adds && for_cublas && gpu.blas().with_bias().multiply(gemm)) return;
  if (adds && is_half(gemm.dtype)) {
    // cuBLAS rounds a product to a half type before it adds what the output held. So this adds in float, and rounds
    // once.
    const View sums = scratch_view(output, scratch_type<float>, row_major(output.sizes));
    fill_with_terms(gpu, sums, product);
    multiply(gpu, {sums, product.left, product.right, {}, sums});
    return convert_elements(gpu, output, sums);
  }
  if (adds) fill_with_terms(gpu, output, product);
  if (for_cublas) return gpu.blas().multiply(gemm, adds);
  multiply_integers(gpu, output, gemm, adds);
}

/// Whether a product in a half type is large enough to pay for the copies and the further calls that align it. cuBLAS
/// is several times slower unless each matrix's adjacent elements come in whole, aligned runs of 16 bytes.
inline bool is_worth_aligning(const Shape& output, std::int64_t depth) {
  return output.ndim() == 2 && std::min({output[0], output[1], depth}) >= 64 &&
         output[0] * output[1] >= (1 << 26) / depth;
}

inline bool is_aligned_matrix(const View& matrix) {
  const std::int64_t step = pack_bytes / matrix.type().bytes;
  return is_aligned(matrix.address(), pack_bytes) && std::min(matrix.strides[0], matrix.strides[1]) == 1 &&
         std::max(matrix.strides[0], matrix.strides[1]) % step == 0;
}

/// Leaves the last few columns, rows or terms of each sum to a thin product of their own, so that the rest is aligned,
/// whatever the size of a vocabulary. The matrices are aligned, and the output is float if the depth is ragged.
inline void multiply_ragged(Context& gpu, const ProductViews& product) {
  const auto& [output, left, right, bias, addend] = product;
  const auto in_two = [&](std::int64_t size, const auto& part) {
    const std::int64_t whole = size / row_alignment * row_alignment;
    multiply_ragged(gpu, part(0, whole));
    multiply(gpu, part(whole, size - whole));
  };
  const auto part_if_any = [](const View& view, int dim, std::int64_t first, std::int64_t length) {
    return view.storage ? part_of(view, dim, first, length) : view;
  };
  if (output.sizes[1] % row_alignment != 0) {
    return in_two(output.sizes[1], [&](std::int64_t first, std::int64_t length) {
      return ProductViews{part_of(product.output, 1, first, length), product.left,
                          part_of(product.right, 1, first, length), part_if_any(product.bias, 0, first, length),
                          part_if_any(product.addend, 1, first, length)};
    });
  }
  if (output.sizes[0] % row_alignment != 0 && left.strides[0] == 1) {
    return in_two(output.sizes[0], [&](std::int64_t first, std::int64_t length) {
      return ProductViews{part_of(product.output, 0, first, length), part_of(product.left, 0, first, length),
                          product.right, product.bias, part_if_any(product.addend, 0, first, length)};
    });
  }
  if (left.sizes[1] % row_alignment == 0 || (left.strides[1] != 1 && right.strides[0] != 1))
    return multiply(gpu, product);
  in_two(left.sizes[1], [&](std::int64_t first, std::int64_t length) {
    return ProductViews{product.output, part_of(product.left, 1, first, length),
                        part_of(product.right, 0, first, length), first == 0 ? product.bias : View{},
                        first == 0 ? product.addend : product.output};
  });
}

/// Goes through a padded float output where the real one is not aligned, or could not add up two products.
inline void multiply_aligned(Context& gpu, const ProductViews& product) {
  const View& output = product.output;
  const bool can_add_parts = !is_half(output.type().dtype) || product.left.sizes[1] % row_alignment == 0;
  if (product.addend.storage || (is_aligned_matrix(output) && can_add_parts)) return multiply_ragged(gpu, product);
  ProductViews staged{scratch_view(output, scratch_type<float>, padded_like(row_major(output.sizes))),
                      product.left,
                      product.right,
                      product.bias,
                      {}};
  if (product.bias.storage && is_half(output.type().dtype)) {
    staged.bias = scratch_view(output, scratch_type<float>, row_major(product.bias.sizes));
    convert_elements(gpu, staged.bias, product.bias);
  }
  multiply_ragged(gpu, staged);
  convert_elements(gpu, output, staged.output);
}

inline void run_matmul(Context& gpu, const Launch& launch) {
  using Op = ops::Matmul;
  const View& output = launch.output();
  if (output.numel == 0) return;
  if (lacks_bfloat16_for(gpu, launch)) return run_on_floats(gpu, launch, &run_matmul);
  const auto how = launch.parameters.as<MatmulParameters>();
  const auto optional = [&](std::size_t i) {
    return i < launch.operands.size() && launch.has(i) ? launch.view(i) : View{};
  };
  const ProductViews product{output, oriented(launch.view(Op::input), how.transpose_left, output.sizes),
                             oriented(launch.view(Op::weight), how.transpose_right, output.sizes), optional(Op::bias),
                             optional(Op::addend)};
  const bool aligns = is_half(product.left.type().dtype) && is_worth_aligning(output.sizes, product.left.sizes[-1]);
  aligns ? multiply_aligned(gpu, product) : multiply(gpu, product);
  if (how.relu) rectify_output(gpu, launch);  // not cuBLASLt's ReLU epilogue, which may not propagate NaN
}

inline void run_half_matmul(Context& gpu, const Launch& launch) {
  using Op = ops::Matmul;
  std::vector<Operand> operands(launch.operands.begin(), launch.operands.end());
  std::array<View, Op::operand_count> rounded;
  const std::int64_t depth =
      launch.view(Op::input).sizes[launch.parameters.as<MatmulParameters>().transpose_left ? -2 : -1];
  const bool aligns = is_worth_aligning(launch.output().sizes, depth);
  for (const std::size_t i : {Op::input, Op::weight}) {
    const View& given = launch.view(i);
    if (is_half(given.type().dtype) && (!aligns || is_aligned_matrix(given))) continue;
    rounded[i] = scratch_view(given, half_scratch_type(launch.dtype), aligns ? padded_like(given) : packed_like(given));
    convert_elements(gpu, rounded[i], given);
    operands[i] = reads(rounded[i]);
  }
  run_matmul(gpu, with_operands(launch, operands));
}

template <>
inline constexpr Launcher launcher<ops::Matmul> = &run_matmul;
template <>
inline constexpr Launcher launcher<ops::MatmulBFloat16> = &run_half_matmul;
template <>
inline constexpr Launcher launcher<ops::MatmulFloat16> = &run_half_matmul;

}  // namespace gradwell::detail::cuda
