// The ways to make a complex tensor that the core's factories lack. `zeros`, `ones`, `eye`, `empty`, `from_blob` and
// `tensor` with braces take a complex type as they are.
#pragma once

#include <algorithm>
#include <complex>
#include <numbers>
#include <vector>

#include "gradwell/ops/complex/arithmetic.hpp"
#include "gradwell/ops/creation/from_values.hpp"

namespace gradwell {
namespace detail {

inline Shape with_pairs(Shape shape) {
  shape.push_back(2);
  return shape;
}

}  // namespace detail

/// A tensor of `shape` that copies a vector of complex numbers, in row-major order.
/// @throws Error if the count does not fit the shape.
template <class Named = void, class S>
Tensor<detail::NamedOr<Named, std::complex<S>>> tensor(const std::vector<std::complex<S>>& values, const Shape& shape,
                                                       Device device = {}) {
  using T = detail::NamedOr<Named, std::complex<S>>;
  return detail::from_host<T>(std::ssize(values), shape, device, [&](T* next) {
    for (const std::complex<S>& value : values) *next++ = static_cast<T>(value);
  });
}

/// A copy of a vector of complex numbers, with one dimension.
template <class Named = void, class S, detail::DeviceArgument D = Device>
Tensor<detail::NamedOr<Named, std::complex<S>>> tensor(const std::vector<std::complex<S>>& values, D device = {}) {
  return tensor<Named>(values, Shape{values.size()}, device);
}

/// A tensor with every element equal to a complex number. It has that number's type, unless one is named.
template <class Named = void, class S>
Tensor<detail::NamedOr<Named, std::complex<S>>> full(const Shape& shape, std::complex<S> value, Device device = {}) {
  using T = detail::NamedOr<Named, std::complex<S>>;
  const Tensor<T> result = detail::allocate_on<T>("full", shape, device);
  return result.copy_(detail::complex_operand(result, value));
}

/// Complex values whose parts are uniform from 0 up to, and not including, 1.
template <detail::Complex T>
Tensor<T> rand(const Shape& shape, Device device = {}) {
  using namespace detail;
  return typed<T>(from_pairs(rand<PartOf<T>>(with_pairs(shape), device)));
}

/// Values from the standard complex normal distribution: each part has variance 1/2.
template <detail::Complex T>
Tensor<T> randn(const Shape& shape, Device device = {}) {
  using namespace detail;
  return typed<T>(from_pairs(empty<PartOf<T>>(with_pairs(shape), device).normal_(0, 1 / std::numbers::sqrt2)));
}

}  // namespace gradwell
