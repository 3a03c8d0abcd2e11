// time_device DEVICE WORKLOAD...: prints the seconds of an iteration of each workload on that device.
#include <iostream>

#include "iterations.hpp"
#include "large_models.hpp"
#include "peers/timer.hpp"

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("expected a device and workloads, such as: cuda \"matmul none 64 64 64\"");
  const auto device = gradwell::Device::parse(argv[1]);
  for (int i = 2; i < argc; ++i) {
    const bench::Workload workload(argv[i]);
    const bool is_large = workload.is_large_model();
    const int least_repeats =
        device.is_cuda() && !is_large ? 100 : 1;  // a wait after each would time the GPU's latency
    const auto iteration =
        is_large ? bench::make_large_step(workload, device) : bench::make_iteration(workload, device);
    std::cout << bench::median_seconds(iteration, least_repeats, [&] { gradwell::synchronize(device); }) << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "time_device: " << error.what() << '\n';
  return 1;
}
