// Sums, means and extremes over any dimensions. An empty list of dimensions means all of them.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>

#include "gradwell/ops/elementwise/arithmetic.hpp"
#include "gradwell/ops/elementwise/comparisons.hpp"
#include "gradwell/ops/shape/views.hpp"

namespace gradwell {
namespace detail {

/// The chunk size, in elements, for ops that need int64 temporaries. It keeps those from taking more memory than the
/// input and the result.
inline constexpr std::int64_t int64_piece = std::int64_t{1} << 20;

inline DimSet dims_to_reduce(const char* op, const Dims& dims, const Shape& shape) {
  return dims.empty() ? first_dims(shape.ndim()) : dim_set(op, dims, shape);
}

GRADWELL_FUNCTION Shape with_ones(Shape shape, DimSet dims) {
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    if (contains(dims, dim)) shape[dim] = 1;
  }
  return shape;
}

inline Shape reduced_shape(const Shape& shape, DimSet dims, bool keepdim) {
  return keepdim ? with_ones(shape, dims) : without_dims(shape, dims);
}

inline std::int64_t reduced_count(const Shape& shape, DimSet dims) {
  return count_elements("reduce", without_dims(shape, ~dims));
}

/// The longest run of `dims` that are neighbours in a dense tensor's memory. `dims` is narrowed to that run.
inline Axis longest_run(const View& view, DimSet& dims) {
  Axis best{view.numel, 1, 1};
  Axis run = best;
  DimSet run_dims = 0;
  const DimSet wanted = std::exchange(dims, 0);
  for (const std::int64_t dim : memory_order(view)) {
    run.outer /= view.sizes[dim];
    if (contains(wanted, static_cast<int>(dim))) {
      run.length *= view.sizes[dim];
      run_dims |= 1U << dim;
    } else {
      run = {run.outer, 1, run.inner * run.length * view.sizes[dim]};
      run_dims = 0;
    }
    if (run.length > best.length) {
      best = run;
      dims = run_dims;
    }
  }
  return best;
}

/// A new row-major tensor of shape `result`, off the tape. It takes one launch for each run of dimensions.
GRADWELL_FUNCTION AnyTensor reduce_values(const OpDef& def, CpuKernel kernel, const AnyTensor& input, DimSet dims,
                                          const Shape& result) {
  const NoGrad no_grad;
  const ElementType& type = view_of(input).type();
  Backend& backend = view_of(input).backend();
  const char* op = def.name;
  const auto reduce_axis = [&](const AnyTensor& output, const View& from, const Axis& axis) {
    const std::array<Operand, ops::Sum::operand_count> operands{writes(output), reads(from)};
    run({&def, kernel, type.dtype, operands, axis});
  };
  const std::int64_t count = count_elements(op, result);
  if (input.numel() == 0) {
    AnyTensor output = allocate(op, type, result, backend);
    reduce_axis(output, view_of(input), {count, 0, 1});
    return output;
  }
  AnyTensor partial = input.is_contiguous() || is_dense(view_of(input)) ? input : clone_of(input);
  while (true) {
    const View& view = view_of(partial);
    DimSet run_dims = dims;
    const Axis axis = longest_run(view, run_dims);
    const Layout layout = packed_like({with_ones(view.sizes, run_dims), view.strides, 0});
    const bool is_last = axis.outer * axis.inner == count;
    const bool is_result = is_last && is_row_major(layout);
    AnyTensor output = is_result ? allocate(op, type, result, backend) : allocate_strided(op, type, layout, backend);
    reduce_axis(output, view, axis);
    if (is_result) return output;
    if (is_last) return as_new_tensor(reshaped(op, contiguous_of(output), result));
    partial = std::move(output);
  }
}

/// Off the tape. `Op` is Sum, Amax or Amin.
template <class Op, class K>
AnyTensor reduced(const AnyTensor& input, DimSet dims, const Shape& shape) {
  if (may_be_half<K> && is_half(input.dtype())) {
    const NoGrad no_grad;
    const auto convert = ops_of(input).convert;
    return convert(reduce_values(Op::def, cpu_kernel<Op, Widened<K>>(DType::float32), convert(input), dims, shape));
  }
  return reduce_values(Op::def, cpu_kernel<Op, Widened<K>>(input.dtype()), input, dims, shape);
}

/// The input is floating or int64, and `shape` is the result's.
template <class K>
AnyTensor sum_over(const AnyTensor& input, DimSet dims, const Shape& shape) {
  AnyTensor result = reduced<ops::Sum, K>(input, dims, shape);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(input)) return result;
    record("sum", result, {input}, {}, [dims](Backward& pass) {
      const Shape& whole = pass.input_shape(0);
      pass.set(0, expanded(reshaped("sum", pass.grad(), with_ones(whole, dims)), whole));
    });
  }
  return result;
}

/// Undoes broadcasting from `shape`.
template <class K>
AnyTensor sum_to(const AnyTensor& input, const Shape& shape) {
  const Shape& sizes = sizes_of(input);
  DimSet dims = 0;
  for (int dim = 0, own = shape.ndim() - sizes.ndim(); dim < sizes.ndim(); ++dim, ++own) {
    if (own < 0 || shape[own] == 1) dims |= 1U << dim;
  }
  return sum_over<K>(input, dims, shape);
}

/// Adds the sums over `dims` to `totals`, which keeps those dimensions. The input becomes int64 a piece at a time,
/// since a copy of all of it would be up to eight times its size.
template <class K>
void add_integer_sums(const Tensor<Summed<K>>& totals, const Tensor<K>& input, DimSet dims) {
  if (input.numel() <= int64_piece)
    return void(totals.add_(sum_over<Summed<K>>(summable(input), dims, totals.shape())));
  const auto dim = static_cast<int>(memory_order(view_of(input)).back());
  const std::int64_t step = std::max<std::int64_t>(int64_piece / (input.numel() / input.size(dim)), 1);
  for (std::int64_t first = 0; first < input.size(dim); first += step) {
    add_integer_sums(contains(dims, dim) ? totals : slice(totals, dim, first, first + step),
                     slice(input, dim, first, first + step), dims);
  }
}

template <class K>
AnyTensor sum_impl(const Tensor<K>& input, const Dims& dims, bool keepdim) {
  const DimSet set = dims_to_reduce("sum", dims, sizes_of(input));
  const Shape shape = reduced_shape(sizes_of(input), set, keepdim);
  if constexpr (may_be_integral<K> && !std::same_as<K, std::int64_t>) {
    if (!has_fractions(input.dtype()) && input.dtype() != DType::int64) {
      if (input.numel() <= int64_piece) return sum_over<Summed<K>>(summable(input), set, shape);
      Tensor<Summed<K>> totals = allocate_beside<std::int64_t>("sum", input, shape).zero_();
      add_integer_sums(reshape(totals, with_ones(sizes_of(input), set)), input, set);
      return totals;
    }
  }
  return sum_over<Summed<K>>(input, set, shape);
}
GRADWELL_COMPILE_ONCE(sum_impl<AnyType>);

template <class K>
AnyTensor mean_impl(const Tensor<K>& input, const Dims& dims, bool keepdim) {
  using Wide = Widened<K>;
  const Shape& sizes = sizes_of(input);
  const DimSet set = dims_to_reduce("mean", dims, sizes);
  const AnyTensor total = sum_over<Wide>(widened(input), set, reduced_shape(sizes, set, keepdim));
  const std::int64_t count = reduced_count(sizes, set);
  AnyTensor result = formula<formulas::div, Wide>(total, count);
  if (needs_grad(total))
    record("mean", result, {total}, {}, [count](Backward& pass) { pass.set(0, div_impl<Wide>(pass.grad(), count)); });
  return narrowed(std::move(result), input);
}
GRADWELL_COMPILE_ONCE(mean_impl<AnyType>);

/// Off the tape. `Op` is Amax or Amin.
template <class Op, class K>
AnyTensor extreme_values(const char* op, const AnyTensor& input, DimSet dims, bool keepdim) {
  const Shape& sizes = sizes_of(input);
  if (reduced_count(sizes, dims) == 0) fail({op, ": shape ", sizes, " has no elements along a reduced dimension"});
  return reduced<Op, K>(input, dims, reduced_shape(sizes, dims, keepdim));
}

template <class Op, class K>
AnyTensor extreme_impl(const AnyTensor& input, const Dims& given, bool keepdim) {
  const char* op = Op::def.name;
  const DimSet dims = dims_to_reduce(op, given, sizes_of(input));
  AnyTensor result = extreme_values<Op, K>(op, input, dims, keepdim);
  if constexpr (may_be_floating<K>) {
    if (!needs_grad(input)) return result;
    record(op, result, {input}, {input, result}, [dims](Backward& pass) {
      // Ties share the gradient evenly.
      const Shape kept = with_ones(pass.input_shape(0), dims);
      const Tensor<K> x = pass.saved<K>(0);
      const Tensor<bool> is_tie = x == reshape(pass.saved<K>(1), kept);
      const auto grad = reshape(widened(pass.grad<K>()), kept);
      const auto ties = cast_like(is_tie, grad);
      pass.set(0, narrowed(grad / sum_over<Widened<K>>(ties, dims, kept) * ties, x));
    });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(extreme_impl<ops::Amax, AnyType>);
GRADWELL_COMPILE_ONCE(extreme_impl<ops::Amin, AnyType>);

template <class Op, class K>
Tensor<std::int64_t> extreme_index(const char* op, const Tensor<K>& input, std::int64_t given, bool keepdim) {
  const NoGrad no_grad;
  const int dim = wrap_dim(op, given, sizes_of(input));
  const AnyTensor dense = contiguous_of(widened(input));
  const AnyTensor values = extreme_values<Op, Widened<K>>(op, dense, 1U << dim, keepdim);
  auto indices = allocate_beside<std::int64_t>(op, input, sizes_of(values));
  launch<ops::FindFirst, Widened<K>>(dense.dtype(),
                                     {.indices = writes(indices), .input = reads(dense), .values = reads(values)},
                                     axis_of(sizes_of(input), dim));
  return indices;
}
GRADWELL_COMPILE_ONCE(extreme_index<ops::Amax, AnyType>);
GRADWELL_COMPILE_ONCE(extreme_index<ops::Amin, AnyType>);

}  // namespace detail

/// The sum over some dimensions, added pairwise. Integers and bool give int64.
/// @param dims  One dimension or several; `{}` means all. Negative ones count from the end.
/// @param keepdim  Keeps the reduced dimensions, with size 1.
/// @throws Error if a dimension is out of range, or is named twice.
template <class T>
Tensor<detail::Summed<T>> sum(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  return typed<Summed<T>>(sum_impl<Kernels<T>>(input, dims, keepdim));
}

/// The mean of a floating tensor, with the arguments of `sum`. An empty input gives NaN.
template <class T>
Tensor<T> mean(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  if (!input.is_complex()) check_floating("mean", input);
  return typed<T>(mean_impl<Kernels<T>>(input, dims, keepdim));
}

/// The largest values, with the arguments of `sum`. NaN propagates, and ties share the gradient.
/// @throws Error if a reduced dimension is empty.
template <class T>
Tensor<T> amax(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  return typed<T>(extreme_impl<ops::Amax, Kernels<T>>(input, dims, keepdim));
}

/// The smallest values, with the rules of `amax`.
template <class T>
Tensor<T> amin(const Tensor<T>& input, const Dims& dims = {}, detail::KeepDim keepdim = false) {
  using namespace detail;
  return typed<T>(extreme_impl<ops::Amin, Kernels<T>>(input, dims, keepdim));
}

/// The index of the largest value along `dim`. The first of equal values wins, and a NaN beats any number.
/// @throws Error if `dim` is out of range or empty.
template <class T>
Tensor<std::int64_t> argmax(const Tensor<T>& input, std::int64_t dim, bool keepdim = false) {
  using namespace detail;
  return extreme_index<ops::Amax, Kernels<T>>("argmax", input, dim, keepdim);
}

/// The index of the smallest value along `dim`, with the rules of `argmax`.
template <class T>
Tensor<std::int64_t> argmin(const Tensor<T>& input, std::int64_t dim, bool keepdim = false) {
  using namespace detail;
  return extreme_index<ops::Amin, Kernels<T>>("argmin", input, dim, keepdim);
}

/// The index of the largest value in the flattened tensor, as a 0-d tensor.
template <class T>
Tensor<std::int64_t> argmax(const Tensor<T>& input) {
  return argmax(flatten(detach(input)), 0);
}

/// The index of the smallest value in the flattened tensor, as a 0-d tensor.
template <class T>
Tensor<std::int64_t> argmin(const Tensor<T>& input) {
  return argmin(flatten(detach(input)), 0);
}

}  // namespace gradwell
