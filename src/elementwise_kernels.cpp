// The CPU kernels of the elementwise ops, for gradwell::precompiled.
#include "gradwell/ops/cpu_kernels.hpp"

namespace gradwell::detail {

GRADWELL_ELEMENTWISE_OPS(GRADWELL_COMPILE_KERNELS)
GRADWELL_CREATION_OPS(GRADWELL_COMPILE_KERNELS)
GRADWELL_UPDATE_OPS(GRADWELL_COMPILE_KERNELS)
GRADWELL_RANDOM_OPS(GRADWELL_COMPILE_KERNELS)
template CpuKernel cpu_cast_kernel<AnyType, AnyType>(DType, DType);
#define GRADWELL_FORMULA(name, ...) GRADWELL_COMPILE_KERNELS(formulas::name)
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA

}  // namespace gradwell::detail
