// Regression metrics: mean absolute error, mean squared error and R².
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "gradwell/metrics/labels.hpp"

namespace gradwell::metrics {

/// Accumulates regression errors over batches. Each score throws `Error` if no targets have been added.
class RegressionErrors {
 public:
  /// Adds a batch. Both tensors are [n], or [n, ...] for several outputs. [n, 1] counts as [n].
  /// @throws Error if the shapes differ, or the number of outputs differs from that of earlier batches.
  template <class T>
  void update(const Tensor<T>& predictions, const Tensor<T>& targets) {
    using namespace detail;
    const auto plain = [](const Shape& shape) { return shape.ndim() == 2 && shape[1] == 1 ? Shape{shape[0]} : shape; };
    if (targets.ndim() == 0 || plain(predictions.shape()) != plain(targets.shape()))
      fail({"RegressionErrors: predictions ", predictions.shape(), " do not fit targets ", targets.shape()});
    if (targets.numel() == 0) return;
    const auto width = static_cast<std::size_t>(targets.numel() / targets.size(0));
    if (rows_ > 0 && width != outputs_.size())
      fail({"RegressionErrors: the targets ", targets.shape(), " have ", width, " outputs, but the earlier ones had ",
            outputs_.size()});
    const std::vector<T> guesses = predictions.to_vector();
    const std::vector<T> truths = targets.to_vector();
    outputs_.resize(width);
    for (std::size_t i = 0; i < truths.size(); ++i) {
      if (i % width == 0) ++rows_;
      const auto truth = convert<double>(truths[i]);
      const double error = convert<double>(guesses[i]) - truth;
      Output& output = outputs_[i % width];
      absolute_errors_ += std::abs(error);
      output.squared_errors += error * error;
      // Welford's update, which avoids cancellation when the targets' mean is far from zero.
      const double gap = truth - output.mean;
      output.mean += gap / static_cast<double>(rows_);
      output.squared_gaps += gap * (truth - output.mean);
    }
  }

  /// Forgets all batches.
  GRADWELL_LAZY void reset() { *this = {}; }

  /// The accumulated sums, for `merge_state`.
  GRADWELL_LAZY
  [[nodiscard]] std::vector<double> state() const {
    std::vector<double> state{static_cast<double>(rows_), absolute_errors_};
    for (const Output& output : outputs_)
      state.insert(state.end(), {output.squared_errors, output.mean, output.squared_gaps});
    return state;
  }

  /// Adds the sums from another metric's `state()`, such as that of another rank.
  /// @throws Error if it is of another kind, or has another number of outputs.
  GRADWELL_LAZY void merge_state(std::span<const double> other) {
    const std::size_t width = other.size() / 3;
    detail::check_state("RegressionErrors",
                        other.size() % 3 == 2 && (rows_ == 0 || width == 0 || width == outputs_.size()));
    if (width == 0) return;
    const auto own_rows = static_cast<double>(rows_);
    const double share = other[0] / (own_rows + other[0]);
    outputs_.resize(width);
    for (std::size_t i = 0; i < width; ++i) {
      const double gap = other[3 * i + 3] - outputs_[i].mean;
      outputs_[i].squared_errors += other[3 * i + 2];
      outputs_[i].mean += gap * share;
      outputs_[i].squared_gaps += other[3 * i + 4] + gap * gap * own_rows * share;
    }
    rows_ += static_cast<std::int64_t>(other[0]);
    absolute_errors_ += other[1];
  }

  /// The mean absolute error over all elements.
  [[nodiscard]] double mae() const { return absolute_errors_ / elements(); }
  /// The square root of `mse()`.
  [[nodiscard]] double rmse() const { return std::sqrt(mse()); }
  /// The mean squared error over all elements.
  [[nodiscard]] double mse() const {
    double sum = 0;
    for (const Output& output : outputs_) sum += output.squared_errors;
    return sum / elements();
  }

  /// The coefficient of determination R², averaged over the outputs. As in scikit-learn, an output with constant
  /// targets scores 1 if they are predicted exactly, and otherwise 0.
  [[nodiscard]] double r2() const {
    detail::check_not_empty("RegressionErrors", rows_);
    double sum = 0;
    for (const Output& output : outputs_) {
      const bool is_constant = output.squared_gaps == 0 && !std::isnan(output.squared_errors);
      sum += is_constant ? (output.squared_errors == 0 ? 1 : 0) : 1 - output.squared_errors / output.squared_gaps;
    }
    return sum / static_cast<double>(outputs_.size());
  }

 private:
  struct Output {
    double squared_errors = 0;
    double mean = 0;
    double squared_gaps = 0;
  };

  [[nodiscard]] double elements() const {
    detail::check_not_empty("RegressionErrors", rows_);
    return static_cast<double>(rows_ * std::ssize(outputs_));
  }

  std::int64_t rows_ = 0;
  double absolute_errors_ = 0;
  std::vector<Output> outputs_;
};

/// The errors of one batch. The arguments are those of `RegressionErrors::update`.
template <class T>
RegressionErrors regression_errors(const Tensor<T>& predictions, const Tensor<T>& targets) {
  RegressionErrors errors;
  errors.update(predictions, targets);
  return errors;
}

// clang-format off
/// The mean absolute error of one batch, of shape [n] or [n, ...].
template <class T> double mae(const Tensor<T>& predictions, const Tensor<T>& targets) { return regression_errors(predictions, targets).mae(); }
/// The root mean squared error of one batch, of shape [n] or [n, ...].
template <class T> double rmse(const Tensor<T>& predictions, const Tensor<T>& targets) { return regression_errors(predictions, targets).rmse(); }
/// The R² of one batch, of shape [n] or [n, ...], averaged over the outputs.
template <class T> double r2(const Tensor<T>& predictions, const Tensor<T>& targets) { return regression_errors(predictions, targets).r2(); }
// clang-format on

}  // namespace gradwell::metrics
