// Where a grid's coordinate falls along one axis. V is the scalar T on a GPU, and a vector of T on the CPU. The
// includer defines GRADWELL_GRID_FUNCTION, and `rounded_down` for values within ±2^30.

/// A NaN gives `low`.
template <class V>
GRADWELL_GRID_FUNCTION V held_between(V x, V low, V high) {
  return x > low ? (x < high ? x : high) : low;
}

/// A cubic in `t`, differentiated `order` times by a variable that `t` grows with by `slope`.
template <class V, class T>
GRADWELL_GRID_FUNCTION V cubic_weight(int order, V t, V slope, T a, T b, T c, T d) {
  if (order == 0) return ((a * t + b) * t + c) * t + d;
  if (order == 1) return ((3 * a * t + 2 * b) * t + c) * slope;
  return (order == 2 ? 6 * a * t + 2 * b : order == 3 ? 6 * a * slope : V{}) * slope * slope;
}

/// The weights of the taps around a point that lies `t` past a pixel, differentiated `order` times.
template <class T, int taps, class V>
GRADWELL_GRID_FUNCTION void weigh_taps(V (&weights)[taps], int order, V t, V slope) {
  if constexpr (taps == 1) {
    weights[0] = order == 0 ? T{1} + T{0} * t : V{};
  } else if constexpr (taps == 2) {
    weights[1] = order == 0 ? t : order == 1 ? slope : V{};
    weights[0] = (order == 0 ? T{1} : T{0}) - weights[1];
  } else {
    // Keys' kernel with a = -0.75.
    weights[0] = cubic_weight<V, T>(order, t, slope, -0.75, 1.5, -0.75, 0);
    weights[1] = cubic_weight<V, T>(order, t, slope, 1.25, -2.25, 0, 1);
    weights[2] = cubic_weight<V, T>(order, t, slope, -1.25, 1.5, 0.75, 0);
    weights[3] = cubic_weight<V, T>(order, t, slope, 0.75, -0.75, 0, 0);
  }
}

/// Gives the taps' pixels, which may lie outside the image, and their weights. A second set of weights is
/// differentiated once more. A NaN gives weights that are NaN.
template <class T, int taps, int sets, class V>
GRADWELL_GRID_FUNCTION void locate_on_axis(V (&places)[taps], V (&weights)[sets][taps], V coordinate,
                                           const GridGeometry& geometry, int axis) {
  const GridParameters& how = geometry.how;
  const V zero{};
  const V last = zero + static_cast<T>(geometry.sizes[axis] - 1);
  const V edge = zero + (how.align_corners ? T{0} : T(-0.5));
  const V span = last - 2 * edge;  // between the two mirrors
  V slope = span / 2;              // pixels for each unit of the coordinate
  V x = (coordinate + 1) * slope;
  if (how.border == GridParameters::reflect) {
    // Positions repeat after 4 units of the coordinate.
    const V turns = rounded_down(held_between((coordinate + 1) / 4, zero - T(0x1p30), zero + T(0x1p30)));
    x = x - turns * (2 * span) + T{0} * x;
    slope = x < span ? slope : -slope;
    x = x < span ? x : 2 * span - x;
  }
  x = x + edge;
  // The cubic mode applies the border to each tap, and the others to the point. Far outside, all points are alike.
  const bool clamps = how.border != GridParameters::zeros && taps < 4;
  const V low = clamps ? zero : zero - 4;
  const V high = clamps ? last : last + 4;
  const V held = held_between(x, low, high);
  slope = x > low ? (x < high ? slope : zero) : zero;
  V below = rounded_down(held);
  const V fraction = x == x ? held - below : x;  // NOLINT(misc-redundant-expression)
  if constexpr (taps == 1) {
    const V if_tied = 2 * rounded_down((below + 1) / 2);  // the even one
    below = fraction == zero + T(0.5) ? if_tied : fraction > zero + T(0.5) ? below + 1 : below;
  }
  for (int tap = 0; tap < taps; ++tap) {
    V place = below + static_cast<T>(taps == 4 ? tap - 1 : tap);
    if (taps == 4 && how.border == GridParameters::reflect)
      place = place < zero ? 2 * edge - place : place > last ? 2 * (last - edge) - place : place;
    places[tap] = taps == 4 && how.border != GridParameters::zeros ? held_between(place, zero, last) : place;
  }
  weigh_taps<T>(weights[0], geometry.orders[axis], fraction, slope);
  if constexpr (sets == 2) weigh_taps<T>(weights[1], geometry.orders[axis] + 1, fraction, slope);
}
