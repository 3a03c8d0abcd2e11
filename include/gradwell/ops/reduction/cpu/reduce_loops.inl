// Sum, max and min, along rows and down columns.
//
// Long runs use pairwise summation, so rounding error grows with the logarithm of the length. A single float
// accumulator would stop growing after adding 2^24 ones.

template <Reduce reduce>
struct Reducer {
  template <class V>
  GRADWELL_INLINE static V combine(V a, V b) {
    if constexpr (reduce == Reduce::sum) {
      return static_cast<V>(a + b);
    } else if constexpr (reduce == Reduce::amax) {
      return b != b ? b : larger(b, a);  // NOLINT(misc-redundant-expression): a NaN on either side stays
    } else {
      return b != b ? b : smaller(b, a);  // NOLINT(misc-redundant-expression)
    }
  }
};

template <Reduce reduce, class T>
GRADWELL_LOOP T reduce_row(const T* input, std::int64_t length) {
  using R = Reducer<reduce>;
  constexpr std::int64_t width = 4 * lanes<T>;
  if (length > 64 * width) {
    const std::int64_t half = round_up(length / 2, width);
    const T first = reduce_row<reduce>(input, half);
    return R::combine(first, reduce_row<reduce>(input + half, length - half));
  }
  constexpr T neutral = neutral_element<reduce, T>();
  Vec<T> totals[4] = {splat(neutral), splat(neutral), splat(neutral), splat(neutral)};
  std::int64_t at = 0;
  for (; at + width <= length; at += width) {
    GRADWELL_UNROLL
    for (int i = 0; i < 4; ++i) totals[i] = R::combine(totals[i], load(input + at + i * lanes<T>));
  }
  Vec<T> total = R::combine(R::combine(totals[0], totals[1]), R::combine(totals[2], totals[3]));
  for (; at < length; at += lanes<T>) total = R::combine(total, load(input + at, length - at, neutral));
  return reduce_lanes<R>(total);
}

/// Reduces each of `rows` consecutive rows. Short rows are taken several at a time, to share the horizontal reduction.
template <Reduce reduce, class T>
GRADWELL_LOOP void reduce_rows(T* output, const T* input, std::int64_t rows, std::int64_t length) {
  if constexpr (std::is_floating_point_v<T>) {
    using R = Reducer<reduce>;
    constexpr std::int64_t group = 16 / sizeof(T);
    constexpr T neutral = neutral_element<reduce, T>();
    const std::int64_t rest = length % lanes<T>;
    for (; length <= 32 * lanes<T> && rows >= group; rows -= group, output += group, input += group * length) {
      Vec<T> totals[group];
      GRADWELL_UNROLL
      for (int i = 0; i < group; ++i)
        totals[i] = rest == 0 ? splat(neutral) : load(input + (i + 1) * length - rest, rest, neutral);
      for (std::int64_t at = 0; at < length - rest; at += lanes<T>) {
        GRADWELL_UNROLL
        for (int i = 0; i < group; ++i) totals[i] = R::combine(totals[i], load(input + i * length + at));
      }
      baseline::store(output, fold_each<R>(totals));
    }
  }
  for (std::int64_t row = 0; row < rows; ++row) output[row] = reduce_row<reduce>(input + row * length, length);
}

/// Reduces `length` rows, `stride` apart, of at most `column_block` columns.
template <Reduce reduce, class T>
GRADWELL_LOOP void reduce_columns(T* output, const T* input, std::int64_t length, std::int64_t stride,
                                  std::int64_t columns) {
  using R = Reducer<reduce>;
  alignas(64) T totals[column_block];
  const bool halve = length > 128;
  if (halve) {
    reduce_columns<reduce>(output, input, length / 2, stride, columns);
    reduce_columns<reduce>(totals, input + length / 2 * stride, length - length / 2, stride, columns);
  } else {
    for (std::int64_t at = 0; at < columns; at += lanes<T>) store(totals + at, splat(neutral_element<reduce, T>()));
    // Eight rows at a time: few enough for the prefetcher to track, and enough to amortize updating `totals`.
    for (std::int64_t first = 0; first < length; first += 8) {
      const std::int64_t last = std::min(length, first + 8);
      std::int64_t at = 0;
      for (; at + 4 * lanes<T> <= columns; at += 4 * lanes<T>) {
        Vec<T> parts[4];
        GRADWELL_UNROLL
        for (int i = 0; i < 4; ++i) parts[i] = load(input + first * stride + at + i * lanes<T>);
        for (std::int64_t row = first + 1; row < last; ++row) {
          GRADWELL_UNROLL
          for (int i = 0; i < 4; ++i) parts[i] = R::combine(parts[i], load(input + row * stride + at + i * lanes<T>));
        }
        GRADWELL_UNROLL
        for (int i = 0; i < 4; ++i)
          store(totals + at + i * lanes<T>, R::combine(load(totals + at + i * lanes<T>), parts[i]));
      }
      for (; at < columns; at += lanes<T>) {
        Vec<T> total = splat(neutral_element<reduce, T>());
        for (std::int64_t row = first; row < last; ++row) {
          total = R::combine(total, load(input + row * stride + at, columns - at));
        }
        store(totals + at, R::combine(load(totals + at), total));
      }
    }
  }
  for (std::int64_t at = 0; at < columns; at += lanes<T>) {
    const Vec<T> total = load(totals + at, columns - at);
    store(output + at, halve ? R::combine(load(output + at, columns - at), total) : total, columns - at);
  }
}

/// The index of the first element that equals `value` or is NaN. The row must contain one.
template <class T>
GRADWELL_LOOP std::int64_t find_in_row(const T* input, std::int64_t length, T value) {
  std::int64_t at = 0;
  for (constexpr std::int64_t width = 4 * lanes<T>; at + width < length; at += width) {
    Vec<T> found{};
    GRADWELL_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Vec<T> x = load(input + at + i * lanes<T>);
      found = select(x != x, splat(T{1}), select(x == value, splat(T{1}), found));  // NOLINT(misc-redundant-expression)
    }
    if (reduce_lanes<Larger>((Vec<std::uint64_t>)found) != 0) break;
  }
  while (at + 1 < length && !matches(input[at], value)) ++at;
  return at;
}

/// Blocks are added in double, which keeps the error as small as a pairwise sum's.
template <class T>
GRADWELL_LOOP double sum_without_nans(const T* input, std::int64_t length) {
  double total = 0;
  for (std::int64_t at = 0; at < length;) {
    Vec<T> sums[2] = {};
    for (const std::int64_t end = std::min(length, at + 64 * lanes<T>); at < end; at += lanes<T>) {
      const Vec<T> x = load(input + at, length - at);
      const Vec<T> sum = sums[0] + select(x == x, x, Vec<T>{});  // NOLINT(misc-redundant-expression)
      sums[0] = sums[1];
      sums[1] = sum;
    }
    total += reduce_lanes<Add>(sums[0] + sums[1]);
  }
  return total;
}

template <class T>
GRADWELL_LOOP std::int64_t count_nonzero_in_row(const T* input, std::int64_t length) {
  std::int64_t total = 0;
  for (std::int64_t at = 0; at < length;) {
    Vec<T> counts{};  // too few for a float to round
    for (const std::int64_t end = std::min(length, at + 1024 * lanes<T>); at < end; at += lanes<T>)
      counts += select(load(input + at, length - at) == 0, Vec<T>{}, splat(T{1}));
    total += static_cast<std::int64_t>(reduce_lanes<Add>(counts));
  }
  return total;
}
