// The inner loops of batch and group norm, over one patch: channels-last rows, or with `planar` a run of one channel.

template <class T, bool planar>
struct ChannelFactors {
  Vec<T> center, scale, shift;

  GRADWELL_INLINE static Vec<T> of(const T* values, std::int64_t at) {
    return planar ? splat(*values) : load(values + at);
  }

  GRADWELL_INLINE ChannelFactors(const NormPatch<T>& patch, std::int64_t at)
      : center(of(patch.center, at)), scale(of(patch.scale, at)), shift(of(patch.shift, at)) {}

  /// Forward and backward compute this identically, so backward recovers exactly the same ReLU mask.
  [[nodiscard]] GRADWELL_INLINE Vec<T> normalized(Vec<T> centered) const {
    return multiply_add(centered, scale, shift);
  }
};

/// Adds to `sums` and `products` the sums of g and of g * (x - center), where g is the gradient or else x - center.
template <class T, bool planar, bool has_gradient>
GRADWELL_LOOP void sum_patch(const NormPatch<T>& given, T* sums, T* products) {
  const NormPatch<T> patch = given;
  // A planar run needs one accumulator. Rows are taken eight at a time, so the prefetcher can track them all.
  const std::int64_t step = planar ? lanes<T> : patch.columns;
  const std::int64_t total = patch.rows * patch.columns;
  const std::int64_t group = planar ? total : 8 * step;
  for (std::int64_t first = 0; first < total; first += group) {
    const std::int64_t end = std::min(total, first + group);
    for (std::int64_t at = 0; at < step; at += lanes<T>) {
      const ChannelFactors<T, planar> factors(patch, at);
      Vec<T> sum{};
      Vec<T> product{};
      for (std::int64_t i = first + at; i < end; i += step) {
        const std::int64_t count = planar ? end - i : step - at;
        const Vec<T> x = planar ? load(patch.input + i, count, *patch.center) : load(patch.input + i, count);
        const Vec<T> centered = x - factors.center;
        Vec<T> term = centered;
        if constexpr (has_gradient) {
          term = load(patch.gradient + i, count);
          if (patch.relu) term = select(factors.normalized(centered) <= 0, Vec<T>{}, term);
        }
        sum += term;
        product = multiply_add(term, centered, product);
      }
      if constexpr (planar) {
        *sums += reduce_lanes<Add>(sum);
        *products += reduce_lanes<Add>(product);
      } else {
        store(sums + at, load(sums + at) + sum);
        store(products + at, load(products + at) + product);
      }
    }
  }
}

/// Writes the output, or the input's gradient. The caller must fence non-temporal stores with `finish_streaming`.
template <class T, bool planar, bool has_gradient>
GRADWELL_LOOP void map_patch(const NormPatch<T>& given, T* output) {
  const NormPatch<T> patch = given;
  const bool streaming =
      patch.streaming && (patch.columns * sizeof(T) | reinterpret_cast<std::uintptr_t>(output)) % vector_bytes == 0;
  for (std::int64_t first = 0; first < patch.rows * patch.columns; first += patch.columns) {
    for (std::int64_t at = 0; at < patch.columns; at += lanes<T>) {
      const std::int64_t count = patch.columns - at;
      const ChannelFactors<T, planar> factors(patch, at);
      const Vec<T> centered = load(patch.input + first + at, count) - factors.center;
      Vec<T> result = factors.normalized(centered);
      if constexpr (has_gradient) {
        const Vec<T> gradient = load(patch.gradient + first + at, count);
        result = patch.relu ? select(result <= 0, Vec<T>{}, gradient) : gradient;
        result *= factors.scale;
        if (patch.drift != nullptr)
          result -= multiply_add(centered, factors.of(patch.slope, at), factors.of(patch.drift, at));
      } else if (patch.relu) {
        result = select(result <= 0, Vec<T>{}, result);
      }
      if (streaming) {
        store_streaming(output + first + at, result);
      } else {
        store(output + first + at, result, count);
      }
    }
  }
}
