// Sampling at a grid's points, with a point in each lane.

template <class V>
GRADWELL_INLINE V rounded_down(V x) {
  const V whole = __builtin_convertvector(__builtin_convertvector(x, StoredPositions<Lane<V>>), V);
  return whole > x ? whole - 1 : whole;
}

template <class T, std::size_t... lane>
GRADWELL_INLINE Vec<T> gather_lanes(const T* first, const std::int32_t* offsets,
                                    std::index_sequence<lane...> /*lanes*/) {
  return Vec<T>{first[offsets[lane]]...};
}

#define GRADWELL_GRID_FUNCTION GRADWELL_INLINE
#include "gradwell/ops/sampling/grid_axis.inl"
#undef GRADWELL_GRID_FUNCTION

/// The pixels around a vector of points, and their weights. With `slopes`, there is a set of weights for each axis,
/// which is differentiated once more along it.
template <class T, class Mode, bool slopes = false>
struct GridPoints {
  static constexpr int sets = slopes ? Mode::axes : 1;

  alignas(64) std::int32_t offsets[Mode::corners][lanes<T>];  ///< 0 outside the image
  Positions<T> is_inside[Mode::corners];
  Vec<T> weights[sets][Mode::corners];

  /// `count` points are left, which may be more than a vector holds.
  GRADWELL_INLINE void locate(const T* coordinates, std::int64_t count, const GridGeometry& geometry) {
    Vec<T> factors[Mode::axes][slopes ? 2 : 1][Mode::taps];
    StoredPositions<T> steps[Mode::axes][Mode::taps];  // negative outside the image
    GRADWELL_UNROLL
    for (int axis = 0; axis < Mode::axes; ++axis) {
      Vec<T> places[Mode::taps];
      locate_on_axis<T>(places, factors[axis], load_spaced(coordinates + axis, Mode::axes, count), geometry, axis);
      GRADWELL_UNROLL
      for (int tap = 0; tap < Mode::taps; ++tap) {
        const auto place = __builtin_convertvector(places[tap], StoredPositions<T>);
        const auto outside = (place | (static_cast<std::int32_t>(geometry.sizes[axis] - 1) - place)) >> 31;
        steps[axis][tap] = ((place & ~outside) * static_cast<std::int32_t>(geometry.strides[axis])) | outside;
      }
    }
    GRADWELL_UNROLL
    for (int corner = 0; corner < Mode::corners; ++corner) {
      StoredPositions<T> offset{};
      StoredPositions<T> signs{};
      GRADWELL_UNROLL
      for (int axis = 0; axis < Mode::axes; ++axis) {
        const int tap = Mode::tap_of(corner, axis);
        offset += steps[axis][tap];
        signs |= steps[axis][tap];
        GRADWELL_UNROLL
        for (int set = 0; set < sets; ++set) {
          const Vec<T> factor = factors[axis][slopes && axis == set ? 1 : 0][tap];
          weights[set][corner] = axis == 0 ? factor : weights[set][corner] * factor;
        }
      }
      signs = ~signs >> 31;
      offset &= signs;
      std::memcpy(offsets[corner], &offset, sizeof(offset));
      is_inside[corner] = __builtin_convertvector(signs, Positions<T>);
    }
  }

  /// Zero outside the image.
  [[nodiscard]] GRADWELL_INLINE Vec<T> pixels_at(const T* plane, int corner) const {
    return (Vec<T>)((Positions<T>)gather_lanes(plane, offsets[corner],
                                               std::make_index_sequence<vector_bytes / sizeof(T)>{}) &
                    is_inside[corner]);
  }
};

template <class T, class Mode>
GRADWELL_LOOP void sample_points(const GridRun<T>& run) {
  const GridGeometry geometry = *run.geometry;
  GridPoints<T, Mode> points;
  for (std::int64_t at = run.points.begin; at < run.points.end; at += lanes<T>) {
    const std::int64_t count = std::min(run.points.end - at, lanes<T>);
    points.locate(run.grid + at * Mode::axes, run.points.end - at, geometry);
    for (std::int64_t channel = 0; channel < run.channels; ++channel) {
      Vec<T> total{};
      for (int corner = 0; corner < Mode::corners; ++corner)
        total = multiply_add(points.weights[0][corner],
                             points.pixels_at(run.image + channel * run.channel_stride, corner), total);
      store(run.samples + channel * geometry.points + at, total, count);
    }
  }
}

template <class T, class Mode>
GRADWELL_LOOP void slopes_at_points(const GridRun<T>& run, T* slopes) {
  const GridGeometry geometry = *run.geometry;
  GridPoints<T, Mode, true> points;
  for (std::int64_t at = run.points.begin; at < run.points.end; at += lanes<T>) {
    const std::int64_t count = std::min(run.points.end - at, lanes<T>);
    points.locate(run.grid + at * Mode::axes, run.points.end - at, geometry);
    Vec<T> totals[Mode::axes]{};
    for (std::int64_t channel = 0; Mode::taps > 1 && channel < run.channels; ++channel) {
      const Vec<T> grad = load(run.samples + channel * geometry.points + at, count);
      for (int corner = 0; corner < Mode::corners; ++corner) {
        const Vec<T> term = grad * points.pixels_at(run.image + channel * run.channel_stride, corner);
        GRADWELL_UNROLL
        for (int axis = 0; axis < Mode::axes; ++axis)
          totals[axis] = multiply_add(points.weights[axis][corner], term, totals[axis]);
      }
    }
    for (std::int64_t lane = 0; lane < count; ++lane) {
      GRADWELL_UNROLL
      for (int axis = 0; axis < Mode::axes; ++axis) slopes[(at + lane) * Mode::axes + axis] = totals[axis][lane];
    }
  }
}

template <class T, class Mode>
GRADWELL_LOOP void spread_points(const GridRun<T>& run) {
  const GridGeometry geometry = *run.geometry;
  GridPoints<T, Mode> points;
  for (std::int64_t at = run.points.begin; at < run.points.end; at += lanes<T>) {
    const std::int64_t count = std::min(run.points.end - at, lanes<T>);
    points.locate(run.grid + at * Mode::axes, run.points.end - at, geometry);
    for (std::int64_t channel = 0; channel < run.channels; ++channel) {
      T* const plane = run.image + channel * run.channel_stride;
      const Vec<T> values = load(run.samples + channel * geometry.points + at, count);
      for (int corner = 0; corner < Mode::corners; ++corner) {
        alignas(64) T terms[lanes<T>];
        store(terms, points.weights[0][corner] * values);
        for (std::int64_t lane = 0; lane < count; ++lane) {
          if (points.is_inside[corner][lane] != 0) plane[points.offsets[corner][lane]] += terms[lane];
        }
      }
    }
  }
}
