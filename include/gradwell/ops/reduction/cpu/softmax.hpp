#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/reduction/cpu/reduce.hpp"
#include "gradwell/ops/reduction/definitions.hpp"

#define GRADWELL_LOOPS "gradwell/ops/reduction/cpu/softmax_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Whether a strip of columns one vector wide fits in L1. Rows a multiple of 2 kB apart map to only two cache sets.
template <class T>
bool has_short_columns(const Axis& axis) {
  if (axis.inner * sizeof(T) % 2048 == 0) return axis.length <= 4;
  return axis.length <= 32 || (axis.length <= 128 && axis.length * axis.inner <= 16384);
}

/// Columns per block. Fewer than in a reduction, since softmax makes four passes over each block.
inline constexpr std::int64_t softmax_block = 512;

/// Softmax down the columns of one matrix, at most `softmax_block` wide, with its rows split between tasks. Each task
/// keeps the same rows in every step.
template <class T, bool log>
void softmax_sharing_rows(T* output, const T* input, std::int64_t length, std::int64_t width, int tasks) {
  const auto maxima = GRADWELL_DISPATCH(reduce_columns<Reduce::amax, T>);
  const auto sums = GRADWELL_DISPATCH(reduce_columns<Reduce::sum, T>);
  const auto exponentiate = GRADWELL_DISPATCH(exponentiate_columns<T>);
  const auto normalize = GRADWELL_DISPATCH(normalize_columns<T, log>);
  List<T> scratch(static_cast<std::size_t>((tasks + 2) * width));
  T* largest = scratch.data();
  T* totals = largest + width;
  T* partial = totals + width;
  const auto on_each_share = [&](const auto& step) {
    parallel_tasks(tasks, [&](int task) {
      const Range rows = share_of(length, task, tasks);
      step(output + rows.begin * width, input + rows.begin * width, rows.size(), partial + task * width);
    });
  };
  on_each_share([&](T*, const T* from, std::int64_t rows, T* own) { maxima(own, from, rows, width, width); });
  maxima(largest, partial, tasks, width, width);
  on_each_share([&](T* to, const T* from, std::int64_t rows, T* own) {
    exponentiate(to, from, largest, rows, width, width);
    sums(own, to, rows, width, width);
  });
  sums(totals, partial, tasks, width, width);
  on_each_share(
      [&](T* to, const T* from, std::int64_t rows, T*) { normalize(to, from, largest, totals, rows, width, width); });
}

template <class T, bool log>
void softmax_kernel(const Launch& launch) {
  if (launch.output().numel == 0) return;
  const auto axis = launch.parameters.as<Axis>();
  T* output = launch.data<T>(ops::Softmax::output);
  const T* input = launch.data<T>(ops::Softmax::input);
  if (axis.inner == 1) {
    const auto rows = GRADWELL_DISPATCH(softmax_rows<T, log>);
    const std::int64_t cached_rows = divide_up(column_block, axis.length);
    return parallel_for(axis.outer, costly_grain / axis.length, [&](Range part) {
      for (std::int64_t row = part.begin; row < part.end; row += cached_rows) {
        rows(output + row * axis.length, input + row * axis.length, std::min(cached_rows, part.end - row), axis.length);
      }
    });
  }
  // Splitting a narrow matrix by columns would make threads fetch each other's cache lines, so split it by rows.
  const std::int64_t matrix = axis.length * axis.inner;
  const std::int64_t tasks = std::min<std::int64_t>(task_count(matrix, 2 * costly_grain), axis.length / 64);
  if (tasks > 1 && axis.inner <= softmax_block && axis.outer < 4 * tasks && axis.outer % tasks != 0) {
    for (std::int64_t start = 0; start < axis.outer * matrix; start += matrix)
      softmax_sharing_rows<T, log>(output + start, input + start, axis.length, axis.inner, static_cast<int>(tasks));
    return;
  }
  const auto columns = has_short_columns<T>(axis) ? GRADWELL_DISPATCH(softmax_short_columns<T, log>)
                                                  : GRADWELL_DISPATCH(softmax_columns<T, log>);
  const auto run_block = [&](std::int64_t outer, std::int64_t first, std::int64_t width) {
    const std::int64_t start = outer * axis.length * axis.inner + first;
    columns(output + start, input + start, axis.length, axis.inner, width);
  };
  for_column_blocks(axis, costly_grain, run_block, softmax_block);
}

template <class T>
inline constexpr CpuKernel kernel<ops::Softmax, T> = &softmax_kernel<T, false>;
template <class T>
inline constexpr CpuKernel kernel<ops::LogSoftmax, T> = &softmax_kernel<T, true>;

}  // namespace gradwell::detail::cpu
