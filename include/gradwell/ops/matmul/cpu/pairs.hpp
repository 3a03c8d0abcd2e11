// Shared by the half-precision and int8 matrix products. With few rows they are memory-bound, so they read the weights
// as stored. With more rows they convert one slab of the weights at a time, and reuse the float GEMM's blocking.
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
/// An int32 accumulator can take this many steps without overflow, each adding two int16 × int8 products.
inline constexpr std::int64_t most_pair_sums = 256;
static_assert(most_pair_sums >= Gemm<float>::max_depth);

/// C = A Bᵀ. A is already converted to 32-bit lanes, with rows zero-padded to whole vectors. Each row of B holds
/// `depth` unconverted weights.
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

#define GRADWELL_LOOPS "gradwell/ops/matmul/cpu/pairs_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Splits the columns between tasks. Each task calls `finish(columns)` after computing its own.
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

/// How many columns of B to convert at a time: about one cache block of the float GEMM per task.
inline std::int64_t slab_columns(std::int64_t columns, int tasks) {
  return even_block(columns, std::int64_t{512} * tasks, 64);
}

/// The row stride of a converted operand, in lanes: an odd number of cache lines. With a multiple of 1024 lanes, all
/// rows would map to the same cache sets.
inline std::int64_t padded_step(std::int64_t lanes) { return round_up(lanes, 16) | 16; }

}  // namespace gradwell::detail::cpu
