// Chooses a cuDNN engine for a graph of operations, and builds its execution plan.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "gradwell/backends/cuda/dnn_graph.hpp"

namespace gradwell::detail::cuda {

/// What a problem asks of its engine.
struct EngineRules {
  std::int64_t workspace_limit;  ///< an engine that needs more is only a last resort
  std::int64_t banned_engine = -1;
  bool is_half;
  bool allows_tensor_cores;
  bool allows_compiling;  ///< at run time
  bool must_repeat;       ///< its bits, from run to run
};

struct DnnPlan {
  DnnGraph graph;
  DnnDescriptor config;
  DnnDescriptor plan;
  std::int64_t workspace_bytes;
  int next_rank;  ///< where to resume in the heuristics' ranking
  bool has_run = false;
};

class DnnPlanner {
 public:
  template <class Problem>
  DnnPlanner(cudnnHandle_t handle, const Problem& problem) : handle_(handle), rules_(problem.rules()) {
    problem.describe(parts_);
    graph_ = &parts_.finish(handle);
  }

  /// Plans the first engine, in the heuristics' ranking, that keeps the rules and full precision, and fits the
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
        return DnnPlan{std::move(parts_), std::move(config), std::move(plan), bytes, rank};
      }
    }
    return std::nullopt;
  }

 private:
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

    std::array<cudnnBackendBehaviorNote_t, 32> habits{};
    const std::size_t habit_count =
        engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, habits.size(), habits.data());
    if (!rules_.allows_compiling && std::count(habits.begin(), habits.begin() + std::min(habit_count, habits.size()),
                                               CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0)
      return false;

    std::int64_t number = 0;
    engine.read(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &number);
    if (number == rules_.banned_engine) return false;

    std::array<cudnnBackendNumericalNote_t, 32> notes{};
    const std::size_t count =
        engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
    return std::all_of(notes.begin(), notes.begin() + std::min(count, notes.size()),
                       [this](cudnnBackendNumericalNote_t note) { return is_harmless(note); });
  }

  /// Any other note rules an engine out, even one that a later cuDNN adds. Today they mark engines that round
  /// their inputs, or that use Winograd's or Fourier's transforms. Those spread a NaN, or a
  /// large value's rounding error, to outputs that do not depend on it.
  [[nodiscard]] bool is_harmless(cudnnBackendNumericalNote_t note) const {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return rules_.allows_tensor_cores;
    if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) return !rules_.must_repeat;
    if (note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) return !rules_.is_half;
#if CUDNN_VERSION >= 90100
    if (note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) return true;
#endif
    return false;
  }

  cudnnHandle_t handle_;
  EngineRules rules_;
  DnnGraph parts_;
  const DnnDescriptor* graph_;
};

}  // namespace gradwell::detail::cuda
