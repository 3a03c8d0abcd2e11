// Copies whose elements are repeated, mirrored, masked or padded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "gradwell/ops/elementwise/clamp.hpp"
#include "gradwell/ops/indexing/gather.hpp"
#include "gradwell/ops/shape/edge_padding.hpp"
#include "gradwell/ops/shape/joining.hpp"

namespace gradwell {

/// Options of `pad`.
struct PadOptions {
  std::string mode = "constant";  ///< or "reflect", "replicate" or "circular"
  double value = 0;               ///< for constant padding
};

namespace detail {

template <class K>
AnyTensor triangle_impl(const char* op, const AnyTensor& input, std::int64_t diagonal, bool upper) {
  using Int = std::int64_t;
  if (input.ndim() < 2) fail({op, ": expected at least 2 dimensions, got shape ", sizes_of(input)});
  const std::int64_t rows = input.size(-2);
  const std::int64_t first = std::clamp(diagonal, -rows, input.size(-1));
  const Tensor<Int> edge = unsqueeze(arange<Int>(first, first + rows, input.device()), 1);
  const Tensor<Int> column = arange<Int>(input.size(-1), input.device());
  AnyTensor result = where_impl<K>(upper ? column >= edge : column <= edge, ops_of(input), input, 0);
  set_nominal_row_major(view_of(result));
  return result;
}
GRADWELL_COMPILE_ONCE(triangle_impl<AnyType>);

/// Reverses one dimension. A long one goes in pieces, since its list of int64 indices could outweigh the tensor.
template <class T>
Tensor<T> reversed(const Tensor<T>& input, int dim) {
  const std::int64_t size = input.size(dim);
  if (size <= int64_piece)
    return select_in_memory_order(input, dim, arange<std::int64_t>(size - 1, -1, -1, input.device()));
  Tensor<T> result = empty_like(input);
  for (std::int64_t first = 0; first < size; first += int64_piece) {
    const std::int64_t length = std::min(int64_piece, size - first);
    const NoGrad no_grad;
    narrow(result, dim, first, length).copy_(reversed(narrow(input, dim, size - first - length, length), dim));
  }
  if (needs_grad(input))
    record("flip", result, {input}, {}, [dim](Backward& pass) { pass.set(0, reversed(pass.grad<T>(), dim)); });
  return result;
}

/// `shape` is the result's, and `before` has each dimension's amount at its start.
GRADWELL_FUNCTION AnyTensor pad_constant_impl(const AnyTensor& input, const Shape& before, const Shape& shape,
                                              double value) {
  const char* op = "pad";
  const View& view = view_of(input);
  (void)count_elements(op, shape);
  Layout layout = row_major(shape);
  if (view.numel > 0 && !view.contiguous && (view.ndim() == 4 || view.ndim() == 5) && view.strides[1] == 1)
    layout = channels_last(shape);
  AnyTensor result = allocate_strided(op, view.type(), layout, view.backend());
  fill(op, result, value);
  follow_memory_format(view_of(result), view);
  AnyTensor source = input;
  AnyTensor target = result;
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    const std::int64_t skipped = std::clamp<std::int64_t>(-before[dim], 0, view.sizes[dim]);
    const std::int64_t start = std::clamp<std::int64_t>(before[dim], 0, shape[dim]);
    const std::int64_t length = std::min(view.sizes[dim] - skipped, shape[dim] - start);
    if (length != view.sizes[dim]) source = sliced(op, source, {dim, skipped, length, 1, false});
    if (length != shape[dim]) target = sliced(op, target, {dim, start, length, 1, false});
  }
  copy_into(target, source);
  return result;
}

template <class T>
Tensor<T> pad_with_constant(const Tensor<T>& input, const Shape& before, const Shape& shape, double value) {
  return typed<T>(pad_constant_impl(input, before, shape, value));
}

/// Maps positions in the padded dimension, where 0 is the input's first element, to the input indices that they copy.
template <class Int>
Tensor<Int> pad_sources(const std::string& mode, std::int64_t size, std::int64_t before, std::int64_t padded,
                        const Tensor<Int>& position) {
  if (mode == "replicate") return clamp(position, 0, size - 1);
  if (mode == "reflect") return size - 1 - abs(size - 1 - abs(position));
  // What is cropped does not wrap around.
  const std::int64_t first = std::max<std::int64_t>(-before, 0);
  const std::int64_t end = std::min(size, padded - before);
  return where(position < first, position + (end - first), where(position >= end, position - (end - first), position));
}

/// Pads one dimension with copies of its own elements. For a long dimension, only the padded ends use an index tensor.
template <class T>
Tensor<T> pad_with_copies(const Tensor<T>& input, int dim, const std::string& mode, std::int64_t before,
                          std::int64_t padded) {
  const std::int64_t size = input.size(dim);
  const auto part = [&](std::int64_t begin, std::int64_t end) {
    const auto positions = arange<std::int64_t>(begin, end, input.device());
    return select_in_memory_order(input, dim, pad_sources(mode, size, before, padded, positions));
  };
  const std::int64_t first_kept = std::max<std::int64_t>(-before, 0);
  const std::int64_t end_kept = std::min(size, padded - before);
  if (end_kept - first_kept <= int64_piece) return part(-before, padded - before);
  return cat({part(-before, first_kept), slice(input, dim, first_kept, end_kept), part(end_kept, padded - before)},
             dim);
}

GRADWELL_FUNCTION AnyTensor repeat_impl(const AnyTensor& input, const Shape& repeats) {
  if (repeats.ndim() < input.ndim() ||
      std::any_of(repeats.begin(), repeats.end(), [](auto count) { return count < 0; })) {
    fail({"repeat: ", repeats, " must give a count of 0 or more for each dimension of shape ", sizes_of(input)});
  }
  Shape shape = input.shape();
  while (shape.ndim() < repeats.ndim()) shape.insert(0, 1);
  Shape single;
  Shape tiled;
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    // Sizes of 1 are left out, to stay within the limit on dimensions.
    for (const bool is_count : {true, false}) {
      const std::int64_t size = is_count ? repeats[dim] : shape[dim];
      if (size == 1) continue;
      single.push_back(is_count ? 1 : size);
      tiled.push_back(size);
    }
  }
  const AnyTensor result = allocate_beside<AnyType>("repeat", input, tiled);
  for (int dim = 0; dim < shape.ndim(); ++dim) shape[dim] *= repeats[dim];
  return as_new_tensor(reshaped("repeat", copy_into(result, reshape(input, single)), shape));
}

template <class K>
AnyTensor flip_impl(const Tensor<K>& input, const Dims& dims) {
  const DimSet set = dim_set("flip", dims, sizes_of(input));
  Tensor<K> result = set == 0 ? clone(input) : input;
  for (int dim = 0; dim < input.ndim(); ++dim) {
    if (contains(set, dim)) result = reversed(result, dim);
  }
  inherit_nominal_layout(view_of(result), view_of(input));
  return result;
}
GRADWELL_COMPILE_ONCE(flip_impl<AnyType>);

template <class K>
AnyTensor pad_impl(const Tensor<K>& input, const Shape& padding, const PadOptions& options) {
  const Shape& sizes = sizes_of(input);
  const std::string& mode = options.mode;
  const auto check = [&](bool holds, const char* fault) {
    if (!holds) fail({"pad: ", mode, " padding ", padding, " does not fit shape ", sizes, ": ", fault});
  };
  if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail({"pad: the mode must be constant, reflect, replicate or circular, but is \"", mode, "\""});
  }
  check(padding.ndim() % 2 == 0 && padding.ndim() <= 2 * sizes.ndim(),
        "expected two amounts for each padded dimension");
  check(mode == "constant" || options.value == 0, "only constant padding takes a value");
  Shape shape = sizes;
  Shape before = sizes;
  std::fill(before.begin(), before.end(), 0);
  for (int i = 0, dim = sizes.ndim() - 1; i < padding.ndim(); i += 2, --dim) {
    const auto [least, most] = std::minmax({padding[i], padding[i + 1]});
    check(least >= -sizes[dim] && most < std::int64_t{1} << 59, "an amount is out of range");
    before[dim] = padding[i];
    shape[dim] += padding[i] + padding[i + 1];
    check(shape[dim] >= 0, "it crops more than there is");
    check(mode == "constant" || most <= 0 || sizes[dim] > 0, "there is nothing to copy");
    check(mode != "reflect" || most <= 0 || most < sizes[dim], "each amount must be less than its dimension's size");
    check(mode != "circular" || most <= sizes[dim] + std::min<std::int64_t>(least, 0),
          "each amount must be at most its dimension's size, after cropping");
  }
  if (mode == "constant") return pad_with_constant(input, before, shape, options.value);

  const auto is_margin = [](std::int64_t amount) { return amount >= 0 && amount <= int64_piece; };
  if (input.numel() > 0 && std::all_of(padding.begin(), padding.end(), is_margin)) {
    const EdgeMode edges = mode == "reflect"     ? EdgeMode::reflect
                           : mode == "replicate" ? EdgeMode::replicate
                                                 : EdgeMode::circular;
    AnyTensor padded =
        EdgePadding<K>{sizes, shape, before, edges, sizes.ndim() > 2 && is_channels_last(view_of(input))}.pad(input);
    follow_memory_format(view_of(padded), view_of(input));
    return padded;
  }
  Tensor<K> result = input;
  for (int dim = 0; dim < sizes.ndim(); ++dim) {
    if (before[dim] != 0 || shape[dim] != sizes[dim])
      result = pad_with_copies(result, dim, mode, before[dim], shape[dim]);
  }
  if (result.is_same(input)) result = clone(input);
  follow_memory_format(view_of(result), view_of(input));
  return result;
}
GRADWELL_COMPILE_ONCE(pad_impl<AnyType>);

}  // namespace detail

/// A copy that tiles the input `repeats[i]` times along dimension i. Extra counts add leading dimensions.
/// @throws Error if there are too few counts, or if one is negative.
template <class T>
Tensor<T> repeat(const Tensor<T>& input, const Shape& repeats) {
  return detail::typed<T>(detail::repeat_impl(input, repeats));
}

/// A copy that is reversed along `dims`.
/// @throws Error if one is out of range, or is named twice.
template <class T>
Tensor<T> flip(const Tensor<T>& input, const Dims& dims) {
  return detail::typed<T>(detail::flip_impl<detail::Kernels<T>>(input, dims));
}

/// A copy with zeros above a diagonal of the last two dimensions.
/// @param diagonal  0 is the main one, and positive ones lie above it.
/// @throws Error if the input has fewer than two dimensions.
template <class T>
Tensor<T> tril(const Tensor<T>& input, std::int64_t diagonal = 0) {
  return detail::typed<T>(detail::triangle_impl<detail::Kernels<T>>("tril", input, diagonal, false));
}

/// A copy with zeros below a diagonal, with the rules of `tril`.
template <class T>
Tensor<T> triu(const Tensor<T>& input, std::int64_t diagonal = 0) {
  return detail::typed<T>(detail::triangle_impl<detail::Kernels<T>>("triu", input, diagonal, true));
}

/// A padded copy.
/// @param padding  {before, after} for the last dimension, then for the one before it, and so on. Negative amounts
/// crop.
/// @throws Error if the mode is unknown, or if it would reflect or wrap more than there is.
template <class T>
Tensor<T> pad(const Tensor<T>& input, const Shape& padding, const PadOptions& options = {}) {
  return detail::typed<T>(detail::pad_impl<detail::Kernels<T>>(input, padding, options));
}

}  // namespace gradwell
