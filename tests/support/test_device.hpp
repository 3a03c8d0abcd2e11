#pragma once

#include <gradwell/runtime/launch.hpp>

/// Where the op tests compute. A test program links on_cpu.cpp or on_gpu.cpp.
gradwell::Device test_device();
