// Micro-kernels for half-precision and int8 products. A 32-bit lane may hold a pair of 16-bit numbers that are adjacent
// along the depth. Such a lane is typed as float, so the float GEMM's blocking, packing and tiles work unchanged.

/// Multiplies pairs of int16. The accumulators hold int32 bits until `total` converts them to float.
template <bool has_vnni>
struct Int16Products {
  template <class V>
  GRADWELL_INLINE static V add(V a, V b, V sums) {
#if GRADWELL_X86
    if constexpr (has_vnni && sizeof(V) == 64) return avx512::add_int16_pairs(a, b, sums);
#endif
    return (V)((Vec<std::int32_t>)sums + multiply_pairs(a, b));
  }

  GRADWELL_INLINE static Vec<float> total(Vec<float> sums) {
    return __builtin_convertvector((Vec<std::int32_t>)sums, Vec<float>);
  }

  GRADWELL_INLINE static Vec<float> read(const std::int8_t* weights) { return load_pairs(weights); }
  static constexpr std::int64_t per_lane = 2;
};

#if GRADWELL_X86
/// Only with AVX-512 BF16.
struct Bf16Products : PlainProducts {
  template <class V>
  GRADWELL_INLINE static V add(V a, V b, V sums) {
    return avx512::add_bf16_pairs(a, b, sums);
  }

  GRADWELL_INLINE static Vec<float> read(const bfloat16* weights) {
    return load(reinterpret_cast<const float*>(weights));
  }
  static constexpr std::int64_t per_lane = 2;
};
#endif

struct WidenedProducts : PlainProducts {
  template <class H>
  GRADWELL_INLINE static Vec<float> read(const H* weights) {
    return load_widened(weights);
  }
  static constexpr std::int64_t per_lane = 1;
};

template <class Products>
inline constexpr GemmLoops<float> pair_loops =
    make_gemm_loops<float, Products>(nullptr, std::make_index_sequence<std::size_t{3} * tile_vectors>{});

template <class Products, class W, std::size_t rows, std::size_t streams>
GRADWELL_INLINE void add_weights(Vec<float> (&sums)[rows][streams], const float* a, std::int64_t a_step,
                                 const W* const (&b)[streams], std::int64_t k) {
  GRADWELL_UNROLL
  for (std::size_t j = 0; j < streams; ++j) {
    const Vec<float> weights = Products::read(b[j] + k);
    GRADWELL_UNROLL
    for (std::size_t r = 0; r < rows; ++r) sums[r][j] = Products::add(load(a + r * a_step), weights, sums[r][j]);
  }
}

/// A tile's columns come from widely spaced parts of B, so that the weights are read as long sequential streams.
template <class Products, class W, int rows, int streams>
GRADWELL_INLINE void streamed_tile(const StreamedProduct<W>& p, std::int64_t row, std::int64_t first) {
  constexpr std::int64_t step = Products::per_lane * lanes<float>;
  constexpr std::int64_t line = 64 / sizeof(W);
  const std::int64_t part = divide_up(p.columns, streams);
  const W* b[streams];
  GRADWELL_UNROLL
  for (int j = 0; j < streams; ++j) b[j] = p.b + std::min(first + j * part, p.columns - 1) * p.b_step;
  const float* a = p.a + row * p.a_step;
  float totals[rows][streams] = {};
  for (std::int64_t k = 0; k < p.depth;) {
    Vec<float> sums[rows][streams];
    GRADWELL_UNROLL
    for (int i = 0; i < rows * streams; ++i) sums[i / streams][i % streams] = Vec<float>{};
    const std::int64_t end = std::min(p.depth, k + most_pair_sums * step);
    for (; k + line <= end; k += line) {
      GRADWELL_UNROLL
      for (const W* weights : b) __builtin_prefetch(weights + k + stream_ahead<W>);
      for (std::int64_t at = 0; at < line; at += step, a += lanes<float>)
        add_weights<Products>(sums, a, p.a_step, b, k + at);
    }
    for (; k < end; k += step, a += lanes<float>) {
      W padded[streams][step] = {};
      const W* rests[streams];
      for (int j = 0; j < streams; ++j) {
        std::copy_n(b[j] + k, std::min(step, end - k), padded[j]);
        rests[j] = padded[j];
      }
      add_weights<Products>(sums, a, p.a_step, rests, 0);
    }
    GRADWELL_UNROLL
    for (int i = 0; i < rows * streams; ++i)
      totals[i / streams][i % streams] += reduce_lanes<Add>(Products::total(sums[i / streams][i % streams]));
  }
  for (int r = 0; r < rows; ++r) {
    for (std::int64_t j = 0; j < streams && first + j * part < p.columns; ++j)
      p.c[(row + r) * p.c_step + first + j * part] = totals[r][j];
  }
}

template <class Products, class W>
GRADWELL_LOOP void streamed_tiles(const StreamedProduct<W>& p) {
  constexpr int tile_rows = vector_registers / 8;
  if (p.rows == 1) {
    for (std::int64_t first = 0; first < divide_up(p.columns, memory_streams); ++first)
      streamed_tile<Products, W, 1, memory_streams>(p, 0, first);
    return;
  }
  for (std::int64_t first = 0; first < divide_up(p.columns, dot_columns); ++first) {
    std::int64_t row = 0;
    for (; row + tile_rows <= p.rows; row += tile_rows)
      streamed_tile<Products, W, tile_rows, dot_columns>(p, row, first);
    for (; row < p.rows; ++row) streamed_tile<Products, W, 1, dot_columns>(p, row, first);
  }
}

template <class H>
GRADWELL_LOOP void zip_run(float* to, const H* even, const H* odd, std::int64_t count) {
  std::int64_t at = 0;
  for (; at + lanes<float> <= count; at += lanes<float>)
    store(to + at, (Vec<float>)(load_words(even + at) | load_words(odd + at) << 16));
  for (; at < count; ++at) to[at] = std::bit_cast<float>(even[at].bits | std::uint32_t{odd[at].bits} << 16);
}

/// Widens `count` int8 values to int16, two per lane, and zero-pads to a whole vector.
GRADWELL_LAZY GRADWELL_LOOP void pair_up_int8(float* to, const std::int8_t* from, std::int64_t count) {
  constexpr std::int64_t step = 2 * lanes<float>;
  std::int64_t at = 0;
  for (; at + step <= count; at += step) store(to + at / 2, load_pairs(from + at));
  if (at == count) return;
  std::int8_t padded[step] = {};
  std::copy_n(from + at, count - at, padded);
  store(to + at / 2, load_pairs(padded));
}

/// Quantizes a row to int16, zero-padded to a whole vector. Returns the scale, or NaN if any value is not finite.
GRADWELL_LAZY GRADWELL_LOOP float quantize_row(float* to, const float* from, std::int64_t count) {
  using Shorts = Vector<std::int16_t, vector_bytes / 2>;
  Vec<float> largest_lanes{};
  Vec<float> spoiled{};
  for (std::int64_t at = 0; at < count; at += lanes<float>) {
    const Vec<float> x = load(from + at, count - at);
    largest_lanes = Larger::combine(absolute(x), largest_lanes);
    spoiled += x * 0;
  }
  // The lower bound keeps `factor` finite.
  const float unit = std::max(reduce_lanes<Larger>(largest_lanes), 0x1p-110F) / 32767 + reduce_lanes<Add>(spoiled);
  const float factor = 1 / unit;
  for (std::int64_t at = 0; at < round_up(count, 2 * lanes<float>); at += lanes<float>) {
    const Vec<float> x = at < count ? load(from + at, count - at) : Vec<float>{};
    const auto whole = (Vec<std::int32_t>)(x * factor + FloatFormat<float>::rounder);
    reinterpret_cast<Unaligned<Shorts>*>(to + at / 2)->vector = __builtin_convertvector(whole, Shorts);
  }
  return unit;
}

/// row = row * unit * scales + bias, and then ReLU. `scales` and `bias` may be null.
GRADWELL_LAZY GRADWELL_LOOP void finish_row(float* row, std::int64_t count, float unit, const float* scales,
                                            const float* bias, bool relu) {
  for (std::int64_t at = 0; at < count; at += lanes<float>) {
    const std::int64_t rest = count - at;
    Vec<float> value = load(row + at, rest) * unit;
    if (scales != nullptr) value *= load(scales + at, rest);
    if (bias != nullptr) value += load(bias + at, rest);
    store(row + at, relu ? rectify(value) : value, rest);
  }
}
