// Reductions that count, that skip NaN, or that give two statistics. They take the arguments of `sum`.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/ops/elementwise/blending.hpp"
#include "gradwell/ops/reduction/statistics.hpp"

namespace gradwell {
namespace detail {

/// Whether the back end has `op`, and each result of the reduction comes from one dense row.
inline bool reduces_by_rows(const OpDef& op, const AnyTensor& input, DimSet set) {
  return set != 0 && set + (set & -set) == 1U << input.ndim() && input.is_contiguous() && input.numel() > 0 &&
         view_of(input).backend().supports(op, input.dtype());
}

template <class K>
Tensor<K> sum_without_nans(const Tensor<K>& input, const Dims& dims, bool keepdim) {
  const Shape& sizes = sizes_of(input);
  const DimSet set = dims_to_reduce("nansum", dims, sizes);
  if (needs_grad(input) || !reduces_by_rows(ops::NanSum::def, input, set)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return sum(needs_grad(input) ? where(isnan(input), 0, input) : nan_to_num(input, {0, infinity, -infinity}), dims,
               keepdim);
  }
  Tensor<K> result = input.new_empty(reduced_shape(sizes, set, keepdim));
  launch<ops::NanSum, K>(input.dtype(),
                         {.output = writes(result), .input = reads(reshape(input, {result.numel(), -1}))});
  return result;
}

}  // namespace detail

/// How many elements are not zero.
template <class T>
Tensor<std::int64_t> count_nonzero(const Tensor<T>& input, const Dims& dims = {}) {
  using namespace detail;
  if constexpr (may_be_floating<T> && !Half<T>) {
    const DimSet set = dims_to_reduce("count_nonzero", dims, sizes_of(input));
    if (reduces_by_rows(ops::CountNonzero::def, input, set)) {
      Tensor<std::int64_t> counts = empty<std::int64_t>(reduced_shape(sizes_of(input), set, false), input.device());
      launch<ops::CountNonzero, T>(
          input.dtype(), {.output = writes(counts), .input = reads(reshape(detach(input), {counts.numel(), -1}))});
      return counts;
    }
  }
  // A float counts exactly this far, in half the memory.
  return input.numel() <= 1 << 24 ? cast<std::int64_t>(sum(cast<float>(input != 0), dims)) : sum(input != 0, dims);
}

/// `sum`, with NaN counted as 0.
template <class T>
Tensor<detail::Summed<T>> nansum(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  refuse_complex("nansum", input);
  if constexpr (may_be_floating<T>) {
    if (input.is_floating_point()) return narrowed(sum_without_nans(widened(input), dims, keepdim), input);
  }
  return sum(input, dims, keepdim);
}

/// The mean of the elements of a floating tensor that are not NaN. It is NaN where all are.
template <class T>
Tensor<T> nanmean(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  check_floating("nanmean", input);
  const auto x = widened(input);
  const Tensor<bool> is_missing = isnan(x);
  const auto counts = sum(where(is_missing, 0, x.new_ones({})), dims, keepdim);
  return narrowed(sum_without_nans(x, dims, keepdim) / counts, input);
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
