// One time step of CTC, on logarithms. Its rows have room for whole vectors.

/// Sums each state with its neighbour in `direction`, and with the one beyond where `skips` is 0.
template <class T>
GRADWELL_LOOP void add_predecessors(T* to, const T* from, const T* skips, std::int64_t states, std::int64_t direction) {
  for (std::int64_t at = 0; at < states; at += lanes<T>) {
    const Vec<T> own = load(from + at);
    const Vec<T> adjacent = load(from + at + direction);
    const Vec<T> distant = load(from + at + 2 * direction) + load(skips + at);
    const Vec<T> shift = larger(larger(own, larger(adjacent, distant)), splat(std::numeric_limits<T>::lowest()));
    store(to + at,
          shift + logarithm(exponential(own - shift) + exponential(adjacent - shift) + exponential(distant - shift)),
          states - at);
  }
}

/// Turns the sums up to each state into its probability, given the sums from there on and over all alignments.
template <class T>
GRADWELL_LOOP void posteriors(T* before, const T* after, T total, std::int64_t states) {
  for (std::int64_t at = 0; at < states; at += lanes<T>)
    store(before + at, exponential(load(before + at) + load(after + at) - total));
}
