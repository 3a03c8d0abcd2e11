// What the ops on images share: sizes for two axes, and the checks on a sliding window.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "gradwell/ops/element_type.hpp"
#include "gradwell/ops/shape/views.hpp"
#include "gradwell/ops/windows.hpp"

namespace gradwell {

/// One number for both axes, or `{height, width}`.
struct Size2 {
  static constexpr std::int64_t unset = std::numeric_limits<std::int64_t>::min();  ///< marks a size that was not given

  Size2() = default;
  /// The same size for both axes.
  template <detail::Integer Both>
  constexpr Size2(Both both) : Size2(both, both) {}
  /// A size for each axis.
  template <detail::Integer Height, detail::Integer Width>
  constexpr Size2(Height rows, Width columns)
      : height(static_cast<std::int64_t>(rows)), width(static_cast<std::int64_t>(columns)) {}

  bool operator==(const Size2&) const = default;
  /// "(height, width)"
  friend std::string to_string(const Size2& size) { return detail::join({"(", size.height, ", ", size.width, ")"}); }

  std::int64_t height = unset;  ///< along the vertical axis
  std::int64_t width = unset;   ///< along the horizontal axis
};

namespace detail {

inline void check_at_least(const char* op, const char* name, Size2 size, std::int64_t least) {
  constexpr std::int64_t most = std::int64_t{1} << 30;
  if (size.height >= least && size.width >= least && size.height <= most && size.width <= most) return;
  fail({op, ": ", name, " must lie from ", least, " to ", most, ", but is ", size});
}

GRADWELL_FUNCTION Window make_window(const char* op, Size2 kernel, Size2 stride, Size2 padding, Size2 dilation) {
  check_at_least(op, "the kernel's size", kernel, 1);
  check_at_least(op, "stride", stride, 1);
  check_at_least(op, "padding", padding, 0);
  check_at_least(op, "dilation", dilation, 1);
  check_at_least(op, "the dilated kernel's size",
                 {(kernel.height - 1) * dilation.height + 1, (kernel.width - 1) * dilation.width + 1}, 1);
  const auto along = [&](std::int64_t Size2::*axis) {
    return Slide{static_cast<std::int32_t>(kernel.*axis), static_cast<std::int32_t>(stride.*axis),
                 static_cast<std::int32_t>(padding.*axis), static_cast<std::int32_t>(dilation.*axis)};
  };
  return {along(&Size2::height), along(&Size2::width)};
}

/// How many windows fit. With `ceil_mode` a last one may hang over the end, if it starts before the far padding.
inline std::int64_t count_windows(const Slide& slide, std::int64_t inputs, bool ceil_mode = false) {
  const std::int64_t room =
      inputs + 2 * std::int64_t{slide.padding} - slide.kernel_extent() + (ceil_mode ? slide.stride - 1 : 0);
  if (room < 0) return 0;
  const std::int64_t last = room / slide.stride;
  return ceil_mode && slide.start(last) >= inputs ? last : last + 1;
}

/// `given` is the input's shape as the user gave it, for errors.
GRADWELL_FUNCTION Shape windowed_shape(const char* op, Shape shape, const Shape& given, const Window& window,
                                       bool ceil_mode = false) {
  shape[2] = count_windows(window.rows, shape[2], ceil_mode);
  shape[3] = count_windows(window.columns, shape[3], ceil_mode);
  if (shape[2] > 0 && shape[3] > 0) return shape;
  fail({op, ": a window of ", Size2(window.rows.kernel_extent(), window.columns.kernel_extent()),
        " is larger than the input ", given, " with padding ", Size2(window.rows.padding, window.columns.padding)});
}

/// A user's input, which may lack the batch or have one axis only, seen as [images, channels, height, width].
class ImageBatch {
 public:
  ImageBatch(const char* op, const AnyTensor& input, int axes)
      : op_(op), input_(input), axes_(axes), batched_(input.ndim() == axes + 2) {
    Shape shape = sizes_of(input);
    const char* const rest = axes == 1 ? "channels, length]" : "channels, height, width]";
    if (!batched_ && shape.ndim() != axes + 1) {
      fail({op, ": the input must be [batch, ", rest, " or [", rest, ", but has shape ", shape});
    }
    if (!batched_) shape.insert(0, 1);
    if (axes == 1) shape.insert(2, 1);
    if (shape[2] == 0 || shape[3] == 0) fail({op, ": the input ", sizes_of(input), " has no pixels"});
    images = input.ndim() == 4 ? input : reshaped(op, input, shape);
  }

  /// Gives a new result the input's number of dimensions.
  template <class T>
  [[nodiscard]] Tensor<T> restore(const Tensor<T>& result) const {
    const DimSet added = (batched_ ? 0U : 1U) | (axes_ == 1 ? 4U : 0U);
    Tensor<T> restored =
        added == 0 ? result : typed<T>(as_new_tensor(reshaped(op_, result, without_dims(result.shape(), added))));
    follow_memory_format(view_of(restored), view_of(input_));
    return restored;
  }

  AnyTensor images;

 private:
  const char* op_;
  AnyTensor input_;
  int axes_;
  bool batched_;
};

template <class T>
Tensor<T> allocate_images(const char* op, const AnyTensor& neighbour, const Shape& shape, bool channels_come_last) {
  if (count_elements(op, shape) == 0 || !channels_come_last) return allocate_beside<T>(op, neighbour, shape);
  return typed<T>(
      allocate_strided(op, element_type_or<T>(neighbour), channels_last(shape), view_of(neighbour).backend()));
}

}  // namespace detail
}  // namespace gradwell
