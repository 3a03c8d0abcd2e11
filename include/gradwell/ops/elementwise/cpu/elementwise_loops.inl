// The loop that applies a formula to a run.

template <class Op>
struct Formula;

#define GRADWELL_FORMULA(name, types, formula_form, arguments, ...) \
  template <>                                                       \
  struct Formula<formulas::name> {                                  \
    static constexpr FormulaForm form = FormulaForm::formula_form;  \
    template <class V>                                              \
    using Signature = void arguments;                               \
    template <class V>                                              \
    GRADWELL_INLINE static auto apply arguments {                   \
      return __VA_ARGS__;                                           \
    }                                                               \
  };
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA

/// Reads one input, stored as `Stored`, as vectors of T. A broadcast input is read from a local vector, with step 0.
template <class T, class Stored>
struct Reader {
  const Stored* next;
  std::int64_t step;

  GRADWELL_INLINE static Reader start(const Run& run, std::size_t operand, Vec<T>& local) {
    const auto* first = reinterpret_cast<const Stored*>(run.data[operand]);
    if (((run.repeated >> operand) & 1U) == 0) return {first, lanes<T>};
    local = (Vec<T>)splat(*first);
    return {reinterpret_cast<const Stored*>(&local), 0};
  }

  GRADWELL_INLINE Vec<T> read(std::int64_t count) {
    const Stored* address = next;
    if (count >= lanes<T>) next += step;
    if constexpr (sizeof(Stored) == sizeof(T)) {
      return (Vec<T>)load(address, count);
    } else {
      if (count >= lanes<T>) return load_flags<T>(address);
      Vec<T> widened{};
      for (std::int64_t i = 0; i < count; ++i) widened[i] = address[i];
      return widened;
    }
  }
};

template <class T, class Result>
GRADWELL_INLINE void write_result(std::byte* output, std::int64_t at, Result result, std::int64_t count,
                                  FormulaValues /*form*/) {
  store(reinterpret_cast<T*>(output) + at, result, count);
}

template <class T, class Result>
GRADWELL_INLINE void write_result(std::byte* output, std::int64_t at, Result result, std::int64_t count,
                                  FormulaTruths /*form*/) {
  const auto bytes = __builtin_convertvector(-result, Vector<std::uint8_t, lanes<T>>);
  if (count >= lanes<T>) {
    std::memcpy(output + at, &bytes, sizeof(bytes));
  } else {
    copy_few<sizeof(bytes), 1>(output + at, &bytes, static_cast<std::size_t>(count));
  }
}

template <class F, class T, class... Readers>
GRADWELL_INLINE void apply_to_run(const Run& run, Readers... readers) {
  constexpr bool truths = F::form == FormulaForm::predicate;
  constexpr std::bool_constant<truths> form;
  std::byte* const output = run.data[0];
  const std::int64_t count = run.count;
  const bool streaming = run.streaming && reinterpret_cast<std::uintptr_t>(output) % vector_bytes == 0;
  std::int64_t at = 0;
  for (; at + lanes<T> <= count; at += lanes<T>) {
    const auto result = F::apply(readers.read(lanes<T>)...);
    if constexpr (!truths) {
      if (streaming) {
        store_streaming(reinterpret_cast<T*>(output) + at, result);
        continue;
      }
    }
    write_result<T>(output, at, result, lanes<T>, form);
  }
  if (const std::int64_t rest = count - at; rest > 0 && rest < lanes<T>) {
    write_result<T>(output, at, F::apply(readers.read(rest)...), rest, form);
  }
  if (streaming && !run.continues) baseline::finish_streaming();
}

template <class F, class T, std::size_t... input>
GRADWELL_INLINE void apply_to_inputs(const Run& run, std::index_sequence<input...> /*inputs*/) {
  Vec<T> locals[sizeof...(input)];
  apply_to_run<F, T>(
      run, Reader<T, std::conditional_t<F::form == FormulaForm::masked && input == 0, std::uint8_t, T>>::start(
               run, input + 1, locals[input])...);
}

template <class Op, class T>
GRADWELL_LOOP void formula_loop(const Run& run) {
  using F = Formula<Op>;
  apply_to_inputs<F, T>(run, std::make_index_sequence<arity<typename F::template Signature<T>>>{});
}

template <class T>
GRADWELL_LOOP void add_term_loop(T* target, const T* left, const T* right, std::int64_t count, T factor, bool divides) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    const Vec<T> a = load(left + at, count - at);
    const Vec<T> b = load(right + at, count - at);
    store(target + at, (divides ? a / b : a * b) * factor + load(target + at, count - at), count - at);
  }
}
