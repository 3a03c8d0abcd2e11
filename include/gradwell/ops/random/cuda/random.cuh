// Launches the random kernels.
#pragma once

#include <cstdint>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/random/definitions.hpp"
#include "gradwell_kernels/permutation.cuh"

namespace gradwell::detail::cuda {

template <Distribution distribution>
void run_random(Context& gpu, const Launch& launch) {
  const std::int64_t count = launch.output().numel;
  if (count == 0) return;
  const auto parameters = launch.parameters.as<RandomParameters>();
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&random_kernel<distribution, T>, gpu.blocks_for(ceil_div(count, full_width<T>)),
               launch.data<T>(ops::Uniform::output), count, static_cast<T>(parameters.first),
               static_cast<T>(parameters.second), launch.data<Generator>(ops::Uniform::generator),
               gpu.last_block_counter());
  });
}

inline void run_dropout(Context& gpu, const Launch& launch) {
  const std::int64_t count = launch.output().numel;
  if (count == 0) return;
  const auto parameters = launch.parameters.as<RandomParameters>();
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&dropout_kernel<T>, gpu.blocks_for(ceil_div(count, full_width<T>)), launch.data<T>(ops::Dropout::output),
               launch.data<T>(ops::Dropout::mask), launch.data<T>(ops::Dropout::input), count,
               static_cast<T>(parameters.first), static_cast<T>(parameters.second),
               launch.data<Generator>(ops::Dropout::generator), gpu.last_block_counter());
  });
}

inline void run_randint(Context& gpu, const Launch& launch) {
  const std::int64_t count = launch.output().numel;
  if (count == 0) return;
  gpu.launch(&random_integers_kernel, gpu.blocks_for(count), launch.data<std::int64_t>(ops::Randint::output), count,
             launch.parameters.as<RandomIntegers>(), launch.data<Generator>(ops::Randint::generator),
             gpu.last_block_counter());
}

inline void run_randperm(Context& gpu, const Launch& launch) {
  const std::int64_t count = launch.output().numel;
  if (count == 0) return;
  const Scratch<std::int64_t> lists(gpu.backend().pool(), 2 * count);
  const Picks picks{lists.get(), lists.get() + count};
  check(
      cudaMemsetAsync(picks.first_of_place, 0xFF, static_cast<std::size_t>(count) * sizeof(std::int64_t), gpu.queue()),
      "cudaMemsetAsync");
  gpu.launch(&list_picks_kernel, gpu.blocks_for(count), picks, count, launch.data<Generator>(ops::Randperm::generator));
  gpu.launch(&permutation_kernel, gpu.blocks_for(count), launch.data<std::int64_t>(ops::Randperm::output), picks, count,
             launch.data<Generator>(ops::Randperm::generator), gpu.last_block_counter());
}

template <>
inline constexpr Launcher launcher<ops::Uniform> = &run_random<Distribution::uniform>;
template <>
inline constexpr Launcher launcher<ops::Normal> = &run_random<Distribution::normal>;
template <>
inline constexpr Launcher launcher<ops::Bernoulli> = &run_random<Distribution::bernoulli>;
template <>
inline constexpr Launcher launcher<ops::Dropout> = &run_dropout;
template <>
inline constexpr Launcher launcher<ops::Randint> = &run_randint;
template <>
inline constexpr Launcher launcher<ops::Randperm> = &run_randperm;

}  // namespace gradwell::detail::cuda
