// What the tests of gradwell::compile share. Their expected values are worked out by hand, or are eager mode's, which
// the op table checks against PyTorch.
#pragma once

#include "support/checks.hpp"

namespace compile_test {

inline constexpr gw::CompileOptions as_static{.assume_static = true};

using Floats = Tensor<float>;
using Labels = Tensor<std::int64_t>;
// One type for most functions, so that the front end is built once.
using Unary = std::function<Floats(const Floats&)>;

inline gw::Compiled<Unary> compiled(const Unary& function, const gw::CompileOptions& options = {}) {
  return gw::compile(function, options);
}
inline Floats numbers(const gw::detail::NestedValues<float>& values) { return gw::tensor(values, test_device()); }
inline Floats noise(const Shape& shape) { return gw::randn(shape, test_device()); }

template <class Function>
testing::AssertionResult says(const gw::Compiled<Function>& function, const std::string& words) {
  const std::string text = function.explain();
  return text.find(words) != std::string::npos ? testing::AssertionSuccess() : testing::AssertionFailure() << text;
}

inline testing::AssertionResult near(const Floats& actual, const Floats& expected, double tolerance = 2e-5) {
  if (actual.shape() != expected.shape()) return testing::AssertionFailure() << "the shape is " << actual.shape();
  return all_close(values_of(actual), values_of(expected), tolerance, tolerance);
}

/// Enough calls to record, warm up and replay a graph.
inline void expect_as_eager(const gw::Compiled<Unary>& fast, const Unary& function, const Shape& shape) {
  for (int call = 0; call < 4; ++call) {
    const Floats x = noise(shape);
    EXPECT_TRUE(near(fast(x), function(x))) << "call " << call << '\n' << fast.explain();
  }
  EXPECT_TRUE(has_replayed(fast.explain()));
}

}  // namespace compile_test
