// Picks a kernel of linalg.hpp by its element type. backends/cpu/kernel_table.hpp cannot serve: a program that links
// gradwell::precompiled must not see that template's definition.
#pragma once

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/linalg/definitions.hpp"

/// For the library behind gradwell::linalg.
#define GRADWELL_COMPILE_LINALG_KERNELS(Op) template CpuKernel linalg_kernel<Op, AnyType>(DType)

namespace gradwell::detail::cpu {

template <class Op, class K>
CpuKernel linalg_kernel(DType dtype) {
  if constexpr (Untyped<K>) {
    return dtype == DType::float32 ? linalg_kernel<Op, float>(dtype) : linalg_kernel<Op, double>(dtype);
  } else {
    return dtype == dtype_of<K> ? kernel<Op, K> : nullptr;
  }
}

}  // namespace gradwell::detail::cpu
