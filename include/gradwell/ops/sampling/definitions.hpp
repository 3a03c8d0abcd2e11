// The ops behind grid_sample, and the arithmetic that their back ends share.
//
// A sample is a sum of weights times pixels, and each weight is a product of one polynomial for each axis. Taking the
// derivatives of those polynomials gives another such op, so every order of derivative comes from the same kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gradwell/ops/windows.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

struct GridParameters {
  enum Border : std::uint8_t { zeros, clamp, reflect };

  // Both are in the grid's order: width, height, depth.
  std::array<std::int64_t, 3> sizes = {};
  std::array<std::uint8_t, 3> orders = {};  ///< how many times the weights are differentiated along each axis
  std::uint8_t axes = 2;
  std::uint8_t taps = 2;  ///< along each axis: 1 for the nearest, 2 for linear and 4 for cubic
  Border border = zeros;
  bool align_corners = false;
  Unused<1> unused = {};

  /// The pixels that one point reads.
  [[nodiscard]] int corners() const { return taps * taps * (axes == 3 ? taps : 1); }
};

namespace ops {

// In each of these, the grid is contiguous [images, points, axes], and samples are contiguous [images, channels,
// points]. One channel of one image spans fewer than 2^30 elements.

struct GridSample {
  GRADWELL_OPERANDS(samples, grid, images);
  using Parameters = GridParameters;
  GRADWELL_OP(.name = "grid_sample", .types = float_types);
};

/// The grid's gradient, given that of the samples.
struct GridSlopes {
  GRADWELL_OPERANDS(grad_grid, grid, images, samples);
  using Parameters = GridParameters;
  GRADWELL_OP(.name = "grid_slopes", .types = float_types);
};

/// The transpose of GridSample: adds each sample to the pixels that it came from, in contiguous images that start as
/// zeros. On a GPU it would need atomic additions, whose order varies, so there the caller scatters by GridCorners.
struct GridSpread {
  GRADWELL_OPERANDS(images, grid, samples);
  using Parameters = GridParameters;
  GRADWELL_OP(.name = "grid_spread", .types = float_types, .is_optional = true);
};

/// Lists each point's corners, as contiguous [images, points, corners]. The int64 `pixels` count in row-major order,
/// and one outside the image is given as the number of pixels.
struct GridCorners {
  GRADWELL_OPERANDS(weights, grid, pixels);
  using Parameters = GridParameters;
  GRADWELL_OP(.name = "grid_corners", .types = float_types);
};

}  // namespace ops

/// One launch's view of the images' geometry, in the grid's order. It has plain arrays so that a GPU can index them.
struct GridGeometry {
  GridParameters how;
  std::int64_t sizes[3], strides[3];
  int orders[3];
  std::int64_t images, points;

  /// For contiguous images.
  static GridGeometry of(const Launch& launch) {
    const auto how = launch.parameters.as<GridParameters>();
    const Shape& grid = launch.view(ops::GridSample::grid).sizes;
    return {how,
            {how.sizes[0], how.sizes[1], how.sizes[2]},
            {1, how.sizes[0], how.sizes[0] * how.sizes[1]},
            {how.orders[0], how.orders[1], how.orders[2]},
            grid[0],
            grid[1]};
  }

  template <class T>
  static GridGeometry of(const Launch& launch, const Image<T>& input) {
    GridGeometry geometry = of(launch);
    geometry.strides[0] = input.column_stride;
    geometry.strides[1] = input.row_stride;
    geometry.strides[2] = input.layer_stride;
    return geometry;
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE std::int64_t pixels() const { return sizes[0] * sizes[1] * sizes[2]; }
};

template <int axes_, int taps_>
struct GridMode {
  static constexpr int axes = axes_, taps = taps_;
  static constexpr int corners = taps * taps * (axes == 3 ? taps : 1);

  /// Which tap along `axis` a corner has.
  GRADWELL_HOST_DEVICE static constexpr int tap_of(int corner, int axis) {
    return (axis == 0 ? corner : axis == 1 ? corner / taps : corner / taps / taps) % taps;
  }
};

/// Calls `body(GridMode)`. Only images have a cubic mode.
template <class Body>
void visit_grid_mode(const GridParameters& how, const Body& body) {
  if (how.taps == 4) return body(GridMode<2, 4>{});
  if (how.axes == 2) return how.taps == 1 ? body(GridMode<2, 1>{}) : body(GridMode<2, 2>{});
  return how.taps == 1 ? body(GridMode<3, 1>{}) : body(GridMode<3, 2>{});
}

}  // namespace gradwell::detail

#define GRADWELL_SAMPLING_OPS(X) X(ops::GridSample) X(ops::GridSlopes) X(ops::GridSpread) X(ops::GridCorners)
