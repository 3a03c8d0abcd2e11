// Random tensors.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/ops/creation/factories.hpp"
#include "gradwell/ops/creation/from_values.hpp"
#include "gradwell/ops/elementwise/arithmetic.hpp"
#include "gradwell/ops/elementwise/comparisons.hpp"
#include "gradwell/ops/random/generators.hpp"

namespace gradwell {
namespace detail {

/// `Op` is Uniform, Normal or Bernoulli, and `type` is floating.
template <class Op, class K>
AnyTensor draw(const char* op, const ElementOps& type, const Shape& shape, Device device,
               const RandomParameters& parameters) {
  const bool is_narrow = may_be_half<K> && is_half(type.dtype);
  AnyTensor result = allocate(op, is_narrow ? element_type<float>() : type, shape, backend_of(device));
  launch<Op, Widened<K>>(result.dtype(), {.output = writes(result), .generator = updates(generators().on(device))},
                         parameters);
  if constexpr (may_be_half<K>) {
    if (!is_narrow) return result;
    Tensor<K> rounded = typed<K>(type.convert(result));
    // Rounding may reach the end that a uniform distribution excludes.
    if constexpr (Op::distribution == Distribution::uniform)
      return where(rounded < parameters.second, rounded, parameters.first);
    return rounded;
  }
  return result;
}
GRADWELL_COMPILE_ONCE(draw<ops::Uniform, AnyType>);
GRADWELL_COMPILE_ONCE(draw<ops::Normal, AnyType>);

/// Values are drawn in row-major order, whatever the target's strides.
template <class Op, class K>
void draw_into(const char* op, const AnyTensor& target, const RandomParameters& parameters) {
  if (check_write(op, target, {}) || !target.is_contiguous() || is_half(target.dtype())) {
    copy_into(target, draw<Op, K>(op, ops_of(target), target.shape(), target.device(), parameters));
  } else {
    launch<Op, Widened<K>>(
        target.dtype(), {.output = writes(target), .generator = updates(generators().on(target.device()))}, parameters);
  }
}
GRADWELL_COMPILE_ONCE(draw_into<ops::Uniform, AnyType>);
GRADWELL_COMPILE_ONCE(draw_into<ops::Normal, AnyType>);

template <class T>
void uniform_method(Method /*tag*/, const Tensor<T>& self, double from, double to) {
  check_floating("uniform_", self);
  if (!(from <= to) || !std::isfinite(Number(to - from).rounded_to(self.dtype()).real()))
    fail({"uniform_: expected a finite range with from <= to, got ", from, " and ", to});
  draw_into<ops::Uniform, Kernels<T>>("uniform_", self, {from, to});
}

template <class T>
void normal_method(Method /*tag*/, const Tensor<T>& self, double mean, double std) {
  check_floating("normal_", self);
  if (!(std >= 0)) fail({"normal_: std must be 0 or more, but is ", std});
  draw_into<ops::Normal, Kernels<T>>("normal_", self, {mean, std});
}

/// Whether the type holds `value`, and every integer between it and 0, exactly.
GRADWELL_FUNCTION bool counts_to(DType dtype, std::int64_t value) {
  if (!is_floating(dtype)) return Number(value).is_exact_in(dtype);
  const int digits = dtype == DType::bfloat16 ? 8 : dtype == DType::float16 ? 11 : dtype == DType::float32 ? 24 : 53;
  return value <= std::int64_t{1} << digits && value >= -(std::int64_t{1} << digits);
}

/// As int64, for a tensor of `dtype`.
GRADWELL_LAZY Tensor<std::int64_t> randint_impl(std::int64_t low, std::int64_t high, const Shape& shape, Device device,
                                                DType dtype) {
  if (low >= high) fail({"randint: low must be less than high, but they are ", low, " and ", high});
  if (!counts_to(dtype, low) || !counts_to(dtype, high - 1))
    fail({"randint: ", low, " to ", high - 1, " does not fit in ", dtype});
  auto result = allocate_on<std::int64_t>("randint", shape, device);
  launch<ops::Randint, std::int64_t>(DType::int64,
                                     {.output = writes(result), .generator = updates(generators().on(device))},
                                     {low, static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low)});
  return result;
}
GRADWELL_COMPILE_ONCE(randint_impl<>);

}  // namespace detail

/// Floating values that are uniform from 0 up to, and not including, 1. It draws from the device's generator.
template <class T = float>
Tensor<T> rand(const Shape& shape, Device device = {}) {
  using namespace detail;
  require_floating<T>();
  return typed<T>(draw<ops::Uniform, Kernels<T>>("rand", element_type<T>(), shape, device, {0, 1}));
}

/// Floating values from the standard normal distribution.
template <class T = float>
Tensor<T> randn(const Shape& shape, Device device = {}) {
  using namespace detail;
  require_floating<T>();
  return typed<T>(draw<ops::Normal, Kernels<T>>("randn", element_type<T>(), shape, device, {0, 1}));
}

/// Whole numbers that are uniform from `low` up to, and not including, `high`.
/// @throws Error if the range is empty, or if T cannot hold all of it exactly.
template <class T = std::int64_t>
Tensor<T> randint(std::int64_t low, std::int64_t high, const Shape& shape, Device device = {}) {
  return cast<T>(detail::randint_impl(low, high, shape, device, dtype_of<T>));
}

/// `randint(0, high, shape, device)`
template <class T = std::int64_t>
Tensor<T> randint(std::int64_t high, const Shape& shape, Device device = {}) {
  return randint<T>(0, high, shape, device);
}

/// The numbers from 0 to `count` - 1, in random order.
/// @throws Error if T cannot hold them exactly.
template <class T = std::int64_t>
Tensor<T> randperm(std::int64_t count, Device device = {}) {
  using namespace detail;
  if (count > 0 && !counts_to(dtype_of<T>, count - 1))
    fail({"randperm: ", count - 1, " does not fit in ", dtype_of<T>});
  const auto result = allocate_on<std::int64_t>("randperm", {count}, device);
  launch<ops::Randperm, std::int64_t>(DType::int64,
                                      {.output = writes(result), .generator = updates(generators().on(device))});
  return cast<T>(result);
}

/// `rand`, with the input's shape, type, device and order in memory.
template <class T>
Tensor<T> rand_like(const Tensor<T>& input) {
  detail::check_floating("rand_like", input);
  return empty_like(input).uniform_();
}

/// `randn`, with the input's shape, type, device and order in memory.
template <class T>
Tensor<T> randn_like(const Tensor<T>& input) {
  detail::check_floating("randn_like", input);
  return empty_like(input).normal_();
}

/// `randint`, with the input's shape, type, device and order in memory.
template <class T>
Tensor<T> randint_like(const Tensor<T>& input, std::int64_t low, std::int64_t high) {
  using namespace detail;
  return empty_like(input).copy_(
      cast_like(randint_impl(low, high, input.shape(), input.device(), input.dtype()), input));
}

/// `randint_like(input, 0, high)`
template <class T>
Tensor<T> randint_like(const Tensor<T>& input, std::int64_t high) {
  return randint_like(input, 0, high);
}

}  // namespace gradwell
