// Reductions along one axis, and the search behind argmax and argmin.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "gradwell/core/kernel_parameters.hpp"
#include "gradwell/cpu/strided.hpp"
#include "gradwell/cpu/vectors.hpp"

namespace gradwell::detail::cpu {

inline constexpr std::int64_t column_block = 512;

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

/// Calls `body(outer, first_column, columns)` for each block of up to `column_block` columns, in parallel.
template <class Body>
void for_column_blocks(const Axis& axis, std::int64_t grain, const Body& body) {
  const std::int64_t across = divide_up(axis.inner, column_block);
  const std::int64_t block_elements = std::max<std::int64_t>(axis.length * std::min(axis.inner, column_block), 1);
  parallel_for(axis.outer * across, grain / block_elements, [&](Range blocks) {
    std::int64_t outer = blocks.begin / across;
    std::int64_t first = blocks.begin % across * column_block;
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      body(outer, first, std::min(column_block, axis.inner - first));
      first += column_block;
      if (first >= axis.inner) {
        first = 0;
        ++outer;
      }
    }
  });
}

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/cpu/loops/reduce.inl"
#include "gradwell/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <Reduce reduce, class T>
void reduce_kernel(const Launch& launch) {
  // Integer sums are unsigned, so that overflow wraps.
  using Element = std::conditional_t<reduce == Reduce::sum && std::integral<T>, std::uint64_t, LaneFor<T>>;
  const auto axis = launch.parameters.as<Axis>();
  auto* output = launch.data<Element>(0);
  const auto* input = launch.data<Element>(1);
  if (launch.view(0).numel == 0) return;

  const auto reduce_block = [row = GRADWELL_DISPATCH(reduce_row<reduce, Element>),
                             columns = GRADWELL_DISPATCH(reduce_columns<reduce, Element>),
                             &axis](Element* to, const Element* from, std::int64_t length, std::int64_t width) {
    if (axis.inner == 1) {
      *to = row(from, length);
    } else {
      columns(to, from, length, axis.inner, width);
    }
  };

  const int tasks = task_count(axis.length * axis.inner, 2 * elementwise_grain);
  if (axis.outer == 1 && axis.inner <= column_block && tasks > 1) {
    // There is one block, so the threads share its length.
    List<Element> partial(static_cast<std::size_t>(tasks * axis.inner));
    parallel_tasks(tasks, [&](int task) {
      const Range rows = share_of(axis.length, task, tasks);
      reduce_block(partial.data() + task * axis.inner, input + rows.begin * axis.inner, rows.size(), axis.inner);
    });
    reduce_block(output, partial.data(), tasks, axis.inner);
    return;
  }
  for_column_blocks(axis, 2 * elementwise_grain, [&](std::int64_t outer, std::int64_t first, std::int64_t width) {
    const Element* block = axis.length == 0 ? input : input + outer * axis.length * axis.inner + first;
    reduce_block(output + outer * axis.inner + first, block, axis.length, width);
  });
}

template <class T>
void find_first_kernel(const Launch& launch) {
  using Element = LaneFor<T>;
  const auto axis = launch.parameters.as<Axis>();
  if (launch.view(0).numel == 0) return;
  auto* const all_indices = launch.data<std::int64_t>(0);
  const auto* const all_inputs = launch.data<Element>(1);
  const auto* const all_values = launch.data<Element>(2);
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

}  // namespace gradwell::detail::cpu
