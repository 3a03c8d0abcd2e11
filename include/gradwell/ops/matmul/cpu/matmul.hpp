// The CPU matmul kernel: loops over the batch, and splits each product between threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstdint>
#include <limits>

#include "gradwell/backends/cpu/gemm.hpp"
#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/ops/matmul/definitions.hpp"
#include "gradwell/runtime/launch.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

/// Fewer multiplications than this are not worth another thread.
inline constexpr std::int64_t matmul_grain = 65536;

template <class T>
Matrix<T> matrix_of(const View& view, bool transpose) {
  // A size-1 dimension may have any stride, so it gets the one that the fast paths look for.
  const auto stride = [&](int dim) { return view.sizes[dim] == 1 ? 1 : view.strides[dim]; };
  const Matrix<T> matrix{view.data<T>(), stride(-2), stride(-1)};
  return transpose ? matrix.transposed() : matrix;
}

/// Where the operand's matrix for item `index` of the output's batch starts.
inline std::int64_t batch_offset(const View& operand, const View& output, std::int64_t index) {
  std::int64_t offset = 0;
  for (int dim = output.ndim() - 3; dim >= 0; index /= output.sizes[dim--])
    offset += index % output.sizes[dim] * broadcast_stride(operand, dim, output.ndim());
  return offset;
}

/// Calls `multiply(index, tasks)` for each product of the output's batch.
template <class Multiply>
void for_each_product(const View& output, std::int64_t depth, const Multiply& multiply) {
  const std::int64_t rows = output.sizes[-2];
  const std::int64_t columns = output.sizes[-1];
  // Reading B costs about as much as four more rows, and a few columns cost as much as a full tile.
  const std::int64_t work = std::min((rows + 4) * std::max<std::int64_t>(columns, 16), matmul_grain * max_threads) *
                            std::clamp<std::int64_t>(depth, 1, matmul_grain * max_threads);
  const int tasks_each = task_count(work, matmul_grain);
  if (output.ndim() == 2) return multiply(0, tasks_each);
  // Give each thread whole products, as far as the batch divides evenly. Split each remaining product between threads,
  // if that keeps more of them busy.
  const std::int64_t batch = output.numel / (rows * columns);
  const std::int64_t rest = tasks_each == 1 ? 0 : batch % thread_pool.threads();
  const std::int64_t whole = rest >= tasks_each ? batch : batch - rest;
  parallel_for(whole, matmul_grain / work, [&](Range items) {
    for (std::int64_t index = items.begin; index < items.end; ++index) multiply(index, 1);
  });
  for (std::int64_t index = whole; index < batch; ++index) multiply(index, tasks_each);
}

/// With an inner size of 0, the result is just the bias, followed by any ReLU.
template <class T>
void multiply_without_depth(const GemmProblem<T>& p, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const T value = p.bias != nullptr ? p.bias[i % p.columns] : T{0};
    p.c[i] = p.relu && value <= 0 ? T{0} : value;
  }
}

/// Integer matmul. Overflow wraps.
template <std::integral T>
void multiply_in_parallel(const GemmProblem<T>& p, int tasks) {
  parallel_tasks(tasks, [&](int task) {
    const Range rows = share_of(p.rows, task, tasks);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      T* const c = p.c + row * p.c_step;
      for (std::int64_t j = 0; j < p.columns; ++j) c[j] = p.bias != nullptr ? p.bias[j] : T{0};
      for (std::int64_t k = 0; k < p.depth; ++k) {
        const auto a = static_cast<std::uint64_t>(static_cast<UnsignedLike<T>>(*p.a.at(row, k)));
        for (std::int64_t j = 0; j < p.columns; ++j) {
          c[j] = static_cast<T>(static_cast<std::uint64_t>(c[j]) + a * static_cast<std::uint64_t>(*p.b.at(k, j)));
        }
      }
    }
  });
}

/// Chooses how many ways to split the rows, when C is divided into a grid of `tasks` parts. Each task reads its own
/// rows of A and packs its own columns of B, so this minimizes that overhead plus the arithmetic, for the largest part.
template <class T>
int row_parts(const GemmProblem<T>& p, int tasks, std::int64_t column_step) {
  int best = 1;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (int parts = 1; parts <= tasks; ++parts) {
    if (tasks % parts != 0) continue;
    const std::int64_t rows = share_of(p.rows, 0, parts, 2).size();
    const std::int64_t columns = share_of(p.columns, 0, tasks / parts, column_step).size();
    std::int64_t cost = rows * columns + 4 * rows + 8 * columns;
    // A transposed A suggests a weight gradient. Splitting by rows leaves each part in the cache of the thread that
    // will apply the optimizer's update to it.
    if (p.a.column_stride != 1 && parts == tasks) cost -= cost / 8;
    if (cost < least) {
      best = parts;
      least = cost;
    }
  }
  return best;
}

/// For a small C with a long depth, such as a narrow layer's weight gradient. Each thread takes the samples that it has
/// in its cache, where a split of C would have every thread read and pack all of one factor.
template <class T>
void multiply_by_split_depth(const Gemm<T>& gemm, const GemmProblem<T>& p, int tasks) {
  const std::int64_t size = p.rows * p.columns;
  const std::int64_t step = round_up(size, 16);
  const Scratch<T> parts(host_backend().pool(), tasks * step);
  parallel_tasks(tasks, [&](int task) {
    const Range depth = share_of(p.depth, task, tasks);
    gemm.multiply({p.a.from(0, depth.begin), p.b.from(depth.begin, 0), parts.get() + task * step, p.columns, nullptr,
                   p.rows, p.columns, depth.size(), false, false});
  });
  for (std::int64_t at = 0; at < size; at += baseline::lanes<T>) {
    baseline::Vec<T> total{};
    for (int task = 0; task < tasks; ++task) total += baseline::load(parts.get() + task * step + at, size - at);
    baseline::store(p.c + at, total, size - at);
  }
  p.finish(0, p.rows);
}

template <std::floating_point T>
void multiply_in_parallel(GemmProblem<T> p, int tasks, const GemmLoops<T>& loops = *GRADWELL_DISPATCH(gemm_loops<T>)) {
  const Gemm<T> gemm(loops);
  if (p.columns == 1 && p.c_step == 1 && p.rows > 1 && p.bias == nullptr && !p.is_packed) {
    // A single column is faster to compute as a single row: Cᵀ = Bᵀ Aᵀ.
    p = {p.b.transposed(), p.a.transposed(), p.c,          p.rows, nullptr, 1,
         p.rows,           p.depth,          p.accumulate, p.relu, false,   p.chained};
  }
  if (tasks == 1) return gemm.multiply(p);
  const bool is_plain = p.bias == nullptr && !p.relu && !p.accumulate && !p.is_packed && p.c_step == p.columns;
  const bool is_dot = p.rows * p.columns == 1;
  if (is_plain && (p.a.column_stride != 1 || is_dot) && p.depth >= 4 * tasks * std::max(p.rows, p.columns) &&
      p.rows * p.columns <= 1 << 14)
    return multiply_by_split_depth(gemm, p, tasks);

  // Split a large product into extra pieces for threads that finish early: cores are not always equally fast.
  const int pieces = tasks * static_cast<int>(std::clamp<std::int64_t>(p.rows * p.columns / tasks / (1 << 17), 1, 8));
  // If C's rows are aligned to cache lines, split on cache lines too, to avoid false sharing.
  constexpr std::int64_t line = 64 / sizeof(T);
  const std::int64_t column_step = pieces > tasks || p.is_packed ? loops.tile_width()
                                   : p.c_step % line == 0        ? line
                                                                 : loops.lanes;
  const int down = row_parts(p, pieces, column_step);
  std::atomic<int> next_spare{tasks};
  parallel_tasks(tasks, [=, &next_spare](int piece) {
    const bool has_spares = pieces > tasks;
    for (; piece < pieces; piece = has_spares ? next_spare++ : pieces) {
      const Range rows = share_of(p.rows, piece % down, down, 2);
      const Range columns = share_of(p.columns, piece / down, pieces / down, column_step);
      if (rows.size() == 0 || columns.size() == 0) continue;
      gemm.multiply(p.some_rows(rows.begin, rows.size()).some_columns(columns.begin, columns.size()));
    }
  });
}

template <class T>
void matmul_kernel(const Launch& launch) {
  const View& output = launch.output();
  if (output.numel == 0) return;
  const auto parameters = launch.parameters.as<MatmulParameters>();
  GemmProblem<T> first{.a = matrix_of<T>(launch.view(ops::Matmul::input), parameters.transpose_left),
                       .b = matrix_of<T>(launch.view(ops::Matmul::weight), parameters.transpose_right),
                       .c = output.data<T>(),
                       .c_step = output.sizes[-1],
                       .bias = launch.data<T>(ops::Matmul::bias),
                       .rows = output.sizes[-2],
                       .columns = output.sizes[-1],
                       .depth = launch.view(ops::Matmul::input).sizes[parameters.transpose_left ? -2 : -1],
                       .accumulate = false,
                       .relu = parameters.relu,
                       .chained = if_chained(launch)};
  if (first.depth == 0) return multiply_without_depth(first, output.numel);
  if constexpr (std::floating_point<T>) {
    if (PackedWeight* kept = packed_weight_of(launch))
      Gemm<T>(*GRADWELL_DISPATCH(gemm_loops<T>)).use_panels(first, *kept, launch.view(ops::Matmul::weight));
  }
  for_each_product(output, first.depth, [&](std::int64_t index, int tasks) {
    GemmProblem<T> item = first;
    item.a.data += batch_offset(launch.view(ops::Matmul::input), output, index);
    item.b.data += batch_offset(launch.view(ops::Matmul::weight), output, index);
    item.c += index * item.rows * item.columns;
    multiply_in_parallel(item, tasks);
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::Matmul, T> = &matmul_kernel<T>;

}  // namespace gradwell::detail::cpu
