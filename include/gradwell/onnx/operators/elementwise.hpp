// Arithmetic, functions, activations, comparisons and casts.
#pragma once

#include "gradwell/onnx/call.hpp"

namespace gradwell::detail::onnx {

/// Input `index` as a number, if it is a constant that can stand beside the floating input `other` as one.
inline std::optional<double> as_number(Call& call, std::size_t index, std::size_t other) {
  const AnyTensor& own = call.peek(index);
  const AnyTensor& beside = call.peek(other);
  if (!beside.is_floating_point() || own.dtype() != beside.dtype() || own.ndim() > beside.ndim()) return {};
  const double value = call.scalar(index);
  return std::isnan(value) ? std::nullopt : std::optional(value);
}

template <class Apply>
void arithmetic(Call& call, const Apply& apply) {
  if (const std::optional<double> right = as_number(call, 1, 0)) return call.give(apply(call[0], *right));
  if (const std::optional<double> left = as_number(call, 0, 1)) return call.give(apply(*left, call[1]));
  call.give(apply(call[0], call[1]));
}

inline void fold_inputs(Call& call, AnyTensor (*combine)(const AnyTensor&, const AnyTensor&)) {
  AnyTensor result = call[0];
  for (std::size_t i = 1; i < call.count(); ++i) result = combine(result, call[i]);
  call.give(result);
}

inline void run_div(Call& call) {
  if (!call[0].is_floating_point()) return call.give(div(call[0], call[1], {.rounding_mode = "trunc"}));
  arithmetic(call, [](const auto& a, const auto& b) -> AnyTensor { return a / b; });
}

/// A root with the gradient 0 at 0, as PyTorch's `std` and `norm` have, where the root's own would give NaN.
inline AnyTensor guarded_root(const AnyTensor& x, double exponent) {
  const AnyTensor is_zero = x == 0;
  return where(is_zero, 0, pow(where(is_zero, 1, x), exponent));
}

inline void run_sqrt(Call& call) {
  const bool is_deviation = needs_grad(call[0]) && call.comes_from("aten.sqrt.default](args = (%var");
  call.give(is_deviation ? guarded_root(call[0], 0.5) : sqrt(call[0]));
}

/// Unoptimized, `clamp` is exported as Max and Min. Its gradient at a fixed bound is 0, and theirs is a half.
template <bool is_max>
void run_extreme(Call& call) {
  if (call.comes_from("aten.clamp") && call.is_constant(1) && call.count() == 2 && needs_grad(call[0]) &&
      !std::isnan(call.scalar(1)))
    return call.give(where(is_max ? call[0] <= call[1] : call[0] >= call[1], call[1], call[0]));
  fold_inputs(call, [](const AnyTensor& a, const AnyTensor& b) { return is_max ? maximum(a, b) : minimum(a, b); });
}

inline void run_pow(Call& call) {
  const AnyTensor& base = call[0];
  if (const double exponent = call.scalar(1);
      !std::isnan(exponent) && base.is_floating_point() && call.peek(1).ndim() <= base.ndim()) {
    const bool is_norm = exponent > 0 && exponent < 1 && needs_grad(base) && call.comes_from("aten.linalg_vector_norm");
    return call.give(is_norm ? guarded_root(base, exponent) : pow(base, exponent));
  }
  const DType common = base.is_floating_point() || !call[1].is_floating_point() ? base.dtype() : DType::float64;
  call.give(in(base.dtype(), pow(in(common, base), in(common, call[1]))));
}

inline void run_clip(Call& call) {
  AnyTensor x = call[0];
  const auto bound = [&](std::size_t index, const char* name, double none) {
    return call.has(index) ? call.scalar(index) : call.number(name, none);
  };
  const double low = bound(1, "min", -infinity);
  const double high = bound(2, "max", infinity);
  if (x.is_floating_point() && low <= high) {
    // PyTorch's ReLU6, hardtanh and clamp are exported as Clip. Their gradient at a bound is 0.
    const bool is_gate = call.comes_from("aten.hardtanh") || (needs_grad(x) && call.comes_from("aten.clamp"));
    return call.give(is_gate ? hardtanh(x, {low, high}) : clamp(x, low, high));
  }
  if (call.has("min") || call.has("max")) return call.give(clamp_max(clamp_min(x, low), high));
  if (call.has(1)) x = maximum(x, call[1]);
  call.give(call.has(2) ? minimum(x, call[2]) : x);
}

inline AnyTensor hard_sigmoid(const AnyTensor& x, double alpha, double beta) {
  return std::abs(alpha * 6 - 1) < 1e-6 && beta == 0.5 ? hardsigmoid(x) : clamp(x * alpha + beta, 0, 1);
}

inline AnyTensor swish(const AnyTensor& x, double alpha) { return alpha == 1 ? silu(x) : x * sigmoid(x * alpha); }

inline AnyTensor gelu_of(Call& call) {
  return gelu(call[0], {std::string(call.choice("approximate", {"none", "tanh"}))});
}

inline void run_bit_shift(Call& call) {
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const std::int64_t bits = 8 * call[0].element_size();
  const AnyTensor is_past = (call[1] < 0) | (call[1] >= bits);
  const AnyTensor amount = where(is_past, bits - 1, call[1]);
  const AnyTensor shifted = is_left ? call[0] << amount : call[0] >> amount;
  call.give(is_left || call[0].dtype() == DType::uint8 ? where(is_past, 0, shifted) : shifted);
}

inline void run_is_inf(Call& call) {
  AnyTensor found = isinf(call[0]);
  if (!call.flag("detect_negative", true)) found = found & (call[0] > 0);
  call.give(call.flag("detect_positive", true) ? found : found & (call[0] < 0));
}

inline void run_shrink(Call& call) {
  const double limit = call.number("lambd", 0.5);
  const double bias = call.number("bias", 0);
  const AnyTensor x = call[0].is_floating_point() ? call[0] : cast(call[0], DType::float64);
  call.give(in(call[0].dtype(), where(x < -limit, x + bias, where(x > limit, x - bias, 0))));
}

inline void run_dropout(Call& call) {
  const double ratio = call.has(1) ? call.one_real(1) : call.number("ratio", 0.5);
  // A mode that was fixed at export gives way to the module's.
  const bool is_given = call.has(2) && !call.is_constant(2);
  const bool drops = (is_given ? call.one_int(2) != 0 : call.runner.is_training) && ratio != 0;
  if (!call.wants(1)) return call.give(drops ? dropout(call[0], ratio) : call[0]);
  const AnyTensor factors = dropout(ones_like(call[0]), ratio, {.training = drops});
  call.give(drops ? call[0] * factors : call[0]);
  call.set(1, factors != 0);
}

#define GRADWELL_UNARY(name, attributes, ...) \
  {                                           \
#name, {                                  \
      [](Call& call) {                        \
        const AnyTensor& x = call[0];         \
        call.give(__VA_ARGS__);               \
      },                                      \
          attributes                          \
    }                                         \
  }
#define GRADWELL_BINARY(name, ...)                                                                       \
  {                                                                                                      \
#name, {                                                                                             \
      [](Call& call) {                                                                                   \
        call.give([](const AnyTensor& a, const AnyTensor& b) { return __VA_ARGS__; }(call[0], call[1])); \
      }                                                                                                  \
    }                                                                                                    \
  }

inline Operators function_operators() {
  return {
      GRADWELL_UNARY(Abs, "", abs(x)),
      GRADWELL_UNARY(Acos, "", acos(x)),
      GRADWELL_UNARY(Acosh, "", acosh(x)),
      GRADWELL_UNARY(Asin, "", asin(x)),
      GRADWELL_UNARY(Asinh, "", asinh(x)),
      GRADWELL_UNARY(Atan, "", atan(x)),
      GRADWELL_UNARY(Atanh, "", atanh(x)),
      GRADWELL_UNARY(BitwiseNot, "", bitwise_not(x)),
      GRADWELL_UNARY(Ceil, "", ceil(x)),
      GRADWELL_UNARY(Celu, "alpha", elu(x / call.number("alpha", 1)) * call.number("alpha", 1)),
      GRADWELL_UNARY(Cos, "", cos(x)),
      GRADWELL_UNARY(Cosh, "", cosh(x)),
      GRADWELL_UNARY(Elu, "alpha", elu(x, {call.number("alpha", 1)})),
      GRADWELL_UNARY(Erf, "", in(x.dtype(), erf(x))),
      GRADWELL_UNARY(Exp, "", exp(x)),
      GRADWELL_UNARY(Expm1, "", expm1(x)),
      GRADWELL_UNARY(Floor, "", floor(x)),
      GRADWELL_UNARY(HardSigmoid, "alpha beta", hard_sigmoid(x, call.number("alpha", 0.2), call.number("beta", 0.5))),
      GRADWELL_UNARY(HardSwish, "", hardswish(x)),
      GRADWELL_UNARY(IsNaN, "", isnan(x)),
      GRADWELL_UNARY(LeakyRelu, "alpha", leaky_relu(x, call.number("alpha", 0.01))),
      GRADWELL_UNARY(Log, "", log(x)),
      GRADWELL_UNARY(Log1p, "", log1p(x)),
      GRADWELL_UNARY(Mish, "", mish(x)),
      GRADWELL_UNARY(Neg, "", neg(x)),
      GRADWELL_UNARY(Not, "", logical_not(x)),
      GRADWELL_UNARY(PRelu, "", where(x > 0, x, x * call[1])),
      GRADWELL_UNARY(Reciprocal, "", reciprocal(x)),
      GRADWELL_UNARY(Relu, "", relu(x)),
      GRADWELL_UNARY(Round, "", round(x)),
      GRADWELL_UNARY(Selu, "alpha gamma",
                     elu(x, {call.number("alpha", 1.6732632423543772)}) * call.number("gamma", 1.0507009873554805)),
      GRADWELL_UNARY(Sigmoid, "", sigmoid(x)),
      GRADWELL_UNARY(Sign, "", sign(x)),
      GRADWELL_UNARY(Sin, "", sin(x)),
      GRADWELL_UNARY(Sinh, "", sinh(x)),
      GRADWELL_UNARY(Softplus, "", softplus(x, {.threshold = 40})),
      GRADWELL_UNARY(Softsign, "", x / (abs(x) + 1)),
      GRADWELL_UNARY(SwiGLU, "alpha", swish(x, call.number("alpha", 1)) * call[1]),
      GRADWELL_UNARY(Swish, "alpha", swish(x, call.number("alpha", 1))),
      GRADWELL_UNARY(Tan, "", tan(x)),
      GRADWELL_UNARY(Tanh, "", tanh(x)),
      GRADWELL_UNARY(ThresholdedRelu, "alpha", where(x > call.number("alpha", 1), x, 0)),
      {"Clip", {&run_clip, "min max", 0, inputs<1, 2>}},
      {"Dropout", {&run_dropout, "ratio seed", 0, inputs<1, 2>, Operator::is_random}},
      {"GeGLU", {[](Call& call) { call.give(gelu_of(call) * call[1]); }, "approximate"}},
      {"Gelu", {[](Call& call) { call.give(gelu_of(call)); }, "approximate"}},
      {"IsInf", {&run_is_inf, "detect_negative detect_positive"}},
      {"Shrink", {&run_shrink, "bias lambd"}},
      {"Sqrt", {&run_sqrt}},
  };
}

inline Operators arithmetic_operators() {
  using Any = const AnyTensor&;
  constexpr auto add_up = [](Call& call) { fold_inputs(call, [](Any a, Any b) { return a + b; }); };
  return {
      {"Add", {[](Call& call) { arithmetic(call, [](const auto& a, const auto& b) -> AnyTensor { return a + b; }); }}},
      {"Sub", {[](Call& call) { arithmetic(call, [](const auto& a, const auto& b) -> AnyTensor { return a - b; }); }}},
      {"Mul", {[](Call& call) { arithmetic(call, [](const auto& a, const auto& b) -> AnyTensor { return a * b; }); }}},
      {"Div", {&run_div}},
      {"Pow", {&run_pow}},
      {"Mod", {[](Call& call) { call.give(call.flag("fmod") ? fmod(call[0], call[1]) : call[0] % call[1]); }, "fmod"}},
      {"Max", {&run_extreme<true>}},
      {"Min", {&run_extreme<false>}},
      {"Sum", {add_up}},
      {"Mean", {[](Call& call) {
         fold_inputs(call, [](Any a, Any b) { return a + b; });
         call.give(call.outputs.at(0).tensor / call.count());
       }}},
      GRADWELL_BINARY(And, logical_and(a, b)),
      GRADWELL_BINARY(Or, logical_or(a, b)),
      GRADWELL_BINARY(Xor, logical_xor(a, b)),
      GRADWELL_BINARY(BitwiseAnd, a & b),
      GRADWELL_BINARY(BitwiseOr, a | b),
      GRADWELL_BINARY(BitwiseXor, a ^ b),
      GRADWELL_BINARY(Equal, a == b),
      GRADWELL_BINARY(Greater, a > b),
      GRADWELL_BINARY(GreaterOrEqual, a >= b),
      GRADWELL_BINARY(Less, a < b),
      GRADWELL_BINARY(LessOrEqual, a <= b),
      {"BitShift", {&run_bit_shift, "direction"}},
      {"Where", {[](Call& call) { call.give(where(call[0], call[1], call[2])); }}},
      // `saturate` and `round_mode` concern only the 8-bit floats.
      {"Cast",
       {[](Call& call) { call.give(in(dtype_of_code(call.required("to").integer).value(), call[0])); },
        "to saturate round_mode"}},
      {"CastLike",
       {[](Call& call) { call.give(in(call.peek(1).dtype(), call[0])); }, "saturate round_mode", inputs<1>}},
  };
}

#undef GRADWELL_BINARY
#undef GRADWELL_UNARY

}  // namespace gradwell::detail::onnx
