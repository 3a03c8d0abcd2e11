// Tensors filled with a constant or a sequence. A factory throws if a size is negative, or if memory runs out.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

#include "gradwell/ops/elementwise/copy.hpp"

namespace gradwell {
namespace detail {

template <class T>
std::string type_for_errors() {
  return join({std::is_signed_v<T> ? "int" : "uint", 8 * sizeof(T)});
}

/// A user's number as an element. One that an integer type cannot hold is an error.
template <class T, Scalar Value>
T element_from(const char* op, Value value) {
  if (!fits<T>(value)) fail({op, ": ", +value, " does not fit in ", type_for_errors<T>()});
  return convert<T>(value);
}

/// Whether T holds this whole number exactly.
template <class T>
bool holds_exactly(__int128_t whole) {
  const auto rounded = static_cast<double>(convert<T>(static_cast<double>(whole)));
  return std::abs(rounded) < 0x1p100 && static_cast<__int128_t>(rounded) == whole;
}

/// A factory's element type: `Named`, or float if the caller named none.
template <class Named>
using NamedOrFloat = std::conditional_t<std::is_void_v<Named>, float, Named>;

/// The value if T is float and the value is an integer that float cannot hold exactly. Otherwise 0.
template <class T, Scalar Value>
std::int64_t rounded_whole(Value value) {
  if constexpr (std::same_as<T, float> && std::integral<Value>) {
    if (!holds_exactly<float>(value)) return static_cast<std::int64_t>(value);
  }
  return 0;
}

/// Throws if `rounded_whole` found an integer. For callers that named no type: PyTorch would infer int64 and keep the
/// value exact, so our default of float must not round it silently.
inline void refuse_rounded_whole(const char* op, std::int64_t whole) {
  if (whole == 0) return;
  fail({op, ": the whole number ", whole, " does not fit in float32: name the type, as in ", op, "<std::int64_t>"});
}

GRADWELL_FUNCTION AnyTensor filled(const char* op, const ElementType& type, const Shape& shape, const Number& value,
                                   Backend& backend) {
  AnyTensor result = allocate(op, type, shape, backend);
  fill(op, result, value);
  return result;
}

template <class T>
Tensor<T> filled_on(const char* op, const Shape& shape, const Number& value, Device device) {
  return typed<T>(filled(op, element_type<T>(), shape, value, backend_of(device)));
}

/// With the type and the device of `neighbour`.
template <class T>
Tensor<T> filled_beside(const char* op, const Tensor<T>& neighbour, const Shape& shape, const Number& value) {
  return typed<T>(filled(op, ops_of(neighbour), shape, value, view_of(neighbour).backend()));
}

template <class T>
Tensor<T> sequence(const char* op, std::int64_t count, const ops::FillSequence::Parameters& steps, Device device) {
  const auto result = allocate_on<Widened<T>>(op, {count}, device);
  launch<ops::FillSequence, Widened<T>>(result.dtype(), {.output = writes(result)}, steps);
  return cast<T>(result);
}

/// A float as the shortest decimal that rounds to it. 0.01f is a little under 0.01, so 100 steps would not reach 1.
template <class Value>
auto as_written(Value number) {
  if constexpr (std::same_as<Value, float>) {
    for (std::int64_t power = 1; power <= 1'000'000'000'000; power *= 10) {
      const double decimal = std::round(double{number} * static_cast<double>(power)) / static_cast<double>(power);
      if (static_cast<float>(decimal) == number) return decimal;
    }
    return double{number};
  } else {
    return number;
  }
}

template <class T>
Tensor<T> new_empty_method(Method /*tag*/, const Tensor<T>& tensor, const Shape& shape) {
  return allocate_beside<T>("new_empty", tensor, shape);
}

template <class T>
AnyTensor to_type_method(Method /*tag*/, const Tensor<T>& tensor, DType dtype) {
  return cast(tensor, dtype);
}

template <class T, class U>
Tensor<U> type_as_method(Method /*tag*/, const Tensor<T>& tensor, const Tensor<U>& other) {
  return cast_like(tensor, other);
}

template <class T, class U>
U converted_item_method(Method /*tag*/, const Tensor<T>& tensor, U /*type*/) {
  if constexpr (Untyped<T>) {
    if (tensor.dtype() == DType::int64) return element_from<U>("item", typed<std::int64_t>(tensor).item());
  }
  return element_from<U>("item", tensor.item());
}

}  // namespace detail

/// A row-major tensor whose elements are not set.
/// @throws Error if a size is negative.
template <class T = float>
Tensor<T> empty(const Shape& shape, Device device = {}) {
  return detail::allocate_on<T>("empty", shape, device);
}

/// A tensor with every element equal to `value`. The element type is float, unless one is named.
/// @throws Error if the value overflows that type, or if none is named and float would round an integer.
template <class T = void, detail::Scalar Value>
Tensor<detail::NamedOrFloat<T>> full(const Shape& shape, Value value, Device device = {}) {
  using namespace detail;
  if constexpr (std::is_void_v<T>) refuse_rounded_whole("full", rounded_whole<float>(value));
  return filled_on<NamedOrFloat<T>>("full", shape, value, device);
}

/// A tensor of zeros.
/// @throws Error if a size is negative.
template <class T = float>
Tensor<T> zeros(const Shape& shape, Device device = {}) {
  return detail::filled_on<T>("zeros", shape, 0, device);
}

/// A tensor of ones.
/// @throws Error if a size is negative.
template <class T = float>
Tensor<T> ones(const Shape& shape, Device device = {}) {
  return detail::filled_on<T>("ones", shape, 1, device);
}

/// A tensor with the input's shape, type, device and order in memory, whose elements are not set.
template <class T>
Tensor<T> empty_like(const Tensor<T>& input) {
  return detail::typed<T>(detail::allocate_like("empty_like", detail::ops_of(input), detail::view_of(input)));
}

/// `empty_like`, with every element equal to `value`.
/// @throws Error if the value does not fit the input's type.
template <class T, detail::Scalar Value>
Tensor<T> full_like(const Tensor<T>& input, Value value) {
  return empty_like(input).fill_(value);
}

/// `empty_like`, filled with zeros.
template <class T>
Tensor<T> zeros_like(const Tensor<T>& input) {
  return full_like(input, 0);
}

/// `empty_like`, filled with ones.
template <class T>
Tensor<T> ones_like(const Tensor<T>& input) {
  return full_like(input, 1);
}

/// A matrix [rows, columns] with ones on its diagonal, and zeros elsewhere.
template <class T = float>
Tensor<T> eye(std::int64_t rows, std::int64_t columns, Device device = {}) {
  using namespace detail;
  Tensor<T> result = filled_on<T>("eye", {rows, columns}, 0, device);
  const View diagonal = make_view("eye", view_of(result).storage, {{std::min(rows, columns)}, {columns + 1}, 0});
  launch_copy(diagonal, immediate(convert<PartOf<T>>(1)));
  return result;
}

/// The identity matrix [size, size].
template <class T = float>
Tensor<T> eye(std::int64_t size, Device device = {}) {
  return eye<T>(size, size, device);
}

/// The values from `start` up to, and not including, `end`, `step` apart. The element type is float, unless one is
/// named.
/// @throws Error if the steps lead away from `end`, or if all three are integers and T cannot hold one of the values
/// exactly.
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
    return sequence<T>("arange", count, {.of_integers = {convert<std::int64_t>(start), convert<std::int64_t>(step)}},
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
    return sequence<T>("arange", count,
                       {.of_floats = {static_cast<double>(as_written(start)), static_cast<double>(stride)}}, device);
  }
}

/// `arange(start, end, 1)`
template <class T = float, detail::Scalar Start, detail::Scalar End>
Tensor<T> arange(Start start, End end, Device device = {}) {
  return arange<T>(start, end, 1, device);
}

/// `arange(0, end, 1)`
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
  return sequence<T>("linspace", steps, {.of_floats = {start, step, end, true}}, device);
}

}  // namespace gradwell
