// Sampling at a grid's points, its transpose, and the grid's gradient.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "gradwell/ops/pooling/cpu/pooling.hpp"
#include "gradwell/ops/sampling/definitions.hpp"

namespace gradwell::detail::cpu {

/// Some points and channels of one image. The pass decides which of `image` and `samples` is written.
template <class T>
struct GridRun {
  const GridGeometry* geometry;
  const T* grid;
  T* image;
  T* samples;
  std::int64_t channels, channel_stride;
  Range points;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/sampling/cpu/grid_sample_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Shares the points of all images among the threads. Calls `body(GridMode, image, GridRun)`.
template <class Op, class T, class Body>
void share_grid_points(const Launch& launch, const Body& body) {
  const auto input = Image<T>::of(launch.view(Op::images));
  const GridGeometry geometry = GridGeometry::of(launch, input);
  const std::int64_t each = geometry.points;
  parallel_for(geometry.images * each, elementwise_grain / (geometry.how.corners() * (input.channels + 2)),
               [&](Range all) {
                 for (std::int64_t image = all.begin / each; image * each < all.end; ++image) {
                   const GridRun<T> run{
                       &geometry,
                       launch.data<T>(Op::grid) + image * each * geometry.how.axes,
                       input.at(image, 0, 0, 0),
                       launch.data<T>(Op::samples) + image * input.channels * each,
                       input.channels,
                       input.channel_stride,
                       {std::max<std::int64_t>(all.begin - image * each, 0), std::min(all.end - image * each, each)}};
                   visit_grid_mode(geometry.how, [&](auto mode) { body(mode, image, run); });
                 }
               });
}

template <class T>
void grid_sample_kernel(const Launch& launch) {
  share_grid_points<ops::GridSample, T>(launch,
                                        []<class Mode>(Mode /*mode*/, std::int64_t /*image*/, const GridRun<T>& run) {
                                          GRADWELL_DISPATCH(sample_points<T, Mode>)(run);
                                        });
}

template <class T>
void grid_slopes_kernel(const Launch& launch) {
  T* const slopes = launch.data<T>(ops::GridSlopes::grad_grid);
  share_grid_points<ops::GridSlopes, T>(
      launch, [slopes]<class Mode>(Mode /*mode*/, std::int64_t image, const GridRun<T>& run) {
        GRADWELL_DISPATCH(slopes_at_points<T, Mode>)(run, slopes + image * run.geometry->points * Mode::axes);
      });
}

/// Each plane belongs to one thread, so the order of its sums is fixed.
template <class T>
void grid_spread_kernel(const Launch& launch) {
  const GridGeometry geometry = GridGeometry::of(launch);
  const std::int64_t channels = launch.output().sizes[1];
  const std::int64_t pixels = geometry.pixels();
  const std::int64_t each = geometry.points;
  parallel_for(geometry.images * channels, elementwise_grain / (each * geometry.how.corners() + pixels),
               [&](Range planes) {
                 while (planes.size() > 0) {
                   const std::int64_t image = planes.begin / channels;
                   const GridRun<T> run{&geometry,
                                        launch.data<T>(ops::GridSpread::grid) + image * each * geometry.how.axes,
                                        launch.data<T>(ops::GridSpread::images) + planes.begin * pixels,
                                        launch.data<T>(ops::GridSpread::samples) + planes.begin * each,
                                        std::min(planes.end, (image + 1) * channels) - planes.begin,
                                        pixels,
                                        {0, each}};
                   planes.begin += run.channels;
                   std::fill_n(run.image, run.channels * pixels, T{0});
                   visit_grid_mode(geometry.how, [&]<class Mode>(Mode /*mode*/) {
                     GRADWELL_DISPATCH(spread_points<T, Mode>)(run);
                   });
                 }
               });
}

/// Only a device that lacks GridSpread asks for it, so speed does not matter here.
template <class T>
void grid_corners_kernel(const Launch& launch) {
  const GridGeometry geometry = GridGeometry::of(launch);
  T* weights = launch.data<T>(ops::GridCorners::weights);
  auto* pixels = launch.data<std::int64_t>(ops::GridCorners::pixels);
  visit_grid_mode(geometry.how, [&]<class Mode>(Mode /*mode*/) {
    baseline::GridPoints<T, Mode> point;
    for (std::int64_t at = 0; at < geometry.images * geometry.points; ++at) {
      point.locate(launch.data<T>(ops::GridCorners::grid) + at * Mode::axes, 1, geometry);
      for (int corner = 0; corner < Mode::corners; ++corner) {
        *weights++ = point.weights[0][corner][0];
        *pixels++ = point.is_inside[corner][0] != 0 ? point.offsets[corner][0] : geometry.pixels();
      }
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::GridSample, T> = &grid_sample_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::GridSlopes, T> = &grid_slopes_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::GridSpread, T> = &grid_spread_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::GridCorners, T> = &grid_corners_kernel<T>;

}  // namespace gradwell::detail::cpu
