// Picks a kernel by its element type. Include it after the kernels.
#pragma once

#include <type_traits>

#include "gradwell/backends/cpu/kernel.hpp"

/// For the precompiled library: compiles an op's kernels for all its types.
#define GRADWELL_COMPILE_KERNELS(Op) template CpuKernel cpu_kernel<Op, AnyType>(DType);

namespace gradwell::detail {

template <class Op, class T>
constexpr CpuKernel kernel_if_any() {
  if constexpr (Op::def.types.contains(dtype_of<T>)) {
    return cpu::kernel<Op, T>;
  } else {
    return nullptr;
  }
}

template <class Op, class K>
CpuKernel cpu_kernel(DType dtype) {
  if constexpr (Untyped<K>) {
    if (is_complex(dtype)) return nullptr;  // see ComplexKernels
    return visit(dtype, []<class T>(std::type_identity<T>) { return kernel_if_any<Op, T>(); });
  } else {
    return dtype == dtype_of<K> ? kernel_if_any<Op, K>() : nullptr;  // see check_holds
  }
}

}  // namespace gradwell::detail
