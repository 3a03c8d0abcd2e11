// A device's cuDNN handle, and the plans that it has made.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>

#include "gradwell/backends/cuda/dnn_plan.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cuda {

class Dnn {
 public:
  explicit Dnn(cudaStream_t stream) : stream_(stream) {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    handle_.reset(handle);
    set_stream(stream);
  }

  void set_stream(cudaStream_t stream) { check(cudnnSetStream(handle(), stream), "cudnnSetStream"); }

  /// How many times plans have been destroyed. A graph captured before this last changed may use their freed resources.
  [[nodiscard]] std::int64_t plan_evictions() const { return plan_evictions_; }

  [[nodiscard]] cudnnHandle_t handle() const { return handle_.get(); }

  /// `data` is in the order of `problem.operands`. Safe to retry after an exception.
  void convolve(const ConvolutionProblem& problem, const std::array<void*, 3>& data, Pool& pool) {
    DnnPlan& plan = plan_for(problem);
    for (;;) {
      const cudnnStatus_t status = execute(plan, problem, data, pool);
      // A plan that cuDNN has accepted may still refuse to run.
      if (!plan.has_run && is_engine_failure(status, "cudnnBackendExecute")) {
        if (replace(plan, problem, usual_limit(problem)) || replace(plan, problem, no_limit)) continue;
        wait_for_plans();
        plans_.erase(problem);  // so that a later call starts from the best engine
      }
      check(status, "cudnnBackendExecute");
      plan.has_run = true;
      return;
    }
  }

 private:
  static constexpr std::size_t most_plans = 4096;
  static constexpr std::int64_t no_limit = std::numeric_limits<std::int64_t>::max();

  /// The preferred workspace limit. It leaves room for the fast channels-last engines, which copy their operands. Some
  /// other engines ask for many gigabytes, and are used only as a last resort.
  static std::int64_t usual_limit(const ConvolutionProblem& problem) {
    std::int64_t bytes = 0;
    for (const auto& operand : problem.operands)
      bytes += count_elements("convolution", problem.shape_of(operand)) * (problem.dtype == DType::float64 ? 8 : 4);
    return std::max(std::int64_t{1} << 30, 2 * bytes);
  }

  DnnPlan& plan_for(const ConvolutionProblem& problem) {
    if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
    if (plans_.size() >= most_plans) {
      wait_for_plans();
      plans_.clear();
    }
    for (const std::int64_t limit : {usual_limit(problem), no_limit}) {
      if (auto plan = DnnPlanner(handle(), problem).find(limit))
        return plans_.emplace(problem, std::move(*plan)).first->second;
    }
    const auto& [images, filter, results] = problem.operands;
    fail({"convolution: cuDNN has no repeatable engine for the input ", problem.shape_of(images), " and the weight ",
          problem.shape_of(filter)});
  }

  /// Replaces `plan` with the next suitable engine in the heuristics' ranking. Returns false if there is none.
  bool replace(DnnPlan& plan, const ConvolutionProblem& problem, std::int64_t workspace_limit) {
    std::optional<DnnPlan> next = DnnPlanner(handle(), problem).find(workspace_limit, plan.next_rank);
    if (!next) return false;
    wait_for_plans();
    plan = std::move(*next);
    return true;
  }

  cudnnStatus_t execute(DnnPlan& plan, const ConvolutionProblem& problem, const std::array<void*, 3>& data,
                        Pool& pool) {
    std::optional<Scratch<std::byte>> workspace;
    while (!workspace) {
      try {
        workspace.emplace(pool, plan.workspace_bytes);
      } catch (const OutOfMemoryError&) {
        if (!replace(plan, problem, (plan.workspace_bytes + 1) / 2 - 1)) throw;
      }
    }
    const DnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ConvolutionProblem::ids);
    pack.set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, data.size(), data.data());
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace->get());
    pack.finalize();
    return cudnnBackendExecute(handle(), plan.plan.get(), pack.get());
  }

  /// Call before destroying a plan, which may own resources that its queued kernels still use.
  void wait_for_plans() {
    check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
    ++plan_evictions_;
  }

  cudaStream_t stream_;  // the main stream, where plans run even while the handle is set to a capture stream
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<ConvolutionProblem, DnnPlan> plans_;
  std::int64_t plan_evictions_ = 0;
};

}  // namespace gradwell::detail::cuda
