// How far the op table lets a result lie from the expected one: a share of the result's own size.
//
// A result in which terms cancel is small, but has the rounding errors of those terms. Their size shows in how far the
// result moves when every input moves by a small share, so that serves as the size where it is the larger.
#pragma once

#include <algorithm>
#include <random>
#include <utility>

#include "ops/table.hpp"

namespace op_table {

template <class T>
using Typed = std::vector<Tensor<T>>;

template <class T>
Tensor<T> result_of(const Row& row, const Typed<T>& inputs) {
  return row.op({inputs.begin(), inputs.end()}).template as<T>();
}

/// The output, and then each input's gradient for the output's gradient `weights`, if the row has derivatives.
inline Arrays results_in_double(const Row& row, const Arrays& inputs, const Array& weights) {
  const gw::EnableGrad enable_grad;
  Typed<double> x;
  for (const Array& input : inputs)
    x.push_back(gw::tensor<double>(input.values, input.shape, test_device()).requires_grad_(row.differentiable));
  const Tensor<double> output = result_of(row, x);
  Arrays results{{weights.shape, values_of(output)}};
  if (output.requires_grad()) output.backward(gw::tensor<double>(weights.values, weights.shape, test_device()));
  for (const Tensor<double>& input : x)
    results.push_back({{}, input.grad().defined() ? values_of(input.grad()) : Values{}});
  return results;
}

/// For each of those results, the size of the terms that it is made of, up to 1.
inline Values sizes_of_terms(const Row& row, const Arrays& inputs, const Array& weights) {
  constexpr double share = 0x1p-20;
  const Arrays unmoved = results_in_double(row, inputs, weights);
  std::vector<Values> moves(unmoved.size());
  std::mt19937 engine(3);
  const auto moved = [&](Array array) {
    for (double& value : array.values) value *= 1 + share * (static_cast<double>(engine() >> 8) * 0x1p-23 - 1);
    return array;
  };
  // A few values could each move little by chance, so they get more tries.
  const auto is_few = [](const Array& result) { return !result.values.empty() && result.values.size() < 16; };
  for (int tries = std::any_of(unmoved.begin(), unmoved.end(), is_few) ? 3 : 1; tries > 0; --tries) {
    Arrays nearby;
    for (const Array& input : inputs) nearby.push_back(moved(input));
    const Arrays results = results_in_double(row, nearby, moved(weights));
    for (std::size_t i = 0; i < results.size(); ++i) {
      for (std::size_t k = 0; k < std::min(results[i].values.size(), unmoved[i].values.size()); ++k) {
        if (const double move = std::abs(results[i].values[k] - unmoved[i].values[k]); std::isfinite(move))
          moves[i].push_back(move / share);
      }
    }
  }
  // The median, since the few values that cross a kink jump. An input's median move is half the share.
  Values sizes;
  for (Values& each : moves) {
    // A result that is zero by an identity, such as a softmax's gradient over one class, has no size to go by.
    const Values& result = unmoved[sizes.size()].values;
    const bool is_zero = std::all_of(result.begin(), result.end(), [](double x) { return std::abs(x) < 1e-12; });
    const auto middle = each.begin() + std::ssize(each) / 2;
    std::nth_element(each.begin(), middle, each.end());
    sizes.push_back(is_zero ? 1 : each.empty() ? 0 : std::min(2 * *middle, 1.0));
  }
  return sizes;
}

/// Those sizes, found only once a result needs its own: that takes several more runs of the op, and most do not.
class TermSizes {
 public:
  TermSizes() = default;
  TermSizes(const Row& row, Arrays inputs, Array weights)
      : row_(&row), inputs_(std::move(inputs)), weights_(std::move(weights)) {}

  [[nodiscard]] auto operator[](std::size_t result) const {
    return [this, result] {
      if (sizes_.empty()) sizes_ = sizes_of_terms(*row_, inputs_, weights_);
      return sizes_[result];
    };
  }

 private:
  const Row* row_ = nullptr;
  Arrays inputs_;
  Array weights_;
  mutable Values sizes_;
};

/// Within `share` of the largest expected value, or of `size_of_terms()` if that is larger.
template <class T, class Size>
testing::AssertionResult matches(const Tensor<T>& actual, const Array& expected, double share,
                                 const Size& size_of_terms) {
  if (actual.shape() != Shape(expected.shape)) return testing::AssertionFailure() << "the shape is " << actual.shape();
  double largest = 0;
  for (const double value : expected.values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const Values values = values_of(actual);
  if (all_close(values, expected.values, 0, share * largest)) return testing::AssertionSuccess();
  largest = std::max(largest, size_of_terms());
  return all_close(values, expected.values, 0, share * largest) << ", beside values of " << largest;
}

}  // namespace op_table
