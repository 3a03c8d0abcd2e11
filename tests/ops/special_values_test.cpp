// The less common functions over their whole range, against the C library, and their edge cases as PyTorch gives them.
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

#include "support/checks.hpp"

namespace special_values_test {
namespace {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;

/// Both signs of every size, densest near 1, and the special values.
template <class T>
Reals arguments() {
  Reals values{inf, not_a_number, 0, 1, 2, 3, 0.5, std::numeric_limits<T>::max(), std::numeric_limits<T>::min()};
  for (int i = -300; i < 300; ++i) {
    values.push_back(static_cast<T>(std::pow(std::numeric_limits<T>::max(), i / 301.0)));
    values.push_back(static_cast<T>(std::pow(1.0171, i)));
    values.push_back(static_cast<T>(1 + i * 1e-4));
  }
  for (const double value : Reals(values)) values.push_back(-value);
  return values;
}

/// Within `units` in the last place of the result, or of `floor` where that is larger.
template <class T>
void expect_near(const char* name, const Tensor<T>& actual, const std::function<long double(std::size_t)>& exact,
                 double units, double floor = 0) {
  const Reals values = values_of(actual);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto expected = static_cast<double>(static_cast<T>(exact(i)));
    const double size = std::max({std::abs(expected), floor, double{std::numeric_limits<T>::min()}});
    const bool is_right = std::isfinite(expected)
                              ? std::abs(values[i] - expected) <= units * std::numeric_limits<T>::epsilon() * size
                              : values[i] == expected || (std::isnan(values[i]) && std::isnan(expected));
    ASSERT_TRUE(is_right) << name << " of " << arguments<T>()[i] << " gives " << values[i] << ", not " << expected;
  }
}

template <class T>
void check_whole_range() {
  const Reals a = arguments<T>();
  Reals b;
  for (std::size_t i = 0; i < a.size(); ++i) b.push_back(a[(i * i + i / 7) % a.size()]);
  const auto x = gw::tensor<T>(a, test_device());
  const auto y = gw::tensor<T>(b, test_device());
#define UNARY(name, ...) \
  expect_near<T>(        \
      #name, gw::name(x), [&](std::size_t i) { return std::name(a[i] * 1.0L); }, __VA_ARGS__)
#define BINARY(name, ...) \
  expect_near<T>(         \
      #name, gw::name(x, y), [&](std::size_t i) { return std::name(a[i] * 1.0L, b[i] * 1.0L); }, __VA_ARGS__)
  // clang-format off
  UNARY(tan, 4); UNARY(asin, 3); UNARY(acos, 3); UNARY(atan, 3); UNARY(sinh, 4); UNARY(cosh, 4); UNARY(asinh, 3);
  UNARY(acosh, 3); UNARY(atanh, 3); UNARY(log2, 2); UNARY(log10, 2); UNARY(exp2, 2); UNARY(erfc, 5); UNARY(trunc, 0);
  BINARY(atan2, 3); BINARY(hypot, 2); BINARY(fmod, 0); BINARY(copysign, 0);
  // clang-format on
#undef BINARY
#undef UNARY
  // Below 0 its terms cancel, at each of its roots.
  expect_near<T>(
      "lgamma", gw::lgamma(x.abs()), [&](std::size_t i) { return std::lgamma(std::abs(a[i]) * 1.0L); }, 5);
  expect_near<T>(
      "lgamma", gw::lgamma(x), [&](std::size_t i) { return std::lgamma(a[i] * 1.0L); }, 5, 4);
  // One step of Newton's method in long double measures the error of an inverse.
  const Reals roots = values_of(gw::erfinv(x));
  const auto refined = [&](std::size_t i) -> long double {
    const long double root = std::abs(roots[i]);
    const long double size = std::abs(a[i]);
    if (!(size < 1)) return size == 1 ? a[i] * inf : not_a_number;
    const long double excess = size < 0.5 ? std::erf(root) - size : 1 - size - std::erfc(root);
    return std::copysign(root - excess * std::exp(root * root) / (2 * std::numbers::inv_sqrtpi_v<long double>), a[i]);
  };
  expect_near<T>("erfinv", gw::erfinv(x), refined, 4);
}

TEST(SpecialValues, FunctionsHoldOverTheirWholeRange) {
  check_whole_range<float>();
  if (sizeof(long double) > sizeof(double)) check_whole_range<double>();
}

template <class T = double>
Tensor<T> list(std::initializer_list<std::type_identity_t<T>> values) {
  return gw::tensor(values, test_device());
}

TEST(SpecialValues, WholePowersHaveWholeLogarithms) {
  const auto counts = gw::arange(11, test_device());
  EXPECT_TRUE(gw::equal(gw::log2(gw::exp2(counts * 9 - 40)), counts * 9 - 40));
  EXPECT_TRUE(gw::equal(gw::log10(gw::logspace(0, 10, 11, {.device = test_device()})), counts));
  EXPECT_TRUE(gw::equal(gw::log10(gw::logspace<double>(0, 10, 11, {.device = test_device()})), counts.to<double>()));
  EXPECT_HOLDS(gw::lgamma(list({1, 2})), (Reals{0, 0}), 0);
}

TEST(SpecialValues, DigammaAndItsSlope) {
  using std::numbers::egamma, std::numbers::ln2, std::numbers::pi;
  const auto x = list({1, 0.5, -0.5, 1e20}).requires_grad_();
  const auto y = gw::digamma(x);
  EXPECT_HOLDS(y, (Reals{-egamma, -egamma - 2 * ln2, 2 - egamma - 2 * ln2, std::log(1e20)}), 1e-13);
  EXPECT_HOLDS(gw::grad(y.sum(), x), (Reals{pi * pi / 6, pi * pi / 2, pi * pi / 2 + 4, 1e-20}), 1e-13);
  EXPECT_HOLDS(gw::digamma(list({0, -0.0, -3})), (Reals{-inf, inf, not_a_number}), 0);
}

TEST(SpecialValues, InfinitiesAndZeros) {
  EXPECT_HOLDS(gw::logaddexp(list({-inf, inf, -inf, 1e4}), list({-inf, inf, 2, 0})), (Reals{-inf, inf, 2, 1e4}), 0);
  EXPECT_HOLDS(gw::xlogy(list({0, 0, 0, 2}), list({0, -1, not_a_number, 0})), (Reals{0, 0, not_a_number, -inf}), 0);
  EXPECT_HOLDS(gw::sinc(list({0, 1e-9})), (Reals{1, 1}), 0);
  EXPECT_HOLDS(gw::mish(list({-1e4, 1e4})), (Reals{0, 1e4}), 0);
  EXPECT_HOLDS(gw::logsigmoid(list({-1e4, 1e4})), (Reals{-1e4, 0}), 0);
  EXPECT_HOLDS(gw::nan_to_num(list<float>({INFINITY, -INFINITY, NAN}), {.neginf = 7}),
               (Reals{std::numeric_limits<float>::max(), 7, 0}), 0);
  const auto gaps = list({3, not_a_number, 1, 2});
  EXPECT_HOLDS(gw::stack({gaps.median(), gaps.quantile(0), gaps.cummin(0).values[3]}), Reals(3, not_a_number), 0);
  EXPECT_EQ(gw::searchsorted(list({1, 2, not_a_number}), gaps).to_vector(), (Integers{2, 3, 0, 1}));
  EXPECT_HOLDS(gw::stack({gaps, gaps * inf}).nansum(1), (Reals{6, inf}), 0);
  EXPECT_HOLDS(gaps.expand(300, 4).contiguous().nanmean(), (Reals{2}), 0);
  const auto corners = list({0, 6, 1}).requires_grad_();
  EXPECT_HOLDS(gw::grad(gw::relu6(corners).sum(), corners), (Reals{0, 0, 1}), 0);
}

TEST(SpecialValues, DivisionToWholeNumbersFollowsPython) {
  const auto a = list<std::int64_t>({7, -7, 7, -7, INT64_MIN, 6});
  const auto b = list<std::int64_t>({2, 2, -2, -2, -1, -3});
  EXPECT_EQ(gw::floor_divide(a, b).to_vector(), (Integers{3, -4, -4, 3, INT64_MIN, -2}));
  EXPECT_EQ(gw::div(a, b, {.rounding_mode = "trunc"}).to_vector(), (Integers{3, -3, -3, 3, INT64_MIN, -2}));
  EXPECT_EQ((a % b).to_vector(), (Integers{1, 1, -1, -1, 0, 0}));
  EXPECT_EQ(gw::fmod(a, b).to_vector(), (Integers{1, -1, 1, -1, 0, 0}));
  EXPECT_HOLDS(gw::floor_divide(list<std::uint8_t>({255, 254}), 255), (Reals{1, 0}), 0);
  EXPECT_HOLDS(gw::floor_divide(list({1, -1, 1, 0}), list({0.1, inf, 0, 0})), (Reals{9, -1, inf, not_a_number}), 0);
  EXPECT_FAILS("divided by zero", a % 0);
  EXPECT_FAILS("divided by zero", (gw::floor_divide(a, b + 1), gw::synchronize()));
  EXPECT_FAILS("must be floor or trunc", gw::div(a, b, {.rounding_mode = "round"}));
  const auto means = gw::zeros_like(a).scatter_reduce(0, b * 0, a * 0 - 1, "mean");
  EXPECT_EQ(means[0].item(), -1);
}

TEST(SpecialValues, ShiftsPastTheWidthAreDefined) {
  const auto bytes = list<std::int8_t>({-128, 127, -1, 1});
  const auto counts = list<std::int8_t>({8, 100, -1, 7});
  EXPECT_HOLDS(bytes << counts, (Reals{0, 0, 0, -128}), 0);
  EXPECT_HOLDS(bytes >> counts, (Reals{-1, 0, -1, 0}), 0);
  EXPECT_HOLDS(~list<std::uint8_t>({0, 200}) >> 8, (Reals{0, 0}), 0);
  EXPECT_HOLDS(~list<std::uint8_t>({0, 200}), (Reals{255, 55}), 0);
  EXPECT_EQ((!(bytes > 0)).to_vector(), (std::vector{true, false, true, false}));
  EXPECT_FAILS("it needs integers", gw::AnyTensor(list({1})) & 1);
}

TEST(InPlace, FormsWriteWhatTheirFunctionsGive) {
  const auto x = gw::rand<double>({5, 7}, test_device()).t();
  const auto y = gw::rand<double>({5}, test_device()) + 1;
#define SAME(name, ...) \
  EXPECT_TRUE(gw::allclose(x.clone().name##_(__VA_ARGS__), x.name(__VA_ARGS__), {1e-14, 0})) << #name
  // clang-format off
  SAME(neg); SAME(abs); SAME(sign); SAME(square); SAME(floor); SAME(ceil); SAME(round); SAME(trunc); SAME(relu);
  SAME(exp); SAME(expm1); SAME(log); SAME(log1p); SAME(log2); SAME(sqrt); SAME(rsqrt); SAME(reciprocal); SAME(sin);
  SAME(cos); SAME(erf); SAME(erfinv); SAME(sigmoid); SAME(tanh); SAME(pow, y); SAME(remainder, 0.25); SAME(fmod, y);
  SAME(floor_divide, 0.25); SAME(clamp_min, 0.5); SAME(clamp_max, y - 1); SAME(add, y, {2}); SAME(add, 3, {2});
  SAME(sub, y, {2}); SAME(div, 0.25, {"floor"}); SAME(lerp, y, 0.75); SAME(addcmul, y, y); SAME(addcmul, y, y, {2});
  SAME(addcdiv, y, y, {2}); SAME(nan_to_num); SAME(masked_scatter, y > 1.5, x);
  SAME(index_add, 1, list<std::int64_t>({0, 0, 1, 4, 2}), x); SAME(index_fill, 0, list<std::int64_t>({-1}), 3);
  SAME(scatter_reduce, 0, x.argsort(0), x * 2, "prod");
  // clang-format on
#undef SAME
  // An operand that overlaps the target is read first.
  const auto line = list({1, 2, 3});
  line.slice(0, 1).add_(line.slice(0, 0, 2), {.alpha = 10});
  EXPECT_HOLDS(line, (Reals{1, 12, 23}), 0);
  EXPECT_HOLDS(list<int>({-2, 3}).relu_().add_(1, {.alpha = 2}).logical_not_(), (Reals{0, 0}), 0);
  EXPECT_FAILS("only a floating tensor", gw::AnyTensor(list<int>({1})).sqrt_());
  EXPECT_FAILS("cannot take the factor 0.5", list<int>({1}).add_(1, {.alpha = 0.5}));
  EXPECT_FAILS("exp_: a leaf", line.requires_grad_().exp_());
}

/// These take other paths when they are large. Whole numbers keep every sum exact.
TEST(LargeInputs, GiveWhatAPlainLoopGives) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "only the CPU has those paths";
  const Threads threads(3);
  constexpr std::int64_t rows = 2101, width = 131;
  const auto whole = [&] { return gw::randint(-3, 4, {rows, width}).cast<float>(); };
  const Tensor<float> x = whole(), y = whole(), z = whole();
  const Tensor<std::int64_t> places = gw::randint(50, {rows}), bins = gw::randint(7, {rows * width});
  std::vector<double> fused, added(50 * width), weighted(7), counts(7), nonzero(rows);
  double dot = 0;
  for (std::int64_t i = 0; i < rows * width; ++i) {
    const double a = x.data()[i], b = y.data()[i];
    fused.push_back(z.data()[i] + 2 * a * b);
    added[places.data()[i / width] * width + i % width] += a;
    weighted[bins.data()[i]] += a;
    ++counts[bins.data()[i]];
    nonzero[i / width] += a != 0 ? 1 : 0;
    dot += a * b;
  }
  EXPECT_HOLDS(z.clone().addcmul_(x, y, {2}), fused, 0);
  EXPECT_HOLDS(gw::zeros({50, width}).index_add_(0, places, x), added, 0);
  EXPECT_HOLDS(gw::bincount(bins, x.flatten()), weighted, 0);
  EXPECT_HOLDS(gw::bincount(bins), counts, 0);
  EXPECT_HOLDS(x.count_nonzero(1), nonzero, 0);
  EXPECT_EQ(x.count_nonzero().item(), std::accumulate(nonzero.begin(), nonzero.end(), 0.0));
  EXPECT_EQ(x.flatten().dot(y.flatten()).item(), dot);
}

TEST(Making, TensorsFromContainersAndOtherTensors) {
  const std::array<std::int32_t, 4> values{1, 2, 3, 4};
  const Tensor<std::int32_t> square = gw::tensor(std::span(values), {2, 2}, test_device());
  EXPECT_TRUE(gw::equal(square, gw::tensor(std::vector<std::vector<int>>{{1, 2}, {3, 4}}, test_device())));
  EXPECT_EQ(gw::tensor<double>(values).to_vector(), (Reals{1, 2, 3, 4}));
  EXPECT_FAILS("uneven", gw::tensor(std::vector<std::vector<int>>{{1, 2}, {3}}));
  EXPECT_EQ(gw::AnyTensor(square).new_full({1}, 300).item<std::int64_t>(), 300);
  EXPECT_FAILS("300 does not fit in uint8", square.new_full({}, 300).item<std::uint8_t>());
  EXPECT_EQ(square.new_ones({2}).device(), test_device());
  EXPECT_TRUE(gw::equal(gw::ones({2, 2}).type_as(square), square.new_zeros({2, 2}) + 1));
  EXPECT_EQ(square.to(gw::DType::float16).dtype(), gw::DType::float16);
  EXPECT_EQ(gw::atleast_2d(square[0][0]).shape(), (Shape{1, 1}));
}

TEST(Making, AnAccessorFollowsStridesAndChecksBounds) {
  const auto x = gw::conv2d(gw::ones({1, 1, 2, 3}), gw::ones({2, 1, 1, 1}))[0];
  const auto elements = x.accessor<3>();
  elements[1][0][2] = 5;
  elements(0, -1, 0) += 1;
  EXPECT_HOLDS(x, (Reals{1, 1, 1, 2, 1, 1, 1, 1, 5, 1, 1, 1}), 0);
  EXPECT_FAILS("index 3 is out of range for a dimension of size 3", elements(0, 0, 3));
  EXPECT_FAILS("expected 2 dimensions", (x.accessor<float, 2>()));
  EXPECT_FAILS("holds float32", (gw::AnyTensor(x).accessor<const double, 3>()));
}

TEST(Variates, HaveTheirDistributionsMoments) {
  gw::manual_seed(1);
  constexpr int count = 20000;
  const auto expect_moments = [](const Tensor<double>& draws, const Reals& means, const Reals& variances) {
    for (std::int64_t i = 0; i < draws.size(1); ++i) {
      const auto [variance, mean] = gw::var_mean(draws[{gw::Slice(), i}]);
      const auto at = static_cast<std::size_t>(i);
      EXPECT_NEAR(mean.item(), means[at], 4 * std::sqrt(variances[at] / count));
      EXPECT_NEAR(variance.item(), variances[at], 0.08 * variances[at]);
    }
  };
  const auto chances = list({0, 0.25, 1}).expand(count, 3);
  expect_moments(gw::bernoulli(chances), {0, 0.25, 1}, {0, 0.1875, 0});
  expect_moments(gw::normal(chances, list({1, 2, 0})), {0, 0.25, 1}, {1, 4, 0});
  expect_moments(gw::normal<double>(3, 2, {count, 1}, test_device()), {3}, {4});
  expect_moments(chances.new_empty({count, 1}).exponential_(4), {0.25}, {0.0625});
  expect_moments(chances.new_empty({count, 1}).bernoulli_(0.75), {0.75}, {0.1875});
  const auto logits = list({0.25, 0.75}).log().expand(count, 2).clone().requires_grad_();
  const auto one_hot = nn::GumbelSoftmax({.tau = 0.5, .hard = true})(logits);
  expect_moments(one_hot, {0.25, 0.75}, {0.1875, 0.1875});
  EXPECT_GT(gw::grad(one_hot[{gw::Slice(), 0}].sum(), logits).mean(0)[0].item(), 0.1);
  EXPECT_FAILS("not from 0 to 1", (gw::bernoulli(list({2})), gw::synchronize()));
  EXPECT_FAILS("negative or NaN", (gw::normal(0, list({-1})), gw::synchronize()));
}

// The values are PyTorch's. Its gradient here is not that of its result, so the table cannot hold this case.
TEST(SpecialValues, NearestFollowsAFactorThatKeepsTheSize) {
  const auto x = list({0, 1, 2, 3}).view(1, 1, 4).clone().requires_grad_();
  const auto y = gw::interpolate(x, {.scale_factor = 1.2});
  EXPECT_HOLDS(y, {0, 0, 1, 2});
  EXPECT_HOLDS(gw::grad(y.sum(), x), {2, 1, 1, 0});
}

TEST(FunctionModules, CallTheirFunctions) {
  namespace nn = gw::nn;
  const auto x = gw::randn({2, 8, 2, 2}, test_device());
  nn::Sequential layers{nn::PReLU(8),        nn::ReLU6(),      nn::Hardswish(),      nn::Mish(),
                        nn::SELU(),          nn::LogSigmoid(), nn::Hardsigmoid(),    nn::Hardtanh({0, 0.4}),
                        nn::PixelShuffle(2), nn::GLU(),        nn::PixelUnshuffle(2)};
  layers.to(test_device());
  const auto activated =
      gw::hardsigmoid(gw::logsigmoid(gw::selu(gw::mish(gw::hardswish(gw::relu6(gw::leaky_relu(x, 0.25)))))));
  EXPECT_TRUE(
      gw::equal(layers(x), gw::pixel_unshuffle(gw::glu(gw::pixel_shuffle(gw::hardtanh(activated, {0, 0.4}), 2)), 2)));
  EXPECT_TRUE(layers.state_dict().contains("0.weight"));
  EXPECT_TRUE(
      gw::equal(nn::GaussianNLLLoss({.full = true})(x, -x, 2), gw::gaussian_nll_loss(x, -x, 2, {.full = true})));
}

}  // namespace
}  // namespace special_values_test
