// Packs a block of an image, or a filter, into the channels-last order that the convolution micro-kernels read.

/// Transposes a square one vector wide. Copies it to a local buffer first, since its rows may all map to one cache set.
template <class T>
GRADWELL_INLINE void transpose_square(T* to, std::int64_t to_step, const T* from, std::int64_t from_step,
                                      std::int64_t pixels, std::int64_t channels) {
  constexpr std::int64_t piece = 16 / sizeof(T);
  alignas(64) T square[lanes<T> * lanes<T>];
  for (std::int64_t i = 0; i < lanes<T>; ++i) {
    store(square + i * lanes<T>, i < channels ? load(from + i * from_step, pixels) : Vec<T>{});
    if (i >= channels) continue;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): 256 bytes ahead
    __builtin_prefetch(from + i * from_step + 256 / sizeof(T), 0, 2);
  }
  for (std::int64_t first = 0; first < std::min(pixels, lanes<T>); first += piece) {
    Vec<T> parts[piece];
    GRADWELL_UNROLL
    for (std::int64_t i = 0; i < piece; ++i) parts[i] = load_pieces(square + i * lanes<T> + first, piece * lanes<T>);
    transpose_pieces(parts);
    GRADWELL_UNROLL
    for (std::int64_t i = 0; i < piece; ++i) {
      if (first + i < pixels) store(to + (first + i) * to_step, parts[i]);
    }
  }
}

/// Transposes a vector's width of channels, for at least one piece's width of pixels. The last piece may overlap.
template <class T>
GRADWELL_INLINE void transpose_lines(T* to, std::int64_t to_step, const T* from, std::int64_t from_step,
                                     std::int64_t pixels) {
  constexpr std::int64_t piece = 16 / sizeof(T);
  for (std::int64_t next = 0; next < pixels; next += piece) {
    const std::int64_t first = std::min(next, pixels - piece);
    Vec<T> parts[piece];
    GRADWELL_UNROLL
    for (std::int64_t i = 0; i < piece; ++i) parts[i] = load_pieces(from + i * from_step + first, piece * from_step);
    transpose_pieces(parts);
    GRADWELL_UNROLL
    for (std::int64_t i = 0; i < piece; ++i) store(to + (first + i) * to_step, parts[i]);
  }
}

/// Interleaves as few planes as a colour image has, a piece's width of pixels at a time, and returns how many pixels it
/// did. Each store may run into the next pixel, which is written after it.
template <class T>
GRADWELL_INLINE std::int64_t interleave_planes(T* to, std::int64_t to_step, const Matrix<T>& from, std::int64_t pixels,
                                               std::int64_t channels) {
  constexpr std::int64_t piece = 16 / sizeof(T);
  std::int64_t first = 0;
  for (; first + piece <= pixels; first += piece) {
    baseline::Vec<T> parts[piece];
    GRADWELL_UNROLL
    for (std::int64_t i = 0; i < piece; ++i)
      parts[i] = i < channels ? baseline::load(from.at(first, i)) : baseline::Vec<T>{};
    baseline::transpose_pieces(parts);
    GRADWELL_UNROLL
    for (std::int64_t i = 0; i < piece; ++i) baseline::store(to + (first + i) * to_step, parts[i]);
  }
  return first;
}

/// Copies a pixels × channels matrix into channels-last order. Zeros the rest of each pixel's last vector, as far as
/// `to_step` leaves room. May write up to one vector past the last pixel.
template <class T>
GRADWELL_LOOP void stage_pixels(T* to, std::int64_t to_step, const Matrix<T>& given, std::int64_t pixels,
                                std::int64_t channels) {
  const Matrix<T> from = given;
  if (from.column_stride == 1) {
    for (std::int64_t pixel = 0; pixel < pixels; ++pixel, to += to_step) {
      const T* source = from.data + pixel * from.row_stride;
      for (std::int64_t at = 0; at < channels; at += lanes<T>) store(to + at, load(source + at, channels - at));
    }
    return;
  }
  const std::int64_t last = channels - channels % lanes<T>;
  const bool is_last_squared = 4 * (channels - last) > lanes<T>;
  const std::int64_t squared = from.row_stride != 1 ? 0 : is_last_squared ? channels : last;
  // Go backwards, since storing a partial last vector may overwrite the start of the next pixel.
  for (std::int64_t at = round_up(squared, lanes<T>) - lanes<T>; at >= 0; at -= lanes<T>) {
    // A set of the first-level cache holds 8 lines.
    const bool may_thrash = lanes<T> > 8 && from.column_stride * sizeof(T) % 2048 == 0;
    if (at < last && pixels * sizeof(T) >= 16 && !may_thrash) {
      transpose_lines(to + at, to_step, from.at(0, at), from.column_stride, pixels);
      continue;
    }
    for (std::int64_t pixel = 0; pixel < pixels; pixel += lanes<T>) {
      transpose_square(to + pixel * to_step + at, to_step, from.at(pixel, at), from.column_stride, pixels - pixel,
                       channels - at);
    }
  }
  if (squared == channels) return;
  if (last < channels && last + lanes<T> <= to_step) {
    for (std::int64_t pixel = 0; pixel < pixels; ++pixel) store(to + pixel * to_step + last, Vec<T>{});
  }
  const bool are_few = last == 0 && from.row_stride == 1 && channels > 1 && channels * sizeof(T) <= 16;
  const std::int64_t done = are_few ? interleave_planes(to, to_step, from, pixels, channels) : 0;
  for (std::int64_t at = squared; at < channels; ++at) {
    for (std::int64_t pixel = done; pixel < pixels; ++pixel) to[pixel * to_step + at] = *from.at(pixel, at);
  }
}
