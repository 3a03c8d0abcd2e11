#pragma once

#include "emulator/launch.hpp"

namespace emulator {

/// Runs every thread of every block, now.
void run_grid(const Kernel& kernel, dim3 blocks, dim3 threads);
bool is_in_kernel();

}  // namespace emulator
