// The comparison for tensors that are too large to compare value by value in a test's own loop.
#pragma once

#include "support/checks.hpp"

/// The largest difference, as a share of the largest expected value. It is NaN if any value is.
inline double scaled_error(const gw::AnyTensor& actual, const gw::AnyTensor& expected) {
  const gw::NoGrad no_grad;
  EXPECT_EQ(actual.shape(), expected.shape());
  const Tensor<double> wanted = expected.cpu().cast<double>();
  return (actual.cpu().cast<double>() - wanted).abs().amax().item() / wanted.abs().amax().item();
}
