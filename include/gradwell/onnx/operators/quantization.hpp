// The operators of quantized models. They give the specification's results through wider types, and have no fast
// kernels.
#pragma once

#include "gradwell/onnx/operators/windows.hpp"

namespace gradwell::detail::onnx {

/// A scale or zero point, lined up with `x`: one for the tensor, one for each place along `axis`, or one for each
/// block.
inline AnyTensor lined_up(const AnyTensor& setting, const AnyTensor& x, std::int64_t axis, std::int64_t block = 0) {
  if (setting.numel() == 1) return reshape(setting, {});
  if (block > 0) return narrow(repeat_interleave(setting, block, axis), axis, 0, x.size(axis));
  return setting.ndim() == 1 ? along(setting, axis, x.ndim()) : setting;
}

/// Input `index` less the zero point in input `zero`, if there is one.
inline AnyTensor centred(const Call& call, std::size_t index, std::size_t zero, std::int64_t axis, DType dtype) {
  const AnyTensor x = in(dtype, call[index]);
  return call.has(zero) ? x - lined_up(in(dtype, call[zero]), x, axis, call.integer("block_size", 0)) : x;
}

/// Rounds `steps`, adds the zero point, and saturates.
inline AnyTensor saturated(const AnyTensor& steps, const AnyTensor& zero, DType dtype) {
  if (is_floating(dtype) || dtype == DType::boolean) fail({"it cannot quantize to ", dtype});
  const auto limit = [&](bool is_highest) {
    const OnHost scope;
    return extreme_of(filled({}, 0, dtype, {}), {}, is_highest).item();
  };
  const AnyTensor whole = round(wide(steps));
  return cast(clamp(zero.defined() ? whole + in(whole.dtype(), zero) : whole, limit(false), limit(true)), dtype);
}

inline void run_quantize(Call& call) {
  const auto setting = [&](std::size_t index) {
    return call.has(index) ? lined_up(call[index], call[0], call.integer("axis", 1), call.integer("block_size", 0))
                           : AnyTensor();
  };
  const DType precision = call.dtype("precision", call[1].is_floating_point() ? call[1].dtype() : DType::float64);
  call.give(saturated(in(precision, call[0]) / in(precision, setting(1)), setting(2),
                      call.has(2) ? call[2].dtype() : call.dtype("output_dtype", DType::uint8)));
}

inline void run_dequantize(Call& call) {
  const std::int64_t axis = call.integer("axis", 1);
  const AnyTensor scale = in(DType::float32, lined_up(call[1], call[0], axis, call.integer("block_size", 0)));
  call.give(in(call.dtype("output_dtype", call[1].dtype()), centred(call, 0, 2, axis, DType::float32) * scale));
}

inline void run_dynamic_quantize(Call& call) {
  const AnyTensor lowest = clamp_max(amin(call[0]), 0);
  const AnyTensor range = clamp_min(amax(call[0]), 0) - lowest;
  const AnyTensor scale = where(range == 0, 1, range / 255);
  const AnyTensor zero = saturated(-lowest / scale, {}, DType::uint8);
  call.give(saturated(call[0] / scale, zero, DType::uint8));
  call.set(1, scale);
  call.set(2, zero);
}

// Products are taken in double, which holds their sums exactly.
inline void run_matmul_integer(Call& call) {
  call.give(
      cast(matmul(centred(call, 0, 2, -2, DType::float64), centred(call, 1, 3, -1, DType::float64)), DType::int32));
}

inline void run_conv_integer(Call& call) {
  call.give(cast(convolved(call, centred(call, 0, 2, 1, DType::float64), centred(call, 1, 3, 0, DType::float64), {}),
                 DType::int32));
}

/// For QLinearMatMul and QLinearConv, whose scales are inputs 1, 4 and 6.
inline void give_requantized(Call& call, const AnyTensor& sums, std::int64_t input_axis, std::int64_t weight_axis) {
  const auto scale = [&](std::size_t index, std::int64_t axis) { return lined_up(wide(call[index]), sums, axis); };
  const AnyTensor factor = scale(1, input_axis) * scale(4, weight_axis) / scale(6, input_axis);
  call.give(saturated(sums * in(DType::float64, factor), lined_up(call[7], sums, input_axis), call[7].dtype()));
}

inline void run_qlinear_matmul(Call& call) {
  give_requantized(call, matmul(centred(call, 0, 2, -2, DType::float64), centred(call, 3, 5, -1, DType::float64)), -2,
                   -1);
}

inline void run_qlinear_conv(Call& call) {
  give_requantized(call,
                   convolved(call, centred(call, 0, 2, 1, DType::float64), centred(call, 3, 5, 0, DType::float64),
                             in(DType::float64, call.optional(8))),
                   1, 1);
}

inline Operators quantization_operators() {
  constexpr std::string_view window = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"ConvInteger", {&run_conv_integer, window}},
      {"DequantizeLinear", {&run_dequantize, "axis block_size output_dtype", 0, inputs<1>}},
      {"DynamicQuantizeLinear", {&run_dynamic_quantize}},
      {"MatMulInteger", {&run_matmul_integer}},
      {"QLinearConv", {&run_qlinear_conv, window, 0, inputs<1, 4, 6>}},
      {"QLinearMatMul", {&run_qlinear_matmul, "", 0, inputs<1, 4, 6>}},
      {"QuantizeLinear", {&run_quantize, "axis block_size output_dtype precision saturate", 0, inputs<1>}},
  };
}

}  // namespace gradwell::detail::onnx
