// Matrix products: matmul and linear.
#pragma once

#include <concepts>
#include <cstdint>

#include "gradwell/ops/half_math.hpp"
#include "gradwell/ops/unary.hpp"
#include "gradwell/ops/views.hpp"

namespace gradwell {
namespace detail {

/// The operands have two dimensions or more, and fit. Transposing by flag spares a view on every call.
/// With `half`, each operand may hold float or that half type.
template <class T>
Tensor<T> product(const AnyTensor& left, const AnyTensor& right, MatmulParameters how, const AnyTensor& bias = {},
                  HalfProduct half = autocast_product<T>()) {
  const Shape& a = sizes_of(left);
  const Shape& b = sizes_of(right);
  Shape shape;
  if (a.ndim() > 2 || b.ndim() > 2)
    shape = broadcast_shapes("matmul", {a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.push_back(a[how.transpose_left ? -1 : -2]);
  shape.push_back(b[how.transpose_right ? -2 : -1]);
  auto result = allocate_beside<T>("matmul", left, shape);
  launch(half.op != nullptr ? half.op : "matmul", half.op != nullptr ? half.kernel : &cpu::matmul_kernel<Widened<T>>,
         {writes(result), reads(left), reads(right), reads_if_defined(bias)}, how);

  if constexpr (Floating<T>) {
    if (!is_recording(left, right, bias)) return result;
    const MaybeTensor output = how.relu ? MaybeTensor(result) : MaybeTensor{};
    record("matmul", result, {left, right, bias}, {for_gradient_of(right, left), for_gradient_of(left, right), output},
           [how, half](Backward& pass) {
             const auto multiply = [half](const AnyTensor& x, const AnyTensor& y, MatmulParameters flags) {
               return product<T>(x, y, flags, {}, half);
             };
             const Tensor<T> grad = how.relu ? relu_backward(pass.grad<T>(), pass.saved<T>(2)) : pass.grad<T>();
             if (pass.needs(0)) {
               pass.set(0, how.transpose_left ? multiply(pass.saved(1), grad, {how.transpose_right, true})
                                              : multiply(grad, pass.saved(1), {false, !how.transpose_right}));
             }
             if (pass.needs(1)) {
               pass.set(1, how.transpose_right ? multiply(grad, pass.saved(0), {true, how.transpose_left})
                                               : multiply(pass.saved(0), grad, {!how.transpose_left, false}));
             }
             pass.set(2, grad);
           });
  }
  return result;
}

inline AnyTensor as_rows(const AnyTensor& input) {
  const Shape& sizes = sizes_of(input);
  return reshaped("matmul", input, {count_elements("matmul", {sizes.begin(), sizes.end() - 1}), sizes.back()});
}

/// Undoes `as_rows` for a new result.
inline AnyTensor with_leading_sizes(const AnyTensor& rows, Shape sizes) {
  sizes[-1] = rows.size(1);
  return as_new_tensor(reshaped("matmul", rows, sizes));
}

/// Multiplies the last dimension of `input` by one matrix, with all the others as the rows of a single product.
template <class T>
Tensor<T> product_of_rows(const AnyTensor& input, const AnyTensor& matrix, MatmulParameters how, const AnyTensor& bias,
                          HalfProduct half = autocast_product<T>()) {
  if (input.ndim() == 2) return product<T>(input, matrix, how, bias, half);
  return typed<T>(with_leading_sizes(product<T>(as_rows(input), matrix, how, bias, half), sizes_of(input)));
}

inline void check_matmul(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty()) fail({"matmul: ", a, " and ", b, " do not fit: each needs at least one dimension"});
  const std::int64_t rows = b[b.ndim() == 1 ? -1 : -2];
  if (a.back() != rows)
    fail({"matmul: ", a, " and ", b, " do not fit: ", a.back(), " columns against ", rows, " rows"});
  for (int dim = -3; dim >= -a.ndim() && dim >= -b.ndim(); --dim) {
    if (a[dim] == b[dim] || a[dim] == 1 || b[dim] == 1) continue;
    fail({"matmul: ", a, " and ", b, " do not fit: batch size ", a[dim], " against ", b[dim]});
  }
}

/// Returns the bias, contiguous.
inline AnyTensor check_linear(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias) {
  const Shape& x = sizes_of(input);
  const Shape& w = sizes_of(weight);
  if (w.ndim() != 2) fail({"linear: the weight must be [out_features, in_features], but has shape ", w});
  if (x.empty() || x.back() != w[1]) {
    fail({"linear: the input ", x, " does not fit the weight ", w, ": its last size must be ", w[1]});
  }
  check_same_device("linear", view_of(input), view_of(weight));
  if (!bias.defined()) return {};
  if (bias.ndim() != 1 || bias.numel() != w[0]) {
    fail({"linear: the bias ", sizes_of(bias), " does not fit the weight ", w, ": expected [", w[0], "]"});
  }
  return contiguous_of(bias);
}

/// With `relu`, the activation is applied while the results are still in registers.
template <class T>
Tensor<T> linear_layer(const Tensor<T>& input, const Tensor<T>& weight, const Tensor<T>& bias, bool relu) {
  require_number<T>();
  return product_of_rows<T>(input, weight, {.transpose_right = true, .relu = relu}, check_linear(input, weight, bias));
}

}  // namespace detail

/// Takes vectors, matrices and broadcast batches of matrices.
template <class T, class U>
Tensor<T> matmul(const Tensor<T>& input, const Tensor<U>& other) {
  using namespace detail;
  require_same_type<T, U>();
  require_number<T>();
  check_matmul(sizes_of(input), sizes_of(other));
  if (other.ndim() == 1)
    return typed<T>(as_new_tensor(squeeze(product_of_rows<T>(input, unsqueeze(other, 1), {}, {}), -1)));
  if (other.ndim() == 2) return product_of_rows<T>(input, other, {}, {});
  if (input.ndim() == 1) return typed<T>(as_new_tensor(squeeze(product<T>(unsqueeze(input, 0), other, {}), -2)));
  return product<T>(input, other, {});
}

/// input · weightᵀ + bias. The weight is [out_features, in_features] or [in_features], and the bias broadcasts.
template <class T, class U, class B = T>
Tensor<T> linear(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {}) {
  detail::require_same_type<T, U>();
  detail::require_same_type<T, B>();
  const bool fuses_bias = weight.ndim() == 2 && bias.defined() && bias.shape() == Shape{weight.size(0)};
  if (fuses_bias) return detail::linear_layer(input, weight, bias, false);
  Tensor<T> result = weight.ndim() == 1 ? matmul(input, weight) : detail::linear_layer(input, weight, {}, false);
  if (!bias.defined()) return result;
  if (!detail::broadcasts_to(bias.shape(), result.shape()))
    detail::fail({"linear: the bias ", bias.shape(), " does not fit the weight ", weight.shape(), " or the result ",
                  result.shape()});
  return result + bias;
}

}  // namespace gradwell
