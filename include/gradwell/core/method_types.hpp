// The options and results that Tensor's methods share with their free functions.
#pragma once

#include <concepts>
#include <cstdint>

#include "gradwell/core/any_tensor.hpp"

namespace gradwell {

class TensorList;

/// `auto [values, indices] = max(x, 1);`
template <class T>
struct ValuesAndIndices {
  Tensor<T> values;
  Tensor<detail::Deferred<std::int64_t, T>> indices;
};

struct VarOptions {
  double correction = 1;  ///< the divisor is the count less this: 0 is PyTorch's `unbiased=False`
  bool keepdim = false;
};

struct NormOptions {
  double p = 2;  ///< the order, which may be 0 or infinite
  bool keepdim = false;
};

struct IsCloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

struct SortOptions {
  bool descending = false;
  bool stable = true;  ///< it always is
};

struct TopkOptions {
  bool largest = true;
  bool sorted = true;  ///< it always is
};

struct IndexPutOptions {
  bool accumulate = false;  ///< add the values, so that repeated indices add up
};

namespace detail {

/// What `{}` becomes as a bound of `clamp`.
struct NoBound {};

/// A `bool`, and no number: PyTorch's `norm(x, p, dim)` must not compile with another meaning.
struct KeepDim {
  template <std::same_as<bool> Bool>
  KeepDim(Bool given) : value(given) {}

  bool value;
};

// PyTorch gives these places in the argument list another meaning than our other reductions do, so the calls that use
// them do not compile.
template <class T>
T refuse_unbiased() {
  static_assert(sizeof(T) == 0,
                "gradwell: in PyTorch this bool of var and std means unbiased, not keepdim; write "
                "var(x, dim, {.correction = 0}) or var(x, dim, {.keepdim = true})");
  return {};
}

template <class T>
T refuse_order_first() {
  static_assert(sizeof(T) == 0,
                "gradwell: in PyTorch the first number given to norm is p, not a dimension; write "
                "norm(x, {dim}, {.p = p}), with {} for all dimensions");
  return {};
}

}  // namespace detail
}  // namespace gradwell
