// Single-threaded GEMM: chooses a micro-kernel, and does the cache blocking and packing around it.
//
// "Depth" is the inner dimension, K. A "strip" is up to `strip_rows` rows of A, and a "panel" is the columns of B under
// one register tile. The outer-product micro-kernel multiplies a strip by panels. The dot-product micro-kernel needs no
// packing, but both operands must be contiguous along the depth.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/base/shape.hpp"
#include "gradwell/base/thread_state.hpp"
#include "gradwell/runtime/fusion.hpp"

namespace gradwell::detail::cpu {

inline constexpr std::int64_t strip_rows = 6;
inline constexpr int dot_columns = 4;
/// Memory-bound kernels read this many widely spaced sequential streams, each prefetched `stream_ahead` elements ahead.
/// That is about 20% faster than reading adjacent rows.
inline constexpr int memory_streams = 8;
template <class T>
inline constexpr std::int64_t stream_ahead = 1024 / sizeof(T);

template <class T>
struct Matrix {
  const T* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  [[nodiscard]] const T* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  [[nodiscard]] Matrix from(std::int64_t row, std::int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
  [[nodiscard]] Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// C = A B, plus the bias and, with `accumulate`, the old C; then ReLU. A is rows × depth, and B depth × columns.
template <class T>
struct GemmProblem {
  Matrix<T> a;
  Matrix<T> b;
  T* c;
  std::int64_t c_step;
  const T* bias;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool accumulate;
  bool relu;
  bool is_packed = false;           ///< B is already packed, so split it only between panels
  const Launch* chained = nullptr;  ///< its fused epilogue runs after the ReLU

  /// These three return the sub-problem of at most `count` rows, columns or depth steps, starting at `first`.
  [[nodiscard]] GemmProblem some_rows(std::int64_t first, std::int64_t count) const {
    GemmProblem part = *this;
    part.a.data = a.at(first, 0);
    part.c += first * c_step;
    part.rows = std::min(count, rows - first);
    return part;
  }
  [[nodiscard]] GemmProblem some_columns(std::int64_t first, std::int64_t count) const {
    GemmProblem part = *this;
    part.b.data = b.at(0, first);
    part.c += first;
    if (bias != nullptr) part.bias += first;
    part.columns = std::min(count, columns - first);
    return part;
  }
  [[nodiscard]] GemmProblem some_depth(std::int64_t first, std::int64_t count) const {
    GemmProblem part = *this;
    part.a.data = a.at(0, first);
    part.b.data = b.at(first, 0);
    part.depth = std::min(count, depth - first);
    part.accumulate = accumulate || first > 0;
    if (first > 0) part.bias = nullptr;
    part.relu = relu && first + count >= depth;
    if (first + count < depth) part.chained = nullptr;
    return part;
  }

  void finish(std::int64_t first_row, std::int64_t end_row) const {
    if (chained != nullptr) finish_rows(*chained, c + first_row * c_step, end_row - first_row, columns, c_step);
  }
};

/// A product of at most `strip_rows` rows, whose B is cut into panels that are `panel_step` apart.
template <class T>
struct Strip : GemmProblem<T> {
  std::int64_t panel_step;
};

/// Stores the dot products of the last columns, when there are fewer than `dot_columns`.
template <class T>
[[gnu::noinline]] void store_short_dots(const GemmProblem<T>& p, const T* sums, std::int64_t row, std::int64_t rows,
                                        std::int64_t column) {
  for (std::int64_t j = column; j < p.columns; ++j) {
    const T bias = p.bias != nullptr ? p.bias[j] : 0;
    for (std::int64_t r = 0; r < rows; ++r) {
      T& c = p.c[(row + r) * p.c_step + j];
      const T value = sums[r * dot_columns + j - column] + bias + (p.accumulate ? c : 0);
      c = p.relu && value <= 0 ? 0 : value;
    }
  }
}

template <class T>
struct GemmLoops {
  std::int64_t lanes;
  std::int64_t tile_vectors;
  std::array<void (*)(const Strip<T>&), 12> outer;  ///< for 2, 4 and 6 rows of 1 vector, then of 2, and so on
  void (*pack)(T* panels, const Matrix<T>& b, std::int64_t depth, std::int64_t columns);
  void (*dot)(const GemmProblem<T>&);  ///< may be null

  [[nodiscard]] std::int64_t tile_width() const { return lanes * tile_vectors; }
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/backends/cpu/gemm_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T>
class Gemm {
 public:
  static constexpr std::int64_t max_depth = 1024 / sizeof(T);

  explicit Gemm(const GemmLoops<T>& loops) : loops_(loops) {}

  /// Dot-product tiles end with a horizontal sum, while outer-product tiles must first transpose B. So dot products win
  /// when there are few rows or the depth is long.
  [[nodiscard]] bool prefers_dots(const GemmProblem<T>& p) const {
    if (p.a.column_stride != 1 || p.b.row_stride != 1 || p.depth < 4) return false;
    if (p.columns <= dot_columns) return p.depth >= 2 * loops_.lanes || p.rows < strip_rows;
    // Rows that are not vector-aligned make many loads straddle two cache lines.
    const bool aligned = (p.a.row_stride | p.b.column_stride) % loops_.lanes == 0;
    return p.rows < strip_rows || p.rows * loops_.lanes * (aligned ? 1 : 3) <= p.depth;
  }

  void multiply(const GemmProblem<T>& p) const {
    if (!p.is_packed && loops_.dot != nullptr && prefers_dots(p)) {
      multiply_by_dots(p);
    } else {
      multiply_by_outer_products(p);
    }
  }

  /// Replaces B with a packed copy that is cached between launches. Leaves B alone where packing gains nothing: when it
  /// is narrow, or when it is large and there are so few rows that the product is memory-bound.
  void use_panels(GemmProblem<T>& p, PackedWeight& kept, const View& weight) const {
    const bool is_narrow =
        p.columns <= dot_columns ? p.rows > 1 || p.depth > 64 : p.rows < strip_rows && p.depth >= 8 * p.columns;
    if (is_narrow && prefers_dots(p)) return;
    if (p.rows < strip_rows && p.depth * p.columns * element_bytes > level2_cache_bytes() / 2) return;
    const std::int64_t width = loops_.tile_width();
    const auto pack = [&](T* panels) { loops_.pack(panels, p.b, p.depth, p.columns); };
    p.b = {kept.of<T>(weight, p.depth * round_up(p.columns, width), pack), width, p.depth};
    p.is_packed = true;
  }

 private:
  static constexpr auto element_bytes = static_cast<std::int64_t>(sizeof(T));
  static constexpr std::int64_t packed_strip_step = 8;

  /// Four columns of B stay in L1 while a block of A's rows streams from L2.
  void multiply_by_dots(const GemmProblem<T>& p) const {
    const std::int64_t depth_bytes = p.rows < strip_rows ? level1_cache_bytes : level1_cache_bytes / 2 / dot_columns;
    const auto multiply_block = [this](const GemmProblem<T>& block) {
      loops_.dot(block);
      block.finish(0, block.rows);
    };
    if (p.rows < strip_rows && p.depth * element_bytes <= depth_bytes) return multiply_block(p);
    const std::int64_t depth = even_block(p.depth, depth_bytes / element_bytes, loops_.lanes);
    const std::int64_t rows = even_block(p.rows, level2_cache_bytes() / 2 / (depth * element_bytes), 12);
    for (std::int64_t k = 0; k < p.depth; k += depth) {
      for (std::int64_t row = 0; row < p.rows; row += rows) multiply_block(p.some_depth(k, depth).some_rows(row, rows));
    }
  }

  /// A strip of A stays in L1 while a block of B's panels streams from L2.
  void multiply_by_outer_products(const GemmProblem<T>& p) const {
    const std::int64_t width = loops_.tile_width();
    const std::int64_t block_bytes = level2_cache_bytes() / 2;
    const std::int64_t b_bytes = p.b.row_stride * p.depth * element_bytes;
    // Packing pays only when B is large and many strips reuse it. A large B that is not packed is read in shallow
    // blocks, so that the hardware prefetcher has few rows to track.
    const bool in_place =
        !p.is_packed && p.b.column_stride == 1 && (p.rows <= 2 * strip_rows || b_bytes <= level1_cache_bytes);
    const bool streams = in_place && b_bytes > block_bytes && p.columns > width;
    const std::int64_t depth = even_block(p.depth, streams ? 16 : max_depth, 4);
    const std::int64_t columns = even_block(p.columns, block_bytes / (depth * element_bytes) / width * width, width);
    T* const panels =
        p.is_packed ? nullptr : thread_scratch<T>(static_cast<std::size_t>(depth * round_up(columns, width)));

    for (std::int64_t column = 0; column < p.columns; column += columns) {
      for (std::int64_t k = 0; k < p.depth; k += depth) {
        const GemmProblem<T> block = p.some_columns(column, columns).some_depth(k, depth);
        if (p.is_packed) {
          multiply_strips({block, width * p.b.column_stride});
          continue;
        }
        // Loading a partial vector in place could read past the end of B, so such a panel is always packed.
        const std::int64_t ragged = block.columns % loops_.lanes == 0 ? 0 : block.columns % width;
        const std::int64_t unpacked = in_place ? block.columns - ragged : 0;
        if (unpacked > 0) multiply_strips({block.some_columns(0, unpacked), width});
        if (unpacked == block.columns) continue;
        Strip<T> packed{block.some_columns(unpacked, columns), width * block.depth};
        loops_.pack(panels, packed.b, packed.depth, packed.columns);
        packed.b = {panels, width, 1};
        multiply_strips(packed);
      }
    }
  }

  void multiply_strips(const Strip<T>& block) const {
    const std::int64_t width = loops_.tile_width();
    const std::int64_t last_columns = (block.columns - 1) % width + 1;
    const std::int64_t last_vectors = divide_up(last_columns, loops_.lanes);
    const std::int64_t wide_columns =
        last_vectors == loops_.tile_vectors ? block.columns : block.columns - last_columns;
    const bool packs_strip = block.a.column_stride != 1 && block.columns > 2 * width;
    alignas(64) std::array<T, packed_strip_step * max_depth> packed_strip;

    std::int64_t finished = 0;
    for (std::int64_t row = 0; row < block.rows; row += strip_rows) {
      // Run the fused epilogue on enough elements to amortize the call, while they are still in L1.
      if (block.chained != nullptr && (row - finished) * block.columns >= 1024)
        block.finish(std::exchange(finished, row), row);
      Strip<T> strip{block.some_rows(row, strip_rows), block.panel_step};
      if (packs_strip) strip.a = pack_strip(packed_strip.data(), strip);
      const auto run_tiles = [&](std::int64_t vectors) {
        loops_.outer[static_cast<std::size_t>((vectors - 1) * 3 + (strip.rows - 1) / 2)](strip);
      };
      strip.columns = wide_columns;
      if (wide_columns > 0) run_tiles(loops_.tile_vectors);
      if (wide_columns == block.columns) continue;
      strip.b.data += wide_columns / width * block.panel_step;
      strip.c += wide_columns;
      if (strip.bias != nullptr) strip.bias += wide_columns;
      strip.columns = last_columns;
      run_tiles(last_vectors);
    }
    block.finish(finished, block.rows);
  }

  /// Packs a strip of a transposed A. Unpacked, each column is in a different cache line, often of the same cache set.
  static Matrix<T> pack_strip(T* packed, const Strip<T>& strip) {
    const Matrix<T> a = strip.a;
    for (std::int64_t k = 0; k < strip.depth; ++k) {
      if (a.row_stride == 1 && strip.rows == strip_rows) {
        std::memcpy(packed + k * packed_strip_step, a.data + k * a.column_stride, strip_rows * sizeof(T));
      } else {
        for (std::int64_t row = 0; row < strip.rows; ++row) packed[k * packed_strip_step + row] = *a.at(row, k);
      }
    }
    return {packed, 1, packed_strip_step};
  }

  const GemmLoops<T>& loops_;
};

}  // namespace gradwell::detail::cpu
