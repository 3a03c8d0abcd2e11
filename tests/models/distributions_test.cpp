// Distributions: values and gradients against fixtures/make_distributions.py, and seeded tests of their samples.
#include <algorithm>
#include <gradwell/distributions.hpp>
#include <numbers>

#include "support/fixtures.hpp"

namespace distributions_test {
namespace {

namespace dist = gw::distributions;
using Doubles = Tensor<double>;
using Floats = Tensor<float>;

Doubles doubles(const gw::detail::NestedValues<double>& values) { return gw::tensor<double>(values, test_device()); }
Floats floats(const gw::detail::NestedValues<float>& values) { return gw::tensor<float>(values, test_device()); }

/// One case of the fixtures: two pairs of parameters, and the weighted sum of the results that were checked.
template <class T>
class Case {
 public:
  Case(const char* name, const char* first_domain) : expected_(fixtures::case_in("distributions.txt", name)) {
    for (int i = 0; i < 4; ++i) {
      const Shape shape = expected_.at("grad" + std::to_string(i)).shape;
      inputs.push_back(patterned<T>(shape, i, i % 2 == 0 ? first_domain : "positive").requires_grad_());
    }
  }

  [[nodiscard]] bool has(const std::string& key) const {
    return std::ranges::any_of(expected_.records, [&](const fixtures::Record& each) { return each.key == key; });
  }

  void expect(const char* key, const Tensor<T>& result) {
    EXPECT_TRUE(fixtures::agrees(result, expected_.at(key))) << expected_.name;
    terms_.push_back((result * patterned<T>(result.shape(), 9)).sum());
  }

  void expect_gradients() {
    EXPECT_EQ(terms_.size() + inputs.size(), expected_.records.size()) << expected_.name;
    gw::stack(terms_).sum().backward();
    for (std::size_t i = 0; i < inputs.size(); ++i)
      EXPECT_TRUE(fixtures::agrees(inputs[i].grad(), expected_.at("grad" + std::to_string(i)))) << expected_.name;
  }

  std::vector<Tensor<T>> inputs;

 private:
  const fixtures::Case& expected_;
  std::vector<Tensor<T>> terms_;
};

template <class T, class Make, class Value>
void expect_case(const char* name, const char* first_domain, const Value& value, const Make& make) {
  Case<T> run(name, first_domain);
  const auto p = make(run.inputs[0], run.inputs[1]);
  run.expect("log_prob", p.log_prob(value));
  run.expect("entropy", p.entropy());
  run.expect("kl", kl_divergence(p, make(run.inputs[2], run.inputs[3])));
  if (run.has("mean")) {
    run.expect("mean", p.mean());
    run.expect("variance", p.variance());
    run.expect("stddev", p.stddev());
  }
  if constexpr (requires { p.cdf(value); }) {
    run.expect("cdf", p.cdf(value));
    run.expect("icdf", p.icdf(patterned<T>({3}, 6, "probability")));
  }
  if constexpr (requires(dist::Normal<T> q) { kl_divergence(p, q); }) {
    if (run.has("kl_Normal")) run.expect("kl_Normal", kl_divergence(p, dist::Normal(run.inputs[2], run.inputs[3])));
  }
  if constexpr (requires(dist::Exponential<T> q) { kl_divergence(p, q); })
    run.expect("kl_Exponential", kl_divergence(p, dist::Exponential(run.inputs[2])));
  if constexpr (requires { p.scale_tril(); }) {
    run.expect("scale_tril", p.scale_tril());
    run.expect("covariance_matrix", p.covariance_matrix());
    run.expect("precision_matrix", p.precision_matrix());
  }
  run.expect_gradients();
  const Shape drawn = gw::detail::followed_by(gw::detail::followed_by({2, 1}, p.batch_shape()), p.event_shape());
  EXPECT_EQ(p.sample({2, 1}).shape(), drawn) << name;
  EXPECT_FALSE(p.sample().requires_grad()) << name;
  EXPECT_TRUE(gw::isfinite(p.log_prob(p.sample())).all().item()) << name;
}

template <class T>
Tensor<T> positive_definite(const Tensor<T>& root) {
  return gw::matmul(root, root.transpose(-1, -2)) + gw::eye<T>(root.size(-1), root.device());
}

template <class T>
void expect_all_cases() {
  using X = const Tensor<T>&;
  const auto real = patterned<T>({4, 1, 3}, 5);
  const auto above_0 = patterned<T>({4, 1, 3}, 5, "positive");
  const auto unit = patterned<T>({4, 1, 3}, 5, "probability");
  const auto flips = gw::cast<T>(real > 0);
  const auto classes = gw::tensor<std::int64_t>({2, 0, 1}, test_device()).unsqueeze(1);
  expect_case<T>("normal", "mixed", real, [](X a, X b) { return dist::Normal(a, b); });
  expect_case<T>("independent", "mixed", real, [](X a, X b) { return dist::Independent(dist::Normal(a, b), 1); });
  expect_case<T>("uniform", "positive", unit, [](X a, X b) { return dist::Uniform(-a, b + 1); });
  expect_case<T>("exponential", "positive", above_0, [](X a, X b) { return dist::Exponential(a * b); });
  expect_case<T>("gamma", "positive", above_0, [](X a, X b) { return dist::Gamma(a, b); });
  expect_case<T>("beta", "positive", unit, [](X a, X b) { return dist::Beta(a, b); });
  expect_case<T>("dirichlet", "positive", unit / unit.sum(-1, true), [](X a, X b) { return dist::Dirichlet(a * b); });
  expect_case<T>("bernoulli", "positive", flips, [](X a, X b) { return dist::Bernoulli(a / (a + b)); });
  expect_case<T>("bernoulli_logits", "mixed", flips, [](X a, X b) { return dist::Bernoulli<T>::from_logits(a * b); });
  expect_case<T>("categorical", "positive", classes, [](X a, X b) { return dist::Categorical(a * b); });
  expect_case<T>("categorical_logits", "mixed", classes,
                 [](X a, X b) { return dist::Categorical<T>::from_logits(a * b); });
  expect_case<T>("covariance", "mixed", real.unsqueeze(1),
                 [](X a, X b) { return dist::MultivariateNormal(a, positive_definite(b)); });
  expect_case<T>("precision", "mixed", real,
                 [](X a, X b) { return dist::MultivariateNormal(a, {.precision_matrix = positive_definite(b)}); });
  expect_case<T>("scale_tril", "mixed", real,
                 [](X a, X b) { return dist::MultivariateNormal(a, {.scale_tril = b.tril()}); });
}

TEST(Distributions, FollowPyTorch) {
  expect_all_cases<double>();
  expect_all_cases<float>();
}

TEST(Distributions, MultivariateNormalHasSecondDerivatives) {
  const auto density = [](const Doubles& root) {
    const dist::MultivariateNormal normal(doubles({0, 1}), {.precision_matrix = positive_definite(root)});
    return normal.log_prob(doubles({{1, 2}, {-1, 0.5}}));
  };
  EXPECT_TRUE(gw::gradgradcheck(density, {patterned<double>({2, 2}).requires_grad_()}));
}

constexpr std::int64_t draws = 4000;

/// The Kolmogorov-Smirnov test, at the level of 0.1%, of values that should be uniform from 0 to 1.
template <class T>
testing::AssertionResult are_uniform(const Tensor<T>& quantiles) {
  std::vector<double> sorted = values_of(quantiles);
  std::sort(sorted.begin(), sorted.end());
  const auto count = static_cast<double>(sorted.size());
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    if (!(std::abs(sorted[i] - (i + 0.5) / count) + 0.5 / count < 1.95 / std::sqrt(count)))
      return testing::AssertionFailure() << "value " << i << " of " << count << " is " << sorted[i];
  }
  return testing::AssertionSuccess();
}

/// The mean along the first dimension is within four standard errors of `expected`.
testing::AssertionResult has_mean(const Doubles& samples, const Doubles& expected) {
  const Doubles errors = (samples.mean(0) - expected) / samples.std(0) * std::sqrt(samples.size(0));
  if ((errors.abs() < 4).all().item()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "in standard errors, the mean is off by " << errors;
}

TEST(Distributions, ContinuousSamplesFollowTheirCdf) {
  gw::manual_seed(1);
  const auto by_own_cdf = [](const auto& p) { return are_uniform(p.cdf(p.sample({draws}))); };
  EXPECT_TRUE(by_own_cdf(dist::Normal(floats(-2), 3)));
  EXPECT_TRUE(by_own_cdf(dist::Uniform(-2, floats(3))));
  EXPECT_TRUE(by_own_cdf(dist::Exponential(floats(3))));

  // Where the concentrations give the cdf a closed form.
  const Floats x = 2 * dist::Gamma(floats(3), 2).sample({draws});
  EXPECT_TRUE(are_uniform(gw::exp(-x) * (1 + x + x * x / 2)));
  EXPECT_TRUE(are_uniform(gw::erf(dist::Gamma(floats(0.5), 1).sample({draws}).sqrt())));
  EXPECT_TRUE(are_uniform(dist::Beta(doubles(0.05), 1).sample({draws}).pow(0.05)));
  EXPECT_TRUE(are_uniform((1 - dist::Beta(1, floats(40)).sample({draws})).pow(40)));
  EXPECT_TRUE(are_uniform((1 - dist::Dirichlet(floats({0.5, 1, 2.5})).sample({draws}).select(1, 1)).pow(3)));

  // Half the squared Mahalanobis distance in two dimensions is exponential.
  const Doubles covariances = doubles({{{4, -1.5}, {-1.5, 1}}, {{1, 0.2}, {0.2, 9}}});
  const dist::MultivariateNormal normal(doubles({1, -2}), covariances);
  const Doubles points = normal.sample({draws});
  EXPECT_TRUE(are_uniform(gw::exp(normal.log_prob(points) - normal.log_prob(normal.mean()))));
  const Doubles centered = points - normal.mean();
  EXPECT_TRUE(has_mean(centered.unsqueeze(-1) * centered.unsqueeze(-2), covariances));
}

TEST(Distributions, DiscreteSamplesHaveTheirFrequencies) {
  gw::manual_seed(2);
  const Doubles chances = doubles({0.02, 0.5, 0.9});
  EXPECT_TRUE(has_mean(dist::Bernoulli(chances).sample({draws}), chances));
  EXPECT_HOLDS(dist::Bernoulli(floats({0, 1})).sample({100}).sum(0), {0, 100});
  const auto choice = dist::Categorical<double>::from_logits(doubles({{0, 1, 2, -inf}, {3, 0, -1, -inf}}));
  const Doubles picked = gw::one_hot(choice.sample({draws}), 4).cast<double>();
  EXPECT_TRUE(has_mean(picked.slice(2, 0, 3), choice.probs().slice(1, 0, 3)));
  EXPECT_HOLDS(picked.select(2, 3).sum(), {0});
  EXPECT_HOLDS(choice.mode(), {2, 0});
}

TEST(Distributions, RuledOutClassesGiveNoNaN) {
  const Floats logits = leaf({0, 0, -inf});
  const auto masked = dist::Categorical<>::from_logits(logits);
  const dist::Categorical even(floats({1, 1, 1}));
  EXPECT_HOLDS(masked.entropy(), {std::numbers::ln2});
  EXPECT_HOLDS(kl_divergence(masked, even), {std::log(1.5)});
  EXPECT_HOLDS(kl_divergence(even, masked), {inf});
  (100 * (masked.entropy() + kl_divergence(masked, masked))).backward();
  EXPECT_TRUE(all_close(values_of(logits.grad()), {0, 0, 0}, 0, 1e-4));
}

TEST(Distributions, GammaDrawsHaveTheImplicitDerivative) {
  const auto slopes = [](const Doubles& a, const Doubles& x, double tolerance) {
    return values_of(gw::detail::log_gamma_slopes(a, x.log(), tolerance));
  };
  const fixtures::Case& expected = fixtures::case_in("distributions.txt", "gamma_slopes");
  const auto column = [&](const char* key) {
    return gw::tensor(expected.at(key).values, test_device()).cast<double>();
  };
  EXPECT_TRUE(all_close(slopes(column("concentration"), column("value"), 1e-10), expected.at("slope").values, 1e-7));
  EXPECT_TRUE(all_close(slopes(column("concentration"), column("value"), 1e-5), expected.at("slope").values, 1e-5));
  // The series for large concentrations, which float uses from 71 on, against the two expansions.
  const Doubles a = doubles({71, 71, 71, 71, 2000, 2000});
  const Doubles x = doubles({40, 71, 71.5, 110, 1850, 2100});
  EXPECT_TRUE(all_close(slopes(a, x, 1e-5), slopes(a, x, 1e-10), 1e-5));
}

TEST(Distributions, GradientsThroughSamplesAreUnbiased) {
  gw::manual_seed(3);
  // Each draw has parameters of its own, so that their gradients are a sample too.
  const auto expect = [](const Doubles& point, const auto& make) {
    const Doubles one = point.clone().requires_grad_();
    const Doubles many = point.expand(gw::detail::followed_by({draws}, point.shape())).clone().requires_grad_();
    const Doubles weights = doubles({1, -2, 4});
    const Doubles second_moment = make(one).variance() + make(one).mean().square();
    EXPECT_TRUE(has_mean(gw::grad((make(many).rsample().square() * weights).sum(), many),
                         gw::grad((second_moment * weights).sum(), one)));
  };
  using X = const Doubles&;
  const Doubles pairs = doubles({{0.2, 1.5, 30}, {0.7, 4, 31}});
  expect(pairs, [](X p) { return dist::Normal(p.select(-2, 0), p.select(-2, 1)); });
  expect(pairs, [](X p) { return dist::Uniform(p.select(-2, 0), p.select(-2, 1)); });
  expect(pairs, [](X p) { return dist::Gamma(p.select(-2, 0), p.select(-2, 1)); });
  expect(pairs, [](X p) { return dist::Beta(p.select(-2, 0), p.select(-2, 1)); });
  expect(doubles({0.3, 1, 5}), [](X p) { return dist::Dirichlet(p); });
  expect(doubles({0.3, 1, 5}), [](X p) { return dist::Exponential(p); });

  const Floats a = leaf({2});
  const Floats slope = gw::grad(dist::Gamma(a, 1).rsample(), a, {.create_graph = true});
  EXPECT_FAILS("no second derivative", slope.backward());
}

TEST(Distributions, TinyConcentrationsStayInTheSupport) {
  gw::manual_seed(4);
  const Floats a = leaf({1e-4, 3e-4});
  const dist::Dirichlet shares(a);
  const Floats drawn = shares.rsample({500});
  EXPECT_TRUE(has_mean(drawn.cast<double>(), doubles({0.25, 0.75})));
  EXPECT_TRUE(gw::isfinite(shares.log_prob(drawn)).all().item());
  EXPECT_TRUE(gw::isfinite(gw::grad(drawn.square().sum(), a)).all().item());
  EXPECT_GT(dist::Gamma(a, 1).sample({100}).amin().item(), 0);
}

TEST(Distributions, RepeatAfterASeedAndInCompiledSteps) {
  const Floats a = leaf({0.5, 3});
  const auto draw = [&] {
    const dist::DistributionOptions unchecked{.validate_args = false};
    const Floats shares = dist::Dirichlet(a, unchecked).rsample({300});
    const dist::MultivariateNormal normal(shares, positive_definite(a.expand({2, 2})), unchecked);
    const dist::Categorical choice(shares, unchecked);
    return gw::grad((normal.log_prob(2 * normal.rsample()) + choice.log_prob(choice.sample())).mean(), a);
  };
  const auto run = [](auto&& step, int threads) {
    const Threads scope(threads);
    gw::manual_seed(5);
    const Floats first = step();
    const Floats second = step();
    return values_of(gw::cat({first, second, step()}));
  };
  const std::vector<double> eager = run(draw, 1);
  EXPECT_NE(eager[0], eager[2]);
  EXPECT_EQ(run(draw, 1), eager);
  EXPECT_TRUE(all_close(run(draw, 3), eager, 1e-4));
  for (const bool is_static : {false, true})
    EXPECT_TRUE(all_close(run(gw::compile(draw, {.assume_static = is_static}), 1), eager, 1e-4));
  EXPECT_FAILS("validate_args = false",
               gw::compile([&] { return dist::Gamma(a, 1).sample(); }, {.assume_static = true})());
}

TEST(Distributions, RefuseBadArguments) {
  const Floats pair = floats({0.5, -1});
  const Floats identity = gw::eye(2, test_device());
  EXPECT_FAILS("Normal: scale must be above 0, but found -1 at element 1 of shape [2]", dist::Normal(0, pair));
  EXPECT_FAILS("loc must be a number", dist::Normal(not_a_number, 1));
  EXPECT_FAILS("Normal: ", dist::Normal(pair, 1).log_prob(floats({1, 2, 3})));
  EXPECT_FAILS("low must be below high", dist::Uniform(pair, 0.5));
  EXPECT_FAILS("must lie from low to high", dist::Uniform(pair, 1).log_prob(floats(0)));
  EXPECT_FAILS("rate must be above 0", dist::Exponential(0));
  EXPECT_FAILS("value must be 0 or more", dist::Gamma(floats(1), 1).log_prob(pair));
  EXPECT_FAILS("concentration0 must be above 0", dist::Beta(1, pair));
  EXPECT_FAILS("must sum to 1, but found 1.5", dist::Dirichlet(pair.abs()).log_prob(pair.abs()));
  EXPECT_FAILS("does not end with the event's shape [2]", dist::Dirichlet(pair.abs()).log_prob(floats({1})));
  EXPECT_FAILS("probs must lie from 0 to 1", dist::Bernoulli(pair));
  EXPECT_FAILS("must be 0 or 1", dist::Bernoulli(floats(0.5)).log_prob(pair));
  EXPECT_FAILS("probs needs 1 or more dimensions", dist::Categorical(floats(1)));
  EXPECT_FAILS("finite sum above 0", dist::Categorical(floats({0, 0})));
  EXPECT_FAILS("logits must be numbers", dist::Categorical<>::from_logits(floats({-inf, -inf})));
  EXPECT_FAILS("index of a class, but found 2",
               dist::Categorical(pair.abs()).log_prob(gw::tensor<int>({2}, test_device())));
  EXPECT_FAILS("matrix [1] of the batch [2] is not positive definite",
               dist::MultivariateNormal(pair, gw::stack({identity, -identity})));
  EXPECT_FAILS("must be symmetric", dist::MultivariateNormal(pair, floats({{2, 1}, {0, 2}})));
  EXPECT_FAILS("lower triangular", dist::MultivariateNormal(pair, {.scale_tril = identity + 1}));
  EXPECT_FAILS("exactly one of",
               dist::MultivariateNormal(pair, {.precision_matrix = identity, .scale_tril = identity}));
  EXPECT_FAILS("must be 1 by 1", dist::MultivariateNormal(floats({1}), identity));
  EXPECT_FAILS("reinterpreted_batch_ndims is 2", dist::Independent(dist::Normal(pair, 1), 2));

  dist::set_default_validate_args(false);
  EXPECT_HOLDS(dist::Uniform(pair, 1).log_prob(floats(0)), {-inf, -std::numbers::ln2});
  EXPECT_FAILS("scale must be above 0", dist::Normal(0, pair, {.validate_args = true}));
  dist::set_default_validate_args(true);
}

}  // namespace
}  // namespace distributions_test
