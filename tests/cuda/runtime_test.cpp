// Copies, streams, errors and memory. Reads are put off to the end of a test, so that work is still queued when its
// memory is reused. The emulator runs these under each of its schedules.
#include <thread>

#include "cuda/compare.hpp"

namespace {

using gw::Device;

TEST(Copies, EverySizeComesBackWhole) {
  for (const std::int64_t count : {0, 1, 1000, 1 << 20, (3 << 20) + 1}) {
    const auto values = gw::rand({count});
    EXPECT_EQ(values.to(test_device()).to_vector(), values.to_vector());
  }
}

TEST(Copies, TheHostMayReuseItsMemoryAtOnce) {
  const auto buffer = gw::empty({1000});
  auto total = gw::zeros({1000}, test_device());
  for (int i = 1; i <= 100; ++i) total += buffer.fill_(i).to(test_device());
  EXPECT_HOLDS(total, std::vector<double>(1000, 5050));
}

TEST(Copies, EmptyingTheCacheSparesQueuedWork) {
  const auto sum = gw::ones({3'000'000}, test_device()).sum();
  gw::empty_cache(test_device());
  EXPECT_HOLDS(sum, {3'000'000});
}

TEST(Copies, GradientsCrossToTheHost) {
  const auto x = gw::tensor({1, 2}).requires_grad_();
  x.to(test_device()).pow(2).sum().to(Device::cpu()).backward();
  EXPECT_EQ(x.grad().device(), Device::cpu());
  EXPECT_HOLDS(x.grad(), {2, 4});
  EXPECT_FAILS("different devices, cpu and cuda:0", x + x.to(test_device()));
}

TEST(Copies, KeepTheOrderInMemory) {
  const auto whole = gw::arange(24).reshape({2, 3, 4});
  for (const auto& source :
       {whole.permute({2, 0, 1}), whole.transpose(0, 2).slice(0, 1, 4, 2), whole[0][0].expand({2, 4})}) {
    const auto there = source.to(test_device());
    EXPECT_EQ(there.strides(), source.clone().strides());
    EXPECT_EQ(there.to(Device::cpu()).strides(), there.strides());
    EXPECT_EQ((there + 0).to_vector(), source.to_vector());
  }
}

TEST(Copies, PrintingFetchesOnlyWhatItShows) {
  const auto printed = [](Device device) {
    const auto row = gw::arange(40, device).reshape({2, 1, 20}).requires_grad_();
    return to_string(row.expand({2, std::int64_t{1} << 40, 20})) + to_string(row);
  };
  std::string on_gpu = printed(test_device());
  for (const std::string device = ", device=cuda:0"; on_gpu.find(device) != std::string::npos;) {
    on_gpu.erase(on_gpu.find(device), device.size());
  }
  EXPECT_EQ(on_gpu, printed(Device::cpu()));
}

TEST(Copies, OnlyTheGpusOwnMemoryCanBeBorrowed) {
  auto owner = gw::ones({3}, test_device());
  gw::from_blob(owner.data() + 1, {2}, test_device()).fill_(5);
  EXPECT_HOLDS(owner, {1, 5, 5});
  std::vector<float> on_host(3);
  EXPECT_FAILS("from_blob: the pointer is not to memory on cuda:0", gw::from_blob(on_host.data(), {3}, test_device()));
}

/// Item i is i, `width` times over.
gw::data::TensorDataset<float, std::int64_t> numbered_items(std::int64_t count, std::int64_t width = 300) {
  return {gw::arange(count).unsqueeze(1).expand({count, width}).contiguous(), gw::arange<std::int64_t>(count)};
}

TEST(Loader, BatchesAreTheCpus) {
  for (const bool data_on_gpu : {false, true}) {
    EXPECT_TRUE(agrees_with_cpu([&](Device device) {
      auto items = numbered_items(103);
      if (data_on_gpu) items = {items.inputs.to(device), items.targets.to(device)};
      auto results = gw::zeros({11, 2}, device);
      std::int64_t step = 0;
      for (const auto& [x, y] : gw::data::DataLoader(items, {.batch_size = 10, .shuffle = true, .device = device})) {
        results[step][0].copy_(x.sum());
        results[step++][1].copy_(gw::cast<float>(y.sum()));
      }
      return results;
    }));
  }
}

TEST(Loader, ABatchThatIsSkippedOrDroppedHarmsNothing) {
  gw::data::DataLoader loader(numbered_items(40), {.batch_size = 10, .device = test_device()});
  std::vector<Tensor<float>> later;
  for (int round = 0; round < 3; ++round) {
    auto batch = loader.begin();
    (void)*batch;
    ++batch;
    ++batch;
    later.push_back(batch->input.amin());
    batch = loader.begin();
    for (int i = 0; i < 4; ++i) later.push_back(gw::full({10, 300}, -1, test_device()));  // in the dropped blocks
  }
  gw::synchronize(test_device());
  for (const auto& tensor : later) EXPECT_HOLDS(tensor.amax(), {tensor.ndim() == 0 ? 20.0 : -1.0});
}

TEST(Loader, AnItemsErrorComesWithItsOwnBatch) {
  struct Failing {
    [[nodiscard]] int size() const { return 6; }
    [[nodiscard]] Tensor<float> get(int i) const { return i == 4 ? throw gw::Error("item 4") : gw::full({2}, i); }
  };
  int batches = 0;
  const auto epoch = [&] {
    for (const auto& batch : gw::data::DataLoader(Failing{}, {.batch_size = 2, .device = test_device()})) {
      EXPECT_HOLDS(batch.amin(), {2.0 * batches++});
    }
  };
  EXPECT_FAILS("item 4", epoch());
  EXPECT_EQ(batches, 2);
}

TEST(Loader, AKernelsErrorIsNotHeldBackWithABatch) {
  struct Reading {
    Tensor<float> values = gw::ones({8}, test_device());
    [[nodiscard]] int size() const { return 8; }
    [[nodiscard]] Tensor<float> get(int i) const { return gw::full({2}, values[i].item()); }
  };
  gw::data::DataLoader loader(Reading{}, {.batch_size = 2, .device = test_device()});
  auto batch = loader.begin();
  (void)gw::cross_entropy(*batch, gw::full<std::int64_t>({2}, 7, test_device()));
  EXPECT_FAILS("label 7", *++batch);
  EXPECT_HOLDS(*++batch, {1, 1, 1, 1});
}

TEST(Faults, ABadLabelIsThrownAtTheNextReadAndCostsNoWeights) {
  nn::Linear model(3, 4);
  model.to(test_device());
  gw::optim::Adam optimizer(model.parameters());
  const auto step = [&](std::int64_t label) {
    optimizer.zero_grad();
    gw::cross_entropy(model(gw::ones({2, 3}, test_device())), gw::tensor<std::int64_t>({0, label}, test_device()))
        .backward();
    optimizer.step();
  };
  step(1);
  for (const std::int64_t bad : {std::int64_t{1} << 33, std::int64_t{4}, std::int64_t{-1}}) {
    const std::vector<double> before = values_of(model.weight);
    step(bad);
    step(1);
    EXPECT_FAILS("cross_entropy: label " + std::to_string(bad) + " at position 1 is out of range for 4 classes",
                 model.bias.to_vector());
    EXPECT_HOLDS(model.weight, before, 0);
    step(1);
    EXPECT_NE(values_of(model.weight), before);
  }
}

TEST(Faults, EachKindIsNamed) {
  const auto values = gw::tensor({0.5, 1.2}, test_device());
  EXPECT_FAILS("but one is 1.2;", gw::binary_cross_entropy(values, values * 0).item());
  EXPECT_FAILS("but one is -0.5;",
               gw::binary_cross_entropy(-values[0].cast<double>(), values[0].cast<double>()).item());
  const gw::AnyTensor rows = gw::detail::take_rows(values, std::vector<std::int64_t>{1, 2});
  EXPECT_FAILS("take_rows: index 2 is out of range for 2 rows (found on cuda:0", gw::synchronize());
  EXPECT_HOLDS(rows.as<float>(), {1.2, 0});
}

TEST(Faults, TheProgramGoesOnAfterMemoryRunsOut) {
  const auto kept = gw::ones({1000}, test_device());
  const auto too_much = [] { return gw::empty({std::int64_t{1} << 40}, test_device()); };
  EXPECT_THROW(too_much(), gw::OutOfMemoryError);
  EXPECT_FAILS("out of memory on cuda:0: requested 4398046511104 bytes, with ", too_much());
  EXPECT_FAILS(" free on the device", too_much());
  EXPECT_HOLDS(kept.sum(), {1000});
}

TEST(Events, TimeQueuedWork) {
  gw::Event start(test_device());
  gw::Event end(test_device());
  EXPECT_TRUE(start.query());
  start.record();
  const auto x = gw::ones({100'000}, test_device()).exp();
  end.record();
  EXPECT_GT(start.elapsed_time(end), 0);
  EXPECT_TRUE(end.query());
  gw::Event on_cpu(Device::cpu());
  on_cpu.record();
  EXPECT_FAILS("different devices, cuda:0 and cpu", start.elapsed_time(on_cpu));
}

TEST(Threads, ShareOneGpu) {
  std::vector<std::thread> threads;
  for (int id = 1; id <= 3; ++id) {
    threads.emplace_back([id] {
      for (int round = 0; round < 20; ++round) {
        const auto x = gw::full({8, 8}, id).to(test_device());
        EXPECT_HOLDS(gw::linear(x, x, x[0]).sum(), {64.0 * (8 * id * id + id)});
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

class TwoGpus : public testing::Test {
  void SetUp() override {
    if (gw::cuda::device_count() < 2) GTEST_SKIP() << "there is only one GPU";
  }
};

TEST_F(TwoGpus, EachComputesOnItsOwn) {
  const auto here = gw::full({4, 4}, 2, Device::cuda(0));
  const auto there = gw::full({4, 4}, 3, Device::cuda(1));
  const auto first = gw::matmul(here, here).sum();
  const auto second = gw::matmul(there, there).sum();
  EXPECT_EQ(second.device(), Device::cuda(1));
  EXPECT_HOLDS(first, {256});
  EXPECT_HOLDS(second, {576});
  EXPECT_FAILS("different devices, cuda:0 and cuda:1", here + there);
}

TEST_F(TwoGpus, CopiesKeepTheirPlaceInBothQueues) {
  auto total = gw::zeros({500}, Device::cuda(1));
  for (int i = 1; i <= 10; ++i) total += gw::full({500}, i, Device::cuda(0)).to(Device::cuda(1));
  EXPECT_HOLDS(total, std::vector<double>(500, 55));

  const auto x = leaf({1, 2});
  (x.to(Device::cuda(1)) * 3).sum().backward();
  EXPECT_HOLDS(x.grad(), {3, 3});
}

TEST_F(TwoGpus, AFaultFollowsItsResult) {
  const auto loss =
      gw::cross_entropy(gw::ones({1, 2}, Device::cuda(0)), gw::full<std::int64_t>({1}, 2, Device::cuda(0)));
  EXPECT_FAILS("label 2 at position 0", loss.to(Device::cuda(1)).item());
}

TEST(Report, NamesTheGpuAndTheLibraries) {
  EXPECT_EQ(Device::best(), Device::cuda(0));
  for (const char* words : {"cpu: ", "cuda:0: ", " MiB, compute capability ", "cuDNN 9.", "driver: for CUDA "}) {
    EXPECT_NE(gw::device_report().find(words), std::string::npos) << gw::device_report();
  }
  EXPECT_FAILS("there is no GPU 99", Device::cuda(99));
}

}  // namespace
