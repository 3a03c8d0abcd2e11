// Random numbers. Element i depends only on the seed, the counter and i, never on the number of threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/random/definitions.hpp"
#include "gradwell/ops/random/philox.hpp"

namespace gradwell::detail::cpu {

inline constexpr std::int64_t random_block = 256;

struct Counters {
  std::uint64_t key;
  std::uint64_t first;
};

/// Reserves `count` Philox counters. Atomic, since several threads may share the generator.
inline Counters reserve_counters(const View& generator, std::int64_t count) {
  auto* state = reinterpret_cast<std::uint64_t*>(generator.storage->data()) + generator.offset;
  return {__atomic_load_n(state, __ATOMIC_RELAXED),
          __atomic_fetch_add(state + 1, static_cast<std::uint64_t>(count), __ATOMIC_RELAXED)};
}

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/random/cpu/random_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Calls `body(first, count, key, counter)` for each block of the output, in parallel.
template <class T, class Body>
void for_random_blocks(const Launch& launch, const Body& body) {
  constexpr std::int64_t per_counter = 16 / sizeof(T);
  const std::int64_t count = launch.output().numel;
  const Counters counters = reserve_counters(launch.view(ops::Uniform::generator), divide_up(count, per_counter));
  const auto fill = [&](Range range) {
    for (std::int64_t at = range.begin; at < range.end; at += random_block) {
      body(at, std::min(random_block, range.end - at), counters.key,
           counters.first + static_cast<std::uint64_t>(at / per_counter));
    }
  };
  parallel_for(count, elementwise_grain / 4, fill, random_block);
}

template <Distribution distribution, class T>
void random_kernel(const Launch& launch) {
  T* output = launch.data<T>(ops::Uniform::output);
  const auto parameters = launch.parameters.as<RandomParameters>();
  const auto draw = GRADWELL_DISPATCH(draw_block<distribution, T>);
  for_random_blocks<T>(launch, [&](std::int64_t at, std::int64_t count, std::uint64_t key, std::uint64_t counter) {
    draw(output + at, count, parameters, key, counter);
  });
}

template <class T>
void dropout_kernel(const Launch& launch) {
  T* output = launch.data<T>(ops::Dropout::output);
  const T* input = launch.data<T>(ops::Dropout::input);
  T* mask = launch.data<T>(ops::Dropout::mask);
  const auto parameters = launch.parameters.as<RandomParameters>();
  const auto drop = GRADWELL_DISPATCH(dropout_block<T>);
  for_random_blocks<T>(launch, [&](std::int64_t at, std::int64_t count, std::uint64_t key, std::uint64_t counter) {
    drop(output + at, mask != nullptr ? mask + at : nullptr, input + at, count, parameters, key, counter);
  });
}

template <class T>
void dropout_mask_kernel(const Launch& launch) {
  auto* const output = launch.data<std::uint8_t>(ops::DropoutMask::output);
  const auto chance = static_cast<T>(launch.parameters.as<RandomParameters>().first);
  const auto draw = GRADWELL_DISPATCH(mask_block<T>);
  for_random_blocks<T>(launch, [&](std::int64_t at, std::int64_t count, std::uint64_t key, std::uint64_t counter) {
    draw(output + at, count, chance, key, counter);
  });
}

template <bool permutation>
void random_integers_kernel(const Launch& launch) {
  auto* output = launch.data<std::int64_t>(ops::Randint::output);
  const std::int64_t count = launch.output().numel;
  const Counters counters = reserve_counters(launch.view(ops::Randint::generator), count);
  const Philox philox{counters.key};
  if constexpr (permutation) {
    philox.permutation(output, count, counters.first);
  } else {
    const auto bounds = launch.parameters.as<RandomIntegers>();
    parallel_for(count, elementwise_grain / 16, [&](Range range) {
      for (std::int64_t i = range.begin; i < range.end; ++i) {
        const std::uint64_t draw = philox.below(bounds.count, counters.first + static_cast<std::uint64_t>(i));
        output[i] = static_cast<std::int64_t>(static_cast<std::uint64_t>(bounds.low) + draw);
      }
    });
  }
}

template <class T>
inline constexpr CpuKernel kernel<ops::Uniform, T> = &random_kernel<Distribution::uniform, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Normal, T> = &random_kernel<Distribution::normal, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Bernoulli, T> = &random_kernel<Distribution::bernoulli, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Dropout, T> = &dropout_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Randint, T> = &random_integers_kernel<false>;
template <class T>
inline constexpr CpuKernel kernel<ops::Randperm, T> = &random_integers_kernel<true>;

}  // namespace gradwell::detail::cpu
