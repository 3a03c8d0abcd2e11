// Depthwise convolution of one staged plane. A vector holds adjacent pixels of a row, and a tile runs down a column.

/// The last tile down, and the last vector across, may overlap the one before.
template <class T, bool slides>
GRADWELL_LOOP void convolve_plane(const DepthwisePlane<T>& given) {
  const DepthwisePlane<T> p = given;
  for (std::int64_t next_row = 0; next_row < p.height; next_row += sliding_pixels) {
    const std::int64_t row = std::min(next_row, p.height - sliding_pixels);
    for (std::int64_t next = 0; next < p.width; next += lanes<T>) {
      const std::int64_t at = std::min(next, p.width - lanes<T>);
      Vec<T> sums[sliding_pixels];
      GRADWELL_UNROLL
      for (Vec<T>& sum : sums) sum = splat(p.bias);
      const T* w = p.filter;
      for (std::int64_t column = 0; column < p.tap_columns; ++column) {
        const T* x = p.source + row * p.source_step + p.column_offsets[column] + at;
        std::int64_t taps = p.tap_rows;
        if constexpr (slides) {
          for (; taps >= 3; taps -= 3, x += 3 * p.tap_step, w += 3 * repeated_weights)
            slide_taps<3>(sums, x, p.tap_step, w, repeated_weights);
        }
        for (; taps > 0; --taps, x += p.tap_step, w += repeated_weights) {
          const Vec<T> weight = load(w);
          GRADWELL_UNROLL
          for (int i = 0; i < sliding_pixels; ++i) sums[i] = multiply_add(load(x + i * p.source_step), weight, sums[i]);
        }
      }
      GRADWELL_UNROLL
      for (int i = 0; i < sliding_pixels; ++i)
        store(p.target + (row + i) * p.width + at, p.relu ? rectify(sums[i]) : sums[i]);
    }
  }
}

/// Sorts `count` pairs into their first and second elements. It reads and writes whole vectors.
template <class T>
GRADWELL_LOOP void split_pairs(T* firsts, T* seconds, const T* pairs, std::int64_t count) {
  constexpr std::int64_t piece = 16 / sizeof(T);
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    Vec<T> low = load_pieces(pairs + 2 * at, 2 * piece);
    Vec<T> high = load_pieces(pairs + 2 * at + piece, 2 * piece);
    GRADWELL_UNROLL
    for (std::int64_t step = 1; step < piece; step *= 2) {
      const Vec<T> zipped = zip_low(low, high);
      high = zip_high(low, high);
      low = zipped;
    }
    store(firsts + at, low);
    store(seconds + at, high);
  }
}
