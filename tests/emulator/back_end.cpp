// The CUDA back end, unchanged, for the emulator.
#include "emulator/prelude.hpp"
// After the prelude.
#include "gradwell/cuda.cuh"
#if __has_include("gradwell/fft.cuh")
#include "gradwell/fft.cuh"
#endif
#if defined(EMULATES_CUSOLVER)
#include "gradwell/linalg.cuh"
#endif
