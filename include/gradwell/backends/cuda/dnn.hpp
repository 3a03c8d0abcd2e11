// A device's cuDNN handle, and the plans that it has made.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <variant>

#include "gradwell/backends/cuda/dnn_attention.hpp"
#include "gradwell/backends/cuda/dnn_convolution.hpp"
#include "gradwell/runtime/backend.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cuda {

/// The addresses of a problem's tensors, with their ids.
struct DnnOperands {
  std::span<const std::int64_t> ids;
  std::span<void* const> data;
};

class Dnn {
 public:
  Dnn(cudaStream_t stream, Backend& backend) : stream_(stream), backend_(backend) {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    handle_.reset(handle);
    set_stream(stream);
  }

  void set_stream(cudaStream_t stream) {
    check(cudnnSetStream(handle(), stream), "cudnnSetStream");
    is_capturing_ = stream != stream_;
  }

  /// How many times plans have been destroyed. A graph captured before this last changed may use their freed resources.
  [[nodiscard]] std::int64_t plan_evictions() const { return plan_evictions_; }

  [[nodiscard]] cudnnHandle_t handle() const { return handle_.get(); }

  /// Returns false, having done nothing, if no engine suits the problem. Safe to retry after an exception.
  template <class Problem>
  bool run(const Problem& problem, const DnnOperands& operands) {
    std::optional<DnnPlan>& plan = plan_for(problem);
    while (plan) {
      const cudnnStatus_t status = execute(*plan, problem, operands);
      // A plan that cuDNN has accepted may still refuse to run.
      if (!plan->has_run && is_engine_failure(status, "cudnnBackendExecute")) {
        plans_.at(problem).is_provisional |= is_short_of_memory();
        if (replace(*plan, problem, problem.rules().workspace_limit) || replace(*plan, problem, no_limit)) continue;
        wait_for_plans();
        if constexpr (std::is_same_v<Problem, DnnAttention>) {
          plan.reset();  // it has kernels of our own to fall back on
          break;
        }
        plans_.erase(problem);  // so that a later call starts from the best engine
      }
      check(status, "cudnnBackendExecute");
      return plan->has_run = true;
    }
    return false;
  }

 private:
  static constexpr std::size_t most_plans = 4096;
  static constexpr std::int64_t no_limit = std::numeric_limits<std::int64_t>::max();

  struct Choice {
    std::optional<DnnPlan> plan;
    bool is_provisional;  ///< it was made with little memory, so a better engine may have failed for that reason
  };

  /// Whether cuDNN may lack the memory to load an engine's kernels.
  bool is_short_of_memory() { return backend_.free_bytes() < std::int64_t{256} << 20; }

  template <class Problem>
  std::optional<DnnPlan>& plan_for(const Problem& problem) {
    const auto found = plans_.find(problem);
    if (found != plans_.end()) {
      if (!found->second.is_provisional || is_capturing_ || is_short_of_memory()) return found->second.plan;
      wait_for_plans();
      plans_.erase(found);
    }
    if (is_capturing_) fail({"cuDNN cannot plan while a graph is captured"});
    if (plans_.size() >= most_plans) {
      wait_for_plans();
      plans_.clear();
    }
    if (is_short_of_memory()) backend_.pool().empty_cache();
    const std::int64_t limit = problem.rules().workspace_limit;
    Choice choice{DnnPlanner(handle(), problem).find(limit), is_short_of_memory()};
    if (!choice.plan && limit != no_limit) choice.plan = DnnPlanner(handle(), problem).find(no_limit);
    if (!choice.plan && choice.is_provisional)
      throw OutOfMemoryError(join({"out of memory on ", backend_.device(), ": cuDNN has no room to load its kernels"}));
    return plans_.emplace(problem, std::move(choice)).first->second.plan;
  }

  /// Replaces `plan` with the next suitable engine in the heuristics' ranking. Returns false if there is none.
  template <class Problem>
  bool replace(DnnPlan& plan, const Problem& problem, std::int64_t workspace_limit) {
    std::optional<DnnPlan> next = DnnPlanner(handle(), problem).find(workspace_limit, plan.next_rank);
    if (!next) return false;
    wait_for_plans();
    plan = std::move(*next);
    return true;
  }

  template <class Problem>
  cudnnStatus_t execute(DnnPlan& plan, const Problem& problem, const DnnOperands& operands) {
    std::optional<Scratch<std::byte>> workspace;
    while (!workspace) {
      try {
        workspace.emplace(backend_.pool(), plan.workspace_bytes);
      } catch (const OutOfMemoryError&) {
        if (!replace(plan, problem, (plan.workspace_bytes + 1) / 2 - 1)) throw;
      }
    }
    const DnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, operands.ids);
    pack.set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, operands.data.size(),
                   operands.data.data());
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
  Backend& backend_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::variant<ConvolutionProblem, DnnAttention>, Choice> plans_;
  std::int64_t plan_evictions_ = 0;
  bool is_capturing_ = false;
};

}  // namespace gradwell::detail::cuda
