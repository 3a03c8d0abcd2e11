// Launches the jobs that pass over a tensor channel by channel.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/backends/cuda/reals.cuh"
#include "gradwell/backends/cuda/teams.cuh"
#include "gradwell_kernels/channels.cuh"

namespace gradwell::detail::cuda {

/// A tensor [outer, channels, inner] that is dense, but for its `outer_stride`.
struct ChannelLayout {
  Axis axis;
  bool is_aligned;  ///< whether every operand starts on 16 bytes
  std::int64_t outer_stride = axis.length * axis.inner;

  [[nodiscard]] bool can_be_wide() const {
    return is_aligned && (axis.inner > 1 ? axis.inner : axis.length) % wide_lanes == 0 &&
           outer_stride % wide_lanes == 0;
  }

  /// Cuts it into at most about `most_blocks` blocks. That depends only on the shape, so every GPU sums in one order.
  [[nodiscard]] ChannelSweep sweep(int width, std::int64_t most_blocks) const {
    constexpr std::int64_t least_accesses = 8;  // of a thread, to pay for its setting up
    const bool is_planar = axis.inner > 1;
    const std::int64_t plane = is_planar ? axis.inner / width : 1;
    const std::int64_t length = axis.outer * plane;
    const Teams teams = teams_for(is_planar ? Axis{axis.length, length, 1} : Axis{1, length, axis.length / width});
    const std::int64_t tiles = ceil_div(teams.lines, teams.per_block());
    const std::int64_t pieces =
        std::max<std::int64_t>(std::min(length / (teams.size * least_accesses), most_blocks / tiles), 1);
    return {teams,  FastDivmod::by(tiles),    FastDivmod::by(plane),         axis.length, outer_stride,
            length, ceil_div(length, pieces), static_cast<unsigned>(pieces), is_planar};
  }
};

inline unsigned blocks_in(const ChannelSweep& sweep) {
  return static_cast<unsigned>(sweep.tiles.divisor * sweep.pieces);
}

template <class T, class Job>
void sum_channels(Context& gpu, const ChannelLayout& layout, const Job& job) {
  visit_width<T>(layout.can_be_wide(), [&]<int width>(Width<width>) {
    const ChannelSweep sweep = layout.sweep(width, LastBlockCounter::most_groups);
    const Scratch<ChannelSums> parts(gpu.backend().pool(), sweep.pieces * sweep.channels);
    gpu.launch(&channel_sums_kernel<Job, width>, blocks_in(sweep), sweep, job, parts.get(), gpu.last_block_counter());
  });
}

template <class T, class Job>
void map_channels(Context& gpu, const ChannelLayout& layout, const Job& job) {
  visit_width<T>(layout.can_be_wide(), [&]<int width>(Width<width>) {
    const ChannelSweep sweep = layout.sweep(width, 4096);
    gpu.launch(&channel_map_kernel<Job, width>, blocks_in(sweep), sweep, job);
  });
}

}  // namespace gradwell::detail::cuda
