// Each of these ends the job. distributed_test.py starts them one at a time, and reads what they print.
#include <csignal>

#include "distributed/ranks.hpp"

namespace {

void train_until(const std::function<void()>& fault) {
  dist::DistributedDataParallel model(network(1));
  for (int step = 0; step < 5; ++step) {
    if (step == 3 && rank() == last_rank()) fault();
    model(samples(2).inputs).sum().backward();
  }
}

TEST(DISABLED_Fault, Killed) {
  train_until([] { (void)std::raise(SIGKILL); });
}
TEST(DISABLED_Fault, Stuck) {
  train_until([] { std::this_thread::sleep_for(std::chrono::hours(1)); });
}
TEST(DISABLED_Fault, ThrowsInBackward) {
  dist::DistributedDataParallel model(network(1));
  Tensor<float> output = model(samples(2).inputs);
  if (rank() == last_rank()) output.register_hook([](const Tensor<float>& /*gradient*/) { throw gw::Error("a hook"); });
  for (int node = 0; node < 20; ++node) {  // so that the ranks have met by then
    output = output * 1;
    output.register_hook([](const Tensor<float>& /*gradient*/) { MPI_Barrier(MPI_COMM_WORLD); });
  }
  EXPECT_FAILS("a hook", output.sum().backward());
  dist::barrier();
}

/// This one ends well.
TEST(DISABLED_Fault, WorksOnAlone) {
  if (rank() == 0) std::this_thread::sleep_for(std::chrono::seconds(4));
}

/// This one ends well too, and needs MPI_THREAD_FUNNELED.
TEST(DISABLED_Fault, ExchangesFromAnotherThread) {
  dist::DistributedDataParallel model(network(1));
  std::thread([&] {
    EXPECT_FAILS("MPI_THREAD_SERIALIZED", dist::barrier());
    EXPECT_FAILS("MPI_THREAD_SERIALIZED", model(samples(2).inputs).sum().backward());
    EXPECT_FAILS("MPI_THREAD_SERIALIZED", dist::destroy_process_group());
  }).join();
  model(samples(2).inputs).sum().backward();
  EXPECT_EQ(dist::across_ranks(1), ranks());
}

TEST(DISABLED_Fault, Leaves) {
  train_until([] { std::exit(0); });
}

}  // namespace
