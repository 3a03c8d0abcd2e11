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

/// Joins one GPU of each rank. Its transfers start after the launches so far, and run beside later ones.
/// The views are dense, and not empty.
class GpuLink {
 public:
  virtual ~GpuLink() = default;

  virtual void all_reduce(const View& to, const View& from, ReduceOp op) = 0;
  virtual void broadcast(const View& data, int source) = 0;
  virtual void all_gather(const View& to, const View& from) = 0;
  /// Puts later launches after the transfers so far.
  virtual void join() = 0;
  /// Throws if a transfer has failed, or has taken too long.
  virtual void check() = 0;
  /// Ends it in good order, which all ranks must do.
  virtual void close() = 0;
  /// Ends it, and waits for nobody. So does destroying it.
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
