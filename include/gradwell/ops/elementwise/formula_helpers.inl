// Functions that several formulas use, written once for every back end. GRADWELL_HELPER gives their attributes.
// GRADWELL_SOURCE passes them on as code, or as text for NVRTC.

// clang-format off
GRADWELL_SOURCE(
// NOLINTBEGIN(misc-redundant-expression): a NaN in either operand propagates
template <class V>
GRADWELL_HELPER V raised(V x, V floor) {
  return select(floor != floor, floor, select(x < floor, floor, x));
}

template <class V>
GRADWELL_HELPER V capped(V x, V ceiling) {
  return select(ceiling != ceiling, ceiling, select(x > ceiling, ceiling, x));
}
// NOLINTEND(misc-redundant-expression)

/// max(x, floor), with NaN propagated.
template <class V>
GRADWELL_HELPER V at_least(V x, int floor) {
  return select(x < constant<V>(floor), constant<V>(floor), x);
}

template <class V>
GRADWELL_HELPER V logistic(V x) {
  const V small = exponential(-absolute(x));
  return select(x < 0, small, constant<V>(1)) / (small + 1);
}

/// The derivative of x * logistic(u(x)), from u and x * u'.
template <class V>
GRADWELL_HELPER V gated_slope(V u, V scaled_slope) {
  const V gate = logistic_gate(u);
  return gate * (1 + scaled_slope * (1 - gate));
}
)
// clang-format on
