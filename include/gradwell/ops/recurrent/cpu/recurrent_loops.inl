// One time step of one sample of an LSTM or a GRU, apart from its matrix product. Gates are in PyTorch's order.

/// Short loops, so that the processor overlaps the long chains of arithmetic of several vectors.
template <bool is_tanh, class T>
GRADWELL_INLINE void activate(T* gates, const T* recurrent, std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    const Vec<T> sum = load(gates + at, count - at) + load(recurrent + at, count - at);
    store(gates + at, is_tanh ? hyperbolic_tangent(sum) : logistic_gate(sum), count - at);
  }
}

template <class T>
GRADWELL_LOOP void lstm_step(const RecurrentStep<T>& given) {
  const RecurrentStep<T> p = given;
  const std::int64_t n = p.hidden;
  activate<false>(p.gates, p.recurrent, 2 * n);
  activate<true>(p.gates + 2 * n, p.recurrent + 2 * n, n);
  activate<false>(p.gates + 3 * n, p.recurrent + 3 * n, n);
  for (std::int64_t at = 0; at < n; at += lanes<T>) {
    const std::int64_t count = n - at;
    const T* const gate = p.gates + at;  // input, forget, candidate, output
    const Vec<T> cell =
        multiply_add(load(gate + n, count), load(p.cell + at, count), load(gate, count) * load(gate + 2 * n, count));
    const Vec<T> state = load(gate + 3 * n, count) * hyperbolic_tangent(cell);
    store(p.cell + at, cell, count);
    store(p.state + at, state, count);
    store(p.output + at, state, count);
    if (p.saved_cell != nullptr) store(p.saved_cell + at, cell, count);
  }
}

template <class T>
GRADWELL_LOOP void gru_step(const RecurrentStep<T>& given) {
  const RecurrentStep<T> p = given;
  const std::int64_t n = p.hidden;
  activate<false>(p.gates, p.recurrent, 2 * n);
  for (std::int64_t at = 0; at < n; at += lanes<T>) {
    const std::int64_t count = n - at;
    T* const gate = p.gates + at;  // reset, update, candidate
    const Vec<T> term = load(p.recurrent + 2 * n + at, count);
    const Vec<T> candidate = hyperbolic_tangent(multiply_add(load(gate, count), term, load(gate + 2 * n, count)));
    const Vec<T> before = load(p.state + at, count);
    const Vec<T> state = multiply_add(load(gate + n, count), before - candidate, candidate);
    store(p.state + at, state, count);
    store(p.output + at, state, count);
    if (p.saved_cell == nullptr) continue;
    store(gate + 2 * n, candidate, count);
    store(p.saved_cell + at, term, count);
    store(p.previous + at, before, count);
  }
}

/// Every vector is read before any at its position is written, so the outputs may lie over the inputs.
template <class T>
GRADWELL_LOOP void lstm_step_backward(const RecurrentStepBackward<T>& given) {
  const RecurrentStepBackward<T> p = given;
  const std::int64_t n = p.hidden;
  for (std::int64_t at = 0; at < n; at += lanes<T>) {
    const std::int64_t count = n - at;
    const Vec<T> input = load(p.gates + at, count);
    const Vec<T> forget = load(p.gates + n + at, count);
    const Vec<T> candidate = load(p.gates + 2 * n + at, count);
    const Vec<T> output = load(p.gates + 3 * n + at, count);
    const Vec<T> squashed = hyperbolic_tangent(load(p.cell + at, count));
    const Vec<T> before = load(p.before + at, count);
    Vec<T> of_state = load(p.grad_state + at, count);
    if (p.grad_output != nullptr) of_state += load(p.grad_output + at, count);
    const Vec<T> of_cell = multiply_add(of_state * output, 1 - squashed * squashed, load(p.grad_cell + at, count));
    store(p.grad_gates + at, of_cell * candidate * (1 - input) * input, count);
    store(p.grad_gates + n + at, of_cell * before * (1 - forget) * forget, count);
    store(p.grad_gates + 2 * n + at, of_cell * input * (1 - candidate * candidate), count);
    store(p.grad_gates + 3 * n + at, of_state * squashed * (1 - output) * output, count);
    store(p.grad_cell + at, of_cell * forget, count);
    if (p.state != nullptr) store(p.state + at, output * squashed, count);
  }
}

template <class T>
GRADWELL_LOOP void gru_step_backward(const RecurrentStepBackward<T>& given) {
  const RecurrentStepBackward<T> p = given;
  const std::int64_t n = p.hidden;
  for (std::int64_t at = 0; at < n; at += lanes<T>) {
    const std::int64_t count = n - at;
    const Vec<T> reset = load(p.gates + at, count);
    const Vec<T> update = load(p.gates + n + at, count);
    const Vec<T> candidate = load(p.gates + 2 * n + at, count);
    Vec<T> of_state = load(p.grad_state + at, count);
    if (p.grad_output != nullptr) of_state += load(p.grad_output + at, count);
    const Vec<T> of_candidate = of_state * (1 - update) * (1 - candidate * candidate);
    const Vec<T> of_reset = of_candidate * load(p.cell + at, count) * (1 - reset) * reset;
    const Vec<T> of_update = of_state * (load(p.before + at, count) - candidate) * (1 - update) * update;
    store(p.grad_gates + at, of_reset, count);
    store(p.grad_gates + n + at, of_update, count);
    store(p.grad_gates + 2 * n + at, of_candidate, count);
    store(p.grad_recurrent + at, of_reset, count);
    store(p.grad_recurrent + n + at, of_update, count);
    store(p.grad_recurrent + 2 * n + at, of_candidate * reset, count);
    store(p.grad_state + at, of_state * update, count);
  }
}
