// The kernels of gradwell::linalg that call LAPACK.
#include "gradwell/ops/linalg/cpu/decompositions.hpp"
#include "gradwell/ops/linalg/cpu/kernel_table.hpp"

namespace gradwell::detail::cpu {

GRADWELL_COMPILE_LINALG_KERNELS(ops::Qr);
GRADWELL_COMPILE_LINALG_KERNELS(ops::Svd);
GRADWELL_COMPILE_LINALG_KERNELS(ops::Eigh);
GRADWELL_COMPILE_LINALG_KERNELS(ops::Lstsq);

}  // namespace gradwell::detail::cpu
