// Sliding windows as a dimension of their own, and adding them back up.
#pragma once

#include <cstdint>

#include "gradwell/ops/images.hpp"
#include "gradwell/ops/shape/arranging.hpp"

namespace gradwell {

/// Options of `unfold` for images, and of `fold`. Each is one number or `{height, width}`.
struct UnfoldOptions {
  Size2 dilation = 1;  ///< between a window's elements
  Size2 padding = 0;   ///< zeros on each side
  Size2 stride = 1;    ///< between windows
};

namespace detail {

/// `count` windows along `dim`, `step` apart, each of `size` elements that are `dilation` apart.
struct Windows {
  int dim;
  std::int64_t count, size, step, dilation;

  [[nodiscard]] Layout of(Layout layout) const {
    layout.push_back(size, layout.strides[dim] * (size > 1 ? dilation : 1));
    layout.sizes[dim] = count;
    if (count > 1) layout.strides[dim] *= step;
    return layout;
  }
};

template <class T>
Tensor<T> add_windows(const Tensor<T>& parts, const Windows& windows, std::int64_t length);

/// A view, with each window's elements as the last dimension.
template <class T>
Tensor<T> windows_of(const Tensor<T>& input, const Windows& windows) {
  auto result = typed<T>(view_with("unfold", input, windows.of(view_of(input))));
  if constexpr (may_be_floating<T>) {
    if (!needs_grad(input)) return result;
    record("unfold", result, {input}, {}, [windows](Backward& pass) {
      pass.set(
          0, narrowed(add_windows(widened(pass.grad<T>()), windows, pass.input_shape(0)[windows.dim]), pass.grad<T>()));
    });
  }
  return result;
}

/// The transpose of `windows_of`, to a dimension of `length`.
template <class T>
Tensor<T> add_windows(const Tensor<T>& parts, const Windows& windows, std::int64_t length) {
  Shape shape = parts.shape();
  shape.erase(-1);
  shape[windows.dim] = length;
  Tensor<T> result = parts.new_zeros(shape);
  {
    // Each pass adds elements that cannot meet: one window, or from every window a piece no longer than the step.
    const NoGrad no_grad;
    const Tensor<T> targets = windows_of(result, windows);
    const std::int64_t piece = std::max<std::int64_t>(windows.step / windows.dilation, 1);
    const bool by_windows = windows.count < divide_up(windows.size, piece);
    const std::int64_t dim = by_windows ? windows.dim : -1;
    for (std::int64_t at = 0, each = by_windows ? 1 : piece; at < parts.size(dim); at += each)
      slice(targets, dim, at, at + each).add_(slice(parts, dim, at, at + each));
  }
  if (needs_grad(parts))
    record("fold", result, {parts}, {},
           [windows](Backward& pass) { pass.set(0, windows_of(pass.grad<T>(), windows)); });
  return result;
}

/// The windows along one axis of a padded image.
inline Windows image_windows(const char* op, int dim, std::int64_t padded, std::int64_t size, std::int64_t step,
                             std::int64_t dilation) {
  if (size < 1 || step < 1 || dilation < 1 || padded < 1 || size - 1 > (padded - 1) / dilation) {
    fail({op, ": a kernel of ", size, " with the stride ", step, " and the dilation ", dilation,
          " does not fit a padded side of ", padded});
  }
  return {dim, (padded - 1 - (size - 1) * dilation) / step + 1, size, step, dilation};
}

}  // namespace detail

/// A view of the windows of `size` along `dim`, `step` apart. That dimension counts them, and a new last one holds
/// each. Windows that overlap cannot be written.
/// @throws Error if the step is less than 1, or if a window does not fit.
template <class T>
Tensor<T> unfold(const Tensor<T>& input, std::int64_t dim, std::int64_t size, std::int64_t step) {
  using namespace detail;
  const int axis = dim_to_slice("unfold", dim, sizes_of(input));
  if (size < 0 || size > input.size(axis) || step < 1)
    fail({"unfold: windows of ", size, " with the step ", step, " do not fit dimension ", axis, " of shape ",
          sizes_of(input)});
  return windows_of(input, {axis, (input.size(axis) - size) / step + 1, size, step, 1});
}

/// Copies each window of images [batch, channels, height, width], which may lack the batch, to a column (im2col).
/// @return [batch, channels * kernel height * kernel width, windows]
/// @throws Error if a window is larger than the padded input.
template <class T>
Tensor<T> unfold(const Tensor<T>& input, Size2 kernel_size, const UnfoldOptions& options = {}) {
  using namespace detail;
  if (input.ndim() != 3 && input.ndim() != 4)
    fail({"unfold: images have 3 or 4 dimensions, but got shape ", sizes_of(input)});
  const auto [dilation, sides, stride] = options;
  check_at_least("unfold", "padding", sides, 0);
  const Tensor<T> padded =
      sides == Size2(0) ? input : pad(input, {sides.width, sides.width, sides.height, sides.height});
  const auto rows = static_cast<int>(input.ndim()) - 2;
  const Windows down =
      image_windows("unfold", rows, padded.size(-2), kernel_size.height, stride.height, dilation.height);
  const Windows across =
      image_windows("unfold", rows + 1, padded.size(-1), kernel_size.width, stride.width, dilation.width);
  const AnyTensor columns = row_major_copy(movedim(windows_of(windows_of(padded, down), across), {-4, -3}, {-2, -1}));
  return typed<T>(as_new_tensor(flattened(flattened(columns, -2, -1), -4, -2)));
}

/// The transpose of `unfold`: adds each column into its window of images of `output_size` (col2im).
/// @throws Error if the input is not the shape that `unfold` would give.
template <class T>
Tensor<T> fold(const Tensor<T>& input, Size2 output_size, Size2 kernel_size, const UnfoldOptions& options = {}) {
  using namespace detail;
  check_number("fold", input);
  const auto [dilation, sides, stride] = options;
  check_at_least("fold", "padding", sides, 0);
  check_at_least("fold", "output_size", output_size, 1);
  const Size2 padded(output_size.height + 2 * sides.height, output_size.width + 2 * sides.width);
  const auto rows = static_cast<int>(input.ndim()) - 1;
  const Windows down = image_windows("fold", rows, padded.height, kernel_size.height, stride.height, dilation.height);
  const Windows across = image_windows("fold", rows + 1, padded.width, kernel_size.width, stride.width, dilation.width);
  if ((rows != 1 && rows != 2) || input.size(-2) % (down.size * across.size) != 0 ||
      input.size(-1) != down.count * across.count) {
    fail({"fold: the input must be [batch, channels * ", down.size * across.size, ", ", down.count * across.count,
          "], but has shape ", sizes_of(input)});
  }
  const auto columns =
      unflatten(unflatten(widened(input), -2, {-1, down.size, across.size}), -1, {down.count, across.count});
  auto images =
      add_windows(add_windows(movedim(columns, {-2, -1}, {-4, -3}), across, padded.width), down, padded.height);
  if (sides != Size2(0)) images = pad(images, {-sides.width, -sides.width, -sides.height, -sides.height});
  return narrowed(std::move(images), input);
}

}  // namespace gradwell
