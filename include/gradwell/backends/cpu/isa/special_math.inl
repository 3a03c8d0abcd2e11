// The less common functions on vectors, within a few units in the last place. gradwell_kernels/scalar_math.inl has the
// same names for a GPU.

template <class V>
inline constexpr bool is_whole = std::is_integral_v<Lane<V>>;
template <class V>
inline constexpr int bit_count = 8 * sizeof(Lane<V>);

template <class V>
GRADWELL_INLINE V with_sign_of(V size, V sign) {
  return (V)((Bits<V>)absolute(size) | ((Bits<V>)sign ^ (Bits<V>)absolute(sign)));
}

template <class V>
GRADWELL_INLINE V round_to_zero(V x) {
  const V nearest = round_to_even(absolute(x));
  return with_sign_of(select(nearest > absolute(x), nearest - 1, nearest), x);
}

/// A divisor of 0 or -1 could trap, so it gives way to 1.
template <class V>
GRADWELL_INLINE V safe_divisor(V b) {
  return select(b == 0, constant<V>(1),
                select(b == constant<V>(std::is_signed_v<Lane<V>> ? -1 : 0), constant<V>(1), b));
}

/// Processors have no vector division of integers, but that of doubles is exact for up to 53 bits.
template <class V>
GRADWELL_INLINE V whole_quotient(V a, V b) {
  if constexpr (sizeof(Lane<V>) == 8 && vector_bytes == 64) {
    if (reduce_lanes<Larger>((Bits<V>)(absolute(a) | absolute(b))) >> 53 != 0) return a / b;
    using Reals = Vector<double, sizeof(V)>;
    return __builtin_convertvector(__builtin_convertvector(a, Reals) / __builtin_convertvector(b, Reals), V);
  } else if constexpr (sizeof(Lane<V>) == 4) {
    // Compilers vectorize this loop. g++ 12 at -O0 crashes on converting to a vector that is wider than a register.
    for (int i = 0; i < lanes<Lane<V>>; ++i) a[i] = static_cast<Lane<V>>(static_cast<double>(a[i]) / b[i]);
    return a;
  } else {
    return a / b;
  }
}

template <class V>
GRADWELL_INLINE V truncated_quotient(V a, V b) {
  if constexpr (is_whole<V>) {
    return select(safe_divisor(b) == b, whole_quotient(a, safe_divisor(b)), (V)-wrapping(a));
  } else {
    return round_to_zero(a / b);
  }
}

template <class V>
GRADWELL_INLINE V truncated_remainder(V a, V b) {
  if constexpr (is_whole<V>) {
    return (V)(wrapping(a) - wrapping(whole_quotient(a, safe_divisor(b))) * wrapping(safe_divisor(b)));
  } else {
    // With a fused multiply-add and a quotient that is at most 1 too large, the remainder is exact.
    const V quotient = round_to_zero(absolute(a / b));
    const V rest = multiply_add(-quotient, absolute(b), absolute(a));
    V result = with_sign_of(select(rest < 0, rest + absolute(b), rest), a);
    const V size = select(absolute(b) < std::numeric_limits<Lane<V>>::infinity(), quotient, absolute(b));
    constexpr Lane<V> limit = vector_bytes > 16 ? Lane<V>(FloatFormat<Lane<V>>::mantissa_mask) : 0;
    if (reduce_lanes<Larger>(select(size >= limit, constant<V>(1), V{})) == 0) return result;
    for (std::int64_t i = 0; i < lanes<Lane<V>>; ++i) {
      if (size[i] >= limit) result[i] = std::fmod(a[i], b[i]);
    }
    return result;
  }
}

template <class V>
GRADWELL_INLINE V hypotenuse(V a, V b) {
  // Scaling by a power of 2 keeps the squares in range, and is exact.
  constexpr Lane<V> large_size = FloatFormat<Lane<V>>::single ? 0x1p50 : 0x1p500;
  constexpr Lane<V> step = FloatFormat<Lane<V>>::single ? 0x1p90 : 0x1p700;
  const V size = larger(absolute(a), absolute(b));
  const V scale = select(size > large_size, constant<V>(1 / step),
                         select(size < 1 / large_size, constant<V>(step), constant<V>(1)));
  const V result = square_root(multiply_add(a * scale, a * scale, b * scale * (b * scale))) / scale;
  const V infinity = constant<V>(std::numeric_limits<Lane<V>>::infinity());
  return select(absolute(a) == infinity, infinity, select(absolute(b) == infinity, infinity, result));
}

template <class V>
GRADWELL_INLINE V logarithm_2(V x) {
  return scaled_logarithm<false>(x, 1, 0, std::numbers::log2e_v<Lane<V>>);
}

template <class V>
GRADWELL_INLINE V logarithm_10(V x) {
  using Format = SpecialFormat<Lane<V>>;
  return scaled_logarithm<false>(x, Format::log10_2_high, Format::log10_2_low, std::numbers::log10e_v<Lane<V>>);
}

template <class V>
GRADWELL_INLINE V power_of_2(V x) {
  using Format = FloatFormat<Lane<V>>;
  const V bounded = capped(at_least(x, -static_cast<int>(Format::bias) - 60), constant<V>(Format::bias + 2));
  const V shifted = bounded + Format::rounder;
  const V r = (bounded - (shifted - Format::rounder)) * std::numbers::ln2_v<Lane<V>>;
  const Bits<V> power = (Bits<V>)shifted - (Bits<V>)constant<V>(Format::rounder) + 2 * Format::bias;
  const Bits<V> half = power >> 1;
  return (multiply_add(r * r, polynomial(r, Format::exp_series), r) + 1) * (V)(half << Format::mantissa) *
         (V)((power - half) << Format::mantissa);
}

template <class V>
GRADWELL_INLINE V tangent(V x) {
  return sine(x) / cosine(x);
}

template <class V>
GRADWELL_INLINE V arctangent_2(V y, V x) {
  using T = Lane<V>;
  constexpr T pi = std::numbers::pi_v<T>;
  const V rise = absolute(y);
  const V run = absolute(x);
  const V ratio = select(rise > run, run, rise) / select(rise > run, rise, run);
  const V slope = select(rise == run, select(run == 0, V{}, constant<V>(1)), ratio);
  const V t = select(slope > T(0.4142), (slope - 1) / (slope + 1), slope);
  const V near_zero = multiply_add(t * t * t * T(-0.5), polynomial(-t * t, SpecialFormat<T>::atan_series), t);
  const V flat = select(slope > T(0.4142), near_zero + pi / 4, near_zero);
  const V acute = select(rise > run, pi / 2 - flat, flat);
  return with_sign_of(select(with_sign_of(constant<V>(1), x) < 0, pi - acute, acute), y);
}

template <class V>
GRADWELL_INLINE V hyperbolic_sine(V x) {
  // Halving a large argument keeps exp from overflowing before the result does.
  const V size = absolute(x);
  const V grown = exponential_less_1(select(size > 80, size / 2, size));
  return with_sign_of(select(size > 80, grown * (grown / 2), (grown + grown / (grown + 1)) / 2), x);
}

template <class V>
GRADWELL_INLINE V hyperbolic_cosine(V x) {
  const V size = absolute(x);
  const V grown = exponential(select(size > 80, size / 2, size));
  return select(size > 80, grown * (grown / 2), (grown + 1 / grown) / 2);
}

template <class V>
GRADWELL_INLINE V complementary_error_function(V x) {
  using Format = SpecialFormat<Lane<V>>;
  const V size = capped(absolute(x), constant<V>(Format::erfc_limit));
  // The square of the leading half of the digits is exact, so exp loses nothing to it.
  const V high = (V)((Bits<V>)size & ~(FloatFormat<Lane<V>>::mantissa_mask >> (Format::single ? 11 : 25)));
  const V shifted = size + Format::erfc_center;
  const V tail = polynomial((size - Format::erfc_center) / shifted, Format::erfc_fit) / shifted *
                 exponential((high - size) * (high + size)) * exponential(-high * high);
  const V near_zero = 1 - x * polynomial(-x * x, FloatFormat<Lane<V>>::erf_series);
  return select(size < Lane<V>(0.5), near_zero,
                select(x < 0, 2 - tail, select(x < Format::erfc_limit, tail, tail * 0)));
}

template <class V>
GRADWELL_INLINE V log_gamma(V x) {
  using T = Lane<V>;
  using Format = SpecialFormat<T>;
  const V z = select(x < 0, 1 - x, x);
  // Below 8, step to within a half of 2 by gamma(z + 1) = z gamma(z).
  const V steps = round_to_even(z);
  V factor = select(steps < 1, z * (z + 1), select(steps < 2, z, constant<V>(1)));
  GRADWELL_UNROLL
  for (int i = 1; i <= 6; ++i) factor = select(steps >= T(2 + i), factor * (z - T(i)), factor);
  const V logged = logarithm(select(z < 8, factor, z));
  const V stepped =
      multiply_add(z - steps, polynomial(z - steps, Format::log_gamma_fit), select(steps < 2, -logged, logged));
  const V large =
      (z - T(0.5)) * (logged - 1) + T(0.41893853320467274) + polynomial(1 / (z * z), Format::stirling_series) / z;
  const V result = select(z < 8, stepped, large);
  if (reduce_lanes<Larger>(select(x < 0, constant<V>(1), V{})) == 0) return result;
  const V reflected = T(1.1447298858494002) - logarithm(absolute(sine_of_turns((x - round_to_even(x)) / 2))) - result;
  return select(x < 0, select(x == round_to_even(x), constant<V>(std::numeric_limits<T>::infinity()), reflected),
                result);
}

#define GRADWELL_HELPER GRADWELL_INLINE
#define GRADWELL_SOURCE(...) __VA_ARGS__
#include "gradwell/ops/elementwise/special_helpers.inl"
#undef GRADWELL_SOURCE
#undef GRADWELL_HELPER
