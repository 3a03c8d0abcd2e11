#pragma once

#include <cstdint>

#include "gradwell/ops/methods.hpp"

namespace gradwell::metrics {

/// The share of predictions that equal their targets, from 0 to 1. `predictions` holds scores, with the classes in
/// dimension 1, or int64 labels in the targets' shape.
template <class T>
double accuracy(const Tensor<T>& predictions, const Tensor<std::int64_t>& targets) {
  const Shape shape = predictions.shape();
  Tensor<std::int64_t> labels;
  if constexpr (std::same_as<T, std::int64_t>) {
    if (shape == targets.shape()) labels = predictions;
  }
  if (!labels.defined()) {
    if (shape.ndim() < 2 || detail::without_dims(shape, 1U << 1) != targets.shape()) {
      detail::fail({"accuracy: predictions ", shape, " do not fit targets ", targets.shape(),
                    ": expected [n, classes] and [n]"});
    }
    labels = argmax(predictions, 1);
  }
  if (targets.numel() == 0) detail::fail({"accuracy: there are no targets"});
  return static_cast<double>(sum(labels == targets).item()) / static_cast<double>(targets.numel());
}

}  // namespace gradwell::metrics
