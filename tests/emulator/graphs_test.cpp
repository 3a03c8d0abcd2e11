// Compiled functions on a GPU: graphs, generated kernels and their cache on disk.
#include <cuda_runtime_api.h>

#include <filesystem>
#include <gradwell/backends/cuda/generated_kernels.hpp>
#include <set>

#include "emulator/emulator.hpp"
#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace graphs_test {
namespace {

using emulator::counters;

TEST(Graphs, ATrainingStepIsOneGraphThatNeitherAllocatesNorWaits) {
  nn::Sequential model{nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::GELU(),
                       nn::Flatten(),       nn::Dropout(0.1),   nn::Linear(16, 3)};
  model.to(test_device());
  gw::optim::Adam optimizer(model.parameters());
  const auto step = gw::compile([&](const Tensor<float>& x, const Tensor<std::int64_t>& y) {
    optimizer.zero_grad();
    Tensor<float> loss = gw::cross_entropy(model(x.transpose(2, 3)), y);
    loss.backward();
    optimizer.step();
    return loss;
  });
  const auto x = gw::randn({10, 6, 2, 4, 4}, test_device());
  const auto y = gw::randint(3, {10, 6}, test_device());
  for (int i = 0; i < 3; ++i) (void)step(x[i], y[i]);

  const emulator::Counters before = counters();
  for (int i = 3; i < 10; ++i) {
    (void)step(x[i], y[i]);
    gw::empty_cache();
  }
  EXPECT_EQ(counters().graph_launches, before.graph_launches + 7);
  EXPECT_EQ(counters().kernels, before.kernels + std::int64_t{7} * 3) << "two copies in, and one out";
  EXPECT_EQ(counters().gemms + counters().bias_gemms, before.gemms + before.bias_gemms);
  EXPECT_EQ(counters().captures, before.captures);
  EXPECT_EQ(counters().device_allocations, before.device_allocations);
  EXPECT_EQ(counters().host_waits, before.host_waits);
  EXPECT_NE(step.explain().find("one CUDA graph"), std::string::npos) << step.explain();
}

TEST(Graphs, AGraphOwnsItsWorkingSpace) {
  const auto weight = gw::ones({300'000, 2}, test_device());
  // No layout of cuBLAS's shows every other column of every other row, so the product makes a copy.
  const auto fast = gw::compile([&](const Tensor<float>& x) { return gw::matmul(x.slice(1, 0, 600'000, 2), weight); });
  const auto x = gw::ones({2, 600'000}, test_device());
  for (int call = 0; call < 4; ++call) {
    const auto bystander = gw::zeros({2, 300'000}, test_device());
    EXPECT_HOLDS(fast(x), {3e5, 3e5, 3e5, 3e5});
    EXPECT_EQ(bystander.amax().item(), 0);
    gw::empty_cache(test_device());
  }
  EXPECT_NE(fast.explain().find("one CUDA graph"), std::string::npos) << fast.explain();
}

TEST(Graphs, AUsersKernelJoinsTheGraphOnlyIfItSaysSo) {
  static int calls = 0;
  const auto waits = [](const gw::KernelCall& call) {
    ++calls;
    (void)cudaStreamSynchronize(call.stream<cudaStream_t>());
  };
  for (const bool capturable : {false, true}) {
    const gw::Kernel kernel{.name = "waits", .cuda = waits, .capturable = capturable};
    const auto total = gw::zeros({1}, test_device());
    const auto fast = gw::compile([&] { kernel({total.add_(1)}, {}); });
    calls = 0;
    for (int call = 0; call < 8; ++call) fast();
    EXPECT_HOLDS(total, {8});
    EXPECT_EQ(calls, capturable ? 11 : 8) << "three captures are tried";
    EXPECT_NE(fast.explain().find(capturable ? "no CUDA graph, since waits failed" : "launches 1 to 1: one CUDA graph"),
              std::string::npos)
        << fast.explain();
  }
}

TEST(Graphs, AFailedCallInACaptureLosesNothing) {
  const auto weight = gw::eye(3, test_device());
  std::set<std::string> failed;
  for (std::int64_t number = 0; number < 50; ++number) {
    const bool is_static = number % 2 == 0;  // its first call only records
    const auto total = gw::zeros({3, 3}, test_device());
    const auto fast = gw::compile([&] { total.add_(gw::matmul(weight, weight)); }, {.assume_static = is_static});
    for (int call = 0; call < 2; ++call) call == 0 && !is_static ? (void)total.add_(weight) : fast();
    emulator::fail_call(counters().calls + number / 2);
    const bool threw = fails_with(fast, "failed");
    failed.insert(emulator::failed_call());
    emulator::fail_call(-1);
    fast();
    EXPECT_EQ(total.sum().item(), threw ? 9 : 12);
  }
  for (const char* call : {"cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaGraphInstantiate", "cudaGraphLaunch"})
    EXPECT_TRUE(failed.contains(call)) << call;
}

using KernelCache = InScratchFolder;

TEST_F(KernelCache, KeepsGeneratedKernelsOnDisk) {
  const std::filesystem::path cache = folder / "kernels";
  setenv("GRADWELL_KERNEL_CACHE", cache.c_str(), 1);
  const auto compilations = [](int capability, const std::string& body = "") {
    const std::int64_t before = counters().programs_compiled;
    (void)gw::detail::cuda::GeneratedKernels(capability)
        .kernel_for("extern \"C\" __global__ void gradwell_generated() {" + body + "}\n");
    return counters().programs_compiled - before;
  };
  EXPECT_EQ(compilations(90), 1);
  EXPECT_EQ(compilations(90), 0);
  const std::filesystem::path file = *std::filesystem::directory_iterator(cache);
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  EXPECT_EQ(compilations(90), 1) << "a damaged file";
  EXPECT_EQ(compilations(90), 0);
  EXPECT_EQ(compilations(990), 1) << "a GPU that is newer than NVRTC";
  EXPECT_FAILS("\"missing\" is undefined", compilations(90, "missing();"));
  setenv("GRADWELL_KERNEL_CACHE", (file / "no folder can be here").c_str(), 1);
  EXPECT_EQ(compilations(90), 1);
  setenv("GRADWELL_KERNEL_CACHE", "", 1);
}

}  // namespace
}  // namespace graphs_test
