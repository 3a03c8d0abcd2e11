#pragma once

#include <cstdint>

#include "gradwell/distributions/distribution.hpp"
#include "gradwell/distributions/triangular.hpp"

namespace gradwell {
namespace distributions {

/// Options of `MultivariateNormal`. Exactly one of the matrices is given: [..., n, n], with the element type of `loc`.
struct MultivariateNormalOptions {
  AnyTensor covariance_matrix = {};        ///< symmetric and positive definite
  AnyTensor precision_matrix = {};         ///< the inverse of the covariance
  AnyTensor scale_tril = {};               ///< the covariance's Cholesky factor: lower, with a positive diagonal
  std::optional<bool> validate_args = {};  ///< as in `DistributionOptions`
};

}  // namespace distributions

namespace detail {

/// Applies `function` to the vectors as the rows of matrices, one for each in `lower`. So all the samples of one
/// distribution share a product or a solve, and its factor is not copied for each.
template <class T, class Function>
Tensor<T> as_rows_for(const Tensor<T>& lower, const Tensor<T>& vectors, const Function& function) {
  const int samples = vectors.ndim() + 1 - lower.ndim();
  if (samples == 0) return function(vectors.unsqueeze(-2)).squeeze(-2);
  const Tensor<T> merged = vectors.flatten(0, samples - 1);
  return function(merged.unsqueeze(-2).transpose(0, -2).squeeze(0))
      .unsqueeze(0)
      .transpose(0, -2)
      .reshape(vectors.shape());
}

/// The squared length of each vector, after the covariance with the factor `lower` is whitened away.
template <class T>
Tensor<T> squared_mahalanobis(const Tensor<T>& lower, const Tensor<T>& vectors) {
  return square(as_rows_for(lower, vectors, [&](const Tensor<T>& rows) { return solve_rows(lower, rows); })).sum(-1);
}

}  // namespace detail

namespace distributions {

/// The normal distribution over vectors: `MultivariateNormal(loc, covariance)`, or
/// `MultivariateNormal(loc, {.scale_tril = lower})`.
template <class T = float>
class MultivariateNormal : public detail::DistributionBase<MultivariateNormal<T>, T> {
 public:
  /// From the mean, [..., n], and one matrix. Their leading sizes are broadcast together.
  /// @throws Error if the shapes do not fit, or the matrix is not what its name says.
  MultivariateNormal(const Tensor<T>& loc, const MultivariateNormalOptions& options)
      : MultivariateNormal::DistributionBase("MultivariateNormal", {options.validate_args}) {
    using namespace detail;
    const char* op = this->name_;
    const auto& [covariance, precision, factor, validate] = options;
    if (int{covariance.defined()} + int{precision.defined()} + int{factor.defined()} != 1)
      fail({op, ": give exactly one of covariance_matrix, precision_matrix and scale_tril"});
    const Tensor<T> matrix = (covariance.defined() ? covariance : precision.defined() ? precision : factor).as<T>();
    const Shape means = all_but_last(op, "loc", loc.shape(), 1);
    this->batch_ = broadcast_shapes(op, means, all_but_last(op, "the matrix", matrix.shape(), 2));
    const std::int64_t n = loc.size(-1);
    if (matrix.size(-1) != n || matrix.size(-2) != n)
      fail({op, ": loc has shape ", loc.shape(), ", so the matrix must be ", n, " by ", n, ", not ", matrix.shape()});
    check_same_device(op, view_of(loc), view_of(matrix));
    this->event_ = {n};
    this->check_real("loc must be a number", loc);
    loc_ = loc.expand(this->extended({}));

    if (factor.defined()) {
      this->check("scale_tril must be lower triangular", matrix, [](const Tensor<T>& x) { return x == tril(x); });
      this->check_positive("the diagonal of scale_tril must be above 0", diagonal(matrix, 0, -2, -1));
      lower_ = matrix;
      return;
    }
    this->check("the matrix must be symmetric", matrix,
                [](const Tensor<T>& x) { return isclose(x, x.mT(), {.atol = 1e-6}); });
    // Reversing the precision's rows and columns gives it a factor U Uᵀ with U upper, and the inverse of Uᵀ is lower.
    lower_ = covariance.defined() ? lower_factor(matrix)
                                  : inverse_of(lower_factor(matrix.flip({-2, -1})).flip({-2, -1}).mT());
  }

  /// From the mean and the covariance.
  MultivariateNormal(const Tensor<T>& loc, const Tensor<T>& covariance_matrix, const DistributionOptions& options = {})
      : MultivariateNormal(loc, {.covariance_matrix = covariance_matrix, .validate_args = options.validate_args}) {}

  /// The mean.
  [[nodiscard]] Tensor<T> loc() const { return loc_; }
  /// The covariance's Cholesky factor.
  [[nodiscard]] Tensor<T> scale_tril() const { return for_batch(lower_); }
  /// The covariance.
  [[nodiscard]] Tensor<T> covariance_matrix() const { return for_batch(matmul(lower_, lower_.mT())); }
  /// The inverse of the covariance.
  [[nodiscard]] Tensor<T> precision_matrix() const {
    const Tensor<T> inverse = inverse_of(lower_);
    return for_batch(matmul(inverse.mT(), inverse));
  }
  /// `loc()`
  [[nodiscard]] Tensor<T> mean() const { return loc_; }
  /// `loc()`
  [[nodiscard]] Tensor<T> mode() const { return loc_; }
  /// The covariance's diagonal.
  [[nodiscard]] Tensor<T> variance() const { return square(lower_).sum(-1).expand(loc_.shape()); }
  /// The entropy, in nats.
  [[nodiscard]] Tensor<T> entropy() const {
    return (log_normalizer() + 0.5 * static_cast<double>(loc_.size(-1))).expand(this->batch_);
  }

  /// Draws that pass gradients to the parameters.
  [[nodiscard]] Tensor<T> rsample(const Shape& sample_shape = {}) const {
    const auto correlate = [&](const Tensor<T>& rows) { return matmul(rows, lower_.mT()); };
    return loc_ + detail::as_rows_for(lower_, randn<T>(this->extended(sample_shape), loc_.device()), correlate);
  }
  /// The logarithm of the density.
  [[nodiscard]] Tensor<T> log_prob(const Tensor<T>& value) const {
    this->check_value("the value must be a number", value, [](const Tensor<T>& x) { return ~isnan(x); });
    return -0.5 * detail::squared_mahalanobis(lower_, value - loc_) - log_normalizer();
  }

 private:
  template <class U>
  friend Tensor<U> kl_divergence(const MultivariateNormal<U>& p, const MultivariateNormal<U>& q);

  static Tensor<T> inverse_of(const Tensor<T>& lower) {
    return detail::solve_rows(lower, eye<T>(lower.size(-1), lower.device())).mT();
  }

  [[nodiscard]] Tensor<T> for_batch(const Tensor<T>& matrix) const {
    return matrix.expand(detail::followed_by(loc_.shape(), this->event_));
  }

  [[nodiscard]] Tensor<T> log_normalizer() const {
    return (log(diagonal(lower_, 0, -2, -1)) + detail::half_log_two_pi).sum(-1);
  }

  Tensor<T> loc_;
  Tensor<T> lower_;  // not broadcast to the batch
};

}  // namespace distributions
}  // namespace gradwell
