// time_copies [DEVICE]: the bandwidth of copies from pageable and pinned memory, beside Tensor::to, which stages
// pageable memory through pinned. Last comes that of a copy within the GPU, which bounds every elementwise op.
#include <cstdio>
#include <cstring>
#include <gradwell/backends/cuda/stream.hpp>
#include <gradwell/gradwell.hpp>

#include "peers/timer.hpp"

namespace {

namespace gw = gradwell;
namespace cuda = gw::detail::cuda;

class Copies {
 public:
  explicit Copies(gw::Device device) : device_(device) {}

  void print_row(std::int64_t bytes) const {
    auto pageable = gw::ones<std::uint8_t>({bytes});
    auto on_gpu = gw::ones<std::uint8_t>({bytes}, device_);
    void* pinned = nullptr;
    cuda::check(cudaHostAlloc(&pinned, bytes, cudaHostAllocDefault), "cudaHostAlloc");
    const cuda::Owned<void*, cudaFreeHost> owner(pinned);
    std::memset(pinned, 1, bytes);
    std::printf("| %lld | %.2f | %.2f | %.2f | %.2f | %.2f |\n", static_cast<long long>(bytes >> 10),
                raw_rate(on_gpu.data(), pageable.data(), bytes, cudaMemcpyHostToDevice),
                raw_rate(on_gpu.data(), pinned, bytes, cudaMemcpyHostToDevice),
                rate(bytes, 4, [&] { (void)pageable.to(device_); }),
                raw_rate(pageable.data(), on_gpu.data(), bytes, cudaMemcpyDeviceToHost),
                raw_rate(pinned, on_gpu.data(), bytes, cudaMemcpyDeviceToHost));
  }

  void print_device_bandwidth(std::int64_t bytes) const {
    auto from = gw::ones<std::uint8_t>({bytes}, device_);
    auto to = gw::empty_like(from);
    std::printf("\nwithin the device, read plus written: %.1f GB/s\n",
                2 * raw_rate(to.data(), from.data(), bytes, cudaMemcpyDeviceToDevice, 100));
  }

 private:
  /// In GB/s.
  template <class Copy>
  double rate(std::int64_t bytes, int repeats, const Copy& copy) const {
    const auto finish = [&] {
      gw::synchronize(device_);
      stream_.wait();
    };
    finish();
    return static_cast<double>(bytes) / bench::median_seconds(copy, repeats, finish) / 1e9;
  }

  double raw_rate(void* to, const void* from, std::int64_t bytes, cudaMemcpyKind kind, int repeats = 4) const {
    return rate(bytes, repeats,
                [&] { cuda::check(cudaMemcpyAsync(to, from, bytes, kind, stream_.get()), "cudaMemcpyAsync"); });
  }

  gw::Device device_;
  cuda::Stream stream_ = (cuda::use_device(device_.index()), cuda::Stream(cudaStreamNonBlocking));
};

}  // namespace

int main(int argc, char** argv) try {
  const auto device = gw::Device::parse(argc > 1 ? argv[1] : "best");
  if (device.is_cpu()) {
    std::printf("\ncopies: not timed, since that needs a GPU\n%s", gw::device_report().c_str());
    return 0;
  }
  const Copies copies(device);
  std::puts("\nCopies, in GB/s:\n\n| KiB | up, pageable | up, pinned | up, by `to` | down, pageable | down, pinned |");
  std::puts("| --- | --- | --- | --- | --- | --- |");
  for (const std::int64_t bytes : {256 << 10, 64 << 20}) copies.print_row(bytes);
  copies.print_device_bandwidth(256 << 20);
} catch (const std::exception& error) {
  std::fprintf(stderr, "time_copies: %s\n", error.what());
  return 1;
}
