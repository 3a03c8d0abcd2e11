// The GEMM micro-kernels, and the routine that packs B for them.

/// Vectors per row of the outer-product tile. With 6 rows, the accumulators take 12 of 16 registers, or 24 of 32.
inline constexpr int tile_vectors = vector_registers / 8;

template <class V>
GRADWELL_INLINE V rectify(V x) {
  return select(x <= 0, V{}, x);
}

/// Stores a partial tile. All tile sizes share this one function, which keeps their code small.
template <class T>
GRADWELL_LOOP void store_short_tile(const GemmProblem<T>& p, T* c, const T* sums, std::int64_t step, std::int64_t rows,
                                    std::int64_t columns) {
  for (std::int64_t r = 0; r < rows; ++r, c += p.c_step, sums += step) {
    for (std::int64_t at = 0; at < columns; at += lanes<T>) {
      Vec<T> value = load(sums + at);
      if (p.accumulate) value += load(c + at, columns - at);
      store(c + at, p.relu ? rectify(value) : value, columns - at);
    }
  }
}

/// The micro-kernel's multiply-add, for float and double. pairs_loops.inl has versions for 16-bit numbers.
struct PlainProducts {
  template <class V>
  GRADWELL_INLINE static V add(V a, V b, V sums) {
    return multiply_add(a, b, sums);
  }
  template <class V>
  GRADWELL_INLINE static V total(V sums) {
    return sums;
  }
};

template <class Products = PlainProducts, class T, std::size_t rows, std::size_t vectors>
GRADWELL_INLINE void add_outer_product(Vec<T> (&sums)[rows][vectors], const T* const (&a_rows)[rows], std::int64_t a_at,
                                       const T* b) {
  Vec<T> b_row[vectors];
  GRADWELL_UNROLL
  for (std::size_t v = 0; v < vectors; ++v) b_row[v] = load(b + v * lanes<T>);
  GRADWELL_UNROLL
  for (std::size_t r = 0; r < rows; ++r) {
    const Vec<T> a = splat(a_rows[r][a_at]);
    GRADWELL_UNROLL
    for (std::size_t v = 0; v < vectors; ++v) sums[r][v] = Products::add(a, b_row[v], sums[r][v]);
  }
}

/// Multiplies a strip of A by panels of B, as outer products: a column of the strip times a row of the panel.
template <class T, int rows, int vectors, class Products>
GRADWELL_LOOP void outer_tiles(const Strip<T>& strip) {
  constexpr std::int64_t width = vectors * lanes<T>;
  const std::int64_t a_step = strip.a.column_stride;
  const std::int64_t b_step = strip.b.row_stride;
  // A strip may be a row short. Its last row is then computed twice and stored twice.
  const std::int64_t last_row = strip.rows - 1;
  const T* a_rows[rows];
  GRADWELL_UNROLL
  for (int r = 0; r < rows; ++r) a_rows[r] = strip.a.at(r + 1 < rows ? r : last_row, 0);

  const T* panel = strip.b.data;
  for (std::int64_t first = 0; first < strip.columns; first += width, panel += strip.panel_step) {
    const std::int64_t columns = strip.columns - first;
    Vec<T> sums[rows][vectors];
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const std::int64_t count = v + 1 < vectors ? lanes<T> : columns - v * lanes<T>;
      const Vec<T> start = strip.bias != nullptr ? load(strip.bias + first + v * lanes<T>, count) : Vec<T>{};
      GRADWELL_UNROLL
      for (int r = 0; r < rows; ++r) sums[r][v] = start;
    }
    T* c_rows[rows];
    GRADWELL_UNROLL
    for (int r = 0; r < rows; ++r) {
      c_rows[r] = strip.c + (r + 1 < rows ? r : last_row) * strip.c_step + first;
      GRADWELL_UNROLL
      for (std::int64_t at = 0; at < width; at += 64 / sizeof(T)) __builtin_prefetch(c_rows[r] + at, 1);
    }

    // Each tile prefetches part of the next strip, which would otherwise begin with cache misses.
    if (a_step == 1 && strip.depth >= 128 && first < strip.depth) {
      GRADWELL_UNROLL
      for (int r = 0; r < rows; ++r) __builtin_prefetch(a_rows[r] + strip_rows * strip.a.row_stride + first, 0, 2);
    }

    const T* b = panel;
    std::int64_t a_at = 0;
    std::int64_t steps = strip.depth;
    // Only the full tile, which does nearly all the work, is worth unrolling. Use the pragma: g++ spills the
    // accumulators if the loop is unrolled by hand.
    if constexpr (rows == strip_rows && vectors == tile_vectors) {  // NOLINT(bugprone-branch-clone)
      GRADWELL_UNROLL_BY_4
      for (; steps != 0; --steps, a_at += a_step, b += b_step) add_outer_product<Products>(sums, a_rows, a_at, b);
    } else {
      for (; steps != 0; --steps, a_at += a_step, b += b_step) add_outer_product<Products>(sums, a_rows, a_at, b);
    }

    GRADWELL_UNROLL
    for (int i = 0; i < rows * vectors; ++i)
      sums[i / vectors][i % vectors] = Products::total(sums[i / vectors][i % vectors]);
    if (columns < width) {
      alignas(64) T spilled[rows * width];
      GRADWELL_UNROLL
      for (int i = 0; i < rows * vectors; ++i) store(spilled + i * lanes<T>, sums[i / vectors][i % vectors]);
      return store_short_tile<T>(strip, c_rows[0], spilled, width, strip.rows, columns);
    }
    if (strip.accumulate) {
      GRADWELL_UNROLL
      for (int i = 0; i < rows * vectors; ++i) {
        sums[i / vectors][i % vectors] += load(c_rows[i / vectors] + i % vectors * lanes<T>);
      }
    }
    if (strip.relu) {
      GRADWELL_UNROLL
      for (int i = 0; i < rows * vectors; ++i) {
        sums[i / vectors][i % vectors] = rectify(sums[i / vectors][i % vectors]);
      }
    }
    GRADWELL_UNROLL
    for (int i = 0; i < rows * vectors; ++i) {
      store(c_rows[i / vectors] + i % vectors * lanes<T>, sums[i / vectors][i % vectors]);
    }
  }
}

/// Packs a block of B into panels, each `depth` rows by one tile's width. The last vector is zero-padded.
template <class T>
GRADWELL_LOOP void pack_panels(T* panels, const Matrix<T>& given, std::int64_t depth, std::int64_t columns) {
  constexpr std::int64_t width = tile_vectors * lanes<T>;
  constexpr std::int64_t piece = 16 / sizeof(T);
  const Matrix<T> b = given;
  if (b.column_stride == 1) {
    for (std::int64_t first_k = 0; first_k < depth; first_k += 8) {
      for (std::int64_t first = 0; first < columns; first += width) {
        for (std::int64_t k = first_k; k < std::min(depth, first_k + 8); ++k) {
          GRADWELL_UNROLL
          for (std::int64_t at = 0; at < width; at += lanes<T>) {
            if (first + at >= columns) break;
            store(panels + first * depth + k * width + at,
                  load(b.data + k * b.row_stride + first + at, columns - first - at));
          }
        }
      }
    }
    return;
  }
  for (std::int64_t first = 0; first < columns; first += lanes<T>) {
    T* const target = panels + first / width * width * depth + first % width;
    const std::int64_t count = std::min(lanes<T>, columns - first);
    std::int64_t k = 0;
    for (; b.row_stride == 1 && count == lanes<T> && k + piece <= depth; k += piece) {
      // Prefetch the next columns: they start new streams, which the hardware prefetcher would detect too late.
      const std::int64_t ahead = k % (4 * piece) / piece * (lanes<T> / 4);
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < lanes<T> / 4; ++i) __builtin_prefetch(b.at(k, first + lanes<T> + ahead + i));
      Vec<T> square[piece];
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < piece; ++i) {
        square[i] = load_pieces(b.data + (first + i) * b.column_stride + k, piece * b.column_stride);
      }
      transpose_pieces(square);
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < piece; ++i) store(target + (k + i) * width, square[i]);
    }
    for (; k < depth; ++k) {
      store(target + k * width, Vec<T>{});
      for (std::int64_t i = 0; i < count; ++i) target[k * width + i] = *b.at(k, first + i);
    }
  }
}

template <class T, int rows>
GRADWELL_INLINE void add_products(Vec<T> (&sums)[rows][dot_columns], const T* a, std::int64_t a_step,
                                  const T* const (&b)[dot_columns], std::int64_t k, std::int64_t count) {
  Vec<T> a_parts[rows];
  GRADWELL_UNROLL
  for (int r = 0; r < rows; ++r) a_parts[r] = load(a + r * a_step + k, count);
  GRADWELL_UNROLL
  for (int j = 0; j < dot_columns; ++j) {
    Vec<T> b_part = load(b[j] + k, count);
#if GRADWELL_X86
    asm("" : "+v"(b_part));  // keeps it in a register, or the compiler reloads it for each row
#endif
    GRADWELL_UNROLL
    for (int r = 0; r < rows; ++r) sums[r][j] = multiply_add(a_parts[r], b_part, sums[r][j]);
  }
}

/// Multiplies rows of A by `dot_columns` columns of B, as dot products. Both are contiguous along the depth,
/// as a linear layer's input and weight are, so nothing is packed.
template <class T, int rows>
GRADWELL_INLINE void dot_tile(const GemmProblem<T>& p, std::int64_t row, std::int64_t column) {
  constexpr int piece = 16 / sizeof(T);
  using Piece = Vector<T, 16>;
  const std::int64_t columns = std::min<std::int64_t>(dot_columns, p.columns - column);
  const T* b[dot_columns];
  GRADWELL_UNROLL
  for (int j = 0; j < dot_columns; ++j) b[j] = p.b.at(0, column + (j < columns ? j : 0));
  const T* a = p.a.at(row, 0);

  Vec<T> sums[rows][dot_columns];
  GRADWELL_UNROLL
  for (int r = 0; r < rows; ++r) {
    GRADWELL_UNROLL
    for (int j = 0; j < dot_columns; ++j) sums[r][j] = Vec<T>{};
  }
  std::int64_t k = 0;
  for (; k + lanes<T> <= p.depth; k += lanes<T>) add_products<T, rows>(sums, a, p.a.row_stride, b, k, lanes<T>);
  if (const std::int64_t rest = p.depth - k; rest > 0 && rest < lanes<T>) {
    add_products<T, rows>(sums, a, p.a.row_stride, b, k, rest);
  }

  constexpr int pieces = dot_columns / piece;
  Piece totals[rows * pieces];
  GRADWELL_UNROLL
  for (int i = 0; i < rows * pieces; ++i) totals[i] = fold_each<Add>(sums[i / pieces] + i % pieces * piece);
  T* const c = p.c + row * p.c_step + column;
  if (columns < dot_columns) {
    T spilled[rows * dot_columns];
    GRADWELL_UNROLL
    for (int i = 0; i < rows * pieces; ++i) baseline::store(spilled + i * piece, totals[i]);
    return store_short_dots(p, spilled, row, rows, column);
  }
  GRADWELL_UNROLL
  for (int i = 0; i < rows * pieces; ++i) {
    T* const target = c + i / pieces * p.c_step + i % pieces * piece;
    if (p.bias != nullptr) totals[i] += baseline::load(p.bias + column + i % pieces * piece);
    if (p.accumulate) totals[i] += baseline::load(target);
    baseline::store(target, p.relu ? rectify(totals[i]) : totals[i]);
  }
}

/// For the memory-bound case of very few rows and a large B. Each stream reads its own range of B's columns.
template <class T>
GRADWELL_LOOP void streamed_dots(const GemmProblem<T>& p) {
  const std::int64_t part = divide_up(p.columns, memory_streams);
  for (std::int64_t item = 0; item < part * p.rows; ++item) {
    const std::int64_t first = item / p.rows;
    const std::int64_t row = item % p.rows;
    const T* const a = p.a.at(row, 0);
    const T* b[memory_streams];
    Vec<T> sums[memory_streams];
    GRADWELL_UNROLL
    for (int j = 0; j < memory_streams; ++j) {
      b[j] = p.b.at(0, std::min(first + j * part, p.columns - 1));
      sums[j] = Vec<T>{};
    }
    std::int64_t k = 0;
    for (; k + lanes<T> <= p.depth; k += lanes<T>) {
      const Vec<T> a_part = load(a + k);
      GRADWELL_UNROLL
      for (int j = 0; j < memory_streams; ++j) {
        __builtin_prefetch(b[j] + k + stream_ahead<T>);
        sums[j] = multiply_add(a_part, load(b[j] + k), sums[j]);
      }
    }
    T totals[memory_streams];
    GRADWELL_UNROLL
    for (int j = 0; j < memory_streams; ++j) totals[j] = reduce_lanes<Add>(sums[j]);
    for (std::int64_t j = 0, column = first; j < memory_streams && column < p.columns; ++j, column += part) {
      T& c = p.c[row * p.c_step + column];
      T value = totals[j] + (p.bias != nullptr ? p.bias[column] : 0) + (p.accumulate ? c : 0);
      for (std::int64_t rest = k; rest < p.depth; ++rest) value += a[rest] * *p.b.at(rest, column);
      c = p.relu && value <= 0 ? 0 : value;
    }
  }
}

template <class T>
GRADWELL_LOOP void dot_tiles(const GemmProblem<T>& p) {
  constexpr int tile_rows = vector_registers == 16 ? 3 : 4;
  if (p.rows < tile_rows && p.depth >= 256 && p.depth * p.columns >= 1 << 18) return streamed_dots(p);
  for (std::int64_t column = 0; column < p.columns; column += dot_columns) {
    std::int64_t row = 0;
    for (; row + tile_rows <= p.rows; row += tile_rows) dot_tile<T, tile_rows>(p, row, column);
    for (; row < p.rows; ++row) dot_tile<T, 1>(p, row, column);
  }
}

template <class T, class Products, std::size_t... index>
constexpr GemmLoops<T> make_gemm_loops(void (*dot)(const GemmProblem<T>&), std::index_sequence<index...> /*tiles*/) {
  return {
      lanes<T>, tile_vectors, {&outer_tiles<T, index % 3 * 2 + 2, index / 3 + 1, Products>...}, &pack_panels<T>, dot};
}

template <class T>
inline constexpr GemmLoops<T> gemm_loops =
    make_gemm_loops<T, PlainProducts>(&dot_tiles<T>, std::make_index_sequence<std::size_t{3} * tile_vectors>{});
