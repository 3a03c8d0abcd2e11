// The loop that applies a complex formula to a run.

namespace complex_math {

template <class V>
using Element = Lane<V>;

#define GRADWELL_HELPER GRADWELL_INLINE
#include "gradwell/ops/complex/formula_helpers.inl"
#undef GRADWELL_HELPER

template <class Op, class V>
struct Formula;

#define GRADWELL_COMPLEX_FORMULA(op, name, result, arguments, ...)        \
  template <class V>                                                      \
  struct Formula<complex_formulas::op, V> {                               \
    using C = Parts<V>;                                                   \
    using Signature = result arguments;                                   \
    GRADWELL_INLINE static result apply arguments { return __VA_ARGS__; } \
  };
#include "gradwell/ops/complex/formulas.inl"
#undef GRADWELL_COMPLEX_FORMULA

/// `count` elements of an input, from `at` on. Value is a vector, or the Parts of one.
template <class Value, class T>
GRADWELL_INLINE Value read_input(const Run& run, std::size_t operand, std::int64_t at, std::int64_t count) {
  const auto* data = reinterpret_cast<const T*>(run.data[operand]);
  const bool repeats = ((run.repeated >> operand) & 1U) != 0;
  if constexpr (sizeof(Value) == vector_bytes) {
    return repeats ? splat(*data) : load(data + at, count);
  } else {
    return repeats ? Value{splat(data[0]), splat(data[1])} : load_parts(data + 2 * at, count);
  }
}

template <class F, class T, class Result, class... Inputs, std::size_t... input>
GRADWELL_INLINE void apply_at(const Run& run, std::int64_t at, std::int64_t count, Result (* /*signature*/)(Inputs...),
                              std::index_sequence<input...> /*inputs*/) {
  auto* const output = reinterpret_cast<T*>(run.data[0]);
  const Result result = F::apply(read_input<Inputs, T>(run, input + 1, at, count)...);
  if constexpr (sizeof(Result) == vector_bytes) {
    store(output + at, result, count);
  } else {
    store_parts(output + 2 * at, result, count);
  }
}

template <class F, class T, class Result, class... Inputs>
GRADWELL_INLINE void apply_to_all(const Run run, Result (*signature)(Inputs...)) {
  constexpr std::index_sequence_for<Inputs...> inputs;
  std::int64_t at = 0;
  for (; at + lanes<T> <= run.count; at += lanes<T>) apply_at<F, T>(run, at, lanes<T>, signature, inputs);
  if (const std::int64_t rest = run.count - at; rest > 0 && rest < lanes<T>)
    apply_at<F, T>(run, at, rest, signature, inputs);
}

template <class Op, class T>
GRADWELL_LOOP void formula_loop(const Run& run) {
  using F = Formula<Op, Vec<T>>;
  apply_to_all<F, T>(run, static_cast<typename F::Signature*>(nullptr));
}

}  // namespace complex_math
