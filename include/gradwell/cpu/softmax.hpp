#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/cpu/reduce.hpp"

namespace gradwell::detail::cpu {

template <class T>
struct RowSummary {
  T largest;
  T total;  ///< of exp(x - largest)
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/cpu/loops/softmax.inl"
#include "gradwell/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T, bool log>
void softmax_kernel(const Launch& launch) {
  if (launch.view(0).numel == 0) return;
  const auto axis = launch.parameters.as<Axis>();
  T* output = launch.data<T>(0);
  const T* input = launch.data<T>(1);
  const auto row = GRADWELL_DISPATCH(softmax_row<T, log>);
  const auto columns = GRADWELL_DISPATCH(softmax_columns<T, log>);
  for_column_blocks(axis, costly_grain, [&](std::int64_t outer, std::int64_t first, std::int64_t width) {
    const std::int64_t start = outer * axis.length * axis.inner + first;
    if (axis.inner == 1) {
      row(output + start, input + start, axis.length);
    } else {
      columns(output + start, input + start, axis.length, axis.inner, width);
    }
  });
}

}  // namespace gradwell::detail::cpu
