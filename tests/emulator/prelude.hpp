// Included first in each file that has kernels, so that a C++ compiler builds them against CUDA's real headers.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ thread_local  // all of a block's fibers are on one thread
#define __CUDA_ARCH_LIST__ 750, 900
// NOLINTEND(bugprone-reserved-identifier)
#define QUALIFIERS inline  // for cuRAND's Philox

#include <cuda_runtime.h>

#include <tuple>
#include <type_traits>
#include <utility>

#include "emulator/intrinsics.hpp"
#include "emulator/launch.hpp"

namespace emulator {

template <class... Parameters, class... Arguments>
cudaError_t launch_typed(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a kernel's arguments are copied as bytes");
  const std::tuple<Parameters...> copies(std::forward<Arguments>(arguments)...);
  Kernel launched{reinterpret_cast<const void*>(kernel), [kernel, copies] { std::apply(kernel, copies); }};
  std::apply([&](const auto&... each) { (launched.note_argument(each), ...); }, copies);
  return launch(*config, std::move(launched));
}

}  // namespace emulator

#define cudaLaunchKernelEx emulator::launch_typed
