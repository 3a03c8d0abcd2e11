#pragma once

#include <cuda_runtime_api.h>

#include "emulator/calls.hpp"

namespace emulator {

/// Returns `status`, and leaves it for cudaGetLastError.
cudaError_t refuse(cudaError_t status);

}  // namespace emulator

#define RUNTIME_CALL() EMULATED_CALL(emulator::refuse(cudaErrorUnknown))
