// Window functions. A periodic window is the symmetric one of one more sample, without its last.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "gradwell/ops/creation/from_values.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell {

/// Options of `hann_window`.
struct HannOptions {
  bool periodic = true;  ///< for `stft`; false gives the symmetric window, for designing filters
};

/// Options of `hamming_window`.
struct HammingOptions {
  bool periodic = true;  ///< as in HannOptions
  double alpha = 0.54;   ///< the constant term
  double beta = 0.46;    ///< the cosine's amplitude
};

/// Options of `kaiser_window`.
struct KaiserOptions {
  bool periodic = true;  ///< as in HannOptions
  double beta = 12;      ///< a larger one lowers the side lobes, and widens the main lobe
};

namespace detail {

/// The number of steps from one end of the symmetric window to the other.
template <class T>
double window_span(const char* op, std::int64_t length, bool periodic) {
  static_assert(Floating<T>, "gradwell: a window needs a floating type");
  if (length < 0) fail({op, ": window_length must be 0 or more, but is ", length});
  return static_cast<double>(periodic ? length : length - 1);
}

template <class T>
Tensor<T> cosine_window(const char* op, std::int64_t length, const HammingOptions& options, Device device) {
  const double span = window_span<T>(op, length, options.periodic);
  if (length <= 1) return ones<T>({length}, device);
  const auto angles = sequence<Widened<T>>(op, length, {.of_floats = {0, 2 * std::numbers::pi / span}}, device);
  return cast<T>(cos(angles).mul_(-options.beta).add_(options.alpha));
}

/// I₀(beta * √u) / I₀(beta) as a power series in u, from the highest power down. I₀ is the modified Bessel function.
inline std::vector<double> kaiser_series(double beta) {
  std::vector<double> terms{1};
  double total = 1;
  while (terms.back() > 0x1p-60 * total) {
    const double ratio = beta / static_cast<double>(2 * terms.size());
    total += terms.emplace_back(terms.back() * ratio * ratio);
  }
  for (double& term : terms) term /= total;
  return {terms.rbegin(), terms.rend()};
}

}  // namespace detail

/// The Hann window, (1 - cos(2πn / N)) / 2. The element type is float, unless one is named.
/// @throws Error if the length is negative.
template <class T = float>
Tensor<T> hann_window(std::int64_t window_length, const HannOptions& options = {}, Device device = {}) {
  return detail::cosine_window<T>("hann_window", window_length, {options.periodic, 0.5, 0.5}, device);
}

/// The Hamming window, alpha - beta * cos(2πn / N), with the rules of `hann_window`.
template <class T = float>
Tensor<T> hamming_window(std::int64_t window_length, const HammingOptions& options = {}, Device device = {}) {
  return detail::cosine_window<T>("hamming_window", window_length, options, device);
}

/// The Kaiser window, with the rules of `hann_window`. It is computed on the host, in double.
/// @throws Error if the size of beta exceeds 700, where the Bessel function overflows.
template <class T = float>
Tensor<T> kaiser_window(std::int64_t window_length, const KaiserOptions& options = {}, Device device = {}) {
  using namespace detail;
  const double span = window_span<T>("kaiser_window", window_length, options.periodic);
  if (!(std::abs(options.beta) <= 700)) fail({"kaiser_window: beta must be from -700 to 700, but is ", options.beta});
  if (window_length <= 1) return ones<T>({window_length}, device);
  const std::vector<double> series = kaiser_series(options.beta);
  return from_host<T>(window_length, {window_length}, device, [&](T* values) {
    const auto last = static_cast<std::int64_t>(span);
    for (std::int64_t i = 0; 2 * i <= last; ++i) {
      const double u = 4 * static_cast<double>(i) * static_cast<double>(last - i) / (span * span);
      double value = 0;
      for (const double term : series) value = value * u + term;
      values[i] = convert<T>(value);
      if (last - i < window_length) values[last - i] = values[i];
    }
  });
}

}  // namespace gradwell
