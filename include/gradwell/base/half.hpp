// The two 16-bit floating types. They store values and convert them, rounding to nearest even.
#pragma once

#include <bit>
#include <cstdint>

namespace gradwell {

/// A 16-bit float with 8 exponent bits and 7 fraction bits: the range of `float`, with less precision. Arithmetic on it
/// converts to `float`.
struct bfloat16 {
  std::uint16_t bits = 0;  ///< the raw encoding

  constexpr bfloat16() = default;
  /// Rounds to the nearest value, with ties to even. A NaN stays a NaN.
  constexpr bfloat16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;  // rounding could turn a NaN into infinity
    bits = static_cast<std::uint16_t>(is_nan ? (wide >> 16) | 0x40U : (wide + 0x7FFFU + ((wide >> 16) & 1U)) >> 16);
  }
  /// The exact value.
  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// An IEEE 754 half-precision float, with 5 exponent bits and 10 fraction bits. Its largest finite value is 65504.
/// Arithmetic on it converts to `float`.
struct float16 {
  std::uint16_t bits = 0;  ///< the raw encoding

  constexpr float16() = default;
  /// Rounds to the nearest value, with ties to even. Magnitudes of 65520 or more become infinite.
  constexpr float16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7FFFFFFFU;
    std::uint32_t narrow = 0;
    if (magnitude > 0x7F800000U) {
      narrow = 0x7E00U;
    } else if (magnitude >= std::bit_cast<std::uint32_t>(65520.0F)) {
      narrow = 0x7C00U;
    } else if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
      // Floats just above 0.5 are 2^-24 apart, as subnormal halves are, so this sum does the rounding.
      narrow = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FFU;
    } else {
      narrow = (magnitude - bias_gap + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    }
    bits = static_cast<std::uint16_t>(narrow | ((wide >> 16) & 0x8000U));
  }
  /// The exact value.
  constexpr operator float() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    std::uint32_t wide = (magnitude << 13) + bias_gap;
    if (magnitude >= 0x7C00U) wide |= 0x7F800000U;
    if (magnitude < 0x400U) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(wide | ((bits & 0x8000U) << 16));
  }

 private:
  static constexpr std::uint32_t bias_gap = (127U - 15U) << 23;
};

}  // namespace gradwell
