// Sampling at a grid's points. Each thread takes one point through all the channels.
#pragma once

#include <cstdint>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/sampling/definitions.hpp"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

template <class T>
__device__ T rounded_down(T x) {
  const auto whole = static_cast<T>(static_cast<int>(x));
  return whole > x ? whole - 1 : whole;
}

#define GRADWELL_GRID_FUNCTION __device__
#include "gradwell/ops/sampling/grid_axis.inl"
#undef GRADWELL_GRID_FUNCTION

/// The pixels around one point, and their weights. With `slopes`, there is a set of weights for each axis, which is
/// differentiated once more along it.
template <class T, int axes, int taps, bool slopes = false>
struct GridPoint {
  using Mode = GridMode<axes, taps>;
  static constexpr int corners = Mode::corners;
  static constexpr int sets = slopes ? axes : 1;

  int offsets[corners];  ///< -1 outside the image
  T weights[sets][corners];

  __device__ void locate(const T* coordinates, const GridGeometry& geometry) {
    T places[axes][taps];
    T factors[axes][slopes ? 2 : 1][taps];
    for (int axis = 0; axis < axes; ++axis)
      locate_on_axis<T>(places[axis], factors[axis], coordinates[axis], geometry, axis);
    for (int corner = 0; corner < corners; ++corner) {
      std::int64_t offset = 0;
      for (int set = 0; set < sets; ++set) weights[set][corner] = 1;
      for (int axis = 0; axis < axes; ++axis) {
        const int tap = Mode::tap_of(corner, axis);
        const int place = static_cast<int>(places[axis][tap]);
        offset =
            offset >= 0 && place >= 0 && place < geometry.sizes[axis] ? offset + place * geometry.strides[axis] : -1;
        for (int set = 0; set < sets; ++set) weights[set][corner] *= factors[axis][slopes && axis == set ? 1 : 0][tap];
      }
      offsets[corner] = static_cast<int>(offset);
    }
  }

  [[nodiscard]] __device__ T sample(const T* plane, int set = 0) const {
    T total = 0;
    for (int corner = 0; corner < corners; ++corner)
      total += weights[set][corner] * (offsets[corner] >= 0 ? plane[offsets[corner]] : 0);
    return total;
  }
};

template <class T, int axes, int taps>
__global__ void __launch_bounds__(block_threads)
    grid_sample_kernel(T* samples, const T* grid, Image<const T> input, GridGeometry geometry) {
  for_each_index(geometry.images * geometry.points, [&](std::int64_t i) {
    GridPoint<T, axes, taps> point;
    point.locate(grid + i * axes, geometry);
    const std::int64_t image = i / geometry.points;
    T* const first = samples + i + image * (input.channels - 1) * geometry.points;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t channel = 0; channel < input.channels; ++channel)
      first[channel * geometry.points] = point.sample(input.at(image, channel, 0, 0));
  });
}

template <class T, int axes, int taps>
__global__ void __launch_bounds__(block_threads)
    grid_slopes_kernel(T* slopes, const T* grid, Image<const T> input, const T* samples, GridGeometry geometry) {
  for_each_index(geometry.images * geometry.points, [&](std::int64_t i) {
    GridPoint<T, axes, taps, true> point;
    point.locate(grid + i * axes, geometry);
    const std::int64_t image = i / geometry.points;
    const T* const first = samples + i + image * (input.channels - 1) * geometry.points;
    T totals[axes]{};
    GRADWELL_KEEP_ROLLED
    for (std::int64_t channel = 0; channel < input.channels; ++channel) {
      for (int axis = 0; axis < axes; ++axis)
        totals[axis] += first[channel * geometry.points] * point.sample(input.at(image, channel, 0, 0), axis);
    }
    for (int axis = 0; axis < axes; ++axis) slopes[i * axes + axis] = totals[axis];
  });
}

template <class T, int axes, int taps>
__global__ void __launch_bounds__(block_threads)
    grid_corners_kernel(T* weights, std::int64_t* pixels, const T* grid, GridGeometry geometry) {
  for_each_index(geometry.images * geometry.points, [&](std::int64_t i) {
    using Point = GridPoint<T, axes, taps>;
    Point point;
    point.locate(grid + i * axes, geometry);
    for (int corner = 0; corner < Point::corners; ++corner) {
      weights[i * Point::corners + corner] = point.weights[0][corner];
      pixels[i * Point::corners + corner] = point.offsets[corner] >= 0 ? point.offsets[corner] : geometry.pixels();
    }
  });
}

template <class Op, class T>
struct GridLauncher {
  Context& gpu;
  const Launch& launch;

  template <int axes, int taps>
  void operator()(GridMode<axes, taps> /*mode*/) const {
    const GridGeometry plain = GridGeometry::of(launch);
    const unsigned blocks = gpu.blocks_for(plain.images * plain.points);
    T* const output = launch.output().template data<T>();
    const T* const grid = launch.data<T>(Op::grid);
    if constexpr (std::same_as<Op, ops::GridCorners>) {
      gpu.launch(&grid_corners_kernel<T, axes, taps>, blocks, output, launch.data<std::int64_t>(Op::pixels), grid,
                 plain);
    } else {
      const auto input = Image<const T>::of(launch.view(Op::images));
      const GridGeometry geometry = GridGeometry::of(launch, input);
      if constexpr (std::same_as<Op, ops::GridSample>) {
        gpu.launch(&grid_sample_kernel<T, axes, taps>, blocks, output, grid, input, geometry);
      } else {
        gpu.launch(&grid_slopes_kernel<T, axes, taps>, blocks, output, grid, input, launch.data<T>(Op::samples),
                   geometry);
      }
    }
  }
};

template <class Op>
void run_on_grid(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    visit_grid_mode(launch.parameters.as<GridParameters>(), GridLauncher<Op, T>{gpu, launch});
  });
}

template <>
inline constexpr Launcher launcher<ops::GridSample> = &run_on_grid<ops::GridSample>;
template <>
inline constexpr Launcher launcher<ops::GridSlopes> = &run_on_grid<ops::GridSlopes>;
template <>
inline constexpr Launcher launcher<ops::GridCorners> = &run_on_grid<ops::GridCorners>;

}  // namespace gradwell::detail::cuda
