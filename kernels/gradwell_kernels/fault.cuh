// How a kernel reports a bad value, such as an index out of range. The kernel records it, skips the memory access and
// continues. The host throws the next time it reads from the device or synchronizes.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace gradwell::detail::cuda {

enum class FaultKind : int { none, label, row, index, pivot, float_probability, double_probability };

struct FaultDetails {
  std::int64_t index = 0;
  std::int64_t limit = 0;
  std::int64_t position = 0;
  std::int64_t ignore_index = 0;
  double value = 0;
  int op = 0;  ///< an IndexingOp, or a matrices::Caller
};

struct Fault {
  int kind;  ///< a FaultKind, written last
  FaultDetails details;
};

struct FaultSink {
  unsigned* raised;  ///< in device memory
  Fault* first;      ///< in mapped host memory, so the host can check it without a copy

  __device__ void report(FaultKind kind, const FaultDetails& details) const {
    if (atomicExch(raised, 1U) != 0) return;
    first->details = details;
    __threadfence_system();
    *static_cast<volatile int*>(&first->kind) = static_cast<int>(kind);
  }
};

}  // namespace gradwell::detail::cuda
