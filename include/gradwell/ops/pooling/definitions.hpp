// The ops that pool or resample images, and the arithmetic that their back ends share.
#pragma once

#include <cstdint>

#include "gradwell/base/search.hpp"
#include "gradwell/ops/windows.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

/// A linear map along one axis, in which each output is a weighted sum of neighbouring inputs.
struct Resampling {
  enum Kind : std::uint8_t { sum, mean, mean_with_padding, adaptive_mean, nearest, linear, linear_by_corners };

  double scale = 1;  ///< inputs for each output; for `sum`, the weight
  std::int32_t taps = 1;
  std::int32_t stride = 1;
  std::int32_t padding = 0;
  Kind kind = sum;
  Unused<3> unused = {};
};

/// With `transposed`, it maps the gradient of an output to that of an input.
struct ResampleParameters {
  Resampling rows;
  Resampling columns;
  bool transposed = false;
  Unused<7> unused = {};
};

namespace ops {

/// `positions` is absent, or int32 and laid out like the output. A position is row * width + column.
struct MaxPool {
  GRADWELL_OPERANDS(output, positions, input);
  using Parameters = Window;
  GRADWELL_OP(.name = "max_pool", .types = float_types, .optional_output = positions);
};

/// `grad_output` is laid out like `positions`.
struct MaxPoolBackward {
  GRADWELL_OPERANDS(grad_input, positions, grad_output);
  using Parameters = Window;
  GRADWELL_OP(.name = "max_pool_backward", .types = float_types);
};

/// Average pooling and interpolation: one linear map down the rows, and one along the columns.
struct Resample {
  GRADWELL_OPERANDS(output, input);
  using Parameters = ResampleParameters;
  GRADWELL_OP(.name = "resample", .types = float_types);
};

}  // namespace ops

/// One axis of a Resample launch, from the point of view of the tensor that is written.
template <class T>
struct Resampler {
  Resampling map;
  std::int64_t inputs;
  std::int64_t outputs;
  bool transposed;

  static Resampler between(const Resampling& map, std::int64_t read, std::int64_t written, bool transposed) {
    return {map, transposed ? written : read, transposed ? read : written, transposed};
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE Span sources(std::int64_t target) const {
    if (!transposed) return inputs_of(target);
    // Both edges of the outputs' spans only ever move forwards.
    return {first_place(outputs, [&](std::int64_t i) { return inputs_of(i).end > target; }),
            first_place(outputs, [&](std::int64_t i) { return inputs_of(i).begin > target; })};
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE T weight(std::int64_t target, std::int64_t source) const {
    const std::int64_t output = transposed ? source : target;
    if (map.kind == Resampling::sum) return static_cast<T>(map.scale);
    if (map.kind >= Resampling::linear) {
      const T distance = coordinate(output) - static_cast<T>(transposed ? target : source);
      return 1 - (distance < 0 ? -distance : distance);
    }
    const std::int64_t start = output * map.stride;
    const Span counted = map.kind == Resampling::mean_with_padding
                             ? Span{start, start + map.taps}.within(inputs + 2 * std::int64_t{map.padding})
                             : inputs_of(output);
    return 1 / static_cast<T>(counted.end - counted.begin);
  }

 private:
  /// In T, as PyTorch computes it.
  [[nodiscard]] GRADWELL_HOST_DEVICE T coordinate(std::int64_t output) const {
    const T half = map.kind == Resampling::linear ? T(0.5) : 0;
    const T exact = static_cast<T>(map.scale) * (static_cast<T>(output) + half) - half;
    return exact < 0 ? 0 : exact > static_cast<T>(inputs - 1) ? static_cast<T>(inputs - 1) : exact;
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE Span inputs_of(std::int64_t output) const {
    if (map.kind == Resampling::adaptive_mean) {
      return {output * inputs / outputs, ((output + 1) * inputs + outputs - 1) / outputs};
    }
    if (map.kind >= Resampling::nearest) {
      const bool is_nearest = map.kind == Resampling::nearest;
      // PyTorch picks the nearest in float, whatever the type.
      auto first = is_nearest ? static_cast<std::int64_t>(static_cast<float>(output) * static_cast<float>(map.scale))
                              : static_cast<std::int64_t>(coordinate(output));
      if (first >= inputs) first = inputs - 1;
      return Span{first, first + (is_nearest ? 1 : 2)}.within(inputs);
    }
    const std::int64_t start = output * map.stride - map.padding;
    return Span{start, start + map.taps}.within(inputs);
  }
};

template <class T>
struct Largest {
  T value;
  std::int32_t position;
};

/// The first of equal values wins, and a NaN beats any number. A dilated window may miss the image: that gives -inf.
template <class T>
GRADWELL_HOST_DEVICE Largest<T> largest_in_window(const Image<const T>& input, const T* plane, const Window& window,
                                                  Span rows, Span columns) {
  Largest<T> best{static_cast<T>(-__builtin_huge_val()), -1};
  for (std::int64_t row = rows.begin; row < rows.end; row += window.rows.dilation) {
    for (std::int64_t column = columns.begin; column < columns.end; column += window.columns.dilation) {
      const T value = plane[row * input.row_stride + column * input.column_stride];
      const bool wins = value > best.value || value != value || best.position < 0;  // NOLINT(misc-redundant-expression)
      if (wins) best = {value, static_cast<std::int32_t>(row * input.width + column)};
    }
  }
  return best;
}

/// The sum of the gradients of those outputs, among `rows` and `columns` of one plane, that chose `position`.
template <class T>
GRADWELL_HOST_DEVICE T gradient_at_position(const Image<const T>& gradient, const std::int32_t* positions,
                                            std::int64_t plane, Span rows, Span columns, std::int64_t position) {
  T total = 0;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::int64_t column = columns.begin; column < columns.end; ++column) {
      const std::int64_t at = plane + row * gradient.row_stride + column * gradient.column_stride;
      if (positions[at] == position) total += gradient.data[at];
    }
  }
  return total;
}

}  // namespace gradwell::detail

#define GRADWELL_POOLING_OPS(X) X(ops::MaxPool) X(ops::MaxPoolBackward) X(ops::Resample)
