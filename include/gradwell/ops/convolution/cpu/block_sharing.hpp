// Distributes a convolution's image blocks and output-channel panels over threads.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "gradwell/ops/convolution/cpu/stage.hpp"

namespace gradwell::detail::cpu {

/// Calls `body(block, panels, next block)` for all blocks and panels; the next block is for prefetching. Each thread
/// starts on its own share, for cache locality with the kernels before and after, and then steals work from the others.
template <class T, class Body>
void for_each_block(const Correlation<T>& job, const ImageBlocks& blocks, const Body& body) {
  const int tasks = job.tasks();
  const auto parts =
      static_cast<int>(blocks.count() >= std::int64_t{4} * tasks ? 1 : std::min<std::int64_t>(job.panels(), tasks));
  const std::int64_t items = blocks.count() * parts;
  // Claim consecutive blocks, so that a thread knows its next block, and finds the halo that they share in its cache.
  const std::int64_t run = divide_up(items, std::int64_t{16} * tasks);
  struct alignas(64) Progress {
    std::atomic<std::int64_t> taken{0};
  };
  std::array<Progress, 32> progress;
  const int shares = std::min(tasks, static_cast<int>(progress.size()));
  parallel_tasks(tasks, [&](int task) {
    for (int visit = task; visit < task + shares; ++visit) {
      const Range share = share_of(items, visit % shares, shares);
      std::atomic<std::int64_t>& taken = progress[static_cast<std::size_t>(visit % shares)].taken;
      for (std::int64_t first = 0;
           (first = share.begin + taken.fetch_add(run, std::memory_order_relaxed)) < share.end;) {
        for (std::int64_t item = first; item < std::min(share.end, first + run); ++item) {
          body(blocks[item / parts], share_of(job.panels(), static_cast<int>(item % parts), parts),
               item + 1 < share.end ? blocks[(item + 1) / parts] : ImageBlock{});
        }
      }
    }
  });
}

/// Sums a filter's gradient over all blocks. Each panel of it has `rows` rows.
/// `add(block, panels, next block, totals, accumulate)` adds one block; `finish(panel, totals)` receives a panel's sum.
template <class T, class Add, class Finish>
void sum_over_blocks(const Correlation<T>& job, const ImageBlocks& blocks, std::int64_t rows, const Add& add,
                     const Finish& finish) {
  // Splitting by blocks needs separate totals per thread. Splitting by panels makes each thread stage the same input.
  const std::int64_t size = rows * job.padded_outputs();
  const int tasks = job.tasks();
  const std::int64_t wanted =
      std::max(size * std::int64_t{sizeof(T)} / (4 * level2_cache_bytes()), tasks / blocks.count());
  auto panel_parts = static_cast<int>(std::clamp<std::int64_t>(wanted, 1, std::min<std::int64_t>(job.panels(), tasks)));
  while (tasks % panel_parts != 0) --panel_parts;
  const auto block_parts = static_cast<int>(std::min<std::int64_t>(tasks / panel_parts, blocks.count()));

  const Scratch<T> totals(host_backend().pool(), block_parts * size);
  parallel_tasks(block_parts * panel_parts, [&](int task) {
    const Range own = share_of(blocks.count(), task / panel_parts, block_parts);
    for (std::int64_t index = own.begin; index < own.end; ++index) {
      add(blocks[index], share_of(job.panels(), task % panel_parts, panel_parts),
          index + 1 < own.end ? blocks[index + 1] : ImageBlock{}, totals.get() + task / panel_parts * size,
          index > own.begin);
    }
  });
  parallel_for(job.panels(), 1 + 256 / rows, [&](Range panels) {
    for (std::int64_t index = panels.begin; index < panels.end; ++index) {
      const Panel panel = job.panel(index);
      T* const total = totals.get() + panel.place * rows;
      for (int part = 1; part < block_parts; ++part) {
        for (std::int64_t at = 0; at < rows * panel.width; at += baseline::lanes<T>) {
          baseline::store(total + at, baseline::load(total + at) + baseline::load(total + part * size + at));
        }
      }
      finish(panel, total);
    }
  });
}

}  // namespace gradwell::detail::cpu
