// Combines a row of values into the row that an index names.

template <class T>
GRADWELL_LOOP void add_row(T* to, const T* from, std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += lanes<T>)
    store(to + at, load(to + at, count - at) + load(from + at, count - at), count - at);
}

template <class T>
GRADWELL_LOOP void reduce_row_into(T* to, const T* from, std::int64_t count, ScatterReduction reduction) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    const Vec<T> old = load(to + at, count - at);
    const Vec<T> value = load(from + at, count - at);
    const Vec<T> extreme = reduction == ScatterReduction::amax ? raised(old, value) : capped(old, value);
    store(to + at, reduction == ScatterReduction::prod ? (Vec<T>)(wrapping(old) * wrapping(value)) : extreme,
          count - at);
  }
}
