// Pooling and resampling for one output row: of pixels, vectorized across their channels, or of one plane.

template <class T>
using Positions = Vector<std::make_signed_t<UnsignedLike<T>>, vector_bytes>;

template <class T>
using StoredPositions = Vector<std::int32_t, lanes<T> * 4>;

/// The first of equal values wins, and a NaN beats any number.
template <class V, class P>
GRADWELL_INLINE void keep_larger(V& best, P& chosen, V x, P here) {
  // NOLINTBEGIN(misc-redundant-expression)
  chosen = select(x != x, here, select(x > best, here, chosen));
  best = select(x != x, x, Larger::combine(x, best));
  // NOLINTEND(misc-redundant-expression)
}

template <class T>
GRADWELL_INLINE void store_positions(std::int32_t* to, Positions<T> chosen, std::int64_t count) {
  if constexpr (sizeof(T) == 4) {
    store(to, chosen, count);
  } else {
    for (std::int64_t i = 0; i < std::min(count, lanes<T>); ++i) to[i] = static_cast<std::int32_t>(chosen[i]);
  }
}

/// Loads `count` values, or a vector's worth, that lie `step` apart.
template <class T>
GRADWELL_INLINE Vec<T> load_spaced(const T* first, std::int64_t step, std::int64_t count) {
  if (step == 1) return load(first, count);
  if (step == 2) {
    const std::int64_t extent = 2 * count - 1;
    const Vec<T> high = extent > lanes<T> ? load(first + lanes<T>, extent - lanes<T>) : Vec<T>{};
    return even_lanes(load(first, extent), high, std::make_index_sequence<vector_bytes / sizeof(T)>{});
  }
  Vec<T> values{};
  GRADWELL_UNROLL
  for (std::int64_t i = 0; i < lanes<T>; ++i) values[i] = first[std::min(i, count - 1) * step];
  return values;
}

/// A dilated window may miss the image: that gives -inf, at position -1.
template <class T>
GRADWELL_LOOP void max_pool_pixels(const PooledRow<T>& given, std::int32_t* positions) {
  PooledRow<T> p = given;
  const std::int64_t dilation = p.columns->dilation;
  for (const Span columns : p.columns->spans) {
    const std::int64_t first = p.rows.empty() || columns.begin >= columns.end ? -1 : p.rows[0].position + columns.begin;
    for (std::int64_t at = 0; at < p.channels; at += lanes<T>) {
      const std::int64_t count = p.channels - at;
      Vec<T> best = splat(-std::numeric_limits<T>::infinity());
      auto chosen = constant<Positions<T>>(first);
      for (const SourceRow<T>& row : p.rows) {
        for (std::int64_t column = columns.begin; column < columns.end; column += dilation) {
          keep_larger(best, chosen, load(p.input + row.offset + column * p.input_step + at, count),
                      constant<Positions<T>>(row.position + column));
        }
      }
      store(p.output + at, best, count);
      if (positions != nullptr) store_positions<T>(positions + at, chosen, count);
    }
    p.output += p.output_step;
    if (positions != nullptr) positions += p.output_step;
  }
}

/// Pools `count` windows from `at`, one in each lane, whose inputs lie `step` apart.
template <bool has_positions, class T>
GRADWELL_INLINE void max_pool_windows(const PooledRow<T>& p, std::int32_t* positions, std::int64_t at,
                                      std::int64_t count, std::int64_t step) {
  const AxisTaps<T>& taps = *p.columns;
  const Span columns = taps.spans.data()[at];
  Vec<T> best = splat(-std::numeric_limits<T>::infinity());
  auto chosen =
      constant<Positions<T>>(p.rows.empty() || columns.begin >= columns.end ? -1 : p.rows[0].position + columns.begin);
  for (const SourceRow<T>& row : p.rows) {
    for (std::int64_t column = columns.begin; column < columns.end; column += taps.dilation) {
      keep_larger(best, chosen, load_spaced(p.input + row.offset + column * p.input_step, step, count),
                  constant<Positions<T>>(row.position + column));
    }
  }
  store(p.output + at * p.output_step, best, count);
  if constexpr (has_positions) {
    const auto starts =
        __builtin_convertvector(lane_numbers<T>(), Positions<T>) * constant<Positions<T>>(taps.regular_step);
    store_positions<T>(positions + at * p.output_step, select(chosen < 0, chosen, chosen + starts), count);
  }
}

/// Pools one window of adjacent columns, with those in the lanes. False if it holds a NaN or only -inf.
template <class T>
GRADWELL_INLINE bool max_pool_wide_window(const PooledRow<T>& p, std::int32_t* positions, std::int64_t at) {
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  const Span columns = p.columns->spans.data()[at];
  Vec<T> best = splat(lowest);
  Vec<T> total{};  // shows a NaN
  Positions<T> chosen{};
  for (const SourceRow<T>& row : p.rows) {
    for (std::int64_t column = columns.begin; column < columns.end; column += lanes<T>) {
      const Vec<T> x = load(p.input + row.offset + column, columns.end - column, lowest);
      chosen = select(x > best, constant<Positions<T>>(row.position + column), chosen);
      best = larger(x, best);
      total += x;
    }
  }
  const T largest = reduce_lanes<Larger>(best);
  if (largest == lowest || std::isnan(reduce_lanes<Add>(total))) return false;
  p.output[at * p.output_step] = largest;
  if (positions == nullptr) return true;
  chosen += __builtin_convertvector(lane_numbers<T>(), Positions<T>);
  chosen = select(best == splat(largest), -chosen, constant<Positions<T>>(-INT32_MAX));
  positions[at * p.output_step] = static_cast<std::int32_t>(-reduce_lanes<Larger>(chosen));
  return true;
}

/// Evenly spaced windows share a vector, and any other takes one by itself.
template <class T, bool has_positions>
GRADWELL_LOOP void max_pool_plane_row(const PooledRow<T>& p, std::int32_t* positions) {
  const AxisTaps<T>& taps = *p.columns;
  const bool are_wide =
      taps.longest > 4 && taps.dilation == 1 && p.input_step == 1 && taps.regular_step != 1 && taps.regular_step != 2;
  const Span regular = p.output_step == 1 && !are_wide ? taps.regular : Span{0, 0};
  const std::int64_t step = taps.regular_step * p.input_step;
  for (std::int64_t at = 0, end = std::ssize(taps.spans); at < end;) {
    if (at == regular.begin && step == 1) {
      for (; at + lanes<T> < regular.end; at += lanes<T>)
        max_pool_windows<has_positions>(p, positions, at, lanes<T>, 1);
    } else if (at == regular.begin && step == 2) {
      for (; at + lanes<T> < regular.end; at += lanes<T>)
        max_pool_windows<has_positions>(p, positions, at, lanes<T>, 2);
    }
    const std::int64_t count = at >= regular.begin && at < regular.end ? std::min(regular.end - at, lanes<T>) : 1;
    if (!are_wide || !max_pool_wide_window(p, positions, at))
      max_pool_windows<has_positions>(p, positions, at, count, count > 1 ? step : 1);
    at += count;
  }
}

/// Each pixel sums the gradients of the windows that chose it.
template <class T>
GRADWELL_LOOP void route_pixels(const PooledRow<T>& given, const std::int32_t* positions) {
  PooledRow<T> p = given;
  for (const Span columns : p.columns->spans) {
    const auto here = constant<Positions<T>>(p.position++);
    for (std::int64_t at = 0; at < p.channels; at += lanes<T>) {
      const std::int64_t count = p.channels - at;
      Vec<T> total{};
      for (const SourceRow<T>& row : p.rows) {
        for (std::int64_t column = columns.begin; column < columns.end; ++column) {
          const std::int64_t offset = row.offset + column * p.input_step + at;
          const Vec<std::int32_t> loaded = load(positions + offset, std::min(count, lanes<T>));
          StoredPositions<T> stored;
          std::memcpy(&stored, &loaded, sizeof(stored));
          total +=
              select(__builtin_convertvector(stored, Positions<T>) == here, load(p.input + offset, count), Vec<T>{});
        }
      }
      store(p.output + at, total, count);
    }
    p.output += p.output_step;
  }
}

/// `vectors` of one pixel's channels, from `at`.
template <int vectors, class T>
GRADWELL_INLINE void resample_channels(const PooledRow<T>& p, Span columns, const T* weights, std::int64_t at) {
  const std::int64_t count = vectors == 1 ? p.channels - at : lanes<T>;
  Vec<T> totals[vectors] = {};
  for (const SourceRow<T>& row : p.rows) {
    Vec<T> of_row[vectors] = {};
    const T* x = p.input + row.offset + columns.begin * p.input_step + at;
    for (std::int64_t j = 0; j < columns.end - columns.begin; ++j, x += p.input_step) {
      GRADWELL_UNROLL
      for (int v = 0; v < vectors; ++v)
        of_row[v] = multiply_add(splat(weights[j]), load(x + v * lanes<T>, count), of_row[v]);
    }
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v) totals[v] = multiply_add(splat(row.weight), of_row[v], totals[v]);
  }
  GRADWELL_UNROLL
  for (int v = 0; v < vectors; ++v) store(p.output + at + v * lanes<T>, totals[v], count);
}

template <class T>
GRADWELL_LOOP void resample_pixels(const PooledRow<T>& given) {
  PooledRow<T> p = given;
  const T* weights = p.columns->weights.data();
  const std::int64_t longest = p.columns->longest;
  for (const Span columns : p.columns->spans) {
    std::int64_t at = 0;
    for (; at + 4 * lanes<T> <= p.channels; at += 4 * lanes<T>) resample_channels<4>(p, columns, weights, at);
    for (; at + 2 * lanes<T> <= p.channels; at += 2 * lanes<T>) resample_channels<2>(p, columns, weights, at);
    for (; at < p.channels; at += lanes<T>) resample_channels<1>(p, columns, weights, at);
    p.output += p.output_step;
    weights += longest;
  }
}

/// The weighted sums along a row. Those with `usual` taps take an unrolled loop.
template <int usual, class T>
GRADWELL_INLINE void resample_line(const PooledRow<T>& p, const T* line) {
  const std::int64_t step = p.output_step;
  const T* weights = p.columns->weights.data();
  const std::int64_t longest = p.columns->longest;
  T* to = p.output;
  for (const Span columns : p.columns->spans) {
    const T* const first = line + columns.begin;
    const std::int64_t count = columns.end - columns.begin;
    T total = 0;
    if constexpr (usual == 0) {
      Vec<T> totals{};
      for (std::int64_t j = 0; j < count; j += lanes<T>)
        totals = multiply_add(load(weights + j, count - j), load(first + j, count - j), totals);
      total = reduce_lanes<Add>(totals);
    } else if (count == usual) {
      total = weights[0] * first[0];
      GRADWELL_UNROLL
      for (int j = 1; j < usual; ++j) total += weights[j] * first[j];
    } else {
      for (std::int64_t j = 0; j < count; ++j) total += weights[j] * first[j];
    }
    *std::exchange(to, to + step) = total;
    weights += longest;
  }
}

/// The same, computing each run of equal outputs once. They must be adjacent.
template <class T>
GRADWELL_INLINE void resample_runs(const PooledRow<T>& p, const T* line) {
  const AxisTaps<T>& taps = *p.columns;
  for (std::int64_t at = 0, width = std::ssize(taps.spans); at < width;) {
    const Span columns = taps.spans.data()[at];
    const T* weights = taps.weights.data() + at * taps.longest;
    T total = 0;
    for (std::int64_t column = columns.begin; column < columns.end; ++column) total += *weights++ * line[column];
    // The next run overwrites what this one writes too far.
    const std::int64_t end = at + taps.alike.data()[at];
    for (; at < end; at += lanes<T>) store(p.output + at, splat(total), width - at);
    at = end;
  }
}

/// Blends the rows first, so that each is read once.
template <class T>
GRADWELL_LOOP void resample_plane_row(const PooledRow<T>& p) {
  const bool is_one_row = p.rows.size() == 1 && p.rows[0].weight == 1 && p.input_step == 1;
  for (std::int64_t at = 0; !is_one_row && at < p.input_width; at += lanes<T>) {
    const std::int64_t count = std::min(p.input_width - at, lanes<T>);
    Vec<T> total{};
    for (const SourceRow<T>& row : p.rows)
      total = multiply_add(splat(row.weight),
                           load_spaced(p.input + row.offset + at * p.input_step, p.input_step, count), total);
    store(p.room + at, total);
  }
  const T* const line = is_one_row ? p.input + p.rows[0].offset : p.room;
  if (p.output_step == 1 && 4 * p.columns->distinct <= std::ssize(p.columns->spans)) return resample_runs(p, line);
  switch (p.columns->longest) {
    case 1:
      return resample_line<1>(p, line);
    case 2:
      return resample_line<2>(p, line);
    case 3:
      return resample_line<3>(p, line);
    case 4:
      return resample_line<4>(p, line);
    default:
      return resample_line<0>(p, line);
  }
}
