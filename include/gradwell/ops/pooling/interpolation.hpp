// Interpolation along 1, 2 or 3 axes. Results keep the input's order in memory.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "gradwell/ops/pooling/average_pooling.hpp"

namespace gradwell {

/// One factor for both axes, or `{height, width}`.
struct Scale2 {
  Scale2() = default;
  /// The same factor for both axes.
  Scale2(double both) : Scale2(both, both) {}
  /// A factor for each axis.
  Scale2(double rows, double columns) : height(rows), width(columns), is_set(true) {}

  double height = 0;    ///< the vertical factor
  double width = 0;     ///< the horizontal factor
  bool is_set = false;  ///< false if no factor was given
};

/// One factor for every axis, `{height, width}`, or `{depth, height, width}`.
struct InterpolationScale : Scale2 {
  InterpolationScale() = default;
  /// The same factor for every axis.
  InterpolationScale(double all) : Scale2(all), depth(all), count(1) {}
  /// For images.
  InterpolationScale(double rows, double columns) : Scale2(rows, columns) {}
  /// For images.
  InterpolationScale(Scale2 factors) : Scale2(factors) {}
  /// For volumes.
  InterpolationScale(double layers, double rows, double columns) : Scale2(rows, columns), depth(layers), count(3) {}

  double depth = 0;  ///< the factor along a volume's first axis
  int count = 2;     ///< how many numbers were given
};

/// One size for every axis, `{height, width}`, or `{depth, height, width}`.
struct InterpolationSize : Size2 {
  InterpolationSize() = default;
  /// The same size for every axis.
  template <detail::Integer All>
  InterpolationSize(All all) : Size2(all), depth(height), count(1) {}
  /// For images.
  template <detail::Integer Height, detail::Integer Width>
  InterpolationSize(Height rows, Width columns) : Size2(rows, columns) {}
  /// For images.
  InterpolationSize(Size2 size) : Size2(size) {}
  /// For volumes.
  template <detail::Integer Depth, detail::Integer Height, detail::Integer Width>
  InterpolationSize(Depth layers, Height rows, Width columns) : InterpolationSize(Size3(layers, rows, columns)) {}
  /// For volumes.
  InterpolationSize(Size3 size) : Size2(size.height, size.width), depth(size.depth), count(3) {}

  std::int64_t depth = unset;  ///< along a volume's first axis
  int count = 2;               ///< how many numbers were given
};

/// Options of `interpolate`. Give either `size` or `scale_factor`.
struct InterpolateOptions {
  InterpolationSize size = {};           ///< of the result
  InterpolationScale scale_factor = {};  ///< the result's size over the input's
  /// Or "nearest-exact" or "area"; or "linear" for lines, "bilinear" or "bicubic" for images, and "trilinear" for
  /// volumes.
  std::string mode = "nearest";
  /// For the linear and cubic modes: the centres of the corner pixels line up, and not their edges.
  bool align_corners = false;
  bool recompute_scale_factor = false;  ///< samples by the ratio of the sizes, and not by `scale_factor` itself
  bool antialias = false;  ///< for "bilinear" and "bicubic": uses Pillow's filters, which widen as the image shrinks
};

namespace detail {

GRADWELL_FUNCTION Resampling::Kind interpolation_kind(const InterpolateOptions& options, const Shape& shape) {
  const std::string& mode = options.mode;
  const bool is_image = shape.ndim() == 4;
  const char* const linear_name = is_image ? "bilinear" : shape.ndim() == 3 ? "linear" : "trilinear";
  const bool is_linear = mode == linear_name;
  const bool is_smooth = is_linear || (is_image && mode == "bicubic");
  if (!is_smooth && mode != "nearest" && mode != "nearest-exact" && mode != "area") {
    fail({"interpolate: for shape ", shape, " the mode must be nearest, nearest-exact, ", linear_name,
          is_image ? ", bicubic" : "", " or area, but is \"", mode, "\""});
  }
  if (options.align_corners && !is_smooth) fail({"interpolate: align_corners does not apply to the mode ", mode});
  if (options.antialias && !(is_smooth && is_image))
    fail({"interpolate: antialias needs the mode bilinear or bicubic, but it is ", mode});
  if (options.antialias) return is_linear ? Resampling::antialiased_linear : Resampling::antialiased_cubic;
  if (is_linear) return options.align_corners ? Resampling::linear_by_corners : Resampling::linear;
  if (is_smooth) return options.align_corners ? Resampling::cubic_by_corners : Resampling::cubic;
  return mode == "area"      ? Resampling::adaptive_mean
         : mode == "nearest" ? Resampling::nearest
                             : Resampling::nearest_exact;
}

/// `factor` is 0 to go by the sizes.
inline Resampling interpolation(Resampling::Kind kind, bool align_corners, std::int64_t inputs, std::int64_t outputs,
                                double factor, int axes) {
  const auto ratio = [](std::int64_t above, std::int64_t below) {
    return below > 0 ? static_cast<double>(above) / static_cast<double>(below) : 0;
  };
  // A factor near 1 may leave the size as it is. In PyTorch only these modes still follow it.
  const bool follows_factor = factor > 0 && (kind == Resampling::cubic || kind == Resampling::nearest_exact ||
                                             (kind == Resampling::nearest && axes != 2));
  if (inputs == outputs && !follows_factor) return {};
  if (align_corners) return {.scale = ratio(inputs - 1, outputs - 1), .kind = kind};
  return {.scale = factor > 0 ? 1 / factor : ratio(inputs, outputs), .kind = kind};
}

template <class K>
AnyTensor interpolate_impl(const AnyTensor& input, const InterpolateOptions& options) {
  const char* op = "interpolate";
  const Shape& given = sizes_of(input);
  const int axes = given.ndim() - 2;
  if (axes < 1 || axes > 3) fail({op, ": the input must have 3, 4 or 5 dimensions, but has shape ", given});
  const Resampling::Kind kind = interpolation_kind(options, given);
  const ImageBatch batch(op, input, axes);
  const InterpolationScale& scale = options.scale_factor;
  const InterpolationSize& size = options.size;
  if (scale.is_set == (size != Size2{})) fail({op, ": give either size or scale_factor"});
  if (options.recompute_scale_factor && !scale.is_set)
    fail({op, ": recompute_scale_factor needs scale_factor, not size"});
  // A Size2 or a Scale2 that was made from one number serves a line too.
  const int count = scale.is_set ? scale.count : size.count;
  if (count != 1 && count != axes &&
      !(axes == 1 && count == 2 && size.height == size.width && scale.height == scale.width))
    fail({op, ": shape ", given, " takes one size or factor", axes > 1 ? ", or one for each axis" : "", ", not ",
          count});

  const std::array<double, 3> factors{scale.width, scale.height, scale.depth};
  const auto factor = [&](int dim) { return factors[static_cast<std::size_t>(-dim) - 1]; };
  Shape sizes = last_sizes({size.depth, size.height, size.width}, axes);
  for (int dim = -axes; scale.is_set && dim < 0; ++dim)
    sizes[dim] = convert<std::int64_t>(static_cast<double>(given[dim]) * factor(dim));
  check_each_at_least(op, "the result's size", sizes, 1);
  ResampleParameters how;
  for (int dim = -axes; dim < 0; ++dim)
    how.set(dim, interpolation(kind, options.align_corners, given[dim], sizes[dim],
                               options.recompute_scale_factor ? 0 : factor(dim), axes));
  return resample_impl<K>(op, batch, batch.resized(sizes), how);
}
GRADWELL_COMPILE_ONCE(interpolate_impl<AnyType>);

}  // namespace detail

/// Resizes a floating [batch, channels, ...] along its 1, 2 or 3 spatial axes.
/// @throws Error if the mode does not suit the shape, or unless exactly one of `size` and `scale_factor` is given.
template <class T>
Tensor<T> interpolate(const Tensor<T>& input, const InterpolateOptions& options) {
  using namespace detail;
  check_floating("interpolate", input);
  return typed<T>(interpolate_impl<Kernels<T>>(input, options));
}

}  // namespace gradwell
