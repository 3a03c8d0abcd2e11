// Gives kernels the operands that may be held in a half type, and chooses how many elements an access takes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell_kernels/reals.cuh"

namespace gradwell::detail::cuda {

template <class T>
Reals<T> reals_of(const Launch& launch, std::size_t operand) {
  if (!launch.has(operand)) return {};
  const DType stored = launch.view(operand).type().dtype;  // a complex sum is one of its parts
  return {launch.view(operand).address(), is_half(stored) ? stored : dtype_of<T>};
}

template <class... Operands>
bool are_aligned(const Operands&... operands) {
  return (is_aligned(operands.data, pack_bytes) && ...);
}

template <int width>
using Width = std::integral_constant<int, width>;

/// Calls `action` with `wide_lanes` as a `Width` if T is float and `can_be_wide`, and otherwise with 1.
template <class T, class Action>
void visit_width(bool can_be_wide, const Action& action) {
  if constexpr (std::is_same_v<T, float>) {
    if (can_be_wide) return action(Width<wide_lanes>{});
  }
  action(Width<1>{});
}

}  // namespace gradwell::detail::cuda
