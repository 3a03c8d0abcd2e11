// Prefix sums (reduce, then scan), and the nonzero and sampling kernels built on them. No thread waits for another.
#pragma once

#include <cstdint>

#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell_kernels/places.cuh"

namespace gradwell::detail::cuda {

inline constexpr std::int64_t scanned_piece = 64;

/// Each thread scans one piece of a line sequentially. `pieces` is the index space [outer, pieces, inner].
template <class Input>
struct Scan {
  const Input* input;
  Places pieces;
  std::int64_t length;
  bool from_end;

  /// Calls `body(flat offset)` for each element of a piece, in scan order.
  template <class Body>
  __device__ void along(std::int64_t i, std::int64_t piece, std::int64_t k, const Body& body) const {
    const std::int64_t end = smaller(length, (piece + 1) * scanned_piece);
    for (std::int64_t j = piece * scanned_piece; j < end; ++j)
      body((i * length + (from_end ? length - 1 - j : j)) * pieces.inner.divisor + k);
  }
};

template <class Total, class Input>
__global__ void __launch_bounds__(block_threads) sum_pieces_kernel(Total* sums, Scan<Input> scan) {
  scan.pieces.for_each([&](std::int64_t at, std::int64_t i, std::int64_t piece, std::int64_t k) {
    Total total = 0;
    scan.along(i, piece, k, [&](std::int64_t place) { total += static_cast<Total>(scan.input[place]); });
    sums[at] = total;
  });
}

/// `sums` is the inclusive prefix sum of the pieces' totals. The output may alias the input.
template <class Output, class Total, class Input>
__global__ void __launch_bounds__(block_threads)
    scan_pieces_kernel(Output* output, const Total* sums, Scan<Input> scan) {
  scan.pieces.for_each([&](std::int64_t at, std::int64_t i, std::int64_t piece, std::int64_t k) {
    Total total = piece == 0 ? 0 : sums[at - scan.pieces.inner.divisor];
    scan.along(i, piece, k, [&](std::int64_t place) {
      output[place] = static_cast<Output>(total += static_cast<Total>(scan.input[place]));
    });
  });
}

struct Sizes {
  int ndim;
  FastDivmod of[max_dims];
};

/// `scan` is over the mask, and `sums` is the inclusive prefix sum of each piece's count of true elements.
static __global__ void __launch_bounds__(block_threads)
    nonzero_kernel(std::int64_t* output, std::int64_t rows, const std::uint64_t* sums, Scan<std::uint8_t> scan,
                   const __grid_constant__ Sizes sizes) {
  for_each_index(scan.pieces.count, [&](std::int64_t piece) {
    auto row = static_cast<std::int64_t>(piece == 0 ? 0 : sums[piece - 1]);
    scan.along(0, piece, 0, [&](std::int64_t at) {
      if (scan.input[at] == 0 || row >= rows) return;
      for (int dim = sizes.ndim - 1; dim >= 0; --dim) {
        const Division place = sizes.of[dim].divide(at);
        output[row * sizes.ndim + dim] = place.remainder;
        at = place.quotient;
      }
      ++row;
    });
  });
}

static __global__ void __launch_bounds__(block_threads)
    pick_classes_kernel(std::int64_t* output, std::int64_t count, FastDivmod draws, const double* sums,
                        const double* points, const double* weights, std::int64_t classes) {
  for_each_index(count, [&](std::int64_t i) {
    const std::int64_t first = draws.divide(i).quotient * classes;
    output[i] = pick_class(sums + first, weights + first, classes, points[i]);
  });
}

}  // namespace gradwell::detail::cuda
