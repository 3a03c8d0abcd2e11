// The confusion matrix, and the scores that come from it. The definitions are scikit-learn's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "gradwell/base/text.hpp"
#include "gradwell/metrics/labels.hpp"

namespace gradwell::metrics {

/// Options of `precision`, `recall` and `f1`.
struct AverageOptions {
  /// How the classes' scores are combined. "macro": the mean over the classes that occur as a target or a prediction.
  /// "weighted": the mean weighted by each class's number of targets. "micro": computed over all items together.
  /// "binary": the score of class 1, for two classes only.
  std::string average = "macro";
};

/// The scores of one class.
struct ClassScores {
  double precision;      ///< the fraction of predictions of this class that were right
  double recall;         ///< the fraction of this class's targets that were found
  double f1;             ///< the harmonic mean of precision and recall
  std::int64_t support;  ///< how many targets were of this class
};

/// Counts each pair of true and predicted class over batches, and derives scores as scikit-learn defines them.
class ConfusionMatrix {
 public:
  /// An empty matrix.
  /// @throws Error unless `num_classes` is from 2 to 32768.
  GRADWELL_LAZY explicit ConfusionMatrix(std::int64_t num_classes) : classes_(num_classes) {
    if (num_classes < 2 || num_classes > 1 << 15)
      detail::fail({"ConfusionMatrix: num_classes must lie from 2 to 32768, but is ", num_classes});
    counts_.resize(static_cast<std::size_t>(classes_ * classes_));
  }

  /// Adds a batch. `predictions` holds scores, with the classes in dimension 1, or int64 labels in the targets' shape.
  /// @throws Error if the shapes do not fit, or a label is out of range.
  template <class T>
  void update(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets) {
    const char* op = "ConfusionMatrix";
    const auto [predicted, truths] = detail::label_pairs(op, predictions, targets);
    if (predictions.ndim() > targets.ndim() && predictions.size(1) != classes_)
      detail::fail({op, ": the scores ", predictions.shape(), " are not of ", classes_, " classes"});
    detail::check_labels(op, truths, classes_);
    detail::check_labels(op, predicted, classes_);
    for (std::int64_t i = 0; i < truths.numel(); ++i) ++counts_[truths.data()[i] * classes_ + predicted.data()[i]];
    total_ += truths.numel();
  }

  /// Forgets all batches.
  GRADWELL_LAZY void reset() { *this = ConfusionMatrix(classes_); }

  /// The counts in row-major order, for `merge_state`.
  GRADWELL_LAZY
  [[nodiscard]] std::vector<double> state() const { return {counts_.begin(), counts_.end()}; }
  /// Adds the counts from another matrix's `state()`, such as that of another rank.
  /// @throws Error if it has another number of classes.
  void merge_state(std::span<const double> other) {
    detail::check_state("ConfusionMatrix", other.size() == counts_.size());
    for (std::size_t i = 0; i < other.size(); ++i) {
      counts_[i] += static_cast<std::int64_t>(other[i]);
      total_ += static_cast<std::int64_t>(other[i]);
    }
  }

  /// The counts as [classes, classes], with a row for each true class and a column for each predicted one.
  [[nodiscard]] Tensor<std::int64_t> compute() const { return tensor(counts_, {classes_, classes_}); }

  /// The scores of each class, indexed by label. A score whose divisor is 0 counts as 0.
  GRADWELL_LAZY
  [[nodiscard]] std::vector<ClassScores> by_class() const {
    std::vector<ClassScores> scores;
    for (std::int64_t label = 0; label < classes_; ++label) {
      const auto [hits, truths, guesses] = totals(label);
      scores.push_back({share(hits, guesses), share(hits, truths), share(2 * hits, truths + guesses), truths});
    }
    return scores;
  }

  /// The fraction of all predictions that were right.
  /// @throws Error if there were none.
  GRADWELL_LAZY
  [[nodiscard]] double accuracy() const { return recall({"micro"}); }
  /// Precision, averaged over the classes.
  /// @throws Error if the matrix is empty, or `average` is invalid.
  GRADWELL_LAZY
  [[nodiscard]] double precision(const AverageOptions& options = {}) const {
    return average(&ClassScores::precision, options);
  }
  /// Recall, averaged over the classes.
  /// @throws Error if the matrix is empty, or `average` is invalid.
  GRADWELL_LAZY
  [[nodiscard]] double recall(const AverageOptions& options = {}) const {
    return average(&ClassScores::recall, options);
  }
  /// The F1 score, averaged over the classes.
  /// @throws Error if the matrix is empty, or `average` is invalid.
  GRADWELL_LAZY
  [[nodiscard]] double f1(const AverageOptions& options = {}) const { return average(&ClassScores::f1, options); }

  /// The matrix as CSV text, with the class names as row and column headings. Without `names`, the classes are
  /// numbered.
  /// @throws Error if `names` is neither empty nor one per class.
  GRADWELL_LAZY
  [[nodiscard]] std::string to_csv(const std::vector<std::string>& names = {}) const {
    using namespace detail;
    if (!names.empty() && std::ssize(names) != classes_)
      fail({"ConfusionMatrix: there are ", names.size(), " names for ", classes_, " classes"});
    const auto name = [&](std::int64_t label) { return names.empty() ? join({label}) : csv_quoted(names[label]); };
    std::string text = "true \\ predicted";
    for (std::int64_t column = 0; column < classes_; ++column) text += ',' + name(column);
    for (std::int64_t row = 0; row < classes_; ++row) {
      text += "\r\n" + name(row);
      for (std::int64_t column = 0; column < classes_; ++column) text += join({",", counts_[row * classes_ + column]});
    }
    return text + "\r\n";
  }

 private:
  struct Totals {
    std::int64_t hits, truths, guesses;
  };

  static double share(std::int64_t part, std::int64_t whole) {
    return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
  }

  [[nodiscard]] Totals totals(std::int64_t label) const {
    Totals sums{counts_[label * classes_ + label], 0, 0};
    for (std::int64_t other = 0; other < classes_; ++other) {
      sums.truths += counts_[label * classes_ + other];
      sums.guesses += counts_[other * classes_ + label];
    }
    return sums;
  }

  GRADWELL_LAZY
  [[nodiscard]] double average(double ClassScores::*score, const AverageOptions& options) const {
    const std::string& kind = options.average;
    if (kind != "macro" && kind != "weighted" && kind != "micro" && (kind != "binary" || classes_ != 2)) {
      detail::fail({"ConfusionMatrix: average must be macro, weighted, micro, or binary for 2 classes, but is \"", kind,
                    "\" for ", classes_});
    }
    detail::check_not_empty("ConfusionMatrix", total_);
    const std::vector<ClassScores> scores = by_class();
    if (kind == "binary") return scores[1].*score;
    if (kind == "micro") score = &ClassScores::recall;  // all three are then the accuracy
    double sum = 0;
    double weights = 0;
    for (std::int64_t label = 0; label < classes_; ++label) {
      const Totals sums = totals(label);
      const auto weight =
          static_cast<double>(kind == "macro" ? std::min<std::int64_t>(sums.truths + sums.guesses, 1) : sums.truths);
      sum += weight * scores[label].*score;
      weights += weight;
    }
    return sum / weights;
  }

  std::int64_t classes_;
  std::int64_t total_ = 0;
  std::vector<std::int64_t> counts_;
};

/// The confusion matrix of one batch. The arguments are those of `ConfusionMatrix::update`. If `predictions` holds
/// labels, the largest label that occurs sets the number of classes.
template <class T>
ConfusionMatrix confusion_matrix(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets) {
  const auto [predicted, truths] = detail::label_pairs("ConfusionMatrix", predictions, targets);
  std::int64_t last = predictions.ndim() > targets.ndim() ? predictions.size(1) - 1 : 1;
  for (std::int64_t i = 0; i < truths.numel(); ++i) last = std::max({last, truths.data()[i], predicted.data()[i]});
  ConfusionMatrix matrix(std::min<std::int64_t>(last, 1 << 30) + 1);
  matrix.update(predicted, truths);
  return matrix;
}

// clang-format off
/// The precision of one batch: `confusion_matrix(predictions, targets).precision(options)`.
template <class T> double precision(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets, const AverageOptions& options = {}) { return confusion_matrix(predictions, targets).precision(options); }
/// The recall of one batch: `confusion_matrix(predictions, targets).recall(options)`.
template <class T> double recall(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets, const AverageOptions& options = {}) { return confusion_matrix(predictions, targets).recall(options); }
/// The F1 score of one batch: `confusion_matrix(predictions, targets).f1(options)`.
template <class T> double f1(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets, const AverageOptions& options = {}) { return confusion_matrix(predictions, targets).f1(options); }
// clang-format on

}  // namespace gradwell::metrics
