// How an op's body gets its CPU kernel and launches it.
#pragma once

#include <array>
#include <bit>
#include <type_traits>

#include "gradwell/runtime/run.hpp"

namespace gradwell::detail {

/// What a typed wrapper hands to an op's body, as its template argument `K`: the element types whose kernels the body
/// may use. A header-only program thus compiles only its own types, and the precompiled library one body for all.
template <class T>
using Kernels = std::conditional_t<GRADWELL_HEADER_ONLY != 0, T, AnyType>;

namespace cpu {

/// A family's CPU files specialize this for each of its ops.
template <class Op, class T>
inline constexpr CpuKernel kernel = nullptr;

}  // namespace cpu

/// Null if the op has none for that type. `dtype` is K's, unless K is AnyType. Defined in kernel_table.hpp.
template <class Op, class K>
CpuKernel cpu_kernel(DType dtype);

using KernelForType = CpuKernel (*)(DType);

/// Runs an op on operands that hold `dtype`.
template <class Op, class K>
void launch(DType dtype, const typename Op::Operands& operands, const typename Op::Parameters& parameters = {}) {
  const auto in_order = std::bit_cast<std::array<Operand, Op::operand_count>>(operands);
  run({&Op::def, cpu_kernel<Op, Kernels<K>>(dtype), dtype, in_order, parameters});
}

}  // namespace gradwell::detail
