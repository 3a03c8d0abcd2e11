// Sums rows that indices name.

template <class T>
GRADWELL_LOOP void sum_rows(T* output, const T* weight, std::int64_t width, const std::int64_t* rows, const T* scales,
                            std::int64_t count) {
  for (std::int64_t at = 0; at < width; at += 4 * lanes<T>) {
    Vec<T> sums[4] = {};
    for (std::int64_t i = 0; i < count; ++i) {
      const Vec<T> scale = splat(scales != nullptr ? scales[i] : T{1});
      GRADWELL_UNROLL
      for (std::int64_t v = 0, first = at; v < 4; ++v, first += lanes<T>) {
        if (first < width)
          sums[v] = multiply_add(load(weight + rows[i] * width + first, width - first), scale, sums[v]);
      }
    }
    GRADWELL_UNROLL
    for (std::int64_t v = 0, first = at; v < 4; ++v, first += lanes<T>) {
      if (first < width) store(output + first, sums[v], width - first);
    }
  }
}
