// Makes std::complex<float> and std::complex<double> element types.
#pragma once

#include <complex>
#include <concepts>
#include <type_traits>

#include "gradwell/tensor/type_rules.hpp"

namespace gradwell::detail {

template <std::floating_point T>
struct PartType<std::complex<T>> {
  using Type = T;
};

template <>
struct DTypeOf<std::complex<float>> {
  static constexpr DType value = DType::complex64;
};

template <>
struct DTypeOf<std::complex<double>> {
  static constexpr DType value = DType::complex128;
};

/// The complex type that holds T's values. Integers give std::complex<float>.
template <class T>
using ComplexOf =
    std::conditional_t<Untyped<T>, T, std::complex<std::conditional_t<std::same_as<PartOf<T>, double>, double, float>>>;

/// `ComplexOf`, at run time.
constexpr DType complex_type(DType dtype) {
  return part_type(dtype) == DType::float64 ? DType::complex128 : DType::complex64;
}

template <class T>
struct CommonElement<Tensor<T>, Tensor<std::complex<T>>> {
  using Type = std::complex<T>;
};
template <class T, class S>
struct CommonElement<Tensor<T>, std::complex<S>> {
  using Type = ComplexOf<T>;
};

}  // namespace gradwell::detail
