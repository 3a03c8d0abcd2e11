// Ops that move, split, join or repeat dimensions, written with the basic views and copies.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "gradwell/ops/creation/from_values.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell {

/// Options of `meshgrid`.
struct MeshgridOptions {
  std::string_view indexing = "ij";  ///< or "xy", which swaps the first two dimensions
};

/// A view in which each of the dimensions `source` has moved to its place in `destination`. The others keep their
/// order.
/// @throws Error if the lists differ in length, or name a dimension twice.
template <class T>
Tensor<T> movedim(const Tensor<T>& input, const Dims& source, const Dims& destination) {
  using namespace detail;
  const Shape& sizes = sizes_of(input);
  if (source.ndim() != destination.ndim()) fail({"movedim: ", source, " and ", destination, " must be of one length"});
  const DimSet taken = dim_set("movedim", destination, sizes);
  const Dims others = without_dims(identity_order(sizes.ndim()), dim_set("movedim", source, sizes));
  Dims order = sizes;
  for (int dim = 0, next = 0; dim < sizes.ndim(); ++dim) {
    if (!contains(taken, dim)) order[dim] = others[next++];
  }
  for (int i = 0; i < source.ndim() && !sizes.empty(); ++i) order[destination[i]] = source[i];
  return typed<T>(permuted("movedim", input, order));
}

/// A view with one dimension split into several.
/// @param sizes  One may be -1, and is then worked out.
/// @throws Error if their product is not that dimension's size.
template <class T>
Tensor<T> unflatten(const Tensor<T>& input, std::int64_t dim, const Shape& sizes) {
  using namespace detail;
  int at = dim_to_slice("unflatten", dim, sizes_of(input));
  Shape parts = sizes;
  auto* const unknown = std::find(parts.begin(), parts.end(), -1);
  if (unknown != parts.end()) {
    *unknown = 1;
    *unknown = input.size(at) / std::max<std::int64_t>(count_elements("unflatten", parts), 1);
  }
  if (parts.empty() || count_elements("unflatten", parts) != input.size(at))
    fail({"unflatten: the sizes ", sizes, " do not make up dimension ", at, " of shape ", sizes_of(input)});
  Shape shape = without_dims(input.shape(), 1U << at);
  for (const std::int64_t size : parts) shape.insert(at++, size);
  return typed<T>(reshaped("unflatten", input, shape));
}

/// `expand(input, shape)`
template <class T>
Tensor<T> broadcast_to(const Tensor<T>& input, const Shape& shape) {
  return expand(input, shape);
}

/// The tensor itself, or a view of a 0-d one as a list.
template <class T>
Tensor<T> atleast_1d(const Tensor<T>& input) {
  return input.ndim() < 1 ? unsqueeze(input, 0) : input;
}

/// The tensor itself, or a view of a list or a 0-d one as a row.
template <class T>
Tensor<T> atleast_2d(const Tensor<T>& input) {
  return input.ndim() < 2 ? unsqueeze(atleast_1d(input), 0) : input;
}

/// Joins lists end to end, and other tensors along dimension 1.
/// @throws Error as `cat` does.
template <class T>
Tensor<T> hstack(std::vector<Tensor<T>> tensors) {
  for (Tensor<T>& each : tensors) each = atleast_1d(each);
  return cat(tensors, !tensors.empty() && tensors[0].ndim() > 1 ? 1 : 0);
}

/// Joins tensors along dimension 0, with a list as one row.
/// @throws Error as `cat` does.
template <class T>
Tensor<T> vstack(std::vector<Tensor<T>> tensors) {
  for (Tensor<T>& each : tensors) each = atleast_2d(each);
  return cat(tensors);
}

/// For each list, a view that repeats it along the other lists' dimensions.
/// @throws Error if one has several dimensions, or if `indexing` is neither "ij" nor "xy".
template <class T>
std::vector<Tensor<T>> meshgrid(std::vector<Tensor<T>> tensors, const MeshgridOptions& options = {}) {
  using namespace detail;
  if (options.indexing != "ij" && options.indexing != "xy")
    fail({"meshgrid: indexing must be ij or xy, but is \"", options.indexing, "\""});
  const bool swaps = options.indexing == "xy" && tensors.size() > 1;
  Shape shape;
  for (const Tensor<T>& each : tensors) {
    if (each.ndim() > 1) fail({"meshgrid: expected lists, got shape ", sizes_of(each)});
    check_same_type("meshgrid", tensors[0], each);
    shape.push_back(each.numel());
  }
  if (swaps) std::swap(shape[0], shape[1]);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    tensors[i] = expand(reshape(tensors[i], with_ones(shape, ~(1U << (swaps && i < 2 ? 1 - i : i)))), shape);
  return tensors;
}

/// The same, for tensors in braces.
template <class T>
std::vector<Tensor<T>> meshgrid(std::initializer_list<Tensor<T>> tensors, const MeshgridOptions& options = {}) {
  return meshgrid(std::vector<Tensor<T>>(tensors), options);
}

/// `hstack`, for tensors in braces.
template <class T>
Tensor<T> hstack(std::initializer_list<Tensor<T>> tensors) {
  return hstack(std::vector<Tensor<T>>(tensors));
}

/// `vstack`, for tensors in braces.
template <class T>
Tensor<T> vstack(std::initializer_list<Tensor<T>> tensors) {
  return vstack(std::vector<Tensor<T>>(tensors));
}

/// Exactly `sections` views along `dim`, whose lengths differ by at most 1. The longer ones come first.
/// @throws Error if `sections` is less than 1.
template <class T>
std::vector<Tensor<T>> tensor_split(const Tensor<T>& input, std::int64_t sections, std::int64_t dim = 0) {
  if (sections < 1) detail::fail({"tensor_split: the number of sections must be 1 or more, but is ", sections});
  const std::int64_t size = input.size(detail::dim_to_slice("tensor_split", dim, input.shape()));
  std::vector<std::int64_t> lengths(static_cast<std::size_t>(sections), size / sections);
  std::fill_n(lengths.begin(), size % sections, size / sections + 1);
  return split(input, lengths, dim);
}

/// The slices along `dim` between one index and the next, and before the first and after the last.
template <class T>
std::vector<Tensor<T>> tensor_split(const Tensor<T>& input, const std::vector<std::int64_t>& indices,
                                    std::int64_t dim = 0) {
  std::vector<Tensor<T>> parts;
  parts.reserve(indices.size() + 1);
  std::int64_t start = 0;
  for (const std::int64_t end : indices) parts.push_back(slice(input, dim, std::exchange(start, end), end));
  parts.push_back(slice(input, dim, start));
  return parts;
}

/// The same, for indices in braces.
template <class T>
std::vector<Tensor<T>> tensor_split(const Tensor<T>& input, std::initializer_list<std::int64_t> indices,
                                    std::int64_t dim = 0) {
  return tensor_split(input, std::vector<std::int64_t>(indices), dim);
}

/// `repeat`, where missing counts are 1, and go in front.
template <class T>
Tensor<T> tile(const Tensor<T>& input, Shape repeats) {
  while (repeats.ndim() < input.ndim()) repeats.insert(0, 1);
  return repeat(input, repeats);
}

/// A copy whose elements have moved `shifts[i]` places along `dims[i]`, and wrapped around. With no dimensions, the
/// flattened tensor moves.
/// @throws Error unless there is a shift for each dimension.
template <class T>
Tensor<T> roll(const Tensor<T>& input, const Shape& shifts, const Dims& dims = {}) {
  using namespace detail;
  if (shifts.ndim() != std::max(dims.ndim(), 1))
    fail({"roll: the shifts ", shifts, " and the dimensions ", dims, " must be of one length"});
  if (dims.empty()) return typed<T>(as_new_tensor(reshape(roll(flatten(input), shifts, 0), input.shape())));
  Tensor<T> result = input;
  for (int i = 0; i < dims.ndim(); ++i) {
    const std::int64_t size = input.size(dim_to_slice("roll", dims[i], sizes_of(input)));
    const std::int64_t moved = size == 0 ? 0 : (shifts[i] % size + size) % size;
    const std::vector<Tensor<T>> parts = split(result, {size - moved, moved}, dims[i]);
    result = cat({parts[1], parts[0]}, dims[i]);
  }
  return result;
}

/// A copy in which each slice along `dim` comes `repeats` times in a row. With no dimension, the tensor is flattened.
/// @throws Error if the count is negative.
template <class T>
Tensor<T> repeat_interleave(const Tensor<T>& input, std::int64_t repeats, std::optional<std::int64_t> dim = {}) {
  using namespace detail;
  if (!dim) return repeat_interleave(flatten(input), repeats, 0);
  if (repeats < 0) fail({"repeat_interleave: the count must be 0 or more, but is ", repeats});
  const int axis = dim_to_slice("repeat_interleave", *dim, sizes_of(input));
  Shape shape = input.shape();
  shape.insert(axis + 1, repeats);
  return typed<T>(as_new_tensor(flattened(row_major_copy(expand(unsqueeze(input, axis + 1), shape)), axis, axis + 1)));
}

/// The same, with a count for each slice. It waits for a GPU, to learn their sum.
/// @throws Error if a count is negative, or if there is neither one count nor one for each slice.
template <class T, class Index>
Tensor<T> repeat_interleave(const Tensor<T>& input, const Tensor<Index>& repeats,
                            std::optional<std::int64_t> dim = {}) {
  using namespace detail;
  const char* op = "repeat_interleave";
  if (!dim) return repeat_interleave(flatten(input), repeats, 0);
  const std::int64_t size = input.size(dim_to_slice(op, *dim, sizes_of(input)));
  if (repeats.ndim() > 1 || (repeats.numel() != 1 && repeats.numel() != size))
    fail({op, ": the counts ", sizes_of(repeats), " do not fit dimension ", *dim, " of shape ", sizes_of(input)});
  const std::vector<std::int64_t> counts = as_indices(op, repeats).to_vector();
  if (counts.size() == 1) return repeat_interleave(input, counts[0], dim);
  std::int64_t total = 0;
  for (const std::int64_t count : counts) {
    if (count < 0 || __builtin_add_overflow(total, count, &total))
      fail({op, ": the count ", count, " is negative or too large"});
  }
  return index_select(input, *dim,
                      from_host<Lazy<std::int64_t, T>>(total, {total}, input.device(), [&](std::int64_t* next) {
                        for (std::int64_t i = 0; i < size; ++i)
                          next = std::fill_n(next, counts[static_cast<std::size_t>(i)], i);
                      }));
}

/// Rearranges [..., channels * factor², height, width] to [..., channels, height * factor, width * factor].
/// @throws Error if the channels do not divide so.
template <class T>
Tensor<T> pixel_shuffle(const Tensor<T>& input, std::int64_t upscale_factor) {
  using namespace detail;
  const std::int64_t by = upscale_factor;
  Shape shape = input.shape();
  if (shape.ndim() < 3 || by < 1 || by > 1 << 30 || shape[-3] % (by * by) != 0)
    fail({"pixel_shuffle: the channels of shape ", shape, " must divide by the square of the factor ", by});
  shape[-3] /= by * by;
  const Tensor<T> parts = movedim(unflatten(input, -3, {shape[-3], by, by}), {-4, -3}, {-3, -1});
  shape[-2] *= by;
  shape[-1] *= by;
  return typed<T>(as_new_tensor(reshape(row_major_copy(parts), shape)));
}

/// The inverse of `pixel_shuffle`.
/// @throws Error if the factor does not divide the height and the width.
template <class T>
Tensor<T> pixel_unshuffle(const Tensor<T>& input, std::int64_t downscale_factor) {
  using namespace detail;
  const std::int64_t by = downscale_factor;
  if (input.ndim() < 3 || by < 1 || input.size(-2) % by != 0 || input.size(-1) % by != 0)
    fail({"pixel_unshuffle: the height and width of shape ", sizes_of(input), " must divide by the factor ", by});
  const Tensor<T> parts = unflatten(unflatten(input, -2, {input.size(-2) / by, by}), -1, {input.size(-1) / by, by});
  return typed<T>(as_new_tensor(flattened(row_major_copy(movedim(parts, {-3, -1}, {-4, -3})), -5, -3)));
}

namespace detail {

template <class T>
AnyTensor reversed_dims_method(Method /*tag*/, const Tensor<T>& input) {
  Dims order = identity_order(static_cast<int>(input.ndim()));
  std::reverse(order.begin(), order.end());
  return permuted("T", input, order);
}

}  // namespace detail
}  // namespace gradwell
