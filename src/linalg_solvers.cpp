// The kernels of gradwell::linalg that need no LAPACK.
#include "gradwell/ops/linalg/cpu/kernel_table.hpp"
#include "gradwell/ops/linalg/cpu/matrix_exp.hpp"
#include "gradwell/ops/linalg/cpu/solvers.hpp"

namespace gradwell::detail::cpu {

GRADWELL_COMPILE_LINALG_KERNELS(ops::Cholesky);
GRADWELL_COMPILE_LINALG_KERNELS(ops::Lu);
GRADWELL_COMPILE_LINALG_KERNELS(ops::TriangularSolve);
GRADWELL_COMPILE_LINALG_KERNELS(ops::LuSolve);
GRADWELL_COMPILE_LINALG_KERNELS(ops::MatrixExp);

}  // namespace gradwell::detail::cpu
