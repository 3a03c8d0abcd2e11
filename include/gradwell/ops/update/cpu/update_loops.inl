// The optimizers' rules, in PyTorch's order of operations. Each reads and writes every array once.

/// Moments decay into subnormal numbers, which are slow on some processors.
template <class V>
GRADWELL_INLINE V flush_subnormal(V x) {
  return select(absolute(x) < std::numeric_limits<Lane<V>>::min(), V{}, x);
}

/// Sets `state` to decay * state + gain * value, and returns that.
template <class T>
GRADWELL_INLINE Vec<T> blend_into(T* state, T decay, T gain, Vec<T> value) {
  const Vec<T> blended = flush_subnormal(multiply_add(load(state), splat(decay), value * gain));
  store(state, blended);
  return blended;
}

template <UpdateRule rule, class T>
GRADWELL_INLINE void update_vector(const Update<T>& u, std::int64_t at) {
  const Vec<T> parameter = load(u.parameter + at);
  Vec<T> gradient = load(u.gradient + at) * u.sign;
  if (u.weight_decay != 0) gradient = multiply_add(parameter, splat(u.weight_decay), gradient);

  Vec<T> direction = gradient;
  if constexpr (rule == UpdateRule::sgd) {
    if (u.states[0] != nullptr) {
      direction = blend_into(u.states[0] + at, u.momentum, u.momentum_gain, gradient);
      if (u.nesterov) direction = multiply_add(direction, splat(u.momentum), gradient);
    }
  } else if constexpr (rule == UpdateRule::adagrad) {
    const Vec<T> sum = blend_into(u.states[1] + at, T{1}, T{1}, gradient * gradient + u.initial_square);
    direction = gradient / (square_root(sum) + u.eps);
  } else {
    Vec<T> square = blend_into(u.states[1] + at, u.square_decay, u.square_gain, gradient * gradient);
    if constexpr (rule == UpdateRule::adam) {
      if (u.states[2] != nullptr) {  // AMSGrad
        square = Reducer<Reduce::amax>::combine(load(u.states[2] + at), square);
        store(u.states[2] + at, square);
      }
      direction = blend_into(u.states[0] + at, u.momentum, u.momentum_gain, gradient) /
                  multiply_add(square_root(square), splat(u.root_scale), splat(u.eps));
    } else {
      if (u.states[2] != nullptr) {  // centered
        const Vec<T> mean = blend_into(u.states[2] + at, u.square_decay, u.square_gain, gradient);
        square = at_least(square - mean * mean, 0);  // rounding or flushing could make it negative
      }
      direction = gradient / (square_root(square) + u.eps);
      if (u.states[0] != nullptr) direction = blend_into(u.states[0] + at, u.momentum, T{1}, direction);
    }
  }
  store(u.parameter + at, multiply_add(direction, splat(-u.step_size), parameter * u.shrink));
}

/// The range is a whole number of cache lines.
template <UpdateRule rule, class T>
GRADWELL_LOOP void update_lines(const Update<T>& given, Range range) {
  const Update<T> update = given;  // a local copy cannot alias the arrays, so it stays in registers
  for (std::int64_t at = range.begin; at < range.end; at += lanes<T>) update_vector<rule>(update, at);
}
