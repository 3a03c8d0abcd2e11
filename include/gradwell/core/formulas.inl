// Each elementwise formula, written once for every back end.
//
//   GRADWELL_FORMULA(name, types, form, (arguments), expression)
//
// V is a vector of the element type on the CPU, and one element on a GPU.
// `types` names the GRADWELL_FOR_ list that the formula is built for.
// `form` is `values`, `costly` (the same, but worth threads sooner), `predicate` (the result is stored as bool)
// or `masked` (the first argument is stored as bool).
// Expressions use operators and these functions: select, constant, wrapping, absolute, square_root, and those
// in cpu/isa/math.inl and gradwell_kernels/formulas.cuh. Comparisons are arranged so that a NaN comes through.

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
GRADWELL_FORMULA(softmax_backward, FLOATS, values, (V grad, V y, V dot), y * (grad - dot))
GRADWELL_FORMULA(log_softmax_backward, FLOATS, costly, (V grad, V y, V total), grad - exponential(y) * total)

GRADWELL_FORMULA(squared_difference, FLOATS, values, (V a, V b), (a - b) * (a - b))
GRADWELL_FORMULA(binary_cross_entropy, FLOATS, costly, (V p, V target),
                 (target - 1) * at_least(logarithm_1p(-p), -100) - target * at_least(logarithm(p), -100))
// log(1 + exp(x)), with no overflow.
GRADWELL_FORMULA(softplus, FLOATS, costly, (V x), at_least(x, 0) + logarithm_1p(exponential(-absolute(x))))
// clang-format on
