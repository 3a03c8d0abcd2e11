// Reductions that are built on sums and extremes. An empty list of dimensions means all of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/ops/math.hpp"
#include "gradwell/ops/reductions.hpp"

namespace gradwell {
namespace detail {

/// `root(input)`, with the slope 0 where the input is 0, as PyTorch's std and norm have.
template <class T, class Root>
Tensor<T> root_flat_at_zero(const Tensor<T>& input, const Root& root) {
  if (!is_recording(input)) return root(input);
  const Tensor<bool> is_zero = input == 0;
  return where(is_zero, root(detach(input)), root(where(is_zero, 1, input)));
}

template <Reduce reduce, class T>
Tensor<bool> all_or_any(const char* op, const Tensor<T>& input, const Dims& given, bool keepdim) {
  using Bool = Deferred<bool, T>;
  const DimSet dims = dims_to_reduce(op, given, sizes_of(input));
  if (input.numel() > 0) return extreme_values<reduce, Bool>(op, cast<bool>(input), dims, keepdim);
  return full<Bool>(reduced_shape(sizes_of(input), dims, keepdim), reduce == Reduce::amin, input.device());
}

/// In double, as in PyTorch: the square of a float may overflow, or vanish, although its root would not.
template <class T>
Tensor<Deferred<double, T>> variance(const char* op, const Tensor<T>& input, const Dims& dims,
                                     const VarOptions& options) {
  require_floating<T>();
  const auto count = static_cast<double>(reduced_count(sizes_of(input), dims_to_reduce(op, dims, sizes_of(input))));
  auto wide = cast<Deferred<double, T>>(input);
  // Doubles have no digits to spare: a second mean removes the first one's rounding, so equal values give exactly 0.
  if constexpr (std::same_as<T, double>) wide = wide - mean(detach(wide), dims, true);
  const auto center = mean(wide, dims, true);
  const auto squares = is_recording(wide) ? square(wide - center)
                                          : formula<formulas::squared_difference, Deferred<double, T>>(wide, center);
  return sum(squares, dims, options.keepdim) / std::max(count - options.correction, 0.0);
}

}  // namespace detail

/// The variance: the squared distances from the mean, summed and divided by their count less `correction`.
template <class T>
Tensor<T> var(const Tensor<T>& input, const Dims& dims = {}, const VarOptions& options = {}) {
  return cast<T>(detail::variance("var", input, dims, options));
}

/// The standard deviation: the square root of `var`.
template <class T>
Tensor<T> std(const Tensor<T>& input, const Dims& dims = {}, const VarOptions& options = {}) {
  using namespace detail;
  return cast<T>(root_flat_at_zero(variance("std", input, dims, options), [](const auto& x) { return sqrt(x); }));
}

/// The vector norm of order `p`. One dimension with no options needs braces: `norm(x, {1})`.
template <class T>
Tensor<T> norm(const Tensor<T>& input, const Dims& dims = {}, const NormOptions& options = {}) {
  using namespace detail;
  if constexpr (Half<T>) {
    return cast<T>(norm(widened(input), dims, options));
  } else {
    require_floating<T>();
    const bool keepdim = options.keepdim;
    const double p = options.p;
    (void)dims_to_reduce("norm", dims, sizes_of(input));
    if (std::isinf(p)) return p > 0 ? amax(abs(input), dims, keepdim) : amin(abs(input), dims, keepdim);
    if (p == 0) return sum(where(isnan(input), 1, abs(sign(input))), dims, keepdim);
    if (p == 1) return sum(abs(input), dims, keepdim);
    const Tensor<T> powers =
        p == 2 ? square(input) : root_flat_at_zero(input, [p](const Tensor<T>& x) { return pow(abs(x), p); });
    return root_flat_at_zero(sum(powers, dims, keepdim), [p](const Tensor<T>& x) { return pow(x, 1 / p); });
  }
}

// clang-format off
// The form that all reductions share, `(x, dims, keepdim)` and then the options, where PyTorch reads it no other way.
template <class T> Tensor<T> var(const Tensor<T>& input, const Dims& dims, bool keepdim, const VarOptions& options) { return var(input, dims, {options.correction, keepdim || options.keepdim}); }
template <class T> Tensor<T> std(const Tensor<T>& input, const Dims& dims, bool keepdim, const VarOptions& options) { return gradwell::std(input, dims, {options.correction, keepdim || options.keepdim}); }
template <class T> Tensor<T> norm(const Tensor<T>& input, const Dims& dims, detail::KeepDim keepdim, const NormOptions& options = {}) { return norm(input, dims, NormOptions{options.p, keepdim.value || options.keepdim}); }

// These mean something else in PyTorch, and are compile errors that say what to write.
template <class T, detail::Scalar Flag, detail::Scalar... Rest> Tensor<T> var(const Tensor<T>&, const Dims&, Flag, Rest...) { return detail::refuse_unbiased<Tensor<T>>(); }
template <class T, detail::Scalar Flag, detail::Scalar... Rest> Tensor<T> std(const Tensor<T>&, const Dims&, Flag, Rest...) { return detail::refuse_unbiased<Tensor<T>>(); }
template <class T, detail::Scalar P> Tensor<T> norm(const Tensor<T>&, P) { return detail::refuse_order_first<Tensor<T>>(); }
template <class T, detail::Scalar P, detail::Integer Dim> Tensor<T> norm(const Tensor<T>&, P, Dim, bool = false) { return detail::refuse_order_first<Tensor<T>>(); }
template <class T, detail::Scalar P, detail::Integer Dim> Tensor<T> norm(const Tensor<T>&, P, std::initializer_list<Dim>, bool = false) { return detail::refuse_order_first<Tensor<T>>(); }
// clang-format on

/// log(sum(exp(input))), with no overflow.
template <class T>
Tensor<T> logsumexp(const Tensor<T>& input, const Dims& dims, bool keepdim = false) {
  using namespace detail;
  if constexpr (Half<T>) {
    return cast<T>(logsumexp(widened(input), dims, keepdim));
  } else {
    require_floating<T>();
    const DimSet set = dims_to_reduce("logsumexp", dims, sizes_of(input));
    if (input.numel() == 0) return log(sum(input, dims, keepdim));
    const Tensor<T> largest = amax(detach(input), dims, true);
    const Tensor<T> shift = where(isinf(largest), 0, largest);
    return log(sum(exp(input - shift), dims, keepdim)) + reshape(shift, reduced_shape(sizes_of(input), set, keepdim));
  }
}

/// Integers and bool multiply as int64.
template <class T>
Tensor<detail::Summed<T>> prod(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  using namespace detail;
  const Shape& sizes = sizes_of(input);
  const DimSet set = dims_to_reduce("prod", dims, sizes);
  if (input.numel() == 0) return sum(input, dims, keepdim) + 1;
  // Neighbours are multiplied in pairs, so every derivative is exact at zeros, with no division. Floats go through
  // double, where a pair cannot overflow.
  auto rest = cast<std::conditional_t<std::integral<T>, Summed<T>, double>>(input);
  for (int dim = 0; dim < sizes.ndim(); ++dim) {
    decltype(rest) odd_ones;
    for (std::int64_t size = sizes[dim]; contains(set, dim) && size > 1; size /= 2) {
      if (size % 2 != 0) odd_ones = odd_ones.defined() ? odd_ones * slice(rest, dim, -1) : slice(rest, dim, -1);
      rest = slice(rest, dim, 0, size - 1, 2) * slice(rest, dim, 1, size, 2);
    }
    if (odd_ones.defined()) rest = rest * odd_ones;
  }
  return cast<Summed<T>>(
      typed<typename decltype(rest)::value_type>(row_major_copy(reshape(rest, reduced_shape(sizes, set, keepdim)))));
}

template <class T>
Tensor<bool> all(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  return detail::all_or_any<detail::Reduce::amin>("all", input, dims, keepdim);
}

template <class T>
Tensor<bool> any(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  return detail::all_or_any<detail::Reduce::amax>("any", input, dims, keepdim);
}

template <class T, class U>
bool allclose(const Tensor<T>& input, const Tensor<U>& other, const IsCloseOptions& options = {}) {
  return all(isclose(input, other, options)).item();
}

/// Whether the shapes and all elements are equal.
template <class T, class U>
bool equal(const Tensor<T>& input, const Tensor<U>& other) {
  return input.shape() == other.shape() && all(input == other).item();
}

}  // namespace gradwell
