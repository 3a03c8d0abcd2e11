// The CUDA back end, unchanged, for the emulator.
#include "emulator/prelude.hpp"
// After the prelude.
#include "gradwell/cuda.cuh"
