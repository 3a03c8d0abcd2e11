// Views: tensors that share the input's elements in another arrangement. A negative dimension counts from the end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "gradwell/autograd/view_history.hpp"

namespace gradwell {
namespace detail {

/// Makes a view of an op's private temporary forget its base, so that it behaves as an ordinary new tensor.
inline AnyTensor as_new_tensor(AnyTensor view) {
  core_of(view).base = {};
  return view;
}

/// `shape` has the input's number of elements. It copies if no strides can give that shape.
GRADWELL_FUNCTION AnyTensor reshaped(const char* op, const AnyTensor& input, const Shape& shape) {
  Layout layout{shape, {}, 0};
  if (!find_strides(view_of(input), layout)) return as_new_tensor(reshaped(op, contiguous_of(input), shape));
  AnyTensor result = view_with(op, input, layout);
  if (needs_grad(input)) {
    record(op, result, {input}, {},
           [op](Backward& pass) { pass.set(0, reshaped(op, pass.grad(), pass.input_shape(0))); });
  }
  return result;
}

/// Like `reshaped`, for a result that goes to the user: it aliases the input only where PyTorch's would. If PyTorch
/// would give a view but we must copy, the storages are tied, so that a write to either throws.
GRADWELL_FUNCTION AnyTensor reshaped_as_in_pytorch(const char* op, const AnyTensor& input, const Shape& shape) {
  const View& view = view_of(input);
  if (!is_reordered(view)) return reshaped(op, input, shape);
  Layout layout{shape, {}, 0};
  const bool should_share = find_strides(nominal_layout(view), layout);
  if (should_share == find_strides(view, layout)) return reshaped(op, input, shape);
  AnyTensor copy = as_new_tensor(reshaped(op, row_major_copy(input), shape));
  if (should_share) view_of(copy).storage->tie_to(*view.storage);
  return copy;
}

GRADWELL_FUNCTION Shape infer_shape(const Shape& asked, const View& view) {
  Shape shape = asked;
  auto* const unknown = std::find(shape.begin(), shape.end(), -1);
  if (std::count(shape.begin(), shape.end(), -1) > 1) fail({"reshape: only one size may be -1, but got ", asked});
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < -1; })) {
    fail({"reshape: shape ", asked, " has a negative size"});
  }
  if (unknown != shape.end()) {
    *unknown = 1;
    const std::int64_t known = count_elements("reshape", shape);
    if (known == 0) fail({"reshape: the -1 in ", asked, " could be any size, since another size is 0"});
    *unknown = view.numel / known;
  }
  if (count_elements("reshape", shape) != view.numel) {
    fail({"reshape: shape ", asked, " does not fit the ", view.numel, " elements of shape ", view.sizes});
  }
  return shape;
}

GRADWELL_FUNCTION AnyTensor view_method(Method /*tag*/, const AnyTensor& input, const Shape& shape) {
  const View& view = view_of(input);
  Layout layout{infer_shape(shape, view), {}, 0};
  if (find_strides(view, layout)) return reshaped("view", input, layout.sizes);
  // Models flatten a convolution's result with `view`, and ours is channels-last.
  const bool has_channels_last = view.ndim() >= 3 && (view.strides[1] == 1 || view.strides[-3] == 1);
  if (!has_channels_last && !find_strides(nominal_layout(view), layout)) {
    fail({"view: shape ", view.sizes, " with strides ", view.strides, " cannot be seen as ", shape, ": use reshape"});
  }
  AnyTensor copy = reshaped("view", input, layout.sizes);
  view_of(copy).storage->tie_to(*view.storage);
  return copy;
}

GRADWELL_FUNCTION Shape without_dims(const Shape& shape, DimSet dims) {
  Shape rest;
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    if (!contains(dims, dim)) rest.push_back(shape[dim]);
  }
  return rest;
}

GRADWELL_FUNCTION AnyTensor squeezed(const AnyTensor& input, DimSet dims) {
  const Shape& sizes = sizes_of(input);
  for (int dim = 0; dim < sizes.ndim(); ++dim) {
    if (sizes[dim] != 1) dims &= ~(1U << dim);
  }
  return reshaped("squeeze", input, without_dims(sizes, dims));
}

GRADWELL_FUNCTION AnyTensor flattened(const AnyTensor& input, std::int64_t start_dim, std::int64_t end_dim) {
  const Shape& sizes = sizes_of(input);
  const int first = wrap_dim("flatten", start_dim, sizes);
  const int last = wrap_dim("flatten", end_dim, sizes);
  if (first > last) fail({"flatten: start_dim ", start_dim, " comes after end_dim ", end_dim, " for shape ", sizes});
  Shape shape = sizes.empty() ? Shape{1} : sizes;
  for (int dim = last; dim > first; --dim) {
    shape[first] *= shape[dim];
    shape.erase(dim);
  }
  return reshaped_as_in_pytorch("flatten", input, shape);
}

GRADWELL_FUNCTION AnyTensor permuted(const char* op, const AnyTensor& input, const Dims& dims) {
  const View& view = view_of(input);
  if (dims.ndim() != view.ndim()) fail({op, ": ", dims, " must name each dimension of shape ", view.sizes, " once"});
  (void)dim_set(op, dims, view.sizes);
  Layout layout{{}, {}, view.offset};
  Dims inverse = dims;
  for (int dim = 0; dim < view.ndim(); ++dim) {
    layout.push_back(view.sizes[dims[dim]], view.strides[dims[dim]]);
    inverse[dims[dim]] = dim;
  }
  AnyTensor result = view_with(op, input, layout);
  if (needs_grad(input)) {
    record(op, result, {input}, {}, [op, inverse](Backward& pass) { pass.set(0, permuted(op, pass.grad(), inverse)); });
  }
  return result;
}

inline Dims identity_order(int ndim) {
  Dims dims;
  for (int dim = 0; dim < ndim; ++dim) dims.push_back(dim);
  return dims;
}

GRADWELL_FUNCTION AnyTensor transposed(const AnyTensor& input, std::int64_t dim0, std::int64_t dim1) {
  const Shape& sizes = sizes_of(input);
  const int first = wrap_dim("transpose", dim0, sizes);
  const int second = wrap_dim("transpose", dim1, sizes);
  Dims dims = identity_order(sizes.ndim());
  if (first != second) std::swap(dims[first], dims[second]);
  return permuted("transpose", input, dims);
}

GRADWELL_FUNCTION AnyTensor expanded(const AnyTensor& input, const Shape& shape) {
  const View& view = view_of(input);
  Layout layout{shape, shape, view.offset};
  for (int dim = -1; dim >= -std::min(view.ndim(), shape.ndim()); --dim) {
    if (shape[dim] == -1) layout.sizes[dim] = view.sizes[dim];
  }
  if (!broadcasts_to(view.sizes, layout.sizes)) {
    fail({"expand: shape ", view.sizes, " cannot become ", shape, ": only sizes of 1 can grow"});
  }
  for (int dim = 0; dim < shape.ndim(); ++dim) layout.strides[dim] = broadcast_stride(view, dim, shape.ndim());
  AnyTensor result = view_with("expand", input, layout);
  if (needs_grad(input)) record("expand", result, {input}, {}, [](Backward& pass) { pass.set(0, pass.grad()); });
  return result;
}

/// `length` indices of one dimension, from `start` on. With `drops_dim`, the one index `start`.
struct Slicing {
  int dim;
  std::int64_t start;
  std::int64_t length;
  std::int64_t step;
  bool drops_dim;

  [[nodiscard]] Layout of(Layout layout) const {
    layout.offset += start * layout.strides[dim];
    layout.sizes[dim] = length;
    if (length > 1) layout.strides[dim] *= step;
    if (drops_dim) layout.erase(dim);
    return layout;
  }
};

GRADWELL_FUNCTION AnyTensor sliced(const char* op, const AnyTensor& input, const Slicing& slicing) {
  AnyTensor result = view_with(op, input, slicing.of(view_of(input)));
  if (needs_grad(input)) {
    record(op, result, {input}, {}, [op, slicing](Backward& pass) {
      const Layout whole = row_major(pass.input_shape(0));
      pass.set(0, spread_gradient(op, pass.grad(), {whole, slicing.of(whole)}));
    });
  }
  return result;
}

inline int dim_to_slice(const char* op, std::int64_t dim, const Shape& sizes) {
  if (sizes.empty()) fail({op, ": a 0-d tensor has no dimension to index: read it with item()"});
  return wrap_dim(op, dim, sizes);
}

GRADWELL_FUNCTION AnyTensor unsqueeze_impl(const AnyTensor& input, std::int64_t dim) {
  Shape shape = input.shape();
  shape.insert(wrap_dim("unsqueeze", dim, shape.ndim() + 1, shape), 1);
  return reshaped("unsqueeze", input, shape);
}

GRADWELL_FUNCTION AnyTensor slice_impl(const AnyTensor& input, std::int64_t dim, std::int64_t start, std::int64_t end,
                                       std::int64_t step) {
  const int axis = dim_to_slice("slice", dim, sizes_of(input));
  if (step < 1) fail({"slice: the step must be 1 or more, but is ", step});
  const std::int64_t size = input.size(axis);
  const auto clip = [size](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size); };
  const std::int64_t length = clip(end) > clip(start) ? (clip(end) - clip(start) - 1) / step + 1 : 0;
  return sliced("slice", input, {axis, clip(start), length, step, false});
}

GRADWELL_FUNCTION AnyTensor narrow_impl(const AnyTensor& input, std::int64_t dim, std::int64_t start,
                                        std::int64_t length) {
  const int axis = dim_to_slice("narrow", dim, sizes_of(input));
  const std::int64_t size = input.size(axis);
  const std::int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first)
    fail({"narrow: ", length, " from ", start, " on do not fit in dimension ", axis, " of shape ", sizes_of(input)});
  return sliced("narrow", input, {axis, first, length, 1, false});
}

GRADWELL_FUNCTION AnyTensor select_impl(const AnyTensor& input, std::int64_t dim, std::int64_t index) {
  const int axis = dim_to_slice("select", dim, sizes_of(input));
  const std::int64_t size = input.size(axis);
  if (index < -size || index >= size)
    fail({"select: index ", index, " is out of range for dimension ", axis, " of shape ", sizes_of(input)});
  return sliced("select", input, {axis, index < 0 ? index + size : index, 1, 1, true});
}

}  // namespace detail

/// The same elements, in row-major order, with another shape. It is a view where the strides allow it, and else a copy.
/// Where only a convolution's channels-last order forces the copy, a write to either tensor throws while the other
/// lives.
/// @param shape  One size may be -1, and is then worked out.
/// @throws Error if the number of elements differs.
template <class T>
Tensor<T> reshape(const Tensor<T>& input, const Shape& shape) {
  using namespace detail;
  return typed<T>(reshaped_as_in_pytorch("reshape", input, infer_shape(shape, view_of(input))));
}

/// Merges the dimensions from `start_dim` to `end_dim`, both included, as `reshape` would.
/// @throws Error if they are out of range or out of order.
template <class T>
Tensor<T> flatten(const Tensor<T>& input, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
  return detail::typed<T>(detail::flattened(input, start_dim, end_dim));
}

/// A view without the dimensions of size 1.
template <class T>
Tensor<T> squeeze(const Tensor<T>& input) {
  return detail::typed<T>(detail::squeezed(input, detail::first_dims(detail::max_dims)));
}

/// A view without those of `dims` that have size 1.
/// @throws Error if one is out of range.
template <class T>
Tensor<T> squeeze(const Tensor<T>& input, const Dims& dims) {
  return detail::typed<T>(detail::squeezed(input, detail::dim_set("squeeze", dims, detail::sizes_of(input))));
}

/// A view with a new dimension of size 1, which is number `dim` of the result.
/// @throws Error if `dim` is out of range.
template <class T>
Tensor<T> unsqueeze(const Tensor<T>& input, std::int64_t dim) {
  return detail::typed<T>(detail::unsqueeze_impl(input, dim));
}

/// A view whose dimension i is the input's `dims[i]`.
/// @throws Error unless `dims` names each dimension once.
template <class T>
Tensor<T> permute(const Tensor<T>& input, const Dims& dims) {
  return detail::typed<T>(detail::permuted("permute", input, dims));
}

/// A view with two dimensions swapped.
/// @throws Error if one is out of range.
template <class T>
Tensor<T> transpose(const Tensor<T>& input, std::int64_t dim0, std::int64_t dim1) {
  return detail::typed<T>(detail::transposed(input, dim0, dim1));
}

/// The transpose of a matrix, as a view. A vector or a 0-d tensor keeps its shape.
/// @throws Error if the input has more than two dimensions.
template <class T>
Tensor<T> t(const Tensor<T>& input) {
  if (input.ndim() > 2)
    detail::fail({"t: expected at most 2 dimensions, got shape ", input.shape(), ": use transpose"});
  return transpose(input, 0, -1);
}

/// A view that repeats the dimensions of size 1, and may add leading ones. It cannot be written where it repeats.
/// @param shape  A size of -1 keeps the present one.
/// @throws Error if a size other than 1 would change.
template <class T>
Tensor<T> expand(const Tensor<T>& input, const Shape& shape) {
  return detail::typed<T>(detail::expanded(input, shape));
}

/// Python's `start:end:step` along `dim`, as a view: negative bounds count from the end, and bounds are clipped.
/// @throws Error if `dim` is out of range, or if the step is less than 1.
template <class T>
Tensor<T> slice(const Tensor<T>& input, std::int64_t dim, std::int64_t start,
                std::int64_t end = std::numeric_limits<std::int64_t>::max(), std::int64_t step = 1) {
  return detail::typed<T>(detail::slice_impl(input, dim, start, end, step));
}

/// A view of `length` indices of `dim`, from `start` on.
/// @throws Error if they do not all exist.
template <class T>
Tensor<T> narrow(const Tensor<T>& input, std::int64_t dim, std::int64_t start, std::int64_t length) {
  return detail::typed<T>(detail::narrow_impl(input, dim, start, length));
}

/// A view of one index of `dim`, without that dimension. A negative index counts from the end.
/// @throws Error if `dim` or `index` is out of range.
template <class T>
Tensor<T> select(const Tensor<T>& input, std::int64_t dim, std::int64_t index) {
  return detail::typed<T>(detail::select_impl(input, dim, index));
}

}  // namespace gradwell
