// The register tile of planar convolution: its rows are output channels, and its vectors hold adjacent pixels.

/// A tile may be a row short. Its last row is then computed twice and stored twice.
template <class T, int rows>
GRADWELL_LOOP void planar_tile(const PlanarProduct<T>& p, std::int64_t output, std::int64_t pixel) {
  const T* weights[rows];
  Vec<T> sums[rows][tile_vectors];
  GRADWELL_UNROLL
  for (int r = 0; r < rows; ++r) {
    weights[r] = p.filter + std::min(output + r, p.outputs - 1) * p.filter_step;
    GRADWELL_UNROLL
    for (Vec<T>& sum : sums[r]) sum = Vec<T>{};
  }
  const T* const source = p.source + pixel;
  for (std::int64_t d = 0; d < p.depth; ++d)
    add_outer_product(sums, weights, p.weight_offsets[d], source + p.offsets[d]);
  GRADWELL_UNROLL
  for (int r = 0; r < rows; ++r) {
    T* const to = p.sums + std::min(output + r, p.outputs - 1) * p.sums_step + pixel;
    GRADWELL_UNROLL
    for (int v = 0; v < tile_vectors; ++v) store(to + v * lanes<T>, sums[r][v]);
  }
}

template <class T>
GRADWELL_LOOP void multiply_planes(const PlanarProduct<T>& p) {
  for (std::int64_t pixel = 0; pixel < p.pixels; pixel += tile_vectors * lanes<T>) {
    for (std::int64_t output = 0; output < p.outputs;) {
      const std::int64_t rest = p.outputs - output;
      const int rows = rest <= 2 ? 2 : rest <= 4 || rest == 7 || rest == 8 ? 4 : strip_rows;
      (rows == 2 ? planar_tile<T, 2> : rows == 4 ? planar_tile<T, 4> : planar_tile<T, strip_rows>)(p, output, pixel);
      output += rows;
    }
  }
}
