// An indirect GEMM, which finds its rows and depth steps through tables of offsets. All convolutions are built on it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "gradwell/backends/cpu/gemm.hpp"

namespace gradwell::detail::cpu {

/// Prefetches the next block's input. Each tile requests a few cache lines, so the latency overlaps
/// with its arithmetic.
struct Prefetcher {
  struct Stretch {
    const char* next = nullptr;
    const char* end = nullptr;
  };

  Stretch first, second;

  void fetch(std::int64_t lines) {
    if (first.next == first.end) first = std::exchange(second, {});
    const char* const last = first.next + std::min<std::int64_t>(64 * lines, first.end - first.next);
    for (std::int64_t at = 0; at < last - first.next; at += 64) __builtin_prefetch(first.next + at, 0, 2);
    first.next = last;
  }
};

/// c[c_rows[i] + j] = the sum over k of a[a_rows[i] + a_steps[k]] * b[k * b_step + j], for up to one tile of columns. A
/// "diagonal" (depthwise) product also adds j to the index into `a`. Loads from `a` and `b` are always whole vectors.
template <class T>
struct IndirectGemm {
  const T* a;
  const std::int64_t* a_rows;
  const std::int64_t* a_steps;
  const T* b;
  std::int64_t b_step;
  T* c;
  const std::int64_t* c_rows;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  Prefetcher* ahead;
  bool is_padded;  ///< the rows of `c` have room for whole vectors
  bool accumulate = false;
  bool relu = false;
  const T* bias = nullptr;
};

inline constexpr int sliding_pixels = 8;

/// For the sliding depthwise kernel, each row of the product is a whole line of pixels, described here.
struct PixelLine {
  std::int64_t pixels;
  std::int64_t taps;  ///< along the line
  std::int64_t a_step;
  std::int64_t c_step;
};

enum class TileKind : std::uint8_t { full, half, diagonal };

template <class T>
struct ConvolutionLoops {
  std::int64_t lanes;
  std::int64_t tile_width;
  std::array<std::array<void (*)(const IndirectGemm<T>&), 4>, 3> kinds;  ///< each for 1 vector, 2, and so on
  /// The sliding depthwise kernel. Needs lines of at least `sliding_pixels`, and equal horizontal stride and dilation.
  void (*slide)(const IndirectGemm<T>&, const PixelLine&);
  void (*stage)(T* to, std::int64_t to_step, const Matrix<T>& from, std::int64_t pixels, std::int64_t channels);

  /// Blocks the depth so that each block of `b` takes about `b_bytes`, and stays in cache.
  [[gnu::noinline]] void multiply(const IndirectGemm<T>& whole, std::int64_t b_bytes, bool is_diagonal) const {
    const std::int64_t vectors = divide_up(whole.columns, lanes);
    const TileKind kind = is_diagonal                                    ? TileKind::diagonal
                          : vectors * lanes - whole.columns >= lanes / 2 ? TileKind::half
                                                                         : TileKind::full;
    const auto tiles = kinds[static_cast<std::size_t>(kind)][static_cast<std::size_t>(vectors - 1)];
    const std::int64_t depth = even_block(whole.depth, b_bytes / (vectors * lanes * std::int64_t{sizeof(T)}), 1);
    for (IndirectGemm<T> piece = whole;; piece.accumulate = true, piece.bias = nullptr) {
      const std::int64_t rest = whole.a_steps + whole.depth - piece.a_steps;
      piece.depth = std::min(depth, rest);
      piece.relu = whole.relu && rest <= depth;
      tiles(piece);
      if (rest <= depth) return;
      piece.a_steps += depth;
      piece.b += depth * piece.b_step;
    }
  }
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/staging_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"
#define GRADWELL_LOOPS "gradwell/ops/convolution/cpu/convolution_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"
