// Decides when to capture a sequence of GPU launches as a CUDA graph, and replays the graph while it is valid.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/runtime/run.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class GraphRunner {
 public:
  /// Registers an operand's storage whose address can change between calls. A change invalidates the graph.
  void watch(const Storage& storage) { addresses_.emplace_back(&storage, nullptr); }

  /// A graph holds its kernels' arguments, so call this when one changes.
  void invalidate() { is_warm_ = false; }

  /// Launches are captured only after they have run at the same addresses, which loads their kernels and plans.
  void run(Backend& backend, std::span<const Launch> launches, Workspace& workspace) {
    for (auto& [storage, address] : addresses_) {
      if (std::exchange(address, storage->data()) != storage->data()) is_warm_ = false;
    }
    const std::span<const std::byte> memory(workspace.memory, workspace.bytes);
    const bool has_moved = memory.data() != workspace_.data() || memory.size() != workspace_.size();
    workspace_ = memory;
    if (!is_warm_ || has_moved) graph_.reset();
    if (is_warm_ && !graph_ && failures_ < most_failures && workspace.needed <= workspace.bytes)
      capture(backend, launches, workspace);
    if (graph_ && graph_->launch()) return;
    graph_.reset();
    for (const Launch& launch : launches) detail::run(launch);
    is_warm_ = true;
  }

  [[nodiscard]] std::string describe() const {
    if (graph_) return "one CUDA graph";
    return failures_ > 0 ? "no CUDA graph, since " + refusal_
                         : "to be captured as a CUDA graph once their addresses repeat";
  }

 private:
  /// Capture is retried, since it can fail for a transient reason, such as another thread's cudaDeviceSynchronize.
  static constexpr int most_failures = 3;

  void capture(Backend& backend, std::span<const Launch> launches, Workspace& workspace) {
    const Scoped<bool> fixed(workspace.must_suffice, true);
    try {
      for (const Launch& launch : launches) {
        if (falls_back_to_cpu(launch)) fail({launch.name(), " runs on the CPU"});
      }
      graph_ = backend.capture(launches);
      refusal_ = "the device has none";
    } catch (const Error& error) {
      refusal_ = error.what();  // nothing has run, so the launches can still run one by one
    }
    failures_ = graph_ ? 0 : failures_ + 1;
  }

  std::vector<std::pair<const Storage*, const std::byte*>> addresses_;  // as at the last run
  std::span<const std::byte> workspace_;
  bool is_warm_ = false;
  int failures_ = 0;
  std::string refusal_;
  std::unique_ptr<DeviceGraph> graph_;
};

}  // namespace gradwell::detail::compiler
