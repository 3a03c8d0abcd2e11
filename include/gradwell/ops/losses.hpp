// Losses that compare an input and a target element by element.
#pragma once

#include "gradwell/ops/reduction_option.hpp"
#include "gradwell/ops/unary.hpp"

namespace gradwell {

struct MSELossOptions {
  Reduction reduction = Reduction::mean;
};

struct BCELossOptions {
  AnyTensor weight = {};  ///< broadcast to the input
  Reduction reduction = Reduction::mean;
};

struct BCEWithLogitsLossOptions {
  AnyTensor weight = {};
  Reduction reduction = Reduction::mean;
  AnyTensor pos_weight = {};  ///< scales the loss of positive targets; broadcast to the input
};

namespace detail {

inline void check_same_shape(const char* op, const AnyTensor& input, const AnyTensor& target) {
  if (sizes_of(input) == sizes_of(target)) return;
  fail({op, ": the input ", sizes_of(input), " and the target ", sizes_of(target), " must have the same shape"});
}

template <class T>
Tensor<T> element_weight(const char* op, const char* option, const AnyTensor& weight, const AnyTensor& input) {
  if (weight.defined() && !broadcasts_to(sizes_of(weight), sizes_of(input))) {
    fail({op, ": ", option, " ", sizes_of(weight), " does not broadcast to the input ", sizes_of(input)});
  }
  return loss_weight<T>(op, option, weight);
}

template <class T>
Tensor<T> checked_probabilities(const Tensor<T>& values) {
  const NoGrad no_grad;
  auto copy = allocate_beside<T>("binary_cross_entropy", values, values.shape());
  launch("check_probabilities", &cpu::check_probabilities_kernel<T>, {writes(copy), reads(contiguous_of(values))});
  return copy;
}

/// log(1 + exp(x))
template <class T>
Tensor<T> soft_plus(const Tensor<T>& input) {
  return unary_op<formulas::softplus>(input, Saves::input,
                                      [](const auto& grad, const auto& x) { return grad * sigmoid(x); });
}

}  // namespace detail

/// The target may broadcast to the input, but not the other way: [n, 1] against [n] is an error, not n × n losses.
template <class T, class U>
Tensor<T> mse_loss(const Tensor<T>& input, const Tensor<U>& target, const MSELossOptions& options = {}) {
  using namespace detail;
  require_same_type<T, U>();
  require_floating<T>();
  if (!broadcasts_to(sizes_of(target), sizes_of(input))) check_same_shape("mse_loss", input, target);
  check_same_device("mse_loss", view_of(input), view_of(target));
  const Tensor<T> losses = formula<formulas::squared_difference, T>(input, target);
  if (is_recording(input, target)) {
    record("mse_loss", losses, {input, target}, {input, target}, [](Backward& pass) {
      const Tensor<T> slope = (pass.saved<T>(0) - pass.saved<T>(1)) * 2 * pass.grad<T>();
      if (pass.needs(1)) pass.set(1, -slope);
      pass.set(0, slope);
    });
  }
  return reduce_loss(losses, options.reduction);
}

/// On probabilities. Each logarithm stops at -100, so the loss stays finite.
template <class T, class U>
Tensor<T> binary_cross_entropy(const Tensor<T>& input, const Tensor<U>& target, const BCELossOptions& options = {}) {
  using namespace detail;
  require_same_type<T, U>();
  require_floating<T>();
  const char* op = "binary_cross_entropy";
  check_same_shape(op, input, target);
  const Tensor<T> weight = element_weight<T>(op, "weight", options.weight, input);
  const Tensor<T> losses =
      formula<formulas::binary_cross_entropy, T>(checked_probabilities(input), checked_probabilities(target));
  if (is_recording(input, target)) {
    record(op, losses, {input, target}, {input, target}, [](Backward& pass) {
      const Tensor<T> p = pass.saved<T>(0);
      if (pass.needs(0)) {
        constexpr float floor = 1e-12F;  // PyTorch's, which keeps the gradient finite at 0 and 1
        const Tensor<T> variance = p * (1 - p);
        pass.set(0, pass.grad<T>() * (p - pass.saved<T>(1)) / where(variance < floor, floor, variance));
      }
      if (pass.needs(1)) pass.set(1, pass.grad<T>() * (log(1 - p) - log(p)));
    });
  }
  return reduce_loss(weight.defined() ? losses * weight : losses, options.reduction);
}

template <class T, class U>
Tensor<T> binary_cross_entropy_with_logits(const Tensor<T>& input, const Tensor<U>& target,
                                           const BCEWithLogitsLossOptions& options = {}) {
  using namespace detail;
  require_same_type<T, U>();
  require_floating<T>();
  const char* op = "binary_cross_entropy_with_logits";
  check_same_shape(op, input, target);
  const Tensor<T> weight = element_weight<T>(op, "weight", options.weight, input);
  const Tensor<T> pos_weight = element_weight<T>(op, "pos_weight", options.pos_weight, input);
  // Both terms are positive, so a confident prediction keeps its small loss and gradient: nothing cancels.
  const Tensor<T> positive = pos_weight.defined() ? target * pos_weight : target;
  const Tensor<T> losses = positive * soft_plus(-input) + (1 - target) * soft_plus(input);
  return reduce_loss(weight.defined() ? losses * weight : losses, options.reduction);
}

}  // namespace gradwell
