// Depthwise convolution of one staged plane. A vector holds adjacent pixels of a row, and a tile runs down a column.

/// The last tile down, and the last vector across, may overlap the one before.
template <class T, bool slides>
GRADWELL_LOOP void convolve_plane(const DepthwisePlane<T>& given) {
  const DepthwisePlane<T> p = given;
  for (std::int64_t next_row = 0; next_row < p.height; next_row += sliding_pixels) {
    const std::int64_t row = std::min(next_row, p.height - sliding_pixels);
    for (std::int64_t next = 0; next < p.width; next += lanes<T>) {
      const std::int64_t at = std::min(next, p.width - lanes<T>);
      p.ahead->fetch(sliding_pixels * vector_bytes / 64 + 2);
      Vec<T> sums[sliding_pixels];
      GRADWELL_UNROLL
      for (Vec<T>& sum : sums) sum = splat(p.bias);
      const T* w = p.filter;
      for (std::int64_t column = 0; column < p.tap_columns; ++column) {
        const T* x = p.source + row * p.source_step + p.column_offsets[column] + at;
        std::int64_t taps = p.tap_rows;
        if constexpr (slides) {
          // Most of these loads straddle two cache lines, so long filters share each among as many taps as they can.
          for (; taps >= 7; taps -= 7, x += 7 * p.tap_step, w += 7 * repeated_weights)
            slide_taps<7>(sums, x, p.tap_step, w, repeated_weights);
          for (; taps == 5; taps -= 5, w += 5 * repeated_weights)
            slide_taps<5>(sums, x, p.tap_step, w, repeated_weights);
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
