// Assertions that the test files share.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <gradwell/gradwell.hpp>
#include <limits>
#include <string>
#include <vector>

#include "support/test_device.hpp"

namespace gw = gradwell;
namespace nn = gradwell::nn;
using gw::Shape;
using gw::Tensor;

/// Without a seed, each run would draw other numbers.
struct FixedSeed : testing::Environment {
  void SetUp() override { gw::manual_seed(0); }
};
inline const auto* const fixed_seed = testing::AddGlobalTestEnvironment(new FixedSeed);

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Each value is within `relative` of the expected one's size, plus `absolute`. NaN matches only NaN.
inline testing::AssertionResult all_close(const std::vector<double>& actual, const std::vector<double>& expected,
                                          double relative, double absolute = 0) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, expected " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) <= relative * std::abs(expected[i]) + absolute)
      continue;
    return testing::AssertionFailure() << "value " << i << " is " << actual[i] << ", expected " << expected[i];
  }
  return testing::AssertionSuccess();
}

template <class T>
std::vector<double> values_of(const Tensor<T>& tensor) {
  const std::vector<T> values = tensor.to_vector();
  return {values.begin(), values.end()};
}

/// The default tolerance suits figures that are written with seven digits.
template <class T>
testing::AssertionResult holds(const Tensor<T>& tensor, const std::vector<double>& expected, double relative = 1e-6) {
  return all_close(values_of(tensor), expected, relative);
}

inline testing::AssertionResult fails_with(const std::function<void()>& action, const std::string& words) {
  try {
    action();
  } catch (const gw::Error& error) {
    if (std::string(error.what()).find(words) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// The expression throws a gradwell::Error whose message contains `words`.
#define EXPECT_FAILS(words, ...) EXPECT_TRUE(fails_with([&] { (void)(__VA_ARGS__); }, words))
#define EXPECT_HOLDS(...) EXPECT_TRUE(holds(__VA_ARGS__))

/// From `explain()`: the last plan has been replayed, and on a GPU as graphs.
inline testing::AssertionResult has_replayed(const std::string& plans) {
  const std::string last = plans.substr(0, plans.find("plan for", 1));
  for (const char* fault : {"no plan yet", "replayed 0 times", "no CUDA graph", "to be captured"}) {
    if (last.find(fault) != std::string::npos) return testing::AssertionFailure() << plans;
  }
  return testing::AssertionSuccess();
}

inline Tensor<float> leaf(const gw::detail::NestedValues<float>& values) {
  return gw::tensor(values, test_device()).requires_grad_();
}

/// Sets the number of threads for a scope.
class Threads {
 public:
  explicit Threads(int count) { gw::set_num_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { gw::detail::cpu::thread_pool.set_threads(previous_); }

 private:
  int previous_ = gw::get_num_threads();
};
