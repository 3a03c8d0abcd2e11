// The register tiles of matrix multiplication, and the packing that feeds them.

/// Vectors in a row of the outer-product tile: with 6 rows, 12 of 16 registers or 24 of 32 hold sums.
inline constexpr int tile_vectors = vector_registers / 8;

template <class V>
GRADWELL_INLINE V rectify(V x) {
  return select(x <= 0, V{}, x);
}

/// Up to one 16-byte piece, with `count` elements left.
template <class T>
GRADWELL_INLINE Vector<T, 16> load_piece(const T* address, std::int64_t count) {
  Vector<T, 16> piece{};
  if (count >= std::int64_t{16 / sizeof(T)}) {
    std::memcpy(&piece, address, sizeof(piece));
  } else if (count > 0) {
    piece[0] = address[0];
    if constexpr (sizeof(T) == 4) {
      if (count > 1) piece[1] = address[1];
      if (count > 2) piece[2] = address[2];
    }
  }
  return piece;
}

template <class T>
GRADWELL_INLINE void store_piece(T* address, Vector<T, 16> piece, std::int64_t count) {
  if (count >= std::int64_t{16 / sizeof(T)}) {
    std::memcpy(address, &piece, sizeof(piece));
  } else if (count > 0) {
    baseline::store_partial(address, piece, count);
  }
}

/// Multiplies a strip of A by panels of B, as outer products: a column of the strip times a row of the panel.
template <class T, int rows, int vectors>
GRADWELL_LOOP void outer_tiles(const Strip<T>& strip) {
  constexpr std::int64_t width = vectors * lanes<T>;
  const std::int64_t depth = strip.depth;
  const std::int64_t a_step = strip.a.column_stride;
  const std::int64_t b_step = strip.b.row_stride;
  const std::int64_t c_step = strip.c_step;
  // A strip may be a row short. Its last row is then computed twice and stored twice.
  const std::int64_t last_row = strip.rows - 1;
  const T* a_rows[rows];
  GRADWELL_UNROLL for (int r = 0; r < rows; ++r) a_rows[r] = strip.a.at(r + 1 < rows ? r : last_row, 0);

  const T* panel = strip.b.data;
  for (std::int64_t first = 0; first < strip.columns; first += width, panel += strip.panel_step) {
    const std::int64_t last_count = strip.columns - first - (vectors - 1) * lanes<T>;
    T* const c = strip.c + first;
    Vec<T> sums[rows][vectors];
    GRADWELL_UNROLL for (int v = 0; v < vectors; ++v) {
      Vec<T> start{};
      if (strip.bias != nullptr) start = load(strip.bias + first + v * lanes<T>, v + 1 < vectors ? lanes<T> : last_count);
      GRADWELL_UNROLL for (int r = 0; r < rows; ++r) sums[r][v] = start;
    }
    GRADWELL_UNROLL for (int r = 0; r < rows; ++r) {
      GRADWELL_UNROLL for (std::int64_t at = 0; at < width; at += 64 / sizeof(T)) {
        __builtin_prefetch(c + (r + 1 < rows ? r : last_row) * c_step + at, 1);
      }
    }

    const T* b = panel;
    std::int64_t a_at = 0;
    _Pragma("GCC unroll 2") for (std::int64_t k = depth; k > 0; --k, a_at += a_step, b += b_step) {
      Vec<T> b_row[vectors];
      GRADWELL_UNROLL for (int v = 0; v < vectors; ++v) b_row[v] = load(b + v * lanes<T>);
      GRADWELL_UNROLL for (int r = 0; r < rows; ++r) {
        const Vec<T> a = splat(a_rows[r][a_at]);
        GRADWELL_UNROLL for (int v = 0; v < vectors; ++v) sums[r][v] = multiply_add(a, b_row[v], sums[r][v]);
      }
    }

    if (strip.accumulate) {
      GRADWELL_UNROLL for (int r = 0; r < rows; ++r) {
        const T* row = c + (r + 1 < rows ? r : last_row) * c_step;
        GRADWELL_UNROLL for (int v = 0; v < vectors; ++v) {
          sums[r][v] += load(row + v * lanes<T>, v + 1 < vectors ? lanes<T> : last_count);
        }
      }
    }
    if (strip.relu) {
      GRADWELL_UNROLL for (int r = 0; r < rows; ++r) {
        GRADWELL_UNROLL for (int v = 0; v < vectors; ++v) sums[r][v] = rectify(sums[r][v]);
      }
    }
    GRADWELL_UNROLL for (int r = 0; r < rows; ++r) {
      T* row = c + (r + 1 < rows ? r : last_row) * c_step;
      GRADWELL_UNROLL for (int v = 0; v < vectors; ++v) {
        store(row + v * lanes<T>, sums[r][v], v + 1 < vectors ? lanes<T> : last_count);
      }
    }
  }
}

/// Transposes the square that each 16-byte piece of the vectors forms.
template <class V, std::size_t count>
GRADWELL_INLINE void transpose_pieces(V (&v)[count]) {
  GRADWELL_UNROLL for (std::size_t round = 1; round < count; round *= 2) {
    V zipped[count];
    GRADWELL_UNROLL for (std::size_t i = 0; i < count / 2; ++i) {
      zipped[2 * i] = zip_low(v[i], v[i + count / 2]);
      zipped[2 * i + 1] = zip_high(v[i], v[i + count / 2]);
    }
    GRADWELL_UNROLL for (std::size_t i = 0; i < count; ++i) v[i] = zipped[i];
  }
}

/// Lays a block of B out as panels, each `depth` rows of one tile's width. The last vector is padded with zeros.
template <class T>
GRADWELL_LOOP void pack_panels(T* panels, const Matrix<T>& given, std::int64_t depth, std::int64_t columns) {
  constexpr std::int64_t width = tile_vectors * lanes<T>;
  constexpr std::int64_t piece = 16 / sizeof(T);
  const Matrix<T> b = given;
  if (b.column_stride == 1) {
    for (std::int64_t first_k = 0; first_k < depth; first_k += 8) {
      for (std::int64_t first = 0; first < columns; first += width) {
        for (std::int64_t k = first_k; k < std::min(depth, first_k + 8); ++k) {
          GRADWELL_UNROLL for (std::int64_t at = 0; at < width; at += lanes<T>) {
            if (first + at >= columns) break;
            store(panels + first * depth + k * width + at, load(b.data + k * b.row_stride + first + at, columns - first - at));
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
      Vec<T> square[piece];
      GRADWELL_UNROLL for (std::int64_t i = 0; i < piece; ++i) {
        square[i] = load_pieces(b.data + (first + i) * b.column_stride + k, piece * b.column_stride);
      }
      transpose_pieces(square);
      GRADWELL_UNROLL for (std::int64_t i = 0; i < piece; ++i) store(target + (k + i) * width, square[i]);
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
  GRADWELL_UNROLL for (int r = 0; r < rows; ++r) a_parts[r] = load(a + r * a_step + k, count);
  GRADWELL_UNROLL for (int j = 0; j < dot_columns; ++j) {
    Vec<T> b_part = load(b[j] + k, count);
#if GRADWELL_X86
    asm("" : "+v"(b_part));  // or the compiler loads it again for each row
#endif
    GRADWELL_UNROLL for (int r = 0; r < rows; ++r) sums[r][j] = multiply_add(a_parts[r], b_part, sums[r][j]);
  }
}

/// Multiplies rows of A by `dot_columns` columns of B, as dot products. Both are contiguous along the depth,
/// as a linear layer's input and weight are, so nothing is packed.
template <class T, int rows>
GRADWELL_INLINE void dot_tile(const Product<T>& p, std::int64_t row, std::int64_t column) {
  constexpr int piece = 16 / sizeof(T);
  using Piece = Vector<T, 16>;
  const std::int64_t columns = std::min<std::int64_t>(dot_columns, p.columns - column);
  const T* b[dot_columns];
  GRADWELL_UNROLL for (int j = 0; j < dot_columns; ++j) b[j] = p.b.at(0, column + (j < columns ? j : 0));
  const T* a = p.a.at(row, 0);

  Vec<T> sums[rows][dot_columns];
  GRADWELL_UNROLL for (int r = 0; r < rows; ++r) {
    GRADWELL_UNROLL for (int j = 0; j < dot_columns; ++j) sums[r][j] = Vec<T>{};
  }
  std::int64_t k = 0;
  for (; k + lanes<T> <= p.depth; k += lanes<T>) add_products<T, rows>(sums, a, p.a.row_stride, b, k, lanes<T>);
  if (const std::int64_t rest = p.depth - k; rest > 0 && rest < lanes<T>) {
    add_products<T, rows>(sums, a, p.a.row_stride, b, k, rest);
  }

  GRADWELL_UNROLL for (int r = 0; r < rows; ++r) {
    GRADWELL_UNROLL for (int first = 0; first < dot_columns; first += piece) {
      // Each round of zips and sums halves the vectors, and leaves column j's partial sums in lane j of each piece.
      Vec<T>* s = sums[r] + first;
      GRADWELL_UNROLL for (int half = piece / 2; half > 0; half /= 2) {
        GRADWELL_UNROLL for (int j = 0; j < half; ++j) s[j] = zip_low(s[j], s[j + half]) + zip_high(s[j], s[j + half]);
      }
      Piece total = fold_pieces<Add>(s[0]);
      T* const c = p.c + (row + r) * p.c_step + column + first;
      const std::int64_t count = columns - first;
      if (p.bias != nullptr) total += load_piece(p.bias + column + first, count);
      if (p.accumulate) total += load_piece(c, count);
      store_piece(c, p.relu ? rectify(total) : total, count);
    }
  }
}

/// Covers the rows from `row` on, in tiles of `rows` and then of fewer.
template <class T, int rows>
GRADWELL_INLINE void dot_rows(const Product<T>& p, std::int64_t row, std::int64_t column) {
  for (; row + rows <= p.rows; row += rows) dot_tile<T, rows>(p, row, column);
  if constexpr (rows > 1) dot_rows<T, (rows + 1) / 2>(p, row, column);
}

template <class T>
GRADWELL_LOOP void dot_tiles(const Product<T>& given) {
  const Product<T> p = given;
  for (std::int64_t column = 0; column < p.columns; column += dot_columns) {
    dot_rows<T, vector_registers == 16 ? 3 : 4>(p, 0, column);
  }
}

template <class T, std::size_t... index>
constexpr GemmLoops<T> make_gemm_loops(std::index_sequence<index...> /*tiles*/) {
  return {lanes<T>,
          tile_vectors,
          {&outer_tiles<T, index % 3 * 2 + 2, index / 3 + 1>...},
          &pack_panels<T>,
          &dot_tiles<T>};
}

template <class T>
inline constexpr GemmLoops<T> gemm_loops = make_gemm_loops<T>(std::make_index_sequence<std::size_t{3} * tile_vectors>{});
