// Losses on distances: between numbers, with a variance, and between embeddings. On a half type they are computed in
// float.
#pragma once

#include <cmath>
#include <numbers>

#include "gradwell/ops/loss/losses.hpp"
#include "gradwell/ops/matmul/distances.hpp"

namespace gradwell {

/// Options of `smooth_l1_loss`.
struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each element
  double beta = 1;                        ///< the gap at which the loss turns linear
};

/// Options of `gaussian_nll_loss`.
struct GaussianNLLLossOptions {
  bool full = false;                      ///< adds the constant log(2 pi) / 2
  double eps = 1e-6;                      ///< the least variance
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each element
};

/// Options of `cosine_embedding_loss`.
struct CosineEmbeddingLossOptions {
  double margin = 0;                      ///< the cosine below which a pair that should differ costs nothing
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each pair
};

/// Options of `triplet_margin_loss`.
struct TripletMarginLossOptions {
  double margin = 1;                      ///< how much nearer the positive should be than the negative
  double p = 2;                           ///< the order of the distances' norm
  double eps = 1e-6;                      ///< is added to each difference
  bool swap = false;                      ///< measures the negative from the positive, where that is nearer
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each triplet
};

/// `huber_loss` divided by `beta`, with the shapes of `mse_loss`. With a `beta` of 0 it is `l1_loss`.
/// @throws Error if `beta` is negative.
template <class T, class U>
Tensor<T> smooth_l1_loss(const Tensor<T>& input, const Tensor<U>& target, const SmoothL1LossOptions& options = {}) {
  using namespace detail;
  check_loss_types("smooth_l1_loss", input, target);
  check_pointwise_loss("smooth_l1_loss", input, target);
  if (!(options.beta >= 0)) fail({"smooth_l1_loss: beta must be 0 or more, but is ", options.beta});
  if (options.beta == 0) return l1_loss(input, target, {options.reduction});
  return narrowed(huber_loss(widened(input), widened(target), {options.reduction, options.beta}) / options.beta, input);
}

/// The negative log likelihood of `target` under normal distributions with the means `input`.
/// @param var  A number, or a tensor of the input's shape in which the last dimension may be missing, or one may be 1.
/// @throws Error if a variance is negative, or if the shapes do not fit.
template <class T, class U, detail::TensorOrScalar Variance>
Tensor<T> gaussian_nll_loss(const Tensor<T>& input, const Tensor<U>& target, const Variance& var,
                            const GaussianNLLLossOptions& options = {}) {
  using namespace detail;
  const char* op = "gaussian_nll_loss";
  check_loss_types(op, input, target);
  check_pointwise_loss(op, input, target);
  if constexpr (!is_tensor<Variance>) {
    return gaussian_nll_loss(input, target, input.new_full(with_ones(input.shape(), ~0U), var), options);
  } else {
    check_same_type(op, input, var);
    const auto spread = widened(var.ndim() + 1 == input.ndim() ? unsqueeze(var, -1) : var);
    if (spread.ndim() != input.ndim() || !broadcasts_to(sizes_of(spread), sizes_of(input)))
      fail({op, ": the variances ", sizes_of(var), " do not fit the input ", sizes_of(input)});
    refuse_any(IndexingOp::negative_variance, spread < 0);
    // As in PyTorch, a variance below the floor still gets its gradient.
    auto floored = clamp_min(detach(spread), options.eps);
    if (needs_grad(spread)) record(op, floored, {spread}, {}, [](Backward& pass) { pass.set(0, pass.grad()); });
    const auto losses = (log(floored) + square(widened(input) - widened(target)) / floored) / 2;
    return narrowed(reduce_loss(options.full ? losses + std::log(2 * std::numbers::pi) / 2 : losses, options.reduction),
                    input);
  }
}

/// For pairs of vectors [batch, features] or [features]: 1 less their cosine where `target` is 1, and their cosine less
/// the margin, but no less than 0, where it is -1.
/// @throws Error if the shapes do not fit, or if a target is neither 1 nor -1.
template <class T, class U, class Label>
Tensor<T> cosine_embedding_loss(const Tensor<T>& left, const Tensor<U>& right, const Tensor<Label>& target,
                                const CosineEmbeddingLossOptions& options = {}) {
  using namespace detail;
  const char* op = "cosine_embedding_loss";
  check_loss_types(op, left, right);
  if (target.ndim() > 1 || left.ndim() != target.ndim() + 1 || right.ndim() != left.ndim())
    fail({op, ": the inputs ", sizes_of(left), " and ", sizes_of(right), " do not fit the target ", sizes_of(target)});
  const Tensor<bool> is_alike = target == 1;
  refuse_any(IndexingOp::bad_sign, !(is_alike | (target == -1)));
  const auto a = widened(left);
  const auto b = widened(right);
  const auto cosine = sum(a * b, -1) / sqrt((sum(a * a, -1) + 1e-12) * (sum(b * b, -1) + 1e-12));
  return narrowed(reduce_loss(where(is_alike, 1 - cosine, clamp_min(cosine - options.margin, 0)), options.reduction),
                  left);
}

/// How far each anchor is from being nearer, by the margin, to its positive than to its negative. The vectors lie along
/// the last dimension.
/// @throws Error if the margin is not above 0, or if the tensors have different numbers of dimensions.
template <class T, class U, class V>
Tensor<T> triplet_margin_loss(const Tensor<T>& anchor, const Tensor<U>& positive, const Tensor<V>& negative,
                              const TripletMarginLossOptions& options = {}) {
  using namespace detail;
  const char* op = "triplet_margin_loss";
  check_floating(op, anchor);
  check_same_type(op, anchor, positive, negative);
  if (!(options.margin > 0)) fail({op, ": the margin must be above 0, but is ", options.margin});
  if (positive.ndim() != anchor.ndim() || negative.ndim() != anchor.ndim())
    fail({op, ": ", sizes_of(anchor), ", ", sizes_of(positive), " and ", sizes_of(negative),
          " must have as many dimensions"});
  const auto distance = [&](const AnyTensor& from, const AnyTensor& to) {
    return norm((widened(typed<T>(from)) - widened(typed<T>(to))).add_(options.eps), Dims{-1}, NormOptions{options.p});
  };
  auto distant = distance(anchor, negative);
  if (options.swap) distant = minimum(distant, distance(positive, negative));
  return narrowed(reduce_loss(clamp_min(options.margin + distance(anchor, positive) - distant, 0), options.reduction),
                  anchor);
}

}  // namespace gradwell
