// The leaves of the triangular solve, Cholesky and LU.

struct SubtractedProducts : PlainProducts {
  template <class V>
  GRADWELL_INLINE static V total(V sums) {
    return -sums;
  }
};

template <class T>
inline constexpr GemmLoops<T> subtracting_loops =
    make_gemm_loops<T, SubtractedProducts>(nullptr, std::make_index_sequence<std::size_t{3} * tile_vectors>{});

/// Solved rows are kept in whole vectors: a load cannot be served from a recent partial store.
template <int vectors, class T>
GRADWELL_INLINE void substitute_vectors(const Triangle<T>& triangle, RowBlock<T> x, std::int64_t columns) {
  Vec<T> solved[leaf_size][vectors];
  const std::int64_t a_step = triangle.upper ? -triangle.a.column_stride : triangle.a.column_stride;
  for (std::int64_t turn = 0; turn < triangle.size; ++turn) {
    const std::int64_t row = triangle.row_at(turn);
    const T* const a = triangle.a.at(row, triangle.row_at(0));
    Vec<T> sums[vectors];
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v) sums[v] = load(x.row(row) + v * lanes<T>, columns - v * lanes<T>);
    for (std::int64_t k = 0; k < turn; ++k) {
      const Vec<T> factor = splat(a[k * a_step]);
      GRADWELL_UNROLL
      for (int v = 0; v < vectors; ++v) sums[v] = multiply_add(-factor, solved[k][v], sums[v]);
    }
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v) solved[turn][v] = triangle.unit_diagonal ? sums[v] : sums[v] / a[turn * a_step];
  }
  for (std::int64_t turn = 0; turn < triangle.size; ++turn) {
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v)
      store(x.row(triangle.row_at(turn)) + v * lanes<T>, solved[turn][v], columns - v * lanes<T>);
  }
}

/// For a triangle of at most `leaf_size` rows.
template <class T>
GRADWELL_LOOP void substitute_leaf(const Triangle<T>& triangle, RowBlock<T> x, std::int64_t columns) {
  std::int64_t at = 0;
  for (; columns - at > 3 * lanes<T>; at += 4 * lanes<T>) substitute_vectors<4>(triangle, x.from(0, at), columns - at);
  for (; at < columns; at += lanes<T>) substitute_vectors<1>(triangle, x.from(0, at), columns - at);
}

/// y -= A x, where A has contiguous rows or columns.
template <class T>
GRADWELL_LOOP void subtract_times_vector(T* y, const Matrix<T>& a, const T* x, std::int64_t rows, std::int64_t depth) {
  constexpr std::int64_t streams = 4;
  if (a.column_stride == 1) {
    for (std::int64_t row = 0; row < rows; row += streams) {
      Vec<T> sums[streams] = {};
      for (std::int64_t k = 0; k < depth; k += lanes<T>) {
        const Vec<T> part = load(x + k, depth - k);
        GRADWELL_UNROLL
        for (int s = 0; s < streams; ++s)
          sums[s] = multiply_add(load(a.at(std::min(row + s, rows - 1), k), depth - k), part, sums[s]);
      }
      GRADWELL_UNROLL
      for (int s = 0; s < streams; ++s) {
        if (row + s < rows) y[row + s] -= reduce_lanes<Add>(sums[s]);
      }
    }
    return;
  }
  for (std::int64_t first = 0; first < depth; first += 2 * streams) {
    const std::int64_t end = std::min(depth, first + 2 * streams);
    for (std::int64_t row = 0; row < rows; row += lanes<T>) {
      Vec<T> sum{};
      for (std::int64_t k = first; k < end; ++k) sum = multiply_add(load(a.at(row, k), rows - row), splat(x[k]), sum);
      store(y + row, load(y + row, rows - row) - sum, rows - row);
    }
  }
}

/// Turns the upper triangle into U, where A = Uᵀ U, and the rest into zeros. Returns how many rows have a positive
/// pivot before one does not.
template <class T>
GRADWELL_LOOP std::int64_t cholesky_leaf(RowBlock<T> a, std::int64_t size) {
  alignas(64) T u[leaf_size][leaf_size];
  for (std::int64_t row = 0; row < size; ++row) {
    const std::int64_t first = row / lanes<T> * lanes<T>;
    for (std::int64_t at = 0; at < first; at += lanes<T>) store(u[row] + at, Vec<T>{});
    T root = 0;
    for (std::int64_t at = first; at < size; at += lanes<T>) {
      Vec<T> sum = load(a.row(row) + at, size - at);
      for (std::int64_t k = 0; k < row; ++k) sum = multiply_add(-splat(u[k][row]), load(u[k] + at), sum);
      if (at == first) {
        const T pivot = sum[row - first];
        if (!(pivot > 0)) return row;
        root = std::sqrt(pivot);
      }
      const Vec<T> column = lane_numbers<T>() + static_cast<T>(at - row);
      store(u[row] + at, select(column > 0, sum / root, select(column == 0, splat(root), Vec<T>{})));
    }
  }
  for (std::int64_t row = 0; row < size; ++row) {
    for (std::int64_t at = 0; at < size; at += lanes<T>) store(a.row(row) + at, load(u[row] + at), size - at);
  }
  return size;
}

/// The place of the first value whose magnitude is `largest`, or 0 if there is none.
template <class T>
GRADWELL_INLINE std::int64_t place_of_magnitude(const T* values, std::int64_t count, T largest) {
  std::int64_t at = 0;
  for (; at + 4 * lanes<T> < count; at += 4 * lanes<T>) {
    Vec<T> most{};
    GRADWELL_UNROLL
    for (int v = 0; v < 4; ++v) most = larger(absolute(load(values + at + v * lanes<T>)), most);
    if (reduce_lanes<Larger>(most) == largest) break;
  }
  for (; at < count; ++at) {
    if (std::abs(values[at]) == largest) return at;
  }
  return 0;
}

/// LU of a tall panel, whose columns are the rows of `panel`. Each has a vector's worth of zeros after its `rows`
/// values, so that no access is partial. `pivots` count from 0.
template <class T>
GRADWELL_LOOP void lu_panel(RowBlock<T> panel, std::int64_t rows, std::int64_t columns, std::int32_t* pivots) {
  for (std::int64_t j = 0; j < columns; ++j) {
    T* const column = panel.row(j);
    for (std::int64_t k = 0; k < j; ++k) {
      for (std::int64_t i = k + 1; i < j; ++i) column[i] -= panel.row(k)[i] * column[k];
    }
    Vec<T> most{};
    for (std::int64_t at = j; at < rows; at += lanes<T>) {
      Vec<T> sum = load(column + at);
      for (std::int64_t k = 0; k < j; ++k) sum = multiply_add(-splat(column[k]), load(panel.row(k) + at), sum);
      store(column + at, sum);
      most = larger(absolute(sum), most);
    }
    const std::int64_t best = j + place_of_magnitude(column + j, rows - j, reduce_lanes<Larger>(most));
    pivots[j] = static_cast<std::int32_t>(best);
    for (std::int64_t k = 0; k < columns; ++k) std::swap(panel.row(k)[j], panel.row(k)[best]);
    const T pivot = column[j];
    if (pivot == 0) continue;
    for (std::int64_t at = j + 1; at < rows; at += lanes<T>) store(column + at, load(column + at) / pivot);
  }
}

template <class T>
GRADWELL_LOOP void swap_rows(T* first, T* second, std::int64_t columns) {
  std::int64_t at = 0;
  for (; at + lanes<T> <= columns; at += lanes<T>) {
    const Vec<T> kept = load(first + at);
    store(first + at, load(second + at));
    store(second + at, kept);
  }
  for (; at < columns; ++at) std::swap(first[at], second[at]);
}
