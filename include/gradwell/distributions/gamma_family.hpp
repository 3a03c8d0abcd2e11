// The distributions whose samples are made of gamma draws.
#pragma once

#include <limits>

#include "gradwell/distributions/distribution.hpp"
#include "gradwell/distributions/gamma_draws.hpp"

namespace gradwell {
namespace detail {

/// Rounds shares of a whole to T, keeping them strictly between 0 and 1, where `log_prob` is finite.
template <class T>
Tensor<T> rounded_shares(const Tensor<double>& shares) {
  return nudged_into(cast<T>(shares), std::numeric_limits<T>::min(), 1 - std::numeric_limits<T>::epsilon() / 2);
}

template <class T>
Tensor<T> log_beta(const Tensor<T>& a, const Tensor<T>& b) {
  return lgamma(a) + lgamma(b) - lgamma(a + b);
}

/// The beta function of several arguments, which run along the last dimension.
template <class T>
Tensor<T> log_beta(const Tensor<T>& arguments) {
  return lgamma(arguments).sum(-1) - lgamma(arguments.sum(-1));
}

}  // namespace detail

namespace distributions {

/// The gamma distribution, whose mean is `concentration / rate`.
template <class T = float>
class Gamma : public detail::DistributionBase<Gamma<T>, T> {
 public:
  /// From the shape and the inverse of the scale. They are tensors or numbers, and are broadcast together.
  /// @throws Error unless both are above 0.
  template <detail::TensorOrScalar Concentration, detail::TensorOrScalar Rate>
  Gamma(const Concentration& concentration, const Rate& rate, const DistributionOptions& options = {})
      : Gamma::DistributionBase("Gamma", options),
        a_(detail::as_parameter<T>(concentration, rate)),
        rate_(detail::as_parameter<T>(rate, concentration)) {
    this->check_positive("concentration must be above 0", a_);
    this->check_positive("rate must be above 0", rate_);
    this->broadcast(a_, rate_);
  }

  /// The shape parameter.
  [[nodiscard]] Tensor<T> concentration() const { return a_; }
  /// The inverse of the scale.
  [[nodiscard]] Tensor<T> rate() const { return rate_; }
  /// The concentration over the rate.
  [[nodiscard]] Tensor<T> mean() const { return a_ / rate_; }
  /// The mean over the rate.
  [[nodiscard]] Tensor<T> variance() const { return mean() / rate_; }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const { return a_ - log(rate_) + lgamma(a_) + (1 - a_) * digamma(a_); }

  /// Draws above 0 that pass gradients to the parameters. By the concentration, there is no second derivative.
  [[nodiscard]] Tensor<T> rsample(const Shape& sample_shape = {}) const {
    const Tensor<T> drawn = cast<T>(exp(detail::log_gamma_draws(a_, this->extended(sample_shape)))) / rate_;
    return detail::nudged_into(drawn, std::numeric_limits<T>::min(), std::numeric_limits<T>::infinity());
  }
  /// The logarithm of the density.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    this->check_value("the value must be 0 or more", value, [](const Tensor<T>& x) { return x >= 0; });
    return xlogy(a_ - 1, value) - rate_ * value + (a_ * log(rate_) - lgamma(a_));
  }

 private:
  Tensor<T> a_, rate_;
};

/// Takes the element type from the parameters.
template <detail::TensorOrScalar Concentration, detail::TensorOrScalar Rate>
Gamma(const Concentration&, const Rate&, const DistributionOptions& = {})
    -> Gamma<detail::ParameterType<Concentration, Rate>>;

/// The beta distribution, between 0 and 1.
template <class T = float>
class Beta : public detail::DistributionBase<Beta<T>, T> {
 public:
  /// From alpha, which pulls towards 1, and beta. They are tensors or numbers, and are broadcast together.
  /// @throws Error unless both are above 0.
  template <detail::TensorOrScalar First, detail::TensorOrScalar Second>
  Beta(const First& concentration1, const Second& concentration0, const DistributionOptions& options = {})
      : Beta::DistributionBase("Beta", options),
        a_(detail::as_parameter<T>(concentration1, concentration0)),
        b_(detail::as_parameter<T>(concentration0, concentration1)) {
    this->check_positive("concentration1 must be above 0", a_);
    this->check_positive("concentration0 must be above 0", b_);
    this->broadcast(a_, b_);
  }

  /// Alpha.
  [[nodiscard]] Tensor<T> concentration1() const { return a_; }
  /// Beta.
  [[nodiscard]] Tensor<T> concentration0() const { return b_; }
  /// Alpha over the sum of both.
  [[nodiscard]] Tensor<T> mean() const { return a_ / (a_ + b_); }
  /// The variance.
  [[nodiscard]] Tensor<T> variance() const {
    const Tensor<T> total = a_ + b_;
    return a_ * b_ / (square(total) * (total + 1));
  }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const {
    const Tensor<T> total = a_ + b_;
    return detail::log_beta(a_, b_) - (a_ - 1) * digamma(a_) - (b_ - 1) * digamma(b_) + (total - 2) * digamma(total);
  }

  /// Draws that pass gradients to the parameters, but have no second derivative by them.
  [[nodiscard]] Tensor<T> rsample(const Shape& sample_shape = {}) const {
    const Shape shape = this->extended(sample_shape);
    const Tensor<double> first = detail::log_gamma_draws(a_, shape);
    return detail::rounded_shares<T>(sigmoid(first - detail::log_gamma_draws(b_, shape)));
  }
  /// The logarithm of the density.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    this->check_value("the value must lie from 0 to 1", value, [](const Tensor<T>& x) { return (x >= 0) & (x <= 1); });
    return xlogy(a_ - 1, value) + xlogy(b_ - 1, 1 - value) - detail::log_beta(a_, b_);
  }

 private:
  Tensor<T> a_, b_;
};

/// Takes the element type from the parameters.
template <detail::TensorOrScalar First, detail::TensorOrScalar Second>
Beta(const First&, const Second&, const DistributionOptions& = {}) -> Beta<detail::ParameterType<First, Second>>;

/// The Dirichlet distribution, over vectors of shares that sum to 1.
template <class T = float>
class Dirichlet : public detail::DistributionBase<Dirichlet<T>, T> {
 public:
  /// From one concentration for each share, along the last dimension.
  /// @throws Error unless all are above 0.
  explicit Dirichlet(const Tensor<T>& concentration, const DistributionOptions& options = {})
      : Dirichlet::DistributionBase("Dirichlet", options), a_(concentration) {
    this->batch_ = detail::all_but_last("Dirichlet", "concentration", a_.shape(), 1);
    this->event_ = {a_.size(-1)};
    this->check_positive("concentration must be above 0", a_);
  }

  /// The concentrations.
  [[nodiscard]] Tensor<T> concentration() const { return a_; }
  /// The concentrations over their sum.
  [[nodiscard]] Tensor<T> mean() const { return a_ / a_.sum(-1, true); }
  /// The variance of each share.
  [[nodiscard]] Tensor<T> variance() const {
    const Tensor<T> total = a_.sum(-1, true);
    return a_ * (total - a_) / (square(total) * (total + 1));
  }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const {
    return detail::log_beta(a_) - ((a_ - 1) * (digamma(a_) - digamma(a_.sum(-1, true)))).sum(-1);
  }

  /// Draws that pass gradients to the concentrations, but have no second derivative by them.
  [[nodiscard]] Tensor<T> rsample(const Shape& sample_shape = {}) const {
    return detail::rounded_shares<T>(softmax(detail::log_gamma_draws(a_, this->extended(sample_shape)), -1));
  }
  /// The logarithm of the density.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    this->check_value("the value must be 0 or more", value, [](const Tensor<T>& x) { return x >= 0; });
    if (this->validates_) {
      this->check("the value must sum to 1", cast<double>(value.detach()).sum(-1),
                  [](const Tensor<double>& x) { return abs(x - 1) < 1e-6; });
    }
    return xlogy(a_ - 1, value).sum(-1) - detail::log_beta(a_);
  }

 private:
  Tensor<T> a_;
};

}  // namespace distributions
}  // namespace gradwell
