// A parallel shuffle that gives the same permutation as the CPU's inside-out Fisher-Yates.
//
// There, step i picks a position j <= i, moves the value at j to i, and writes i at j. So before any given step, a
// position holds the number of the last step that picked it or, if none has, the value that its own step moved there.
// Each thread traces one position back from the end by that rule, using per-position lists of the steps that picked it.
// Lists and traces are at most about log(n) long.
#pragma once

#include <cstdint>

#include "gradwell_kernels/random.cuh"

namespace gradwell::detail::cuda {

/// For each position, an unordered linked list of the steps that picked it. -1 ends a list.
struct Picks {
  std::int64_t* first_of_place;
  std::int64_t* next_of_step;
};

__device__ inline std::int64_t place_picked(const Generator& generator, std::int64_t step) {
  return static_cast<std::int64_t>(generator.below(static_cast<std::uint64_t>(step) + 1, step));
}

/// Builds the lists, which must start empty. Does not advance the generator: `permutation_kernel` does.
static __global__ void __launch_bounds__(block_threads)
    list_picks_kernel(Picks picks, std::int64_t count, const Generator* state) {
  const Generator generator = *state;
  for_each_index(count, [&](std::int64_t step) {
    auto* list = reinterpret_cast<unsigned long long*>(picks.first_of_place + place_picked(generator, step));
    picks.next_of_step[step] = static_cast<std::int64_t>(atomicExch(list, static_cast<unsigned long long>(step)));
  });
}

static __global__ void __launch_bounds__(block_threads)
    permutation_kernel(std::int64_t* output, Picks picks, std::int64_t count, Generator* state,
                       LastBlockCounter finish) {
  for_each_counter(state, count, finish, [&](const Generator& generator, std::int64_t i) {
    std::int64_t latest = -1;
    for (std::int64_t place = i, before = count; latest < 0; before = place, place = place_picked(generator, place)) {
      for (std::int64_t step = picks.first_of_place[place]; step >= 0; step = picks.next_of_step[step]) {
        if (step < before && step > latest) latest = step;
      }
    }
    output[i] = latest;
  });
}

}  // namespace gradwell::detail::cuda
