// The allocations and frees of a real training run.
#pragma once

#include <algorithm>
#include <cstring>
#include <gradwell/gradwell.hpp>
#include <random>
#include <unordered_map>
#include <vector>

namespace bench {

namespace gw = gradwell;

struct Trace {
  struct Request {
    std::size_t block;  ///< numbered as they are allocated
    std::size_t bytes;
    bool is_free;
  };

  std::vector<Request> requests;
  std::size_t blocks = 0;
  std::size_t peak_live_bytes = 0;
};

/// Poses as a GPU with no cache, so that it sees every request, and computes with the CPU's kernels.
class Recorder final : public gw::detail::GpuProvider {
 public:
  explicit Recorder(Trace& trace) : trace_(trace), earlier_(std::exchange(gw::detail::gpu_provider, this)) {}
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() override { gw::detail::gpu_provider = earlier_; }

  int device_count() override { return 1; }
  std::string why_no_device() override { return {}; }
  std::string describe() override { return {}; }
  void synchronize() override {}
  gw::detail::Backend& backend(int /*index*/) override {
    if (!memory_) memory_.emplace(trace_);
    return *memory_;
  }

 private:
  class Memory final : public gw::detail::Backend {
   public:
    explicit Memory(Trace& trace) : Backend(gw::Device::cuda(), 64, false), trace_(trace) {}

    void* allocate(std::size_t bytes) override {
      void* address = gw::detail::allocate_host(whole_pages(bytes));
      numbers_[address] = trace_.blocks;
      trace_.requests.push_back({trace_.blocks++, bytes, false});
      trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes_ += bytes);
      return address;
    }

    void free(void* address, std::size_t bytes) noexcept override {
      trace_.requests.push_back({numbers_[address], bytes, true});
      live_bytes_ -= bytes;
      gw::detail::free_host(address, whole_pages(bytes));
    }

    void run(const gw::detail::Launch& launch) override { launch.cpu_kernel(launch); }
    void copy(void* to, gw::Device /*to_device*/, const void* from, gw::Device /*from_device*/, std::size_t bytes,
              gw::detail::CopyOrder /*order*/) override {
      std::memcpy(to, from, bytes);
    }

   private:
    /// Those bypass malloc, whose heap must be fresh when it is measured.
    static std::size_t whole_pages(std::size_t bytes) {
      return (bytes + gw::detail::huge_page - 1) / gw::detail::huge_page * gw::detail::huge_page;
    }

    Trace& trace_;
    std::unordered_map<void*, std::size_t> numbers_;
    std::size_t live_bytes_ = 0;
  };

  Trace& trace_;
  gw::detail::GpuProvider* earlier_;
  std::optional<Memory> memory_;
};

/// A 784-2048-1024-10 network under Adam. The batch size keeps changing, which is what fragments a pool.
inline Trace record_training(int steps) {
  Trace trace;
  {
    Recorder recorder(trace);
    const gw::Device device = gw::Device::cuda();
    gw::nn::MLP model({784, 2048, 1024, 10});
    model.to(device);
    gw::optim::Adam optimizer(model.parameters());
    std::mt19937 engine(1);
    for (int step = 0; step < steps; ++step) {
      const std::int64_t batch = 16 + engine() % 1009;
      optimizer.zero_grad();
      gw::cross_entropy(model(gw::randn({batch, 784}).to(device)), gw::randint(10, {batch}).to(device)).backward();
      optimizer.step();
    }
  }
  return trace;
}

}  // namespace bench
