// Matrix products through cuBLASLt, with a bias and an addend added in the epilogue.
#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <span>

#include "gradwell/backends/cuda/gemm.hpp"
#include "gradwell/backends/cuda/stream.hpp"

namespace gradwell::detail::cuda {

class BiasGemm {
 public:
  BiasGemm(cudaStream_t stream, std::span<std::byte> workspace) : stream_(stream), workspace_(workspace) {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle), "cublasLtCreate");
    handle_.reset(handle);
  }

  void set_stream(cudaStream_t stream) { stream_ = stream; }

  /// Returns false, having done nothing, if cuBLASLt has no suitable kernel.
  bool multiply(const Gemm& gemm) {
    // Leave batches, vectors and sizes beyond int to cuBLAS, and also a bias that is not 16-byte aligned.
    const std::int64_t largest =
        std::max({gemm.rows, gemm.output_leading, gemm.depth, gemm.left.leading, gemm.right.leading});
    if (gemm.batches != 1 || gemm.columns == 1 || gemm.depth == 1 || largest > std::numeric_limits<int>::max() ||
        alignment_of(gemm.bias) < 16) {
      return false;
    }
    Plan& plan = plan_for(gemm);
    if (!plan.found) return false;
    if (gemm.bias != nullptr) set(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    const bool adds = gemm.addend != nullptr;
    const cublasStatus_t status = cublasLtMatmul(
        handle_.get(), plan.operation.get(), gemm.factor(true), gemm.right.data, plan.right.get(), gemm.left.data,
        plan.left.get(), gemm.factor(adds), adds ? gemm.addend : gemm.output, plan.output.get(), gemm.output,
        plan.output.get(), &plan.choice.algo, workspace_.data(), workspace_.size(), stream_);
    // It may refuse the very kernel that its heuristic offered.
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return plan.found = false;
    check(status, "cublasLtMatmul");
    return true;
  }

 private:
  using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
  using Matrix = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;
  using Key = std::array<std::int64_t, 16>;

  struct Plan {
    Operation operation;
    Matrix left, right, output;
    cublasLtMatmulHeuristicResult_t choice{};
    bool found = false;
  };

  /// Bounds the plan cache, for programs whose shapes never repeat.
  static constexpr std::size_t most_plans = 4096;

  static std::uint32_t alignment_of(const void* address) {
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 256U;
    return static_cast<std::uint32_t>(bits & (~bits + 1));
  }

  static std::uint32_t output_alignment(const Gemm& gemm) {
    return std::min({alignment_of(gemm.output), alignment_of(gemm.addend), alignment_of(gemm.bias)});
  }

  template <class T>
  static void set(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, const T& value) {
    check(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(value)),
          "cublasLtMatmulDescSetAttribute");
  }

  template <class T>
  static void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t attribute, const T& value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)),
          "cublasLtMatmulPreferenceSetAttribute");
  }

  /// Makes the cuBLASLt layout for a row-major operand of `rows` by `columns`.
  static Matrix describe(DType dtype, const GemmOperand& operand, std::int64_t rows, std::int64_t columns) {
    cublasLtMatrixLayout_t matrix = nullptr;
    check(cublasLtMatrixLayoutCreate(&matrix, blas_type(dtype),
                                     static_cast<std::uint64_t>(operand.transposed ? rows : columns),
                                     static_cast<std::uint64_t>(operand.transposed ? columns : rows), operand.leading),
          "cublasLtMatrixLayoutCreate");
    return Matrix(matrix);
  }

  Plan& plan_for(const Gemm& gemm) {
    const Key key{gemm.compute_type(),
                  blas_type(gemm.dtype),
                  blas_type(gemm.operand_dtype),
                  gemm.rows,
                  gemm.depth,
                  gemm.columns,
                  gemm.left.operation(),
                  gemm.right.operation(),
                  gemm.left.leading,
                  gemm.right.leading,
                  alignment_of(gemm.left.data),
                  alignment_of(gemm.right.data),
                  std::min(alignment_of(gemm.output), alignment_of(gemm.addend)),
                  gemm.output_leading,
                  (gemm.bias != nullptr ? 1 : 0) + (gemm.addend != nullptr ? 2 : 0),
                  alignment_of(gemm.bias)};
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
    if (plans_.size() == most_plans) plans_.clear();
    return plans_[key] = make_plan(gemm, static_cast<cublasComputeType_t>(key[0]));
  }

  [[nodiscard]] Preference preference_for(const Gemm& gemm) const {
    cublasLtMatmulPreference_t made = nullptr;
    check(cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
    Preference preference(made);
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_.size()});
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.right.data));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.left.data));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, output_alignment(gemm));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output_alignment(gemm));
    if (is_half(gemm.dtype)) {
      set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    }
    return preference;
  }

  static bool splits_k(const cublasLtMatmulAlgo_t& algorithm) {
    std::int32_t splits = 0;
    std::size_t written = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, sizeof(splits),
                                               &written),
          "cublasLtMatmulAlgoConfigGetAttribute");
    return splits != 0 && splits != 1;
  }

  Plan make_plan(const Gemm& gemm, cublasComputeType_t compute_type) const {
    cublasLtMatmulDesc_t operation = nullptr;
    check(cublasLtMatmulDescCreate(&operation, compute_type, gemm.factor_type()), "cublasLtMatmulDescCreate");
    Plan plan{Operation(operation), describe(gemm.operand_dtype, gemm.left, gemm.rows, gemm.depth),
              describe(gemm.operand_dtype, gemm.right, gemm.depth, gemm.columns),
              describe(gemm.dtype, {gemm.output, false, gemm.output_leading, 0}, gemm.rows, gemm.columns)};
    set(plan.operation, CUBLASLT_MATMUL_DESC_TRANSA, gemm.right.operation());
    set(plan.operation, CUBLASLT_MATMUL_DESC_TRANSB, gemm.left.operation());
    if (gemm.bias != nullptr) {
      set(plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    }

    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, plan.right.get(), plan.left.get(), plan.output.get(),
                                       plan.output.get(), preference_for(gemm).get(), 1, &plan.choice, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
    plan.found = status == CUBLAS_STATUS_SUCCESS && found > 0 && plan.choice.state == CUBLAS_STATUS_SUCCESS;
    // Many split-K kernels round the product to the output's type before they add the bias. In a half type, that loses
    // most digits of a sum that cancels.
    if (plan.found && is_half(gemm.dtype) && splits_k(plan.choice.algo)) plan.found = false;
    return plan;
  }

  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  cudaStream_t stream_;
  std::span<std::byte> workspace_;
  std::map<Key, Plan> plans_;
};

}  // namespace gradwell::detail::cuda
