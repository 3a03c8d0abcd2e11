// The CUDA back end, unchanged, for the emulator.
#include "emulator/prelude.hpp"
// After the prelude.
#include "gradwell/cuda.cuh"
#if defined(EMULATES_CUFFT)
#include "gradwell/fft.cuh"
#endif
#if defined(EMULATES_CUSOLVER)
#include "gradwell/linalg.cuh"
#endif
