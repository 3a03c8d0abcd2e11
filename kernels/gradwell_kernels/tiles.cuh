// Square matrix tiles that a block of 16 × 16 threads holds in registers, and their products through shared memory.
#pragma once

#include <cstdint>

#include "gradwell_kernels/pack.cuh"
#include "gradwell_kernels/teams.cuh"

namespace gradwell::detail::cuda {

inline constexpr int tile_threads = 16;
static_assert(tile_threads * tile_threads == block_threads);

template <class T>
inline constexpr int tile_side = tile_threads* full_width<T>;

/// An operand of a tile product: `count` vectors along the inner dimension, one per row or column of the result.
template <class T>
struct TileLines {
  const T* data;
  std::int64_t line_stride, depth_stride;
  std::int64_t count;
};

template <class T>
struct Tile {
  static constexpr int own = full_width<T>;  ///< each thread holds own × own elements

  T values[own][own];

  __device__ static int first_row() { return static_cast<int>(threadIdx.x) / tile_threads * own; }
  __device__ static int first_column() { return static_cast<int>(threadIdx.x) % tile_threads * own; }

  /// Reduces across the threads of a tile row, and returns the result to each. All threads of the block must call this
  /// function, and likewise those below.
  template <class Fold>
  __device__ static T combine_across(T value) {
    return Teams{0, tile_threads, 1}.combine<Fold>(value);
  }

  /// Adds `rows` times `columns` to the tile. `depth` must be at least 1. Lines past an operand's
  /// `count` read as zeros.
  __device__ void add_product(const TileLines<T>& rows, const TileLines<T>& columns, std::int64_t depth) {
    __shared__ Staged left;
    __shared__ Staged right;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t first = 0; first < depth; first += staged_depth) {
      __syncthreads();  // the last step has read these buffers, and any writes by `share` are complete
      stage(left, rows, first, depth);
      stage(right, columns, first, depth);
      __syncthreads();  // both are staged
      for (int k = 0; k < staged_depth; ++k) {
        const Pack<T> a = left[k][first_row() / own];
        const Pack<T> b = right[k][first_column() / own];
        for (int i = 0; i < own * own; ++i) values[i / own][i % own] += a.lanes[i / own] * b.lanes[i % own];
      }
    }
  }

  /// Copies the tile to shared memory, and returns its rows or columns as an operand for `add_product`. A product must
  /// run before the next call, since its barriers protect the buffer.
  __device__ TileLines<T> share(bool by_rows) const {
    constexpr int step = tile_side<T> + 1;  // padded to avoid bank conflicts
    __shared__ T shared[tile_side<T> * step];
    for (int i = 0; i < own * own; ++i)
      shared[(first_row() + i / own) * step + first_column() + i % own] = values[i / own][i % own];
    return {shared, by_rows ? step : 1, by_rows ? 1 : step, tile_side<T>};
  }

 private:
  static constexpr int staged_depth = 16;
  using Staged = Pack<T>[staged_depth][tile_threads + 1];

  /// Copies a slice of an operand to shared memory, with coalesced reads.
  __device__ static void stage(Staged& staged, const TileLines<T>& lines, std::int64_t first, std::int64_t depth) {
    for (int turn = 0; turn < own; ++turn) {
      const int i = turn * block_threads + static_cast<int>(threadIdx.x);
      const int line = lines.depth_stride == 1 ? i / staged_depth : i % tile_side<T>;
      const int k = lines.depth_stride == 1 ? i % staged_depth : i / tile_side<T>;
      const bool exists = line < lines.count && first + k < depth;
      staged[k][line / own].lanes[line % own] =
          exists ? lines.data[line * lines.line_stride + (first + k) * lines.depth_stride] : T{0};
    }
  }
};

}  // namespace gradwell::detail::cuda
