// Micro-kernels for small linear layers: one for a single row, and one for many rows.

/// Multiplies one row by one packed panel. A row has too few accumulators to hide the multiply-add latency, so the
/// depth is interleaved over several sets of them.
template <class T, int vectors>
GRADWELL_INLINE void row_times_panel(const GemmProblem<T>& p, std::int64_t first) {
  constexpr int ways = 8 / vectors;
  constexpr std::int64_t width = tile_vectors * lanes<T>;
  const T* a = p.a.data;
  const T* b = p.b.at(0, first);
  const std::int64_t a_step = p.a.column_stride;
  const std::int64_t columns = p.columns - first;
  Vec<T> sums[ways * vectors];
  GRADWELL_UNROLL
  for (int i = 0; i < ways * vectors; ++i) {
    sums[i] = i < vectors && p.bias != nullptr ? load(p.bias + first + i * lanes<T>, columns - i * lanes<T>) : Vec<T>{};
  }
  std::int64_t left = p.depth;
  for (; left >= ways; left -= ways, a += ways * a_step, b += ways * width) {
    GRADWELL_UNROLL
    for (int i = 0; i < ways * vectors; ++i) {
      const int way = i / vectors;
      sums[i] = multiply_add(splat(a[way * a_step]), load(b + way * width + i % vectors * lanes<T>), sums[i]);
    }
  }
  for (; left > 0; --left, a += a_step, b += width) {
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v) sums[v] = multiply_add(splat(*a), load(b + v * lanes<T>), sums[v]);
  }
  GRADWELL_UNROLL
  for (int half = ways / 2 * vectors; half >= vectors; half /= 2) {
    GRADWELL_UNROLL
    for (int i = 0; i < half; ++i) sums[i] += sums[half + i];
  }
  GRADWELL_UNROLL
  for (int v = 0; v < vectors; ++v) {
    store(p.c + first + v * lanes<T>, p.relu ? rectify(sums[v]) : sums[v], columns - v * lanes<T>);
  }
}

template <class T>
GRADWELL_LOOP void row_times_panels(const GemmProblem<T>& p) {
  for (std::int64_t first = 0; first < p.columns; first += tile_vectors * lanes<T>) {
    const std::int64_t left = p.columns - first;
    if (left <= lanes<T>) {
      row_times_panel<T, 1>(p, first);
    } else if (left <= 2 * lanes<T> || tile_vectors == 2) {
      row_times_panel<T, 2>(p, first);
    } else if (left <= 3 * lanes<T>) {
      row_times_panel<T, tile_vectors == 2 ? 2 : 3>(p, first);
    } else {
      row_times_panel<T, tile_vectors>(p, first);
    }
  }
}

template <class T, std::size_t outputs>
GRADWELL_INLINE void outputs_across_rows(const GemmProblem<T>& p, T* to, const T* from, std::int64_t first) {
  constexpr std::int64_t width = tile_vectors * lanes<T>;
  const T* weights[outputs];
  Vec<T> sums[outputs][tile_vectors];
  GRADWELL_UNROLL
  for (std::size_t j = 0; j < outputs; ++j) {
    // With an odd number left, the last is computed twice.
    const std::int64_t column = std::min(first + static_cast<std::int64_t>(j), p.columns - 1);
    weights[j] = p.b.at(0, column);
    GRADWELL_UNROLL
    for (int v = 0; v < tile_vectors; ++v) sums[j][v] = splat(p.bias != nullptr ? p.bias[column] : T{0});
  }
  const std::int64_t step = p.b.row_stride;
  for (std::int64_t left = p.depth, at = 0; left != 0; --left, at += step, from += width)
    add_outer_product(sums, weights, at, from);
  const bool relu = p.relu;
  to += first * width;
  GRADWELL_UNROLL
  for (std::size_t i = 0; i < outputs * tile_vectors; ++i) {
    const Vec<T> sum = sums[i / tile_vectors][i % tile_vectors];
    store(to + i * lanes<T>, relu ? rectify(sum) : sum);
  }
}

/// Computes a layer for one tile's width of rows, one row per lane: `from` and `to` are [features, rows]. This fills
/// every lane however narrow the layer is, and B needs no packing. `to` must have room for an even number of features.
template <class T>
GRADWELL_LOOP void layer_across_rows(const GemmProblem<T>& p, T* to, const T* from) {
  std::int64_t first = 0;
  // Two outputs have too few accumulators to hide latency, so split eight as 4 + 4, not 6 + 2.
  for (; p.columns - first > 8 || (p.columns - first > 4 && p.columns - first <= 6); first += 6)
    outputs_across_rows<T, 6>(p, to, from, first);
  for (; p.columns - first > 2; first += 4) outputs_across_rows<T, 4>(p, to, from, first);
  if (first < p.columns) outputs_across_rows<T, 2>(p, to, from, first);
}
