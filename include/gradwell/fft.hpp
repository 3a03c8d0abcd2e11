// Complex tensors and Fourier transforms. On the CPU it needs only the standard library; fft.cuh has the GPU's side.
#pragma once

#include "gradwell/gradwell.hpp"

// <windows.h> defines min and max as macros. Suspend them while the library's headers are included.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "gradwell/ops/complex/factories.hpp"
#include "gradwell/ops/complex/registration.hpp"
#include "gradwell/ops/fft/fft.hpp"
#include "gradwell/ops/fft/stft.hpp"
#include "gradwell/ops/fft/window_functions.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")
