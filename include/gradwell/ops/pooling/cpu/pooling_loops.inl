// Pooling and resampling for one row of a channels-last image, vectorized across channels.

template <class T>
using Positions = Vector<std::make_signed_t<UnsignedLike<T>>, vector_bytes>;

template <class T>
using StoredPositions = Vector<std::int32_t, lanes<T> * 4>;

template <class T>
GRADWELL_LOOP void max_pool_row(T* output, std::int32_t* positions, std::int64_t step, const Image<const T>& given,
                                const T* image, const Window& window, Span rows, std::span<const Span> all_columns) {
  const Image<const T> input = given;
  const std::int64_t row_dilation = window.rows.dilation;
  const std::int64_t column_dilation = window.columns.dilation;
  for (const Span columns : all_columns) {
    const bool is_empty = rows.begin >= rows.end || columns.begin >= columns.end;
    const std::int64_t first = is_empty ? -1 : rows.begin * input.width + columns.begin;
    for (std::int64_t at = 0; at < input.channels; at += lanes<T>) {
      const std::int64_t count = input.channels - at;
      Vec<T> best = splat(-std::numeric_limits<T>::infinity());
      auto chosen = constant<Positions<T>>(first);
      for (std::int64_t row = rows.begin; row < rows.end; row += row_dilation) {
        for (std::int64_t column = columns.begin; column < columns.end; column += column_dilation) {
          const Vec<T> x = load(image + row * input.row_stride + column * input.column_stride + at, count);
          const auto here = constant<Positions<T>>(row * input.width + column);
          // NOLINTBEGIN(misc-redundant-expression): a NaN wins
          chosen = select(x != x, here, select(x > best, here, chosen));
          best = select(x != x, x, Larger::combine(x, best));
          // NOLINTEND(misc-redundant-expression)
        }
      }
      store(output + at, best, count);
      if (positions == nullptr) continue;
      if constexpr (sizeof(T) == 4) {
        store(positions + at, chosen, count);
      } else {
        for (std::int64_t i = 0; i < std::min(count, lanes<T>); ++i)
          positions[at + i] = static_cast<std::int32_t>(chosen[i]);
      }
    }
    output += step;
    if (positions != nullptr) positions += step;
  }
}

/// `position` is the flat index of the row's first pixel within its image plane.
template <class T>
GRADWELL_LOOP void max_pool_backward_row(T* output, std::int64_t step, std::int64_t position,
                                         const Image<const T>& given, const std::int32_t* positions, std::int64_t image,
                                         Span rows, std::span<const Span> all_columns) {
  const Image<const T> gradient = given;
  for (const Span columns : all_columns) {
    const auto here = constant<Positions<T>>(position++);
    for (std::int64_t at = 0; at < gradient.channels; at += lanes<T>) {
      const std::int64_t count = gradient.channels - at;
      Vec<T> total{};
      for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        for (std::int64_t column = columns.begin; column < columns.end; ++column) {
          const std::int64_t offset = image + row * gradient.row_stride + column * gradient.column_stride + at;
          const Vec<std::int32_t> loaded = load(positions + offset, std::min(count, lanes<T>));
          StoredPositions<T> stored;
          std::memcpy(&stored, &loaded, sizeof(stored));
          total += select(__builtin_convertvector(stored, Positions<T>) == here, load(gradient.data + offset, count),
                          Vec<T>{});
        }
      }
      store(output + at, total, count);
    }
    output += step;
  }
}

template <class T>
GRADWELL_LOOP void resample_row(T* output, std::int64_t step, const Image<const T>& given, const T* image,
                                const Taps<T>& rows, std::span<const Taps<T>> all_columns) {
  const Image<const T> input = given;
  for (const Taps<T> columns : all_columns) {
    const T* corner = image + rows.first * input.row_stride + columns.first * input.column_stride;
    for (std::int64_t at = 0; at < input.channels; at += lanes<T>) {
      Vec<T> total{};
      for (std::int64_t i = 0; i < rows.count; ++i) {
        Vec<T> of_row{};
        for (std::int64_t j = 0; j < columns.count; ++j) {
          const Vec<T> x = load(corner + i * input.row_stride + j * input.column_stride + at, input.channels - at);
          of_row = multiply_add(splat(columns.weights[j]), x, of_row);
        }
        total = multiply_add(splat(rows.weights[i]), of_row, total);
      }
      store(output + at, total, input.channels - at);
    }
    output += step;
  }
}
