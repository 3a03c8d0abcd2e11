// The transforms of F(4×4, 3×3), with the points 0, ±p, ±q and infinity. Each is given in one dimension.

template <class V>
GRADWELL_INLINE V plus_times(V sum, double factor, V x) {
  return multiply_add(constant<V>(factor), x, sum);
}

/// The input transform: six pixels to six points.
struct PixelsToPoints : WinogradPoints {
  static constexpr int inputs = 6, outputs = 6;

  template <class V>
  GRADWELL_INLINE static void apply(const V (&x)[6], V (&y)[6]) {
    const V even_p = plus_times(x[4], -q * q, x[2]);
    const V odd_p = plus_times(x[3], -q * q, x[1]);
    const V even_q = plus_times(x[4], -p * p, x[2]);
    const V odd_q = plus_times(x[3], -p * p, x[1]);
    y[0] = plus_times(plus_times(x[4], -(p * p + q * q), x[2]), p * p * q * q, x[0]);
    y[1] = plus_times(even_p, p, odd_p);
    y[2] = plus_times(even_p, -p, odd_p);
    y[3] = plus_times(even_q, q, odd_q);
    y[4] = plus_times(even_q, -q, odd_q);
    y[5] = plus_times(plus_times(x[5], -(p * p + q * q), x[3]), p * p * q * q, x[1]);
  }
};

/// Evaluates a polynomial at the points: a filter's three taps, or four gradients of a tile.
template <int terms>
struct Evaluate : WinogradPoints {
  static constexpr int inputs = terms, outputs = 6;

  template <class V>
  GRADWELL_INLINE static void apply(const V (&x)[terms], V (&y)[6]) {
    y[0] = x[0];
    GRADWELL_UNROLL
    for (int i = 0; i < 2; ++i) {
      const double point = i == 0 ? p : q;
      const V even = plus_times(x[0], point * point, x[2]);
      const V odd = terms == 4 ? plus_times(x[1], point * point, x[terms - 1]) : x[1];
      y[2 * i + 1] = plus_times(even, point, odd);
      y[2 * i + 2] = plus_times(even, -point, odd);
    }
    y[5] = x[terms - 1];
    if constexpr (terms == 3) {
      GRADWELL_UNROLL
      for (int i = 0; i < 5; ++i) y[i] *= constant<V>(filter_scale(i));
    }
  }
};

/// The transpose of Evaluate: six points to a tile's four pixels, or to a filter's three gradients.
template <int terms>
struct Combine : WinogradPoints {
  static constexpr int inputs = 6, outputs = terms;

  template <class V>
  GRADWELL_INLINE static void apply(const V (&given)[6], V (&y)[terms]) {
    V x[5];
    GRADWELL_UNROLL
    for (int i = 0; i < 5; ++i) x[i] = terms == 3 ? given[i] * constant<V>(filter_scale(i)) : given[i];
    const V even_p = x[1] + x[2];
    const V odd_p = x[1] - x[2];
    const V even_q = x[3] + x[4];
    const V odd_q = x[3] - x[4];
    y[0] = x[0] + even_p + even_q;
    y[1] = plus_times(odd_p * constant<V>(p), q, odd_q);
    if constexpr (terms == 3) {
      y[2] = plus_times(plus_times(given[5], p * p, even_p), q * q, even_q);
    } else {
      y[2] = plus_times(even_p * constant<V>(p * p), q * q, even_q);
      y[3] = plus_times(plus_times(given[5], p * p * p, odd_p), q * q * q, odd_q);
    }
  }
};

/// Transforms each column of a square of vectors.
template <class Transform, class T>
GRADWELL_INLINE void transform_columns(Vec<T> (&rows)[Transform::outputs][Transform::inputs], const T* from,
                                       std::int64_t row_step, std::int64_t column_step) {
  GRADWELL_UNROLL
  for (int j = 0; j < Transform::inputs; ++j, from += column_step) {
    Vec<T> column[Transform::inputs];
    Vec<T> transformed[Transform::outputs];
    GRADWELL_UNROLL
    for (int i = 0; i < Transform::inputs; ++i) column[i] = load(from + i * row_step);
    Transform::apply(column, transformed);
    GRADWELL_UNROLL
    for (int i = 0; i < Transform::outputs; ++i) rows[i][j] = transformed[i];
  }
}

template <class Transform, class T>
GRADWELL_LOOP void transform_square(T* to, std::int64_t to_step, const T* from, std::int64_t row_step,
                                    std::int64_t column_step, std::int64_t channels) {
  for (std::int64_t at = 0; at < channels; at += lanes<T>) {
    Vec<T> rows[Transform::outputs][Transform::inputs];
    transform_columns<Transform>(rows, from + at, row_step, column_step);
    T* next = to + at;
    GRADWELL_UNROLL
    for (int i = 0; i < Transform::outputs; ++i) {
      Vec<T> row[Transform::outputs];
      Transform::apply(rows[i], row);
      GRADWELL_UNROLL
      for (int j = 0; j < Transform::outputs; ++j, next += to_step) store(next, row[j]);
    }
  }
}

/// Whether the tile's results are finite and large enough, relative to their rounding error. Both
/// arguments are per-lane sums of squares: `of_points` of sample points, whose errors reach the whole
/// tile, and `of_pixels` of each output pixel.
template <class T>
GRADWELL_INLINE bool is_above_noise(const WinogradTile<T>& tile, Vec<T> of_points, const Vec<T> (&of_pixels)[16]) {
  const T floor = tile.checks_range ? reduce_lanes<Add>(of_points) / T{max_cancellation * max_cancellation} : 0;
  alignas(16) T sums[16];
  GRADWELL_UNROLL
  for (int i = 0; i < 16; i += 4) baseline::store(sums + i, fold_each<Add>(of_pixels + i));
  if (tile.rows < 4 || tile.columns < 4) {
    for (int i = 0; i < 16; ++i) sums[i] = i / 4 < tile.rows && i % 4 < tile.columns ? sums[i] : floor;
  }
  auto least = baseline::load(sums);
  auto total = least;
  GRADWELL_UNROLL
  for (int i = 4; i < 16; i += 4) {
    const auto row = baseline::load(sums + i);
    least = row < least ? row : least;
    total += row;
  }
  return std::isfinite(floor + (total[0] + total[1]) + (total[2] + total[3])) &&
         std::min(std::min(least[0], least[1]), std::min(least[2], least[3])) >= floor;
}

/// Per channel, the smallest sum of squares along an edge of the tile, capped at `least`. An outlier in
/// the input leaves at least one edge unaffected. Edges with under three pixels in the image are
/// skipped: they are often small by chance.
template <class V>
GRADWELL_INLINE V min_edge_energy(const V (&pixels)[4][4], std::int64_t rows, std::int64_t columns, V least) {
  V sides[4]{};
  GRADWELL_UNROLL
  for (int i = 0; i < 4; ++i) {
    const V along[4]{pixels[0][i], pixels[rows - 1][i], pixels[i][0], pixels[i][columns - 1]};
    GRADWELL_UNROLL
    for (int side = 0; side < 4; ++side) {
      if (i < (side < 2 ? columns : rows)) sides[side] = multiply_add(along[side], along[side], sides[side]);
    }
  }
  if (columns > 2) least = smaller(smaller(sides[0], sides[1]), least);
  if (rows > 2) least = smaller(smaller(sides[2], sides[3]), least);
  return least;
}

/// Applies the output transform, bias and ReLU, and stores a full or partial tile. False if the accuracy check fails.
template <class T>
GRADWELL_LOOP bool write_tile(const WinogradTile<T>& given) {
  const WinogradTile<T> tile = given;
  // Non-temporal stores are fast only for whole cache lines, so a 32-byte vector is held until the other half is ready.
  constexpr std::int64_t line = 64 / sizeof(T);
  const bool streams = vector_bytes >= 32 && tile.streaming && tile.channels % line == 0;
  Vec<T> first_halves[16];
  GRADWELL_UNROLL
  for (Vec<T>& half : first_halves) half = Vec<T>{};
  Vec<T> of_points{};
  Vec<T> noise_over_side{};  // positive if one channel is inaccurate, which larger channels would hide in the sums
  Vec<T> of_pixels[16];
  GRADWELL_UNROLL
  for (Vec<T>& squares : of_pixels) squares = Vec<T>{};
  for (std::int64_t at = 0; at < tile.channels; at += lanes<T>) {
    const std::int64_t count = tile.channels - at;
    const Vec<T> bias = tile.bias != nullptr ? load(tile.bias + at, count) : Vec<T>{};
    const Vec<T> floor = splat(tile.relu ? T{0} : -std::numeric_limits<T>::infinity());
    Vec<T> rows[4][6];
    transform_columns<Combine<4>>(rows, tile.points + at, 6 * tile.point_step, tile.point_step);
    // Together these points depend on every input except the four corners, each of which affects only one output.
    Vec<T> of_own_points{};
    GRADWELL_UNROLL
    for (const int point : {3, 18, 21, 23, 33}) {
      const Vec<T> value = load(tile.points + at + point * tile.point_step);
      of_own_points = multiply_add(value, value, of_own_points);
    }
    of_points += of_own_points;
    const Vec<T> noise = of_own_points * splat(T{1} / (widest_channel_range * widest_channel_range));
    Vec<T> pixels[4][4];
    GRADWELL_UNROLL
    for (int i = 0; i < 4; ++i) Combine<4>::apply(rows[i], pixels[i]);
    const bool is_whole = tile.rows >= 4 && tile.columns >= 4;
    if (is_whole) {
      noise_over_side = larger(noise - min_edge_energy(pixels, 4, 4, noise), noise_over_side);
    } else {
      Vec<T> in_memory[4][4];  // so that `pixels` can stay in registers
      std::memcpy(in_memory, pixels, sizeof pixels);
      const Vec<T> side = min_edge_energy(in_memory, std::min<std::int64_t>(tile.rows, 4),
                                          std::min<std::int64_t>(tile.columns, 4), noise);
      noise_over_side = larger(noise - side, noise_over_side);
    }
    GRADWELL_UNROLL
    for (int i = 0; i < 16; ++i) {
      // Measure before adding the bias, since one channel's large bias would hide the error in all the others.
      Vec<T>& pixel = pixels[i / 4][i % 4];
      of_pixels[i] = multiply_add(pixel, pixel, of_pixels[i]);
      pixel = Larger::combine(floor, pixel + bias);
    }
    T* const first = tile.target + at;
    if (is_whole && count >= lanes<T>) {
      GRADWELL_UNROLL
      for (int i = 0; i < 16; ++i) {
        T* const to = first + i / 4 * tile.row_step + i % 4 * tile.column_step;
        if (!streams) {
          store(to, pixels[i / 4][i % 4]);
        } else if (vector_bytes == 32 && at % line == 0) {
          first_halves[i] = pixels[i / 4][i % 4];
        } else {
          if constexpr (vector_bytes == 32) store_streaming(to - lanes<T>, first_halves[i]);
          store_streaming(to, pixels[i / 4][i % 4]);
        }
      }
      continue;
    }
    alignas(64) T spilled[16 * lanes<T>];
    GRADWELL_UNROLL
    for (int i = 0; i < 16; ++i) store(spilled + i * lanes<T>, pixels[i / 4][i % 4]);
    for (std::int64_t i = 0; i < std::min<std::int64_t>(tile.rows, 4); ++i) {
      for (std::int64_t j = 0; j < std::min<std::int64_t>(tile.columns, 4); ++j) {
        store(first + i * tile.row_step + j * tile.column_step, load(spilled + (4 * i + j) * lanes<T>), count);
      }
    }
  }
  return is_above_noise(tile, of_points, of_pixels) && reduce_lanes<Larger>(noise_over_side) <= 0;
}

/// The largest absolute value in a matrix.
template <class T>
GRADWELL_LOOP T largest_size(const T* values, std::int64_t rows, std::int64_t row_step, std::int64_t columns) {
  Vec<T> highest{};
  Vec<T> lowest{};
  for (; rows > 0; --rows, values += row_step) {
    for (std::int64_t at = 0; at < columns; at += lanes<T>) {
      const Vec<T> some = load(values + at, columns - at);
      highest = larger(some, highest);
      lowest = smaller(some, lowest);
    }
  }
  return reduce_lanes<Larger>(larger(highest, -lowest));
}

template <class T>
inline constexpr WinogradLoops<T> winograd_loops{&transform_square<PixelsToPoints, T>,
                                                 &transform_square<Evaluate<3>, T>,
                                                 &transform_square<Evaluate<4>, T>,
                                                 &transform_square<Combine<3>, T>,
                                                 &write_tile<T>,
                                                 &largest_size<T>};
