#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/distributions/distribution.hpp"

namespace gradwell {
namespace detail {

template <class T>
Tensor<T> sum_of_last(const Tensor<T>& values, std::int64_t count) {
  return count == 0 ? values : values.flatten(-count).sum(-1);
}

}  // namespace detail

namespace distributions {

/// Counts the last dimensions of another distribution's batch as part of its event, so that `log_prob` and `entropy`
/// sum over them: `Independent(Normal(mean, std), 1)` is a normal distribution with a diagonal covariance.
template <class Base>
class Independent : public detail::DistributionBase<Independent<Base>, typename Base::value_type> {
  using T = typename Base::value_type;

 public:
  using Sample = decltype(std::declval<Base>().sample());  ///< the type of a draw

  /// Wraps a copy of the distribution, which shares its parameters.
  /// @throws Error unless its batch has that many dimensions.
  Independent(Base base_distribution, std::int64_t reinterpreted_batch_ndims)
      : Independent::DistributionBase("Independent", {}),
        base_(std::move(base_distribution)),
        dims_(reinterpreted_batch_ndims) {
    const Shape& whole = base_.batch_shape();
    if (dims_ < 0 || dims_ > whole.ndim())
      detail::fail({"Independent: reinterpreted_batch_ndims is ", dims_, ", but the batch has shape ", whole});
    this->batch_ = {whole.begin(), whole.end() - dims_};
    this->event_ = detail::followed_by({whole.end() - dims_, whole.end()}, base_.event_shape());
  }

  /// The wrapped distribution.
  [[nodiscard]] const Base& base_dist() const { return base_; }
  /// How many of its batch's dimensions belong to the event.
  [[nodiscard]] std::int64_t reinterpreted_batch_ndims() const { return dims_; }
  /// The wrapped distribution's mean.
  [[nodiscard]] Tensor<T> mean() const { return base_.mean(); }
  /// Its mode, if it has one.
  [[nodiscard]] Sample mode() const { return base_.mode(); }
  /// Its variance.
  [[nodiscard]] Tensor<T> variance() const { return base_.variance(); }
  /// Its entropy, summed over the event.
  [[nodiscard]] Tensor<T> entropy() const { return detail::sum_of_last(base_.entropy(), dims_); }

  /// Its draws.
  [[nodiscard]] Sample sample(const Shape& sample_shape = {}) const { return base_.sample(sample_shape); }
  /// Its draws that pass gradients, if it has them.
  [[nodiscard]] Sample rsample(const Shape& sample_shape = {}) const { return base_.rsample(sample_shape); }
  /// Its `log_prob`, summed over the event.
  template <class U>
  [[nodiscard]] Tensor<T> log_prob(const Tensor<U>& value) const {
    return detail::sum_of_last(base_.log_prob(value), dims_);
  }

 private:
  Base base_;
  std::int64_t dims_;
};

}  // namespace distributions
}  // namespace gradwell
