// The diagonals of matrices. An offset of 0 is the main one, and positive ones lie above it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/creation/factories.hpp"
#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {

/// A view of a diagonal of the matrices in `dim1` and `dim2`, which replaces those two as the last dimension.
/// @throws Error if the two are the same, or out of range.
template <class T>
Tensor<T> diagonal(const Tensor<T>& input, std::int64_t offset = 0, std::int64_t dim1 = 0, std::int64_t dim2 = 1) {
  using namespace detail;
  const int down = dim_to_slice("diagonal", dim1, sizes_of(input));
  const int across = dim_to_slice("diagonal", dim2, sizes_of(input));
  if (down == across) fail({"diagonal: dim1 and dim2 are both dimension ", down, " of shape ", sizes_of(input)});
  const auto diagonal_of = [=](Layout layout) {
    const std::int64_t row = -std::clamp<std::int64_t>(offset, -layout.sizes[down], 0);
    const std::int64_t column = std::clamp<std::int64_t>(offset, 0, layout.sizes[across]);
    const std::int64_t length = std::min(layout.sizes[down] - row, layout.sizes[across] - column);
    const std::int64_t stride = layout.strides[down] + layout.strides[across];
    if (length > 0) layout.offset += row * layout.strides[down] + column * layout.strides[across];
    layout.erase(std::max(down, across));
    layout.erase(std::min(down, across));
    layout.push_back(length, stride);
    return layout;
  };
  AnyTensor result = view_with("diagonal", input, diagonal_of(view_of(input)));
  if (needs_grad(input)) {
    record("diagonal", result, {input}, {}, [diagonal_of](Backward& pass) {
      const Layout whole = row_major(pass.input_shape(0));
      pass.set(0, spread_gradient("diagonal", pass.grad(), {whole, diagonal_of(whole)}));
    });
  }
  return typed<T>(std::move(result));
}

/// Square matrices in `dim1` and `dim2` of the result, with the input's last dimension on a diagonal and zeros
/// elsewhere.
/// @throws Error if the input is 0-d, or if the two dimensions are the same.
template <class T>
Tensor<T> diag_embed(const Tensor<T>& input, std::int64_t offset = 0, std::int64_t dim1 = -2, std::int64_t dim2 = -1) {
  using namespace detail;
  Shape shape = input.shape();
  if (shape.empty() || offset < -(1LL << 40) || offset > 1LL << 40)
    fail({"diag_embed: shape ", shape, " with the offset ", offset, " gives no matrix"});
  const std::int64_t side = shape.back() + std::abs(offset);
  const auto [first, second] = std::minmax(
      {wrap_dim("diag_embed", dim1, shape.ndim() + 1, shape), wrap_dim("diag_embed", dim2, shape.ndim() + 1, shape)});
  if (first == second) fail({"diag_embed: dim1 and dim2 are both dimension ", first});
  shape.erase(-1);
  shape.insert(first, side);
  shape.insert(second, side);
  Tensor<T> result = input.new_zeros(shape);
  copy_into(diagonal(result, offset, dim1, dim2), input);
  return result;
}

/// For a list, the matrix with it on a diagonal. For a matrix, a copy of that diagonal.
/// @throws Error for any other number of dimensions.
template <class T>
Tensor<T> diag(const Tensor<T>& input, std::int64_t offset = 0) {
  if (input.ndim() != 1 && input.ndim() != 2)
    detail::fail({"diag: expected a list or a matrix, got shape ", input.shape()});
  return input.ndim() == 1 ? diag_embed(input, offset) : clone(diagonal(input, offset));
}

/// The sum of a matrix's main diagonal. Integers and bool give int64.
/// @throws Error unless the input has two dimensions.
template <class T>
Tensor<detail::Summed<T>> trace(const Tensor<T>& input) {
  if (input.ndim() != 2) detail::fail({"trace: expected a matrix, got shape ", input.shape()});
  return sum(diagonal(input));
}

}  // namespace gradwell
