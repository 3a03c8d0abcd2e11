// A device's cuBLAS and cuBLASLt handles.
#pragma once

#include <cstddef>

#include "gradwell/backends/cuda/bias_gemm.hpp"
#include "gradwell/backends/cuda/working_memory.hpp"

namespace gradwell::detail::cuda {

class Blas {
 public:
  /// The two libraries share one workspace, since they share one stream.
  Blas(cudaStream_t stream, std::size_t workspace_bytes)
      : workspace_(allocate_fixed<std::byte>(workspace_bytes)),
        workspace_bytes_(workspace_bytes),
        with_bias_(stream, {workspace_.get(), workspace_bytes}) {
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle), "cublasCreate");
    handle_.reset(handle);
    // Otherwise a split-K product may keep its partial sums in the output's half type.
    check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "cublasSetMathMode");
    set_stream(stream);
  }

  void set_stream(cudaStream_t stream) {
    with_bias_.set_stream(stream);
    check(cublasSetStream(handle_.get(), stream), "cublasSetStream");
    // This must come second, since cublasSetStream resets the workspace.
    check(cublasSetWorkspace(handle_.get(), workspace_.get(), workspace_bytes_), "cublasSetWorkspace");
  }

  /// It ignores the bias and the addend. With `accumulate`, the product is added to what the output holds.
  void multiply(const Gemm& gemm, bool accumulate) const {
    const GemmOperand& a = gemm.right;
    const GemmOperand& b = gemm.left;
    const cudaDataType_t type = blas_type(gemm.operand_dtype);
    const cudaDataType_t output_type = blas_type(gemm.dtype);
    if (gemm.batches == 1) {
      check(
          cublasGemmEx_64(handle_.get(), a.operation(), b.operation(), gemm.columns, gemm.rows, gemm.depth,
                          gemm.factor(true), a.data, type, a.leading, b.data, type, b.leading, gemm.factor(accumulate),
                          gemm.output, output_type, gemm.output_leading, gemm.compute_type(), CUBLAS_GEMM_DEFAULT),
          "cublasGemmEx");
      return;
    }
    check(cublasGemmStridedBatchedEx_64(handle_.get(), a.operation(), b.operation(), gemm.columns, gemm.rows,
                                        gemm.depth, gemm.factor(true), a.data, type, a.leading, a.batch_stride, b.data,
                                        type, b.leading, b.batch_stride, gemm.factor(accumulate), gemm.output,
                                        output_type, gemm.output_leading, gemm.rows * gemm.output_leading, gemm.batches,
                                        gemm.compute_type(), CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  }

  [[nodiscard]] cublasHandle_t handle() const { return handle_.get(); }
  BiasGemm& with_bias() { return with_bias_; }

 private:
  FixedMemory<std::byte> workspace_;
  std::size_t workspace_bytes_;
  BiasGemm with_bias_;
  Owned<cublasHandle_t, cublasDestroy> handle_;
};

}  // namespace gradwell::detail::cuda
