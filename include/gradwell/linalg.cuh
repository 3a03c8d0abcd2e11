// cuSOLVER for <gradwell/linalg.hpp>. Include this in one .cu file of a program and link -lcusolver, or link
// gradwell::cuda.
#pragma once

#include "gradwell/backends/cuda/extension.cuh"
#include "gradwell/ops/linalg/cuda/solvers.cuh"

// NOLINTNEXTLINE(misc-definitions-in-headers)
GRADWELL_GPU_EXTENSION(linalg, {&ops::Cholesky::def, run_cholesky}, {&ops::Lu::def, run_lu},
                       {&ops::TriangularSolve::def, run_triangular_solve}, {&ops::LuSolve::def, run_lu_solve})
