// How an op's body gets its CPU kernel and launches it.
#pragma once

#include <array>
#include <bit>
#include <type_traits>

#include "gradwell/runtime/run.hpp"

namespace gradwell::detail {

/// The template argument `K` that a typed wrapper passes to an op's body. It selects which kernels are instantiated:
/// only T's in a header-only program, and every type's in the precompiled library, where one body serves them all.
template <class T>
using Kernels = std::conditional_t<GRADWELL_HEADER_ONLY != 0, T, AnyType>;

namespace cpu {

/// The op's CPU kernel for type T. Specialized in ops/FAMILY/cpu/.
template <class Op, class T>
inline constexpr CpuKernel kernel = nullptr;

}  // namespace cpu

/// Returns the op's kernel for `dtype`, or null if it has none. Unless K is AnyType, `dtype` must match K. Defined in
/// kernel_table.hpp.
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
