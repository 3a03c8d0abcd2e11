// The GPU's solvers, as a member of the gradwell::cuda target.
#include "gradwell/linalg.cuh"
