#include <cstdlib>
#include <iostream>

#include "support/checks.hpp"

namespace {

/// Ends the program with ctest's code for a skip if there is no GPU, so that its tests can never pass on the CPU.
class RequireGpu : public testing::Environment {
  void SetUp() override {
    if (gw::cuda::is_available()) return;
    std::cout << gw::device_report();
    std::exit(77);
  }
};
const auto* const require_gpu = testing::AddGlobalTestEnvironment(new RequireGpu);

}  // namespace

gw::Device test_device() { return gw::Device::cuda(); }
