// Random numbers from cuRAND's Philox, using the same counters as the CPU.
//
// The generator's seed and counter live in device memory. Each kernel reads them, and its last block to
// finish advances the counter.
#pragma once

#include <cuda_runtime.h>
#include <curand_philox4x32_x.h>

#include <cstdint>
#include <type_traits>

#include "gradwell/ops/random/definitions.hpp"
#include "gradwell_kernels/formulas.cuh"
#include "gradwell_kernels/grid.cuh"
#include "gradwell_kernels/pack.cuh"

namespace gradwell::detail::cuda {

struct Generator {
  std::uint64_t seed;
  std::uint64_t counter;

  __device__ uint4 words(std::int64_t index) const {
    const std::uint64_t at = counter + static_cast<std::uint64_t>(index);
    return curand_Philox4x32_10({static_cast<unsigned>(at), static_cast<unsigned>(at >> 32), 0, 0},
                                {static_cast<unsigned>(seed), static_cast<unsigned>(seed >> 32)});
  }

  __device__ static std::uint64_t joined(unsigned low, unsigned high) { return low | std::uint64_t{high} << 32; }

  /// A random integer below `count`, as in `Philox::below`: the top 64 bits of `count` times all 128 random bits.
  __device__ std::uint64_t below(std::uint64_t count, std::int64_t index) const {
    const uint4 bits = words(index);
    const std::uint64_t upper = joined(bits.x, bits.y);
    const std::uint64_t middle = upper * count;
    const bool carries = middle + __umul64hi(joined(bits.z, bits.w), count) < middle;
    return __umul64hi(upper, count) + (carries ? 1 : 0);
  }

  /// Uniform numbers in [0, 1).
  template <class T>
  __device__ Pack<T> uniform(std::int64_t index) const {
    const uint4 bits = words(index);
    if constexpr (std::is_same_v<T, float>) {
      const auto unit = [](unsigned word) { return static_cast<float>(word >> 8) * 0x1p-24F; };
      return {{unit(bits.x), unit(bits.y), unit(bits.z), unit(bits.w)}};
    } else {
      const auto unit = [](std::uint64_t word) { return static_cast<double>(word >> 12) * 0x1p-52; };
      return {{unit(joined(bits.x, bits.y)), unit(joined(bits.z, bits.w))}};
    }
  }
};

/// Calls `body(generator, i)` for each of `count` counters, and then advances the generator past them.
template <class Body>
__device__ void for_each_counter(Generator* state, std::int64_t count, LastBlockCounter finish, const Body& body) {
  const Generator generator = *state;
  for_each_index(count, [&](std::int64_t i) { body(generator, i); });
  if (finish.is_last_block() && threadIdx.x == 0)
    state->counter = generator.counter + static_cast<std::uint64_t>(count);
}

/// Box-Muller transform: turns two uniform numbers into two standard normal ones.
template <class T>
__device__ void make_normal(T& even, T& odd) {
  const T radius = square_root(-2 * logarithm(1 - even));
  T sine;
  T cosine;
  if constexpr (std::is_same_v<T, float>) {
    sincospif(2 * odd, &sine, &cosine);
  } else {
    sincospi(2 * odd, &sine, &cosine);
  }
  even = radius * cosine;
  odd = radius * sine;
}

template <Distribution distribution, class T>
__device__ Pack<T> draw_pack(const Generator& generator, std::int64_t index, T first, T second) {
  Pack<T> pack = generator.uniform<T>(index);
  if constexpr (distribution == Distribution::normal) {
    for (int lane = 0; lane < full_width<T>; lane += 2) make_normal(pack.lanes[lane], pack.lanes[lane + 1]);
  }
  for (T& value : pack.lanes) {
    if constexpr (distribution == Distribution::uniform) {
      value = std::fma(value, second - first, first);
      value = value < second ? value : first;  // rounding may produce the excluded upper bound
    } else if constexpr (distribution == Distribution::normal) {
      value = std::fma(value, second, first);
    } else {
      value = value < first ? second : T{0};
    }
  }
  return pack;
}

template <Distribution distribution, class T>
__global__ void __launch_bounds__(block_threads)
    random_kernel(T* output, std::int64_t count, T first, T second, Generator* state, LastBlockCounter finish) {
  for_each_counter(state, ceil_div(count, full_width<T>), finish, [&](const Generator& generator, std::int64_t i) {
    const std::int64_t at = i * full_width<T>;
    store_some(output + at, count - at, draw_pack<distribution>(generator, i, first, second));
  });
}

/// `mask` may be null.
template <class T>
__global__ void __launch_bounds__(block_threads)
    dropout_kernel(T* output, T* mask, const T* input, std::int64_t count, T kept, T scale, Generator* state,
                   LastBlockCounter finish) {
  for_each_counter(state, ceil_div(count, full_width<T>), finish, [&](const Generator& generator, std::int64_t i) {
    const std::int64_t at = i * full_width<T>;
    Pack<T> values = load_some(input + at, count - at);
    const Pack<T> factors = draw_pack<Distribution::bernoulli>(generator, i, kept, scale);
    for (int lane = 0; lane < full_width<T>; ++lane) values.lanes[lane] *= factors.lanes[lane];
    store_some(output + at, count - at, values);
    if (mask != nullptr) store_some(mask + at, count - at, factors);
  });
}

static __global__ void __launch_bounds__(block_threads)
    random_integers_kernel(std::int64_t* output, std::int64_t count, RandomIntegers bounds, Generator* state,
                           LastBlockCounter finish) {
  for_each_counter(state, count, finish, [&](const Generator& generator, std::int64_t i) {
    output[i] = static_cast<std::int64_t>(wrapping(bounds.low) + generator.below(bounds.count, i));
  });
}

}  // namespace gradwell::detail::cuda
