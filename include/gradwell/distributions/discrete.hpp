// Distributions over classes. Each keeps the parameter that it was given, and derives the other when asked.
#pragma once

#include <cstdint>
#include <limits>

#include "gradwell/distributions/distribution.hpp"

namespace gradwell {
namespace detail {

/// As in PyTorch, probabilities are kept off 0 and 1 before their logarithm is taken.
template <class T>
Tensor<T> clamped_probabilities(const Tensor<T>& probs) {
  return clamp(probs, std::numeric_limits<T>::epsilon(), 1 - std::numeric_limits<T>::epsilon());
}

}  // namespace detail

namespace distributions {

/// Draws 1 with a given probability, and otherwise 0. The draws have the parameter's type.
template <class T = float>
class Bernoulli : public detail::DistributionBase<Bernoulli<T>, T> {
 public:
  /// From the probability of a 1: a tensor or a number.
  /// @throws Error unless it lies from 0 to 1.
  template <detail::TensorOrScalar Probs>
  explicit Bernoulli(const Probs& probs, const DistributionOptions& options = {})
      : Bernoulli(false, detail::as_parameter<T>(probs), options) {
    this->check("probs must lie from 0 to 1", given_, [](const Tensor<T>& x) { return (x >= 0) & (x <= 1); });
  }

  /// From the log-odds of a 1, which keeps tiny probabilities accurate.
  /// @throws Error if one is NaN.
  static Bernoulli from_logits(const Tensor<T>& logits, const DistributionOptions& options = {}) {
    Bernoulli made(true, logits, options);
    made.check_real("logits must be numbers", logits);
    return made;
  }

  /// The probability of a 1.
  [[nodiscard]] Tensor<T> probs() const { return has_logits_ ? sigmoid(given_) : given_; }
  /// The log-odds of a 1.
  [[nodiscard]] Tensor<T> logits() const {
    if (has_logits_) return given_;
    const Tensor<T> inside = detail::clamped_probabilities(given_);
    return log(inside) - log1p(-inside);
  }
  /// `probs()`
  [[nodiscard]] Tensor<T> mean() const { return probs(); }
  /// The likelier value, or NaN where both are as likely.
  [[nodiscard]] Tensor<T> mode() const {
    const Tensor<T> chance = probs();
    return where(chance == 0.5, std::numeric_limits<T>::quiet_NaN(), cast<T>(chance > 0.5));
  }
  /// The product of the two probabilities.
  [[nodiscard]] Tensor<T> variance() const {
    const Tensor<T> chance = probs();
    return chance * (1 - chance);
  }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const {
    return binary_cross_entropy_with_logits(logits(), probs(), {.reduction = Reduction::none});
  }

  /// Draws zeros and ones.
  [[nodiscard]] Tensor<T> sample(const Shape& sample_shape = {}) const {
    const NoGrad no_grad;
    return cast<T>(rand<T>(this->extended(sample_shape), given_.device()) < probs());
  }
  /// The logarithm of the probability of each value, which is 0 or 1.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    this->check_value("the value must be 0 or 1", value, [](const Tensor<T>& x) { return (x == 0) | (x == 1); });
    const Shape shape = this->batch_shape_with(value.shape());
    return -binary_cross_entropy_with_logits(logits().expand(shape), value.expand(shape),
                                             {.reduction = Reduction::none});
  }

 private:
  Bernoulli(bool has_logits, const Tensor<T>& given, const DistributionOptions& options)
      : Bernoulli::DistributionBase("Bernoulli", options), given_(given), has_logits_(has_logits) {
    this->batch_ = given.shape();
  }

  Tensor<T> given_;
  bool has_logits_;
};

/// Takes the element type from the parameter.
template <detail::TensorOrScalar Probs>
Bernoulli(const Probs&, const DistributionOptions& = {}) -> Bernoulli<detail::ParameterType<Probs>>;

/// Draws the index of a class. The classes run along the parameter's last dimension.
template <class T = float>
class Categorical : public detail::DistributionBase<Categorical<T>, T> {
 public:
  /// From weights, which need not sum to 1.
  /// @throws Error if one is negative or NaN, or all in a row are 0.
  explicit Categorical(const Tensor<T>& probs, const DistributionOptions& options = {})
      : Categorical(false, probs, options) {
    this->check("probs must be 0 or more", probs, [](const Tensor<T>& x) { return x >= 0; });
    const Tensor<T> total = probs.sum(-1, true);
    this->check("probs must have a finite sum above 0", total,
                [](const Tensor<T>& x) { return (x > 0) & isfinite(x); });
    given_ = probs / total;
  }

  /// From the logarithms of weights. Minus infinity rules a class out.
  /// @throws Error if one is NaN or plus infinity, or a row has no finite one.
  static Categorical from_logits(const Tensor<T>& logits, const DistributionOptions& options = {}) {
    Categorical made(true, logits, options);
    made.given_ = log_softmax(logits, -1);
    made.check("logits must be numbers, and the largest in each row finite", logits,
               [&](const Tensor<T>& /*given*/) { return ~isnan(made.given_); });
    return made;
  }

  /// The probabilities, which sum to 1.
  [[nodiscard]] Tensor<T> probs() const { return has_logits_ ? exp(given_) : given_; }
  /// Their logarithms.
  [[nodiscard]] Tensor<T> logits() const { return has_logits_ ? given_ : log(detail::clamped_probabilities(given_)); }
  /// NaN, as in PyTorch, since classes are not quantities.
  [[nodiscard]] Tensor<T> mean() const {
    return full<T>(this->batch_, std::numeric_limits<T>::quiet_NaN(), given_.device());
  }
  /// NaN, like `mean`.
  [[nodiscard]] Tensor<T> variance() const { return mean(); }
  /// The likeliest class.
  [[nodiscard]] Tensor<std::int64_t> mode() const { return given_.argmax(-1); }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const {
    const Tensor<T> chances = probs();
    return -(chances * where(chances > 0, logits(), 0)).sum(-1);
  }

  /// Draws classes. Unlike `multinomial`, it does not wait for a GPU.
  [[nodiscard]] Tensor<std::int64_t> sample(const Shape& sample_shape = {}) const {
    using namespace detail;
    const NoGrad no_grad;
    const std::int64_t rows = count_elements("sample", this->batch_);
    const std::int64_t draws = count_elements("sample", sample_shape);
    const Tensor<double> weights = packed(cast<double>(probs()).reshape({rows, given_.size(-1)}));
    const Tensor<double> bounds = cumsum(weights, 1);
    const Tensor<double> points = (1 - rand<double>({rows, draws}, given_.device())) * bounds.slice(1, -1);
    const auto drawn = allocate_beside<std::int64_t>("sample", weights, points.shape());
    if (drawn.numel() > 0) {
      launch<ops::PickClasses, double>(DType::float64, {.classes = writes(drawn),
                                                        .running_sums = reads(bounds),
                                                        .points = reads(packed(points)),
                                                        .weights = reads(weights)});
    }
    return packed(drawn.t()).view(this->extended(sample_shape));
  }

  /// The logarithm of the probability of each class in `value`, a tensor of integers.
  template <class Index>
  [[nodiscard]] Tensor<T> log_prob(const Tensor<Index>& value) const {
    const Tensor<std::int64_t> classes = detail::as_indices("Categorical", value);
    const std::int64_t count = given_.size(-1);
    this->check_value("the value must be the index of a class", classes,
                      [&](const Tensor<std::int64_t>& x) { return (x >= 0) & (x < count); });
    const Shape shape = this->batch_shape_with(value.shape());
    const Tensor<T> table = logits().expand(detail::followed_by(shape, {count}));
    return table.gather(-1, classes.expand(shape).unsqueeze(-1)).squeeze(-1);
  }

 private:
  Categorical(bool has_logits, const Tensor<T>& given, const DistributionOptions& options)
      : Categorical::DistributionBase("Categorical", options), has_logits_(has_logits) {
    this->batch_ = detail::all_but_last("Categorical", has_logits ? "logits" : "probs", given.shape(), 1);
    if (given.size(-1) == 0) detail::fail({"Categorical: there are no classes in shape ", given.shape()});
  }

  Tensor<T> given_;
  bool has_logits_;
};

}  // namespace distributions
}  // namespace gradwell
