// The CPU's kernels are checked against references and PyTorch, so they serve as the reference for a GPU's.
#pragma once

#include "support/checks.hpp"

/// Runs `compute(device)` from one seed on the CPU and on the GPU. By default the values must be equal.
template <class Compute>
testing::AssertionResult agrees_with_cpu(const Compute& compute, double relative = 0, double absolute = 0) {
  gw::manual_seed(11);
  const auto expected = compute(gw::Device::cpu());
  gw::manual_seed(11);
  const auto actual = compute(test_device());
  if (actual.device() != test_device() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "the result is " << actual.shape() << " on " << actual.device();
  }
  if constexpr (std::same_as<decltype(actual), const Tensor<std::int64_t>>) {  // a double would drop its low bits
    if (actual.to_vector() != expected.to_vector()) return testing::AssertionFailure() << "the integers differ";
  }
  return all_close(values_of(actual), values_of(expected), relative, absolute);
}

/// An expression in `device`.
#define ON_EACH(...) [&](gw::Device device) { return __VA_ARGS__; }
