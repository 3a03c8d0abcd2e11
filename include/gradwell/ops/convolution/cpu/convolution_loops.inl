// The micro-kernels of direct and Winograd convolution.

/// Stores a tile that takes more than plain stores. All tile sizes share this one function, which keeps their code
/// small.
template <class T>
GRADWELL_LOOP void store_indexed_rows(const IndirectGemm<T>& given, std::int64_t first_row, std::int64_t rows,
                                      const T* sums, std::int64_t step) {
  const IndirectGemm<T> p = given;
  for (std::int64_t r = 0; r < rows; ++r, sums += step) {
    T* const c = p.c + p.c_rows[first_row + r];
    for (std::int64_t at = 0; at < p.columns; at += lanes<T>) {
      const std::int64_t count = p.is_padded ? lanes<T> : p.columns - at;
      Vec<T> value = load(sums + at);
      if (p.accumulate) value += load(c + at, count);
      store(c + at, p.relu ? rectify(value) : value, count);
    }
  }
}

template <class T, std::size_t rows, std::size_t vectors>
GRADWELL_INLINE void sum_diagonal(Vec<T> (&sums)[rows][vectors], const T* const (&a_rows)[rows],
                                  const IndirectGemm<T>& p) {
  const T* b = p.b;
  for (const std::int64_t *step = p.a_steps, *end = step + p.depth; step != end; ++step, b += p.b_step) {
    GRADWELL_UNROLL
    for (std::size_t i = 0; i < rows * vectors; ++i) {
      const std::size_t at = i / rows * lanes<T>;
      sums[i % rows][i / rows] =
          multiply_add(load(a_rows[i % rows] + *step + at), load(b + at), sums[i % rows][i / rows]);
    }
  }
}

/// Uses a half-width last vector, which saves time on processors that execute a 512-bit instruction as two halves.
template <class T, std::size_t rows, std::size_t vectors>
GRADWELL_INLINE void sum_with_half(Vec<T> (&sums)[rows][vectors], const T* const (&a_rows)[rows],
                                   const IndirectGemm<T>& p) {
  using Half = Vector<T, vector_bytes / 2>;
  Half last[rows];
  GRADWELL_UNROLL
  for (std::size_t r = 0; r < rows; ++r) last[r] = Half{};
  const T* b = p.b;
  for (const std::int64_t *step = p.a_steps, *end = step + p.depth; step != end; ++step, b += p.b_step) {
    Vec<T> b_row[vectors];
    GRADWELL_UNROLL
    for (std::size_t v = 0; v + 1 < vectors; ++v) b_row[v] = load(b + v * lanes<T>);
    const Half b_last = reinterpret_cast<const Unaligned<Half>*>(b + (vectors - 1) * lanes<T>)->vector;
    GRADWELL_UNROLL
    for (std::size_t r = 0; r < rows; ++r) {
      const Vec<T> a = splat(a_rows[r][*step]);
      GRADWELL_UNROLL
      for (std::size_t v = 0; v + 1 < vectors; ++v) sums[r][v] = multiply_add(a, b_row[v], sums[r][v]);
      last[r] = multiply_add_half(a, b_last, last[r]);
    }
  }
  GRADWELL_UNROLL
  for (std::size_t r = 0; r < rows; ++r) sums[r][vectors - 1] = widened(last[r]);
}

template <class T, int rows, int vectors, TileKind kind>
GRADWELL_INLINE void indexed_tile(const IndirectGemm<T>& p, std::int64_t first_row) {
  const std::int64_t last_row = p.rows - 1;
  const std::int64_t last_columns = p.is_padded ? lanes<T> : p.columns - (vectors - 1) * lanes<T>;
  const T* a_rows[rows];
  Vec<T> sums[rows][vectors];
  GRADWELL_UNROLL
  for (int r = 0; r < rows; ++r) {
    const std::int64_t row = vectors > 2 && r + 1 < rows ? first_row + r : std::min(first_row + r, last_row);
    a_rows[r] = p.a + p.a_rows[row];
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      sums[r][v] = Vec<T>{};
      if (v * vector_bytes % 64 == 0) __builtin_prefetch(p.c + p.c_rows[row] + v * lanes<T>, 1);
    }
  }

  if constexpr (kind == TileKind::diagonal) {
    sum_diagonal(sums, a_rows, p);
  } else if constexpr (kind == TileKind::half) {
    sum_with_half(sums, a_rows, p);
  } else {
    const T* b = p.b;
    for (const std::int64_t *step = p.a_steps, *end = step + p.depth; step != end; ++step, b += p.b_step) {
      add_outer_product(sums, a_rows, *step, b);
    }
  }

  // Local copies, since the compiler must assume that any store may alias `p`.
  T* const c = p.c;
  const std::int64_t* const c_rows = p.c_rows + first_row;
  const bool accumulate = p.accumulate;
  if (p.bias != nullptr) {
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const Vec<T> bias = load(p.bias + v * lanes<T>, v + 1 < vectors ? lanes<T> : last_columns);
      GRADWELL_UNROLL
      for (int r = 0; r < rows; ++r) sums[r][v] += bias;
    }
  }
  constexpr bool has_masks = vector_bytes == 64;
  if ((p.relu && accumulate) || first_row + rows > p.rows || (last_columns < lanes<T> && (accumulate || !has_masks))) {
    alignas(64) T spilled[rows * vectors * lanes<T>];
    GRADWELL_UNROLL
    for (int i = 0; i < rows * vectors; ++i) store(spilled + i * lanes<T>, sums[i / vectors][i % vectors]);
    return store_indexed_rows(p, first_row, std::min<std::int64_t>(rows, p.rows - first_row), spilled,
                              vectors * lanes<T>);
  }
  if (accumulate) {
    GRADWELL_UNROLL
    for (int i = 0; i < rows * vectors; ++i) {
      sums[i / vectors][i % vectors] += load(c + c_rows[i / vectors] + i % vectors * lanes<T>);
    }
  } else if (p.relu) {
    GRADWELL_UNROLL
    for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = rectify(sums[i / vectors][i % vectors]);
  }
  GRADWELL_UNROLL
  for (int r = 0; r < rows; ++r) {
    T* const target = c + c_rows[r];
    GRADWELL_UNROLL
    for (int v = 0; v < vectors; ++v)
      store(target + v * lanes<T>, sums[r][v], has_masks && v + 1 == vectors ? last_columns : lanes<T>);
  }
}

template <class T, int vectors, TileKind kind>
GRADWELL_LOOP void indexed_tiles(const IndirectGemm<T>& p) {
  std::int64_t row = 0;
  const std::int64_t lines = std::min<std::int64_t>(p.depth * vectors / 4, 24);
  constexpr int rows = vectors == 1 ? 8 : strip_rows;  // it takes 8 accumulators to hide the multiply-add latency
  // A narrow tile of 2 rows waits on that latency, so it is hardly faster than a whole one that repeats its last row.
  constexpr int fewest = vectors <= 2 ? 3 : rows - 1;
  for (; row + fewest <= p.rows; row += rows) {
    p.ahead->fetch(lines);
    indexed_tile<T, rows, vectors, kind>(p, row);
  }
  for (; row < p.rows; row += 2) indexed_tile<T, 2, vectors, kind>(p, row);
}

/// Accumulates `taps` adjacent filter taps into a run of output pixels. Each input pixel is loaded once for all taps.
template <int taps, class T>
GRADWELL_INLINE void slide_taps(Vec<T> (&sums)[sliding_pixels], const T* a, std::int64_t a_step, const T* b,
                                std::int64_t b_step) {
  Vec<T> weights[taps];
  GRADWELL_UNROLL
  for (int tap = 0; tap < taps; ++tap) weights[tap] = load(b + tap * b_step);
  GRADWELL_UNROLL
  for (int pixel = 0; pixel < sliding_pixels + taps - 1; ++pixel, a += a_step) {
    Vec<T> x = load(a);
#if GRADWELL_X86
    asm("" : "+v"(x));  // keeps it in a register, or the compiler reloads it for each tap
#endif
    GRADWELL_UNROLL
    for (int tap = 0; tap < taps; ++tap) {
      if (pixel >= tap && pixel - tap < sliding_pixels)
        sums[pixel - tap] = multiply_add(x, weights[tap], sums[pixel - tap]);
    }
  }
}

/// Depthwise convolution along rows of pixels. Ignores `accumulate`. A row's last run may overlap the one before it.
template <class T>
GRADWELL_LOOP void sliding_tiles(const IndirectGemm<T>& given, const PixelLine& given_line) {
  const IndirectGemm<T> p = given;
  const PixelLine line = given_line;
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t next = 0; next < line.pixels; next += sliding_pixels) {
      const std::int64_t first = std::min(next, line.pixels - sliding_pixels);
      const T* const inputs = p.a + p.a_rows[row] + first * line.a_step;
      T* const outputs = p.c + p.c_rows[row] + first * line.c_step;
      p.ahead->fetch(sliding_pixels * p.columns * std::int64_t{sizeof(T)} / 64);
      for (std::int64_t at = 0; at < p.columns; at += lanes<T>) {
        const Vec<T> bias = p.bias != nullptr ? load(p.bias + at, p.columns - at) : Vec<T>{};
        if (line.c_step > p.columns && at * sizeof(T) % 64 == 0) {  // the hardware does not prefetch strided stores
          GRADWELL_UNROLL
          for (int i = 0; i < sliding_pixels; ++i)
            __builtin_prefetch(outputs + (2 * sliding_pixels + i) * line.c_step + at, 1);
        }
        Vec<T> sums[sliding_pixels];
        GRADWELL_UNROLL
        for (Vec<T>& sum : sums) sum = bias;
        for (std::int64_t tap = 0, end = line.taps; tap < p.depth; end += line.taps) {
          const T* a = inputs + p.a_steps[tap] + at;
          for (; tap + 3 <= end; tap += 3, a += 3 * line.a_step)
            slide_taps<3>(sums, a, line.a_step, p.b + tap * p.b_step + at, p.b_step);
          for (; tap < end; ++tap, a += line.a_step)
            slide_taps<1>(sums, a, line.a_step, p.b + tap * p.b_step + at, p.b_step);
        }
        if (p.relu) {
          GRADWELL_UNROLL
          for (Vec<T>& sum : sums) sum = rectify(sum);
        }
        if (p.columns - at >= lanes<T>) {
          GRADWELL_UNROLL
          for (int i = 0; i < sliding_pixels; ++i) store(outputs + i * line.c_step + at, sums[i]);
          continue;
        }
        GRADWELL_UNROLL
        for (int i = 0; i < sliding_pixels; ++i) store(outputs + i * line.c_step + at, sums[i], p.columns - at);
      }
    }
  }
}

template <class T, std::size_t... index>
constexpr ConvolutionLoops<T> make_convolution_loops(std::index_sequence<index...> /*widths*/) {
  return {lanes<T>,
          tile_vectors * lanes<T>,
          {{{&indexed_tiles<T, index + 1, TileKind::full>...},
            {&indexed_tiles<T, index + 1, (vector_bytes == 64 && sizeof(T) == 4 ? TileKind::half : TileKind::full)>...},
            {&indexed_tiles<T, index + 1, TileKind::diagonal>...}}},
          &sliding_tiles<T>,
          &stage_pixels<T>};
}

template <class T>
inline constexpr ConvolutionLoops<T> convolution_loops =
    make_convolution_loops<T>(std::make_index_sequence<std::size_t{tile_vectors}>{});
