// What the ops on lines, images and volumes share: sizes for each axis, and the checks on a sliding window.
//
// An op's body serves 1, 2 and 3 spatial axes, and takes each option as a Shape with an entry for each. Its kernels see
// lines as images of one row.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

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

/// One number for all three axes, or `{depth, height, width}`.
struct Size3 {
  Size3() = default;
  /// The same size for all three axes.
  template <detail::Integer All>
  constexpr Size3(All all) : Size3(all, all, all) {}
  /// A size for each axis.
  template <detail::Integer Depth, detail::Integer Height, detail::Integer Width>
  constexpr Size3(Depth layers, Height rows, Width columns)
      : depth(static_cast<std::int64_t>(layers)),
        height(static_cast<std::int64_t>(rows)),
        width(static_cast<std::int64_t>(columns)) {}

  bool operator==(const Size3&) const = default;
  /// "(depth, height, width)"
  friend std::string to_string(const Size3& size) {
    return detail::join({"(", size.depth, ", ", size.height, ", ", size.width, ")"});
  }

  std::int64_t depth = Size2::unset;   ///< along the first spatial axis
  std::int64_t height = Size2::unset;  ///< along the vertical axis
  std::int64_t width = Size2::unset;   ///< along the horizontal axis
};

namespace detail {

/// The type of the sizes that an op over `axes` spatial axes takes.
template <int axes>
using SizeFor = std::conditional_t<axes == 3, Size3, Size2>;

/// An option's value for each of 1 or 2 axes.
GRADWELL_FUNCTION Shape per_axis(const char* op, const char* name, Size2 size, int axes) {
  if (axes == 2) return {size.height, size.width};
  if (size.height != size.width) fail({op, ": ", name, " must be one number, but is ", size});
  return {size.width};
}

inline Shape per_axis(const char* /*op*/, const char* /*name*/, Size3 size, int /*axes*/) {
  return {size.depth, size.height, size.width};
}

/// `value` for each of `axes` axes.
inline Shape each_axis(int axes, std::int64_t value) {
  Shape sizes;
  while (sizes.ndim() < axes) sizes.push_back(value);
  return sizes;
}

inline Shape last_sizes(const Shape& shape, int axes) { return {shape.end() - axes, shape.end()}; }

/// "(2, 3)", or for one axis "2".
[[gnu::cold]] GRADWELL_FUNCTION std::string as_tuple(const Shape& sizes) {
  std::string text = to_string(sizes);
  text.front() = '(';
  text.back() = ')';
  return sizes.ndim() == 1 ? join({sizes[0]}) : text;
}

template <class Size>
std::string size_text(Size size, int axes) {
  return axes == 1 ? join({size.width}) : to_string(size);
}

inline const char* axis_names(int axes) {
  return axes == 1 ? "length" : axes == 2 ? "height, width" : "depth, height, width";
}

GRADWELL_FUNCTION void check_each_at_least(const char* op, const char* name, const Shape& sizes, std::int64_t least) {
  constexpr std::int64_t most = std::int64_t{1} << 30;
  for (const std::int64_t size : sizes) {
    if (size < least || size > most)
      fail({op, ": ", name, " must lie from ", least, " to ", most, ", but is ", as_tuple(sizes)});
  }
}

inline void check_at_least(const char* op, const char* name, Size2 size, std::int64_t least) {
  check_each_at_least(op, name, {size.height, size.width}, least);
}

GRADWELL_FUNCTION Window make_window(const char* op, const Shape& kernel, const Shape& stride, const Shape& padding,
                                     const Shape& dilation) {
  check_each_at_least(op, "the kernel's size", kernel, 1);
  check_each_at_least(op, "stride", stride, 1);
  check_each_at_least(op, "padding", padding, 0);
  check_each_at_least(op, "dilation", dilation, 1);
  Shape dilated = kernel;
  for (int axis = 0; axis < kernel.ndim(); ++axis) dilated[axis] = (kernel[axis] - 1) * dilation[axis] + 1;
  check_each_at_least(op, "the dilated kernel's size", dilated, 1);
  const auto slide = [&](int dim) {
    if (-dim > kernel.ndim()) return Slide{};
    return Slide{static_cast<std::int32_t>(kernel[dim]), static_cast<std::int32_t>(stride[dim]),
                 static_cast<std::int32_t>(padding[dim]), static_cast<std::int32_t>(dilation[dim])};
  };
  return {slide(-2), slide(-1), slide(-3)};
}

/// How many windows fit. With `ceil_mode` a last one may hang over the end, if it starts before the far padding.
inline std::int64_t count_windows(const Slide& slide, std::int64_t inputs, bool ceil_mode = false) {
  const std::int64_t room =
      inputs + 2 * std::int64_t{slide.padding} - slide.kernel_extent() + (ceil_mode ? slide.stride - 1 : 0);
  if (room < 0) return 0;
  const std::int64_t last = room / slide.stride;
  return ceil_mode && slide.start(last) >= inputs ? last : last + 1;
}

/// A user's input, which may lack the batch or have one axis only, seen as [images, channels, height, width] or
/// [images, channels, depth, height, width].
class ImageBatch {
 public:
  ImageBatch(const char* op, const AnyTensor& input, int axes)
      : op_(op), input_(input), axes_(axes), batched_(input.ndim() == axes + 2) {
    Shape shape = sizes_of(input);
    if (!batched_ && shape.ndim() != axes + 1) {
      fail({op, ": the input must be [batch, channels, ", axis_names(axes), "] or [channels, ", axis_names(axes),
            "], but has shape ", shape});
    }
    if (!batched_) shape.insert(0, 1);
    if (axes == 1) shape.insert(2, 1);
    if (shape[2] == 0 || shape[3] == 0 || shape[-1] == 0) fail({op, ": the input ", sizes_of(input), " has no pixels"});
    images = input.ndim() == shape.ndim() ? input : reshaped(op, input, shape);
  }

  /// The shape of `images`, with other sizes along the user's axes.
  [[nodiscard]] Shape resized(const Shape& sizes) const {
    Shape shape = sizes_of(images);
    for (int dim = -axes_; dim < 0; ++dim) shape[dim] = sizes[dim];
    return shape;
  }

  /// `shape`, with a pixel for each window that fits in it.
  [[nodiscard]] Shape windowed(Shape shape, const Window& window, bool ceil_mode = false) const {
    for (int dim = -axes_; dim < 0; ++dim) {
      shape[dim] = count_windows(window.along(dim), shape[dim], ceil_mode);
      if (shape[dim] == 0) fail_too_large(window);
    }
    return shape;
  }

  /// Gives a new result the input's number of dimensions.
  template <class T>
  [[nodiscard]] Tensor<T> restore(const Tensor<T>& result) const {
    const DimSet added = (batched_ ? 0U : 1U) | (axes_ == 1 ? 4U : 0U);
    Tensor<T> restored =
        added == 0 ? result : typed<T>(as_new_tensor(reshaped(op_, result, without_dims(result.shape(), added))));
    batched_ ? follow_memory_format(view_of(restored), view_of(input_)) : set_nominal_row_major(view_of(restored));
    return restored;
  }

  AnyTensor images;

 private:
  [[noreturn, gnu::cold]] void fail_too_large(const Window& window) const {
    Shape extents;
    Shape padding;
    for (int dim = -axes_; dim < 0; ++dim) {
      extents.push_back(window.along(dim).kernel_extent());
      padding.push_back(window.along(dim).padding);
    }
    fail({op_, ": a window of ", as_tuple(extents), " is larger than the input ", sizes_of(input_), " with padding ",
          as_tuple(padding)});
  }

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
