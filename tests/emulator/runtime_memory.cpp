// The runtime's calls that allocate and copy.
#include <cstring>
#include <vector>

#include "emulator/memory.hpp"
#include "emulator/runtime_status.hpp"
#include "emulator/streams.hpp"

using namespace emulator;

namespace {

std::int64_t uploads_queued = 0;

void queue_upload(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  // Pinned memory is read when the copy runs. Pageable memory is read now, and the call may wait for the stream.
  const bool pinned = is_pinned(from, bytes);
  const auto* source = static_cast<const std::byte*>(from);
  std::vector<std::byte> snapshot(source, source + (pinned ? 0 : bytes));
  counters().host_waits += pinned ? 0 : 1;
  ++uploads_queued;
  enqueue(stream, {[=, snapshot = std::move(snapshot)] {
            if (pinned && !is_pinned(from, bytes)) stop("pinned memory was freed before its copy ran");
            open_range(stream->device, to, bytes, "an upload");
            std::memcpy(to, pinned ? from : snapshot.data(), bytes);
            --uploads_queued;
          }});
}

/// Deferred even into pageable memory, which is stricter than CUDA need be.
void queue_download(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  ++counters().downloads;
  if (machine().runs_nothing) std::memset(to, 0, bytes);
  counters().host_waits += is_pinned(to, bytes) ? 0 : 1;
  enqueue(stream, {[=] {
            open_range(stream->device, from, bytes, "a download");
            std::memcpy(to, from, bytes);
          }});
}

}  // namespace

std::int64_t emulator::pending_uploads() { return uploads_queued; }

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(nullptr);
  ++counters().device_allocations;
  *address = bytes == 0 ? nullptr : allocate_device(current_device(), bytes);
  return bytes != 0 && *address == nullptr ? refuse(cudaErrorMemoryAllocation) : cudaSuccess;
}

/// It may wait, but need not: work that is still queued finds the memory gone.
cudaError_t cudaFree(void* address) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(nullptr);
  ++counters().host_waits;
  if (address != nullptr && !free_device(address)) stop("cudaFree of memory that is not allocated");
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* left, std::size_t* total) {
  RUNTIME_CALL();
  *total = machine().memory_bytes;
  *left = *total - std::min(*total, device_bytes_in_use(current_device()));
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(nullptr);
  ++counters().pinned_allocations;
  *address = allocate_pinned(bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  RUNTIME_CALL_OUTSIDE_CAPTURE(nullptr);
  ++counters().host_waits;
  if (address != nullptr && !free_pinned(address)) stop("cudaFreeHost of memory that is not pinned");
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  RUNTIME_CALL();
  if (flags != 0 || !is_pinned(on_host)) return refuse(cudaErrorInvalidValue);
  *on_device = on_host;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  RUNTIME_CALL();
  *attributes = {};
  attributes->device = device_holding(address);
  if (is_pinned(address)) attributes->type = cudaMemoryTypeHost;
  if (attributes->device >= 0) attributes->type = cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  RUNTIME_CALL();
  require_stream(stream);
  if (stream->capture && kind != cudaMemcpyDeviceToDevice) stop("a capture has a copy to or from the host");
  const bool to_device = kind != cudaMemcpyDeviceToHost;
  const bool from_device = kind != cudaMemcpyHostToDevice;
  if (is_device_address(to) != to_device || is_device_address(from) != from_device) {
    stop("a copy's direction does not match its pointers");
  }
  if ((to_device && device_holding(to, bytes) < 0) || (from_device && device_holding(from, bytes) < 0)) {
    return refuse(cudaErrorInvalidValue);
  }
  if (to_device && from_device) return cudaMemcpyPeerAsync(to, stream->device, from, stream->device, bytes, stream);
  (to_device ? queue_upload : queue_download)(to, from, bytes, stream);
  return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, std::size_t bytes,
                                cudaStream_t stream) {
  RUNTIME_CALL();
  if (device_holding(to, bytes) != to_device || device_holding(from, bytes) != from_device) {
    return refuse(cudaErrorInvalidValue);
  }
  note_work({.bytes = 2 * bytes});
  enqueue(stream, {[=] {
            open_range(to_device, to, bytes, "a copy on the device");
            open_range(from_device, from, bytes, "a copy on the device");
            std::memcpy(to, from, bytes);
            close_all();
          }});
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t stream) {
  RUNTIME_CALL();
  require_stream(stream);
  if (device_holding(address, bytes) != stream->device) return refuse(cudaErrorInvalidValue);
  note_work({.bytes = bytes});
  enqueue(stream, {[=] {
            open_range(stream->device, address, bytes, "cudaMemsetAsync");
            std::memset(address, value, bytes);
          }});
  return cudaSuccess;
}
