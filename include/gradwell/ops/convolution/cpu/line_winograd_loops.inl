// The transforms of F(4, 3) along a line of a channels-last image.

/// Transforms each column of a matrix whose rows are whole vectors.
template <class Transform, class T>
GRADWELL_LOOP void transform_rows(T* to, std::int64_t to_step, const T* from, std::int64_t from_step,
                                  std::int64_t columns) {
  for (std::int64_t at = 0; at < columns; at += lanes<T>) {
    Vec<T> x[Transform::inputs];
    Vec<T> y[Transform::outputs];
    GRADWELL_UNROLL
    for (int i = 0; i < Transform::inputs; ++i) x[i] = load(from + i * from_step + at);
    Transform::apply(x, y);
    GRADWELL_UNROLL
    for (int i = 0; i < Transform::outputs; ++i) store(to + i * to_step + at, y[i]);
  }
}

/// Turns 6 inputs of each tile, or 4 gradients, into its points. Returns the largest magnitude at a point that depends
/// on all the pixels that two outputs share.
template <class T, int pixels>
GRADWELL_LOOP T line_to_points(const LineTiles<T>& given) {
  const LineTiles<T> p = given;
  Vec<T> largest{};
  T* to = p.points;
  std::int64_t first = p.start(p.tiles.begin);
  for (std::int64_t tile = p.tiles.begin, phase = tile % p.dilation; tile < p.tiles.end; ++tile, to += p.tile_step) {
    const bool is_inside = first >= 0 && first + (pixels - 1) * p.dilation < p.width;
    for (std::int64_t at = 0; at < p.channels; at += lanes<T>) {
      Vec<T> x[pixels];
      Vec<T> y[6];
      GRADWELL_UNROLL
      for (int i = 0; i < pixels; ++i) {
        const std::int64_t pixel = first + i * p.dilation;
        x[i] = is_inside || (pixel >= 0 && pixel < p.width) ? load(p.line + pixel * p.pixel_step + at, p.channels - at)
                                                            : Vec<T>{};
      }
      std::conditional_t<pixels == 6, PixelsToPoints, Evaluate<4>>::apply(x, y);
      largest = larger(absolute(y[3]), largest);
      GRADWELL_UNROLL
      for (int i = 0; i < 6; ++i) store(to + i * p.point_step + at, y[i]);
    }
    first += ++phase < p.dilation ? 1 : (phase = 0, 3 * p.dilation + 1);
  }
  return reduce_lanes<Larger>(largest);
}

/// Applies the output transform, bias and ReLU to at most `tile_vectors` of channels. False if the accuracy check
/// fails.
template <class T>
GRADWELL_LOOP bool points_to_line(const LineTiles<T>& given, const T* bias, bool relu) {
  const LineTiles<T> p = given;
  const Vec<T> floor = splat(relu ? T{0} : -std::numeric_limits<T>::infinity());
  // An outlier leaves one end of a tile unaffected. One pixel is often small by chance, so each channel compares its
  // worst noise with the ends of all the tiles.
  Vec<T> worst_noise[tile_vectors] = {};
  Vec<T> of_ends[tile_vectors] = {};
  bool is_trusted = true;
  const T* from = p.points;
  std::int64_t first = p.start(p.tiles.begin);
  for (std::int64_t tile = p.tiles.begin, phase = tile % p.dilation; tile < p.tiles.end; ++tile, from += p.tile_step) {
    Vec<T> of_points{};
    Vec<T> of_pixels[4] = {};
    const bool is_whole = first + 3 * p.dilation < p.width;
    for (std::int64_t at = 0; at < p.channels; at += lanes<T>) {
      const std::int64_t count = p.channels - at;
      Vec<T> x[6];
      Vec<T> y[4];
      GRADWELL_UNROLL
      for (int i = 0; i < 6; ++i) x[i] = load(from + i * p.point_step + at);
      Combine<4>::apply(x, y);
      const Vec<T> noise = x[3] * x[3];
      const Vec<T> shift = bias != nullptr ? load(bias + at, count) : Vec<T>{};
      of_points += noise;
      worst_noise[at / lanes<T>] = larger(noise, worst_noise[at / lanes<T>]);
      Vec<T> last = y[0];
      GRADWELL_UNROLL
      for (int i = 0; i < 4; ++i) {
        const bool exists = is_whole || first + i * p.dilation < p.width;
        last = exists ? y[i] : last;
        of_pixels[i] += exists ? y[i] * y[i] : noise;
        if (exists)
          store(p.line + (first + i * p.dilation) * p.pixel_step + at, Larger::combine(floor, y[i] + shift), count);
      }
      of_ends[at / lanes<T>] += smaller(y[0] * y[0], last * last);
    }
    GRADWELL_UNROLL
    for (Vec<T>& squares : of_pixels) squares -= of_points * (T{1} / (max_cancellation * max_cancellation));
    const auto margins = fold_each<Add>(of_pixels);
    const auto is_sound = (margins >= 0) & (margins < std::numeric_limits<T>::infinity());
    is_trusted = is_trusted && (is_sound[0] & is_sound[1] & is_sound[2] & is_sound[3]) != 0;
    first += ++phase < p.dilation ? 1 : (phase = 0, 3 * p.dilation + 1);
  }
  const T share = static_cast<T>(p.tiles.size()) / (4 * widest_channel_range * widest_channel_range);
  for (std::int64_t v = 0; v * lanes<T> < p.channels; ++v)
    is_trusted = is_trusted && reduce_lanes<Larger>(worst_noise[v] * share - of_ends[v]) <= 0;
  return is_trusted;
}
