// Cross-entropy of logits, against class labels (fused) or class probabilities.
#pragma once

#include <cstdint>

#include "gradwell/ops/reduction_option.hpp"
#include "gradwell/ops/softmax.hpp"

namespace gradwell {

struct CrossEntropyOptions {
  AnyTensor weight = {};  ///< one for each class
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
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
template <class T>
Tensor<T> fused_cross_entropy(const AnyTensor& logits, const AnyTensor& labels, const AnyTensor& weight,
                              const CrossEntropyParameters& how) {
  const char* op = "cross_entropy";
  const std::int64_t rows = sizes_of(logits)[0];
  auto loss = allocate_beside<T>(op, logits, how.reduce ? Shape{} : Shape{rows});
  const auto summaries = allocate_beside<T>(op, logits, {rows, 2});
  const auto divisor = allocate_beside<T>(op, logits, {1});
  launch(op, &cpu::cross_entropy_kernel<T>,
         {writes(loss), writes(summaries), writes(divisor), reads(logits), reads(labels), reads_if_defined(weight)},
         how);
  if (!is_recording(logits)) return loss;

  record(op, loss, {logits}, {summaries, divisor, logits, labels, weight}, [how](Backward& pass) {
    const Tensor<T> input = pass.saved<T>(2);
    const auto fused = allocate_beside<T>("cross_entropy", input, sizes_of(input));
    const AnyTensor upstream = is_grad_enabled() ? AnyTensor{} : contiguous_of(pass.grad());
    launch("cross_entropy_backward", &cpu::cross_entropy_backward_kernel<T>,
           {writes(fused), reads(pass.saved(0)), reads(pass.saved(1)), reads(input), reads(pass.saved(3)),
            reads_if_defined(pass.saved(4)), reads_if_defined(upstream)},
           how);
    if (upstream.defined()) return pass.set(0, fused);
    const Tensor<T>& targets = fused;
    pass.set(0, unsqueeze(pass.grad<T>(), -1) * (softmax(input, 1) * sum(targets, 1, true) - targets));
  });
  return loss;
}

template <class T>
Tensor<T> label_cross_entropy(const Tensor<T>& input, const AnyTensor& labels, const CrossEntropyOptions& options) {
  const Shape& sizes = sizes_of(input);
  const int class_dim = check_cross_entropy(sizes, options);
  const Shape expected = check_labels("cross_entropy", sizes, sizes_of(labels));
  AnyTensor weight = loss_weight<T>("cross_entropy", "weight", options.weight);
  if (is_recording(weight)) fail({"cross_entropy: weight has no derivative with class labels: detach() it"});
  if (weight.defined()) weight = contiguous_of(weight);
  const CrossEntropyParameters how{options.ignore_index, options.label_smoothing, options.reduction != Reduction::none,
                                   options.reduction == Reduction::mean};
  if (sizes.ndim() == 2) return fused_cross_entropy<T>(contiguous_of(input), contiguous_of(labels), weight, how);

  Dims classes_last = without_dims(identity_order(sizes.ndim()), 1U << class_dim);
  classes_last.push_back(class_dim);
  const Tensor<T> rows = detail::packed(reshape(permute(input, classes_last), {labels.numel(), sizes[class_dim]}));
  const Tensor<T> loss = fused_cross_entropy<T>(rows, contiguous_of(flattened(labels, 0, -1)), weight, how);
  return how.reduce ? loss : typed<T>(as_new_tensor(reshape(loss, expected)));
}

template <class T>
Tensor<T> probability_cross_entropy(const Tensor<T>& input, const Tensor<T>& target,
                                    const CrossEntropyOptions& options) {
  const Shape& sizes = sizes_of(input);
  const int class_dim = check_cross_entropy(sizes, options);
  if (sizes_of(target) != sizes) {
    fail({"cross_entropy: the target ", sizes_of(target), " holds probabilities, so it must have the input's shape ",
          sizes, ": for class labels use int64"});
  }
  if (options.ignore_index >= 0) fail({"cross_entropy: ignore_index needs class labels, not probabilities"});
  const double smoothing = options.label_smoothing;
  Tensor<T> weighted =
      smoothing > 0 ? target * (1 - smoothing) + smoothing / static_cast<double>(sizes[class_dim]) : target;
  if (options.weight.defined()) {
    const Tensor<T> weight = loss_weight<T>("cross_entropy", "weight", options.weight);
    weighted = weighted * reshape(weight, with_ones(sizes, ~(1U << class_dim)));
  }
  return reduce_loss(-sum(log_softmax(input, class_dim) * weighted, class_dim), options.reduction);
}

}  // namespace detail

/// `input` holds logits: [classes], [batch, classes] or [batch, classes, ...]. `target` holds int64 labels, in that
/// shape without the classes, or probabilities, in the input's shape and type.
template <class T, class Target>
Tensor<T> cross_entropy(const Tensor<T>& input, const Tensor<Target>& target, const CrossEntropyOptions& options = {}) {
  detail::require_floating<T>();
  if constexpr (std::same_as<Target, std::int64_t>) {
    return cast<T>(detail::label_cross_entropy(detail::widened(input), target, options));
  } else {
    static_assert(std::same_as<Target, T>, "gradwell: class labels must be int64; convert with cast<std::int64_t>()");
    return cast<T>(detail::probability_cross_entropy(detail::widened(input), detail::widened(target), options));
  }
}

}  // namespace gradwell
