// Reductions that are built on sums and extremes. An empty list of dimensions means all of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "gradwell/ops/elementwise/math.hpp"
#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {
namespace detail {

/// `root(input)`, with the slope 0 where the input is 0, as PyTorch's std and norm have.
template <class K, class Root>
Tensor<K> root_flat_at_zero(const Tensor<K>& input, const Root& root) {
  if (!needs_grad(input)) return root(input);
  const Tensor<bool> is_zero = input == 0;
  return where(is_zero, root(detach(input)), root(where(is_zero, 1, input)));
}

/// `Op` is Amin for `all`, and Amax for `any`.
template <class Op, class K>
Tensor<bool> all_or_any(const char* op, const Tensor<K>& input, const Dims& given, bool keepdim) {
  const DimSet dims = dims_to_reduce(op, given, sizes_of(input));
  if (input.numel() > 0) return typed<bool>(extreme_values<Op, Kernels<bool>>(op, cast<bool>(input), dims, keepdim));
  return full<bool>(reduced_shape(sizes_of(input), dims, keepdim), Op::reduce == Reduce::amin, input.device());
}
GRADWELL_COMPILE_ONCE(all_or_any<ops::Amin, AnyType>);
GRADWELL_COMPILE_ONCE(all_or_any<ops::Amax, AnyType>);

/// In double, as in PyTorch: the square of a float may overflow, or vanish, although its root would not.
template <class K>
Tensor<double> variance(const char* op, const Tensor<K>& input, const Dims& dims, const VarOptions& options) {
  const auto count = static_cast<double>(reduced_count(sizes_of(input), dims_to_reduce(op, dims, sizes_of(input))));
  Tensor<double> wide = cast<double>(input);
  // There is no wider type for double, so subtract the mean twice. The second pass removes the first one's rounding
  // error, and equal values give exactly 0.
  if (input.dtype() == DType::float64) wide = wide - mean(detach(wide), dims, true);
  const Tensor<double> center = mean(wide, dims, true);
  const Tensor<double> squares = needs_grad(wide)
                                     ? square(wide - center)
                                     : typed<double>(formula<formulas::squared_difference, double>(wide, center));
  return sum(squares, dims, options.keepdim) / std::max(count - options.correction, 0.0);
}

template <class K>
AnyTensor var_impl(const Tensor<K>& input, const Dims& dims, const VarOptions& options) {
  return cast_like(variance("var", input, dims, options), input);
}
GRADWELL_COMPILE_ONCE(var_impl<AnyType>);

template <class K>
AnyTensor std_impl(const Tensor<K>& input, const Dims& dims, const VarOptions& options) {
  return cast_like(root_flat_at_zero(variance("std", input, dims, options), [](const auto& x) { return sqrt(x); }),
                   input);
}
GRADWELL_COMPILE_ONCE(std_impl<AnyType>);

template <class K>
Tensor<K> vector_norm(const Tensor<K>& input, const Dims& dims, double p, bool keepdim) {
  if (std::isinf(p)) return p > 0 ? amax(abs(input), dims, keepdim) : amin(abs(input), dims, keepdim);
  if (p == 0) return sum(where(isnan(input), 1, abs(sign(input))), dims, keepdim);
  if (p == 1) return sum(abs(input), dims, keepdim);
  const Tensor<K> powers =
      p == 2 ? square(input) : root_flat_at_zero(input, [p](const Tensor<K>& x) { return pow(abs(x), p); });
  return root_flat_at_zero(sum(powers, dims, keepdim), [p](const Tensor<K>& x) { return pow(x, 1 / p); });
}

template <class K>
AnyTensor norm_impl(const Tensor<K>& input, const Dims& dims, const NormOptions& options) {
  (void)dims_to_reduce("norm", dims, sizes_of(input));
  return narrowed(vector_norm(widened(input), dims, options.p, options.keepdim), input);
}
GRADWELL_COMPILE_ONCE(norm_impl<AnyType>);

template <class K>
AnyTensor logsumexp_impl(const Tensor<K>& input, const Dims& dims, bool keepdim) {
  const DimSet set = dims_to_reduce("logsumexp", dims, sizes_of(input));
  const auto x = widened(input);
  if (x.numel() == 0) return narrowed(log(sum(x, dims, keepdim)), input);
  const auto largest = amax(detach(x), dims, true);
  const auto shift = where(isinf(largest), 0, largest);
  return narrowed(log(sum(exp(x - shift), dims, keepdim)) + reshape(shift, reduced_shape(sizes_of(x), set, keepdim)),
                  input);
}
GRADWELL_COMPILE_ONCE(logsumexp_impl<AnyType>);

template <class K>
AnyTensor prod_impl(const Tensor<K>& input, const Dims& dims, bool keepdim) {
  const Shape& sizes = sizes_of(input);
  const DimSet set = dims_to_reduce("prod", dims, sizes);
  if (input.numel() == 0) return sum(input, dims, keepdim) + 1;
  // Neighbours are multiplied in pairs, so every derivative is exact at zeros, with no division. Floats go through
  // double, where a pair cannot overflow.
  using Wide = std::conditional_t<Floating<K>, double, Summed<K>>;
  const bool is_floating = input.is_floating_point();
  Tensor<Wide> rest = cast_to<Wide>(input, is_floating ? DType::float64 : DType::int64);
  for (int dim = 0; dim < sizes.ndim(); ++dim) {
    Tensor<Wide> odd_ones;
    for (std::int64_t size = sizes[dim]; contains(set, dim) && size > 1; size /= 2) {
      if (size % 2 != 0) odd_ones = odd_ones.defined() ? odd_ones * slice(rest, dim, -1) : slice(rest, dim, -1);
      rest = slice(rest, dim, 0, size - 1, 2) * slice(rest, dim, 1, size, 2);
    }
    if (odd_ones.defined()) rest = rest * odd_ones;
  }
  return cast_to<Summed<K>>(typed<Wide>(row_major_copy(reshape(rest, reduced_shape(sizes, set, keepdim)))),
                            is_floating ? input.dtype() : DType::int64);
}
GRADWELL_COMPILE_ONCE(prod_impl<AnyType>);

// PyTorch gives these positions in the argument list another meaning than our other reductions do, so the calls that
// use them do not compile.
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

/// The variance of a floating tensor: the squared distances from the mean, summed and divided by their count less
/// `correction`.
/// @param dims  As for `sum`.
template <class T>
Tensor<T> var(const Tensor<T>& input, const Dims& dims = {}, const VarOptions& options = {}) {
  using namespace detail;
  check_floating("var", input);
  return typed<T>(var_impl<Kernels<T>>(input, dims, options));
}

/// The standard deviation: the square root of `var`.
template <class T>
Tensor<T> std(const Tensor<T>& input, const Dims& dims = {}, const VarOptions& options = {}) {
  using namespace detail;
  check_floating("std", input);
  return typed<T>(std_impl<Kernels<T>>(input, dims, options));
}

/// The vector norm of order `p` of a floating tensor.
/// @param dims  As for `sum`. One dimension with no options needs braces: `norm(x, {1})`.
template <class T>
Tensor<T> norm(const Tensor<T>& input, const Dims& dims = {}, const NormOptions& options = {}) {
  using namespace detail;
  check_floating("norm", input);
  return typed<T>(norm_impl<Kernels<T>>(input, dims, options));
}

/// `var` with `keepdim` in its usual position, and then the options.
template <class T>
Tensor<T> var(const Tensor<T>& input, const Dims& dims, bool keepdim, const VarOptions& options) {
  return gradwell::var(input, dims, {options.correction, keepdim || options.keepdim});
}

/// `std` with `keepdim` in its usual position, and then the options.
template <class T>
Tensor<T> std(const Tensor<T>& input, const Dims& dims, bool keepdim, const VarOptions& options) {
  return gradwell::std(input, dims, {options.correction, keepdim || options.keepdim});
}

/// `norm` with `keepdim` in its usual position, and then the options.
template <class T>
Tensor<T> norm(const Tensor<T>& input, const Dims& dims, detail::KeepDim keepdim, const NormOptions& options = {}) {
  return norm(input, dims, NormOptions{options.p, keepdim.value || options.keepdim});
}

/// Does not compile: in PyTorch this bool means `unbiased`. Use the options.
template <class T, detail::Scalar Flag, detail::Scalar... Rest>
Tensor<T> var(const Tensor<T>& /*input*/, const Dims& /*dims*/, Flag /*unbiased*/, Rest... /*rest*/) {
  return detail::refuse_unbiased<Tensor<T>>();
}

/// Does not compile: in PyTorch this bool means `unbiased`. Use the options.
template <class T, detail::Scalar Flag, detail::Scalar... Rest>
Tensor<T> std(const Tensor<T>& /*input*/, const Dims& /*dims*/, Flag /*unbiased*/, Rest... /*rest*/) {
  return detail::refuse_unbiased<Tensor<T>>();
}

/// Does not compile: in PyTorch the first number is the order. Use the options.
template <class T, detail::Scalar P>
Tensor<T> norm(const Tensor<T>& /*input*/, P /*p*/) {
  return detail::refuse_order_first<Tensor<T>>();
}

/// Does not compile: in PyTorch the first number is the order. Use the options.
template <class T, detail::Scalar P, detail::Integer Dim>
Tensor<T> norm(const Tensor<T>& /*input*/, P /*p*/, Dim /*dim*/, bool /*keepdim*/ = false) {
  return detail::refuse_order_first<Tensor<T>>();
}

/// Does not compile: in PyTorch the first number is the order. Use the options.
template <class T, detail::Scalar P, detail::Integer Dim>
Tensor<T> norm(const Tensor<T>& /*input*/, P /*p*/, std::initializer_list<Dim> /*dims*/, bool /*keepdim*/ = false) {
  return detail::refuse_order_first<Tensor<T>>();
}

/// log(sum(exp(input))) of a floating tensor, with no overflow on the way. It has the arguments of `sum`.
template <class T>
Tensor<T> logsumexp(const Tensor<T>& input, const Dims& dims, detail::KeepDim keepdim = false) {
  using namespace detail;
  check_floating("logsumexp", input);
  return typed<T>(logsumexp_impl<Kernels<T>>(input, dims, keepdim));
}

/// The product, with the arguments of `sum`. Integers and bool give int64.
template <class T>
Tensor<detail::Summed<T>> prod(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  return typed<Summed<T>>(prod_impl<Kernels<T>>(input, dims, keepdim));
}

/// Whether every element is true or not zero, with the arguments of `sum`. True for an empty input.
template <class T>
Tensor<bool> all(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  return all_or_any<ops::Amin, Kernels<T>>("all", input, dims, keepdim);
}

/// Whether some element is true or not zero, with the arguments of `sum`.
template <class T>
Tensor<bool> any(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  return all_or_any<ops::Amax, Kernels<T>>("any", input, dims, keepdim);
}

/// Whether `isclose` holds for every element. It waits for a GPU.
template <class T, class U>
bool allclose(const Tensor<T>& input, const Tensor<U>& other, const IsCloseOptions& options = {}) {
  return all(isclose(input, other, options)).item();
}

/// Whether the shapes and all elements are equal. It waits for a GPU.
template <class T, class U>
bool equal(const Tensor<T>& input, const Tensor<U>& other) {
  detail::check_same_type("equal", input, other);
  return input.shape() == other.shape() && all(input == other).item();
}

}  // namespace gradwell
