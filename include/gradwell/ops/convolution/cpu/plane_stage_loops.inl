// Pads and copies planes. Every store is a whole vector and they go forwards, so each overwrites what the last spilled.

template <class T>
GRADWELL_INLINE void store_zeros(T* to, std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    store(to + at, Vec<T>{});
    asm("");  // keeps the compiler from calling memset, which is slower for so little
  }
}

template <class V, std::size_t... lane>
GRADWELL_INLINE V even_lanes(V low, V high, std::index_sequence<lane...> /*lanes*/) {
  return GRADWELL_SHUFFLE(V, low, high, 2 * lane);
}

template <class T>
GRADWELL_LOOP void copy_planes(const PlaneCopy<T>& given) {
  const PlaneCopy<T> p = given;
  const std::int64_t count = p.columns.size();
  const std::int64_t written = p.column_step == 1 || p.column_step == 2 ? round_up(count, lanes<T>) : count;
  const std::int64_t size = p.height * p.width;
  for (std::int64_t plane = 0; plane < p.planes; ++plane) {
    T* const first = p.to + plane * size;
    const T* from = p.from + plane * p.plane_step;
    T* to = first;
    for (std::int64_t row = p.rows.begin; row < p.rows.end; ++row, from += p.row_step, to += written) {
      T* const next = first + row * p.width + p.columns.begin;
      store_zeros(to, next - to);
      to = next;
      if (p.column_step == 1) {
        for (std::int64_t at = 0; at < count; at += lanes<T>) store(to + at, load(from + at, count - at));
      } else if (p.column_step == 2) {
        for (std::int64_t at = 0, rest = 2 * count - 1; rest > 0; at += lanes<T>, rest -= 2 * lanes<T>) {
          const Vec<T> high = rest > lanes<T> ? load(from + 2 * at + lanes<T>, rest - lanes<T>) : Vec<T>{};
          store(to + at, even_lanes(load(from + 2 * at, rest), high, std::make_index_sequence<lanes<T>>{}));
        }
      } else {
        for (std::int64_t at = 0; at < count; ++at) to[at] = from[at * p.column_step];
      }
    }
    store_zeros(to, first + size - to);
  }
}
