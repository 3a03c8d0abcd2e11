// The host side of device error reporting: turns a bad value that a kernel reported into an exception.
#pragma once

#include <mutex>
#include <string>

#include "gradwell/backends/cuda/stream.hpp"
#include "gradwell/ops/indexing/definitions.hpp"
#include "gradwell/ops/linalg/definitions.hpp"
#include "gradwell/runtime/device.hpp"
#include "gradwell/runtime/kernel_errors.hpp"
#include "gradwell_kernels/fault.cuh"

namespace gradwell::detail::cuda {

class FaultLog {
 public:
  /// `raised` is a zeroed word on the device.
  FaultLog(Device device, const Stream& stream, unsigned* raised) : device_(device), stream_(stream) {
    void* first = nullptr;
    check(cudaHostAlloc(&first, sizeof(Fault), cudaHostAllocMapped), "cudaHostAlloc");
    first_.reset(new (first) Fault{});
    check(cudaHostGetDevicePointer(&first, first, 0), "cudaHostGetDevicePointer");
    sink_ = {raised, static_cast<Fault*>(first)};
  }

  [[nodiscard]] FaultSink sink() const { return sink_; }

  /// Throws the error that a kernel has reported, if any, and clears it. The device remains usable.
  void throw_any() {
    const std::lock_guard lock(mutex_);
    const auto kind = static_cast<FaultKind>(__atomic_load_n(&first_->kind, __ATOMIC_ACQUIRE));
    if (kind == FaultKind::none) return;
    const std::string message = message_for(kind, first_->details);
    __atomic_store_n(&first_->kind, static_cast<int>(FaultKind::none), __ATOMIC_RELEASE);
    use_device(device_.index());
    check(cudaMemsetAsync(sink_.raised, 0, sizeof(unsigned), stream_.get()), "cudaMemsetAsync");
    throw EarlierError(
        join({message, " (found on ", device_, " by an earlier call; optimizer steps there since then were skipped)"}));
  }

 private:
  static std::string message_for(FaultKind kind, const FaultDetails& fault) {
    if (kind == FaultKind::label)
      return bad_label_message(fault.index, fault.position, fault.limit, fault.ignore_index);
    if (kind == FaultKind::row) return bad_row_message(fault.index, fault.limit);
    if (kind == FaultKind::index)
      return bad_index_message(static_cast<IndexingOp>(fault.op), fault.index, fault.position, fault.limit);
    if (kind == FaultKind::pivot) {
      const std::string place =
          fault.limit == 1 ? "the matrix" : join({"matrix ", fault.position, " of ", fault.limit});
      return matrices::bad_pivot_message(static_cast<matrices::Caller>(fault.op), place, fault.index);
    }
    if (kind == FaultKind::float_probability) return bad_probability_message(static_cast<float>(fault.value));
    return bad_probability_message(fault.value);
  }

  Device device_;
  const Stream& stream_;
  Owned<Fault*, cudaFreeHost> first_;
  FaultSink sink_{};
  std::mutex mutex_;
};

}  // namespace gradwell::detail::cuda
