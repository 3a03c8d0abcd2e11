// Philox on vectors, and the distributions made from its bits.

/// Writes `count` uniform numbers in [0, 1), and more up to a multiple of 64. A float uses one 32-bit word of Philox
/// output, and a double two.
template <class T>
GRADWELL_LOOP void uniform_block(T* values, std::int64_t count, std::uint64_t key, std::uint64_t counter) {
  using Words = Vec<std::uint64_t>;  // a word in the low half of each lane; the high half may hold anything
  count = round_up(count, 64);
  const std::int64_t blocks = count * std::int64_t{sizeof(T)} / 16;
  constexpr std::int64_t width = lanes<std::uint64_t>;
  alignas(64) std::uint64_t bits[random_block * sizeof(T) / 8];
  for (std::int64_t at = 0; at < blocks; at += 2 * width) {
    Words words[2][4];  // two independent chains hide the multiplier's latency
    GRADWELL_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Words counters = lane_numbers<std::uint64_t>() + (counter + static_cast<std::uint64_t>(at + i * width));
      words[i][0] = counters;
      words[i][1] = counters >> 32;
      words[i][2] = words[i][3] = Words{};
    }
    Words key0 = splat(key);
    Words key1 = splat(key >> 32);
    for (int round = 0; round < Philox::rounds; ++round, key0 += Philox::key_step0, key1 += Philox::key_step1) {
      GRADWELL_UNROLL
      for (auto& word : words) {
        const Words product0 = multiply_low_halves(word[0], splat(Philox::multiplier0));
        const Words product1 = multiply_low_halves(word[2], splat(Philox::multiplier1));
        word[0] = (product1 >> 32) ^ word[1] ^ key0;
        word[2] = (product0 >> 32) ^ word[3] ^ key1;
        word[1] = product1;
        word[3] = product0;
      }
    }
    GRADWELL_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Words first = (words[i][0] & 0xFFFFFFFFU) | words[i][1] << 32;
      const Words second = (words[i][2] & 0xFFFFFFFFU) | words[i][3] << 32;
      GRADWELL_UNROLL
      for (std::int64_t lane = 0; lane < width; ++lane) {
        bits[2 * (at + i * width + lane)] = first[lane];
        bits[2 * (at + i * width + lane) + 1] = second[lane];
      }
    }
  }
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    const auto raw = (Bits<Vec<T>>)load(bits + at * static_cast<std::int64_t>(sizeof(T)) / 8);
    if constexpr (std::is_same_v<T, float>) {
      store(values + at, __builtin_convertvector((Vec<std::int32_t>)(raw >> 8), Vec<T>) * 0x1p-24F);
    } else {
      store(values + at, (Vec<T>)(raw >> 12 | (Bits<Vec<T>>)splat(T{1})) - 1);
    }
  }
}

/// Box-Muller transform: turns each adjacent pair of uniform numbers into two standard normal ones.
template <class T>
GRADWELL_LOOP void make_normal(T* values) {
  constexpr std::int64_t pairs = random_block / 2;
  alignas(64) T even[pairs];
  alignas(64) T odd[pairs];
  for (std::int64_t i = 0; i < pairs; ++i) {
    even[i] = values[2 * i];
    odd[i] = values[2 * i + 1];
  }
  for (std::int64_t at = 0; at < pairs; at += lanes<T>) {
    const Vec<T> radius = square_root(-2 * logarithm(1 - load(even + at)));
    const Vec<T> turns = load(odd + at);
    store(even + at, radius * sine_of_turns(T(0.25) - turns));
    store(odd + at, radius * sine_of_turns(turns));
  }
  for (std::int64_t i = 0; i < pairs; ++i) {
    values[2 * i] = even[i];
    values[2 * i + 1] = odd[i];
  }
}

/// Writes up to `random_block` values.
template <Distribution distribution, class T>
GRADWELL_LOOP void draw_block(T* output, std::int64_t count, const RandomParameters& parameters, std::uint64_t key,
                              std::uint64_t counter) {
  alignas(64) T values[random_block];
  uniform_block(values, distribution == Distribution::normal ? random_block : count, key, counter);
  if constexpr (distribution == Distribution::normal) make_normal(values);
  const auto first = constant<Vec<T>>(parameters.first);
  const auto second = constant<Vec<T>>(parameters.second);
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    Vec<T> value = load(values + at);
    if constexpr (distribution == Distribution::uniform) {
      value = multiply_add(value, second - first, first);
      value = select(value < second, value, first);  // rounding may produce the excluded upper bound
    } else if constexpr (distribution == Distribution::normal) {
      value = multiply_add(value, second, first);
    } else {
      value = select(value < first, second, Vec<T>{});
    }
    store(output + at, value, count - at);
  }
}

/// Applies dropout to at most `random_block` values. `mask` may be null.
template <class T>
GRADWELL_LOOP void dropout_block(T* output, T* mask, const T* input, std::int64_t count,
                                 const RandomParameters& parameters, std::uint64_t key, std::uint64_t counter) {
  alignas(64) T own_mask[random_block];
  if (mask == nullptr) mask = own_mask;
  draw_block<Distribution::bernoulli>(mask, count, parameters, key, counter);
  for (std::int64_t at = 0; at < count; at += lanes<T>) {
    store(output + at, load(input + at, count - at) * load(mask + at, count - at), count - at);
  }
}

/// Writes up to `random_block` bools, which are true where `dropout_block` would keep a value.
template <class T>
GRADWELL_LOOP void mask_block(std::uint8_t* output, std::int64_t count, T chance, std::uint64_t key,
                              std::uint64_t counter) {
  alignas(64) T values[random_block];
  alignas(64) std::uint8_t kept[random_block];
  uniform_block(values, random_block, key, counter);
  for (std::int64_t i = 0; i < random_block; ++i) kept[i] = values[i] < chance ? 1 : 0;
  std::memcpy(output, kept, static_cast<std::size_t>(count));
}
