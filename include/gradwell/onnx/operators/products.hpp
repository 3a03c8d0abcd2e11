// Matrix products.
#pragma once

#include "gradwell/onnx/operators/indexing.hpp"

namespace gradwell::detail::onnx {

/// Input 0 times the matrix in input 1, which `is_transposed` if it is [outputs, inputs], plus any `bias`.
inline AnyTensor layer_product(Call& call, const AnyTensor& x, bool is_transposed, const AnyTensor& bias) {
  const QuantizedWeight<float>* const quantized = call.value(1).quantized;
  const std::int64_t width = quantized != nullptr ? quantized->values.size(0) : call[1].size(is_transposed ? 0 : 1);
  const bool takes_bias = bias.defined() && bias.shape() == Shape{width} && x.is_floating_point();
  const AnyTensor own_bias = takes_bias ? bias : AnyTensor();
  AnyTensor result;
  if (quantized != nullptr) {
    result = quantized->multiply(*quantized, x.as<float>(), own_bias.as<float>(), false);
  } else if (call[1].ndim() != 2) {
    fail({"its second input must be a matrix, but has shape ", call[1].shape()});
  } else if (is_transposed || !x.is_floating_point()) {
    result = linear(x, is_transposed ? call[1] : transpose(call[1], 0, 1), own_bias);
  } else {
    // Not `linear` on a transposed view, or the weight's gradient would be made in the other order, and copied.
    check_same_type("matmul", x, call[1], own_bias);
    check_matmul(x.shape(), call[1].shape());
    result = product_of_rows<AnyType>(x, call[1], {}, takes_bias ? contiguous_of(bias) : own_bias,
                                      product_for<AnyType>(x.dtype()));
  }
  return bias.defined() && !takes_bias ? result + bias : result;
}

inline void run_gemm(Call& call) {
  const AnyTensor x = call.flag("transA") && call[0].ndim() > 1 ? call[0].mT() : call[0];
  const double alpha = call.number("alpha", 1);
  const double beta = call.number("beta", 1);
  const AnyTensor bias = beta == 0 ? AnyTensor() : call.optional(2);
  if (alpha == 1 && (beta == 1 || !bias.defined())) return call.give(layer_product(call, x, call.flag("transB"), bias));
  const auto exact = [](const AnyTensor& term) { return term.is_floating_point() ? term : cast(term, DType::float64); };
  const AnyTensor product = exact(layer_product(call, x, call.flag("transB"), {})) * alpha;
  call.give(in(x.dtype(), bias.defined() ? product + exact(bias) * beta : product));
}

/// Sorts the tokens by their group, so that each group is one product.
inline void run_grouped_matmul(Call& call) {
  const AnyTensor weights = call.flag("transB") ? call[1] : call[1].mT();
  const Shape shape{call[2].size(0), call[2].size(1), weights.size(1)};
  std::map<std::int64_t, Ints> members;
  for (std::int64_t place = 0; const std::int64_t group : call.ints(2)) members[group].push_back(place++);
  std::vector<AnyTensor> parts;
  Ints order;
  for (const auto& [group, places] : members) {
    if (group < 0) fail({"the group ", group, " is out of range"});
    const AnyTensor tokens = index_select(call[0], 0, floor_divide(tensor(places, call.device), shape[1]));
    parts.push_back(linear(tokens, select(weights, 0, group), call.has(3) ? select(call[3], 0, group) : AnyTensor()));
    order.insert(order.end(), places.begin(), places.end());
  }
  if (parts.empty()) return call.give(call[0].new_zeros(shape));
  call.give(reshape(index_select(cat(parts), 0, argsort(tensor(order, call.device))), shape));
}

inline Operators product_operators() {
  return {
      {"Einsum", {[](Call& call) { call.give(einsum(call.required("equation").text, call.all())); }, "equation"}},
      {"Gemm", {&run_gemm, "alpha beta transA transB"}},
      {"GroupedMatMul", {&run_grouped_matmul, "transB"}},
      {"MatMul", {[](Call& call) { call.give(matmul(call[0], call[1])); }}},
  };
}

}  // namespace gradwell::detail::onnx
