// Top-k and top-p filtering with no sort: a block searches for the rank of a row's last kept class, three bits a pass.
#pragma once

#include <cstdint>

#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell_kernels/teams.cuh"

namespace gradwell::detail::cuda {

/// For each of eight evenly spaced thresholds, the weight of the ranks that reach it.
struct WeightsAbove {
  static constexpr int bits = 3;
  static constexpr int count = 1 << bits;
  std::uint64_t sums[count];

  __device__ static WeightsAbove combine(WeightsAbove a, const WeightsAbove& b) {
    for (int i = 0; i < count; ++i) a.sums[i] += b.sums[i];
    return a;
  }
};

/// The largest threshold, from `least` up, whose ranks weigh at least `wanted(their total)`.
template <class Weigh, class Wanted>
__device__ std::uint64_t find_threshold(const float* chances, std::int64_t length, const Teams& block,
                                        std::uint64_t least, const Weigh& weigh, const Wanted& wanted) {
  std::uint64_t found = 0;
  std::uint64_t enough = 0;
  for (int shift = 60; shift >= 0; shift -= WeightsAbove::bits) {
    // No class has an index this large, so these bits of its rank are all set.
    if (shift + WeightsAbove::bits <= 32 && (length >> shift) == 0) {
      found |= std::uint64_t{WeightsAbove::count - 1} << shift;
      continue;
    }
    WeightsAbove own{};
    for (std::int64_t i = block.member(); i < length; i += block.size) {
      const std::uint64_t rank = ops::KeepLikeliest::rank_of(chances[i], i);
      const std::uint64_t weight = rank >= least ? weigh(rank) : 0;
      for (int digit = 0; digit < WeightsAbove::count; ++digit)
        own.sums[digit] += rank >= (found | static_cast<std::uint64_t>(digit) << shift) ? weight : 0;
    }
    const auto all = block.combine<WeightsAbove>(own);
    if (enough == 0) enough = wanted(all.sums[0]);
    std::uint64_t digit = 0;
    for (int i = 1; i < WeightsAbove::count; ++i) digit += all.sums[i] >= enough ? 1 : 0;
    found |= digit << shift;
  }
  return found > least ? found : least;
}

static __global__ void __launch_bounds__(block_threads)
    keep_likeliest_kernel(float* output, const float* input, std::int64_t length, ops::KeepLikeliest::Parameters how,
                          Teams block) {
  using Op = ops::KeepLikeliest;
  block.for_each_line([&](std::int64_t row, bool /*in_bounds*/) {
    const float* const chances = input + row * length;
    std::uint64_t least = 0;
    if (how.top_k < length) {
      least = find_threshold(
          chances, length, block, 0, [](std::uint64_t /*rank*/) { return std::uint64_t{1}; },
          [&](std::uint64_t /*total*/) { return static_cast<std::uint64_t>(how.top_k); });
    }
    if (how.top_p < 1) {
      least = find_threshold(
          chances, length, block, least, [](std::uint64_t rank) { return Op::mass_of(rank); },
          [&](std::uint64_t total) { return Op::mass_to_keep(total, how.top_p); });
    }
    for (std::int64_t i = block.member(); i < length; i += block.size)
      output[row * length + i] = Op::rank_of(chances[i], i) >= least ? chances[i] : 0;
  });
}

}  // namespace gradwell::detail::cuda
