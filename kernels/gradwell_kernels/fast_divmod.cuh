// Division by a number that is known at launch, as a product and a shift (Granlund and Montgomery, 1994).
// A GPU has no divide instruction, and its routine for 64 bits costs more than a load.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cstdint>

namespace gradwell::detail::cuda {

struct Division {
  std::int64_t quotient;
  std::int64_t remainder;
};

struct FastDivmod {
  std::int64_t divisor;
  std::uint64_t multiplier;
  int shift;

  /// `divisor` is 1 or more.
  static FastDivmod by(std::int64_t divisor) {
    const auto wide = static_cast<std::uint64_t>(divisor);
    const auto shift = static_cast<int>(std::bit_width(wide - 1));
    const __uint128_t excess = (std::uint64_t{1} << shift) - wide;
    return {divisor, static_cast<std::uint64_t>((excess << 64) / wide) + 1, shift};
  }

  /// Exact for every `number` that is not negative.
  __device__ Division divide(std::int64_t number) const {
    const auto wide = static_cast<std::uint64_t>(number);
    const auto quotient = static_cast<std::int64_t>((__umul64hi(wide, multiplier) + wide) >> shift);
    return {quotient, number - quotient * divisor};
  }
};

}  // namespace gradwell::detail::cuda
