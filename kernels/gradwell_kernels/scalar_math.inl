// The scalar functions that formulas call. GRADWELL_SOURCE expands them either as code or as a string for NVRTC, which
// has no standard headers.

// clang-format off
GRADWELL_SOURCE(
template <class V>
constexpr bool is_whole = static_cast<V>(0.5) == 0;

template <class V>
__device__ V select(bool condition, V if_set, V if_clear) {
  return condition ? if_set : if_clear;
}

template <class V>
__device__ V constant(double value) {
  return static_cast<V>(value);
}

/// Casts integers to an unsigned type, so that overflow wraps. It has at least 32 bits, to avoid promotion to int.
template <class V>
__device__ auto wrapping(V x) {
  if constexpr (!is_whole<V>) {
    return x;
  } else if constexpr (sizeof(V) == 8) {
    return static_cast<unsigned long long>(x);
  } else {
    return static_cast<unsigned>(x);
  }
}

template <class V>
__device__ V absolute(V x) {
  if constexpr (is_whole<V>) {
    return x > 0 ? x : static_cast<V>(0 - wrapping(x));
  } else {
    return ::fabs(x);
  }
}

template <class V> __device__ V square_root(V x) { return ::sqrt(x); }
template <class V> __device__ V exponential(V x) { return ::exp(x); }
template <class V> __device__ V logarithm(V x) { return ::log(x); }
template <class V> __device__ V logarithm_1p(V x) { return ::log1p(x); }
template <class V> __device__ V hyperbolic_tangent(V x) { return ::tanh(x); }
template <class V> __device__ V exponential_less_1(V x) { return ::expm1(x); }
template <class V> __device__ V sine(V x) { return ::sin(x); }
template <class V> __device__ V cosine(V x) { return ::cos(x); }
template <class V> __device__ V error_function(V x) { return ::erf(x); }
template <class V> __device__ V normal_distribution(V x) { return (1 + ::erf(x * V(0.70710678118654752))) / 2; }
template <class V> __device__ V logistic_gate(V x) { return 1 / (1 + ::exp(-x)); }
template <class V> __device__ V bell_curve(V x) { return ::exp(x * x / -2); }
template <class V> __device__ V round_to_even(V x) { return ::rint(x); }

template <class V>
__device__ V power(V base, V exponent) {
  if constexpr (is_whole<V>) {
    auto square = wrapping(base);
    decltype(square) result = 1;
    for (auto rest = wrapping(exponent) & (~0ULL >> (64 - 8 * sizeof(V))); rest != 0; rest >>= 1, square *= square) {
      if ((rest & 1U) != 0) result *= square;
    }
    return static_cast<V>(result);
  } else {
    return ::pow(base, exponent);
  }
}
)
// clang-format on
