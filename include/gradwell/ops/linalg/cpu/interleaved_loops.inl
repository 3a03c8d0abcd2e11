// Cholesky and LU of dense, row-major matrices, one in each lane.

/// Spare lanes repeat the last matrix.
template <class T>
GRADWELL_INLINE void interleave(T* to, const T* from, std::int64_t elements, std::int64_t count) {
  copy_matrix<T>({to, lanes<T>}, {from, 1, elements}, elements, count);
  if (count == lanes<T>) return;
  copy_matrix<T>({to + count, lanes<T>}, {from + (count - 1) * elements, 1, 0}, elements, lanes<T> - count);
}

template <class T>
GRADWELL_INLINE void deinterleave(T* to, const T* from, std::int64_t elements, std::int64_t count) {
  copy_matrix<T>({to, elements}, {from, 1, lanes<T>}, count, elements);
}

/// As `cholesky_leaf` on each matrix. Returns how many it factored: it stops before a group that holds one that is not
/// positive definite, and leaves that group as it was.
template <class T>
GRADWELL_LOOP std::int64_t cholesky_interleaved(T* data, std::int64_t size, std::int64_t count) {
  alignas(64) T values[interleaved_size * interleaved_size * lanes<T>];
  const RowBlock<T> u{values, size * lanes<T>};
  for (std::int64_t first = 0; first < count; first += lanes<T>) {
    const std::int64_t group = std::min(lanes<T>, count - first);
    interleave(values, data + first * size * size, size * size, group);
    Vec<T> has_failed{};
    for (std::int64_t row = 0; row < size; ++row) {
      const std::int64_t diagonal = row * lanes<T>;
      for (std::int64_t at = 0; at < diagonal; at += lanes<T>) store(u.row(row) + at, Vec<T>{});
      Vec<T> root{};
      for (std::int64_t at = diagonal; at < u.step; at += lanes<T>) {
        Vec<T> sum = load(u.row(row) + at);
        for (std::int64_t k = 0; k < row; ++k) sum = multiply_add(-load(u.row(k) + diagonal), load(u.row(k) + at), sum);
        if (at == diagonal) {
          has_failed = select(sum > 0, has_failed, splat(T{1}));
          root = square_root(sum);
        }
        store(u.row(row) + at, at == diagonal ? root : sum / root);
      }
    }
    if (reduce_lanes<Add>(has_failed) != 0) return first;
    deinterleave(data + first * size * size, values, size * size, group);
  }
  return count;
}

/// Exchanges row `j` with the one below it whose value in column `j` is largest, in each lane. Returns those rows.
template <class T>
GRADWELL_INLINE Vec<T> exchange_with_pivot(RowBlock<T> a, std::int64_t size, std::int64_t j) {
  auto best = constant<Vec<T>>(j);
  Vec<T> largest = absolute(load(a.row(j) + j * lanes<T>));
  for (std::int64_t i = j + 1; i < size; ++i) {
    const Vec<T> magnitude = absolute(load(a.row(i) + j * lanes<T>));
    best = select(magnitude > largest, constant<Vec<T>>(i), best);
    largest = larger(magnitude, largest);
  }
  for (std::int64_t i = j + 1; i < size; ++i) {
    for (std::int64_t at = 0; at < a.step; at += lanes<T>) {
      const Vec<T> upper = load(a.row(j) + at);
      const Vec<T> lower = load(a.row(i) + at);
      store(a.row(j) + at, select(best == static_cast<T>(i), lower, upper));
      store(a.row(i) + at, select(best == static_cast<T>(i), upper, lower));
    }
  }
  return best;
}

/// `pivots` count from 1.
template <class T>
GRADWELL_LOOP void lu_interleaved(T* data, std::int32_t* pivots, std::int64_t size, std::int64_t count) {
  alignas(64) T values[interleaved_size * interleaved_size * lanes<T>];
  alignas(64) T best[lanes<T>];
  const RowBlock<T> a{values, size * lanes<T>};
  for (std::int64_t first = 0; first < count; first += lanes<T>) {
    const std::int64_t group = std::min(lanes<T>, count - first);
    interleave(values, data + first * size * size, size * size, group);
    for (std::int64_t j = 0; j < size; ++j) {
      store(best, exchange_with_pivot(a, size, j) + 1);
      for (std::int64_t lane = 0; lane < group; ++lane)
        pivots[(first + lane) * size + j] = static_cast<std::int32_t>(best[lane]);
      const std::int64_t diagonal = j * lanes<T>;
      const Vec<T> pivot = load(a.row(j) + diagonal);
      const Vec<T> divisor = select(pivot == 0, splat(T{1}), pivot);
      for (std::int64_t i = j + 1; i < size; ++i) {
        const Vec<T> factor = load(a.row(i) + diagonal) / divisor;
        store(a.row(i) + diagonal, factor);
        for (std::int64_t at = diagonal + lanes<T>; at < a.step; at += lanes<T>)
          store(a.row(i) + at, multiply_add(-factor, load(a.row(j) + at), load(a.row(i) + at)));
      }
    }
    deinterleave(data + first * size * size, values, size * size, group);
  }
}
