// The launchers of <gradwell/fft.hpp>, as a member of gradwell::cuda that only its users link.
#include "gradwell/fft.cuh"
