// The stages of a transform. Each lane holds another line, so no butterfly needs a shuffle.

namespace fourier {

template <class T>
using Point = Parts<Vec<T>>;

template <class V>
GRADWELL_INLINE Parts<V> operator+(Parts<V> a, Parts<V> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class V>
GRADWELL_INLINE Parts<V> operator-(Parts<V> a, Parts<V> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class V>
GRADWELL_INLINE Parts<V> operator*(Parts<V> a, Parts<V> b) {
  return {multiply_add(a.re, b.re, -(a.im * b.im)), multiply_add(a.re, b.im, a.im * b.re)};
}

template <class V>
GRADWELL_INLINE Parts<V> scaled(Parts<V> z, V factor) {
  return {z.re * factor, z.im * factor};
}

template <class V>
GRADWELL_INLINE Parts<V> plus_scaled(Parts<V> total, Parts<V> z, V factor) {
  return {multiply_add(z.re, factor, total.re), multiply_add(z.im, factor, total.im)};
}

template <class V>
GRADWELL_INLINE Parts<V> conjugate(Parts<V> z) {
  return {z.re, -z.im};
}

template <class V>
GRADWELL_INLINE Parts<V> times_minus_i(Parts<V> z) {
  return {z.im, -z.re};
}

template <class T>
GRADWELL_INLINE Point<T> splat_point(Parts<T> z) {
  return {splat(z.re), splat(z.im)};
}

template <class V>
GRADWELL_INLINE void butterfly_of_4(Parts<V>& a, Parts<V>& b, Parts<V>& c, Parts<V>& d) {
  const Parts<V> even_sum = a + c;
  const Parts<V> even_gap = a - c;
  const Parts<V> odd_sum = b + d;
  const Parts<V> odd_gap = times_minus_i(b - d);
  a = even_sum + odd_sum;
  b = even_gap + odd_gap;
  c = even_sum - odd_sum;
  d = even_gap - odd_gap;
}

/// The transform of `radix` points, in place. An odd one pairs each point with its mirror image, which halves the work.
template <class T, int radix>
GRADWELL_INLINE void butterfly(Point<T> (&x)[radix], [[maybe_unused]] const Parts<T>* roots) {
  if constexpr (radix == 2) {
    const Point<T> gap = x[0] - x[1];
    x[0] = x[0] + x[1];
    x[1] = gap;
  } else if constexpr (radix == 4) {
    butterfly_of_4(x[0], x[1], x[2], x[3]);
  } else if constexpr (radix == 8) {
    const Vec<T> diagonal = splat(static_cast<T>(std::numbers::sqrt2 / 2));
    Point<T> gaps[4] = {x[0] - x[4], x[1] - x[5], times_minus_i(x[2] - x[6]), x[3] - x[7]};
    Point<T> sums[4] = {x[0] + x[4], x[1] + x[5], x[2] + x[6], x[3] + x[7]};
    gaps[1] = scaled(times_minus_i(gaps[1]) + gaps[1], diagonal);
    gaps[3] = scaled(times_minus_i(gaps[3]) - gaps[3], diagonal);
    butterfly_of_4(sums[0], sums[1], sums[2], sums[3]);
    butterfly_of_4(gaps[0], gaps[1], gaps[2], gaps[3]);
    GRADWELL_UNROLL
    for (int q = 0; q < 8; ++q) x[q] = q % 2 == 0 ? sums[q / 2] : gaps[q / 2];
  } else {
    constexpr int half = radix / 2;
    const Point<T> first = x[0];
    Point<T> sums[half];
    Point<T> gaps[half];
    GRADWELL_UNROLL
    for (int p = 0; p < half; ++p) {
      sums[p] = x[p + 1] + x[radix - 1 - p];
      gaps[p] = x[p + 1] - x[radix - 1 - p];
      x[0] = x[0] + sums[p];
    }
    GRADWELL_UNROLL
    for (int q = 1; q <= half; ++q) {
      Point<T> even = plus_scaled(first, sums[0], splat(roots[q].re));
      Point<T> odd = scaled(gaps[0], splat(roots[q].im));
      GRADWELL_UNROLL
      for (int p = 1; p < half; ++p) {
        even = plus_scaled(even, sums[p], splat(roots[(p + 1) * q % radix].re));
        odd = plus_scaled(odd, gaps[p], splat(roots[(p + 1) * q % radix].im));
      }
      x[q] = even - times_minus_i(odd);
      x[radix - q] = even + times_minus_i(odd);
    }
  }
}

template <class T, int radix>
GRADWELL_LOOP void run_stage(const typename StagePlan<T>::Stage& stage, Point<T>* points, std::int64_t count) {
  const std::int64_t span = stage.span;
  const Parts<T>* const roots = stage.roots.data();
  for (Point<T>* block = points; block != points + count; block += radix * span) {
    const Parts<T>* twiddles = stage.twiddles.data();
    for (std::int64_t j = 0; j < span; ++j, twiddles += radix - 1) {
      Point<T> x[radix];
      GRADWELL_UNROLL
      for (int p = 0; p < radix; ++p) x[p] = {block[j + p * span].re, block[j + p * span].im};
      butterfly<T>(x, roots);
      if (j > 0) {
        GRADWELL_UNROLL
        for (int q = 1; q < radix; ++q) x[q] = x[q] * splat_point(twiddles[q - 1]);
      }
      GRADWELL_UNROLL
      for (int q = 0; q < radix; ++q) block[j + q * span] = {x[q].re, x[q].im};
    }
  }
}

/// The same for any odd radix.
template <class T>
GRADWELL_LOOP void run_odd_stage(const typename StagePlan<T>::Stage& stage, Point<T>* points, std::int64_t count) {
  const std::int64_t radix = stage.radix;
  const std::int64_t span = stage.span;
  const Parts<T>* const roots = stage.roots.data();
  Point<T> sums[largest_radix / 2 + 1];
  Point<T> gaps[largest_radix / 2 + 1];
  for (std::int64_t turn = 0; turn < count / radix; ++turn) {
    Point<T>* const x = points + turn / span * radix * span + turn % span;
    const Parts<T>* const twiddles = stage.twiddles.data() + turn % span * (radix - 1);
    const Point<T> first = x[0];
    for (std::int64_t p = 1; 2 * p < radix; ++p) {
      sums[p] = x[p * span] + x[(radix - p) * span];
      gaps[p] = x[p * span] - x[(radix - p) * span];
      x[0] = x[0] + sums[p];
    }
    for (std::int64_t q = 1; 2 * q < radix; ++q) {
      Point<T> even = first;
      Point<T> odd{};
      for (std::int64_t p = 1, root = q; 2 * p < radix; ++p, root += root + q >= radix ? q - radix : q) {
        even = plus_scaled(even, sums[p], splat(roots[root].re));
        odd = plus_scaled(odd, gaps[p], splat(roots[root].im));
      }
      x[q * span] = (even - times_minus_i(odd)) * splat_point(twiddles[q - 1]);
      x[(radix - q) * span] = (even + times_minus_i(odd)) * splat_point(twiddles[radix - q - 1]);
    }
  }
}

/// Runs the stages from `first` on, over `count` points. Once they outgrow L1, it finishes one block before the next.
template <class T>
GRADWELL_LOOP void run_stages(const StagePlan<T>& plan, std::size_t first, Point<T>* points, std::int64_t count) {
  constexpr std::int64_t cached_points = (32 << 10) / sizeof(Point<T>);
  for (std::size_t index = first; index < plan.stages.size(); ++index) {
    const auto& stage = plan.stages[index];
    const auto loop = stage.radix == 8   ? &run_stage<T, 8>
                      : stage.radix == 4 ? &run_stage<T, 4>
                      : stage.radix == 2 ? &run_stage<T, 2>
                      : stage.radix == 3 ? &run_stage<T, 3>
                      : stage.radix == 5 ? &run_stage<T, 5>
                      : stage.radix == 7 ? &run_stage<T, 7>
                                         : &run_odd_stage<T>;
    loop(stage, points, count);
    if (count <= cached_points) continue;
    for (std::int64_t at = 0; at < count; at += stage.span) run_stages(plan, index + 1, points + at, stage.span);
    return;
  }
}

/// Turns results k and n / 2 - k of a half-length transform into those of the real one. With the conjugate twiddle, it
/// does the reverse.
template <class V>
GRADWELL_INLINE void combine_mirrored(Parts<V>& low, Parts<V>& high, Parts<V> twiddle, V scale) {
  const Parts<V> sum = low + conjugate(high);
  const Parts<V> gap = (low - conjugate(high)) * twiddle;
  low = scaled(sum + gap, scale);
  high = scaled(conjugate(sum - gap), scale);
}

}  // namespace fourier
