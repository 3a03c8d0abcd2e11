// Sums, means and extremes over any dimensions. An empty list of dimensions means all of them.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "gradwell/ops/arithmetic.hpp"
#include "gradwell/ops/comparisons.hpp"
#include "gradwell/ops/views.hpp"

namespace gradwell {
namespace detail {

/// How many elements an op widens to eight bytes at a time, where all at once could outweigh its input and its result.
inline constexpr std::int64_t widened_piece = std::int64_t{1} << 20;

inline DimSet dims_to_reduce(const char* op, const Dims& dims, const Shape& shape) {
  return dims.empty() ? first_dims(shape.ndim()) : dim_set(op, dims, shape);
}

[[gnu::noinline]] inline Shape with_ones(Shape shape, DimSet dims) {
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

/// Of a row-major tensor.
inline Axis axis_of(const Shape& shape, int dim) {
  Axis axis;
  for (int i = 0; i < shape.ndim(); ++i) (i < dim ? axis.outer : i == dim ? axis.length : axis.inner) *= shape[i];
  return axis;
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
[[gnu::noinline]] inline AnyTensor reduce_values(const char* op, CpuKernel kernel, const AnyTensor& input, DimSet dims,
                                                 const Shape& result) {
  const NoGrad no_grad;
  const ElementType& type = view_of(input).type();
  Backend& backend = view_of(input).backend();
  const std::int64_t count = count_elements(op, result);
  if (input.numel() == 0) {
    AnyTensor output = allocate(op, type, result, backend);
    launch(op, kernel, {writes(output), reads(input)}, Axis{count, 0, 1});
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
    launch(op, kernel, {writes(output), reads(view)}, axis);
    if (is_result) return output;
    if (is_last) return as_new_tensor(reshaped(op, contiguous_of(output), result));
    partial = std::move(output);
  }
}

template <Reduce reduce, class T>
Tensor<T> reduced(const AnyTensor& input, DimSet dims, const Shape& shape) {
  const char* op = reduce == Reduce::sum ? "sum" : reduce == Reduce::amax ? "amax" : "amin";
  if constexpr (Half<T>) {
    const NoGrad no_grad;
    return cast<T>(reduced<reduce, float>(widened(typed<T>(input)), dims, shape));
  } else {
    return typed<T>(reduce_values(op, &cpu::reduce_kernel<reduce, T>, input, dims, shape));
  }
}

template <class T>
Tensor<T> sum_over(const AnyTensor& input, DimSet dims, const Shape& shape) {
  Tensor<T> result = reduced<Reduce::sum, T>(input, dims, shape);
  if (!is_recording(input)) return result;
  record("sum", result, {input}, {}, [dims](Backward& pass) {
    const Shape& whole = pass.input_shape(0);
    pass.set(0, expanded(reshaped("sum", pass.grad(), with_ones(whole, dims)), whole));
  });
  return result;
}

/// Adds the sums over `dims` to `totals`, which keeps those dimensions. The input is widened to int64 a piece at a
/// time, since a copy of all of it would be up to eight times its size.
template <class T>
void add_integer_sums(const Tensor<Summed<T>>& totals, const Tensor<T>& input, DimSet dims) {
  if (input.numel() <= widened_piece)
    return void(totals.add_(sum_over<Summed<T>>(cast<Summed<T>>(input), dims, totals.shape())));
  const auto dim = static_cast<int>(memory_order(view_of(input)).back());
  const std::int64_t step = std::max<std::int64_t>(widened_piece / (input.numel() / input.size(dim)), 1);
  for (std::int64_t first = 0; first < input.size(dim); first += step) {
    add_integer_sums(contains(dims, dim) ? totals : slice(totals, dim, first, first + step),
                     slice(input, dim, first, first + step), dims);
  }
}

/// Undoes broadcasting from `shape`.
template <class T>
Tensor<T> sum_to(const AnyTensor& input, const Shape& shape) {
  const Shape& sizes = sizes_of(input);
  DimSet dims = 0;
  for (int dim = 0, own = shape.ndim() - sizes.ndim(); dim < sizes.ndim(); ++dim, ++own) {
    if (own < 0 || shape[own] == 1) dims |= 1U << dim;
  }
  return sum_over<T>(input, dims, shape);
}

template <Reduce reduce, class T>
Tensor<T> extreme_values(const char* op, const AnyTensor& input, DimSet dims, bool keepdim) {
  const Shape& sizes = sizes_of(input);
  if (reduced_count(sizes, dims) == 0) fail({op, ": shape ", sizes, " has no elements along a reduced dimension"});
  return reduced<reduce, T>(input, dims, reduced_shape(sizes, dims, keepdim));
}

template <Reduce reduce, class T>
Tensor<T> extreme(const char* op, const Tensor<T>& input, const Dims& given, bool keepdim) {
  const DimSet dims = dims_to_reduce(op, given, sizes_of(input));
  Tensor<T> result = extreme_values<reduce, T>(op, input, dims, keepdim);
  if constexpr (Floating<T>) {
    if (!is_recording(input)) return result;
    record(op, result, {input}, {input, result}, [dims](Backward& pass) {
      // Ties share the gradient evenly.
      const Shape kept = with_ones(pass.input_shape(0), dims);
      const auto ties = cast<Widened<T>>(pass.saved<T>(0) == reshape(pass.saved<T>(1), kept));
      pass.set(0, cast<T>(reshape(widened(pass.grad<T>()), kept) / sum_over<Widened<T>>(ties, dims, kept) * ties));
    });
  }
  return result;
}

template <Reduce reduce, class T>
Tensor<std::int64_t> extreme_index(const char* op, const AnyTensor& input, std::int64_t given, bool keepdim) {
  const NoGrad no_grad;
  const int dim = wrap_dim(op, given, sizes_of(input));
  const AnyTensor dense = contiguous_of(widened(typed<T>(input)));
  const AnyTensor values = extreme_values<reduce, Widened<T>>(op, dense, 1U << dim, keepdim);
  auto indices = allocate_beside<std::int64_t>(op, input, sizes_of(values));
  launch("find_first", &cpu::find_first_kernel<Widened<T>>, {writes(indices), reads(dense), reads(values)},
         axis_of(sizes_of(input), dim));
  return indices;
}

}  // namespace detail

/// Integers and bool sum as int64.
template <class T>
Tensor<detail::Summed<T>> sum(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  using namespace detail;
  const DimSet set = dims_to_reduce("sum", dims, sizes_of(input));
  const Shape shape = reduced_shape(sizes_of(input), set, keepdim);
  if constexpr (!std::same_as<T, Summed<T>>) {
    if (input.numel() > widened_piece) {
      const auto totals = allocate_beside<Summed<T>>("sum", input, shape).zero_();
      add_integer_sums(reshape(totals, with_ones(sizes_of(input), set)), input, set);
      return totals;
    }
  }
  return sum_over<Summed<T>>(coerce<Summed<T>>("sum", input), set, shape);
}

template <class T>
Tensor<T> mean(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  using namespace detail;
  if constexpr (Half<T>) {
    return cast<T>(mean(widened(input), dims, keepdim));
  } else {
    require_floating<T>();
    const Shape& sizes = sizes_of(input);
    const DimSet set = dims_to_reduce("mean", dims, sizes);
    const Tensor<T> total = sum_over<T>(input, set, reduced_shape(sizes, set, keepdim));
    const auto count = static_cast<T>(reduced_count(sizes, set));
    Tensor<T> result = formula<formulas::div, T>(total, count);
    if (is_recording(total))
      record("mean", result, {total}, {}, [count](Backward& pass) { pass.set(0, pass.grad<T>() / count); });
    return result;
  }
}

template <class T>
Tensor<T> amax(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  return detail::extreme<detail::Reduce::amax>("amax", input, dims, keepdim);
}

template <class T>
Tensor<T> amin(const Tensor<T>& input, const Dims& dims = {}, bool keepdim = false) {
  return detail::extreme<detail::Reduce::amin>("amin", input, dims, keepdim);
}

/// The first of equal values wins, and a NaN beats any number.
template <class T>
Tensor<std::int64_t> argmax(const Tensor<T>& input, std::int64_t dim, bool keepdim = false) {
  return detail::extreme_index<detail::Reduce::amax, T>("argmax", input, dim, keepdim);
}

template <class T>
Tensor<std::int64_t> argmin(const Tensor<T>& input, std::int64_t dim, bool keepdim = false) {
  return detail::extreme_index<detail::Reduce::amin, T>("argmin", input, dim, keepdim);
}

/// The index into the flattened tensor.
template <class T>
Tensor<std::int64_t> argmax(const Tensor<T>& input) {
  return argmax(flatten(detach(input)), 0);
}

template <class T>
Tensor<std::int64_t> argmin(const Tensor<T>& input) {
  return argmin(flatten(detach(input)), 0);
}

}  // namespace gradwell
