// Moving between devices, against a mock back end that runs the CPU's kernels on memory of its own.
#include <chrono>
#include <cstring>
#include <thread>

#include "support/checks.hpp"

namespace {

namespace detail = gw::detail;
using gw::Device;

class MockBackend final : public detail::Backend {
 public:
  MockBackend() : Backend(Device::cuda(), 256) {}
  void* allocate(std::size_t bytes) override { return ::operator new (bytes, std::align_val_t{256}); }
  void free(void* address, std::size_t /*bytes*/) noexcept override {
    ::operator delete (address, std::align_val_t{256});
  }
  [[nodiscard]] bool supports(const detail::OpDef& op, gw::DType dtype) const override {
    return !lacks_kernels && op.types.contains(dtype);
  }
  void run(const detail::Launch& launch) override {
    ASSERT_FALSE(lacks_kernels) << launch.name();
    launch.cpu_kernel(launch);
  }
  void copy(void* to, Device to_device, const void* from, Device /*from_device*/, std::size_t bytes,
            detail::CopyOrder /*order*/) override {
    downloads += to_device.is_cpu() ? 1 : 0;
    std::memcpy(to, from, bytes);
  }

  int downloads = 0;
  bool lacks_kernels = false;
};

class WithSecondDevice : public testing::Test, public detail::GpuProvider {
 protected:
  void SetUp() override { detail::gpu_provider = this; }
  void TearDown() override { detail::gpu_provider = nullptr; }
  int device_count() override { return 1; }
  std::string why_no_device() override { return {}; }
  std::string describe() override { return {}; }
  void synchronize() override {}
  MockBackend& backend(int /*index*/) override {
    static auto* const only = new MockBackend;
    return *only;
  }
};

TEST(Devices, WithNoBackEnd) {
  EXPECT_EQ(Device::best(), Device::cpu());
  EXPECT_EQ(Device::parse("cpu"), Device::cpu());
  EXPECT_FAILS("CUDA is not built in", Device::parse("cuda:0"));
  EXPECT_NE(gw::device_report().find("no GPU: CUDA is not built in"), std::string::npos);
  EXPECT_NE(gw::device_report().find(gw::cpu_isa()), std::string::npos);
  EXPECT_FALSE(gw::cuda::is_available());
  for (const char* text : {"gpu", "cuda:", "cuda:1x", ""}) EXPECT_FAILS("is not a device", Device::parse(text));
}

TEST_F(WithSecondDevice, AnOpWithNoKernelThereRunsOnTheCpu) {
  const Device gpu = Device::cuda();
  EXPECT_EQ(gpu.type(), gw::DeviceType::cuda);
  const detail::Scoped<bool> lacking(backend(0).lacks_kernels, true);
  const auto x = gw::arange(6, gpu).reshape({2, 3}).requires_grad_();
  const auto sums = x.t().cumsum(0);
  sums.sum().backward();
  EXPECT_EQ(sums.device(), gpu);
  EXPECT_HOLDS(sums, {0, 3, 1, 7, 3, 12});
  EXPECT_HOLDS(x.grad(), {3, 2, 1, 3, 2, 1});

  // A write with gaps keeps what lies in them, and operands may share a storage.
  const auto y = gw::arange(6, gpu);
  y.slice(0, 1, 6, 2).fill_(9);
  y.slice(0, 3) += y.slice(0, 0, 3);
  EXPECT_HOLDS(y, {0, 9, 2, 9, 13, 11});
  EXPECT_FAILS("index 6 is out of range", y.index_select(0, gw::tensor<std::int64_t>({6}, gpu)));

  const auto fast = gw::compile([](const Tensor<float>& input) { return (input * 2 + 1).cumsum(0); });
  for (int call = 0; call < 4; ++call) EXPECT_HOLDS(fast(gw::full({2}, call, gpu)), {2.0 * call + 1, 4.0 * call + 2});
  EXPECT_NE(fast.explain().find("runs on the CPU"), std::string::npos) << fast.explain();

  gw::Profiler profiler;
  (void)y.cumsum(0);
  profiler.stop();
  EXPECT_NE(profiler.table().find("cumsum (on the CPU)"), std::string::npos);
}

TEST(Events, TimeTheCpu) {
  gw::Event start(Device::cpu());
  gw::Event end(Device::cpu());
  start.record();
  EXPECT_FAILS("both events must be recorded", start.elapsed_time(end));
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  end.record();
  gw::synchronize();
  EXPECT_TRUE(end.query());
  EXPECT_GE(start.elapsed_time(end), 2);
}

TEST_F(WithSecondDevice, TensorsAndGradientsCross) {
  EXPECT_EQ(to_string(Device::best()), "cuda:0");
  EXPECT_FAILS("no GPU 1", Device::cuda(1));
  const auto x = leaf({{1, 2}, {3, 4}});
  const auto there = x.t().to(Device::cuda());
  EXPECT_FAILS("add: the tensors are on different devices, cuda:0 and cpu", there + x);
  (there * gw::arange(2, Device::cuda())).sum().backward();
  EXPECT_EQ(x.grad().device(), Device::cpu());
  EXPECT_HOLDS(x.grad(), {0, 0, 1, 1});
  EXPECT_HOLDS(gw::zeros({2, 2}).copy_(there), {1, 3, 2, 4});
}

TEST_F(WithSecondDevice, AnOptimizerFollowsItsModel) {
  const auto train = [&](Device device) {
    gw::manual_seed(1);
    nn::MLP model({3, 8, 2});
    gw::optim::Adam optimizer(model.parameters(), {.lr = 0.1});
    const gw::data::TensorDataset items(gw::randn({20, 3}), gw::randint(2, {20}));
    const int downloads = backend(0).downloads;
    for (const Device place : {Device::cpu(), device}) {
      model.to(place);
      for (const auto& [x, y] : gw::data::DataLoader(items, {.batch_size = 5, .device = place})) {
        gw::cross_entropy(model(x), y).backward();
        gw::optim::clip_grad_norm_(model.parameters(), 1);
        optimizer.set_lr(optimizer.lr() / 2);
        optimizer.step();
      }
    }
    EXPECT_EQ(backend(0).downloads, downloads);
    EXPECT_EQ(model.parameters()[0].device(), device);
    return model.parameters<float>()[0].to_vector();
  };
  EXPECT_EQ(train(Device::cuda()), train(Device::cpu()));
}

TEST_F(WithSecondDevice, EachDeviceHasItsOwnCounter) {
  for (const int seed : {5, 6}) {
    gw::manual_seed(seed);
    const auto here = gw::rand({9});
    EXPECT_EQ(gw::rand({9}, Device::cuda()).to_vector(), here.to_vector());
  }
}

}  // namespace
