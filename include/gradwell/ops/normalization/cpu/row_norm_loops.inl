// Layer and RMS norm of whole rows, each of which crosses memory once.

/// The sums of a row's terms, and of their products with its distances from `center`. A term is such a distance or,
/// with a gradient, its element times the weight's.
template <class T, bool has_gradient>
GRADWELL_INLINE RowSums sum_row(const T* x, const T* gradient, const T* weight, std::int64_t length, T center) {
  constexpr std::int64_t block = 2048;  // summed in T, and then in double
  RowSums total{};
  for (std::int64_t first = 0; first < length; first += block) {
    const std::int64_t end = std::min(length, first + block);
    Vec<T> sums[2] = {};
    Vec<T> products[2] = {};
    for (std::int64_t pair = first; pair < end; pair += 2 * lanes<T>) {
      GRADWELL_UNROLL
      for (int i = 0; i < 2; ++i) {
        const std::int64_t at = pair + i * lanes<T>;
        if (at >= end) break;
        const Vec<T> centered = load(x + at, end - at, center) - center;
        Vec<T> term = centered;
        if constexpr (has_gradient) {
          term = load(gradient + at, end - at);
          if (weight != nullptr) term *= load(weight + at, end - at);
        }
        sums[i] += term;
        products[i] = multiply_add(term, centered, products[i]);
      }
    }
    total.terms += reduce_lanes<Add>(sums[0] + sums[1]);
    total.products += reduce_lanes<Add>(products[0] + products[1]);
  }
  return total;
}

/// Short rows go through each phase in groups: one alone would wait on its sums, its root and its division.
template <class T>
GRADWELL_LOOP void normalize_rows(const NormRows<T>& given, Range rows) {
  const NormRows<T> p = given;
  const double share = 1 / static_cast<double>(p.length);
  const std::int64_t group = std::clamp<std::int64_t>(2048 / (p.length + 1), 1, 16);
  for (std::int64_t first = rows.begin; first < rows.end; first += group) {
    const std::int64_t end = std::min(first + group, rows.end);
    // The mean comes first, so that nothing cancels in the variance.
    for (std::int64_t row = first; p.mean != nullptr && row < end; ++row)
      p.mean[row] =
          static_cast<T>(sum_row<T, false>(p.input + row * p.length, nullptr, nullptr, p.length, 0).terms * share);
    RowSums sums[16];
    for (std::int64_t row = first; row < end; ++row) {
      const T center = p.mean != nullptr ? p.mean[row] : 0;
      sums[row - first] = sum_row<T, false>(p.input + row * p.length, nullptr, nullptr, p.length, center);
    }
    for (std::int64_t row = first; row < end; ++row) {
      double variance = sums[row - first].products * share;
      if (p.mean != nullptr) {
        const double rest = sums[row - first].terms * share;
        variance = variance < rest * rest ? 0 : variance - rest * rest;
        p.mean[row] = static_cast<T>(p.mean[row] + rest);
      }
      p.inverse_deviation[row] = static_cast<T>(1 / std::sqrt(variance + p.eps));
    }
    for (std::int64_t row = first; row < end; ++row) {
      const T center = p.mean != nullptr ? p.mean[row] : 0;
      const T inverse = p.inverse_deviation[row];
      for (std::int64_t at = 0; at < p.length; at += lanes<T>) {
        const std::int64_t count = p.length - at;
        Vec<T> value = (load(p.input + row * p.length + at, count) - center) * inverse;
        if (p.weight != nullptr) value *= load(p.weight + at, count);
        if (p.bias != nullptr) value += load(p.bias + at, count);
        store(p.output + row * p.length + at, value, count);
      }
    }
  }
}

/// Writes the input's gradient, and adds the rows' parts of the others to arrays that are padded to whole vectors.
template <class T>
GRADWELL_LOOP void normalize_rows_backward(const NormRows<T>& given, Range rows, T* of_weight, T* of_bias) {
  const NormRows<T> p = given;
  const double share = 1 / static_cast<double>(p.length);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const T* const x = p.input + row * p.length;
    const T* const gradient = p.gradient + row * p.length;
    const T center = p.mean != nullptr ? p.mean[row] : 0;
    const T inverse = p.inverse_deviation[row];
    const RowSums sums = sum_row<T, true>(x, gradient, p.weight, p.length, center);
    const T drift = p.mean != nullptr ? static_cast<T>(sums.terms * share) : 0;
    const auto slope = static_cast<T>(sums.products * share * inverse);
    for (std::int64_t at = 0; at < p.length; at += lanes<T>) {
      const std::int64_t count = p.length - at;
      const Vec<T> unit = (load(x + at, count) - center) * inverse;
      Vec<T> term = load(gradient + at, count);
      store(of_weight + at, multiply_add(term, unit, load(of_weight + at)));
      store(of_bias + at, load(of_bias + at) + term);
      if (p.output == nullptr) continue;
      if (p.weight != nullptr) term *= load(p.weight + at, count);
      store(p.output + row * p.length + at, (term - drift - unit * slope) * inverse, count);
    }
  }
}
