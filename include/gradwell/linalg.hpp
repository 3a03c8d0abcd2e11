// Linear algebra on batches of matrices. Link gradwell::linalg, or a LAPACK such as -lopenblas.
#pragma once

#include "gradwell/gradwell.hpp"
#include "gradwell/ops/linalg/determinants.hpp"
#include "gradwell/ops/linalg/least_squares.hpp"
#include "gradwell/ops/linalg/matrix_exp.hpp"
#include "gradwell/ops/linalg/norms.hpp"

// Here and not beside the solvers, which distributions.hpp uses without asking for cuSOLVER.
GRADWELL_WANT_GPU_EXTENSION(linalg);
