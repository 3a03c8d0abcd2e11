// Loads, stores and lane operations whose source is the same for every instruction set.
//
// A "piece" is a 16-byte part of a vector (what Intel calls a 128-bit lane), and to "fold" is to reduce horizontally.

template <class T>
inline constexpr std::int64_t lanes = vector_bytes / sizeof(T);

template <class V>
using Bits = Vector<UnsignedLike<Lane<V>>, sizeof(V)>;

template <class V, class Number>
GRADWELL_INLINE V constant(Number value) {
  return static_cast<Lane<V>>(value) - V{};  // subtracting zero keeps -0, so it compiles to a bare broadcast
}

template <class T>
GRADWELL_INLINE Vec<T> splat(T value) {
  return constant<Vec<T>>(value);
}

template <class Mask, class V>
GRADWELL_INLINE V select(Mask mask, V if_set, V if_clear) {
  return mask ? if_set : if_clear;
}

template <class T>
GRADWELL_INLINE Vec<T> load(const T* address) {
  return reinterpret_cast<const Unaligned<Vec<T>>*>(address)->vector;
}

template <class T>
GRADWELL_INLINE void store(T* address, Vec<T> v) {
  reinterpret_cast<Unaligned<Vec<T>>*>(address)->vector = v;
}

/// Loads at most `count` elements, and zeros any other lanes. `count` may exceed the vector's width.
template <class T>
GRADWELL_INLINE Vec<T> load(const T* address, std::int64_t count) {
  return count >= lanes<T> ? load(address) : load_partial(address, count);
}

template <class T>
GRADWELL_INLINE void store(T* address, Vec<T> v, std::int64_t count) {
  if (count >= lanes<T>) {
    store(address, v);
  } else {
    store_partial(address, v, count);
  }
}

template <class T, std::size_t... index>
GRADWELL_INLINE Vec<T> lane_numbers(std::index_sequence<index...> /*lanes*/) {
  return Vec<T>{static_cast<T>(index)...};
}

template <class T>
GRADWELL_INLINE Vec<T> lane_numbers() {
  return lane_numbers<T>(std::make_index_sequence<vector_bytes / sizeof(T)>{});
}

/// Lanes past `count` hold `padding`.
template <class T>
GRADWELL_INLINE Vec<T> load(const T* address, std::int64_t count, T padding) {
  if (count >= lanes<T>) return load(address);
  return select(lane_numbers<T>() < static_cast<T>(count), load_partial(address, count), splat(padding));
}

/// Casts integers to unsigned, so that overflow wraps as it does in PyTorch. Floats pass through.
template <class V>
GRADWELL_INLINE auto wrapping(V x) {
  if constexpr (std::is_integral_v<Lane<V>>) {
    return (Bits<V>)x;
  } else {
    return x;
  }
}

template <class V>
GRADWELL_INLINE V absolute(V x) {
  if constexpr (std::is_floating_point_v<Lane<V>>) {
    return (V)((Bits<V>)x & ~(Bits<V>)constant<V>(-0.0));
  } else {
    return select(x < 0, (V)-wrapping(x), x);
  }
}

// Both return `b` if either is NaN. An instruction set's header may overload them with max and min instructions, which
// g++ does not always generate from this form.
template <class V>
GRADWELL_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
GRADWELL_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

// Reduction operators, for vectors or scalars.
struct Add {
  template <class V>
  GRADWELL_INLINE static V combine(V a, V b) {
    return a + b;
  }
};

/// A maximum that may drop NaNs. Use it only where a later step propagates them anyway.
struct Larger {
  template <class V>
  GRADWELL_INLINE static V combine(V a, V b) {
    return larger(a, b);
  }
};

/// Combines the halves of `v` until one 16-byte piece is left.
template <class Combiner, class V>
GRADWELL_INLINE Vector<Lane<V>, 16> fold_pieces(V v) {
  if constexpr (sizeof(V) == 16) {
    return v;
  } else {
    Vector<Lane<V>, sizeof(V) / 2> halves[2];
    std::memcpy(halves, &v, sizeof(v));
    return fold_pieces<Combiner>(Combiner::combine(halves[0], halves[1]));
  }
}

template <class Combiner, class V>
GRADWELL_INLINE Lane<V> reduce_lanes(V v) {
  const auto piece = fold_pieces<Combiner>(v);
  Lane<V> even = piece[0];
  Lane<V> odd = piece[1];
  GRADWELL_UNROLL
  for (std::size_t i = 2; i < 16 / sizeof(even); i += 2) {
    even = Combiner::combine(even, Lane<V>{piece[i]});
    odd = Combiner::combine(odd, Lane<V>{piece[i + 1]});
  }
  return Combiner::combine(even, odd);
}

/// Transposes a 4×4 matrix (2×2 for double) within each 16-byte piece of the vectors.
GRADWELL_INLINE void transpose_pieces(Vec<float> (&v)[4]) {
  const Vec<float> zipped[4] = {zip_low(v[0], v[2]), zip_high(v[0], v[2]), zip_low(v[1], v[3]), zip_high(v[1], v[3])};
  v[0] = zip_low(zipped[0], zipped[2]);
  v[1] = zip_high(zipped[0], zipped[2]);
  v[2] = zip_low(zipped[1], zipped[3]);
  v[3] = zip_high(zipped[1], zipped[3]);
}

GRADWELL_INLINE void transpose_pieces(Vec<double> (&v)[2]) {
  const Vec<double> low = zip_low(v[0], v[1]);
  v[1] = zip_high(v[0], v[1]);
  v[0] = low;
}

/// Combines the halves of each piece, and interleaves the results of `a` and of `b`.
template <class Combiner, class V>
GRADWELL_INLINE V fold_pairs(V a, V b) {
  return Combiner::combine(zip_low(a, b), zip_high(a, b));
}

/// Reduces 4 vectors (2 of doubles) at once: lane i of the result is the reduction of `v[i]`.
template <class Combiner, class V>
GRADWELL_INLINE Vector<Lane<V>, 16> fold_each(const V* v) {
  if constexpr (sizeof(Lane<V>) == 4) {
    return fold_pieces<Combiner>(
        fold_pairs<Combiner>(fold_pairs<Combiner>(v[0], v[2]), fold_pairs<Combiner>(v[1], v[3])));
  } else {
    return fold_pieces<Combiner>(fold_pairs<Combiner>(v[0], v[1]));
  }
}
