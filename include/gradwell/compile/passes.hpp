// The order of the passes that turn a recording into a plan's program.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/arena_layout.hpp"
#include "gradwell/compile/dropout_masks.hpp"
#include "gradwell/compile/gpu_passes.hpp"
#include "gradwell/compile/packing.hpp"
#include "gradwell/compile/pruning.hpp"
#include "gradwell/compile/recomputation.hpp"
#include "gradwell/compile/staging.hpp"
#include "gradwell/compile/weight_folding.hpp"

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

/// Fusion moves a step past fewer than `reorder_window` others.
GRADWELL_LAZY void rewrite(Optimized& optimized, std::size_t reorder_window, double eager_traffic, Pooling pooling) {
  Program& program = optimized.program;
  EpilogueFusion(program, reorder_window).run();
  separate_unfused_epilogues(program);
  run_gpu_passes(program, reorder_window);
  ChainFusion(program, reorder_window).run();
  keep_weights_packed(program);
  join_dense_layers(program, reorder_window);
  // Recomputing may take what fusion has saved, and about a twentieth of the time, which the estimate understates.
  if (memory_goal(program, 0.75) > 0)
    Recomputation(program, eager_traffic - nanoseconds_in_traffic(program) + program.eager_nanoseconds / 10).run();
  optimized.arenas = ArenaLayout(program).run(pooling);
}

GRADWELL_LAZY Optimized optimize(Program program, Pooling pooling) {
  Optimized pruned{std::move(program)};
  read_constants_in_place(pruned.program);
  pruned.recorded_steps = pruned.program.steps.size();
  pruned.dead_steps = drop_dead_steps(pruned.program);
  find_stable_buffers(pruned.program);
  const double traffic = nanoseconds_in_traffic(pruned.program);
  split_dropouts(pruned.program);
  share_casts(pruned.program);
  copy_weights_ahead(pruned.program);  // so that a batch norm can be folded into the copy
  fold_weights(pruned.program);

  // Moving a step extends its operands' lifetimes. So take the widest window that saves a quarter of eager mode's peak
  // memory or, failing that, that does not exceed it.
  const std::size_t eager_peak = pruned.program.eager_peak;
  const std::size_t goal = memory_goal(pruned.program, 0.75);
  Optimized best;
  constexpr std::array<std::size_t, 4> windows{64, 8, 1, 0};
  for (const std::size_t reorder_window : windows) {
    const bool is_first = reorder_window == windows[0];
    if (!is_first && best.arena_bytes() <= eager_peak && (goal == 0 || reorder_window == 0)) break;
    Optimized tried = pruned;
    rewrite(tried, reorder_window, traffic, pooling);
    const bool meets_goal = goal > 0 && tried.arena_bytes() <= goal;
    if (is_first || meets_goal || (best.arena_bytes() > eager_peak && tried.arena_bytes() < best.arena_bytes()))
      best = std::move(tried);
    if (meets_goal) break;
  }
  stage_gpu_tensors(best.program);
  std::stable_partition(best.program.steps.begin(), best.program.steps.end(),
                        [](const Step& step) { return step.action.may_come_first; });
  return best;
}

/// The program as it is, with as little memory as eager mode takes.
GRADWELL_LAZY Optimized unoptimized(Program program) {
  Optimized plain{std::move(program)};
  plain.arenas = ArenaLayout(plain.program).run(Pooling::everywhere);
  return plain;
}

}  // namespace gradwell::detail::compiler
