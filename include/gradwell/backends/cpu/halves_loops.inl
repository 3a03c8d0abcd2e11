// Conversions between floats and the half types, by the rules of base/half.hpp.

GRADWELL_INLINE Vec<float> load_widened(const bfloat16* address) { return (Vec<float>)(load_words(address) << 16); }

GRADWELL_INLINE void store_narrowed(bfloat16* address, Vec<float> v) {
  using Words = Vector<std::uint16_t, vector_bytes / 2>;
  const auto bits = (Vec<std::uint32_t>)v;
  // NOLINTNEXTLINE(misc-redundant-expression): rounding could turn a NaN into infinity
  const auto rounded = select(v != v, bits | 0x400000U, bits + 0x7FFFU + (bits >> 16 & 1U));
  reinterpret_cast<Unaligned<Words>*>(address)->vector = __builtin_convertvector(rounded >> 16, Words);
}

template <class H>
GRADWELL_LOOP void widen_run(float* to, const H* from, std::int64_t count) {
  std::int64_t at = 0;
  for (; at + lanes<float> <= count; at += lanes<float>) store(to + at, load_widened(from + at));
  for (; at < count; ++at) to[at] = from[at];
}

template <class H>
GRADWELL_LOOP void narrow_run(H* to, const float* from, std::int64_t count) {
  std::int64_t at = 0;
  for (; at + lanes<float> <= count; at += lanes<float>) store_narrowed(to + at, load(from + at));
  for (; at < count; ++at) to[at] = from[at];
}
