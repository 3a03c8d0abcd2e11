// Elementary functions on vectors of float or double, within 4 units in the last place.
// Each reduces its argument to a short interval and sums a Taylor series there.

template <class V, std::size_t terms>
GRADWELL_INLINE V polynomial(V x, const std::array<double, terms>& coefficients) {
  V sum = constant<V>(coefficients[terms - 1]);
  GRADWELL_UNROLL
  for (std::size_t i = terms - 1; i > 0; --i) {
    sum = multiply_add(sum, x, constant<V>(coefficients[i - 1]));
  }
  return sum;
}

/// Splits x into n ln 2 + r. Gives exp(r) - 1, and n in `power`.
template <class V>
GRADWELL_INLINE V reduced_exponential(V x, Bits<V>& power) {
  using Format = FloatFormat<Lane<V>>;
  const V shifted = multiply_add(x, constant<V>(std::numbers::log2e), constant<V>(Format::rounder));
  const V n = shifted - Format::rounder;
  power = (Bits<V>)shifted - (Bits<V>)constant<V>(Format::rounder);
  const V r = multiply_add(n, constant<V>(-Format::ln2_low), multiply_add(n, constant<V>(-Format::ln2_high), x));
  return multiply_add(r * r, polynomial(r, Format::exp_series), r);
}

template <class V>
GRADWELL_INLINE V exponential(V x) {
  using Format = FloatFormat<Lane<V>>;
  const auto vanishes = x < Format::exp_lowest;  // set aside, since arithmetic that underflows can be slow
  x = select(vanishes, V{}, select(x > Format::exp_highest, constant<V>(Format::exp_highest), x));
  Bits<V> power;
  const V near_one = reduced_exponential(x, power) + 1;
  // 2^n is applied in two halves, so that results may be subnormal or overflow.
  power += 2 * Format::bias;
  const Bits<V> half = power >> 1;
  return select(vanishes, V{}, near_one * (V)(half << Format::mantissa) * (V)((power - half) << Format::mantissa));
}

template <class V>
GRADWELL_INLINE V logarithm(V x) {
  using T = Lane<V>;
  using Format = FloatFormat<T>;
  using Limits = std::numeric_limits<T>;
  const auto subnormal = x < Limits::min();
  const V normal = select(subnormal, x * T(0x1p64), x);

  // x = 2^n (1 + f), with 1 + f between 1/sqrt(2) and sqrt(2).
  const auto lowest = (Bits<V>)constant<V>(std::numbers::sqrt2 / 2);
  const Bits<V> bits = (Bits<V>)normal + ((Bits<V>)constant<V>(1) - lowest);
  const V f = (V)((bits & Format::mantissa_mask) + lowest) - 1;
  const V n =
      (V)((bits >> Format::mantissa) + (Bits<V>)constant<V>(Format::rounder)) -
      select(subnormal, constant<V>(Format::rounder + Format::bias + 64), constant<V>(Format::rounder + Format::bias));

  // log(1 + f) = 2 atanh(s), written so that its leading term is the exact f.
  const V s = f / (f + 2);
  const V tail = s * s * polynomial(s * s, Format::atanh_series);
  const V low = multiply_add(n, constant<V>(Format::ln2_low), s * (tail - f));
  const V result = multiply_add(n, constant<V>(Format::ln2_high), low + f);

  const V not_positive = select(x == 0, constant<V>(-Limits::infinity()), constant<V>(Limits::quiet_NaN()));
  return select(x > 0, select(x < Limits::infinity(), result, x), not_positive);
}

/// log(1 + x) for finite x. The second term restores what rounding 1 + x lost.
template <class V>
GRADWELL_INLINE V logarithm_1p(V x) {
  const V sum = x + 1;
  return logarithm(sum) + select(sum == 0, V{}, (x - (sum - 1)) / sum);
}

template <class V>
GRADWELL_INLINE V logistic(V x) {
  const V small = exponential(-absolute(x));
  return select(x < 0, small, constant<V>(1)) / (small + 1);
}

template <class V>
GRADWELL_INLINE V hyperbolic_tangent(V x) {
  using Format = FloatFormat<Lane<V>>;
  const V size = absolute(x);
  Bits<V> power;
  const V reduced = reduced_exponential(select(size > 20, constant<V>(40), size + size), power);
  const V scale = (V)((power + Format::bias) << Format::mantissa);
  const V grown = multiply_add(scale, reduced, scale - 1);  // exp(2|x|) - 1
  return (V)((Bits<V>)(grown / (grown + 2)) | ((Bits<V>)x ^ (Bits<V>)size));
}

/// sin(2 pi turns), for turns from -1 to 1, with a small absolute error.
template <class V>
GRADWELL_INLINE V sine_of_turns(V turns) {
  using T = Lane<V>;
  const V folded = turns - ((turns + FloatFormat<T>::rounder) - FloatFormat<T>::rounder);
  const V quarter = select(folded > T(0.25), T(0.5) - folded, select(folded < T(-0.25), T(-0.5) - folded, folded));
  const V angle = quarter * (2 * std::numbers::pi_v<T>);
  return angle * polynomial(-angle * angle, FloatFormat<T>::sine_series);
}

/// Lane by lane. The pow op sends the usual exponents to faster formulas.
template <class V>
GRADWELL_INLINE V power(V x, V exponent) {
  for (std::int64_t i = 0; i < lanes<Lane<V>>; ++i) x[i] = scalar_power<Lane<V>>(x[i], exponent[i]);
  return x;
}
