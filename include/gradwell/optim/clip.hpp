// Gradient clipping.
#pragma once

#include <cmath>
#include <cstdint>

#include "gradwell/optim/parameter_group.hpp"

namespace gradwell {
namespace optim {

/// Options of `clip_grad_norm_`.
struct ClipOptions {
  double norm_type = 2;             ///< the order of the norm, which may be infinite
  bool error_if_nonfinite = false;  ///< throws if the norm is NaN or infinite; the check waits for the device
};

}  // namespace optim

namespace detail {

/// Calls `action` on each distinct gradient, as a tensor of float or double.
template <class Action>
void for_each_gradient(const TensorList& parameters, const Action& action) {
  List<AnyTensor> gradients;
  PointerIndex seen;
  for (const AnyTensor& parameter : parameters) {
    const AnyTensor gradient = parameter.grad();
    if (!gradient.defined() || gradient.numel() == 0 || !seen.add(&core_of(gradient))) continue;
    if (gradient.is_complex()) fail({"a ", gradient.dtype(), " gradient cannot be clipped or unscaled", keep_as_pairs});
    gradients.push_back(gradient);
  }
  for (const AnyTensor& gradient : gradients) {
    if (gradient.dtype() == DType::float32) {
      action(typed<float>(gradient));
    } else if (gradient.dtype() == DType::float64) {
      action(typed<double>(gradient));
    } else {
      const auto convert = ops_of(gradient).convert;
      const AnyTensor wide = convert(gradient);
      const std::uint64_t version = view_of(wide).storage->version();
      action(typed<float>(wide));
      if (view_of(wide).storage->version() != version) copy_into(gradient, convert(wide));
    }
  }
}

}  // namespace detail

namespace optim {

/// Scales the gradients in place so that their joint norm is at most `max_norm`. Parameters without a gradient are
/// skipped.
/// @return The norm before clipping, as a scalar tensor.
/// @throws Error if `max_norm` is negative or `norm_type` is NaN.
template <class T = float>
Tensor<T> clip_grad_norm_(const TensorList& parameters, double max_norm, const ClipOptions& options = {}) {
  const char* op = "clip_grad_norm_";
  const double order = options.norm_type;
  detail::check_not_negative(op, "max_norm", max_norm);
  if (std::isnan(order)) detail::fail({op, ": norm_type must be a number, but is ", order});
  const NoGrad no_grad;

  using Wide = double;
  Tensor<Wide> total;
  detail::for_each_gradient(parameters, [&](const auto& gradient) {
    const auto own = std::isinf(order) ? (order > 0 ? amax(abs(gradient)) : amin(abs(gradient)))
                                       : sum(pow(order == 2 ? gradient : abs(gradient), order == 0 ? 1 : order));
    // As in PyTorch, it is the norm of the gradients' norms, so order 0 counts the gradients that are not all zero.
    const Tensor<Wide> part = cast<Wide>(order == 0 ? where(own > 0, 1, own) : own);
    if (!total.defined()) return void(total = part);
    const Tensor<Wide> next = part.to(total.device());
    total = !std::isinf(order) ? total + next : order > 0 ? maximum(total, next) : minimum(total, next);
  });
  if (!total.defined()) return zeros<T>({});
  if (!std::isinf(order) && order != 0) total = pow(total, 1 / order);
  if (options.error_if_nonfinite && !std::isfinite(total.item()))
    detail::fail({op, ": the gradients' norm is ", total.item()});

  const Tensor<Wide> ratio = max_norm / (total + 1e-6);
  const Tensor<Wide> scale = where(ratio > 1, 1, ratio);
  detail::for_each_gradient(
      parameters, [&]<class G>(const Tensor<G>& gradient) { gradient *= cast<G>(scale).to(gradient.device()); });
  return cast<T>(total);
}

/// Clamps each element of the gradients to ±`clip_value`, in place.
/// @throws Error if `clip_value` is negative.
template <detail::Scalar Number>
void clip_grad_value_(const TensorList& parameters, Number clip_value) {
  const auto limit = static_cast<double>(clip_value);
  detail::check_not_negative("clip_grad_value_", "clip_value", limit);
  const NoGrad no_grad;
  detail::for_each_gradient(parameters, [&](const auto& gradient) {
    gradient.copy_(where(gradient > limit, limit, where(gradient < -limit, -limit, gradient)));
  });
}

}  // namespace optim

// PyTorch has these functions in `nn.utils`.
namespace nn::utils {
using optim::clip_grad_norm_;   // NOLINT(misc-unused-using-decls)
using optim::clip_grad_value_;  // NOLINT(misc-unused-using-decls)
}  // namespace nn::utils

}  // namespace gradwell
