// The ops that pool or resample images and volumes, and the arithmetic that their back ends share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gradwell/base/search.hpp"
#include "gradwell/ops/windows.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

struct MaxPoolParameters : Window {
  bool adaptive = false;  ///< the windows divide the input evenly, and do not slide
  Unused<3> unused = {};
};

/// A linear map along one axis, in which each output is a weighted sum of neighbouring inputs. The default is a copy.
struct Resampling {
  enum Kind : std::uint8_t {
    sum,
    mean,
    mean_with_padding,
    adaptive_mean,
    nearest,
    nearest_exact,
    linear,
    linear_by_corners,
    cubic,
    cubic_by_corners,
    antialiased_linear,
    antialiased_cubic,
  };

  double scale = 1;  ///< inputs for each output; for `sum`, the weight
  std::int32_t taps = 1;
  std::int32_t stride = 1;
  std::int32_t padding = 0;
  Kind kind = sum;
};

/// A Resampling for the layers, the rows and the columns, stored field by field so that the three fit in a launch.
struct ResampleParameters {
  std::array<double, 3> scales{1, 1, 1};
  std::array<std::int32_t, 3> taps{1, 1, 1}, strides{1, 1, 1}, paddings{};
  std::array<Resampling::Kind, 3> kinds{};
  bool transposed = false;  ///< it maps the gradient of an output to that of an input

  /// `dim` counts from the end: -1 is the width.
  [[nodiscard]] Resampling along(int dim) const {
    const auto i = static_cast<std::size_t>(-dim) - 1;
    return {scales[i], taps[i], strides[i], paddings[i], kinds[i]};
  }
  void set(int dim, const Resampling& map) {
    const auto i = static_cast<std::size_t>(-dim) - 1;
    scales[i] = map.scale;
    taps[i] = map.taps;
    strides[i] = map.stride;
    paddings[i] = map.padding;
    kinds[i] = map.kind;
  }
};

namespace ops {

/// `positions` is absent, or int32 and laid out like the output. A position is (layer * height + row) * width + column.
struct MaxPool {
  GRADWELL_OPERANDS(output, positions, input);
  using Parameters = MaxPoolParameters;
  GRADWELL_OP(.name = "max_pool", .types = float_types, .optional_output = positions, .may_be_half = {output, input});
};

/// `grad_output` is laid out like `positions`.
struct MaxPoolBackward {
  GRADWELL_OPERANDS(grad_input, positions, grad_output);
  using Parameters = MaxPoolParameters;
  GRADWELL_OP(.name = "max_pool_backward", .types = float_types, .may_be_half = {grad_input, grad_output});
};

/// Average pooling and interpolation: one linear map along each axis.
struct Resample {
  GRADWELL_OPERANDS(output, input);
  using Parameters = ResampleParameters;
  GRADWELL_OP(.name = "resample", .types = float_types, .may_be_half = {output, input});
};

}  // namespace ops

/// The size of images or volumes along a spatial dimension, counted from the end. Images have one layer.
inline std::int64_t spatial_size(const View& view, int dim) { return view.ndim() + dim < 2 ? 1 : view.sizes[dim]; }

/// The positions of `whole` that part `part` of `parts` equal ones overlaps.
GRADWELL_HOST_DEVICE inline Span adaptive_span(std::int64_t part, std::int64_t parts, std::int64_t whole) {
  return {part * whole / parts, ((part + 1) * whole + parts - 1) / parts};
}

/// One axis of max pooling, from the point of view of the tensor that is written.
struct PoolAxis {
  Slide slide;
  std::int64_t read, written;
  bool adaptive, backward;

  static PoolAxis of(const Launch& launch, std::size_t source, int dim, bool backward) {
    const auto how = launch.parameters.as<MaxPoolParameters>();
    return {how.along(dim), spatial_size(launch.view(source), dim), spatial_size(launch.output(), dim), how.adaptive,
            backward};
  }

  /// Forward, the inputs in a window, which are `slide.dilation` apart. Backward, the windows over an input.
  [[nodiscard]] GRADWELL_HOST_DEVICE Span sources(std::int64_t target) const {
    if (adaptive) return adaptive_span(target, written, read);
    return backward ? slide.outputs_over(target, read) : slide.inputs_of(target, read);
  }
};

/// Keys' cubic convolution kernel at a distance of 0 or more. `a` is its slope at 1.
template <class T>
GRADWELL_HOST_DEVICE T cubic_kernel(T x, T a) {
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/// One axis of a Resample launch, from the point of view of the tensor that is written. Coordinates are computed in T,
/// as PyTorch computes them.
template <class T>
struct Resampler {
  Resampling map;
  std::int64_t inputs;
  std::int64_t outputs;
  bool transposed;
  const T* totals = nullptr;  ///< if it `is_antialiased`, the back end sets this to each output's `filter_total`

  static Resampler of(const Launch& launch, int dim) {
    const auto how = launch.parameters.as<ResampleParameters>();
    const std::int64_t read = spatial_size(launch.view(ops::Resample::input), dim);
    const std::int64_t written = spatial_size(launch.output(), dim);
    return {how.along(dim), how.transposed ? written : read, how.transposed ? read : written, how.transposed};
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE bool is_antialiased() const { return map.kind >= Resampling::antialiased_linear; }

  [[nodiscard]] GRADWELL_HOST_DEVICE Span sources(std::int64_t target) const {
    if (!transposed) return inputs_of(target);
    if (map.kind == Resampling::adaptive_mean) return adaptive_span(target, inputs, outputs);
    // Both edges of the outputs' spans only ever move forwards.
    return {first_place(outputs, [&](std::int64_t i) { return inputs_of(i).end > target; }),
            first_place(outputs, [&](std::int64_t i) { return inputs_of(i).begin > target; })};
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE T weight(std::int64_t target, std::int64_t source) const {
    const std::int64_t output = transposed ? source : target;
    const std::int64_t input = transposed ? target : source;
    if (map.kind == Resampling::sum) return static_cast<T>(map.scale);
    if (is_antialiased()) return filter(output, input) / totals[output];
    if (map.kind >= Resampling::cubic) return cubic_weight(output, input);
    if (map.kind >= Resampling::linear) return 1 - size_of(clamped_coordinate(output) - static_cast<T>(input));
    if (map.kind >= Resampling::nearest) return 1;
    const std::int64_t start = output * map.stride;
    const Span counted = map.kind == Resampling::mean_with_padding
                             ? Span{start, start + map.taps}.within(inputs + 2 * std::int64_t{map.padding})
                             : inputs_of(output);
    return 1 / static_cast<T>(counted.end - counted.begin);
  }

  /// The sum of an antialiasing filter over an output's inputs.
  [[nodiscard]] GRADWELL_HOST_DEVICE T filter_total(std::int64_t output) const {
    T total = 0;
    for (Span left = inputs_of(output); left.begin < left.end; ++left.begin) total += filter(output, left.begin);
    return total != 0 ? total : 1;
  }

 private:
  GRADWELL_HOST_DEVICE static T size_of(T x) { return x < 0 ? -x : x; }

  [[nodiscard]] GRADWELL_HOST_DEVICE std::int64_t clamped(std::int64_t input) const {
    return input < 0 ? 0 : input < inputs ? input : inputs - 1;
  }

  /// At least -0.5.
  [[nodiscard]] GRADWELL_HOST_DEVICE T coordinate(std::int64_t output) const {
    const T half = map.kind == Resampling::linear || map.kind == Resampling::cubic ? T(0.5) : 0;
    return static_cast<T>(map.scale) * (static_cast<T>(output) + half) - half;
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE T clamped_coordinate(std::int64_t output) const {
    const T exact = coordinate(output);
    return exact < 0 ? 0 : exact > static_cast<T>(inputs - 1) ? static_cast<T>(inputs - 1) : exact;
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE std::int64_t first_cubic_tap(std::int64_t output) const {
    const T exact = coordinate(output);
    return (exact < 0 ? -1 : static_cast<std::int64_t>(exact)) - 1;
  }

  /// Taps beyond an edge read the edge.
  [[nodiscard]] GRADWELL_HOST_DEVICE T cubic_weight(std::int64_t output, std::int64_t input) const {
    const std::int64_t first = first_cubic_tap(output);
    T total = 0;
    for (std::int64_t tap = first; tap < first + 4; ++tap) {
      if (clamped(tap) == input) total += cubic_kernel(size_of(coordinate(output) - static_cast<T>(tap)), T(-0.75));
    }
    return total;
  }

  /// An antialiasing filter widens by this much when the image shrinks.
  [[nodiscard]] GRADWELL_HOST_DEVICE T widening() const { return map.scale > 1 ? static_cast<T>(map.scale) : 1; }
  [[nodiscard]] GRADWELL_HOST_DEVICE T center(std::int64_t output) const {
    return static_cast<T>(map.scale) * (static_cast<T>(output) + T(0.5));
  }

  /// Pillow's filters.
  [[nodiscard]] GRADWELL_HOST_DEVICE T filter(std::int64_t output, std::int64_t input) const {
    const T distance = size_of(static_cast<T>(input) - center(output) + T(0.5)) / widening();
    if (map.kind == Resampling::antialiased_cubic) return cubic_kernel(distance, T(-0.5));
    return distance < 1 ? 1 - distance : 0;
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE Span inputs_of(std::int64_t output) const {
    if (map.kind < Resampling::adaptive_mean) {
      const std::int64_t start = output * map.stride - map.padding;
      return Span{start, start + map.taps}.within(inputs);
    }
    if (map.kind == Resampling::adaptive_mean) return adaptive_span(output, outputs, inputs);
    if (map.kind < Resampling::linear) {
      // PyTorch picks the nearest in float, whatever the type.
      const float place = static_cast<float>(output) + (map.kind == Resampling::nearest ? 0.0F : 0.5F);
      const std::int64_t nearest = clamped(static_cast<std::int64_t>(place * static_cast<float>(map.scale)));
      return {nearest, nearest + 1};
    }
    if (map.kind < Resampling::cubic) {
      const std::int64_t first = clamped(static_cast<std::int64_t>(clamped_coordinate(output)));
      return Span{first, first + 2}.within(inputs);
    }
    if (!is_antialiased()) return {clamped(first_cubic_tap(output)), clamped(first_cubic_tap(output) + 3) + 1};
    const T support = widening() * (map.kind == Resampling::antialiased_cubic ? 2 : 1);
    return Span{static_cast<std::int64_t>(center(output) - support + T(0.5)),
                static_cast<std::int64_t>(center(output) + support + T(0.5))}
        .within(inputs);
  }
};

}  // namespace gradwell::detail

#define GRADWELL_POOLING_OPS(X) X(ops::MaxPool) X(ops::MaxPoolBackward) X(ops::Resample)
