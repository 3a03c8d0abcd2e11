// The matrix products.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "gradwell/runtime/fusion.hpp"

namespace gradwell {

/// Options of `addmm` and `baddbmm`.
struct AddmmOptions {
  double beta = 1;   ///< multiplies the input; with 0 the input is ignored, even a NaN
  double alpha = 1;  ///< multiplies the product
};

}  // namespace gradwell

namespace gradwell::detail {

enum class ProductRole : std::uint8_t { other, layer, weight_gradient };

struct MatmulParameters {
  bool transpose_left = false;
  bool transpose_right = false;
  bool relu = false;  ///< for floating types
  ProductRole role = ProductRole::other;
  bool may_round_result = false;  ///< it is under an Autocast, so a GPU's plan may hold it in the half type
};

/// Tensor cores want each row of a matrix in a half type to start on 16 bytes.
inline constexpr std::int64_t row_alignment = 8;

/// The layout for a copy of some matrices: in their own order, with gaps that align the rows or the columns.
inline Layout padded_like(const Layout& matrices) {
  Layout layout = packed_like(matrices);
  if (layout.ndim() != 2 || layout.sizes[0] == 1 || layout.sizes[1] == 1) return layout;
  std::int64_t& stride = layout.strides[layout.strides[1] == 1 ? 0 : 1];
  stride = (stride + row_alignment - 1) / row_alignment * row_alignment;
  return layout;
}

namespace ops {

/// output = input · weight + bias. The output [..., m, n] and the bias [n] are contiguous. The two factors have any
/// strides, and their leading dimensions are broadcast.
struct Matmul : ProductOp {
  using Parameters = MatmulParameters;
  /// On a GPU, `compile` may give one more operand to add. It is laid out like the output, and may be the output.
  static constexpr std::size_t addend = operand_count;
  static constexpr OperandSet matrices{output, input, weight};

  static double flops(const Launch& launch) {
    const std::int64_t depth = launch.view(input).sizes[launch.parameters.as<Parameters>().transpose_left ? -2 : -1];
    return 2 * static_cast<double>(launch.output().numel) * static_cast<double>(depth);
  }
  static ProductTraits traits(const ParameterBytes& bytes, int output_dims) {
    const int weight_dim = bytes.as<Parameters>().transpose_right ? 0 : 1;
    return {.takes_bias = true,
            .is_forward = true,
            .packs_weight = output_dims == 2,
            .channel_dim = -1,
            .weight_channel_dim = output_dims == 2 ? weight_dim : -1,
            .finishes_once = true};
  }
  GRADWELL_OP(.name = "matmul", .types = number_types, .flops = &flops, .epilogue = Epilogue::of<Parameters>(&traits));
};

// Matmul with the factors rounded to a half type, and the sums in float. Each operand holds float or that type, and the
// bias holds what the output does.
struct MatmulBFloat16 : Matmul {
  GRADWELL_OP(.name = "matmul_bfloat16", .types = DType::bfloat16, .flops = &flops, .may_be_half = matrices,
              .may_be_padded = matrices);
};

struct MatmulFloat16 : Matmul {
  GRADWELL_OP(.name = "matmul_float16", .types = DType::float16, .flops = &flops, .may_be_half = matrices,
              .may_be_padded = matrices);
};

/// All contiguous: output [m, n], input [m, k], int8 weight [n, k], a bias [n] or none, and the weight's scales [n].
struct LinearInt8 {
  GRADWELL_OPERANDS(output, input, weight, bias, scales);
  using Parameters = MatmulParameters;
  GRADWELL_OP(.name = "linear_int8", .types = DType::float32, .flops = &Matmul::flops);
};

/// Consecutive small linear layers, which `compile` fuses on the CPU. There is a weight and a bias operand per layer.
struct Dense : ProductOp {
  static constexpr std::size_t weight_of(std::size_t layer) { return weight + 2 * layer; }
  static constexpr std::size_t bias_of(std::size_t layer) { return bias + 2 * layer; }
  static constexpr std::size_t layers_among(std::size_t operands) { return (operands - weight) / 2; }

  static double flops(const Launch& launch) {
    std::int64_t weights = 0;
    for (std::size_t i = 0; i < layers_among(launch.operands.size()); ++i) weights += launch.view(weight_of(i)).numel;
    return 2 * static_cast<double>(weights) * static_cast<double>(launch.output().sizes[0]);
  }
  GRADWELL_OP(.name = "dense", .types = DType::float32, .flops = &flops);
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_MATMUL_OPS(X) X(ops::Matmul) X(ops::MatmulBFloat16) X(ops::MatmulFloat16) X(ops::LinearInt8)

// clang-format off
#define GRADWELL_MATMUL_METHODS(METHOD, IN_PLACE) \
  template <class U> METHOD(mm, (const Tensor<U>& other), (other), Tensor) \
  template <class U> METHOD(bmm, (const Tensor<U>& other), (other), Tensor) \
  template <class U> METHOD(dot, (const Tensor<U>& other), (other), Tensor) \
  template <class U> METHOD(mv, (const Tensor<U>& other), (other), Tensor) \
  template <class U> METHOD(outer, (const Tensor<U>& other), (other), Tensor) \
  template <class U> METHOD(cross, (const Tensor<U>& other, std::optional<std::int64_t> dim = {}), (other, dim), Tensor) \
  template <class U, class V> METHOD(addmm, (const Tensor<U>& left, const Tensor<V>& right, const AddmmOptions& options = {}), (left, right, options), Tensor) \
  template <class U, class V> METHOD(baddbmm, (const Tensor<U>& left, const Tensor<V>& right, const AddmmOptions& options = {}), (left, right, options), Tensor) \
  template <class U> METHOD(matmul, (const Tensor<U>& other), (other), Tensor)
// clang-format on
