// Weight initializers. Each fills the tensor in place, without autograd recording it, and returns it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "gradwell/ops/methods.hpp"

namespace gradwell::nn::init {

/// Options of `uniform_`.
struct UniformOptions {
  double a = 0;  ///< the lower bound
  double b = 1;  ///< the upper bound
};

/// Options of `normal_`.
struct NormalOptions {
  double mean = 0;  ///< the distribution's mean
  double std = 1;   ///< its standard deviation
};

/// Options of `trunc_normal_`.
struct TruncNormalOptions {
  double mean = 0;  ///< of the normal distribution, before it is cut
  double std = 1;   ///< its standard deviation, before it is cut
  double a = -2;    ///< the lower bound: a value, not a number of standard deviations
  double b = 2;     ///< the upper bound
};

/// Options of `orthogonal_`.
struct OrthogonalOptions {
  double gain = 1;  ///< multiplies the matrix; see `calculate_gain`
};

/// Options of `xavier_uniform_` and `xavier_normal_`.
struct XavierOptions {
  double gain = 1;  ///< multiplies the standard deviation; see `calculate_gain`
};

/// Options of `kaiming_uniform_` and `kaiming_normal_`.
struct KaimingOptions {
  double a = 0;                      ///< the negative slope, for "leaky_relu"
  std::string_view mode = "fan_in";  ///< "fan_in" keeps the variance of activations, and "fan_out" that of gradients
  std::string_view nonlinearity = "leaky_relu";  ///< the activation after the layer, as named for `calculate_gain`
};

/// The recommended factor on a weight's standard deviation for the activation that follows the layer.
/// @param nonlinearity  "linear", "conv...", "sigmoid", "tanh", "relu", "leaky_relu" or "selu".
/// @param param  The negative slope, for "leaky_relu".
/// @throws Error for any other name.
inline double calculate_gain(std::string_view nonlinearity, double param = 0.01) {
  if (nonlinearity == "linear" || nonlinearity == "sigmoid" || nonlinearity.starts_with("conv")) return 1;
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + param * param));
  if (nonlinearity == "selu") return 0.75;
  detail::fail(
      {"calculate_gain: \"", nonlinearity, "\" is not one of linear, conv2d, sigmoid, tanh, relu, leaky_relu, selu"});
}

}  // namespace gradwell::nn::init

namespace gradwell::detail {

/// How many elements a weight has for each index of `dim`: its fan-in for 0, and its fan-out for 1. At least 1.
inline double fan_across(const char* op, const Shape& shape, int dim) {
  if (shape.ndim() < 2) fail({op, ": a weight needs at least 2 dimensions, but has shape ", shape});
  return static_cast<double>(std::max<std::int64_t>(reduced_count(shape, ~(1U << dim)), 1));
}

inline double xavier_deviation(const char* op, const Shape& shape, const nn::init::XavierOptions& options) {
  return options.gain * std::sqrt(2 / (fan_across(op, shape, 0) + fan_across(op, shape, 1)));
}

inline double kaiming_deviation(const char* op, const Shape& shape, const nn::init::KaimingOptions& options) {
  if (options.mode != "fan_in" && options.mode != "fan_out") {
    fail({op, ": mode must be fan_in or fan_out, but is \"", options.mode, "\""});
  }
  const double fan = fan_across(op, shape, options.mode == "fan_in" ? 0 : 1);
  return nn::init::calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan);
}

/// Gram-Schmidt on the rows, in place. It splits them in halves, so that the work is in large matrix products.
template <class T>
void orthonormalize_rows(const Tensor<T>& rows) {
  if (rows.size(0) == 1) {
    rows.div_(norm(rows));
    return;
  }
  const Tensor<T> first = slice(rows, 0, 0, rows.size(0) / 2);
  const Tensor<T> second = slice(rows, 0, rows.size(0) / 2);
  orthonormalize_rows(first);
  second.sub_(matmul(matmul(second, transpose(first, 0, 1)), first));
  orthonormalize_rows(second);
}

}  // namespace gradwell::detail

namespace gradwell::nn::init {

/// Fills `tensor` in place with `value`, and returns it.
template <class T, detail::Scalar Number>
Tensor<T> constant_(const Tensor<T>& tensor, Number value) {
  const NoGrad no_grad;
  return tensor.fill_(value);
}

/// Fills `tensor` in place with 0, and returns it.
template <class T>
Tensor<T> zeros_(const Tensor<T>& tensor) {
  return constant_(tensor, 0);
}

/// Fills `tensor` in place with 1, and returns it.
template <class T>
Tensor<T> ones_(const Tensor<T>& tensor) {
  return constant_(tensor, 1);
}

/// Fills `tensor` in place with the identity matrix, and returns it.
/// @throws Error unless it has two dimensions.
template <class T>
Tensor<T> eye_(const Tensor<T>& tensor) {
  if (tensor.ndim() != 2) detail::fail({"eye_: expected 2 dimensions, got shape ", tensor.shape()});
  const NoGrad no_grad;
  const auto place = [&](int dim) { return arange<std::int64_t>(tensor.size(dim), tensor.device()); };
  return tensor.copy_(detail::cast_to<T>(unsqueeze(place(0), 1) == place(1), tensor.dtype()));
}

/// Fills `tensor` in place with uniform random values from `a` to `b`, and returns it.
template <class T>
Tensor<T> uniform_(const Tensor<T>& tensor, double a, double b) {
  const NoGrad no_grad;
  return tensor.uniform_(a, b);
}

template <class T>
Tensor<T> uniform_(const Tensor<T>& tensor, const UniformOptions& options = {}) {
  return uniform_(tensor, options.a, options.b);
}

/// Fills `tensor` in place with normally distributed values, and returns it.
template <class T>
Tensor<T> normal_(const Tensor<T>& tensor, double mean, double std) {
  const NoGrad no_grad;
  return tensor.normal_(mean, std);
}

template <class T>
Tensor<T> normal_(const Tensor<T>& tensor, const NormalOptions& options = {}) {
  return normal_(tensor, options.mean, options.std);
}

/// Fills `tensor` in place from a normal distribution that is cut to the values from `a` to `b`, and returns it.
/// @throws Error unless `std` is above 0 and `a` is below `b`, or if the range is too far in a tail to draw from.
template <class T>
Tensor<T> trunc_normal_(const Tensor<T>& tensor, const TruncNormalOptions& options = {}) {
  const auto [mean, deviation, a, b] = options;
  const double scale = deviation * std::numbers::sqrt2;
  const double low = std::erf((a - mean) / scale);
  const double high = std::erf((b - mean) / scale);
  if (!(deviation > 0 && a < b && high - low > 1e-9)) {
    detail::fail({"trunc_normal_: a normal distribution with mean ", mean, " and std ", deviation,
                  " has next to no values from ", a, " to ", b});
  }
  const NoGrad no_grad;
  // Plain draws, if none would ever be cut: with the default bounds, that is so for the usual std of 0.02.
  if (low == -1 && high == 1) return tensor.normal_(mean, deviation);
  // The inverse of the distribution function, in double, since float cannot tell a tail's probabilities from 1.
  using Wide = detail::Lazy<double, T>;
  const auto shares = empty<Wide>(tensor.shape(), tensor.device()).uniform_(std::nextafter(low, high), high);
  return tensor.copy_(detail::cast_like(clamp(erfinv(shares) * scale + mean, a, b), tensor));
}

/// Fills `tensor` in place with a random orthogonal matrix times `gain`, and returns it. The dimensions after the first
/// count as one. The rows are orthonormal, or the columns if there are fewer of those.
/// @throws Error if it has fewer than two dimensions.
template <class T>
Tensor<T> orthogonal_(const Tensor<T>& tensor, const OrthogonalOptions& options = {}) {
  detail::check_floating("orthogonal_", tensor);
  if (tensor.ndim() < 2)
    detail::fail({"orthogonal_: a weight needs at least 2 dimensions, but has shape ", tensor.shape()});
  if (tensor.numel() == 0) return tensor;
  const NoGrad no_grad;
  const std::int64_t rows = tensor.size(0);
  const std::int64_t columns = tensor.numel() / rows;
  const auto matrix =
      randn<detail::Lazy<double, T>>({std::min(rows, columns), std::max(rows, columns)}, tensor.device());
  detail::orthonormalize_rows(matrix);
  // One pass leaves an error of the condition number times double's rounding, which only a double can show.
  if (tensor.dtype() == DType::float64) detail::orthonormalize_rows(matrix);
  const auto scaled = (rows <= columns ? matrix : transpose(matrix, 0, 1)) * options.gain;
  return tensor.copy_(detail::cast_like(reshape(scaled, tensor.shape()), tensor));
}

template <class T>
Tensor<T> orthogonal_(const Tensor<T>& tensor, double gain) {
  return orthogonal_(tensor, OrthogonalOptions{gain});
}

/// Fills `tensor` in place uniformly within ±gain * sqrt(6 / (fan_in + fan_out)), and returns it.
/// @throws Error if it has fewer than two dimensions.
template <class T>
Tensor<T> xavier_uniform_(const Tensor<T>& tensor, const XavierOptions& options = {}) {
  const double bound = std::numbers::sqrt3 * detail::xavier_deviation("xavier_uniform_", tensor.shape(), options);
  return uniform_(tensor, -bound, bound);
}

/// Fills `tensor` in place from a normal distribution with standard deviation gain * sqrt(2 / (fan_in + fan_out)), and
/// returns it.
/// @throws Error if it has fewer than two dimensions.
template <class T>
Tensor<T> xavier_normal_(const Tensor<T>& tensor, const XavierOptions& options = {}) {
  return normal_(tensor, 0, detail::xavier_deviation("xavier_normal_", tensor.shape(), options));
}

/// Fills `tensor` in place uniformly within ±gain * sqrt(3 / fan), and returns it.
/// @throws Error if it has fewer than two dimensions, or the mode or nonlinearity is unknown.
template <class T>
Tensor<T> kaiming_uniform_(const Tensor<T>& tensor, const KaimingOptions& options = {}) {
  const double bound = std::numbers::sqrt3 * detail::kaiming_deviation("kaiming_uniform_", tensor.shape(), options);
  return uniform_(tensor, -bound, bound);
}

/// Fills `tensor` in place from a normal distribution with standard deviation gain / sqrt(fan), and returns it.
/// @throws Error if it has fewer than two dimensions, or the mode or nonlinearity is unknown.
template <class T>
Tensor<T> kaiming_normal_(const Tensor<T>& tensor, const KaimingOptions& options = {}) {
  return normal_(tensor, 0, detail::kaiming_deviation("kaiming_normal_", tensor.shape(), options));
}

}  // namespace gradwell::nn::init
