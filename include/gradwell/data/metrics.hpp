#pragma once

#include <cstdint>

#include "gradwell/ops/methods.hpp"

namespace gradwell::metrics {

/// The share of predictions that equal their targets, from 0 to 1. `predictions` holds scores, with the classes in
/// dimension 1, or int64 labels in the targets' shape.
template <class T>
double accuracy(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets) {
  const Shape shape = predictions.shape();
  const bool given_labels = std::same_as<T, std::int64_t> && shape == targets.shape();
  if (!given_labels && (shape.ndim() < 2 || shape[1] < 2 || detail::without_dims(shape, 1U << 1) != targets.shape())) {
    detail::fail({"accuracy: predictions ", shape, " do not fit targets ", targets.shape(),
                  ": expected [n, classes], with 2 classes or more, and [n]"});
  }
  if (targets.numel() == 0) detail::fail({"accuracy: there are no targets"});

  const auto labels = detail::typed<std::int64_t>(
      detail::on_host(given_labels ? AnyTensor(predictions) : AnyTensor(argmax(predictions, 1))));
  const auto truths = detail::typed<std::int64_t>(detail::on_host(targets));
  std::int64_t correct = 0;
  for (std::int64_t i = 0; i < truths.numel(); ++i) {
    const std::int64_t truth = truths.data()[i];
    if (!given_labels && (truth < 0 || truth >= shape[1])) {
      detail::fail({"accuracy: label ", truth, " at position ", i, " is out of range for ", shape[1], " classes"});
    }
    correct += labels.data()[i] == truth ? 1 : 0;
  }
  return static_cast<double>(correct) / static_cast<double>(truths.numel());
}

}  // namespace gradwell::metrics
