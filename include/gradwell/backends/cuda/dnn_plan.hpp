// Chooses a cuDNN engine and builds an execution plan for one pass of a convolution.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "gradwell/backends/cuda/dnn_descriptor.hpp"
#include "gradwell/base/dtype.hpp"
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

  [[nodiscard]] Shape shape_of(const Operand& operand) const {
    return {operand.sizes.begin(), operand.sizes.begin() + axes + 2};
  }

  auto operator<=>(const ConvolutionProblem&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct DnnPlan {
  std::vector<DnnDescriptor> parts;  ///< cuDNN does not promise that a descriptor copies those that it was given
  DnnDescriptor plan;
  std::int64_t workspace_bytes;
  int next_rank;  ///< where to resume in the heuristics' ranking
  bool has_run = false;
};

class DnnPlanner {
 public:
  DnnPlanner(cudnnHandle_t handle, const ConvolutionProblem& problem) : handle_(handle), problem_(problem) {
    parts_.reserve(7);  // keeps references to the elements valid
    const DnnDescriptor& operation = make_operation();
    graph_ = &parts_.emplace_back(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph_->set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    graph_->set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    graph_->finalize();
  }

  /// Plans the first engine, in the heuristics' ranking, that is deterministic, keeps full precision and fits the
  /// workspace limit. Call it only once: the plan takes this planner's descriptors.
  std::optional<DnnPlan> find(std::int64_t workspace_limit, int first_rank = 0) {
    int rank = 0;
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (DnnDescriptor& config : suggestions(mode)) {
        if (rank++ < first_rank) continue;
        if (!is_suitable(config)) continue;
        DnnDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
        if (!plan.try_to_finalize()) continue;
        std::int64_t bytes = 0;
        plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
        if (bytes > workspace_limit) continue;
        parts_.push_back(std::move(config));
        return DnnPlan{std::move(parts_), std::move(plan), bytes, rank};
      }
    }
    return std::nullopt;
  }

 private:
  /// cuDNN 9 gives no numerical note to its Winograd engine for the weight's gradient, so it is known by its number. It
  /// is 0.2% off for a 5×5 kernel in float.
  static constexpr std::int64_t unnoted_winograd_engine = 17;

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

  [[nodiscard]] cudnnDataType_t sum_type() const {
    return problem_.dtype == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  }

  [[nodiscard]] cudnnDataType_t data_type() const {
    if (!is_half(problem_.dtype)) return sum_type();
    return problem_.dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
  }

  const DnnDescriptor& make_tensor(std::size_t index) {
    const ConvolutionProblem::Operand& operand = problem_.operands[index];
    const DnnDescriptor& tensor = parts_.emplace_back(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type());
    tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, {operand.sizes.data(), problem_.axes + 2});
    tensor.set(CUDNN_ATTR_TENSOR_STRIDES, {operand.strides.data(), problem_.axes + 2});
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, ConvolutionProblem::ids[index]);
    tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, operand.alignment);
    tensor.finalize();
    return tensor;
  }

  /// cuDNN infers the groups from the channels.
  const DnnDescriptor& make_convolution() {
    const DnnDescriptor& convolution = parts_.emplace_back(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    convolution.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, sum_type());
    convolution.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
    convolution.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, static_cast<std::int64_t>(problem_.axes));
    convolution.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {problem_.padding.data(), problem_.axes});
    convolution.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {problem_.padding.data(), problem_.axes});
    convolution.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {problem_.stride.data(), problem_.axes});
    convolution.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {problem_.dilation.data(), problem_.axes});
    convolution.finalize();
    return convolution;
  }

  const DnnDescriptor& make_operation() {
    const Names names = names_for(problem_.pass);
    const DnnDescriptor& operation = parts_.emplace_back(names.type);
    for (std::size_t i = 0; i < 3; ++i) operation.set(names.operands[i], make_tensor(i));
    operation.set(names.convolution, make_convolution());
    if (problem_.dtype == DType::float64) {
      operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0);
      operation.set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
    } else {
      operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F);
      operation.set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
    }
    operation.finalize();
    return operation;
  }

  [[nodiscard]] std::vector<DnnDescriptor> suggestions(cudnnBackendHeurMode_t mode) const {
    const DnnDescriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, *graph_);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    std::vector<DnnDescriptor> configs;
    if (!heuristic.try_to_finalize()) return configs;
    std::vector<cudnnBackendDescriptor_t> raw(
        heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
    if (raw.empty()) return configs;
    for (cudnnBackendDescriptor_t& each : raw) each = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
    // The first count is only an upper bound.
    const std::size_t count =
        heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw.size(), raw.data());
    while (configs.size() > count) configs.pop_back();
    return configs;
  }

  [[nodiscard]] bool is_suitable(const DnnDescriptor& config) const {
    const DnnDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t raw = engine.get();
    config.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);

    // Engines that are compiled at run time would cost a second for each new shape.
    std::array<cudnnBackendBehaviorNote_t, 32> habits{};
    const std::size_t habit_count =
        engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, habits.size(), habits.data());
    if (std::count(habits.begin(), habits.begin() + std::min(habit_count, habits.size()),
                   CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0)
      return false;

    std::int64_t number = 0;
    engine.read(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &number);
    if (problem_.pass == ConvolutionPass::weight && number == unnoted_winograd_engine) return false;

    std::array<cudnnBackendNumericalNote_t, 32> notes{};
    const std::size_t count =
        engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
    return std::all_of(notes.begin(), notes.begin() + std::min(count, notes.size()),
                       [this](cudnnBackendNumericalNote_t note) { return is_harmless(note); });
  }

  /// Any other note rules an engine out, even one that a later cuDNN adds. Today they mark engines that do not repeat
  /// their bits, that round their inputs, or that use Winograd's or Fourier's transforms. Those spread a NaN, or a
  /// large value's rounding error, to outputs that do not depend on it.
  [[nodiscard]] bool is_harmless(cudnnBackendNumericalNote_t note) const {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return problem_.dtype != DType::float32 || problem_.allows_tf32;
    if (note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) return !is_half(problem_.dtype);
#if CUDNN_VERSION >= 90100
    if (note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) return true;
#endif
    return false;
  }

  cudnnHandle_t handle_;
  const ConvolutionProblem& problem_;
  std::vector<DnnDescriptor> parts_;
  const DnnDescriptor* graph_;
};

}  // namespace gradwell::detail::cuda
