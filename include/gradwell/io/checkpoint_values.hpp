// Converts a checkpoint's numbers to and from variables, whose types may be narrower than the saved ones.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include "gradwell/ops/state.hpp"

namespace gradwell::detail {

template <class Number>
using StoredNumber = std::conditional_t<std::integral<Number>, std::int64_t, double>;

/// A `uint64_t` keeps its bits, so one of 2^63 or more is stored as a negative number.
template <class Number>
StoredNumber<Number> stored_number(Number number) {
  if constexpr (std::floating_point<Number>) {
    if (std::isfinite(number) && std::isinf(static_cast<double>(number)))
      fail({"Checkpoint: a long double is saved as a double, and this one is too large for that"});
  } else {
    static_assert(sizeof(Number) <= sizeof(std::int64_t), "gradwell: a Checkpoint holds integers of up to 64 bits");
  }
  return static_cast<StoredNumber<Number>>(number);  // NOLINT(bugprone-signed-char-misuse): an int8_t is a number
}

/// Converts a saved integer to `Number`, or throws if it does not fit. `was_unsigned` says how to read its bits.
template <std::integral Number>
Number narrowed_number(std::int64_t stored, bool was_unsigned) {
  constexpr auto lowest = std::int64_t{std::numeric_limits<Number>::lowest()};
  constexpr auto highest = std::uint64_t{std::numeric_limits<Number>::max()};
  const auto bits = static_cast<std::uint64_t>(stored);
  if (stored < 0 && !was_unsigned ? stored < lowest : bits > highest) {
    fail({"the saved ", was_unsigned ? join({bits}) : join({stored}), " does not fit a variable that holds ", lowest,
          " to ", highest, ": load it into the type that it was saved from"});
  }
  return static_cast<Number>(stored);
}

/// Converts a saved double to `Number`. It may round, but throws on underflow to zero or overflow to infinity.
template <std::floating_point Number>
Number narrowed_number(double stored, bool /*was_unsigned*/) {
  const auto number = static_cast<Number>(stored);
  if (std::isinf(number) != std::isinf(stored) || (number == 0) != (stored == 0))
    fail({"the saved ", stored, " does not fit a float: load it into a double"});
  return number;
}

}  // namespace gradwell::detail
