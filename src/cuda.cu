// The CUDA back end, for the gradwell::cuda target.
#include "gradwell/cuda.cuh"
