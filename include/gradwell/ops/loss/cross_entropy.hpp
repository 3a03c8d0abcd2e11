// Cross-entropy of logits, against class labels (fused) or class probabilities.
#pragma once

#include <cstdint>

#include "gradwell/ops/loss/reduction_option.hpp"
#include "gradwell/ops/reduction/softmax.hpp"

namespace gradwell {

/// Options of `cross_entropy`.
struct CrossEntropyOptions {
  AnyTensor weight = {};                  ///< one for each class; the mean is then weighted too
  std::int64_t ignore_index = -100;       ///< a label that adds nothing to the loss, and does not count in the mean
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each label
  double label_smoothing = 0;             ///< the share of each target that is spread evenly over all classes
};

namespace detail {

/// Returns the dimension that holds the classes.
inline int check_cross_entropy(const Shape& logits, const CrossEntropyOptions& options) {
  check_reduction(options.reduction);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail({"cross_entropy: label_smoothing must lie from 0 to 1, but is ", options.label_smoothing});
  }
  return check_class_weight("cross_entropy", logits, options.weight);
}

/// The operands are contiguous, and the logits are [n, classes].
template <class K>
Tensor<K> fused_cross_entropy(const AnyTensor& logits, const AnyTensor& labels, const AnyTensor& weight,
                              const CrossEntropyParameters& how) {
  const char* op = "cross_entropy";
  const std::int64_t rows = sizes_of(logits)[0];
  auto loss = allocate_beside<K>(op, logits, how.reduce ? Shape{} : Shape{rows});
  const auto summaries = allocate_beside<K>(op, logits, {rows, 2});
  const auto divisor = allocate_beside<K>(op, logits, {1});
  launch<ops::CrossEntropy, K>(logits.dtype(),
                               {.loss = writes(loss),
                                .summaries = writes(summaries),
                                .divisor = writes(divisor),
                                .logits = reads(logits),
                                .labels = reads(labels),
                                .weights = reads_if_defined(weight)},
                               how);
  if (!needs_grad(logits)) return loss;

  record(op, loss, {logits}, {summaries, divisor, logits, labels, weight}, [how](Backward& pass) {
    const Tensor<K> input = pass.saved<K>(2);
    const auto fused = allocate_beside<K>("cross_entropy", input, sizes_of(input));
    const AnyTensor upstream = is_grad_enabled() ? AnyTensor{} : contiguous_of(pass.grad());
    launch<ops::CrossEntropyBackward, K>(input.dtype(),
                                         {.grad_logits = writes(fused),
                                          .summaries = reads(pass.saved(0)),
                                          .divisor = reads(pass.saved(1)),
                                          .logits = reads(input),
                                          .labels = reads(pass.saved(3)),
                                          .weights = reads_if_defined(pass.saved(4)),
                                          .grad_loss = reads_if_defined(upstream)},
                                         how);
    if (upstream.defined()) return pass.set(0, fused);
    const Tensor<K>& targets = fused;
    pass.set(0, unsqueeze(pass.grad<K>(), -1) * (softmax(input, 1) * sum(targets, 1, true) - targets));
  });
  return loss;
}

template <class K>
Tensor<K> label_cross_entropy(const Tensor<K>& input, const AnyTensor& labels, const CrossEntropyOptions& options) {
  const Shape& sizes = sizes_of(input);
  const int class_dim = check_cross_entropy(sizes, options);
  const Shape expected = check_labels("cross_entropy", sizes, sizes_of(labels));
  AnyTensor weight = loss_weight("cross_entropy", "weight", options.weight, input);
  if (needs_grad(weight)) fail({"cross_entropy: weight has no derivative with class labels: detach() it"});
  if (weight.defined()) weight = contiguous_of(weight);
  const CrossEntropyParameters how{options.ignore_index, options.label_smoothing, options.reduction != Reduction::none,
                                   options.reduction == Reduction::mean};
  if (sizes.ndim() == 2) return fused_cross_entropy<K>(contiguous_of(input), contiguous_of(labels), weight, how);

  Dims classes_last = without_dims(identity_order(sizes.ndim()), 1U << class_dim);
  classes_last.push_back(class_dim);
  const Tensor<K> rows = detail::packed(reshape(permute(input, classes_last), {labels.numel(), sizes[class_dim]}));
  const Tensor<K> loss = fused_cross_entropy<K>(rows, contiguous_of(flattened(labels, 0, -1)), weight, how);
  return how.reduce ? loss : typed<K>(as_new_tensor(reshape(loss, expected)));
}

template <class K>
Tensor<K> probability_cross_entropy(const Tensor<K>& input, const Tensor<K>& target,
                                    const CrossEntropyOptions& options) {
  const Shape& sizes = sizes_of(input);
  const int class_dim = check_cross_entropy(sizes, options);
  if (sizes_of(target) != sizes) {
    fail({"cross_entropy: the target ", sizes_of(target), " holds probabilities, so it must have the input's shape ",
          sizes, ": for class labels use int64"});
  }
  if (options.ignore_index >= 0) fail({"cross_entropy: ignore_index needs class labels, not probabilities"});
  const double smoothing = options.label_smoothing;
  Tensor<K> weighted =
      smoothing > 0 ? target * (1 - smoothing) + smoothing / static_cast<double>(sizes[class_dim]) : target;
  if (options.weight.defined()) {
    const Tensor<K> weight = loss_weight("cross_entropy", "weight", options.weight, input);
    weighted = weighted * reshape(weight, with_ones(sizes, ~(1U << class_dim)));
  }
  return reduce_loss(-sum(log_softmax(input, class_dim) * weighted, class_dim), options.reduction);
}

template <class K>
AnyTensor label_cross_entropy_impl(const Tensor<K>& input, const AnyTensor& labels,
                                   const CrossEntropyOptions& options) {
  return narrowed(label_cross_entropy(widened(input), labels, options), input);
}
GRADWELL_COMPILE_ONCE(label_cross_entropy_impl<AnyType>);

template <class K>
AnyTensor probability_cross_entropy_impl(const Tensor<K>& input, const AnyTensor& target,
                                         const CrossEntropyOptions& options) {
  return narrowed(probability_cross_entropy(widened(input), widened(typed<K>(target)), options), input);
}
GRADWELL_COMPILE_ONCE(probability_cross_entropy_impl<AnyType>);

}  // namespace detail

/// The cross-entropy of `softmax(input)` against the targets.
/// @param input  Floating logits: [classes], [batch, classes] or [batch, classes, ...].
/// @param target  int64 labels, in that shape without the classes; or probabilities, in the input's shape and type.
/// @throws Error if the shapes do not fit, or if a label is out of range. On a GPU, a bad label throws at the
/// next synchronization.
template <class T, class Target>
Tensor<T> cross_entropy(const Tensor<T>& input, const Tensor<Target>& target, const CrossEntropyOptions& options = {}) {
  using namespace detail;
  check_floating("cross_entropy", input);
  if constexpr (may_be_integral<Target>) {
    if (!target.is_floating_point()) {
      check_labels_type("cross_entropy", target);
      return typed<T>(label_cross_entropy_impl<Kernels<T>>(input, target, options));
    }
  }
  if constexpr (may_be_floating<Target>) {
    check_same_type("cross_entropy", input, target);
    return typed<T>(probability_cross_entropy_impl<Kernels<T>>(input, target, options));
  }
  __builtin_unreachable();
}

}  // namespace gradwell
