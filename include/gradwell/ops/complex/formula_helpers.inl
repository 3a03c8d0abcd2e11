// The functions that complex formulas call. The includer defines GRADWELL_HELPER, and `Element<V>`: float or double.

/// Smith's method: it divides through by the divisor's larger part, so that no square overflows.
template <class V>
GRADWELL_HELPER Parts<V> complex_quotient(Parts<V> a, Parts<V> b) {
  const auto is_wide = absolute(b.re) >= absolute(b.im);
  const V major = select(is_wide, b.re, b.im);
  const V minor = select(is_wide, b.im, b.re);
  const V ratio = minor / major;
  const V divisor = major + minor * ratio;
  const V re = select(is_wide, a.re + a.im * ratio, a.re * ratio + a.im);
  const V im = select(is_wide, a.im - a.re * ratio, a.im * ratio - a.re);
  const auto is_zero = absolute(major) + absolute(minor) == 0;
  const V safe = select(is_zero, V{}, divisor);
  return {select(is_zero, a.re, re) / safe, select(is_zero, a.im, im) / safe};
}

/// Scales by a power of two where a square would overflow or vanish. An infinite part gives infinity, even beside NaN.
template <class V>
GRADWELL_HELPER V complex_modulus(Parts<V> z) {
  constexpr bool is_single = sizeof(Element<V>) == 4;
  constexpr double limit = is_single ? 0x1p50 : 0x1p450;
  constexpr double shift = is_single ? 0x1p90 : 0x1p600;
  const V size = absolute(z.re) + absolute(z.im);
  const auto is_large = size > constant<V>(limit);
  const auto is_small = size < constant<V>(1 / limit);
  const V scale = select(is_large, constant<V>(1 / shift), select(is_small, constant<V>(shift), constant<V>(1)));
  const V undo = select(is_large, constant<V>(shift), select(is_small, constant<V>(1 / shift), constant<V>(1)));
  const V re = z.re * scale;
  const V im = z.im * scale;
  const V modulus = square_root(re * re + im * im) * undo;
  const V infinity = constant<V>(HUGE_VAL);
  return select(absolute(re) == infinity, infinity, select(absolute(im) == infinity, infinity, modulus));
}

/// A real argument keeps its zero imaginary part, even where the result overflows.
template <class V>
GRADWELL_HELPER Parts<V> complex_exponential(Parts<V> z) {
  const V size = exponential(z.re);
  return {size * cosine(z.im), select(z.im == 0, z.im, size * sine(z.im))};
}
