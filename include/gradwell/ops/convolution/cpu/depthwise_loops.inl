// Depthwise convolution of channels-last images where they lie. A vector holds adjacent channels of one pixel.

/// The channels' last vector overlaps the one before it, so that every load is whole.
template <class T, int pixels, bool slides>
GRADWELL_INLINE void depthwise_tile(const DepthwiseRun<T>& p, std::int64_t first) {
  for (std::int64_t next = 0; next < p.channels; next += lanes<T>) {
    const std::int64_t at = std::min(next, p.channels - lanes<T>);
    const Vec<T> bias = p.bias != nullptr ? load(p.bias + at) : Vec<T>{};
    Vec<T> sums[pixels];
    GRADWELL_UNROLL
    for (Vec<T>& sum : sums) sum = bias;
    for (std::int64_t row = 0; row < p.tap_rows; ++row) {
      const T* x = p.source + first * p.source_step + row * p.tap_row_step + at;
      const T* w = p.filter + row * p.filter_row_step + at;
      std::int64_t taps = p.tap_columns;
      if constexpr (slides) {
        for (; taps >= 3; taps -= 3, x += 3 * p.tap_step, w += 3 * p.channels)
          slide_taps<3>(sums, x, p.tap_step, w, p.channels);
      }
      for (; taps > 0; --taps, x += p.tap_step, w += p.channels) {
        const Vec<T> weight = load(w);
        GRADWELL_UNROLL
        for (int i = 0; i < pixels; ++i) sums[i] = multiply_add(load(x + i * p.source_step), weight, sums[i]);
      }
    }
    GRADWELL_UNROLL
    for (int i = 0; i < pixels; ++i)
      store(p.target + (first + i) * p.target_step + at, p.relu ? rectify(sums[i]) : sums[i]);
  }
}

/// A run's last tile may overlap the one before it.
template <class T>
GRADWELL_LOOP void depthwise_run(const DepthwiseRun<T>& given) {
  const DepthwiseRun<T> p = given;
  std::int64_t first = 0;
  for (; p.pixels >= sliding_pixels && p.pixels - first > 4; first += sliding_pixels) {
    first = std::min(first, p.pixels - sliding_pixels);
    p.source_step == p.tap_step ? depthwise_tile<T, sliding_pixels, true>(p, first)
                                : depthwise_tile<T, sliding_pixels, false>(p, first);
  }
  for (; p.pixels >= 4 && p.pixels - first > 1; first += 4)
    depthwise_tile<T, 4, false>(p, first = std::min(first, p.pixels - 4));
  for (; first < p.pixels; ++first) depthwise_tile<T, 1, false>(p, first);
}

template <class T, int vectors>
GRADWELL_INLINE void add_tap_tile(T* totals, const T* x, std::int64_t x_step, const T* gradient,
                                  std::int64_t gradient_step, std::int64_t pixels, std::int64_t count) {
  Vec<T> sums[vectors] = {};
  for (; pixels > 0; --pixels, x += x_step, gradient += gradient_step) {
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v)
      sums[v] = multiply_add(load(x + v * lanes<T>, count), load(gradient + v * lanes<T>, count), sums[v]);
  }
  GRADWELL_UNROLL
  for (int v = 0; v < vectors; ++v) store(totals + v * lanes<T>, load(totals + v * lanes<T>) + sums[v]);
}

/// Adds a line of pixels to one tap of the filter's gradient. `totals` is padded to whole vectors.
template <class T>
GRADWELL_LOOP void add_depthwise_tap(T* totals, const T* x, std::int64_t x_step, const T* gradient,
                                     std::int64_t gradient_step, std::int64_t pixels, std::int64_t channels) {
  std::int64_t at = 0;
  for (; at + 8 * lanes<T> <= channels; at += 8 * lanes<T>)
    add_tap_tile<T, 8>(totals + at, x + at, x_step, gradient + at, gradient_step, pixels, lanes<T>);
  for (; at + 4 * lanes<T> <= channels; at += 4 * lanes<T>)
    add_tap_tile<T, 4>(totals + at, x + at, x_step, gradient + at, gradient_step, pixels, lanes<T>);
  for (; at < channels; at += lanes<T>)
    add_tap_tile<T, 1>(totals + at, x + at, x_step, gradient + at, gradient_step, pixels, channels - at);
}
