// Describes one pass of a convolution to cuDNN.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradwell/backends/cuda/dnn_plan.hpp"
#include "gradwell/ops/convolution/definitions.hpp"

namespace gradwell::detail::cuda {

/// Everything that a plan depends on: the key of the plan cache.
struct ConvolutionProblem {
  struct Operand {
    std::array<std::int64_t, 5> sizes;  ///< the first `axes` + 2 are set
    std::array<std::int64_t, 5> strides;
    std::int64_t alignment;

    auto operator<=>(const Operand&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  static constexpr std::array<std::int64_t, 3> ids{'x', 'w', 'y'};

  std::array<Operand, 3> operands;                        ///< input, weight and output, whichever is written
  std::array<std::int64_t, 3> stride, padding, dilation;  ///< the first `axes` are set
  std::size_t axes;                                       ///< 2 for images, or 3 for volumes
  ConvolutionPass pass;
  DType dtype;
  bool allows_tf32;
  bool must_repeat;

  auto operator<=>(const ConvolutionProblem&) const = default;  // NOLINT(modernize-use-nullptr)

  [[nodiscard]] Shape shape_of(const Operand& operand) const {
    return {operand.sizes.begin(), operand.sizes.begin() + axes + 2};
  }

  [[nodiscard]] EngineRules rules() const {
    // cuDNN 9 gives no numerical note to its Winograd engine for the weight's gradient, so it is known by its number.
    // It is 0.2% off for a 5×5 kernel in float.
    constexpr std::int64_t unnoted_winograd_engine = 17;
    // Compiling an engine costs a second, which a smaller layer might never earn back.
    constexpr std::int64_t worth_compiling = 1 << 20;
    std::int64_t elements = 0;
    for (const Operand& operand : operands) elements += count_elements("convolution", shape_of(operand));
    // The limit leaves room for the fast channels-last engines, which copy their operands. Some other engines ask for
    // many gigabytes.
    return {.workspace_limit = std::max(std::int64_t{1} << 30, 2 * elements * (dtype == DType::float64 ? 8 : 4)),
            .banned_engine = pass == ConvolutionPass::weight ? unnoted_winograd_engine : -1,
            .is_half = is_half(dtype),
            .allows_tensor_cores = dtype != DType::float32 || allows_tf32,
            .allows_compiling = is_half(dtype) && elements >= worth_compiling,
            .must_repeat = must_repeat};
  }

  void describe(DnnGraph& graph) const {
    const Names names = names_for(pass);
    const DnnDescriptor& operation = graph.add_operation(names.type);
    for (std::size_t i = 0; i < 3; ++i) {
      const Operand& each = operands[i];
      const Layout layout{shape_of(each), {each.strides.begin(), each.strides.begin() + axes + 2}, 0};
      operation.set(names.operands[i], *graph.tensor(ids[i], dnn_type(dtype), layout, each.alignment).descriptor);
    }
    operation.set(names.convolution, describe_window(graph));
    if (dtype == DType::float64) {
      operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0);
      operation.set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
    } else {
      operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F);
      operation.set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
    }
    operation.finalize();
  }

 private:
  /// cuDNN's descriptor type and attribute names for one pass.
  struct Names {
    cudnnBackendDescriptorType_t type;
    std::array<DnnDescriptor::Name, 3> operands;
    DnnDescriptor::Name convolution, alpha, beta;
  };

  static Names names_for(ConvolutionPass pass) {
#define GRADWELL_DNN_NAMES(TYPE, PASS, X, W, Y)                                                               \
  Names {                                                                                                     \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##TYPE##_DESCRIPTOR,                                                  \
        {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##X, CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##W,        \
         CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##Y},                                                      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_ALPHA, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_BETA                                                        \
  }
    if (pass == ConvolutionPass::output) return GRADWELL_DNN_NAMES(FORWARD, FORWARD, X, W, Y);
    if (pass == ConvolutionPass::input) return GRADWELL_DNN_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY);
    return GRADWELL_DNN_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY);
#undef GRADWELL_DNN_NAMES
  }

  /// cuDNN infers the groups from the channels.
  const DnnDescriptor& describe_window(DnnGraph& graph) const {
    const DnnDescriptor& window = graph.add(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
               is_half(dtype) ? CUDNN_DATA_FLOAT : dnn_type(dtype));
    window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
    window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, static_cast<std::int64_t>(axes));
    window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {padding.data(), axes});
    window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {padding.data(), axes});
    window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {stride.data(), axes});
    window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {dilation.data(), axes});
    window.finalize();
    return window;
  }
};

}  // namespace gradwell::detail::cuda
