// Depthwise convolution of channels-last images where they lie. A vector holds adjacent channels of one pixel.

// The channels' last vector overlaps the one before it, so that every load is whole.

template <class T, int pixels>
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
      for (std::int64_t taps = p.tap_columns; taps > 0; --taps, x += p.tap_step, w += p.channels) {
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

/// For pixels whose taps all meet the image. A run's last tile may overlap the one before it.
template <class T>
GRADWELL_LOOP void depthwise_run(const DepthwiseRun<T>& given) {
  const DepthwiseRun<T> p = given;
  std::int64_t first = 0;
  for (; p.pixels >= sliding_pixels && p.pixels - first > 4; first += sliding_pixels)
    depthwise_tile<T, sliding_pixels>(p, first = std::min(first, p.pixels - sliding_pixels));
  for (; p.pixels >= 4 && p.pixels - first > 1; first += 4)
    depthwise_tile<T, 4>(p, first = std::min(first, p.pixels - 4));
  for (; first < p.pixels; ++first) depthwise_tile<T, 1>(p, first);
}

/// Adds `taps` columns of the filter to a tile, loading each input once for them all. The first tap lies on input
/// `start`, and the inputs outside `inside` are left out.
template <int stride, int taps, class T>
GRADWELL_INLINE void slide_columns(Vec<T> (&sums)[sliding_pixels], const DepthwiseRun<T>& p, const T* x, const T* w,
                                   std::int64_t start, Range inside) {
  constexpr int inputs = (sliding_pixels - 1) * stride + taps;
  const auto bits_below = [&](std::int64_t end) {
    return (1U << std::clamp<std::int64_t>(end - start, 0, inputs)) - 1;
  };
  const unsigned present = bits_below(inside.end) & ~bits_below(inside.begin);
  for (std::int64_t row = 0; row < p.tap_rows; ++row) {
    Vec<T> weights[taps];
    GRADWELL_UNROLL
    for (int tap = 0; tap < taps; ++tap) weights[tap] = load(w + row * p.filter_row_step + tap * p.channels);
    std::int64_t at = row * p.tap_row_step + start * p.tap_step;
    GRADWELL_UNROLL
    for (int input = 0; input < inputs; ++input, at += p.tap_step) {
      if (__builtin_expect((present & (1U << input)) == 0, 0)) continue;
      Vec<T> value = load(x + at);
#if GRADWELL_X86
      asm("" : "+v"(value), "+r"(at));  // or the compiler reloads it for each tap, and keeps a table of addresses
#endif
      GRADWELL_UNROLL
      for (int tap = 0; tap < taps; ++tap) {
        if (const int pixel = (input - tap) / stride;
            pixel * stride + tap == input && pixel >= 0 && pixel < sliding_pixels)
          sums[pixel] = multiply_add(value, weights[tap], sums[pixel]);
      }
    }
  }
}

/// A whole line, edges and all, where the stride is a small multiple of the dilation. `source` is the line's first
/// input that a tap meets, of `inputs`. The first pixel's first tap lies on number `start`, which is negative in
/// padding.
template <class T, int stride>
GRADWELL_LOOP void depthwise_line(const DepthwiseRun<T>& given, std::int64_t start, std::int64_t inputs) {
  const DepthwiseRun<T> p = given;
  for (std::int64_t first = 0; first < p.pixels;
       first += sliding_pixels, start += std::int64_t{stride} * sliding_pixels) {
    const std::int64_t pixels = p.pixels - first;
    const Range inside{0, std::min(inputs, start + (pixels - 1) * stride + p.tap_columns)};
    for (std::int64_t next = 0; next < p.channels; next += lanes<T>) {
      const std::int64_t at = std::min(next, p.channels - lanes<T>);
      const Vec<T> bias = p.bias != nullptr ? load(p.bias + at) : Vec<T>{};
      Vec<T> sums[sliding_pixels];
      GRADWELL_UNROLL
      for (Vec<T>& sum : sums) sum = bias;
      const T* const x = p.source + at;
      const T* const w = p.filter + at;
      std::int64_t tap = 0;
      for (; tap + 5 <= p.tap_columns; tap += 5)
        slide_columns<stride, 5>(sums, p, x, w + tap * p.channels, start + tap, inside);
      for (; tap + 3 <= p.tap_columns; tap += 3)
        slide_columns<stride, 3>(sums, p, x, w + tap * p.channels, start + tap, inside);
      for (; tap + 2 <= p.tap_columns; tap += 2)
        slide_columns<stride, 2>(sums, p, x, w + tap * p.channels, start + tap, inside);
      if (tap < p.tap_columns) slide_columns<stride, 1>(sums, p, x, w + tap * p.channels, start + tap, inside);
      T* to = p.target + first * p.target_step + at;
      GRADWELL_UNROLL
      for (int i = 0; i < sliding_pixels; ++i) {
        if (i < pixels) store(to + i * p.target_step, p.relu ? rectify(sums[i]) : sums[i]);
      }
    }
  }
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
