// The back end for one GPU: its memory, its stream, and copies to and from it.
//
// All kernels run on one stream, so a freed memory block can be reused at once: the new owner's work is queued after
// the old owner's. Any other stream that touches a block (a prefetched upload, a copy to another GPU, NCCL) must first
// wait for the main stream, and the main stream must wait for it before the block is freed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "gradwell/backends/cuda/capture.cuh"
#include "gradwell/backends/cuda/side_stream.hpp"
#include "gradwell/backends/cuda/staging.hpp"
#include "gradwell/backends/cuda/timed_event.hpp"
#include "gradwell/ops/convolution/definitions.hpp"
#include "gradwell/ops/elementwise/definitions.hpp"

namespace gradwell::detail::cuda {

class CudaBackend final : public Backend {
 public:
  /// `device` must be current. Memory is aligned to 256 bytes, which cuBLAS and cuDNN prefer.
  CudaBackend(Device device, LauncherFinder find_launcher)
      : Backend(device, 256), find_launcher_(find_launcher), context_(*this) {}

  [[nodiscard]] bool supports(const OpDef& op, DType dtype) const override {
    const bool is_for_cudnn = &op == &ops::Convolution::def && is_half(dtype);
    return (op.types.contains(dtype) || is_for_cudnn) && find_launcher_(op) != nullptr;
  }
  /// Convolutions go to cuDNN, with no fused epilogue.
  [[nodiscard]] bool fuses_epilogue(const OpDef& op) const override { return &op != &ops::Convolution::def; }
  /// Generated kernels use C++'s own casts, which do not saturate.
  [[nodiscard]] bool can_chain(const OpDef& op, DType input, DType output) const override {
    return &op != &ops::Cast::def || !is_floating(input) || output <= DType::boolean;
  }
  [[nodiscard]] bool has_tensor_cores_for(DType dtype) const override {
    if (dtype == DType::float16) return true;
    return context_.capability() >= 80 &&
           (dtype == DType::bfloat16 || (dtype == DType::float32 && tf32_allowed.load(std::memory_order_relaxed)));
  }
  [[nodiscard]] bool fuses_attention() const override { return context_.capability() >= 80 && has_fused_attention(); }
  /// Without tensor cores, cuDNN is fastest when the output has the input's layout.
  [[nodiscard]] ImageLayout convolution_layout() const override { return ImageLayout::like_input; }

  void* allocate(std::size_t bytes) override {
    use();
    return allocate_or_null("cudaMalloc", [&](void** to) { return cudaMalloc(to, bytes); });
  }

  /// Synchronizes first, since cudaFree is not guaranteed to wait for queued kernels that use the memory.
  void free(void* address, std::size_t /*bytes*/) noexcept override {
    wait_quietly();
    clear_error(cudaFree(address));
  }

  void wait_quietly() noexcept override {
    clear_error(cudaSetDevice(device().index()));
    clear_error(cudaStreamSynchronize(stream().get()));
  }

  std::int64_t free_bytes() override {
    use();
    std::size_t left = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&left, &total), "cudaMemGetInfo");
    return static_cast<std::int64_t>(left);
  }

  void run(const Launch& launch) override {
    const Launcher start = find_launcher_(*launch.op);
    with_context([&](Context& context) { start(context, launch); });
  }

  std::unique_ptr<DeviceGraph> capture(std::span<const Launch> launches) override {
    auto graph = std::make_unique<Graph>(*this);
    with_context([&](Context& context) {
      graph->captured = capture_graph(context, [&] {
        for (const Launch& launch : launches) find_launcher_ (*launch.op)(context, launch);
      });
      graph->plan_evictions = context.plan_evictions();
    });
    return graph;
  }

  template <class Action>
  void with_context(const Action& action) {
    const std::lock_guard lock(mutex_);
    prepare_to_queue();
    action(context_);
  }

  void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes,
            CopyOrder order) override {
    if (to_device.is_cpu()) return download(to, from, bytes);
    if (from_device.is_cuda()) return copy_from(static_cast<CudaBackend&>(backend_of(from_device)), to, from, bytes);
    const std::lock_guard lock(mutex_);
    prepare_to_queue();
    if (order == CopyOrder::in_turn) return staging_.upload(to, from, bytes, stream());
    upload_ahead(to, from, bytes);
  }

  void await_uploads() noexcept override {
    const std::lock_guard lock(mutex_);
    try_to_follow_uploads();
  }

  void synchronize() override {
    await_uploads();
    lock_and_prepare();
    stream().wait();
    throw_faults();
  }

  bool can_use(const void* address) override {
    use();
    cudaPointerAttributes memory{};
    check(cudaPointerGetAttributes(&memory, address), "cudaPointerGetAttributes");
    return memory.type == cudaMemoryTypeManaged ||
           (memory.type == cudaMemoryTypeDevice && memory.device == device().index());
  }

  std::unique_ptr<DeviceEvent> make_event() override {
    use();
    return std::make_unique<TimedEvent>(device().index(), stream());
  }

  std::unique_ptr<SideQueue> make_side_queue() override {
    use();
    return std::make_unique<SideStream>(device().index(), stream(), side_fault_);
  }

 private:
  struct Graph final : DeviceGraph {
    explicit Graph(CudaBackend& owner) : backend(owner) {}

    bool launch() override {
      bool is_whole = false;
      backend.with_context([&](Context& context) {
        is_whole = plan_evictions == context.plan_evictions();
        if (is_whole) check(cudaGraphLaunch(captured.get(), context.queue()), "cudaGraphLaunch");
      });
      return is_whole;
    }

    CudaBackend& backend;
    GraphExecutable captured;
    std::int64_t plan_evictions = 0;
  };

  void use() const { use_device(device().index()); }
  [[nodiscard]] const Stream& stream() const { return context_.stream(); }

  void lock_and_prepare() {
    const std::lock_guard lock(mutex_);
    prepare_to_queue();
  }

  /// Waits without holding the lock, so that other threads can queue work meanwhile.
  void download(void* to, const void* from, std::size_t bytes) {
    lock_and_prepare();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream().get()), "cudaMemcpyAsync");
    stream().wait();
    throw_faults();
  }

  void upload_ahead(void* to, const void* from, std::size_t bytes) {
    handover_.record(stream().get());
    uploads_.follow(handover_);  // the block's previous owner may still have work queued
    has_uploads_ = true;
    try {
      staging_.upload(to, from, bytes, uploads_);
    } catch (...) {
      try_to_follow_uploads();  // the block is about to be freed
      throw;
    }
  }

  /// Makes the main stream wait for the upload stream. Destructors call this, so it cannot throw: after a failure,
  /// `prepare_to_queue` retries, and no work is queued until it succeeds.
  void try_to_follow_uploads() noexcept {
    must_follow_uploads_ = has_uploads_;
    try {
      if (must_follow_uploads_) prepare_to_queue();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the next call tries again, and throws
    }
  }

  void prepare_to_queue() {
    use();
    if (!must_follow_uploads_) return;
    handover_.record(uploads_.get());
    stream().follow(handover_);
    has_uploads_ = must_follow_uploads_ = false;
  }

  void copy_from(CudaBackend& source, void* to, const void* from, std::size_t bytes) {
    source.lock_and_prepare();
    const StreamEvent written;
    written.record(source.stream().get());

    lock_and_prepare();
    enable_peer_access(source);
    const StreamEvent read;
    stream().follow(written);
    check(cudaMemcpyPeerAsync(to, device().index(), from, source.device().index(), bytes, stream().get()),
          "cudaMemcpyPeerAsync");
    read.record(stream().get());
    source.stream().follow(read);
  }

  /// Enables peer access to `source`, if the hardware allows it. Otherwise the driver routes copies through the host.
  void enable_peer_access(CudaBackend& source) {
    const std::lock_guard lock(mutex_);
    if (std::find(sources_.begin(), sources_.end(), &source) != sources_.end()) return;
    int can_reach = 0;
    check(cudaDeviceCanAccessPeer(&can_reach, device().index(), source.device().index()), "cudaDeviceCanAccessPeer");
    if (can_reach != 0) {
      const cudaError_t status = cudaDeviceEnablePeerAccess(source.device().index(), 0);
      if (status != cudaErrorPeerAccessAlreadyEnabled && status != cudaErrorTooManyPeers) {
        check(status, "cudaDeviceEnablePeerAccess");
      }
      clear_error(status);
    }
    sources_.push_back(&source);
  }

  /// Also checks every GPU that this one has copied from, since the data being read may have been computed there.
  void throw_faults() {
    side_fault_.throw_if_set();
    context_.faults().throw_any();
    const std::lock_guard lock(mutex_);
    for (CudaBackend* source : sources_) source->context_.faults().throw_any();
  }

  LauncherFinder find_launcher_;
  StickyError side_fault_;
  std::mutex mutex_;  // guards the members below
  Context context_;
  Stream uploads_{cudaStreamNonBlocking};
  StreamEvent handover_;
  bool has_uploads_ = false;
  bool must_follow_uploads_ = false;
  Staging staging_;
  std::vector<CudaBackend*> sources_;
};

}  // namespace gradwell::detail::cuda
