// The constants behind the vector math functions.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <type_traits>

#include "gradwell/backends/cpu/isa/vector_types.hpp"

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

/// Taylor coefficients of erf(x) / x, as a series in -x^2.
template <std::size_t terms>
constexpr std::array<double, terms> erf_coefficients() {
  std::array<double, terms> series = inverse_factorials<terms>(0, 1);
  for (std::size_t i = 0; i < terms; ++i) series[i] *= 2 * std::numbers::inv_sqrtpi / static_cast<double>(2 * i + 1);
  return series;
}

/// Chebyshev interpolants of erfc(x) exp(x^2) from 1 to `erf_limit`, in (x - erfc_center) / (x + erfc_center).
template <bool single>
constexpr auto erfc_coefficients() {
  if constexpr (single) {
    return std::array<double, 6>{0.25539564033045964,  -0.4271858882870654,  0.24166402506158718,
                                 -0.07897195229375492, 0.003592670700682327, 0.006837366787588274};
  } else {
    return std::array<double, 15>{0.2108063640611436,      -0.37173673394897294,    0.2517131932174488,
                                  -0.12503305237891782,    0.03992253907546523,     -0.003993701160123029,
                                  -0.0026423659518134547,  0.0008759152875774328,   0.0002283799633257643,
                                  -0.00012887483134837842, -3.4175718896856294e-05, 1.8596747731144528e-05,
                                  7.499735050763299e-06,   -2.2328516517555215e-06, -1.587633893127344e-06};
  }
}

template <class T>
struct FloatFormat {
  static constexpr bool single = std::is_same_v<T, float>;
  static constexpr int mantissa = std::numeric_limits<T>::digits - 1;
  static constexpr UnsignedLike<T> mantissa_mask = (UnsignedLike<T>{1} << mantissa) - 1;
  static constexpr unsigned bias = std::numeric_limits<T>::max_exponent - 1;
  /// Adding this rounds a value to an integer, and leaves that integer in the low bits of the mantissa.
  static constexpr T rounder = T(1.5) * static_cast<T>(mantissa_mask + 1);

  /// ln 2 in two parts (Cody-Waite). The first has so few bits that its product with any exponent is exact.
  /// NOLINTNEXTLINE(modernize-use-std-numbers): only the leading bits
  static constexpr T ln2_high = T(0x1.62e4p-1);
  static constexpr T ln2_low = T(1.42860682030941723212e-6);
  static constexpr T exp_lowest = single ? -104 : -746;
  static constexpr T exp_highest = single ? 89 : 710;

  static constexpr auto exp_series = inverse_factorials<(single ? 6 : 12)>(2, 1);
  static constexpr auto sine_series = inverse_factorials<(single ? 7 : 11)>(1, 2);
  static constexpr auto cosine_series = inverse_factorials<(single ? 6 : 9)>(0, 2);
  /// pi/2 in four parts (Cody-Waite). All but the last have so few bits that multiplying them by the quadrant count is
  /// exact, for arguments up to `sine_limit`.
  static constexpr auto half_pi_parts =
      single ? std::array<double, 4>{0x1.92p0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68c234p-39}
             : std::array<double, 4>{0x1.921fb54p0, 0x1.10b4611p-30, 0x1.4c4c662p-59, 0x1.1701b839a252p-88};
  static constexpr T sine_limit = single ? 8192 : 1e7;
  static constexpr auto erf_series = erf_coefficients<(single ? 10 : 18)>();
  static constexpr auto erfc_fit = erfc_coefficients<single>();
  static constexpr T erfc_center = single ? 2 : 2.5;
  static constexpr T erf_limit = single ? 4 : 6;  ///< beyond it, erf rounds to 1
  // Minimax fits for float: 2^x from -1/2 to 1/2, exp(x) over the same results, and log2 of the normal distribution's
  // tail beyond x, up to the limit.
  // NOLINTBEGIN(modernize-use-std-numbers): a fitted coefficient is only near ln 2
  static constexpr std::array<double, 6> exp2_fit{
      1, 0.6931469775944652, 0.24022242078466408, 0.055507337472923246, 0.009671513081482615, 0.0013264727231083635};
  // NOLINTEND(modernize-use-std-numbers)
  static constexpr std::array<double, 6> exp_fit{
      1, 0.9999997071827084, 0.4999914951632766, 0.16667636206934147, 0.041897931210844834, 0.008290314736578621};
  static constexpr std::array<double, 10> normal_tail_fit{-1,
                                                          -1.1511066418818643,
                                                          -0.45919474758575246,
                                                          -0.052534298527265114,
                                                          0.007105475070467485,
                                                          -0.00014956825730357871,
                                                          -0.00019602122061475671,
                                                          4.808580564560211e-05,
                                                          -5.250549827556794e-06,
                                                          2.3117229464020284e-07};
  static constexpr T normal_tail_limit = T(5.6);  ///< beyond it, the tail is under 2e-8
  static constexpr auto atanh_series = atanh_coefficients<(single ? 4 : 10)>();
};

/// An integer exponent must not be negative. Integer results wrap on overflow.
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
