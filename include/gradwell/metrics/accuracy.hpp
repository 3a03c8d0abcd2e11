// The share of predictions that are right, from 0 to 1.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "gradwell/metrics/labels.hpp"

namespace gradwell {
namespace detail {

/// The counts behind `Accuracy` and `TopKAccuracy`.
class AccuracyCounts {
 public:
  /// The fraction of predictions so far that were right, from 0 to 1.
  /// @throws Error if there were none.
  [[nodiscard]] double compute() const {
    check_not_empty("accuracy", count_);
    return static_cast<double>(hits_) / static_cast<double>(count_);
  }
  /// Forgets all batches.
  void reset() { hits_ = count_ = 0; }

  /// The counts of correct and of all predictions, for `merge_state`.
  [[nodiscard]] std::vector<double> state() const { return {static_cast<double>(hits_), static_cast<double>(count_)}; }
  /// Adds the counts from another metric's `state()`, such as that of another rank.
  /// @throws Error if `other` has the wrong size.
  void merge_state(std::span<const double> other) {
    check_state("accuracy", other.size() == 2);
    hits_ += static_cast<std::int64_t>(other[0]);
    count_ += static_cast<std::int64_t>(other[1]);
  }

 protected:
  void count(bool is_hit) {
    hits_ += is_hit ? 1 : 0;
    ++count_;
  }

 private:
  std::int64_t hits_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace detail

namespace metrics {

/// Classification accuracy, accumulated over batches.
class Accuracy : public detail::AccuracyCounts {
 public:
  /// Adds a batch. `predictions` holds scores, with the classes in dimension 1, or int64 labels in the targets' shape.
  /// @throws Error if the shapes do not fit, or a target is not one of the scores' classes.
  template <class T>
  void update(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets) {
    const auto [predicted, truths] = detail::label_pairs("accuracy", predictions, targets);
    for (std::int64_t i = 0; i < truths.numel(); ++i) count(predicted.data()[i] == truths.data()[i]);
  }
};

/// Top-k accuracy, accumulated over batches. A prediction is right if its target is among the `k` highest scores. Ties
/// go to the lower class index.
class TopKAccuracy : public detail::AccuracyCounts {
 public:
  /// Counts the `k` highest scores.
  /// @throws Error if `k` is below 1.
  explicit TopKAccuracy(std::int64_t k) : k_(k) {
    if (k < 1) detail::fail({"top_k_accuracy: k must be 1 or more, but is ", k});
  }

  /// Adds a batch of `scores` [n, classes, ...] and `targets` [n, ...].
  /// @throws Error if the shapes do not fit, or a target is out of range.
  template <class T>
  void update(const Tensor<T>& scores, const Tensor<std::int64_t>& targets) {
    const char* op = "top_k_accuracy";
    const auto truths = detail::targets_for_scores(op, scores.shape(), targets);
    detail::check_labels(op, truths, scores.size(1));
    const auto best = topk(detach(scores), std::min(k_, scores.size(1)), 1).indices.cpu();
    for (const bool is_hit : any(best == unsqueeze(truths, 1), 1).to_vector()) count(is_hit);
  }

 private:
  std::int64_t k_;
};

/// The fraction of one batch that is predicted correctly. The arguments are those of `Accuracy::update`.
template <class T>
double accuracy(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets) {
  Accuracy metric;
  metric.update(predictions, targets);
  return metric.compute();
}

/// The fraction of `targets` [n, ...] that are among the `k` highest of their `scores` [n, classes, ...].
template <class T>
double top_k_accuracy(const Tensor<T>& scores, const Tensor<std::int64_t>& targets, std::int64_t k) {
  TopKAccuracy metric(k);
  metric.update(scores, targets);
  return metric.compute();
}

}  // namespace metrics
}  // namespace gradwell
