// Gives each rank its own dropout masks, even if all have the same seed.
//
// The generator's seed differs only during a forward pass. Outside it, ranks with one seed draw the same numbers, as
// they must to split a data set alike.
#pragma once

#include <cstdint>

#include "gradwell/ops/methods.hpp"
#include "gradwell/ops/random/generators.hpp"

namespace gradwell::detail::ranks {

/// Offsets the device's seed by a multiple of `steps`, with wraparound. It uses a tensor op, so that `compile` replays
/// it and `checkpoint` sees it.
inline void shift_seed(int steps, Device device) {
  if (steps == 0) return;
  constexpr std::uint64_t step = 0x9E3779B97F4A7C15;  // large, so that it cannot cancel a user's `seed - rank`
  const Tensor<std::int64_t> seed = generators().on(device).as<std::int64_t>()[0];
  seed.add_(static_cast<std::int64_t>(static_cast<std::uint64_t>(steps) * step));
}

template <class Forward>
auto with_rank_seed(int rank, Device device, const Forward& forward) {
  shift_seed(rank, device);
  auto output = [&] {
    try {
      return forward();
    } catch (...) {
      shift_seed(-rank, device);
      throw;
    }
  }();
  shift_seed(-rank, device);
  return output;
}

}  // namespace gradwell::detail::ranks
