// Helpers that the metrics share: validating a batch and copying its labels to the host, and checking their state.
#pragma once

#include <cstdint>

#include "gradwell/ops/methods.hpp"

namespace gradwell::detail {

/// `scores` has its classes in dimension 1. Gives the targets on the host, in row-major order.
inline Tensor<std::int64_t> targets_for_scores(const char* op, const Shape& scores, const AnyTensor& targets) {
  if (scores.ndim() < 2 || scores[1] < 2 || without_dims(scores, 1U << 1) != targets.shape()) {
    fail({op, ": predictions ", scores, " do not fit targets ", targets.shape(),
          ": expected [n, classes], with 2 classes or more, and [n]"});
  }
  return typed<std::int64_t>(on_host(targets));
}

inline void check_labels(const char* op, const Tensor<std::int64_t>& labels, std::int64_t classes) {
  for (std::int64_t i = 0; i < labels.numel(); ++i) {
    const std::int64_t label = labels.data()[i];
    if (label < 0 || label >= classes)
      fail({op, ": label ", label, " at position ", i, " is out of range for ", classes, " classes"});
  }
}

struct LabelPairs {
  Tensor<std::int64_t> predicted;
  Tensor<std::int64_t> truths;
};

/// `predictions` holds scores, or int64 labels in the targets' shape.
template <class K>
LabelPairs label_pairs_impl(const char* op, const Tensor<K>& predictions, const Tensor<std::int64_t>& targets) {
  if (predictions.dtype() == DType::int64 && predictions.shape() == targets.shape())
    return {typed<std::int64_t>(on_host(predictions)), typed<std::int64_t>(on_host(targets))};
  const Tensor<std::int64_t> truths = targets_for_scores(op, predictions.shape(), targets);
  check_labels(op, truths, predictions.size(1));
  return {typed<std::int64_t>(on_host(argmax(predictions, 1))), truths};
}
GRADWELL_COMPILE_ONCE(label_pairs_impl<AnyType>);

template <class T>
LabelPairs label_pairs(const char* op, const Tensor<T>& predictions, const Tensor<std::int64_t>& targets) {
  return label_pairs_impl<Kernels<T>>(op, predictions, targets);
}

inline void check_state(const char* op, bool fits) {
  if (!fits)
    fail({op, ": merge_state was given the state of a metric of another kind, or with other classes or outputs"});
}

inline void check_not_empty(const char* op, std::int64_t count) {
  if (count == 0) fail({op, ": there are no targets"});
}

}  // namespace gradwell::detail
