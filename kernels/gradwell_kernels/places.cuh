// A grid-stride loop over a tensor's elements that also gives their (outer, axis, inner) coordinates.
#pragma once

#include <cstdint>

#include "gradwell/ops/axis.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

/// The index space of a dense [outer, length, inner] tensor.
struct Places {
  std::int64_t count;
  FastDivmod length;
  FastDivmod inner;

  static Places of(const Axis& axis) {
    return {axis.outer * axis.length * axis.inner, FastDivmod::by(axis.length), FastDivmod::by(axis.inner)};
  }

  /// Calls `body(flat offset, outer index, index along the axis, inner index)` for each element.
  template <class Body>
  __device__ void for_each(const Body& body) const {
    for_each_index(count, [&](std::int64_t at) {
      const Division column = inner.divide(at);
      const Division row = length.divide(column.quotient);
      body(at, row.quotient, row.remainder, column.remainder);
    });
  }
};

}  // namespace gradwell::detail::cuda
