// The emulator's own rules, on small kernels. planted_faults.py tries it on the real ones.
#include "emulator/prelude.hpp"
// After the prelude.
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <set>
#include <vector>

#include "emulator/emulator.hpp"
#include "gradwell/backends/cuda/stream.hpp"
#include "gradwell_kernels/fast_divmod.cuh"

namespace {

namespace cuda = gradwell::detail::cuda;

class Emulator : public testing::Test {
 protected:
  static constexpr unsigned count = 128;

  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    ASSERT_EQ(cudaMalloc(&numbers, count * sizeof(unsigned)), cudaSuccess);
  }
  void TearDown() override { cuda::clear_error(cudaFree(numbers)); }

  cudaError_t launch(void (*kernel)(unsigned*), unsigned blocks, unsigned threads, unsigned* argument) {
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(threads);
    config.stream = stream.get();
    return cudaLaunchKernelEx(&config, kernel, argument);
  }

  std::array<unsigned, count> run(void (*kernel)(unsigned*), unsigned blocks = 1, unsigned threads = count) {
    std::array<unsigned, count> result{};
    cuda::check(launch(kernel, blocks, threads, numbers), "launch");
    cuda::check(cudaMemcpyAsync(result.data(), numbers, sizeof(result), cudaMemcpyDeviceToHost, stream.get()), "copy");
    stream.wait();
    return result;
  }

  cuda::Stream stream = (cuda::use_device(0), cuda::Stream(cudaStreamNonBlocking));
  unsigned* numbers = nullptr;
};

TEST_F(Emulator, ShufflesAndBarriersExchangeValues) {
  const auto result = run([](unsigned* out) {
    __shared__ unsigned shared[count];
    shared[threadIdx.x] = __shfl_xor_sync(0xFFFFFFFFU, threadIdx.x, 5);
    const int any = __syncthreads_or(threadIdx.x == 77);
    out[threadIdx.x] = shared[count - 1 - threadIdx.x] + 1000 * any;
  });
  for (unsigned i = 0; i < count; ++i) EXPECT_EQ(result[i], ((count - 1 - i) ^ 5U) + 1000);
}

TEST_F(Emulator, BlocksWarpsAndLanesTakeTurnsToGoLast) {
  std::set<unsigned> blocks;
  std::set<unsigned> warps;
  std::set<unsigned> lanes;
  for (int i = 0; i < 60; ++i) {
    const unsigned last = run([](unsigned* out) { *out = blockIdx.x * count + threadIdx.x; }, 3)[0];
    blocks.insert(last / count);
    warps.insert(last % count / 32);
    lanes.insert(last % 32);
  }
  EXPECT_TRUE(blocks.contains(0) && blocks.contains(2));
  EXPECT_TRUE(warps.contains(0) && warps.contains(3));
  EXPECT_TRUE(lanes.contains(0) && lanes.contains(31));
}

TEST_F(Emulator, WorkWaitsUntilItIsAskedFor) {
  const cuda::StreamEvent done;
  EXPECT_EQ(run([](unsigned*) {})[3], 0xFFFFFFFFU);
  ASSERT_EQ(launch([](unsigned*) {}, 1, 1, numbers), cudaSuccess);
  done.record(stream.get());
  EXPECT_FALSE(done.is_reached());
  done.wait();
  EXPECT_TRUE(done.is_reached());
}

TEST_F(Emulator, RefusesBadLaunches) {
  EXPECT_EQ(launch([](unsigned*) {}, 0, 32, numbers), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch([](unsigned*) {}, 1, 1025, numbers), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
  unsigned on_host = 0;
  EXPECT_DEATH(launch([](unsigned*) {}, 1, 32, &on_host), "pointer to pageable host memory");
}

TEST_F(Emulator, StopsWhatAGpuLeavesUndefined) {
  const auto early_return = [](unsigned*) {
    if (threadIdx.x != 40) __syncthreads();
  };
  const auto two_barriers = [](unsigned*) {
    if (threadIdx.x < 32) return __syncthreads();
    __syncthreads();
  };
  const auto missing_lane = [](unsigned* out) { *out = threadIdx.x == 3 ? 0 : __shfl_xor_sync(0xFFFFFFFFU, 1, 1); };
  EXPECT_DEATH(run(early_return), "missed the barrier");
  EXPECT_DEATH(run(two_barriers), "missed the barrier");
  EXPECT_DEATH(run(missing_lane), "missed the shuffle");
  EXPECT_DEATH(run([](unsigned* out) { *out = out[count]; }), "a kernel touched device memory outside");
  EXPECT_DEATH(run([](unsigned* out) { out[-1] = 0; }), "a kernel wrote outside");
  EXPECT_DEATH(*static_cast<volatile unsigned*>(numbers) = 1, "the host touched device memory");
  EXPECT_DEATH(cudaStreamSynchronize(nullptr), "default stream");
}

TEST(FastDivmod, IsExactForAnySize) {
  std::mt19937_64 engine(2);
  const auto any_size = [&] { return static_cast<std::int64_t>(engine() >> 1 >> engine() % 63); };
  for (int i = 0; i < 20'000; ++i) {
    const std::int64_t divisor = i < 63 ? std::int64_t{1} << i : std::max<std::int64_t>(any_size(), 1);
    const std::int64_t multiple = std::max(any_size() / divisor, std::int64_t{1}) * divisor;
    for (const std::int64_t number : {any_size(), multiple, multiple - 1, std::int64_t{0}, std::int64_t{INT64_MAX}}) {
      const cuda::Division result = cuda::FastDivmod::by(divisor).divide(number);
      ASSERT_EQ(std::pair(result.quotient, result.remainder), std::pair(number / divisor, number % divisor));
    }
  }
}

}  // namespace
