// What the products of half types and of int8 share. Few rows stream the weights as they are stored, since memory is
// then the limit. More rows convert a slab of the weights at a time, for the float product's blocking.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "gradwell/backends/cpu/halves.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/ops/matmul/cpu/matmul.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

inline constexpr std::int64_t most_streamed_rows = 16;
/// So many sums of two products of int16 and int8 fit in an int32.
inline constexpr std::int64_t most_pair_sums = 256;
static_assert(most_pair_sums >= Gemm<float>::max_depth);

/// C = A Bᵀ. A's rows hold lanes, with zeros up to a whole vector. B's rows hold `depth` weights.
template <class W>
struct StreamedProduct {
  const float* a;
  std::int64_t a_step;
  const W* b;
  std::int64_t b_step;
  float* c;
  std::int64_t c_step;
  std::int64_t rows, columns, depth;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/backends/cpu/pairs_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// `finish(columns)` follows each task's share.
template <class W, class Finish>
void stream_in_parallel(const StreamedProduct<W>& p, int tasks, void (*tiles)(const StreamedProduct<W>&),
                        const Finish& finish) {
  parallel_tasks(tasks, [&](int task) {
    const Range columns = share_of(p.columns, task, tasks, 16);
    if (columns.size() == 0) return;
    StreamedProduct<W> own = p;
    own.b += columns.begin * p.b_step;
    own.c += columns.begin;
    own.columns = columns.size();
    tiles(own);
    finish(columns);
  });
}

/// The columns of B to convert at a time: for each task, what the float product takes as one block.
inline std::int64_t slab_columns(std::int64_t columns, int tasks) {
  return even_block(columns, std::int64_t{512} * tasks, 64);
}

/// Lanes from one converted line to the next. A multiple of 1024 would send all lines to the same sets of the cache.
inline std::int64_t padded_step(std::int64_t lanes) { return round_up(lanes, 16) | 16; }

}  // namespace gradwell::detail::cpu
