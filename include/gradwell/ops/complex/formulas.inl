// Each elementwise formula on complex numbers, written once for every back end.
//
//   GRADWELL_COMPLEX_FORMULA(op, name, result, (arguments), expression)
//
// V is real, as in ops/elementwise/formulas.inl, and C is Parts<V>. Expressions use the functions of
// formula_helpers.inl.

// clang-format off
GRADWELL_COMPLEX_FORMULA(Make, complex, C, (V re, V im), C{re, im})
GRADWELL_COMPLEX_FORMULA(Real, real, V, (C z), z.re)
GRADWELL_COMPLEX_FORMULA(Imag, imag, V, (C z), z.im)
GRADWELL_COMPLEX_FORMULA(Conj, conj, C, (C z), C{z.re, -z.im})
GRADWELL_COMPLEX_FORMULA(Neg, neg, C, (C z), C{-z.re, -z.im})
GRADWELL_COMPLEX_FORMULA(Add, add, C, (C a, C b), C{a.re + b.re, a.im + b.im})
GRADWELL_COMPLEX_FORMULA(Sub, sub, C, (C a, C b), C{a.re - b.re, a.im - b.im})
GRADWELL_COMPLEX_FORMULA(Mul, mul, C, (C a, C b), C{a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re})
GRADWELL_COMPLEX_FORMULA(Div, div, C, (C a, C b), complex_quotient(a, b))
GRADWELL_COMPLEX_FORMULA(Abs, abs, V, (C z), complex_modulus(z))
GRADWELL_COMPLEX_FORMULA(Exp, exp, C, (C z), complex_exponential(z))
// clang-format on
