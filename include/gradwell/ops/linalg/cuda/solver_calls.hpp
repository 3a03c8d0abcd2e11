// The calls to cuSOLVER and cuBLAS that factor and solve, with their element type as a template's parameter.
#pragma once

#include <cusolverDn.h>

#include "gradwell/backends/cuda/stream.hpp"

namespace gradwell::detail::cuda {

inline void check(cusolverStatus_t status, const char* call) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  fail_call(call, join({"status ", static_cast<int>(status)}).c_str(), "cuSOLVER reports an error",
            status == CUSOLVER_STATUS_ALLOC_FAILED);
}

/// A GPU's cuSOLVER handle.
class GRADWELL_SHARED DenseSolver {
 public:
  DenseSolver() {
    cusolverDnHandle_t made = nullptr;
    check(cusolverDnCreate(&made), "cusolverDnCreate");
    handle_ = made;
  }
  DenseSolver(const DenseSolver&) = delete;
  DenseSolver& operator=(const DenseSolver&) = delete;
  ~DenseSolver() { (void)cusolverDnDestroy(handle_); }

  [[nodiscard]] cusolverDnHandle_t on(cudaStream_t stream) const {
    check(cusolverDnSetStream(handle_, stream), "cusolverDnSetStream");
    return handle_;
  }

 private:
  cusolverDnHandle_t handle_;
};

template <class T>
struct SolverCalls;

#define GRADWELL_SOLVER_CALLS(T, letter)                                           \
  template <>                                                                      \
  struct SolverCalls<T> {                                                          \
    static constexpr auto potrf_workspace = &cusolverDn##letter##potrf_bufferSize; \
    static constexpr auto potrf = &cusolverDn##letter##potrf;                      \
    static constexpr auto potrf_batched = &cusolverDn##letter##potrfBatched;       \
    static constexpr auto getrf_workspace = &cusolverDn##letter##getrf_bufferSize; \
    static constexpr auto getrf = &cusolverDn##letter##getrf;                      \
    static constexpr auto getrf_batched = &cublas##letter##getrfBatched;           \
    static constexpr auto getrs = &cusolverDn##letter##getrs;                      \
    static constexpr auto getrs_batched = &cublas##letter##getrsBatched;           \
    static constexpr auto trsm = &cublas##letter##trsm_v2;                         \
    static constexpr auto trsm_batched = &cublas##letter##trsmBatched;             \
  }
GRADWELL_SOLVER_CALLS(float, S);
GRADWELL_SOLVER_CALLS(double, D);
#undef GRADWELL_SOLVER_CALLS

}  // namespace gradwell::detail::cuda
