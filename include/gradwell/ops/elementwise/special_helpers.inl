// Like formula_helpers.inl, for the functions that build on isa/special_math.inl or its GPU counterparts.

// clang-format off
GRADWELL_SOURCE(
/// Moves a remainder of division towards zero to the divisor's side of zero.
template <class V>
GRADWELL_HELPER V floored_remainder(V rest, V b) {
  const V moved = V(wrapping(rest) + wrapping(b));
  return select(rest > 0, select(b > 0, rest, moved), select(b > 0, select(rest == 0, rest, moved), rest));
}

/// As in Python, floats go through the exact remainder: 1 // 0.1 is 9.
template <class V>
GRADWELL_HELPER V floored_quotient(V a, V b) {
  const V rest = truncated_remainder(a, b);
  const V borrowed = select(floored_remainder(rest, b) == rest, V{}, constant<V>(1));
  if constexpr (is_whole<V>) {
    return V(wrapping(truncated_quotient(a, b)) - wrapping(borrowed));
  } else {
    return select(b == 0, a / b, round_to_even((a - rest) / b) - borrowed);
  }
}

/// log(1 + x), which may be infinite.
template <class V>
GRADWELL_HELPER V any_logarithm_1p(V x) {
  return select(x - x == 0, logarithm_1p(x), select(x > 0, x, x - x));  // NOLINT(misc-redundant-expression)
}

/// log(1 + t + root), where `root` is close to t once that is large. Its square would overflow then.
template <class V>
GRADWELL_HELPER V area_function(V t, V root) {
  const V logged = any_logarithm_1p(select(t > constant<V>(1e17), t, t + root));
  return select(t > constant<V>(1e17), logged + constant<V>(0.69314718055994531), logged);
}

/// A polynomial, from its highest coefficient down.
template <class V, class... Coefficients>
GRADWELL_HELPER V horner(V x, Coefficients... coefficients) {
  V sum{};
  ((sum = sum * x + constant<V>(coefficients)), ...);
  return sum;
}

/// Two Chebyshev interpolants of erfinv(x) / x, in w = -log(1 - x^2), give a float's digits. One of Halley's steps gives
/// a double's.
template <class V>
GRADWELL_HELPER V inverse_error_function(V x) {
  const V y = absolute(x);
  const V w = -logarithm((1 - y) * (1 + y));
  const V middle = horner(w - constant<V>(2.5), -8.93192597e-09, 2.33359672e-08, 4.681313481e-07, -3.463985268e-06,
      -4.972419689e-06, 0.0002183493862, -0.001252726392, -0.004177392875, 0.2466402791, 1.50140936);
  const V tail = horner(square_root(absolute(w)) - 4, -3.939337553e-07, 1.587556305e-06, 1.471632095e-06,
      -1.549313345e-05, 2.559759191e-05, -2.133458578e-05, 4.395085901e-05, -0.0001277117773, 0.0003296056174,
      -0.0008650621739, 0.001257529196, 1.00949278, 3.839783898);
  V root = y * select(w < 5, middle, tail);
  if constexpr (bit_count<V> == 64) {
    const V excess = select(y < constant<V>(0.5), error_function(root) - y, (1 - y) - complementary_error_function(root));
    const V step = excess * constant<V>(0.88622692545275801) * exponential(root * root);
    root -= step / (1 + root * step);
  }
  return with_sign_of(select(y == 1, w, root), x);
}

/// Steps up to 10 by digamma(z + 1) = digamma(z) + 1 / z, and sums the asymptotic series there.
template <class V>
GRADWELL_HELPER V digamma_function(V x) {
  V z = select(x < 0, 1 - x, x);
  V stepped{};
  for (int i = 0; i < 10; ++i) {
    stepped = select(z < 10, stepped + 1 / z, stepped);
    z = select(z < 10, z + 1, z);
  }
  const V w = 1 / (z * z);
  const V distant = constant<V>(1.0 / 132) + w * (constant<V>(-691.0 / 32760) + w / 12);
  const V series = constant<V>(1.0 / 12) + w * (constant<V>(-1.0 / 120) + w * (constant<V>(1.0 / 252) + w * (constant<V>(-1.0 / 240) + w * distant)));
  const V result = logarithm(z) - 1 / (2 * z) - w * series - stepped;
  const V pi = constant<V>(3.14159265358979324);
  const V fraction = x - round_to_even(x);
  return select(x < 0, result - pi / tangent(pi * fraction) * (fraction / fraction), result);
}

/// tanh(softplus(x)), from exp(x).
template <class V>
GRADWELL_HELPER V mish_gate(V grown) {
  return grown * (grown + 2) / (grown * (grown + 2) + 2);
}

template <class V>
GRADWELL_HELPER V mish_slope(V x) {
  const V grown = exponential(capped(x, constant<V>(20)));
  const V divisor = grown * (grown + 2) + 2;
  return mish_gate(grown) + select(x > 20, V{}, 4 * x * (grown / divisor) * ((grown + 1) / divisor));
}
)
// clang-format on
