// What the back end and the emulator believe of CUDA, asked of CUDA itself. If one fails on a GPU, correct them both.
#include <gradwell/backends/cuda/dnn.hpp>

#include "support/checks.hpp"

namespace {

namespace cuda = gw::detail::cuda;

class Assumptions : public testing::Test {
 protected:
  void TearDown() override { (void)cudaGetLastError(); }

  cuda::Stream stream = (cuda::use_device(0), cuda::Stream(cudaStreamNonBlocking));
};

TEST_F(Assumptions, RunningOutOfMemoryDoesNotPersist) {
  void* address = nullptr;
  EXPECT_EQ(cudaMalloc(&address, std::size_t{1} << 42), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  ASSERT_EQ(cudaMalloc(&address, 100), cudaSuccess);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % 256, 0U);
  EXPECT_EQ(cudaFree(address), cudaSuccess);
}

TEST_F(Assumptions, AnEventIsReachedUntilItIsRecordedAndMayHaveNoClock) {
  const cuda::StreamEvent event;
  EXPECT_EQ(cudaEventQuery(event.get()), cudaSuccess);
  event.record(stream.get());
  event.wait();
  float milliseconds = 0;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event.get(), event.get()), cudaErrorInvalidResourceHandle);
}

TEST_F(Assumptions, CublasChecksTheLeadingDimensionOfASingleColumnAndIgnoresAnUnusedC) {
  auto a = gw::ones({4}, test_device());
  auto c = gw::full({4}, not_a_number, test_device());
  auto workspace = gw::empty<std::uint8_t>({1 << 22}, test_device());
  gw::synchronize();
  cublasHandle_t handle = nullptr;
  ASSERT_EQ(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
  const cuda::Owned<cublasHandle_t, cublasDestroy> owner(handle);
  ASSERT_EQ(cublasSetStream(handle, stream.get()), CUBLAS_STATUS_SUCCESS);
  ASSERT_EQ(cublasSetWorkspace(handle, workspace.data(), 1 << 22), CUBLAS_STATUS_SUCCESS);
  const float one = 1;
  const float zero = 0;
  const auto multiply = [&](std::int64_t lda) {
    return cublasGemmEx_64(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 1, 1, &one, a.data(), CUDA_R_32F, lda, a.data(),
                           CUDA_R_32F, 1, &zero, c.data(), CUDA_R_32F, 4, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  EXPECT_EQ(multiply(1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(multiply(4), CUBLAS_STATUS_SUCCESS);
  stream.wait();
  EXPECT_HOLDS(c, {1, 1, 1, 1});
}

TEST_F(Assumptions, ACaptureRunsNothingAndIsSpoiledByAnAllocation) {
  auto words = gw::ones<std::int32_t>({2}, test_device());
  gw::synchronize();
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), cudaSuccess);
  void* address = nullptr;
  EXPECT_EQ(cudaMalloc(&address, 100), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(graph, nullptr);
  (void)cudaGetLastError();

  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), cudaSuccess);
  EXPECT_EQ(cudaMemsetAsync(words.data(), 0, 4, stream.get()), cudaSuccess);
  ASSERT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaSuccess);
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  stream.wait();
  EXPECT_HOLDS(words, {1, 1});
  const cuda::Stream other(cudaStreamDefault);
  EXPECT_EQ(cudaGraphLaunch(executable, other.get()), cudaSuccess);
  EXPECT_EQ(cudaGraphExecDestroy(executable), cudaSuccess);
  other.wait();
  EXPECT_HOLDS(words, {0, 1});
}

TEST_F(Assumptions, CudnnStartsOnOurStream) {
  const cuda::Dnn dnn(stream.get(), gw::detail::backend_of(test_device()));
  cudaStream_t its_stream = nullptr;
  EXPECT_EQ(cudnnGetStream(dnn.handle(), &its_stream), CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(its_stream, stream.get());
}

}  // namespace
