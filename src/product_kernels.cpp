// The CPU kernels of matrix products, attention, recurrences and convolution, for gradwell::precompiled.
#include "gradwell/ops/cpu_kernels.hpp"

namespace gradwell::detail {

GRADWELL_MATMUL_OPS(GRADWELL_COMPILE_KERNELS)
GRADWELL_ATTENTION_OPS(GRADWELL_COMPILE_KERNELS)
GRADWELL_RECURRENT_OPS(GRADWELL_COMPILE_KERNELS)
GRADWELL_CONVOLUTION_OPS(GRADWELL_COMPILE_KERNELS)

}  // namespace gradwell::detail
