// Reductions along one axis, and the search behind argmax and argmin.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/reduction/definitions.hpp"

namespace gradwell::detail::cpu {

inline constexpr std::int64_t column_block = 2048;

template <Reduce reduce, class T>
constexpr T neutral_element() {
  using Limits = std::numeric_limits<T>;
  if constexpr (reduce == Reduce::sum) {
    return 0;
  } else if constexpr (Limits::has_infinity) {
    return reduce == Reduce::amax ? -Limits::infinity() : Limits::infinity();
  } else {
    return reduce == Reduce::amax ? Limits::lowest() : Limits::max();
  }
}

template <class T>
bool matches(T element, T value) {
  return element == value || std::isnan(element);
}

/// Calls `body(outer, first_column, columns)` for each block of up to `widest` columns, in parallel.
template <class Body>
void for_column_blocks(const Axis& axis, std::int64_t grain, const Body& body, std::int64_t widest = column_block) {
  if (axis.outer * axis.inner == 0) return;
  // If there are few blocks, split the columns further so that every thread gets the same number.
  const std::int64_t tasks = task_count(axis.outer * axis.length * axis.inner, grain);
  const std::int64_t parts =
      round_up(divide_up(axis.inner, widest), axis.outer < 4 * tasks && axis.outer % tasks != 0 ? tasks : 1);
  const std::int64_t width = std::min(axis.inner, round_up(divide_up(axis.inner, parts), 16));
  const std::int64_t across = divide_up(axis.inner, width);
  parallel_for(axis.outer * across, grain / std::max<std::int64_t>(axis.length * width, 1), [&](Range blocks) {
    std::int64_t outer = blocks.begin / across;
    std::int64_t first = blocks.begin % across * width;
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      body(outer, first, std::min(width, axis.inner - first));
      first += width;
      if (first >= axis.inner) {
        first = 0;
        ++outer;
      }
    }
  });
}

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/reduction/cpu/reduce_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// The loops of one reduction, and the choice between them.
template <class T>
struct ReduceLoops {
  void (*rows)(T*, const T*, std::int64_t, std::int64_t);
  void (*columns)(T*, const T*, std::int64_t, std::int64_t, std::int64_t);

  /// Reduces `length` rows, `stride` apart, of at most `column_block` columns.
  [[gnu::noinline]] void block(T* output, const T* input, std::int64_t length, std::int64_t stride,
                               std::int64_t width) const {
    constexpr std::int64_t narrow = 64;
    const std::int64_t group = length >= 128 ? 16 : 8;
    if (stride == 1) {
      rows(output, input, 1, length);
    } else if (stride >= narrow || width < stride || length < 4 * group) {
      columns(output, input, length, stride, width);
    } else {
      // Narrow rows would leave most lanes idle, so treat a group of them as one wide row.
      std::array<T, narrow * 32> partial;
      const std::int64_t rest = length % group;
      columns(partial.data(), input, length / group, group * stride, group * stride);
      std::copy_n(input + (length - rest) * stride, rest * stride, partial.data() + group * stride);
      columns(output, partial.data(), group + rest, stride, width);
    }
  }

  /// Reduces only positions `steps` of the axis, on this thread, for any `axis.inner`.
  void all_blocks(T* output, const T* input, const Axis& axis, Range steps) const {
    for (std::int64_t outer = 0; outer < axis.outer; ++outer) {
      for (std::int64_t first = 0; first < axis.inner; first += column_block) {
        block(output + outer * axis.inner + first, input + (outer * axis.length + steps.begin) * axis.inner + first,
              steps.size(), axis.inner, std::min(column_block, axis.inner - first));
      }
    }
  }

  void run(T* output, const T* input, const Axis& axis) const {
    const std::int64_t results = axis.outer * axis.inner;
    if (axis.length == 1) return void(std::copy_n(input, results, output));
    const std::int64_t tasks = task_count(results * axis.length, 2 * elementwise_grain);
    if (tasks > 1 && axis.outer * divide_up(axis.inner, column_block) < 4 * tasks && axis.length >= 16 * tasks) {
      // There are too few column blocks to balance the threads, so split the reduced axis instead.
      List<T> partial(static_cast<std::size_t>(tasks * results));
      parallel_tasks(static_cast<int>(tasks), [&](int task) {
        all_blocks(partial.data() + task * results, input, axis, share_of(axis.length, task, static_cast<int>(tasks)));
      });
      return all_blocks(output, partial.data(), {1, tasks, results}, {0, tasks});
    }
    if (axis.inner == 1) {
      // A short row costs about as much as 8 more elements.
      return parallel_for(results, 2 * elementwise_grain / (axis.length + 8), [&](Range part) {
        rows(output + part.begin, input + part.begin * axis.length, part.size(), axis.length);
      });
    }
    for_column_blocks(axis, 2 * elementwise_grain, [&](std::int64_t outer, std::int64_t first, std::int64_t width) {
      const T* start = axis.length == 0 ? input : input + outer * axis.length * axis.inner + first;
      block(output + outer * axis.inner + first, start, axis.length, axis.inner, width);
    });
  }
};

/// Vectorized summation reorders the terms, so a partial sum can overflow even though the total would not. This
/// recomputes every non-finite sum with the terms scaled down.
template <class T>
[[gnu::cold, gnu::noinline]] void redo_overflowed_sums(T* output, const T* input, const Axis& axis) {
  for (std::int64_t line = 0; line < axis.outer * axis.inner; ++line) {
    if (std::isfinite(output[line])) continue;
    const T* const first = input + line / axis.inner * axis.length * axis.inner + line % axis.inner;
    double total = 0;
    for (std::int64_t i = 0; i < axis.length && !std::isnan(total); ++i) total += first[i * axis.inner] * 0x1p-64;
    output[line] = static_cast<T>(total * 0x1p64);
  }
}

template <Reduce reduce, class T>
void reduce_kernel(const Launch& launch) {
  // Integer sums are unsigned, so that overflow wraps.
  using Element = std::conditional_t<reduce == Reduce::sum && std::integral<T>, std::uint64_t, LaneFor<T>>;
  if (launch.output().numel == 0) return;
  const ReduceLoops<Element> loops{GRADWELL_DISPATCH(reduce_rows<reduce, Element>),
                                   GRADWELL_DISPATCH(reduce_columns<reduce, Element>)};
  const auto axis = launch.parameters.as<Axis>();
  loops.run(launch.data<Element>(ops::Sum::output), launch.data<Element>(ops::Sum::input), axis);
  if constexpr (reduce == Reduce::sum && std::floating_point<T>) {
    if (axis.length < 3) return;
    T of_all = *launch.data<T>(ops::Sum::output);
    if (const std::int64_t count = axis.outer * axis.inner; count > 1)
      loops.rows(&of_all, launch.data<T>(ops::Sum::output), 1, count);
    if (!std::isfinite(of_all))
      redo_overflowed_sums(launch.data<T>(ops::Sum::output), launch.data<T>(ops::Sum::input), axis);
  }
}

template <class Op, class Output, class T, class Total>
void reduce_each_row(const Launch& launch, Total (*reduce)(const T*, std::int64_t)) {
  const std::int64_t length = launch.view(Op::input).sizes[1];
  parallel_for(launch.output().numel, 2 * elementwise_grain / length, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row)
      launch.data<Output>(Op::output)[row] =
          static_cast<Output>(reduce(launch.data<T>(Op::input) + row * length, length));
  });
}

template <class T>
void nan_sum_kernel(const Launch& launch) {
  reduce_each_row<ops::NanSum, T>(launch, GRADWELL_DISPATCH(sum_without_nans<T>));
}

template <class T>
void count_nonzero_kernel(const Launch& launch) {
  reduce_each_row<ops::CountNonzero, std::int64_t>(launch, GRADWELL_DISPATCH(count_nonzero_in_row<T>));
}

template <class T>
void find_first_kernel(const Launch& launch) {
  using Element = LaneFor<T>;
  const auto axis = launch.parameters.as<Axis>();
  if (launch.view(ops::FindFirst::indices).numel == 0) return;
  auto* const all_indices = launch.data<std::int64_t>(ops::FindFirst::indices);
  const auto* const all_inputs = launch.data<Element>(ops::FindFirst::input);
  const auto* const all_values = launch.data<Element>(ops::FindFirst::values);
  const auto find = GRADWELL_DISPATCH(find_in_row<Element>);
  for_column_blocks(axis, elementwise_grain, [&](std::int64_t outer, std::int64_t first, std::int64_t width) {
    std::int64_t* indices = all_indices + outer * axis.inner + first;
    const Element* input = all_inputs + outer * axis.length * axis.inner + first;
    const Element* values = all_values + outer * axis.inner + first;
    if (axis.inner == 1) {
      *indices = find(input, axis.length, *values);
      return;
    }
    for (std::int64_t row = axis.length - 1; row >= 0; --row) {
      for (std::int64_t column = 0; column < width; ++column) {
        if (matches(input[row * axis.inner + column], values[column])) indices[column] = row;
      }
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::Sum, T> = &reduce_kernel<Reduce::sum, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Amax, T> = &reduce_kernel<Reduce::amax, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Amin, T> = &reduce_kernel<Reduce::amin, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::NanSum, T> = &nan_sum_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::CountNonzero, T> = &count_nonzero_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::FindFirst, T> = &find_first_kernel<T>;

}  // namespace gradwell::detail::cpu
