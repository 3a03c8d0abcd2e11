// Sampling images and volumes at any points, and the grid of points for an affine map.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "gradwell/ops/images.hpp"
#include "gradwell/ops/reduction/reductions.hpp"
#include "gradwell/ops/sampling/definitions.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell {

/// Options of `grid_sample`.
struct GridSampleOptions {
  std::string mode = "bilinear";       ///< which for volumes is trilinear; or "nearest", or for images "bicubic"
  std::string padding_mode = "zeros";  ///< what lies outside the input; or "border" or "reflection"
  bool align_corners = false;          ///< -1 and 1 are the centres of the corner pixels, and not their outer edges
};

/// Options of `affine_grid`.
struct AffineGridOptions {
  bool align_corners = false;  ///< as in `grid_sample`, which should be given the same
};

namespace detail {

inline constexpr std::int64_t most_grid_pixels = std::int64_t{1} << 30;

/// The images, or a copy of them, with each plane within the reach of the kernels' 32-bit offsets.
inline AnyTensor with_near_planes(const AnyTensor& images) {
  Layout plane = view_of(images);
  plane.sizes[0] = plane.sizes[1] = 1;
  return extent(plane) < most_grid_pixels ? images : contiguous_of(images);
}

/// Sampling, its transpose and the grid's gradient, each of which the others' derivatives need. The grid and the
/// samples have the shapes that the ops take.
template <class K>
struct GridMap {
  GridParameters how;

  [[nodiscard]] Tensor<K> sample(const Tensor<K>& images, const Tensor<K>& grid) const {
    Tensor<K> samples = allocate_beside<K>("grid_sample", images, {images.size(0), images.size(1), grid.size(1)});
    if (samples.numel() > 0)
      launch<ops::GridSample, K>(
          images.dtype(), {.samples = writes(samples), .grid = reads(grid), .images = reads(with_near_planes(images))},
          how);
    if (!needs_grad(images, grid)) return samples;
    record("grid_sample", samples, {images, grid}, {for_gradient_of(grid, images), grid},
           [map = *this](Backward& pass) {
             const Tensor<K> grad = contiguous(pass.grad<K>());
             if (pass.needs(0)) pass.set(0, map.spread(grad, pass.saved<K>(1), pass.input_shape(0)));
             if (pass.needs(1)) pass.set(1, map.slopes(pass.saved<K>(0), pass.saved<K>(1), grad));
           });
    return samples;
  }

  [[nodiscard]] Tensor<K> spread(const Tensor<K>& samples, const Tensor<K>& grid, const Shape& shape) const {
    const char* op = "grid_sample_backward";
    Tensor<K> images = allocate_beside<K>(op, samples, shape);
    if (samples.numel() == 0) {
      clear(view_of(images));
    } else if (view_of(samples).backend().supports(ops::GridSpread::def, samples.dtype())) {
      launch<ops::GridSpread, K>(samples.dtype(),
                                 {.images = writes(images), .grid = reads(grid), .samples = reads(samples)}, how);
    } else {
      scatter_into(images, samples, grid);
    }
    if (!needs_grad(samples, grid)) return images;
    record(op, images, {samples, grid}, {for_gradient_of(grid, samples), grid}, [map = *this](Backward& pass) {
      if (pass.needs(0)) pass.set(0, map.sample(pass.grad<K>(), pass.saved<K>(1)));
      if (pass.needs(1)) pass.set(1, map.slopes(pass.grad<K>(), pass.saved<K>(1), pass.saved<K>(0)));
    });
    return images;
  }

  [[nodiscard]] Tensor<K> slopes(const Tensor<K>& images, const Tensor<K>& grid, const Tensor<K>& samples) const {
    if (needs_grad(images, grid, samples)) {
      List<AnyTensor> columns;
      for (std::size_t axis = 0; axis < how.axes; ++axis) {
        GridMap next = *this;
        ++next.how.orders[axis];
        columns.push_back(sum(samples * next.sample(images, grid), 1));
      }
      return typed<K>(stacked(columns, 2));
    }
    Tensor<K> result = allocate_beside<K>("grid_sample_backward", grid, grid.shape());
    if (samples.numel() == 0) {
      clear(view_of(result));
      return result;
    }
    launch<ops::GridSlopes, K>(grid.dtype(),
                               {.grad_grid = writes(result),
                                .grid = reads(grid),
                                .images = reads(with_near_planes(images)),
                                .samples = reads(samples)},
                               how);
    return result;
  }

 private:
  /// Corners outside the image go to one spare pixel.
  void scatter_into(const Tensor<K>& images, const Tensor<K>& samples, const Tensor<K>& grid) const {
    const char* op = "grid_sample_backward";
    const NoGrad no_grad;
    const std::int64_t pixels = reduced_count(images.shape(), ~3U);
    const Shape listed{grid.size(0), 1, grid.size(1), how.corners()};
    const auto weights = allocate_beside<K>(op, grid, listed);
    const auto places = allocate_beside<std::int64_t>(op, grid, listed);
    launch<ops::GridCorners, K>(grid.dtype(),
                                {.weights = writes(weights), .grid = reads(grid), .pixels = writes(places)}, how);
    const Tensor<K> terms = flatten(unsqueeze(samples, -1) * weights, 2);
    const Tensor<K> blank = filled_beside(op, samples, {images.size(0), images.size(1), pixels + 1}, 0);
    const Tensor<K> sums = scatter_add(blank, 2, expand(flatten(places, 2), terms.shape()), terms);
    copy_into(flatten(images, 2), slice(sums, 2, 0, pixels));
  }
};

GRADWELL_FUNCTION GridParameters grid_parameters(const Shape& input, const Shape& grid,
                                                 const GridSampleOptions& options) {
  const char* op = "grid_sample";
  const int axes = input.ndim() - 2;
  if (axes != 2 && axes != 3) fail({op, ": the input must have 4 or 5 dimensions, but has shape ", input});
  if (grid.ndim() != input.ndim() || grid[0] != input[0] || grid[-1] != axes)
    fail({op, ": the grid ", grid, " does not fit the input ", input, ": expected [", input[0], ", ", axis_names(axes),
          ", ", axes, "]"});
  GridParameters how{{input[-1], input[-2], axes == 3 ? input[2] : 1}};
  if (how.sizes[0] == 0 || how.sizes[1] == 0 || how.sizes[2] == 0) fail({op, ": the input ", input, " has no pixels"});
  if (reduced_count(input, ~3U) >= most_grid_pixels)
    fail({op, ": the input ", input, " has 2^30 or more pixels in an image"});
  const std::string& mode = options.mode;
  if (mode != "bilinear" && mode != "nearest" && (mode != "bicubic" || axes == 3))
    fail({op, ": for shape ", input, " the mode must be bilinear", axes == 2 ? ", bicubic" : "",
          " or nearest, but is \"", mode, "\""});
  const std::string& border = options.padding_mode;
  if (border != "zeros" && border != "border" && border != "reflection")
    fail({op, ": padding_mode must be zeros, border or reflection, but is \"", border, "\""});
  how.axes = static_cast<std::uint8_t>(axes);
  how.taps = mode == "nearest" ? 1 : mode == "bilinear" ? 2 : 4;
  how.border = border == "zeros"    ? GridParameters::zeros
               : border == "border" ? GridParameters::clamp
                                    : GridParameters::reflect;
  how.align_corners = options.align_corners;
  return how;
}

template <class K>
AnyTensor grid_sample_impl(const Tensor<K>& input, const Tensor<K>& grid, const GridSampleOptions& options) {
  const GridMap<Widened<K>> map{grid_parameters(sizes_of(input), sizes_of(grid), options)};
  check_same_device("grid_sample", view_of(input), view_of(grid));
  Shape shape = grid.shape();
  shape.erase(-1);
  shape.insert(1, input.size(1));
  const auto samples = map.sample(widened(input), contiguous(flatten(widened(grid), 1, -2)));
  return narrowed(as_new_tensor(reshape(samples, shape)), input);
}
GRADWELL_COMPILE_ONCE(grid_sample_impl<AnyType>);

/// Adds one axis's term at a time, from the width up. The work is done on whole rows [width * axes], since an innermost
/// dimension of 2 or 3 would be slow.
template <class K>
AnyTensor affine_grid_impl(const Tensor<K>& given, const Shape& size, const AffineGridOptions& options) {
  const char* op = "affine_grid";
  const int axes = size.ndim() - 2;
  if (axes != 2 && axes != 3)
    fail({op, ": the size must be [batch, channels, height, width], with or without a depth, but is ", size});
  check_each_at_least(op, "the size", size, 1);
  const Shape expected{size[0], axes, axes + 1};
  if (sizes_of(given) != expected)
    fail({op, ": theta ", sizes_of(given), " does not fit the size ", size, ": expected ", expected});
  const auto theta = widened(given);
  const auto coordinates = [&](int dim) {
    const auto count = static_cast<double>(size[dim]);
    const double end = size[dim] == 1 ? 0 : options.align_corners ? 1 : (count - 1) / count;
    Shape shape = each_axis(dim == -1 ? 2 : -dim, 1);
    shape[0] = size[dim];
    return typed<Widened<K>>(
        reshape(cast(AnyTensor(linspace<double>(-end, end, size[dim], theta.device())), theta.dtype()), shape));
  };
  Shape row = each_axis(axes + 1, 1);
  row[0] = size[0];
  row[-1] = size[-1] * axes;
  const auto column = [&](int index) {
    return expand(unsqueeze(select(theta, 2, index), 1), {size[0], size[-1], axes});
  };
  auto grid = reshape(coordinates(-1) * column(0) + column(axes), row);
  for (int axis = 1; axis < axes; ++axis) grid = grid + coordinates(-1 - axis) * reshape(column(axis), row);
  Shape shape = size;
  shape.erase(1);
  shape.push_back(axes);
  return narrowed(as_new_tensor(contiguous(reshape(grid, shape))), given);
}
GRADWELL_COMPILE_ONCE(affine_grid_impl<AnyType>);

}  // namespace detail

/// Samples floating images [batch, channels, height, width], or volumes with a depth too, at the points of a grid.
/// @param grid  [batch, height', width', 2] of (x, y), or [batch, depth', height', width', 3] of (x, y, z). The input
/// spans -1 to 1 along each axis. A NaN gives a NaN.
/// @return [batch, channels, height', width'], or with depth' too.
/// @throws Error if the shapes do not fit, or if a mode is unknown.
template <class T, class U>
Tensor<T> grid_sample(const Tensor<T>& input, const Tensor<U>& grid, const GridSampleOptions& options = {}) {
  using namespace detail;
  check_floating("grid_sample", input);
  check_same_type("grid_sample", input, grid);
  return typed<T>(grid_sample_impl<Kernels<T>>(input, typed<Kernels<T>>(grid), options));
}

/// The grid with which `grid_sample` applies affine maps.
/// @param theta  [batch, 2, 3], or for volumes [batch, 3, 4]: from a point of the result to one of the input.
/// @param size  The result's: [batch, channels, height, width], or with a depth too.
/// @throws Error if the shapes do not fit.
template <class T>
Tensor<T> affine_grid(const Tensor<T>& theta, const Shape& size, const AffineGridOptions& options = {}) {
  using namespace detail;
  check_floating("affine_grid", theta);
  return typed<T>(affine_grid_impl<Kernels<T>>(theta, size, options));
}

}  // namespace gradwell
