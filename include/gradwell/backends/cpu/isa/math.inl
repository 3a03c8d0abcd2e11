// Elementary functions on vectors of float or double, within 4 units in the last place.
// Most reduce their argument to a short interval and sum a polynomial there.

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
  const auto vanishes = x < Format::exp_lowest;  // computed as exp(0) and zeroed, since underflow can be slow
  x = select(vanishes, V{}, select(x > Format::exp_highest, constant<V>(Format::exp_highest), x));
  Bits<V> power;
  const V near_one = reduced_exponential(x, power) + 1;
  // 2^n is applied in two halves, so that results may be subnormal or overflow.
  power += 2 * Format::bias;
  const Bits<V> half = power >> 1;
  return select(vanishes, V{}, near_one * (V)(half << Format::mantissa) * (V)((power - half) << Format::mantissa));
}

/// log(x) / log(base), given log(2) in that base in two parts, and 1 / log(base).
template <bool is_natural, class V>
GRADWELL_INLINE V scaled_logarithm(V x, Lane<V> two_high, Lane<V> two_low, Lane<V> scale) {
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
  const V low = multiply_add(n, constant<V>(two_low), is_natural ? s * (tail - f) : (s * (tail - f) + f) * scale);
  const V result = multiply_add(n, constant<V>(two_high), is_natural ? low + f : low);

  const V not_positive = select(x == 0, constant<V>(-Limits::infinity()), constant<V>(Limits::quiet_NaN()));
  return select(x > 0, select(x < Limits::infinity(), result, x), not_positive);
}

template <class V>
GRADWELL_INLINE V logarithm(V x) {
  return scaled_logarithm<true>(x, FloatFormat<Lane<V>>::ln2_high, FloatFormat<Lane<V>>::ln2_low, 1);
}

/// log(1 + x) for finite x. The second term restores what rounding 1 + x lost.
template <class V>
GRADWELL_INLINE V logarithm_1p(V x) {
  const V sum = x + 1;
  return logarithm(sum) + select(sum == 0, V{}, (x - (sum - 1)) / sum);
}

/// exp(x) for x up to 89. In float it stops at exp(-87), short of the subnormals, and overflows from 88.4. That saves a
/// third of the work.
template <class V>
GRADWELL_INLINE V quick_exponential(V x) {
  using Format = FloatFormat<Lane<V>>;
  if constexpr (Format::single) {
    x = larger(constant<V>(-87), x);
    const V shifted = multiply_add(x, constant<V>(std::numbers::log2e), constant<V>(Format::rounder + Format::bias));
    const V n = shifted - (Format::rounder + Format::bias);
    const V r = multiply_add(n, constant<V>(-Format::ln2_low), multiply_add(n, constant<V>(-Format::ln2_high), x));
    return polynomial(r, Format::exp_fit) * (V)((Bits<V>)shifted << Format::mantissa);
  } else {
    return exponential(x);
  }
}

/// The logistic function, as a factor in an activation or a cell. In float it is 0 for most x where it is subnormal.
template <class V>
GRADWELL_INLINE V logistic_gate(V x) {
  if constexpr (FloatFormat<Lane<V>>::single) {
    return 1 / (1 + quick_exponential(-larger(constant<V>(-89), x)));
  } else {
    const V small = exponential(-absolute(x));
    return select(x < 0, small, constant<V>(1)) / (small + 1);
  }
}

#define GRADWELL_HELPER GRADWELL_INLINE
#define GRADWELL_SOURCE(...) __VA_ARGS__
#include "gradwell/ops/elementwise/formula_helpers.inl"
#undef GRADWELL_SOURCE
#undef GRADWELL_HELPER

template <class V>
GRADWELL_INLINE V exponential_less_1(V x) {
  using Format = FloatFormat<Lane<V>>;
  Bits<V> power;
  const V reduced = reduced_exponential(capped(at_least(x, -40), constant<V>(Format::exp_highest)), power);
  // Half of 2^n, which cannot overflow before the result does.
  const V half = (V)((power + (Format::bias - 1)) << Format::mantissa);
  const V result = 2 * multiply_add(half, reduced, half - Lane<V>(0.5));
  return select(absolute(x) < Lane<V>(0.25), reduced, result);  // halving would drop a subnormal's last bit
}

/// Rounds to the nearest integer, with ties to even.
template <class V>
GRADWELL_INLINE V round_to_even(V x) {
  const V limit = constant<V>(FloatFormat<Lane<V>>::mantissa_mask + 1);
  const V size = absolute(x);
  return select(size < limit, (V)((Bits<V>)((size + limit) - limit) | ((Bits<V>)x ^ (Bits<V>)size)), x);
}

/// Arguments too large to reduce exactly go to the C library.
template <bool is_cosine, class V>
GRADWELL_INLINE V sine_or_cosine(V x) {
  using Format = FloatFormat<Lane<V>>;
  const V shifted = multiply_add(x, constant<V>(2 * std::numbers::inv_pi), constant<V>(Format::rounder));
  const V quarters = shifted - Format::rounder;
  V r = x;
  GRADWELL_UNROLL
  for (const double part : Format::half_pi_parts) r = multiply_add(quarters, constant<V>(-part), r);
  const Bits<V> quadrant = (Bits<V>)shifted + (is_cosine ? 1 : 0);
  const V near_zero = r * polynomial(-r * r, Format::sine_series);
  const V size = select((quadrant & 1) == 0, near_zero, polynomial(-r * r, Format::cosine_series));
  V result = select((quadrant & 2) == 0, size, -size);
  if (reduce_lanes<Larger>(select(absolute(x) > Format::sine_limit, constant<V>(1), V{})) == 0) return result;
  for (std::int64_t i = 0; i < lanes<Lane<V>>; ++i) {
    if (std::abs(x[i]) > Format::sine_limit) result[i] = is_cosine ? std::cos(x[i]) : std::sin(x[i]);
  }
  return result;
}

template <class V>
GRADWELL_INLINE V sine(V x) {
  return sine_or_cosine<false>(x);
}

template <class V>
GRADWELL_INLINE V cosine(V x) {
  return sine_or_cosine<true>(x);
}

template <class V>
GRADWELL_INLINE V error_function(V x) {
  using Format = FloatFormat<Lane<V>>;
  const V size = capped(absolute(x), constant<V>(Format::erf_limit));
  const V near_zero = size * polynomial(-size * size, Format::erf_series);
  const V mapped = (size - Format::erfc_center) / (size + Format::erfc_center);
  const V near_one = 1 - exponential(-size * size) * polynomial(mapped, Format::erfc_fit);
  return (V)((Bits<V>)select(size < 1, near_zero, near_one) | ((Bits<V>)x ^ (Bits<V>)absolute(x)));
}

/// 2^x in float. The result is arbitrary unless it is a normal number.
template <class V>
GRADWELL_INLINE V modest_power_of_2(V x) {
  using Format = FloatFormat<Lane<V>>;
  const V shifted = x + Format::rounder;
  return (V)((Bits<V>)polynomial(x - (shifted - Format::rounder), Format::exp2_fit) +
             ((Bits<V>)shifted << Format::mantissa));
}

/// The standard normal distribution function. In float its error is small beside 1, as that of 1 + erf is.
template <class V>
GRADWELL_INLINE V normal_distribution(V x) {
  using Format = FloatFormat<Lane<V>>;
  if constexpr (Format::single) {
    const V size = absolute(x);
    const V tail =
        select(size < Format::normal_tail_limit, modest_power_of_2(polynomial(size, Format::normal_tail_fit)), V{});
    return select(x < 0, tail, 1 - tail);
  } else {
    return (1 + error_function(x * (std::numbers::sqrt2 / 2))) / 2;
  }
}

/// exp(-x^2 / 2). In float it is 0 beyond 12, where it is under 1e-31.
template <class V>
GRADWELL_INLINE V bell_curve(V x) {
  if constexpr (FloatFormat<Lane<V>>::single) {
    const V square = x * x;
    return select(square < 144, modest_power_of_2(square * constant<V>(-std::numbers::log2e / 2)), V{});
  } else {
    return exponential(x * x / -2);
  }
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

/// A scalar loop. The pow op handles common exponents with faster formulas.
template <class V>
GRADWELL_INLINE V power(V x, V exponent) {
  for (std::int64_t i = 0; i < lanes<Lane<V>>; ++i) x[i] = scalar_power<Lane<V>>(x[i], exponent[i]);
  return x;
}
