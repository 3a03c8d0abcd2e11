// Tensors filled with a constant or a sequence.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

#include "gradwell/ops/copy.hpp"

namespace gradwell {
namespace detail {

template <class T>
Tensor<T> allocate_on(const char* op, const Shape& shape, Device device) {
  return typed<T>(allocate(op, element_type<T>(), shape, backend_of(device)));
}

template <class T, class Number>
Tensor<T> filled(const char* op, const Shape& shape, Number value, Device device) {
  const T element = fill_value<T>(op, value);
  Tensor<T> result = allocate_on<T>(op, shape, device);
  fill_with(result, immediate(element));
  return result;
}

template <class T, class Steps>
Tensor<T> sequence(const char* op, std::int64_t count, const Steps& steps, Device device) {
  const auto result = allocate_on<Widened<T>>(op, {count}, device);
  launch("sequence", &cpu::sequence_kernel<Widened<T>>, {writes(result)}, steps);
  return cast<T>(result);
}

/// A float as the shortest decimal that rounds to it. 0.01f is a little under 0.01, so 100 steps would not reach 1.
template <class Number>
auto as_written(Number number) {
  if constexpr (std::same_as<Number, float>) {
    for (std::int64_t power = 1; power <= 1'000'000'000'000; power *= 10) {
      const double decimal = std::round(double{number} * static_cast<double>(power)) / static_cast<double>(power);
      if (static_cast<float>(decimal) == number) return decimal;
    }
    return double{number};
  } else {
    return number;
  }
}

}  // namespace detail

/// The elements are not set.
template <class T = float>
Tensor<T> empty(const Shape& shape, Device device = {}) {
  return detail::allocate_on<T>("empty", shape, device);
}

/// The element type is float, unless one is named.
/// @throws Error if the value overflows that type, or if none is named and float would round an integer.
template <class T = void, detail::Scalar Number>
Tensor<detail::NamedOrFloat<T>> full(const Shape& shape, Number value, Device device = {}) {
  using namespace detail;
  if constexpr (std::is_void_v<T>) refuse_rounded_whole("full", rounded_whole<float>(value));
  return filled<NamedOrFloat<T>>("full", shape, value, device);
}

template <class T = float>
Tensor<T> zeros(const Shape& shape, Device device = {}) {
  return detail::filled<T>("zeros", shape, 0, device);
}

template <class T = float>
Tensor<T> ones(const Shape& shape, Device device = {}) {
  return detail::filled<T>("ones", shape, 1, device);
}

/// The `_like` factories keep the shape, type, device and order in memory.
template <class T>
Tensor<T> empty_like(const Tensor<T>& input) {
  return detail::typed<T>(detail::allocate_like("empty_like", detail::element_type<T>(), detail::view_of(input)));
}

template <class T, detail::Scalar Number>
Tensor<T> full_like(const Tensor<T>& input, Number value) {
  return empty_like(input).fill_(value);
}

template <class T>
Tensor<T> zeros_like(const Tensor<T>& input) {
  return full_like(input, 0);
}

template <class T>
Tensor<T> ones_like(const Tensor<T>& input) {
  return full_like(input, 1);
}

template <class T = float>
Tensor<T> eye(std::int64_t rows, std::int64_t columns, Device device = {}) {
  using namespace detail;
  Tensor<T> result = filled<T>("eye", {rows, columns}, 0, device);
  const View diagonal = make_view("eye", view_of(result).storage, {{std::min(rows, columns)}, {columns + 1}, 0});
  launch("copy", &cpu::copy_kernel<>, {writes(diagonal), immediate(convert<T>(1))});
  return result;
}

template <class T = float>
Tensor<T> eye(std::int64_t size, Device device = {}) {
  return eye<T>(size, size, device);
}

/// From `start` up to, and not including, `end`.
/// @throws Error if all three are integers, and T cannot hold one of the values exactly.
template <class T = float, detail::Scalar Start, detail::Scalar End, detail::Scalar Step>
Tensor<T> arange(Start start, End end, Step step, Device device = {}) {
  using namespace detail;
  require_number<T>();
  const auto check = [&](bool holds, const char* fault) {
    if (!holds) fail({"arange: from ", +start, " to ", +end, " in steps of ", +step, " ", fault});
  };
  constexpr bool whole = std::integral<Start> && std::integral<End> && std::integral<Step>;
  using Wide = std::conditional_t<whole, __int128_t, double>;
  const Wide span = static_cast<Wide>(as_written(end)) - static_cast<Wide>(as_written(start));
  const auto stride = static_cast<Wide>(as_written(step));
  check(std::isfinite(static_cast<double>(span)) && ((stride > 0 && span >= 0) || (stride < 0 && span <= 0)),
        "never arrives");
  check(span / stride < static_cast<Wide>(0x1p59), "has too many elements");
  auto count = static_cast<std::int64_t>(span / stride);
  if (whole ? count * stride != span : count < span / stride) ++count;

  if constexpr (std::integral<T>) {
    check(static_cast<Wide>(convert<std::int64_t>(start)) == static_cast<Wide>(start) &&
              static_cast<Wide>(convert<std::int64_t>(step)) == stride,
          "does not give integers");
    check(count == 0 || (fits<T>(start) && fits<T>(static_cast<Wide>(start) + (count - 1) * stride)),
          "leaves the element type's range");
    return sequence<T>("arange", count, IntegerSequence{convert<std::int64_t>(start), convert<std::int64_t>(step)},
                       device);
  } else {
    if constexpr (whole) {
      // The gaps between floats are widest at the ends, so the two values at each end decide for all.
      for (const std::int64_t place : {std::int64_t{0}, std::int64_t{1}, count - 2, count - 1}) {
        if (place < 0 || place >= count || holds_exactly<T>(static_cast<Wide>(start) + place * stride)) continue;
        fail({"arange: from ", +start, " to ", +end, " gives a whole number that does not fit in ", dtype_of<T>,
              ": use arange<std::int64_t>"});
      }
    }
    return sequence<T>("arange", count, Sequence{static_cast<double>(as_written(start)), static_cast<double>(stride)},
                       device);
  }
}

template <class T = float, detail::Scalar Start, detail::Scalar End>
Tensor<T> arange(Start start, End end, Device device = {}) {
  return arange<T>(start, end, 1, device);
}

template <class T = float, detail::Scalar End>
Tensor<T> arange(End end, Device device = {}) {
  return arange<T>(0, end, 1, device);
}

/// `steps` evenly spaced values, with both ends included.
template <class T = float>
Tensor<T> linspace(double start, double end, std::int64_t steps, Device device = {}) {
  using namespace detail;
  require_floating<T>();
  const double step = steps > 1 ? (end - start) / static_cast<double>(steps - 1) : 0;
  return sequence<T>("linspace", steps, Sequence{start, step, end, true}, device);
}

}  // namespace gradwell
