// The distributions whose samples are a simple function of uniform or normal numbers.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "gradwell/distributions/distribution.hpp"

namespace gradwell::distributions {

/// The normal distribution: `Normal policy(mean, std);`
template <class T = float>
class Normal : public detail::DistributionBase<Normal<T>, T> {
 public:
  /// From the mean and the standard deviation. They are tensors or numbers, and are broadcast together.
  /// @throws Error if `loc` is NaN or `scale` is not above 0.
  template <detail::TensorOrScalar Loc, detail::TensorOrScalar Scale>
  Normal(const Loc& loc, const Scale& scale, const DistributionOptions& options = {})
      : Normal::DistributionBase("Normal", options),
        loc_(detail::as_parameter<T>(loc, scale)),
        scale_(detail::as_parameter<T>(scale, loc)) {
    this->check_real("loc must be a number", loc_);
    this->check_positive("scale must be above 0", scale_);
    this->broadcast(loc_, scale_);
  }

  /// The mean.
  [[nodiscard]] Tensor<T> loc() const { return loc_; }
  /// The standard deviation.
  [[nodiscard]] Tensor<T> scale() const { return scale_; }
  /// `loc()`
  [[nodiscard]] Tensor<T> mean() const { return loc_; }
  /// `loc()`
  [[nodiscard]] Tensor<T> mode() const { return loc_; }
  /// `scale()`
  [[nodiscard]] Tensor<T> stddev() const { return scale_; }
  /// The square of `scale()`.
  [[nodiscard]] Tensor<T> variance() const { return square(scale_); }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const { return log(scale_) + (0.5 + detail::half_log_two_pi); }

  /// Draws that pass gradients to the parameters.
  [[nodiscard]] Tensor<T> rsample(const Shape& sample_shape = {}) const {
    return loc_ + randn<T>(this->extended(sample_shape), loc_.device()) * scale_;
  }
  /// The logarithm of the density.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    return -0.5 * square(standardized(value)) - (log(scale_) + detail::half_log_two_pi);
  }
  /// The probability of a draw below `value`. It is accurate far into the lower tail.
  [[nodiscard]] Tensor<T> cdf(const Tensor<T>& value) const {
    return 0.5 * erfc(standardized(value) / -std::numbers::sqrt2);
  }
  /// The inverse of `cdf`.
  [[nodiscard]] Tensor<T> icdf(const Tensor<T>& value) const {
    return loc_ + scale_ * erfinv(2 * value - 1) * std::numbers::sqrt2;
  }

 private:
  [[nodiscard]] Tensor<T> standardized(const Tensor<T>& value) const {
    this->check_value("the value must be a number", value, [](const Tensor<T>& x) { return ~isnan(x); });
    return (value - loc_) / scale_;
  }

  Tensor<T> loc_, scale_;
};

/// Takes the element type from the parameters.
template <detail::TensorOrScalar Loc, detail::TensorOrScalar Scale>
Normal(const Loc&, const Scale&, const DistributionOptions& = {}) -> Normal<detail::ParameterType<Loc, Scale>>;

/// The uniform distribution from `low` up to `high`.
template <class T = float>
class Uniform : public detail::DistributionBase<Uniform<T>, T> {
 public:
  /// From the two ends. They are tensors or numbers, and are broadcast together.
  /// @throws Error unless `low` is below `high`.
  template <detail::TensorOrScalar Low, detail::TensorOrScalar High>
  Uniform(const Low& low, const High& high, const DistributionOptions& options = {})
      : Uniform::DistributionBase("Uniform", options),
        low_(detail::as_parameter<T>(low, high)),
        high_(detail::as_parameter<T>(high, low)) {
    this->broadcast(low_, high_);
    this->check("low must be below high", low_, [&](const Tensor<T>& x) { return x < high_; });
  }

  /// The lower end.
  [[nodiscard]] Tensor<T> low() const { return low_; }
  /// The upper end, which is never drawn.
  [[nodiscard]] Tensor<T> high() const { return high_; }
  /// The middle.
  [[nodiscard]] Tensor<T> mean() const { return (low_ + high_) / 2; }
  /// A twelfth of the squared width.
  [[nodiscard]] Tensor<T> variance() const { return square(high_ - low_) / 12; }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const { return log(high_ - low_); }

  /// Draws that pass gradients to the parameters.
  [[nodiscard]] Tensor<T> rsample(const Shape& sample_shape = {}) const {
    const Tensor<T> drawn = icdf(rand<T>(this->extended(sample_shape), low_.device()));
    return where(drawn < high_, drawn, low_);  // rounding may reach the end, where the density is 0
  }
  /// The logarithm of the density.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    check_inside(value);
    return log(cast<T>((low_ <= value) & (value < high_))) - entropy();
  }
  /// The probability of a draw below `value`.
  [[nodiscard]] Tensor<T> cdf(const Tensor<T>& value) const {
    check_inside(value);
    return clamp((value - low_) / (high_ - low_), 0, 1);
  }
  /// The inverse of `cdf`.
  [[nodiscard]] Tensor<T> icdf(const Tensor<T>& value) const { return low_ + value * (high_ - low_); }

 private:
  void check_inside(const Tensor<T>& value) const {
    this->check_value("the value must lie from low to high", value,
                      [&](const Tensor<T>& x) { return (low_ <= x) & (x <= high_); });
  }

  Tensor<T> low_, high_;
};

/// Takes the element type from the parameters.
template <detail::TensorOrScalar Low, detail::TensorOrScalar High>
Uniform(const Low&, const High&, const DistributionOptions& = {}) -> Uniform<detail::ParameterType<Low, High>>;

/// The exponential distribution: the wait for an event that happens at a constant rate.
template <class T = float>
class Exponential : public detail::DistributionBase<Exponential<T>, T> {
 public:
  /// From a tensor or a number.
  /// @throws Error if `rate` is not above 0.
  template <detail::TensorOrScalar Rate>
  explicit Exponential(const Rate& rate, const DistributionOptions& options = {})
      : Exponential::DistributionBase("Exponential", options), rate_(detail::as_parameter<T>(rate)) {
    this->check_positive("rate must be above 0", rate_);
    this->batch_ = rate_.shape();
  }

  /// The rate.
  [[nodiscard]] Tensor<T> rate() const { return rate_; }
  /// 1 over the rate.
  [[nodiscard]] Tensor<T> mean() const { return reciprocal(rate_); }
  /// The square of the mean.
  [[nodiscard]] Tensor<T> variance() const { return square(mean()); }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const { return 1 - log(rate_); }

  /// Draws that pass gradients to the rate. They are above 0, so their logarithms are finite.
  [[nodiscard]] Tensor<T> rsample(const Shape& sample_shape = {}) const {
    return icdf(rand<T>(this->extended(sample_shape), rate_.device()).clamp_(std::numeric_limits<T>::epsilon() / 4));
  }
  /// The logarithm of the density.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    check_wait(value);
    return log(rate_) - rate_ * value;
  }
  /// The probability of a draw below `value`.
  [[nodiscard]] Tensor<T> cdf(const Tensor<T>& value) const {
    check_wait(value);
    return -expm1(-rate_ * value);
  }
  /// The inverse of `cdf`.
  [[nodiscard]] Tensor<T> icdf(const Tensor<T>& value) const { return log1p(-value) / -rate_; }

 private:
  void check_wait(const Tensor<T>& value) const {
    this->check_value("the value must be 0 or more", value, [](const Tensor<T>& x) { return x >= 0; });
  }

  Tensor<T> rate_;
};

/// Takes the element type from the parameter.
template <detail::TensorOrScalar Rate>
Exponential(const Rate&, const DistributionOptions& = {}) -> Exponential<detail::ParameterType<Rate>>;

}  // namespace gradwell::distributions
