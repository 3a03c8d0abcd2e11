// Matrix products: matmul and linear.
#pragma once

#include <array>
#include <cstdint>

#include "gradwell/ops/elementwise/unary.hpp"
#include "gradwell/ops/matmul/half_math.hpp"
#include "gradwell/ops/shape/views.hpp"

namespace gradwell {
namespace detail {

/// The caller has checked the shapes, which have two dimensions or more. Transposing with a flag avoids creating a view
/// on every call. With `half`, each operand may hold float or that half type.
template <class K>
AnyTensor product(const AnyTensor& left, const AnyTensor& right, MatmulParameters how, const AnyTensor& bias,
                  const HalfProduct& half) {
  const Shape& a = sizes_of(left);
  const Shape& b = sizes_of(right);
  Shape shape;
  if (a.ndim() > 2 || b.ndim() > 2)
    shape = broadcast_shapes("matmul", {a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.push_back(a[how.transpose_left ? -1 : -2]);
  shape.push_back(b[how.transpose_right ? -2 : -1]);
  AnyTensor result = allocate_beside<AnyType>("matmul", is_half(left.dtype()) ? right : left, shape);
  std::array<Operand, ops::Matmul::operand_count> operands{writes(result), reads(left), reads(right),
                                                           reads_if_defined(bias)};
  if (half.op != nullptr) {
    std::array<AnyTensor, 2> factors;
    if (half.round_if_weight != nullptr) {
      operands[ops::Matmul::input] = reads(factors[0] = half.round_if_weight(left, false));
      operands[ops::Matmul::weight] = reads(factors[1] = half.round_if_weight(right, how.role == ProductRole::layer));
    }
    how.may_round_result = half.round_if_weight != nullptr && how.role != ProductRole::weight_gradient;
    run({half.op, half.kernel_for(half.dtype), half.dtype, operands, how});
  } else {
    run({&ops::Matmul::def, cpu_kernel<ops::Matmul, K>(result.dtype()), result.dtype(), operands, how});
  }

  if constexpr (may_be_floating<K>) {
    if (!needs_grad(left, right, bias)) return result;
    const MaybeTensor output = how.relu ? MaybeTensor(result) : MaybeTensor{};
    record("matmul", result, {left, right, bias}, {for_gradient_of(right, left), for_gradient_of(left, right), output},
           [how, half](Backward& pass) {
             const auto multiply = [half](const AnyTensor& x, const AnyTensor& y, MatmulParameters flags) {
               return product<K>(x, y, flags, {}, half);
             };
             const AnyTensor grad = how.relu ? relu_backward<K>(pass.grad(), pass.saved(2)) : pass.grad();
             // The weight's gradient comes first, so that a plan can free the saved input before the other is made.
             if (pass.needs(1)) {
               const auto role = how.role == ProductRole::layer ? ProductRole::weight_gradient : ProductRole::other;
               pass.set(1, how.transpose_right ? multiply(grad, pass.saved(0), {true, how.transpose_left, false, role})
                                               : multiply(pass.saved(0), grad, {!how.transpose_left, false}));
             }
             if (pass.needs(0)) {
               pass.set(0, how.transpose_left ? multiply(pass.saved(1), grad, {how.transpose_right, true})
                                              : multiply(grad, pass.saved(1), {false, !how.transpose_right}));
             }
             pass.set(2, grad);
           });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(product<AnyType>);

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
template <class K>
AnyTensor product_of_rows(const AnyTensor& input, const AnyTensor& matrix, MatmulParameters how, const AnyTensor& bias,
                          const HalfProduct& half) {
  if (input.ndim() == 2) return product<K>(input, matrix, how, bias, half);
  return with_leading_sizes(product<K>(as_rows(input), matrix, how, bias, half), sizes_of(input));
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
GRADWELL_FUNCTION AnyTensor check_linear(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias) {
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

template <class K>
AnyTensor matmul_impl(const AnyTensor& input, const AnyTensor& other) {
  check_matmul(sizes_of(input), sizes_of(other));
  if (may_be_complex<K> && input.is_complex()) return complex_ops<K>().matmul(input, other, &matmul_impl<PartOf<K>>);
  const HalfProduct half = product_for<K>(input.dtype());
  if (other.ndim() == 1)
    return as_new_tensor(squeeze(product_of_rows<K>(input, unsqueeze(other, 1), {}, {}, half), -1));
  if (other.ndim() == 2) return product_of_rows<K>(input, other, {}, {}, half);
  if (input.ndim() == 1) return as_new_tensor(squeeze(product<K>(unsqueeze(input, 0), other, {}, {}, half), -2));
  return product<K>(input, other, {}, {}, half);
}
GRADWELL_COMPILE_ONCE(matmul_impl<AnyType>);

template <class K>
AnyTensor linear_layer_impl(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias, bool relu) {
  return product_of_rows<K>(input, weight, {.transpose_right = true, .relu = relu, .role = ProductRole::layer},
                            check_linear(input, weight, bias), product_for<K>(input.dtype()));
}
GRADWELL_COMPILE_ONCE(linear_layer_impl<AnyType>);

/// For a weight [out, in], and a bias [out] or none. With `relu`, that is applied while the results are in registers.
template <class T>
Tensor<T> linear_layer(const Tensor<T>& input, const Tensor<T>& weight, const Tensor<T>& bias, bool relu) {
  check_floating("linear", input);
  check_same_type("linear", input, weight, bias);
  return typed<T>(linear_layer_impl<Kernels<T>>(input, weight, bias, relu));
}

template <class K>
AnyTensor linear_impl(const AnyTensor& input, const AnyTensor& weight, const AnyTensor& bias) {
  const bool fuses_bias = weight.ndim() == 2 && bias.defined() && bias.shape() == Shape{weight.size(0)};
  if (fuses_bias) return linear_layer_impl<K>(input, weight, bias, false);
  AnyTensor result =
      weight.ndim() == 1 ? matmul_impl<K>(input, weight) : linear_layer_impl<K>(input, weight, {}, false);
  if (!bias.defined()) return result;
  if (!broadcasts_to(bias.shape(), result.shape()))
    fail({"linear: the bias ", bias.shape(), " does not fit the weight ", weight.shape(), " or the result ",
          result.shape()});
  return add_impl<K>(result, bias);
}
GRADWELL_COMPILE_ONCE(linear_impl<AnyType>);

}  // namespace detail

/// The matrix product of [..., m, k] and [..., k, n], whose leading dimensions broadcast. A vector on the left counts
/// as a row, and one on the right as a column; the result then lacks that dimension.
/// @return [..., m, n]
/// @throws Error if the shapes do not fit.
template <class T, class U>
Tensor<T> matmul(const Tensor<T>& input, const Tensor<U>& other) {
  using namespace detail;
  check_same_type("matmul", input, other);
  check_number("matmul", input);
  return typed<T>(matmul_impl<Kernels<T>>(input, other));
}

/// input · weightᵀ + bias, for an input [..., in_features].
/// @param weight  [out_features, in_features], or [in_features].
/// @param bias  Broadcasts to the result; `{}` for none.
/// @return [..., out_features]
/// @throws Error if the shapes do not fit.
template <class T, class U, class B = T>
Tensor<T> linear(const Tensor<T>& input, const Tensor<U>& weight, const Tensor<B>& bias = {}) {
  using namespace detail;
  check_same_type("linear", input, weight, bias);
  check_number("linear", input);
  return typed<T>(linear_impl<Kernels<T>>(input, weight, bias));
}

}  // namespace gradwell
