// Gives the rest of the library access to the GPUs. CUDA is initialized at the first query, and each GPU at first use.
#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/backends/cuda/backend.cuh"
#include "gradwell/backends/cuda/discovery.hpp"

namespace gradwell::detail::cuda {

class Provider final : public GpuProvider {
 public:
  explicit Provider(LauncherFinder find_launcher) : find_launcher_(find_launcher) {}

  int device_count() override { return static_cast<int>(found().gpus.size()); }
  std::string why_no_device() override { return found().why_none; }
  std::string describe() override { return cuda::describe(found()); }

  Backend& backend(int index) override {
    const Device device = Device::cuda(index);
    const GpuFacts& gpu = found().gpus[index];
    const std::lock_guard lock(mutex_);
    if (backends_[index] == nullptr) {
      if (const std::string why = why_unusable(gpu, oldest_built()); !why.empty()) fail({device, ": ", why});
      use_device(index);
      backends_[index] = new CudaBackend(device, find_launcher_);
    }
    return *backends_[index];
  }

  void synchronize() override {
    std::unique_lock lock(mutex_);
    const std::vector<CudaBackend*> backends = backends_;
    lock.unlock();
    for (CudaBackend* backend : backends) {
      if (backend != nullptr) backend->synchronize();
    }
  }

 private:
  static int oldest_built() { return std::min({__CUDA_ARCH_LIST__}) / 10; }

  const Discovery& found() {
    const std::lock_guard lock(mutex_);
    if (!found_) {
      found_ = discover(oldest_built());
      backends_.resize(found_->gpus.size());
    }
    return *found_;
  }

  LauncherFinder find_launcher_;
  std::mutex mutex_;
  std::optional<Discovery> found_;
  std::vector<CudaBackend*> backends_;
};

}  // namespace gradwell::detail::cuda
