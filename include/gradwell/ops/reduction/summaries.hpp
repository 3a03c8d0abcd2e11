// Reductions that count, that skip NaN, or that give two statistics. They take the arguments of `sum`.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/ops/elementwise/blending.hpp"
#include "gradwell/ops/reduction/statistics.hpp"

namespace gradwell {

/// How many elements are not zero.
template <class T>
Tensor<std::int64_t> count_nonzero(const Tensor<T>& input, const Dims& dims = {}) {
  return sum(input != 0, dims);
}

/// `sum`, with NaN counted as 0.
template <class T>
Tensor<detail::Summed<T>> nansum(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  return sum(where(isnan(input), input.new_zeros({}), input), dims, keepdim);
}

/// The mean of the elements of a floating tensor that are not NaN. It is NaN where all are.
template <class T>
Tensor<T> nanmean(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  using namespace detail;
  check_floating("nanmean", input);
  const auto x = widened(input);
  const Tensor<bool> is_missing = isnan(x);
  const auto counts = sum(where(is_missing, 0, x.new_ones({})), dims, keepdim);
  return narrowed(sum(where(is_missing, 0, x), dims, keepdim) / counts, input);
}

/// `var` and `mean`, in that order.
template <class T>
std::pair<Tensor<T>, Tensor<T>> var_mean(const Tensor<T>& input, const Dims& dims = {},
                                         const VarOptions& options = {}) {
  return {var(input, dims, options), mean(input, dims, options.keepdim)};
}

/// `std` and `mean`, in that order.
template <class T>
std::pair<Tensor<T>, Tensor<T>> std_mean(const Tensor<T>& input, const Dims& dims = {},
                                         const VarOptions& options = {}) {
  return {gradwell::std(input, dims, options), mean(input, dims, options.keepdim)};
}

}  // namespace gradwell
