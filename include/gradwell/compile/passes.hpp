// The order of the passes that turn a recording into a plan's program.
#pragma once

#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/arena_layout.hpp"
#include "gradwell/compile/dependencies.hpp"
#include "gradwell/compile/packing.hpp"
#include "gradwell/compile/pruning.hpp"
#include "gradwell/compile/staging.hpp"

namespace gradwell::detail::compiler {

struct Optimized {
  Program program;
  std::vector<ArenaSize> arenas = {};
  std::size_t recorded_steps = 0;
  std::size_t dead_steps = 0;

  [[nodiscard]] std::size_t arena_bytes() const {
    std::size_t bytes = 0;
    for (const ArenaSize& arena : arenas) bytes += arena.bytes;
    return bytes;
  }
};

GRADWELL_LAZY Optimized optimize(Trace& trace) {
  Optimized pruned{std::move(trace.program)};
  read_constants_in_place(pruned.program);
  pruned.recorded_steps = pruned.program.steps.size();
  pruned.dead_steps = drop_dead_steps(pruned.program);
  find_stable_buffers(pruned.program);

  // Moving a step extends its operands' lifetimes. If the arena then exceeds eager mode's peak memory, retry with a
  // smaller window.
  Optimized best;
  constexpr std::array<std::size_t, 3> windows{64, 1, 0};
  for (const std::size_t reorder_window : windows) {
    Optimized tried = pruned;
    EpilogueFusion(tried.program, reorder_window).run();
    separate_unfused_epilogues(tried.program);
    ChainFusion(tried.program, reorder_window).run();
    keep_weights_packed(tried.program);
    join_dense_layers(tried.program, reorder_window);
    tried.arenas = ArenaLayout(tried.program).run();
    if (reorder_window == windows[0] || tried.arena_bytes() < best.arena_bytes()) best = std::move(tried);
    if (best.arena_bytes() <= trace.eager_peak) break;
  }
  stage_gpu_tensors(best.program, trace.results);
  return best;
}

}  // namespace gradwell::detail::compiler
