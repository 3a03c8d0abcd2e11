// Interprets a fused chain of elementwise ops. Each op (a "link") runs its own vector loop on one short piece of the
// data in turn, so intermediate values stay in L1.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/runtime/fusion.hpp"

namespace gradwell::detail::cpu {

/// Contiguous elements of a chain's operands.
struct ChainRun {
  std::byte* const* data;
  std::int64_t count;
  std::uint64_t repeated;
  bool streaming = false;
  bool fetches_ahead = false;  ///< prefetch the inputs, which are too large for the caches
};

inline constexpr std::int64_t chain_slot_bytes = 2048;

/// Gets each link's inner loop from its kernel, and assigns buffer slots to intermediate values, reusing a slot after
/// its last reader. Returns the chain's minimum elements per thread.
GRADWELL_LAZY std::int64_t prepare_links(std::span<Link> links, std::span<const CpuKernel> kernels) {
  std::array<std::size_t, Chain::max_links> last_reader{};
  for (std::size_t i = 0; i < links.size(); ++i) {
    for (const Link::Input& input : std::span(links[i].inputs).first(links[i].arity)) {
      if (input.source == Link::Input::link) last_reader[input.index] = i;
    }
  }
  std::array<std::size_t, Chain::max_links> free_from{};
  std::int64_t cost = 0;
  for (std::size_t i = 0; i < links.size(); ++i) {
    ElementwiseLoop own{};
    kernels[i]({links[i].op, kernels[i], links[i].dtype, {}, &own});
    links[i].loop = reinterpret_cast<void (*)()>(own.loop);
    cost += elementwise_grain / own.grain;
    if (links[i].store >= 0) continue;
    while (free_from[links[i].slot] > i) ++links[i].slot;
    free_from[links[i].slot] = last_reader[i] + 1;
  }
  return std::max(elementwise_grain / std::max<std::int64_t>(cost, 1), costly_grain / 2);
}

GRADWELL_LAZY [[gnu::noinline]] void run_chain(const Chain& chain, const ChainRun& whole) {
  alignas(64) std::array<std::array<std::byte, chain_slot_bytes>, Chain::max_links> slots;
  // For each link: its operands' addresses for the next piece, and the bytes by which they advance per element.
  std::array<Run, Chain::max_links> runs;
  std::array<std::array<std::int64_t, 4>, Chain::max_links> advance;
  const std::span<const Link> links = chain.links;
  std::int64_t widest = 1;
  std::array<std::int64_t, Chain::max_operands> input_bytes;
  std::size_t operands = 0;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const Link& link = links[i];
    Run& run = runs[i];
    run.data[0] = link.store >= 0 ? whole.data[link.store] : slots[link.slot].data();
    run.repeated = run.numbers = 0;
    run.streaming = whole.streaming && link.store >= 0 && !link.is_read_later;
    run.continues = true;
    advance[i][0] = link.store >= 0 ? link.bytes : 0;
    widest = std::max<std::int64_t>(widest, link.bytes);
    for (std::size_t k = 1; k <= link.arity; ++k) {
      const Link::Input& input = link.inputs[k - 1];
      if (input.source == Link::Input::link) {
        run.data[k] = runs[input.index].data[0];
        advance[i][k] = advance[input.index][0];
        continue;
      }
      const bool is_number = input.source == Link::Input::number;
      const bool repeats = is_number || ((whole.repeated >> input.index) & 1U) != 0;
      run.data[k] = is_number ? const_cast<std::byte*>(input.value.data()) : whole.data[input.index];
      run.repeated |= repeats ? 1U << k : 0;
      run.numbers |= is_number ? 1U << k : 0;
      advance[i][k] = repeats ? 0 : input.bytes;
      if (repeats || !whole.fetches_ahead) continue;
      while (operands <= input.index) input_bytes[operands++] = 0;
      input_bytes[input.index] = input.bytes;
    }
  }

  const std::int64_t piece = links.size() == 1 ? whole.count : chain_slot_bytes / widest;
  const std::int64_t share = whole.fetches_ahead ? divide_up(piece, std::ssize(links)) : 0;
  for (std::int64_t done = 0; done < whole.count; done += piece) {
    for (std::size_t i = 0; i < links.size(); ++i) {
      runs[i].count = std::min(piece, whole.count - done);
      // Each link prefetches its share of a later piece, so that memory latency overlaps with the arithmetic.
      const std::int64_t ahead = done + 2 * piece + static_cast<std::int64_t>(i) * share;
      for (std::size_t k = 0; whole.fetches_ahead && ahead + share <= whole.count && k < operands; ++k) {
        for (std::int64_t at = 0; at < share * input_bytes[k]; at += 64)
          __builtin_prefetch(whole.data[k] + ahead * input_bytes[k] + at, 0, 2);
      }
      run_contiguous(runs[i], reinterpret_cast<Loop>(links[i].loop), links[i].bytes);
      for (std::size_t k = 0; k <= links[i].arity; ++k) runs[i].data[k] += advance[i][k] * runs[i].count;
    }
  }
  if (whole.streaming) baseline::finish_streaming();
}

/// Runs the chain on elements `range`. The chain must be flat: operands are single elements, or dense in one layout.
GRADWELL_LAZY void run_flat_chain(const Chain& chain, std::span<const Operand> operands, Range range, bool streaming,
                                  void* for_absent = nullptr) {
  std::array<std::byte*, Chain::max_operands> data;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const View* const view = operands[i].view;
    const std::int64_t first = ((chain.repeated >> i) & 1U) != 0 ? 0 : range.begin;
    data[i] = view != nullptr ? view->address() + first * view->type().bytes : static_cast<std::byte*>(for_absent);
  }
  run_chain(chain, {data.data(), range.size(), chain.repeated, streaming, range.size() * 4 > level2_cache_bytes()});
}

GRADWELL_LAZY void run_strided_chain(const Launch& launch) {
  using Walk = BlockWalk<Chain::max_operands>;
  constexpr std::size_t staged_bytes = staged_elements * 8;
  const Chain& chain = launch.fusion->chain;
  const std::size_t operands = launch.operands.size();
  const Walk walk(launch, chain.grain, BlockUse::staged);
  walk.for_each([&](const Walk::Block& block) {
    auto* const staging = thread_scratch<std::byte>(operands * staged_bytes);
    std::array<std::byte*, Chain::max_operands> data;
    std::uint64_t repeated = 0;
    for (std::size_t i = 0; i < operands; ++i) {
      const bool is_input = launch.operands[i].access == Access::read;
      data[i] = block.data[i];
      if (is_input && walk.is_one_element(block, i)) {
        repeated |= std::uint64_t{1} << i;
      } else if (!walk.is_run(block, i)) {
        data[i] = staging + i * staged_bytes;
        if (is_input) walk.gather(data[i], block, i);
      }
    }
    run_chain(chain, {data.data(), block.rows * block.columns, repeated});
    for (std::size_t i = 0; i < operands && launch.operands[i].access != Access::read; ++i) {
      if (data[i] != block.data[i]) walk.scatter(data[i], block, i);
    }
  });
}

GRADWELL_LAZY void chain_kernel(const Launch& launch) {
  const Chain& chain = launch.fusion->chain;
  if (!chain.is_flat) return run_strided_chain(launch);
  const std::int64_t count = launch.output().numel;
  if (count < 2 * chain.grain) return run_flat_chain(chain, launch.operands, {0, count}, false);
  const auto run_part = [&](Range range) { run_flat_chain(chain, launch.operands, range, is_streamed(launch)); };
  parallel_for(count, chain.grain, run_part, 64);
}

/// Implements `Fusion::finish`: runs an op's fused epilogue on `count` outputs, starting at `first`.
GRADWELL_LAZY void finish_product(const Launch& launch, const void* first, std::int64_t count) {
  const View& output = launch.output();
  const std::int64_t begin = (static_cast<const std::byte*>(first) - output.address()) / output.type().bytes;
  run_flat_chain(launch.fusion->chain, launch.operands.subspan(launch.fusion->chain.first_operand),
                 {begin, begin + count}, false);
}

/// Implements `Fusion::start`.
GRADWELL_LAZY void run_prologue(const Launch& launch, std::int64_t begin, std::int64_t count, void* values) {
  const Chain& chain = launch.fusion->chain;
  run_flat_chain(chain, launch.operands.subspan(chain.first_operand), {begin, begin + count}, false, values);
}

}  // namespace gradwell::detail::cpu
