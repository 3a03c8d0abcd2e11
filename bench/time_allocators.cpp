// time_allocators [DEVICE]: replays a training run's allocations on the pool, and on malloc or cudaMalloc.
// It gives the time of an allocation with its free, and how much more than the live tensors was taken at the peak.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "allocation_trace.hpp"
#include "peers/timer.hpp"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace {

namespace gw = gradwell;
using bench::Trace;

struct Pooled {
  gw::detail::Pool pool;

  void* allocate(std::size_t bytes) { return pool.allocate(bytes); }
  void free(void* block, std::size_t /*bytes*/) { pool.free(static_cast<gw::detail::Block*>(block)); }
  std::int64_t taken() { return pool.stats().reserved; }
};

struct Malloc {
  static void* allocate(std::size_t bytes) { return std::malloc(bytes); }
  static void free(void* address, std::size_t /*bytes*/) { std::free(address); }

  /// 0 where the C library does not tell.
  static std::int64_t taken() {
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
    const auto usage = mallinfo2();
    return static_cast<std::int64_t>(usage.arena + usage.hblkhd);
#else
    return 0;
#endif
  }
};

struct CudaMalloc {
  gw::detail::Backend& gpu;

  void* allocate(std::size_t bytes) { return gpu.allocate(bytes); }
  void free(void* address, std::size_t bytes) { gpu.free(address, bytes); }
  std::int64_t taken() { return -gpu.free_bytes(); }
};

template <class Allocator, class Watch>
void replay(const Trace& trace, Allocator& allocator, std::vector<void*>& blocks, const Watch& after_allocation) {
  for (const Trace::Request& request : trace.requests) {
    if (request.is_free) {
      allocator.free(blocks[request.block], request.bytes);
    } else {
      blocks[request.block] = allocator.allocate(request.bytes);
      if (blocks[request.block] == nullptr) throw gw::Error("out of memory");
      after_allocation();
    }
  }
}

template <class Allocator>
void measure(const char* name, const Trace& trace, Allocator&& allocator) {
  std::vector<void*> blocks(trace.blocks);
  const std::int64_t before = allocator.taken();
  std::int64_t peak = 0;
  replay(trace, allocator, blocks, [&] { peak = std::max(peak, allocator.taken() - before); });
  const double seconds = bench::median_seconds([&] { replay(trace, allocator, blocks, [] {}); });
  std::printf("| %s | %.0f | %.1f | %.2f |\n", name, 1e9 * seconds / static_cast<double>(trace.blocks),
              static_cast<double>(peak) / 0x1p20,
              static_cast<double>(peak) / static_cast<double>(trace.peak_live_bytes));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2) throw gw::Error("expected at most one argument: cpu, cuda, cuda:N or best");
  const auto device = gw::Device::parse(argc == 2 ? argv[1] : "best");
  gw::detail::Backend& backend = gw::detail::backend_of(device);
  const Trace trace = bench::record_training(40);
  std::printf("%s: %zu allocations, with %.1f MiB live at the peak\n\n", to_string(device).c_str(), trace.blocks,
              static_cast<double>(trace.peak_live_bytes) / 0x1p20);
  std::puts(
      "| allocator | ns to allocate and free | MiB taken at the peak | taken over live |\n| --- | --- | --- | --- |");
  if (device.is_cpu()) {
    measure("malloc", trace, Malloc{});
  } else {
    measure("cudaMalloc", trace, CudaMalloc{backend});
  }
  measure("pool", trace, Pooled{{backend, "the replay", device.is_cpu() ? 64U : 256U, true}});
} catch (const std::exception& error) {
  std::fprintf(stderr, "time_allocators: %s\n", error.what());
  return 1;
}
