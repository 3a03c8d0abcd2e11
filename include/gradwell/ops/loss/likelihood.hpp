// Losses on log-probabilities. On a half type they are computed in float.
#pragma once

#include <cstdint>

#include "gradwell/ops/elementwise/unary.hpp"
#include "gradwell/ops/indexing/gather.hpp"
#include "gradwell/ops/loss/reduction_option.hpp"

namespace gradwell {

/// Options of `nll_loss`.
struct NLLLossOptions {
  AnyTensor weight = {};                  ///< one for each class; the mean is then weighted too
  std::int64_t ignore_index = -100;       ///< a label that adds nothing to the loss, and does not count in the mean
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each label
};

/// Options of `kl_div`.
struct KLDivOptions {
  Reduction reduction = Reduction::mean;  ///< "batchmean" is the divergence as it is defined
  bool log_target = false;                ///< whether the target holds log-probabilities too
};

namespace detail {

template <class K>
AnyTensor nll_loss_impl(const Tensor<K>& given_input, const Tensor<std::int64_t>& target,
                        const NLLLossOptions& options) {
  using Wide = Widened<K>;
  const char* op = "nll_loss";
  const Tensor<Wide> input = widened(given_input);
  const Shape& sizes = sizes_of(input);
  const int class_dim = check_class_weight(op, sizes, options.weight);
  const Shape shape = check_labels(op, sizes, sizes_of(target));
  const Tensor<bool> counts = reshape(target, shape) != options.ignore_index;
  const Tensor<std::int64_t> labels = where(counts, reshape(target, shape), 0);
  const Axis axis = axis_of(sizes, class_dim);
  const Tensor<Wide> picked = gather_lines<Wide>(as_lines(op, input, class_dim),
                                                 reshape(labels, {axis.outer, 1, axis.inner}), {IndexingOp::nll_loss});
  const Tensor<Wide> weight = loss_weight(op, "weight", options.weight, input);
  const Tensor<Wide> shares =
      weight.defined() ? where(counts, select_slices<Wide>(weight, 0, labels, shape, IndexingOp::nll_loss), 0)
                       : cast_like(counts, input);
  const Tensor<Wide> losses = where(counts, -reshape(picked, shape), 0) * shares;
  return narrowed(
      options.reduction == Reduction::mean ? sum(losses) / sum(shares) : reduce_loss(losses, options.reduction),
      given_input);
}
GRADWELL_COMPILE_ONCE(nll_loss_impl<AnyType>);

template <class K>
AnyTensor kl_div_impl(const Tensor<K>& given_input, const AnyTensor& given_target, const KLDivOptions& options) {
  using Wide = Widened<K>;
  const Tensor<Wide> input = widened(given_input);
  const Tensor<Wide> target = typed<Wide>(widened(given_target));
  check_pointwise_loss("kl_div", input, target);
  const Tensor<Wide> losses =
      options.log_target ? exp(target) * (target - input) : target * (log(where(target == 0, 1, target)) - input);
  if (options.reduction != Reduction::batchmean) return narrowed(reduce_loss(losses, options.reduction), given_input);
  return narrowed(sum(losses) / (input.ndim() == 0 ? 1 : input.size(0)), given_input);
}
GRADWELL_COMPILE_ONCE(kl_div_impl<AnyType>);

}  // namespace detail

/// The negative log-probability of each label.
/// @param input  Floating log-probabilities: [classes] or [batch, classes, ...].
/// @param target  int64 labels, in that shape without the classes.
/// @throws Error if the shapes do not fit, or if a label is out of range.
template <class T, class Label>
Tensor<T> nll_loss(const Tensor<T>& input, const Tensor<Label>& target, const NLLLossOptions& options = {}) {
  using namespace detail;
  check_floating("nll_loss", input);
  check_labels_type("nll_loss", target);
  return typed<T>(nll_loss_impl<Kernels<T>>(input, typed<std::int64_t>(target), options));
}

/// The Kullback-Leibler divergence: target * (log(target) - input), which is 0 where the target is.
/// @param input  Log-probabilities.
/// @param target  Probabilities, in the input's shape or one that broadcasts to it.
template <class T, class U>
Tensor<T> kl_div(const Tensor<T>& input, const Tensor<U>& target, const KLDivOptions& options = {}) {
  using namespace detail;
  check_loss_types("kl_div", input, target);
  return typed<T>(kl_div_impl<Kernels<T>>(input, target, options));
}

}  // namespace gradwell
