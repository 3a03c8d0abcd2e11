// The softmax steps between attention's matrix products, each on one row of a tile of scores.

/// Scales the row's `count` visible scores, adds the mask, and returns the maximum. `mask` may be null.
template <class T>
GRADWELL_LOOP T prepare_scores(T* scores, std::int64_t count, T scale, const T* mask) {
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  Vec<T> largest = splat(lowest);
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    Vec<T> value = load(scores + at, count - at) * scale;
    if (mask != nullptr) value += load(mask + at, count - at);
    if (count - at < lanes<T>) value = select(lane_numbers<T>() < static_cast<T>(count - at), value, splat(lowest));
    store(scores + at, value);
    largest = Larger::combine(value, largest);
  }
  return reduce_lanes<Larger>(largest);
}

/// Turns prepared scores into exp(score - largest) * factor, with zeros from `count` to `width`, and gives their sum.
template <class T>
GRADWELL_LOOP T weigh_scores(T* scores, std::int64_t count, std::int64_t width, T largest, T factor) {
  Vec<T> sums{};
  std::int64_t at = 0;
  for (; at < count; at += lanes<T>) {
    const Vec<T> shifted = load(scores + at) - largest;
    // Flush tiny weights to zero: they are negligible, and subnormals would slow the next matrix product.
    const Vec<T> value =
        select(shifted < Lane<Vec<T>>(sizeof(T) == 4 ? -64 : -600), Vec<T>{}, quick_exponential(shifted) * factor);
    store(scores + at, value);
    sums += value;
  }
  for (; at < width; at += lanes<T>) store(scores + at, Vec<T>{});
  return reduce_lanes<Add>(sums);
}

/// Multiplies the row elementwise by `factors`, or by `factor` if `factors` is null.
template <class T>
GRADWELL_LOOP void scale_row(T* row, std::int64_t count, T factor, const T* factors) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    const std::int64_t rest = count - at;
    store(row + at, load(row + at, rest) * (factors != nullptr ? load(factors + at, rest) : splat(factor)), rest);
  }
}

/// Softmax backward, in place: turns the gradient of the weights into that of the unscaled scores.
template <class T>
GRADWELL_LOOP void softmax_backward_row(T* gradient, const T* weights, std::int64_t count, T mean, T scale) {
  for (std::int64_t at = 0; at < count; at += lanes<T>)
    store(gradient + at, load(weights + at) * (load(gradient + at, count - at) - mean) * scale);
}
