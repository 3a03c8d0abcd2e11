// Launches a fused chain of elementwise ops, as a generated kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/elementwise/cuda/chain_source.hpp"

namespace gradwell::detail::cuda {

/// The output must not be empty.
inline void run_chain(Context& gpu, const Launch& launch) {
  const Chain& chain = launch.fusion->chain;
  const ChainWalk walk(launch.operands);
  int width = 4;
  bool has_halves = false;
  for (const Operand& operand : launch.operands) {
    width = std::min(width, pack_bytes / static_cast<int>(operand.view->type().bytes));
    has_halves = has_halves || is_half(operand.view->type().dtype);
  }
  if (has_halves) width *= 2;  // they fill one access, and floats beside them take two
  while (width > 1 && (walk.run() % width != 0 || !walk.can_vectorize(width))) width /= 2;

  long long packs = launch.output().numel / width;
  std::vector<void*> addresses(launch.operands.size());
  std::vector<void*> arguments(1, &packs);
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    addresses[i] = launch.view(i).address();
    arguments.push_back(&addresses[i]);
  }
  for (const Link& link : chain.links) {
    for (std::size_t k = 0; k < link.arity; ++k) {
      if (link.inputs[k].source == Link::Input::number)
        arguments.push_back(const_cast<std::byte*>(link.inputs[k].value.data()));
    }
  }
  gpu.launch_generated(ChainSource(chain, launch.operands, walk, width).text(), gpu.blocks_for(packs),
                       arguments.data());
}

}  // namespace gradwell::detail::cuda
