// The core has no kernel for complex elements. It reaches those of <gradwell/fft.hpp> through this one pointer, so that
// other programs compile none of them.
#pragma once

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

struct ComplexKernels {
  /// Does the work of a core op's launch on complex operands with other launches, or throws.
  void (*run)(const Launch& launch);
  // What takes the place of ops::Copy in the steps that `compile` adds.
  const OpDef* copy;
  CpuKernel copy_kernel;
};

/// Null unless the program includes <gradwell/fft.hpp>. No complex tensor exists while it is.
GRADWELL_SHARED inline constinit const ComplexKernels* complex_kernels = nullptr;

}  // namespace gradwell::detail
