// Softmax along rows and down columns. The largest value is subtracted first, so nothing overflows.

/// Replaces each total with its reciprocal, or for log-softmax with its logarithm.
template <class T, bool log>
GRADWELL_INLINE void make_factors(T* totals, std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    const Vec<T> total = load(totals + at, count - at);
    store(totals + at, log ? logarithm(total) : 1 / total);
  }
}

/// Softmax along at most `column_block` consecutive rows. Each step covers all the rows before the next starts, so the
/// processor can overlap the work on short rows.
template <class T, bool log>
GRADWELL_LOOP void softmax_rows(T* output, const T* input, std::int64_t rows, std::int64_t length) {
  alignas(64) T largest[column_block];
  alignas(64) T factors[column_block];
  reduce_rows<Reduce::amax>(largest, input, rows, length);
  for (std::int64_t row = 0; row < rows; ++row) {
    const T shift = largest[row];
    for (std::int64_t at = row * length, end = at + length; at < end; at += lanes<T>)
      store(output + at, exponential(load(input + at, end - at, shift) - shift), end - at);
  }
  reduce_rows<Reduce::sum>(factors, output, rows, length);
  make_factors<T, log>(factors, rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const T shift = largest[row];
    const T factor = factors[row];
    for (std::int64_t at = row * length, end = at + length; at < end; at += lanes<T>)
      store(output + at, log ? load(input + at, end - at) - shift - factor : load(output + at, end - at) * factor,
            end - at);
  }
}

/// Softmax down short columns, whose rows are `stride` apart. Each vector of columns goes through all the steps before
/// the next, with its maxima and totals in registers.
template <class T, bool log>
GRADWELL_LOOP void softmax_short_columns(T* output, const T* input, std::int64_t length, std::int64_t stride,
                                         std::int64_t columns) {
  for (std::int64_t first = 0; first < columns; first += lanes<T>) {
    const std::int64_t rest = columns - first;
    const std::int64_t end = first + length * stride;
    Vec<T> largest = load(input + first, rest);
    for (std::int64_t at = first + stride; at < end; at += stride) largest = larger(largest, load(input + at, rest));
    Vec<T> total{};
    for (std::int64_t at = first; at < end; at += stride) {
      const Vec<T> term = exponential(load(input + at, rest) - largest);
      if constexpr (!log) store(output + at, term, rest);
      total += term;
    }
    const Vec<T> factor = log ? logarithm(total) : 1 / total;
    for (std::int64_t at = first; at < end; at += stride)
      store(output + at, log ? load(input + at, rest) - largest - factor : load(output + at, rest) * factor, rest);
  }
}

template <class T>
GRADWELL_LOOP void exponentiate_columns(T* output, const T* input, const T* largest, std::int64_t length,
                                        std::int64_t stride, std::int64_t columns) {
  for (std::int64_t row = 0; row < length * stride; row += stride) {
    for (std::int64_t at = 0; at < columns; at += lanes<T>) {
      const std::int64_t rest = columns - at;
      store(output + row + at, exponential(load(input + row + at, rest) - load(largest + at, rest)), rest);
    }
  }
}

/// `output` holds the exponentials, and `totals` their sums over the whole columns.
template <class T, bool log>
GRADWELL_LOOP void normalize_columns(T* output, const T* input, const T* largest, const T* totals, std::int64_t length,
                                     std::int64_t stride, std::int64_t columns) {
  alignas(64) T factors[column_block];
  std::copy_n(totals, columns, factors);
  make_factors<T, log>(factors, columns);
  for (std::int64_t row = 0; row < length * stride; row += stride) {
    for (std::int64_t at = 0; at < columns; at += lanes<T>) {
      const std::int64_t rest = columns - at;
      const Vec<T> factor = load(factors + at);
      store(output + row + at,
            log ? load(input + row + at, rest) - load(largest + at, rest) - factor
                : load(output + row + at, rest) * factor,
            rest);
    }
  }
}

/// Softmax down at most `column_block` columns, over `length` rows that are `stride` apart.
template <class T, bool log>
GRADWELL_LOOP void softmax_columns(T* output, const T* input, std::int64_t length, std::int64_t stride,
                                   std::int64_t columns) {
  alignas(64) T largest[column_block];
  alignas(64) T totals[column_block];
  reduce_columns<Reduce::amax>(largest, input, length, stride, columns);
  exponentiate_columns(output, input, largest, length, stride, columns);
  reduce_columns<Reduce::sum>(totals, output, length, stride, columns);
  normalize_columns<T, log>(output, input, largest, totals, length, stride, columns);
}
