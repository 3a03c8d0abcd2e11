// Draws from the standard gamma distribution, and their derivative by the concentration.
//
// Both are in logarithms: with a concentration of 0.001 about half of all draws underflow even in double, while the
// Beta and Dirichlet samples that are made of them are well defined. The kernels are in double and on the CPU, to which
// a GPU hands them.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "gradwell/gradwell.hpp"

namespace gradwell::detail {
namespace ops {

/// Draws for concentrations of 1 or more. The tensors are contiguous, and `key` is one int64. The first attempt at an
/// element takes its normal and its uniform, which vector code has drawn. The few later ones depend on the key.
struct DrawGamma {
  GRADWELL_OPERANDS(output, concentration, normals, uniforms, key);
  GRADWELL_OP(.name = "standard_gamma", .types = DType::float64);
};

/// `digammas` are those of the concentration plus 1. The parameter is the relative error to allow.
struct LogGammaSlope {
  GRADWELL_OPERANDS(output, concentration, digammas, logs);
  GRADWELL_OP(.name = "standard_gamma_backward", .types = DType::float64);
};

}  // namespace ops

/// By the method of Marsaglia and Tsang (2000). NaN unless the concentration is 1 or more.
inline double draw_gamma(double concentration, double normal, double uniform, const Philox& source) {
  if (!(concentration >= 1)) return std::numeric_limits<double>::quiet_NaN();
  if (std::isinf(concentration)) return concentration;
  const double d = concentration - 1.0 / 3;
  const double c = 1 / std::sqrt(9 * d);
  for (std::uint64_t attempt = 0;; ++attempt) {
    const double root = 1 + c * normal;
    const double v = root * root * root;
    const double squared = normal * normal;
    if (root > 0 &&
        (uniform < 1 - 0.0331 * squared * squared || std::log(uniform) < squared / 2 + d * (1 - v + std::log(v))))
      return d * v;
    const auto bits = source.block(attempt);
    const double radial = (bits[0] + (bits[1] + 0.5) * 0x1p-32) * 0x1p-32;
    normal = std::sqrt(-2 * std::log(radial)) * std::cos(bits[2] * (std::numbers::pi * 0x1p-32));
    uniform = (bits[3] + 0.5) * 0x1p-32;
  }
}

/// How log x moves with the concentration a, if x keeps its quantile P(a, x): -(dP/da) / (x dP/dx). This is the
/// implicit reparameterization of Figurnov, Mohamed and Mnih (2018).
inline double log_gamma_slope(double a, double digamma_above, double log_x, double tolerance) {
  if (!std::isfinite(a + log_x)) return std::numeric_limits<double>::quiet_NaN();
  const double x = std::exp(log_x);
  // Both expansions below need about 8 sqrt(a) terms. Two of the series in 1 / a leave a relative error under 0.05 /
  // a².
  if (a * a * tolerance > 0.05) {
    const double excess = x / a - 1;
    const double first = excess == 0 ? 1 : std::log1p(excess) / excess;
    const double second = std::abs(excess) < 0.01 ? 1.0 / 6 - excess / 12 + excess * excess / 20  // the other cancels
                                                  : ((1 - (1 + excess) * first) / excess + 0.5) / excess;
    return (first + second / a) / a;
  }
  if (x < a + 3) {
    // P = x^a e^-x / Γ(a + 1) times the sum of x^k / ((a + 1) ... (a + k)). `factor` is the derivative of a term's log.
    double term = 1;
    double factor = digamma_above - log_x;
    double total = factor;
    for (double k = a + 1; term * (1 + std::abs(factor)) > 0.1 * tolerance * std::abs(total); ++k) {
      const double inverse = 1 / k;
      term *= x * inverse;
      factor += inverse;
      total += term * factor;
    }
    return total / a;
  }
  // 1 - P = x^a e^-x / Γ(a) times Legendre's continued fraction. Lentz's method builds that as a product of factors
  // c * d, and the derivatives of their logarithms are carried along.
  double b = x + 1 - a;
  double d = 1 / b;
  double inverse_c = 0;
  double d_slope = d;
  double c_slope = 0;
  double fraction = d;
  double slope = log_x - (digamma_above - 1 / a) + d_slope;
  for (int i = 1; i < 100'000; ++i) {
    const double numerator = i * (a - i);
    b += 2;
    const double next_d = 1 / (b + numerator * d);
    const double c = b + numerator * inverse_c;
    d_slope = (1 - d * (i + numerator * d_slope)) * next_d;
    c_slope = (inverse_c * (i - numerator * c_slope) - 1) / c;
    d = next_d;
    inverse_c = 1 / c;
    fraction *= c * d;
    slope += c_slope + d_slope;
    if (std::abs(c * d - 1) + std::abs((c_slope + d_slope) / slope) < 0.1 * tolerance) break;
  }
  return fraction * slope;
}

inline constexpr std::int64_t gamma_grain = 256;

inline void draw_gamma_kernel(const Launch& launch) {
  using Op = ops::DrawGamma;
  auto* const output = launch.data<double>(Op::output);
  const auto* const concentration = launch.data<double>(Op::concentration);
  const auto* const normals = launch.data<double>(Op::normals);
  const auto* const uniforms = launch.data<double>(Op::uniforms);
  const auto key = static_cast<std::uint64_t>(*launch.data<std::int64_t>(Op::key));
  gradwell::parallel_for(launch.output().numel, gamma_grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      output[i] = draw_gamma(concentration[i], normals[i], uniforms[i], {key, static_cast<std::uint64_t>(i)});
  });
}

inline void log_gamma_slope_kernel(const Launch& launch) {
  using Op = ops::LogGammaSlope;
  auto* const output = launch.data<double>(Op::output);
  const auto* const concentration = launch.data<double>(Op::concentration);
  const auto* const digammas = launch.data<double>(Op::digammas);
  const auto* const logs = launch.data<double>(Op::logs);
  const auto tolerance = launch.parameters.as<double>();
  gradwell::parallel_for(launch.output().numel, gamma_grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      output[i] = log_gamma_slope(concentration[i], digammas[i], logs[i], tolerance);
  });
}

template <class Real>
Tensor<Real> log_gamma_slopes(const Tensor<Real>& concentration, const Tensor<Real>& logs, double tolerance) {
  const Tensor<Real> slopes = allocate_beside<Real>("rsample", logs, logs.shape());
  const Tensor<Real> spread = packed(concentration.detach().expand(logs.shape()));
  const Tensor<Real> digammas = packed(digamma(concentration.detach() + 1).expand(logs.shape()));
  const std::array<Operand, 4> operands{writes(slopes), reads(spread), reads(digammas), reads(logs)};
  run({&ops::LogGammaSlope::def, &log_gamma_slope_kernel, DType::float64, operands, tolerance});
  if (needs_grad(concentration)) {
    record("standard_gamma_backward", slopes, {concentration}, {}, [](Backward& /*pass*/) {
      fail({"backward: a Gamma, Beta or Dirichlet sample has no second derivative by its concentration"});
    });
  }
  return slopes;
}

/// The logarithms of draws of shape `shape`, to which the concentration broadcasts.
template <class T, class Real = double>
Tensor<Real> log_gamma_draws(const Tensor<T>& given, const Shape& shape) {
  const Tensor<Real> concentration = cast<Real>(given);
  const Device device = given.device();
  // Below 1, a draw for a + 1 times a uniform to the power 1 / a is one for a.
  const Tensor<Real> a = concentration.detach();
  const Tensor<bool> is_boosted = (a > 0) & (a < 1);
  const Tensor<Real> spread = packed(where(is_boosted, a + 1, a).expand(shape));
  const Tensor<Real> normals = randn<Real>(shape, device);
  const Tensor<Real> uniforms = rand<Real>(shape, device);
  const Tensor<std::int64_t> key = randint(std::numeric_limits<std::int64_t>::max(), {}, device);
  const Tensor<Real> draws = allocate_beside<Real>("rsample", given, shape);
  const std::array<Operand, 5> operands{writes(draws), reads(spread), reads(normals), reads(uniforms), reads(key)};
  run({&ops::DrawGamma::def, &draw_gamma_kernel, DType::float64, operands});
  const Tensor<Real> logs = log(draws) + where(is_boosted, log(1 - rand<Real>(shape, device)) / a, 0);
  if (needs_grad(concentration)) {
    record("standard_gamma", logs, {concentration}, {concentration, logs}, [](Backward& pass) {
      const double tolerance = sizeof(T) == sizeof(float) ? 1e-5 : 1e-10;
      pass.set(0, pass.grad<Real>() * log_gamma_slopes(pass.saved<Real>(0), pass.saved<Real>(1), tolerance));
    });
  }
  return logs;
}

}  // namespace gradwell::detail
