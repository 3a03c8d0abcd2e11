// Captures the work that ops queue as a CUDA graph.
//
// Capture uses its own stream, so other threads can meanwhile synchronize with the main stream or use CUDA's default
// stream. The finished graph is launched on the main stream.
#pragma once

#include "gradwell/backends/cuda/context.cuh"

namespace gradwell::detail::cuda {

using GraphExecutable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

class CaptureScope {
 public:
  explicit CaptureScope(Context& gpu) : gpu_(gpu) { gpu.set_queue(stream_.get()); }
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  /// A capture must be ended even after an error.
  ~CaptureScope() {
    cudaGraph_t unwanted = nullptr;
    if (is_open_) clear_error(cudaStreamEndCapture(stream_.get(), &unwanted));
    if (unwanted != nullptr) clear_error(cudaGraphDestroy(unwanted));
    gpu_.set_queue(gpu_.stream().get());
  }

  void begin() {
    gpu_.follow_queue();
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
    is_open_ = true;
  }

  Owned<cudaGraph_t, cudaGraphDestroy> end() {
    cudaGraph_t graph = nullptr;
    is_open_ = false;
    check(cudaStreamEndCapture(stream_.get(), &graph), "cudaStreamEndCapture");
    return Owned<cudaGraph_t, cudaGraphDestroy>(graph);
  }

 private:
  Context& gpu_;
  const Stream& stream_ = gpu_.capture_stream();
  bool is_open_ = false;
};

template <class QueueWork>
GraphExecutable capture_graph(Context& gpu, const QueueWork& queue_work) {
  CaptureScope scope(gpu);
  scope.begin();
  queue_work();
  const auto graph = scope.end();
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get(), 0), "cudaGraphInstantiate");
  return GraphExecutable(executable);
}

}  // namespace gradwell::detail::cuda
