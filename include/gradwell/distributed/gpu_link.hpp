// What a library of collectives for GPUs must provide.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "gradwell/distributed/reduce_op.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail::ranks {

using Seconds = std::chrono::duration<double>;

/// A communicator over one GPU of each rank. A transfer starts after the launches queued so far, and overlaps later
/// ones. The views must be dense and not empty.
class GpuLink {
 public:
  virtual ~GpuLink() = default;

  virtual void all_reduce(const View& to, const View& from, ReduceOp op) = 0;
  virtual void broadcast(const View& data, int source) = 0;
  virtual void all_gather(const View& to, const View& from) = 0;
  /// Makes later launches wait for the transfers started so far.
  virtual void join() = 0;
  /// Throws if a transfer has failed, or has taken too long.
  virtual void check() = 0;
  /// Shuts the communicator down cleanly. All ranks must call it.
  virtual void close() = 0;
  /// Shuts the communicator down without waiting for other ranks, as the destructor does.
  virtual void abort(const std::string& cause) noexcept = 0;
  /// For a process that is ending, where CUDA must not be called. The link must then never be destroyed.
  virtual void abandon() noexcept = 0;
};

struct GpuLinkRequest {
  Backend& backend;
  int rank;
  int size;
  Seconds timeout;
  std::function<void(std::span<std::byte>)> broadcast;  ///< from rank 0
};

using MakeGpuLink = std::unique_ptr<GpuLink> (*)(const GpuLinkRequest&);
GRADWELL_SHARED inline constinit MakeGpuLink make_gpu_link = nullptr;

}  // namespace gradwell::detail::ranks
