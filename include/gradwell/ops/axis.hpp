// A dense tensor as three dimensions, around the one that an op works along.
#pragma once

#include <cstdint>

#include "gradwell/base/shape.hpp"

namespace gradwell::detail {

struct Axis {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// For a row-major tensor.
inline Axis axis_of(const Shape& shape, int dim) {
  Axis axis;
  for (int i = 0; i < shape.ndim(); ++i) (i < dim ? axis.outer : i == dim ? axis.length : axis.inner) *= shape[i];
  return axis;
}

}  // namespace gradwell::detail
