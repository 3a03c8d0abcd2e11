// What only the emulator can show of the back end: which calls it makes, and what it does when they fail.
#include <gradwell/backends/cuda/discovery.hpp>
#include <set>

#include "cuda/compare.hpp"
#include "emulator/emulator.hpp"

namespace {

using emulator::counters;
using emulator::Counters;
using emulator::machine;
using gw::Device;

/// Puts the emulated machine back as it was.
class Emulated : public testing::Test {
  void TearDown() override { machine() = before_; }
  emulator::Machine before_ = machine();
};
using SteadyState = Emulated;
using OutOfMemory = Emulated;
using Calls = Emulated;
using Discovery = Emulated;

struct Trainer {
  explicit Trainer(std::int64_t width = 20) : model({width, 16, 4}), optimizer(model.parameters()) {
    model.to(test_device());
  }

  Tensor<float> step(const Tensor<float>& x, const Tensor<std::int64_t>& y) {
    optimizer.zero_grad();
    Tensor<float> loss = gw::cross_entropy(model(gw::dropout(x, 0.1)), y);
    loss.backward();
    gw::optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.set_lr(optimizer.lr() * 0.99);
    optimizer.step();
    return loss;
  }

  nn::MLP<> model;
  gw::optim::Adam optimizer;
};

auto some_batches(std::int64_t count) {
  const gw::data::TensorDataset items(gw::randn({8 * count, 20}), gw::randint(4, {8 * count}));
  return gw::data::DataLoader(items, {.batch_size = 8, .shuffle = true, .device = test_device()});
}

TEST_F(SteadyState, AStepNeitherAllocatesNorWaits) {
  Trainer trainer;
  auto loader = some_batches(60);
  for (const auto& [x, y] : loader) trainer.step(x, y);
  const Counters before = counters();
  for (const auto& [x, y] : loader) trainer.step(x, y);
  EXPECT_GT(counters().kernels, before.kernels);
  EXPECT_EQ(counters().device_allocations, before.device_allocations);
  EXPECT_EQ(counters().pinned_allocations, before.pinned_allocations);
  EXPECT_EQ(counters().host_waits, before.host_waits);
  EXPECT_EQ(counters().downloads, before.downloads);
  EXPECT_EQ(counters().handles, before.handles);
  EXPECT_EQ(counters().heuristics, before.heuristics);
}

TEST_F(SteadyState, AConvolutionIsPlannedOnce) {
  nn::CNN model({2, 7, 5}, {3, 5}, 4);
  model.to(test_device());
  const auto x = gw::randn({2, 2, 7, 5}, test_device());
  const std::int64_t plans = counters().cudnn_plans;
  model(x).sum().backward();
  EXPECT_GE(counters().cudnn_plans, plans + 5);
  model(x).sum().backward();
  const Counters before = counters();
  model(x).sum().backward();
  EXPECT_EQ(counters().cudnn_plans, before.cudnn_plans);
  EXPECT_EQ(counters().device_allocations, before.device_allocations);
  EXPECT_EQ(counters().host_waits, before.host_waits);
}

TEST_F(SteadyState, AStepDoesNotWaitForTheNextBatch) {
  gw::synchronize();
  Trainer trainer;
  int left = 4;
  for (const auto& [x, y] : some_batches(left)) {
    (void)trainer.step(x, y).item();
    EXPECT_EQ(emulator::pending_uploads(), --left > 0 ? 2 : 0);  // this schedule runs only what a read depends on
  }
}

TEST_F(SteadyState, PinnedMemoryStopsGrowingWhenTheHostIsFarAhead) {
  const auto values = gw::zeros({1 << 20});
  const auto upload = [&](int times) {
    for (int i = 0; i < times; ++i) (void)values.to(test_device());
  };
  upload(40);
  const Counters before = counters();
  upload(40);
  EXPECT_EQ(counters().pinned_allocations, before.pinned_allocations);
}

/// Kernels, plain products and products with a bias.
template <class Action>
std::array<std::int64_t, 3> launches_of(const Action& action) {
  action();
  const Counters before = counters();
  action();
  EXPECT_EQ(counters().downloads, before.downloads);
  return {counters().kernels - before.kernels, counters().gemms - before.gemms,
          counters().bias_gemms - before.bias_gemms};
}

TEST_F(Calls, ALessAlignedBiasGetsItsOwnPlan) {
  const auto x = gw::ones({2, 2}, test_device());
  const auto biases = gw::tensor({1, 2, 3, 4, 5, 6}, test_device());
  EXPECT_HOLDS(gw::linear(x, x, biases.slice(0, 0, 2)), {3, 4, 3, 4}, 0);
  EXPECT_HOLDS(gw::linear(x, x, biases.slice(0, 4, 6)), {7, 8, 7, 8}, 0);
}

TEST_F(Calls, OpsTakeOneLaunchAndCopyNothing) {
  using Launches = std::array<std::int64_t, 3>;
  const auto x = gw::ones({4, 8, 8}, test_device()).requires_grad_();
  const auto labels = gw::zeros<std::int64_t>({8}, test_device());
  EXPECT_EQ(launches_of([&] { gw::matmul(x[0].t(), x[1].slice(1, 1, 6)); }), (Launches{0, 1, 0}));
  EXPECT_EQ(launches_of([&] { gw::matmul(x.transpose(1, 2), x.slice(0, 0, 1)); }), (Launches{0, 1, 0}));
  EXPECT_EQ(launches_of([&] { gw::linear(x, x[0], x[0][0]); }), (Launches{0, 0, 1}));
  EXPECT_EQ(launches_of([&] { gw::cross_entropy(x[0], labels); }), (Launches{1, 0, 0}));
  EXPECT_EQ(launches_of([&] { gw::dropout(x); }), (Launches{1, 0, 0}));
  EXPECT_EQ(launches_of([&] { (void)x.softmax(1); }), (Launches{1, 0, 0}));

  std::array<std::vector<gw::AnyTensor>, 2> groups;
  for (int i = 0; i < 300; ++i) {
    groups[i % 2].push_back(gw::ones({3}, test_device()).requires_grad_());
    groups[i % 2].back().set_grad(gw::ones({3}, test_device()));
  }
  gw::optim::Adam optimizer({{.params = groups[0]}, {.params = groups[1], .lr = 0.5}});
  EXPECT_EQ(launches_of([&] { optimizer.step(); }), (Launches{1, 0, 0}));
}

TEST_F(Calls, TheTf32SwitchReachesBothLibraries) {
  const auto x = gw::full({4, 4}, 1 + 0x1p-12, test_device());
  const auto bias = gw::zeros({4}, test_device());
  for (const bool allowed : {false, true, false}) {
    gw::cuda::set_allow_tf32(allowed);
    EXPECT_EQ(gw::matmul(x, x).amax().item() == 4, allowed);
    EXPECT_EQ(gw::linear(x, x, bias).amax().item() == 4, allowed);
  }
}

TEST_F(Calls, ALayerNeedsNoKernelFromCublasLt) {
  machine().has_bias_kernels = false;
  const auto layer = [](const auto& x) { return gw::linear(x, x, x[0].slice(0, 0, 23)); };
  const Counters before = counters();
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(layer(gw::randint<float>(9, {23, 29}, device)))));
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(layer(gw::randint<double>(9, {23, 29}, device)))));
  EXPECT_EQ(counters().gemms, before.gemms + 2);
}

/// Fails each call of a small program in turn. Either it throws, or the failure made no difference to the result.
TEST_F(SteadyState, NoStatusIsLost) {
  std::int64_t width = 3;  // new each time, so that cuBLASLt's plan is too
  const auto program = [&] {
    gw::Event event(test_device());
    auto total = gw::zeros({}, test_device());
    const gw::data::TensorDataset items(gw::ones({4, ++width}), gw::zeros<std::int64_t>({4}));
    for (const auto& [x, y] : gw::data::DataLoader(items, {.batch_size = 2, .device = test_device()})) {
      total += gw::matmul(gw::linear(x, x, gw::zeros({2}, test_device())), x).amax() / width;
    }
    event.record();
    event.synchronize();
    return (total + gw::randperm<float>(2, test_device()).sum()).to(Device::cuda(1)).item();
  };
  ASSERT_EQ(program(), 5);
  std::set<std::string> thrown;
  std::set<std::string> harmless;
  for (std::int64_t number = 0; number == 0 || !emulator::failed_call().empty(); ++number) {
    gw::synchronize();
    emulator::fail_call(counters().calls + number);
    try {
      EXPECT_EQ(program(), 5) << emulator::failed_call();
      harmless.insert(emulator::failed_call());
    } catch (const gw::Error&) {
      thrown.insert(emulator::failed_call());
    }
  }
  emulator::fail_call(-1);
  EXPECT_GE(thrown.size(), 15U);
  // Those of destructors: one is tried again, and the others have nothing to lose.
  const std::set<std::string> may_pass{"", "cudaSetDevice", "cudaEventRecord", "cudaStreamWaitEvent",
                                       "cudaEventDestroy"};
  for (const std::string& call : harmless)
    EXPECT_TRUE(may_pass.contains(call)) << call << " failed, and nothing was thrown";
}

TEST_F(Calls, AnErrorSaysWhatToDo) {
  using gw::detail::cuda::check;
  EXPECT_FAILS("build for this GPU", check(cudaErrorNoKernelImageForDevice, "a launch"));
  EXPECT_FAILS("before main starts", check(cudaErrorInvalidDeviceFunction, "a launch"));
  EXPECT_FAILS("cannot be used again in this process", check(cudaErrorIllegalAddress, "a copy"));
}

float sum_of_ones_convolved(std::int64_t width) {
  return gw::conv2d(gw::ones({1, 2, 3, width}, test_device()), gw::ones({1, 2, 3, 3}, test_device())).sum().item();
}

TEST_F(Calls, APlanThatWillNotRunGivesWayToTheNext) {
  machine().plans_to_refuse = 1;
  EXPECT_EQ(sum_of_ones_convolved(41), 18 * 39);
  machine().plans_to_refuse = 1000;
  EXPECT_FAILS("cudnnBackendExecute failed", sum_of_ones_convolved(42));
  machine().plans_to_refuse = 0;
  EXPECT_EQ(sum_of_ones_convolved(42), 18 * 40);
}

TEST_F(OutOfMemory, PlanningGetsTheMemoryInTheCache) {
  machine().planning_bytes = 30 << 20;
  gw::empty_cache(test_device());
  machine().memory_bytes = emulator::device_bytes_in_use(0) + (60 << 20);
  (void)gw::empty<std::uint8_t>({40 << 20}, test_device());
  EXPECT_EQ(sum_of_ones_convolved(43), 18 * 41);
  machine().planning_bytes = 70 << 20;
  EXPECT_THROW((void)sum_of_ones_convolved(44), gw::OutOfMemoryError);
}

TEST_F(OutOfMemory, TheCacheIsEmptiedAndASmallerBatchRuns) {
  constexpr std::int64_t megabyte = 1 << 20;
  Trainer trainer(1024);
  const auto step = [&](std::int64_t batch) {
    return trainer.step(gw::ones({batch, 1024}, test_device()), gw::zeros<std::int64_t>({batch}, test_device())).item();
  };
  (void)step(1);
  gw::empty_cache(test_device());
  const std::int64_t reserved = gw::memory_stats(test_device()).reserved;
  machine().memory_bytes = emulator::device_bytes_in_use(0) + 50 * megabyte;
  (void)gw::empty<std::uint8_t>({30 * megabyte}, test_device());
  EXPECT_EQ(gw::empty<std::uint8_t>({40 * megabyte}, test_device()).numel(), 40 * megabyte);

  const gw::MemoryStats before = gw::memory_stats(test_device());
  EXPECT_FAILS("out of memory on cuda:0: requested 31457280 bytes", step(7680));  // the batch fits, but not twice
  const std::int64_t allocated = gw::memory_stats(test_device()).allocated;
  EXPECT_LE(allocated, before.allocated);
  EXPECT_FAILS(gw::detail::join({"requested 419430400 bytes, with ", allocated, " allocated and ", reserved,
                                 " reserved, and 52428800 free on the device"}),
               gw::empty({100 * megabyte}, test_device()));
  EXPECT_TRUE(std::isfinite(step(64)));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Discovery, AGpuWithoutBfloat16ComputesInFloat) {
  machine().capability = 75;
  const auto images = gw::full<gw::bfloat16>({1, 2, 2, 2}, 3, test_device());
  const auto bias = gw::ones<gw::bfloat16>({1}, test_device());
  EXPECT_HOLDS(gw::conv2d(images, images, bias), {73}, 0);
  EXPECT_HOLDS(gw::linear(images.flatten(1), images.flatten(1), bias), {73}, 0);
  const auto counted = gw::tensor<gw::bfloat16>(std::vector<double>{0, 1, 2, 3, 4, 5, 6, 7}, {8}, test_device());
  const auto spaced = counted.view({1, 1, 2, 4}).permute({0, 3, 1, 2}).slice(1, 0, 4, 2);  // pixels (0, 2) and (4, 6)
  EXPECT_HOLDS(gw::conv2d(spaced, counted.view({4, 2, 1, 1})), {2, 6, 6, 26, 10, 46, 14, 66}, 0);
  const gw::Autocast autocast;
  const auto inexact = gw::full({1, 8}, 3.001, test_device());
  EXPECT_HOLDS(gw::linear(inexact, inexact), {72}, 0);
}

// ctest also runs this alone, so that the draw is the process's first.
TEST(FirstDraw, InsideACheckpointIsRepeated) {
  const auto x = gw::ones({64}, test_device()).requires_grad_();
  const auto y = gw::checkpoint([](const Tensor<float>& a) { return gw::dropout(a, 0.5); }, x);
  y.sum().backward();
  EXPECT_HOLDS(x.grad(), values_of(y), 0);
}

TEST_F(Discovery, SaysWhyThereIsNoGpu) {
  const auto why = [](const emulator::Machine& on) {
    machine() = on;
    const auto found = gw::detail::cuda::discover(75);
    return found.gpus.empty() ? found.why_none : "there is one";
  };
  EXPECT_EQ(why({.driver_version = 0}), "no NVIDIA driver is installed");
  EXPECT_TRUE(why({.driver_version = 11040}).starts_with("the NVIDIA driver is too old: it runs CUDA 11.4, and this"));
  EXPECT_TRUE(why({.gpus = 0}).starts_with("none is visible"));
  EXPECT_EQ(why({.capability = 61}),
            "Emulated GPU has compute capability 6.1, but the kernels were built for 7.5 and later");
  EXPECT_EQ(why({.capability = 75}), "there is one");
}

}  // namespace
