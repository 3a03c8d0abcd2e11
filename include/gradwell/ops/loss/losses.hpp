// Losses that compare a floating input and a target element by element. On a half type they are computed in float.
#pragma once

#include <limits>

#include "gradwell/ops/elementwise/activations.hpp"
#include "gradwell/ops/elementwise/clamp.hpp"
#include "gradwell/ops/loss/reduction_option.hpp"

namespace gradwell {

/// Options of `mse_loss`.
struct MSELossOptions {
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each element
};

/// Options of `l1_loss`.
using L1LossOptions = MSELossOptions;

/// Options of `huber_loss`.
struct HuberLossOptions {
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each element
  double delta = 1;                       ///< the gap at which the loss turns linear
};

/// Options of `binary_cross_entropy`.
struct BCELossOptions {
  AnyTensor weight = {};                  ///< scales each element's loss; broadcast to the input
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each element
};

/// Options of `binary_cross_entropy_with_logits`.
struct BCEWithLogitsLossOptions {
  AnyTensor weight = {};                  ///< scales each element's loss; broadcast to the input
  Reduction reduction = Reduction::mean;  ///< "mean", "sum", or "none" for a loss for each element
  AnyTensor pos_weight = {};              ///< scales the loss of positive targets; broadcast to the input
};

namespace detail {

template <class K>
Tensor<K> element_weight(const char* op, const char* option, const AnyTensor& weight, const Tensor<K>& input) {
  if (weight.defined() && !broadcasts_to(sizes_of(weight), sizes_of(input)))
    fail({op, ": ", option, " ", sizes_of(weight), " does not broadcast to the input ", sizes_of(input)});
  return loss_weight(op, option, weight, input);
}

template <class K>
AnyTensor checked_probabilities(const Tensor<K>& values) {
  const NoGrad no_grad;
  AnyTensor copy = allocate_beside<K>("binary_cross_entropy", values, values.shape());
  launch<ops::CheckProbabilities, K>(values.dtype(), {.output = writes(copy), .input = reads(contiguous_of(values))});
  return copy;
}

template <class K>
AnyTensor mse_loss_impl(const Tensor<K>& given_input, const AnyTensor& given_target, const MSELossOptions& options) {
  using Wide = Widened<K>;
  const Tensor<Wide> input = widened(given_input);
  const Tensor<Wide> target = typed<Wide>(widened(given_target));
  check_pointwise_loss("mse_loss", input, target);
  const auto losses = typed<Wide>(formula<formulas::squared_difference, Wide>(input, target));
  if (needs_grad(input, target)) {
    record("mse_loss", losses, {input, target}, {input, target}, [](Backward& pass) {
      const Tensor<Wide> slope = (pass.saved<Wide>(0) - pass.saved<Wide>(1)) * 2 * pass.grad<Wide>();
      if (pass.needs(1)) pass.set(1, -slope);
      pass.set(0, slope);
    });
  }
  return narrowed(reduce_loss(losses, options.reduction), given_input);
}
GRADWELL_COMPILE_ONCE(mse_loss_impl<AnyType>);

template <class K>
AnyTensor l1_loss_impl(const Tensor<K>& given_input, const AnyTensor& given_target, const L1LossOptions& options) {
  using Wide = Widened<K>;
  const Tensor<Wide> input = widened(given_input);
  const Tensor<Wide> target = typed<Wide>(widened(given_target));
  check_pointwise_loss("l1_loss", input, target);
  return narrowed(reduce_loss(abs(input - target), options.reduction), given_input);
}
GRADWELL_COMPILE_ONCE(l1_loss_impl<AnyType>);

template <class K>
AnyTensor huber_loss_impl(const Tensor<K>& given_input, const AnyTensor& given_target,
                          const HuberLossOptions& options) {
  using Wide = Widened<K>;
  const Tensor<Wide> input = widened(given_input);
  const Tensor<Wide> target = typed<Wide>(widened(given_target));
  check_pointwise_loss("huber_loss", input, target);
  const double delta = Number(options.delta).rounded_to(input.dtype()).real();
  if (!(delta > 0)) fail({"huber_loss: delta must be above 0, but is ", options.delta});
  const Tensor<Wide> gap = input - target;
  const auto losses = typed<Wide>(formula<formulas::huber, Wide>(gap, delta));
  if (needs_grad(gap)) {
    record("huber_loss", losses, {gap}, {gap},
           [delta](Backward& pass) { pass.set(0, pass.grad<Wide>() * clamp(pass.saved<Wide>(0), -delta, delta)); });
  }
  return narrowed(reduce_loss(losses, options.reduction), given_input);
}
GRADWELL_COMPILE_ONCE(huber_loss_impl<AnyType>);

template <class K>
AnyTensor binary_cross_entropy_impl(const Tensor<K>& given_input, const AnyTensor& given_target,
                                    const BCELossOptions& options) {
  using Wide = Widened<K>;
  const Tensor<Wide> input = widened(given_input);
  const Tensor<Wide> target = typed<Wide>(widened(given_target));
  const char* op = "binary_cross_entropy";
  check_same_shape(op, input, target);
  const Tensor<Wide> weight = element_weight(op, "weight", options.weight, input);
  const auto losses = typed<Wide>(
      formula<formulas::binary_cross_entropy, Wide>(checked_probabilities(input), checked_probabilities(target)));
  if (needs_grad(input, target)) {
    record(op, losses, {input, target}, {input, target}, [](Backward& pass) {
      const Tensor<Wide> p = pass.saved<Wide>(0);
      if (pass.needs(0)) {
        constexpr float floor = 1e-12F;  // PyTorch's, which keeps the gradient finite at 0 and 1
        const Tensor<Wide> variance = p * (1 - p);
        pass.set(0, pass.grad<Wide>() * (p - pass.saved<Wide>(1)) / where(variance < floor, floor, variance));
      }
      if (pass.needs(1)) pass.set(1, pass.grad<Wide>() * (log(1 - p) - log(p)));
    });
  }
  return narrowed(reduce_loss(weight.defined() ? losses * weight : losses, options.reduction), given_input);
}
GRADWELL_COMPILE_ONCE(binary_cross_entropy_impl<AnyType>);

template <class K>
AnyTensor binary_cross_entropy_with_logits_impl(const Tensor<K>& given_input, const AnyTensor& given_target,
                                                const BCEWithLogitsLossOptions& options) {
  using Wide = Widened<K>;
  const Tensor<Wide> input = widened(given_input);
  const Tensor<Wide> target = typed<Wide>(widened(given_target));
  const char* op = "binary_cross_entropy_with_logits";
  check_same_shape(op, input, target);
  const Tensor<Wide> weight = element_weight(op, "weight", options.weight, input);
  const Tensor<Wide> pos_weight = element_weight(op, "pos_weight", options.pos_weight, input);
  // Both terms are positive, so a confident prediction keeps its small loss and gradient: nothing cancels.
  const Tensor<Wide> positive = pos_weight.defined() ? target * pos_weight : target;
  const SoftplusOptions exact{.threshold = std::numeric_limits<double>::infinity()};
  const Tensor<Wide> losses = positive * softplus(-input, exact) + (1 - target) * softplus(input, exact);
  return narrowed(reduce_loss(weight.defined() ? losses * weight : losses, options.reduction), given_input);
}
GRADWELL_COMPILE_ONCE(binary_cross_entropy_with_logits_impl<AnyType>);

}  // namespace detail

/// The squared error.
/// @param target  Has the input's shape, or broadcasts to it.
/// @return A 0-d tensor, or with the reduction "none" the input's shape.
/// @throws Error if the target would enlarge the input, as [n] would [n, 1].
template <class T, class U>
Tensor<T> mse_loss(const Tensor<T>& input, const Tensor<U>& target, const MSELossOptions& options = {}) {
  using namespace detail;
  check_loss_types("mse_loss", input, target);
  return typed<T>(mse_loss_impl<Kernels<T>>(input, target, options));
}

/// The absolute error, with the shapes of `mse_loss`.
template <class T, class U>
Tensor<T> l1_loss(const Tensor<T>& input, const Tensor<U>& target, const L1LossOptions& options = {}) {
  using namespace detail;
  check_loss_types("l1_loss", input, target);
  return typed<T>(l1_loss_impl<Kernels<T>>(input, target, options));
}

/// Half the squared error up to `delta`, and linear beyond it, with the shapes of `mse_loss`.
/// @throws Error if `delta` is not above 0.
template <class T, class U>
Tensor<T> huber_loss(const Tensor<T>& input, const Tensor<U>& target, const HuberLossOptions& options = {}) {
  using namespace detail;
  check_loss_types("huber_loss", input, target);
  return typed<T>(huber_loss_impl<Kernels<T>>(input, target, options));
}

/// The cross-entropy of probabilities against targets of the same shape. Logarithms are clamped at -100 to stay
/// finite.
/// @throws Error if the shapes differ, or if a value is not from 0 to 1.
template <class T, class U>
Tensor<T> binary_cross_entropy(const Tensor<T>& input, const Tensor<U>& target, const BCELossOptions& options = {}) {
  using namespace detail;
  check_loss_types("binary_cross_entropy", input, target);
  return typed<T>(binary_cross_entropy_impl<Kernels<T>>(input, target, options));
}

/// `binary_cross_entropy` of `sigmoid(input)`, accurate even for large logits.
/// @throws Error if the shapes differ.
template <class T, class U>
Tensor<T> binary_cross_entropy_with_logits(const Tensor<T>& input, const Tensor<U>& target,
                                           const BCEWithLogitsLossOptions& options = {}) {
  using namespace detail;
  check_loss_types("binary_cross_entropy_with_logits", input, target);
  return typed<T>(binary_cross_entropy_with_logits_impl<Kernels<T>>(input, target, options));
}

}  // namespace gradwell
