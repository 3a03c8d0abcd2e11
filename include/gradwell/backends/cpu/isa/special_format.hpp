// The coefficients of the special functions, for float and double.
#pragma once

#include <array>

#include "gradwell/backends/cpu/isa/float_format.hpp"

namespace gradwell::detail::cpu {

/// The fits are Chebyshev interpolants: of erfc(x) exp(x^2) (x + c) in (x - c) / (x + c), from 1/2 to where erfc
/// underflows, and of lgamma(2 + t) / t from -1/2 to 1/2.
template <class T>
struct SpecialFormat {
  static constexpr bool single = FloatFormat<T>::single;
  static constexpr T erfc_center = single ? 3 : 4;
  static constexpr T erfc_limit = single ? T(10.1) : T(27.3);
  // NOLINTBEGIN(modernize-use-std-numbers): a fitted coefficient is only near a constant
  static constexpr auto erfc_fit = [] {
    if constexpr (single) {
      return std::array<double, 9>{1.0740069246526618,     -0.8833943693073056,  0.5902265079422667,
                                   -0.3104702967476943,    0.11955807674303916,  -0.02679235008003835,
                                   -0.0013755903836437252, 0.002869576417307143, -0.00024348774535755443};
    } else {
      return std::array<double, 21>{1.095995661000491,       -0.976548729080882,      0.773208702265237,
                                    -0.5408538313132365,     0.330851587878028,       -0.1740109372398942,
                                    0.07638151490877701,     -0.02637005334076514,    0.006112055664320777,
                                    -0.00028095886379903847, -0.00045505276318614016, 0.00017681282304329098,
                                    -3.6347290119307664e-06, -1.8860952179520688e-05, 4.692868063118488e-06,
                                    1.4244411011604822e-06,  -8.428196352237357e-07,  -7.598036220698728e-08,
                                    1.1968928061689266e-07,  1.2676250372663287e-09,  -1.22193051681457e-08};
    }
  }();
  static constexpr auto log_gamma_fit = [] {
    if constexpr (single) {
      return std::array<double, 8>{0.4227843426470044,     0.3224670300514728,    -0.06735326573945029,
                                   0.02058123942781242,    -0.007366421845287885, 0.00288196555904312,
                                   -0.0013125623822621145, 0.0005631591990363806};
    } else {
      return std::array<double, 18>{0.42278433509846713,    0.3224670334241132,      -0.06735230105319563,
                                    0.02058080842778338,    -0.007385551028935545,   0.002890510330865901,
                                    -0.0011927539009983087, 0.0005096695196526673,   -0.00022315497746292723,
                                    9.945761692157133e-05,  -4.4923727564247656e-05, 2.050601970174762e-05,
                                    -9.45628851510172e-06,  4.3828545383846665e-06,  -1.9743106888421067e-06,
                                    9.242852225162277e-07,  -5.811277768921246e-07,  2.7475390051909663e-07};
    }
  }();
  // NOLINTEND(modernize-use-std-numbers)
  /// Bernoulli's numbers B(2k) over 2k (2k - 1).
  static constexpr std::array<double, 8> stirling_series{1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                                                         1.0 / 1188, -691.0 / 360360, 1.0 / 156,  -3617.0 / 122400};
  /// 2/3, 2/5 and so on: enough for the arctangent up to tan(pi / 8).
  static constexpr auto atan_series = atanh_coefficients<(single ? 8 : 19)>();
  /// log10(2) in two parts, like `ln2_high` and `ln2_low`.
  static constexpr T log10_2_high = T(0x1.344p-2);
  static constexpr T log10_2_low = T(4.6050389811952137389e-06);
};

}  // namespace gradwell::detail::cpu
