// Chooses the launch configuration for kernels that give each line along an axis to a team (a group of threads).
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/axis.hpp"
#include "gradwell_kernels/teams.cuh"

namespace gradwell::detail::cuda {

/// The team size depends only on the shape, so that every GPU sums in the same order.
inline Teams teams_for(const Axis& axis) {
  const auto power_of_two = [](std::int64_t wanted, int most) {
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(wanted, 1, most))));
  };
  const std::int64_t lines = axis.outer * axis.inner;
  // A full warp of columns coalesces best. With few lines, it is better to put more threads on each line.
  const int columns = power_of_two(axis.inner, lines >= 8192 ? warp_threads : 8);
  const int size = power_of_two(axis.length / 4, block_threads / columns);
  return {lines, size, axis.inner == 1 ? 1 : block_threads / size};
}

inline unsigned blocks_for(const Context& gpu, const Teams& teams) {
  return gpu.blocks_for(teams.lines, teams.per_block());
}

}  // namespace gradwell::detail::cuda
