// Transforms as many lines at once as a vector has lanes: into a buffer of vectors, through the stages, and out again.

namespace fourier {

/// Gives `buffer` one vector for each real number of a line. An element has `parts` of those. Spare lanes get zeros.
template <class T>
GRADWELL_LOOP void lines_to_lanes(T* buffer, const T* from, std::int64_t line_stride, std::int64_t step,
                                  std::int64_t lines, std::int64_t length, std::int64_t parts) {
  constexpr std::int64_t size = sizeof(T);
  constexpr std::int64_t side = 16 / size;
  const std::int64_t numbers = length * parts;
  if (parts == 2 && line_stride == 2) {
    for (std::int64_t i = 0; i < length; ++i)
      reinterpret_cast<Point<T>*>(buffer)[i] = load_parts(from + i * step, lines);
    return;
  }
  if (step == parts && lines == lanes<T> && numbers >= side) {
    for (std::int64_t next = 0; next < numbers; next += side) {
      const std::int64_t at = std::min(next, numbers - side);
      Vec<T> square[side];
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < side; ++i) square[i] = load_pieces(from + i * line_stride + at, side * line_stride);
      transpose_pieces(square);
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < side; ++i) store(buffer + (at + i) * lanes<T>, square[i]);
    }
    return;
  }
  if (lines < lanes<T>) std::fill_n(buffer, numbers * lanes<T>, T{});
  const std::int64_t planes = step == parts ? 1 : parts;
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    copy_block(size, {reinterpret_cast<std::byte*>(buffer + plane * lanes<T>),
                      {size, planes * lanes<T> * size},
                      reinterpret_cast<const std::byte*>(from + plane),
                      {line_stride * size, (step == parts ? 1 : step) * size},
                      numbers / planes,
                      lines});
  }
}

template <std::size_t piece, class T, std::size_t... lane>
GRADWELL_INLINE void store_piece(T* address, Vec<T> v, std::index_sequence<lane...> /*lanes*/) {
  using Piece = Vector<T, 16>;
  reinterpret_cast<Unaligned<Piece>*>(address)->vector = GRADWELL_SHUFFLE(Piece, v, v, piece * sizeof...(lane) + lane);
}

/// The reverse of `load_pieces`.
template <class T, std::size_t... piece>
GRADWELL_INLINE void store_pieces(T* address, std::int64_t stride, Vec<T> v, std::index_sequence<piece...> /*pieces*/) {
  (store_piece<piece>(address + static_cast<std::int64_t>(piece) * stride, v,
                      std::make_index_sequence<16 / sizeof(T)>{}),
   ...);
}

/// The reverse of `lines_to_lanes`.
template <class T>
GRADWELL_LOOP void lanes_to_lines(const T* buffer, T* to, std::int64_t line_stride, std::int64_t step,
                                  std::int64_t lines, std::int64_t length, std::int64_t parts) {
  constexpr std::int64_t size = sizeof(T);
  constexpr std::int64_t side = 16 / size;
  const std::int64_t numbers = length * parts;
  if (parts == 2 && line_stride == 2) {
    for (std::int64_t i = 0; i < length; ++i)
      store_parts(to + i * step, reinterpret_cast<const Point<T>*>(buffer)[i], lines);
    return;
  }
  if (step == parts && lines == lanes<T> && numbers >= side) {
    for (std::int64_t next = 0; next < numbers; next += side) {
      const std::int64_t at = std::min(next, numbers - side);
      Vec<T> square[side];
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < side; ++i) square[i] = load(buffer + (at + i) * lanes<T>);
      transpose_pieces(square);
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < side; ++i)
        store_pieces(to + i * line_stride + at, side * line_stride, square[i],
                     std::make_index_sequence<vector_bytes / 16>{});
    }
    return;
  }
  const std::int64_t planes = step == parts ? 1 : parts;
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    copy_block(size, {reinterpret_cast<std::byte*>(to + plane),
                      {(step == parts ? 1 : step) * size, line_stride * size},
                      reinterpret_cast<const std::byte*>(buffer + plane * lanes<T>),
                      {planes * lanes<T> * size, size},
                      lines,
                      numbers / planes});
  }
}

/// The stages leave `points` out of order. This puts them in order, with the job's factors.
template <class T>
GRADWELL_INLINE void order_complex(const LaneJob<T>& job, std::int64_t first_line, const Point<T>* points,
                                   Point<T>* ordered) {
  const bool is_inverse = job.kind == FftKind::inverse;
  const std::int64_t* const places = (is_inverse ? job.plan->inverse_places : job.plan->forward_places).data();
  const std::int64_t n = job.n;
  if (job.four_step == nullptr) {
    const Vec<T> scale = splat(job.scale);
    for (std::int64_t k = 0; k < n; ++k) ordered[k] = scaled(points[places[k]], scale);
    return;
  }
  constexpr std::int64_t width = FourStepPlan<T>::width;
  const Parts<T>* const coarse = job.four_step->coarse.data() + first_line / width * n;
  const T* fine = job.four_step->fine.data() + first_line % width;
  for (std::int64_t k = 0; k < n; ++k, fine += 2 * width) {
    const Point<T> twiddle = Point<T>{load(fine), load(fine + width)} * splat_point(coarse[k]);
    ordered[k] = points[places[k]] * (is_inverse ? conjugate(twiddle) : twiddle);
  }
}

template <class T>
GRADWELL_INLINE void apply_window(Vec<T>* values, const T* window, std::int64_t n) {
  for (std::int64_t j = 0; window != nullptr && j < n; ++j) values[j] *= splat(window[j]);
}

/// From n real vectors in `points` to n / 2 + 1 points in `other`.
template <class T>
GRADWELL_INLINE void real_to_spectrum(const LaneJob<T>& job, Point<T>* points, Point<T>* other) {
  const std::int64_t n = job.n;
  const std::int64_t half = n / 2;
  const std::int64_t* const places = job.plan->forward_places.data();
  const Vec<T> scale = splat(job.scale);
  auto* const values = reinterpret_cast<Vec<T>*>(points);
  apply_window(values, job.window, n);
  if (n % 2 != 0) {
    for (std::int64_t j = n; j-- > 0;) points[j] = {values[j], Vec<T>{}};
    run_stages(*job.plan, 0, points, n);
    other[0] = {points[0].re * scale, Vec<T>{}};
    for (std::int64_t k = 1; k <= half; ++k) other[k] = scaled(points[places[k]], scale * job.mirrored_scale);
    return;
  }
  run_stages(*job.plan, 0, points, half);
  other[0] = {(points[0].re + points[0].im) * scale, Vec<T>{}};
  other[half] = {(points[0].re - points[0].im) * scale, Vec<T>{}};
  const Vec<T> factor = splat(job.scale * job.mirrored_scale / 2);
  for (std::int64_t k = 1; 2 * k <= half; ++k) {
    Point<T> low = points[places[k]];
    Point<T> high = points[places[half - k]];
    combine_mirrored(low, high, splat_point(job.real_twiddles[k]), factor);
    other[k] = low;
    other[half - k] = high;
  }
}

/// From n / 2 + 1 points in `points` to n real vectors in `other`.
template <class T>
GRADWELL_INLINE void spectrum_to_real(const LaneJob<T>& job, Point<T>* points, Point<T>* other) {
  const std::int64_t n = job.n;
  const std::int64_t half = n / 2;
  const std::int64_t* const places = job.plan->inverse_places.data();
  const Vec<T> scale = splat(job.scale);
  const Vec<T> factor = splat(job.scale * job.mirrored_scale);
  auto* const values = reinterpret_cast<Vec<T>*>(other);
  if (n % 2 != 0) {
    points[0] = {points[0].re * scale, Vec<T>{}};
    for (std::int64_t k = 1; k <= half; ++k) points[n - k] = conjugate(points[k] = scaled(points[k], factor));
    run_stages(*job.plan, 0, points, n);
    for (std::int64_t j = 0; j < n; ++j) values[j] = points[places[j]].re;
  } else {
    points[0] = {(points[0].re + points[half].re) * scale, (points[0].re - points[half].re) * scale};
    for (std::int64_t k = 1; 2 * k <= half; ++k) {
      Point<T> low = points[k];
      Point<T> high = points[half - k];
      combine_mirrored(low, high, conjugate(splat_point(job.real_twiddles[k])), factor);
      points[k] = low;
      points[half - k] = high;
    }
    run_stages(*job.plan, 0, points, half);
    for (std::int64_t j = 0; j < half; ++j) other[j] = points[places[j]];
  }
  apply_window(values, job.window, n);
}

/// `batches` count vectors of lines, group by group. `memory` has room for two buffers of `job.buffer_points()`.
template <class T>
GRADWELL_LOOP void transform_lanes(const LaneJob<T>& job, Range batches, T* memory) {
  auto* const points = reinterpret_cast<Point<T>*>(memory);
  Point<T>* const other = points + job.buffer_points();
  const std::int64_t per_group = divide_up(job.lines, lanes<T>);
  for (std::int64_t batch = batches.begin; batch < batches.end; ++batch) {
    const std::int64_t group = batch / per_group;
    const std::int64_t first = batch % per_group * lanes<T>;
    const std::int64_t lines = std::min(lanes<T>, job.lines - first);
    lines_to_lanes(memory, job.from.at(group, first), job.from.line_stride, job.from.step, lines, job.input_length(),
                   job.input_parts());
    if (job.kind == FftKind::from_real) {
      real_to_spectrum(job, points, other);
    } else if (job.kind == FftKind::to_real) {
      spectrum_to_real(job, points, other);
    } else {
      run_stages(*job.plan, 0, points, job.n);
      order_complex(job, first, points, other);
    }
    lanes_to_lines(reinterpret_cast<const T*>(other), job.to.at(group, first), job.to.line_stride, job.to.step, lines,
                   job.output_length(), job.output_parts());
  }
}

}  // namespace fourier
