// Moves complex numbers between memory, where their parts alternate, and one vector for each part.

template <class V, std::size_t... lane>
GRADWELL_INLINE Parts<V> deinterleaved(V low, V high, std::index_sequence<lane...> /*lanes*/) {
  return {GRADWELL_SHUFFLE(V, low, high, 2 * lane), GRADWELL_SHUFFLE(V, low, high, 2 * lane + 1)};
}

template <std::size_t first, class V, std::size_t... lane>
GRADWELL_INLINE V interleaved(Parts<V> z, std::index_sequence<lane...> /*lanes*/) {
  return GRADWELL_SHUFFLE(V, z.re, z.im, first + lane / 2 + lane % 2 * sizeof...(lane));
}

/// Loads at most `count` complex numbers, and zeros any other lanes.
template <class T>
GRADWELL_INLINE Parts<Vec<T>> load_parts(const T* address, std::int64_t count) {
  const Vec<T> high = 2 * count > lanes<T> ? load(address + lanes<T>, 2 * count - lanes<T>) : Vec<T>{};
  return deinterleaved(load(address, 2 * count), high, std::make_index_sequence<lanes<T>>{});
}

template <class T>
GRADWELL_INLINE void store_parts(T* address, Parts<Vec<T>> z, std::int64_t count) {
  constexpr std::make_index_sequence<lanes<T>> all;
  store(address, interleaved<0>(z, all), 2 * count);
  if (2 * count > lanes<T>) store(address + lanes<T>, interleaved<lanes<T> / 2>(z, all), 2 * count - lanes<T>);
}
