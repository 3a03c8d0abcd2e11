// Per-row softmax loops for cross-entropy. The forward pass never stores the softmax itself.

template <class T>
GRADWELL_LOOP RowSummary<T> summarize_row(const T* input, std::int64_t length) {
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  Vec<T> largest_lanes = splat(lowest);
  for (std::int64_t at = 0; at < length; at += lanes<T>) {
    largest_lanes = Larger::combine(load(input + at, length - at, lowest), largest_lanes);
  }
  const T largest = reduce_lanes<Larger>(largest_lanes);

  double total = 0;
  for (std::int64_t at = 0; at < length;) {
    Vec<T> sums{};  // added to a double every 64 vectors, to keep long rows accurate
    for (const std::int64_t end = std::min(length, at + 64 * lanes<T>); at < end; at += lanes<T>) {
      sums += exponential(load(input + at, length - at, lowest) - largest);
    }
    total += reduce_lanes<Add>(sums);
  }
  return {largest, static_cast<T>(total)};
}

/// output = scale * softmax(input), given the row's largest value and the log of its total.
template <class T>
GRADWELL_LOOP void scaled_softmax_row(T* output, const T* input, std::int64_t length, T largest, T log_total, T scale) {
  for (std::int64_t at = 0; at < length; at += lanes<T>) {
    store(output + at, exponential(load(input + at, length - at, largest) - largest - log_total) * scale, length - at);
  }
}
