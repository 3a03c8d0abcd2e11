// The constants behind the vector math functions.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <type_traits>

#include "gradwell/cpu/isa/vector_types.hpp"

namespace gradwell::detail::cpu {

/// 1/first!, 1/(first + step)!, and so on.
template <std::size_t terms>
constexpr std::array<double, terms> inverse_factorials(std::size_t first, std::size_t step) {
  std::array<double, terms> series{};
  for (std::size_t i = 0; i < terms; ++i) {
    double factorial = 1;
    for (std::size_t k = 2; k <= first + i * step; ++k) factorial *= static_cast<double>(k);
    series[i] = 1 / factorial;
  }
  return series;
}

/// 2/3, 2/5, 2/7, and so on.
template <std::size_t terms>
constexpr std::array<double, terms> atanh_coefficients() {
  std::array<double, terms> series{};
  for (std::size_t i = 0; i < terms; ++i) series[i] = 2 / static_cast<double>(2 * i + 3);
  return series;
}

template <class T>
struct FloatFormat {
  static constexpr bool single = std::is_same_v<T, float>;
  static constexpr int mantissa = std::numeric_limits<T>::digits - 1;
  static constexpr UnsignedLike<T> mantissa_mask = (UnsignedLike<T>{1} << mantissa) - 1;
  static constexpr unsigned bias = std::numeric_limits<T>::max_exponent - 1;
  /// Adding it rounds to an integer, which then stands in the low bits.
  static constexpr T rounder = T(1.5) * static_cast<T>(mantissa_mask + 1);

  /// ln 2 in two parts. The first is so short that its product with any exponent is exact.
  static constexpr T ln2_high = T(0x1.62e4p-1);
  static constexpr T ln2_low = T(1.42860682030941723212e-6);
  static constexpr T exp_lowest = single ? -104 : -746;
  static constexpr T exp_highest = single ? 89 : 710;

  static constexpr auto exp_series = inverse_factorials<(single ? 6 : 12)>(2, 1);
  static constexpr auto sine_series = inverse_factorials<(single ? 7 : 11)>(1, 2);
  static constexpr auto atanh_series = atanh_coefficients<(single ? 4 : 10)>();
};

/// Integer exponents are not negative, and integer results wrap.
template <class T>
T scalar_power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    std::uint64_t result = 1;
    auto square = static_cast<std::uint64_t>(static_cast<UnsignedLike<T>>(base));
    for (auto rest = static_cast<UnsignedLike<T>>(exponent); rest != 0; rest >>= 1, square *= square) {
      if ((rest & 1U) != 0) result *= square;
    }
    return static_cast<T>(result);
  }
}

}  // namespace gradwell::detail::cpu
