// A GPU's cuFFT plans. They hold no work area: each launch takes that from the pool.
#pragma once

#include <cufft.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>

#include "gradwell/backends/cuda/context.cuh"

namespace gradwell::detail::cuda {

inline void check(cufftResult status, const char* call) {
  if (status == CUFFT_SUCCESS) return;
  fail_call(call, join({"status ", static_cast<int>(status)}).c_str(),
            status == CUFFT_ALLOC_FAILED ? "cuFFT is out of memory" : "cuFFT reports an error",
            status == CUFFT_ALLOC_FAILED);
}

/// A batch of contiguous lines.
struct FftProblem {
  cufftType type;
  long long n;
  long long batch;

  bool operator==(const FftProblem&) const = default;
};

class FftPlan {
 public:
  FftPlan() { check(cufftCreate(&handle_), "cufftCreate"); }
  FftPlan(const FftPlan&) = delete;
  FftPlan& operator=(const FftPlan&) = delete;
  ~FftPlan() { (void)cufftDestroy(handle_); }

  void make(const FftProblem& problem) {
    problem_ = problem;
    check(cufftSetAutoAllocation(handle_, 0), "cufftSetAutoAllocation");
    check(cufftMakePlanMany64(handle_, 1, &problem_.n, nullptr, 1, 1, nullptr, 1, 1, problem.type, problem.batch,
                              &work_bytes_),
          "cufftMakePlanMany64");
  }

  [[nodiscard]] cufftHandle handle() const { return handle_; }
  [[nodiscard]] const FftProblem& problem() const { return problem_; }
  [[nodiscard]] std::int64_t work_bytes() const { return static_cast<std::int64_t>(work_bytes_); }

 private:
  cufftHandle handle_ = 0;
  FftProblem problem_{};  // NOLINT(bugprone-invalid-enum-default-initialization): set before it is read
  std::size_t work_bytes_ = 0;
};

class GRADWELL_SHARED FftPlans {
 public:
  static constexpr std::size_t most_kept = 64;

  const FftPlan& plan_for(Context& gpu, const FftProblem& problem) {
    const auto found =
        std::find_if(plans_.begin(), plans_.end(), [&](const FftPlan& plan) { return plan.problem() == problem; });
    if (found != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, found);
      return plans_.front();
    }
    gpu.make_handle([&] {
      std::list<FftPlan> fresh(1);
      fresh.front().make(problem);
      plans_.splice(plans_.begin(), fresh);
    });
    if (plans_.size() > most_kept) {
      gpu.stream().wait();  // queued work may still read the old plan's tables
      gpu.note_plan_eviction();
      plans_.pop_back();
    }
    return plans_.front();
  }

 private:
  std::list<FftPlan> plans_;  // the latest is first
};

}  // namespace gradwell::detail::cuda
