// The area under the ROC curve: the chance that a positive item scores above a negative one, with ties as half.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "gradwell/metrics/labels.hpp"

namespace gradwell::metrics {

/// The area under the ROC curve, accumulated over batches. It is exact, so it stores every score.
class RocAuc {
 public:
  /// Adds a batch. For two classes, `scores` has the targets' shape, and is higher for class 1. Otherwise it holds
  /// probabilities [n, classes]: each class is then ranked against the rest, and the areas are averaged.
  /// @throws Error if the shapes do not fit each other or earlier batches, a label is out of range, a score is NaN, or
  /// a row of probabilities does not sum to 1.
  template <class T>
  void update(const Tensor<T>& scores, const Tensor<std::int64_t>& targets) {
    using namespace detail;
    const char* op = "roc_auc";
    const bool is_binary = scores.shape() == targets.shape() ||
                           (scores.ndim() == 2 && scores.size(1) == 1 && targets.shape() == Shape{scores.size(0)});
    const auto truths =
        is_binary ? typed<std::int64_t>(on_host(targets)) : targets_for_scores(op, scores.shape(), targets);
    const std::int64_t columns = is_binary ? 1 : scores.size(1);
    if (columns != columns_ && !truths_.empty())
      fail({op, ": the scores ", scores.shape(), " have other classes than the earlier ones"});
    check_labels(op, truths, std::max<std::int64_t>(columns, 2));
    const std::vector<double> values =
        cast<double>(is_binary ? detach(scores) : transpose(unsqueeze(detach(scores), -1), 1, -1)).to_vector();
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::isnan(values[i])) fail({op, ": item ", i / columns, " has a score that is NaN"});
    }
    // Reject logits: within a class they order the items differently from their softmax, and give another area.
    constexpr double tolerance = 0.02;  // wide enough for probabilities from a half type
    for (auto row = values.begin(); !is_binary && row != values.end(); row += columns) {
      if (const double total = std::accumulate(row, row + columns, 0.0); !(std::abs(total - 1) <= tolerance))
        fail({op, ": the scores of item ", (row - values.begin()) / columns, " add up to ", total,
              ", so they are not probabilities: pass softmax(logits, 1)"});
    }
    columns_ = columns;
    scores_.insert(scores_.end(), values.begin(), values.end());
    truths_.insert(truths_.end(), truths.data(), truths.data() + truths.numel());
  }

  /// The area for all batches so far, from 0 to 1.
  /// @throws Error unless every class has occurred as a target.
  GRADWELL_LAZY
  [[nodiscard]] double compute() const {
    detail::check_not_empty("roc_auc", std::ssize(truths_));
    double sum = 0;
    std::vector<std::pair<double, bool>> items(truths_.size());
    for (std::int64_t column = 0; column < columns_; ++column) {
      const std::int64_t label = columns_ == 1 ? 1 : column;
      for (std::size_t i = 0; i < items.size(); ++i) items[i] = {scores_[i * columns_ + column], truths_[i] == label};
      std::sort(items.begin(), items.end());
      double wins = 0;
      double negatives = 0;
      for (std::size_t i = 0; i < items.size();) {
        std::array<double, 2> tied{};
        for (const double score = items[i].first; i < items.size() && items[i].first == score; ++i)
          ++tied[items[i].second ? 1 : 0];
        wins += tied[1] * (negatives + tied[0] / 2);
        negatives += tied[0];
      }
      const double pairs = negatives * (static_cast<double>(items.size()) - negatives);
      if (pairs == 0)
        detail::fail(
            {"roc_auc: it is undefined, since ", negatives == 0 ? "every" : "no", " target is of class ", label});
      sum += wins / pairs;
    }
    return sum / static_cast<double>(columns_);
  }

  /// Forgets all batches.
  GRADWELL_LAZY void reset() { *this = {}; }

  /// The number of score columns, then all targets, then all scores, for `merge_state`.
  GRADWELL_LAZY
  [[nodiscard]] std::vector<double> state() const {
    std::vector<double> state{static_cast<double>(columns_)};
    state.insert(state.end(), truths_.begin(), truths_.end());
    state.insert(state.end(), scores_.begin(), scores_.end());
    return state;
  }

  /// Adds the items from another metric's `state()`, such as that of another rank.
  /// @throws Error if it is of another kind, or has another number of classes.
  GRADWELL_LAZY void merge_state(std::span<const double> other) {
    if (other.size() == 1) return;
    const std::int64_t columns = other.empty() ? 0 : static_cast<std::int64_t>(other[0]);
    const std::int64_t numbers = std::ssize(other) - 1;
    detail::check_state("roc_auc",
                        columns > 0 && numbers % (columns + 1) == 0 && (truths_.empty() || columns == columns_));
    const auto first_score = other.begin() + 1 + numbers / (columns + 1);
    columns_ = columns;
    truths_.insert(truths_.end(), other.begin() + 1, first_score);
    scores_.insert(scores_.end(), first_score, other.end());
  }

 private:
  std::int64_t columns_ = 0;
  std::vector<double> scores_;
  std::vector<std::int64_t> truths_;
};

/// The area under the ROC curve for one batch. The arguments and errors are those of `RocAuc::update` and
/// `RocAuc::compute`.
template <class T>
double roc_auc(const Tensor<T>& scores, const Tensor<std::int64_t>& targets) {
  RocAuc metric;
  metric.update(scores, targets);
  return metric.compute<double>();
}

}  // namespace gradwell::metrics
