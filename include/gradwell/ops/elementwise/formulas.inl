// Each elementwise formula, written once for every back end.
//
//   GRADWELL_FORMULA(name, types, form, (arguments), expression)
//
// V is a vector of the element type on the CPU, and one element on a GPU.
// `types` names the GRADWELL_FOR_ list that the formula is built for. The half types use the one for float, if any.
// `form` is `values`, `costly` (the same, but threaded at smaller sizes), `predicate` (the result is stored as bool)
// or `masked` (the first argument is stored as bool).
// Expressions use operators, the functions of formula_helpers.inl and special_helpers.inl, and those that both
// backends/cpu/isa/ and gradwell_kernels/scalar_math.inl define. Comparisons are ordered so that NaN propagates.

// clang-format off
GRADWELL_FORMULA(add, NUMBERS, values, (V a, V b), V(wrapping(a) + wrapping(b)))
GRADWELL_FORMULA(sub, NUMBERS, values, (V a, V b), V(wrapping(a) - wrapping(b)))
GRADWELL_FORMULA(mul, NUMBERS, values, (V a, V b), V(wrapping(a) * wrapping(b)))
GRADWELL_FORMULA(div, FLOATS, values, (V a, V b), a / b)
GRADWELL_FORMULA(pow, NUMBERS, costly, (V x, V exponent), power(x, exponent))

GRADWELL_FORMULA(eq, ORDERED, predicate, (V a, V b), a == b)
GRADWELL_FORMULA(ne, ORDERED, predicate, (V a, V b), a != b)
GRADWELL_FORMULA(lt, ORDERED, predicate, (V a, V b), a < b)
GRADWELL_FORMULA(le, ORDERED, predicate, (V a, V b), a <= b)
GRADWELL_FORMULA(gt, ORDERED, predicate, (V a, V b), a > b)
GRADWELL_FORMULA(ge, ORDERED, predicate, (V a, V b), a >= b)
GRADWELL_FORMULA(where, ORDERED, masked, (V condition, V a, V b), select(condition != 0, a, b))

GRADWELL_FORMULA(neg, NUMBERS, values, (V x), V(-wrapping(x)))
GRADWELL_FORMULA(abs, NUMBERS, values, (V x), absolute(x))
GRADWELL_FORMULA(sign, FLOATS, values, (V x), select(x > 0, constant<V>(1), select(x < 0, constant<V>(-1), V{})))
GRADWELL_FORMULA(exp, FLOATS, costly, (V x), exponential(x))
GRADWELL_FORMULA(log, FLOATS, costly, (V x), logarithm(x))
GRADWELL_FORMULA(sqrt, FLOATS, values, (V x), square_root(x))
GRADWELL_FORMULA(relu, NUMBERS, values, (V x), select(x <= 0, V{}, x))
GRADWELL_FORMULA(sigmoid, FLOATS, costly, (V x), logistic(x))
GRADWELL_FORMULA(tanh, FLOATS, costly, (V x), hyperbolic_tangent(x))

GRADWELL_FORMULA(relu_backward, FLOATS, values, (V grad, V y), select(y <= 0, V{}, grad))
GRADWELL_FORMULA(sigmoid_backward, FLOATS, values, (V grad, V y), grad * (1 - y) * y)
GRADWELL_FORMULA(tanh_backward, FLOATS, values, (V grad, V y), grad * (1 - y * y))
GRADWELL_FORMULA(tanh_double_backward, FLOATS, values, (V a, V b, V c), -2 * a * b * c)
GRADWELL_FORMULA(softmax_backward, FLOATS, values, (V grad, V y, V dot), y * (grad - dot))
GRADWELL_FORMULA(log_softmax_backward, FLOATS, costly, (V grad, V y, V total), grad - exponential(y) * total)

GRADWELL_FORMULA(squared_difference, FLOATS, values, (V a, V b), (a - b) * (a - b))
GRADWELL_FORMULA(binary_cross_entropy, FLOATS, costly, (V p, V target),
                 (target - 1) * at_least(logarithm_1p(-p), -100) - target * at_least(logarithm(p), -100))
GRADWELL_FORMULA(huber, FLOATS, values, (V gap, V delta),
                 select(absolute(gap) < delta, gap * gap / 2, delta * (absolute(gap) - delta / 2)))
GRADWELL_FORMULA(scale_and_shift, FLOATS, values, (V x, V scale, V shift), x * scale + shift)

GRADWELL_FORMULA(maximum, ORDERED, values, (V a, V b), raised(a, b))
GRADWELL_FORMULA(minimum, ORDERED, values, (V a, V b), capped(a, b))
GRADWELL_FORMULA(clamp, NUMBERS, values, (V x, V low, V high), capped(raised(x, low), high))
GRADWELL_FORMULA(between, FLOATS, predicate, (V x, V low, V high), select(x >= low, select(x <= high, constant<V>(1), V{}), V{}) != 0)

GRADWELL_FORMULA(sin, FLOATS, costly, (V x), sine(x))
GRADWELL_FORMULA(cos, FLOATS, costly, (V x), cosine(x))
GRADWELL_FORMULA(erf, FLOATS, costly, (V x), error_function(x))
GRADWELL_FORMULA(log1p, FLOATS, costly, (V x), select(x > constant<V>(1e30), logarithm(x), logarithm_1p(x)))
GRADWELL_FORMULA(expm1, FLOATS, costly, (V x), exponential_less_1(x))
GRADWELL_FORMULA(rsqrt, FLOATS, values, (V x), 1 / square_root(x))
GRADWELL_FORMULA(round, FLOATS, values, (V x), round_to_even(x))
GRADWELL_FORMULA(floor, FLOATS, values, (V x), select(round_to_even(x) > x, round_to_even(x) - 1, round_to_even(x)))
GRADWELL_FORMULA(ceil, FLOATS, values, (V x), select(round_to_even(x) < x, -(-round_to_even(x) - 1), round_to_even(x)))

GRADWELL_FORMULA(gelu, FLOATS, costly, (V x), x * normal_distribution(x))
GRADWELL_FORMULA(gelu_backward, FLOATS, costly, (V grad, V x),
                 grad * (normal_distribution(x) + x * bell_curve(x) * constant<V>(Gelu::inverse_sqrt_2pi)))
GRADWELL_FORMULA(gelu_tanh, FLOATS, costly, (V x),
                 x * logistic_gate(x * (constant<V>(Gelu::linear) + constant<V>(Gelu::cubic) * x * x)))
GRADWELL_FORMULA(gelu_tanh_backward, FLOATS, costly, (V grad, V x),
                 grad * gated_slope(x * (constant<V>(Gelu::linear) + constant<V>(Gelu::cubic) * x * x),
                                    x * (constant<V>(Gelu::linear) + constant<V>(3 * Gelu::cubic) * x * x)))
GRADWELL_FORMULA(silu, FLOATS, costly, (V x), x * logistic_gate(x))
GRADWELL_FORMULA(silu_backward, FLOATS, costly, (V grad, V x), grad * gated_slope(x, x))
GRADWELL_FORMULA(elu, FLOATS, costly, (V x, V alpha), select(x > 0, x, alpha * exponential_less_1(x)))
GRADWELL_FORMULA(elu_backward, FLOATS, costly, (V grad, V x, V alpha), select(x <= 0, grad * alpha * exponential(x), grad))
GRADWELL_FORMULA(leaky_relu, FLOATS, values, (V x, V slope), select(x > 0, x, x * slope))
GRADWELL_FORMULA(leaky_relu_backward, FLOATS, values, (V grad, V x, V slope), select(x > 0, grad, grad * slope))
GRADWELL_FORMULA(softplus, FLOATS, costly, (V x, V beta, V threshold),
                 select(x * beta > threshold, x, (at_least(x * beta, 0) + logarithm_1p(exponential(-absolute(x * beta)))) / beta))
GRADWELL_FORMULA(hardsigmoid, FLOATS, values, (V x), capped(at_least(x + 3, 0), constant<V>(6)) * constant<V>(1.0 / 6))
GRADWELL_FORMULA(hardswish, FLOATS, values, (V x), x * (capped(at_least(x + 3, 0), constant<V>(6)) * constant<V>(1.0 / 6)))
GRADWELL_FORMULA(hardswish_backward, FLOATS, values, (V grad, V x), select(x <= -3, V{}, select(x < 3, grad * (2 * x + 3) / 6, grad)))
GRADWELL_FORMULA(mish, FLOATS, costly, (V x), x * mish_gate(exponential(capped(x, constant<V>(20)))))
GRADWELL_FORMULA(mish_backward, FLOATS, costly, (V grad, V x), grad * mish_slope(x))

GRADWELL_FORMULA(trunc, FLOATS, values, (V x), round_to_zero(x))
GRADWELL_FORMULA(fmod, NUMBERS, costly, (V a, V b), truncated_remainder(a, b))
GRADWELL_FORMULA(remainder, NUMBERS, costly, (V a, V b), floored_remainder(truncated_remainder(a, b), b))
GRADWELL_FORMULA(floor_divide, NUMBERS, costly, (V a, V b), floored_quotient(a, b))
GRADWELL_FORMULA(trunc_divide, NUMBERS, costly, (V a, V b), truncated_quotient(a, b))

GRADWELL_FORMULA(bitwise_and, INTEGERS, values, (V a, V b), V(a & b))
GRADWELL_FORMULA(bitwise_or, INTEGERS, values, (V a, V b), V(a | b))
GRADWELL_FORMULA(bitwise_xor, INTEGERS, values, (V a, V b), V(a ^ b))
GRADWELL_FORMULA(bitwise_left_shift, INTEGERS, values, (V a, V b),
                 select(wrapping(b) < bit_count<V>, V(wrapping(a) << (wrapping(b) & (bit_count<V> - 1))), V{}))
GRADWELL_FORMULA(bitwise_right_shift, INTEGERS, values, (V a, V b),
                 select(wrapping(b) < bit_count<V>, V(a >> (b & (bit_count<V> - 1))), V(a >> (bit_count<V> - 1) >> 1)))

GRADWELL_FORMULA(lerp, FLOATS, values, (V a, V b, V weight), select(2 * absolute(weight) < 1, a + weight * (b - a), b - (b - a) * (1 - weight)))
GRADWELL_FORMULA(nan_to_num, FLOATS, values, (V x, V nan, V limit), select(x - x == 0, x, select(x > 0, limit, select(x < 0, -limit, nan))))
GRADWELL_FORMULA(copysign, FLOATS, values, (V a, V b), with_sign_of(a, b))
GRADWELL_FORMULA(xlogy, FLOATS, costly, (V x, V y), select(y != y, y, select(x == 0, V{}, x * logarithm(y))))
GRADWELL_FORMULA(logaddexp, FLOATS, costly, (V a, V b), raised(a, b) + logarithm_1p(exponential(select(a == b, V{}, -absolute(a - b)))))
GRADWELL_FORMULA(hypot, FLOATS, costly, (V a, V b), hypotenuse(a, b))
GRADWELL_FORMULA(atan2, FLOATS, costly, (V y, V x), arctangent_2(y, x))

GRADWELL_FORMULA(tan, FLOATS, costly, (V x), tangent(x))
GRADWELL_FORMULA(asin, FLOATS, costly, (V x), arctangent_2(x, square_root((1 - x) * (1 + x))))
GRADWELL_FORMULA(acos, FLOATS, costly, (V x), arctangent_2(square_root((1 - x) * (1 + x)), x))
GRADWELL_FORMULA(atan, FLOATS, costly, (V x), arctangent_2(x, constant<V>(1)))
GRADWELL_FORMULA(sinh, FLOATS, costly, (V x), hyperbolic_sine(x))
GRADWELL_FORMULA(cosh, FLOATS, costly, (V x), hyperbolic_cosine(x))
GRADWELL_FORMULA(asinh, FLOATS, costly, (V x), with_sign_of(area_function(absolute(x), x * x / (1 + square_root(1 + x * x))), x))
GRADWELL_FORMULA(acosh, FLOATS, costly, (V x), area_function(x - 1, square_root(select(x < 0, x, (x - 1) * (x + 1)))))
GRADWELL_FORMULA(atanh, FLOATS, costly, (V x), with_sign_of(any_logarithm_1p(2 * absolute(x) / (1 - absolute(x))) / 2, x))
GRADWELL_FORMULA(log2, FLOATS, costly, (V x), logarithm_2(x))
GRADWELL_FORMULA(log10, FLOATS, costly, (V x), logarithm_10(x))
GRADWELL_FORMULA(exp2, FLOATS, costly, (V x), power_of_2(x))
GRADWELL_FORMULA(erfc, FLOATS, costly, (V x), complementary_error_function(x))
GRADWELL_FORMULA(erfinv, FLOATS, costly, (V x), inverse_error_function(x))
GRADWELL_FORMULA(lgamma, FLOATS, costly, (V x), log_gamma(x))
GRADWELL_FORMULA(digamma, FLOATS, costly, (V x), digamma_function(x))
GRADWELL_FORMULA(logit, FLOATS, costly, (V x), logarithm(x / (1 - x)))
// clang-format on
