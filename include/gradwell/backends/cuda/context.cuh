// The per-GPU state that ops use: the stream, the memory pool and the library handles.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "gradwell/backends/cuda/blas.hpp"
#include "gradwell/backends/cuda/dnn.hpp"
#include "gradwell/backends/cuda/fault_log.cuh"
#include "gradwell/backends/cuda/generated_kernels.hpp"
#include "gradwell/runtime/launch.hpp"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

inline int device_attribute(cudaDeviceAttr attribute, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, index), "cudaDeviceGetAttribute");
  return value;
}

/// Its device must be current when it is created or used. Only `stream`, `capability` and `faults` are thread-safe.
class Context {
 public:
  explicit Context(Backend& backend)
      : backend_(backend),
        most_blocks_(blocks_per_processor * device_attribute(cudaDevAttrMultiProcessorCount, backend.device().index())),
        words_(zeroed_words(stream_)),
        faults_(backend.device(), stream_, &words_->fault_raised),
        generated_(capability()) {}

  /// 90 for compute capability 9.0.
  [[nodiscard]] int capability() const {
    return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor, backend_.device().index()) +
           device_attribute(cudaDevAttrComputeCapabilityMinor, backend_.device().index());
  }

  [[nodiscard]] const Stream& stream() const { return stream_; }
  /// The stream that ops launch on: the main stream, or the capture stream during graph capture.
  [[nodiscard]] cudaStream_t queue() const { return queue_; }
  [[nodiscard]] bool is_capturing() const { return queue_ != stream_.get(); }
  /// cuBLAS and cuDNN switch streams at their next use, so this cannot fail.
  void set_queue(cudaStream_t queue) noexcept { queue_ = queue; }
  const Stream& capture_stream() {
    return capture_stream_ ? *capture_stream_ : capture_stream_.emplace(cudaStreamNonBlocking);
  }
  Backend& backend() { return backend_; }
  FaultLog& faults() { return faults_; }
  /// The counter that finds a kernel's last block. Kernels on one stream never overlap, so they all share it.
  [[nodiscard]] LastBlockCounter last_block_counter() const { return {words_->arrivals}; }

  /// The grid size for a grid-stride loop over `count` items, `per_block` to a block. Never 0, which CUDA rejects.
  [[nodiscard]] unsigned blocks_for(std::int64_t count, std::int64_t per_block = block_threads) const {
    return static_cast<unsigned>(std::clamp<std::int64_t>(ceil_div(count, per_block), 1, most_blocks_));
  }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), unsigned blocks, const std::type_identity_t<Parameters>&... arguments) {
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(block_threads);
    config.stream = queue_;
    const auto attempt = [&] { check(cudaLaunchKernelEx(&config, kernel, arguments...), "a kernel's launch"); };
    retry_on_oom(attempt);  // the first launch loads the kernel, which takes memory
  }

  /// `source` must define a kernel named `generated_kernel_name`.
  void launch_generated(const std::string& source, unsigned blocks, void** arguments) {
    retry_on_oom([&] {
      const void* kernel = generated_.kernel_for(source);
      check(cudaLaunchKernel(kernel, dim3(blocks), dim3(block_threads), arguments, 0, queue_),
            "a generated kernel's launch");
    });
  }

  /// Points cuBLAS and cuDNN at the current `queue()`.
  void follow_queue() {
    if (libraries_queue_ == queue_) return;
    libraries_queue_ = nullptr;  // so that both are set again if either call throws
    if (blas_) blas_->set_stream(queue_);
    if (dnn_) dnn_->set_stream(queue_);
    libraries_queue_ = queue_;
  }

  /// A graph may hold a library's plan, so it must be captured again when this count changes.
  [[nodiscard]] std::int64_t plan_evictions() const {
    return extension_evictions_ + (dnn_ ? dnn_->plan_evictions() : 0);
  }
  void note_plan_eviction() { ++extension_evictions_; }

  Blas& blas() {
    if (!blas_) {
      // NVIDIA's advice: 32 MiB from Hopper on, and 4 MiB before.
      const bool is_recent = capability() >= 90;
      make_handle([&] { blas_.emplace(stream_.get(), std::size_t{is_recent ? 32U : 4U} << 20); });
    }
    follow_queue();
    return *blas_;
  }

  /// Returns false, having done nothing, if cuDNN has no suitable engine.
  template <class Problem>
  bool run_cudnn(const Problem& problem, const DnnOperands& operands) {
    if (!dnn_) make_handle([&] { dnn_.emplace(stream_.get(), backend_); });
    follow_queue();
    bool has_run = false;
    retry_on_oom([&] { has_run = dnn_->run(problem, operands); });  // cuDNN loads kernels as it plans
    return has_run;
  }

  /// A GPU extension's handles or plans for this GPU, made at first use.
  template <class State>
  State& extension() {
    for (const auto& [type, state] : extensions_) {
      if (*type == typeid(State)) return *static_cast<State*>(state.get());
    }
    make_handle([&] { extensions_.emplace_back(&typeid(State), std::make_shared<State>()); });
    return *static_cast<State*>(extensions_.back().second.get());
  }

  /// Creates a library handle. Running out of memory shows up here under several statuses, so after any failure this
  /// empties the pool's cache and retries once.
  template <class Attempt>
  void make_handle(const Attempt& attempt) {
    if (is_capturing()) fail({"a library cannot start while a graph is captured"});
    try {
      attempt();
    } catch (const Error&) {
      (void)cudaGetLastError();
      backend_.pool().empty_cache();
      attempt();
    }
  }

 private:
  /// Caps the grid at several times a multiprocessor's resident blocks, so the partial last wave costs little.
  static constexpr int blocks_per_processor = 64;

  struct Words {
    unsigned arrivals[LastBlockCounter::most_groups + 1];
    unsigned fault_raised;
  };

  static FixedMemory<Words> zeroed_words(const Stream& stream) {
    FixedMemory<Words> words = allocate_fixed<Words>(1);
    check(cudaMemsetAsync(words.get(), 0, sizeof(Words), stream.get()), "cudaMemsetAsync");
    return words;
  }

  /// For calls that allocate outside the pool: if memory runs out, empties the pool's cache and retries once.
  template <class Attempt>
  void retry_on_oom(const Attempt& attempt) {
    try {
      attempt();
    } catch (const OutOfMemoryError&) {
      if (is_capturing()) throw;  // memory cannot be freed during capture
      backend_.pool().empty_cache();
      attempt();
    }
  }

  Backend& backend_;
  int most_blocks_;
  // A blocking stream: it synchronizes with CUDA's default stream, so a user's plain cudaMemcpy or kernel can safely
  // use a tensor's memory.
  Stream stream_{cudaStreamDefault};
  std::optional<Stream> capture_stream_;
  cudaStream_t queue_ = stream_.get();
  cudaStream_t libraries_queue_ = queue_;
  FixedMemory<Words> words_;
  FaultLog faults_;
  std::optional<Blas> blas_;
  std::optional<Dnn> dnn_;
  GeneratedKernels generated_;
  std::vector<std::pair<const std::type_info*, std::shared_ptr<void>>> extensions_;
  std::int64_t extension_evictions_ = 0;
};

using Launcher = void (*)(Context&, const Launch&);
using LauncherFinder = Launcher (*)(const OpDef&);

/// The op's CUDA launcher, or null if it has none. Specialized in ops/FAMILY/cuda/.
template <class Op>
inline constexpr Launcher launcher = nullptr;

[[noreturn, gnu::cold]] inline void fail_type(const Launch& launch, DType dtype) {
  fail({launch.name(), ": the CUDA back end has no kernel for ", dtype});
}

/// Calls `action` with a `std::type_identity` of the type that the launch computes in, which must be float or double.
template <class Action>
void visit_floats(const Launch& launch, const Action& action) {
  const DType dtype = launch.dtype;
  if (dtype == DType::float32) return action(std::type_identity<float>{});
  if (dtype == DType::float64) return action(std::type_identity<double>{});
  fail_type(launch, dtype);
}

}  // namespace gradwell::detail::cuda
