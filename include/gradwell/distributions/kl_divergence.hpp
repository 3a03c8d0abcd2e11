// The Kullback-Leibler divergences that have a closed form. Any other pair does not compile.
#pragma once

#include <concepts>
#include <limits>

#include "gradwell/distributions/discrete.hpp"
#include "gradwell/distributions/elementary.hpp"
#include "gradwell/distributions/gamma_family.hpp"
#include "gradwell/distributions/independent.hpp"
#include "gradwell/distributions/multivariate_normal.hpp"

namespace gradwell {
namespace detail {

/// p log(p / q), given log(p / q). It is 0 where p is, and otherwise infinite where q is 0.
template <class T>
Tensor<T> relative_entropy(const Tensor<T>& p, const Tensor<T>& q, const Tensor<T>& log_ratio) {
  const Tensor<bool> is_impossible = q == 0;
  const Tensor<bool> counts = p > 0;
  return where(counts & is_impossible, std::numeric_limits<T>::infinity(),
               p * where(counts & ~is_impossible, log_ratio, 0));
}

inline void check_same_event(const Shape& p, const Shape& q) {
  if (p != q) fail({"kl_divergence: the events of the two distributions differ in shape: ", p, " and ", q});
}

template <class P, class T>
concept NeverNegative = std::same_as<P, distributions::Exponential<T>> || std::same_as<P, distributions::Gamma<T>> ||
    std::same_as<P, distributions::Beta<T>>;

}  // namespace detail

namespace distributions {

/// The expectation under `p` of log p - log q, with their batch shapes broadcast together. `q` is of the same kind as
/// `p`, or a `Normal` or an `Exponential` with a scalar distribution that it covers.
template <class T>
Tensor<T> kl_divergence(const Normal<T>& p, const Normal<T>& q) {
  const Tensor<T> ratio = p.scale() / q.scale();
  return 0.5 * (square(ratio) + square((p.loc() - q.loc()) / q.scale()) - 1) - log(ratio);
}

template <class P, class T>
requires detail::NeverNegative<P, T> || std::same_as<P, Uniform<T>> Tensor<T> kl_divergence(const P& p,
                                                                                            const Normal<T>& q) {
  return (p.variance() + square(p.mean() - q.loc())) / (2 * q.variance()) + (q.entropy() - 0.5) - p.entropy();
}

template <class T, detail::NeverNegative<T> P>
Tensor<T> kl_divergence(const P& p, const Exponential<T>& q) {
  return q.rate() * p.mean() - log(q.rate()) - p.entropy();
}

template <class T>
Tensor<T> kl_divergence(const Uniform<T>& p, const Uniform<T>& q) {
  return where((q.low() > p.low()) | (q.high() < p.high()), std::numeric_limits<T>::infinity(),
               q.entropy() - p.entropy());
}

template <class T>
Tensor<T> kl_divergence(const Bernoulli<T>& p, const Bernoulli<T>& q) {
  const Tensor<T> a = p.logits();
  const Tensor<T> b = q.logits();
  const Tensor<T> p_one = p.probs();
  const Tensor<T> q_one = q.probs();
  return detail::relative_entropy(p_one, q_one, softplus(-b) - softplus(-a)) +
         detail::relative_entropy(1 - p_one, 1 - q_one, softplus(b) - softplus(a));
}

template <class T>
Tensor<T> kl_divergence(const Categorical<T>& p, const Categorical<T>& q) {
  const Tensor<T> a = p.logits();
  const Tensor<T> b = q.logits();
  if (a.size(-1) != b.size(-1))
    detail::fail({"kl_divergence: the distributions have ", a.size(-1), " and ", b.size(-1), " classes"});
  return detail::relative_entropy(p.probs(), q.probs(), a - b).sum(-1);
}

template <class T>
Tensor<T> kl_divergence(const Gamma<T>& p, const Gamma<T>& q) {
  const Tensor<T> a = p.concentration();
  const Tensor<T> b = q.concentration();
  const Tensor<T> ratio = q.rate() / p.rate();
  return lgamma(b) - lgamma(a) + (a - b) * digamma(a) - b * log(ratio) + a * (ratio - 1);
}

template <class T>
Tensor<T> kl_divergence(const Dirichlet<T>& p, const Dirichlet<T>& q) {
  detail::check_same_event(p.event_shape(), q.event_shape());
  const Tensor<T> a = p.concentration();
  const Tensor<T> b = q.concentration();
  return detail::log_beta(b) - detail::log_beta(a) + ((a - b) * (digamma(a) - digamma(a.sum(-1, true)))).sum(-1);
}

template <class T>
Tensor<T> kl_divergence(const Beta<T>& p, const Beta<T>& q) {
  const auto as_dirichlet = [](const Beta<T>& beta) {
    return Dirichlet<T>(stack({beta.concentration1(), beta.concentration0()}, -1), {.validate_args = false});
  };
  return kl_divergence(as_dirichlet(p), as_dirichlet(q));
}

template <class T>
Tensor<T> kl_divergence(const MultivariateNormal<T>& p, const MultivariateNormal<T>& q) {
  detail::check_same_event(p.event_shape(), q.event_shape());
  const Tensor<T> trace = square(detail::solve_rows(q.lower_, p.lower_.mT())).sum({-1, -2});
  return 0.5 * (trace + detail::squared_mahalanobis(q.lower_, p.loc() - q.loc())) + q.log_normalizer() - p.entropy();
}

template <class P, class Q>
Tensor<typename P::value_type> kl_divergence(const Independent<P>& p, const Independent<Q>& q) {
  if (p.reinterpreted_batch_ndims() != q.reinterpreted_batch_ndims()) {
    detail::fail({"kl_divergence: the two Independent distributions reinterpret ", p.reinterpreted_batch_ndims(),
                  " and ", q.reinterpreted_batch_ndims(), " dimensions"});
  }
  return detail::sum_of_last(kl_divergence(p.base_dist(), q.base_dist()), p.reinterpreted_batch_ndims());
}

}  // namespace distributions
}  // namespace gradwell
