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
template <class V> __device__ V round_to_zero(V x) { return ::trunc(x); }
template <class V> __device__ V with_sign_of(V size, V sign) { return ::copysign(size, sign); }
template <class V> __device__ V hypotenuse(V a, V b) { return ::hypot(a, b); }
template <class V> __device__ V logarithm_2(V x) { return ::log2(x); }
template <class V> __device__ V logarithm_10(V x) { return ::log10(x); }
template <class V> __device__ V power_of_2(V x) { return ::exp2(x); }
template <class V> __device__ V tangent(V x) { return ::tan(x); }
template <class V> __device__ V arctangent_2(V y, V x) { return ::atan2(y, x); }
template <class V> __device__ V hyperbolic_sine(V x) { return ::sinh(x); }
template <class V> __device__ V hyperbolic_cosine(V x) { return ::cosh(x); }
template <class V> __device__ V complementary_error_function(V x) { return ::erfc(x); }
template <class V> __device__ V log_gamma(V x) { return ::lgamma(x); }

template <class V>
constexpr int bit_count = 8 * sizeof(V);

/// A divisor of 0 or -1 could trap, so it gives way to 1.
template <class V>
__device__ V safe_divisor(V b) {
  return b == 0 || static_cast<long long>(b) + 0ULL == ~0ULL ? V(1) : b;
}

template <class V>
__device__ V truncated_quotient(V a, V b) {
  if constexpr (is_whole<V>) {
    return safe_divisor(b) == b ? V(a / b) : V(0 - wrapping(a));
  } else {
    return ::trunc(a / b);
  }
}

template <class V>
__device__ V truncated_remainder(V a, V b) {
  if constexpr (is_whole<V>) {
    return V(a % safe_divisor(b));
  } else {
    return ::fmod(a, b);
  }
}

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
