// The products that have names of their own, written with matmul and elementwise ops.
#pragma once

#include <cstdint>
#include <optional>

#include "gradwell/ops/elementwise/in_place.hpp"
#include "gradwell/ops/matmul/matmul.hpp"
#include "gradwell/ops/shape/arranging.hpp"

namespace gradwell {
namespace detail {

/// These ops do not broadcast.
GRADWELL_LAZY void check_factors(const char* op, const AnyTensor& left, const AnyTensor& right, int left_dims,
                                 int right_dims) {
  if (left.ndim() != left_dims || right.ndim() != right_dims)
    fail({op, ": expected ", left_dims, " and ", right_dims, " dimensions, got shapes ", sizes_of(left), " and ",
          sizes_of(right)});
  if (left.size(-1) != right.size(right_dims == 1 ? 0 : -2) || (left_dims == 3 && left.size(0) != right.size(0)))
    fail({op, ": ", sizes_of(left), " and ", sizes_of(right), " do not fit"});
}

template <class T>
Tensor<T> add_product(const char* op, const Tensor<T>& input, const Tensor<T>& product, const AddmmOptions& options) {
  if (!broadcasts_to(sizes_of(input), sizes_of(product)))
    fail({op, ": the input ", sizes_of(input), " does not broadcast to the product ", sizes_of(product)});
  const Tensor<T> zero = input.new_zeros({});
  Tensor<T> scaled = options.alpha == 1 ? product : add_multiple(op, zero, product, options.alpha);
  if (options.beta == 0 && !needs_grad(input)) return scaled;
  const Tensor<T> added = options.beta == 0 ? where(full<bool>({}, true, input.device()), zero, input) : input;
  return is_grad_enabled() ? add_multiple(op, scaled, added, options.beta) : scaled.add_(added, {options.beta});
}

}  // namespace detail

/// The product of two matrices.
/// @throws Error for other shapes.
template <class T, class U>
Tensor<T> mm(const Tensor<T>& input, const Tensor<U>& other) {
  detail::check_factors("mm", input, other, 2, 2);
  return matmul(input, other);
}

/// The product of each pair of matrices in [batch, m, k] and [batch, k, n].
/// @throws Error for other shapes.
template <class T, class U>
Tensor<T> bmm(const Tensor<T>& input, const Tensor<U>& other) {
  detail::check_factors("bmm", input, other, 3, 3);
  return matmul(input, other);
}

/// The product of a matrix and a vector.
/// @throws Error for other shapes.
template <class T, class U>
Tensor<T> mv(const Tensor<T>& input, const Tensor<U>& other) {
  detail::check_factors("mv", input, other, 2, 1);
  return matmul(input, other);
}

/// The dot product of two vectors, as a 0-d tensor.
/// @throws Error for other shapes.
template <class T, class U>
Tensor<T> dot(const Tensor<T>& input, const Tensor<U>& other) {
  detail::check_factors("dot", input, other, 1, 1);
  return matmul(input, other);
}

/// `beta * input + alpha * mm(left, right)`
/// @throws Error if the input does not broadcast to the product.
template <class T, class U, class V>
Tensor<T> addmm(const Tensor<T>& input, const Tensor<U>& left, const Tensor<V>& right,
                const AddmmOptions& options = {}) {
  detail::check_same_type("addmm", input, left, right);
  detail::check_factors("addmm", left, right, 2, 2);
  return detail::add_product("addmm", input, detail::typed<T>(matmul(left, right)), options);
}

/// `beta * input + alpha * bmm(left, right)`
/// @throws Error if the input does not broadcast to the product.
template <class T, class U, class V>
Tensor<T> baddbmm(const Tensor<T>& input, const Tensor<U>& left, const Tensor<V>& right,
                  const AddmmOptions& options = {}) {
  detail::check_same_type("baddbmm", input, left, right);
  detail::check_factors("baddbmm", left, right, 3, 3);
  return detail::add_product("baddbmm", input, detail::typed<T>(matmul(left, right)), options);
}

/// The matrix of the products of two vectors' elements.
/// @throws Error unless both have one dimension.
template <class T, class U>
Tensor<T> outer(const Tensor<T>& input, const Tensor<U>& other) {
  if (input.ndim() != 1 || other.ndim() != 1)
    detail::fail({"outer: expected two vectors, got shapes ", input.shape(), " and ", other.shape()});
  return detail::typed<T>(unsqueeze(input, 1) * other);
}

/// The cross product of the vectors along a dimension of size 3. The other dimensions broadcast.
/// @param dim  May be left out if only one dimension has size 3.
/// @throws Error if that dimension has another size, or if it is left out and several fit.
template <class T, class U>
Tensor<T> cross(const Tensor<T>& input, const Tensor<U>& other, std::optional<std::int64_t> dim = {}) {
  using namespace detail;
  check_same_type("cross", input, other);
  const Shape& sizes = sizes_of(input);
  if (!dim && std::count(sizes.begin(), sizes.end(), 3) != 1)
    fail({"cross: shape ", sizes, " does not have exactly one dimension of size 3: name it, as in cross(a, b, -1)"});
  const int axis = dim ? dim_to_slice("cross", *dim, sizes)
                       : static_cast<int>(std::find(sizes.begin(), sizes.end(), 3) - sizes.begin());
  if (other.ndim() != input.ndim() || sizes[axis] != 3 || other.size(axis) != 3)
    fail({"cross: ", sizes, " and ", sizes_of(other), " must have as many dimensions, and size 3 in dimension ", axis});
  const auto a = unbind(packed(movedim(widened(input), axis, 0)));
  const auto b = unbind(packed(movedim(widened(typed<T>(other)), axis, 0)));
  const auto part = [&](std::size_t i, std::size_t j) { return (a[i] * b[j]).sub_(a[j] * b[i]); };
  return narrowed(as_new_tensor(packed(movedim(stack({part(1, 2), part(2, 0), part(0, 1)}), 0, axis))), input);
}

/// Sums the products over the dimensions `left_dims` of one tensor and `right_dims` of the other.
/// @return The other dimensions of `left`, and then those of `right`.
/// @throws Error if the sizes of a pair differ, and neither is 1.
template <class T, class U>
Tensor<T> tensordot(const Tensor<T>& left, const Tensor<U>& right, const Dims& left_dims, const Dims& right_dims) {
  using namespace detail;
  const char* op = "tensordot";
  check_same_type(op, left, right);
  const DimSet left_set = dim_set(op, left_dims, sizes_of(left));
  const DimSet right_set = dim_set(op, right_dims, sizes_of(right));
  if (left_dims.ndim() != right_dims.ndim()) fail({op, ": ", left_dims, " and ", right_dims, " must be of one length"});
  Shape a = left.shape();
  Shape b = right.shape();
  Dims last;
  for (int i = 0; i < left_dims.ndim(); ++i) {
    std::int64_t& one = a[left_dims[i]];
    std::int64_t& other = b[right_dims[i]];
    if (one != other && one != 1 && other != 1)
      fail({op, ": dimensions ", left_dims, " of ", sizes_of(left), " and ", right_dims, " of ", sizes_of(right),
            " differ in size"});
    one = other = one == 1 ? other : one;
    last.push_back(i - left_dims.ndim());
  }
  Shape shape = without_dims(a, left_set);
  const Shape rest = without_dims(b, right_set);
  const std::int64_t depth = reduced_count(a, left_set);
  const Tensor<T> product = matmul(
      reshape(movedim(expand(left, a), left_dims, last), {count_elements(op, shape), depth}),
      reshape(movedim(expand(right, b), right_dims, identity_order(last.ndim())), {depth, count_elements(op, rest)}));
  for (const std::int64_t size : rest) shape.push_back(size);
  return typed<T>(as_new_tensor(reshape(product, shape)));
}

/// The same, over the last `dims` dimensions of `left` and the first of `right`.
template <class T, class U>
Tensor<T> tensordot(const Tensor<T>& left, const Tensor<U>& right, std::int64_t dims = 2) {
  if (dims < 0 || dims > left.ndim() || dims > right.ndim())
    detail::fail(
        {"tensordot: shapes ", left.shape(), " and ", right.shape(), " do not have ", dims, " dimensions to sum over"});
  const Dims first = detail::identity_order(static_cast<int>(dims));
  Dims last = first;
  for (std::int64_t& dim : last) dim -= dims;
  return tensordot(left, right, last, first);
}

}  // namespace gradwell
