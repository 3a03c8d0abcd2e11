// Loops along one contiguous line, for the steps around a long transform and for overlap-add.

namespace fourier {

template <class T>
inline constexpr std::int64_t lane_count = lanes<T>;

/// Multiplies `count` complex numbers by a table, or by its conjugate, and by `scale`. It may work in place.
template <class T>
GRADWELL_LOOP void multiply_line(T* to, const T* from, const T* table, std::int64_t count, bool conjugates, T scale) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    const Point<T> factor = scaled(load_parts(table + 2 * at, count - at), splat(scale));
    store_parts(to + 2 * at, load_parts(from + 2 * at, count - at) * (conjugates ? conjugate(factor) : factor),
                count - at);
  }
}

/// Multiplies `count` real numbers by a window, in place.
template <class T>
GRADWELL_LOOP void window_line(T* line, const T* window, std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += lanes<T>)
    store(line + at, load(line + at, count - at) * load(window + at, count - at), count - at);
}

template <class T>
GRADWELL_LOOP void add_line(T* totals, const T* terms, std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += lanes<T>)
    store(totals + at, load(totals + at, count - at) + load(terms + at, count - at), count - at);
}

template <class V, std::size_t... lane>
GRADWELL_INLINE Parts<V> reversed_lanes(Parts<V> z, std::index_sequence<lane...> /*lanes*/) {
  return {GRADWELL_SHUFFLE(V, z.re, z.re, sizeof...(lane) - 1 - lane),
          GRADWELL_SHUFFLE(V, z.im, z.im, sizeof...(lane) - 1 - lane)};
}

/// `combine_mirrored` on complex numbers k and `half` - k, for each k in `range`, where 0 < k <= half / 2. It may work
/// in place.
template <class T>
GRADWELL_LOOP void combine_line(T* to, const T* from, const T* twiddles, std::int64_t half, Range range,
                                bool is_inverse, T scale) {
  constexpr std::make_index_sequence<lanes<T>> all;
  for (std::int64_t k = range.begin; k < range.end;) {
    const std::int64_t count = k + lanes<T> <= range.end ? lanes<T> : 1;
    const std::int64_t mirror = half - k - (count - 1);
    const Point<T> twiddle = load_parts(twiddles + 2 * k, count);
    Point<T> low = load_parts(from + 2 * k, count);
    Point<T> high = load_parts(from + 2 * mirror, count);
    if (count > 1) high = reversed_lanes(high, all);
    combine_mirrored(low, high, is_inverse ? conjugate(twiddle) : twiddle, splat(scale));
    store_parts(to + 2 * k, low, count);
    store_parts(to + 2 * mirror, count > 1 ? reversed_lanes(high, all) : high, count);
    k += count;
  }
}

}  // namespace fourier
