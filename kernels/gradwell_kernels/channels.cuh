// Passes over [outer, channels, inner] in which each thread keeps to its own channels, and so holds their factors or
// sums in registers. A block takes one piece of a tile of channels.
#pragma once

#include <cstdint>

#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/reals.cuh"
#include "gradwell_kernels/teams.cuh"

namespace gradwell::detail::cuda {

/// A team's line is one channel if the tensor is planar. Otherwise it is `width` adjacent channels, one in each lane.
struct ChannelSweep {
  Teams teams;
  FastDivmod tiles;
  FastDivmod plane;  ///< the accesses in one plane
  std::int64_t channels;
  std::int64_t outer_stride;
  std::int64_t length;  ///< the accesses along a line
  std::int64_t piece;   ///< those that one block makes
  unsigned pieces;
  bool is_planar;

  __device__ Division piece_and_tile() const { return tiles.divide(blockIdx.x); }
  __device__ bool is_in_bounds() const { return line() < teams.lines; }

  /// Surplus teams get channel 0.
  template <int width>
  __device__ std::int64_t channel(int lane) const {
    return !is_in_bounds() ? 0 : is_planar ? line() : line() * width + lane;
  }

  /// Calls `body(offset, index along the line)` for each of this thread's accesses.
  template <int width, class Body>
  __device__ void for_each(const Body& body) const {
    const std::int64_t first = piece_and_tile().quotient * piece;
    const std::int64_t end = is_in_bounds() ? smaller(length, first + piece) : 0;
    const std::int64_t start = line() * plane.divisor * width;
    GRADWELL_KEEP_ROLLED
    for (std::int64_t i = first + teams.member(); i < end; i += teams.size) {
      const Division place = is_planar ? plane.divide(i) : Division{i, 0};
      body(start + place.quotient * outer_stride + place.remainder * width, i);
    }
  }

 private:
  __device__ std::int64_t line() const { return piece_and_tile().remainder * teams.per_block() + teams.team(); }
};

using ChannelSums = TwoSums<double>;

/// Sums each channel in one launch. `job.sum<width>(sweep)` gives a thread's sums, and `job.conclude(channel, sums)`
/// takes the totals. A tile's last block adds up `parts`, which is [pieces, channels], in a fixed order.
template <class Job, int width>
__global__ void __launch_bounds__(block_threads, 2)
    channel_sums_kernel(const __grid_constant__ ChannelSweep sweep, const __grid_constant__ Job job, ChannelSums* parts,
                        LastBlockCounter finish) {
  const Teams& teams = sweep.teams;
  const int lanes = sweep.is_planar ? 1 : width;
  Lanes<ChannelSums, width> sums = job.template sum<width>(sweep);
  for (int lane = 1; lane < width; ++lane) {
    if (sweep.is_planar) sums[0] = ChannelSums::combine(sums[0], sums[lane]);
  }
  ChannelSums* const own = parts + sweep.channel<width>(0);
  const auto share = [&](std::int64_t piece) {
    GRADWELL_UNROLLED
    for (int lane = 0; lane < width; ++lane) {
      if (lane >= lanes) break;
      const auto total = teams.combine<ChannelSums>(sums[lane]);
      if (sweep.is_in_bounds() && teams.member() == 0) own[piece * sweep.channels + lane] = total;
    }
  };
  share(sweep.piece_and_tile().quotient);
  if (!finish.is_last_of(sweep.piece_and_tile().remainder, sweep.pieces)) return;

  if (sweep.pieces > 1) {
    sums = {};
    for (std::int64_t piece = teams.member(); piece < sweep.pieces && sweep.is_in_bounds(); piece += teams.size) {
      GRADWELL_UNROLLED
      for (int lane = 0; lane < width; ++lane) {
        if (lane >= lanes) break;
        const volatile ChannelSums& part = own[piece * sweep.channels + lane];  // volatile bypasses L1
        sums[lane] = ChannelSums::combine(sums[lane], {part.terms, part.products});
      }
    }
    share(0);
    __syncthreads();  // the totals are written
  }
  GRADWELL_KEEP_ROLLED
  for (int lane = teams.member(); lane < lanes && sweep.is_in_bounds(); lane += teams.size)
    job.conclude(sweep.channel<width>(lane), own[lane]);
}

template <class Job, int width>
__global__ void __launch_bounds__(block_threads, 2)
    channel_map_kernel(const __grid_constant__ ChannelSweep sweep, const __grid_constant__ Job job) {
  job.template map<width>(sweep);
}

template <class T, int width>
__device__ Lanes<ChannelSums, width> in_double(const Lanes<TwoSums<T>, width>& sums) {
  Lanes<ChannelSums, width> wide;
  for (int lane = 0; lane < width; ++lane) wide[lane] = {sums[lane].terms, sums[lane].products};
  return wide;
}

/// Plain sums, such as a bias's gradient.
struct ColumnTotals {
  Reals<float> input;
  float* output;

  template <int width>
  __device__ Lanes<ChannelSums, width> sum(const ChannelSweep& sweep) const {
    Lanes<TwoSums<float>, width> sums{};
    sweep.for_each<width>([&](std::int64_t at, std::int64_t /*row*/) {
      const auto values = input.load<width>(at);
      for (int lane = 0; lane < width; ++lane) sums[lane].terms += values[lane];
    });
    return in_double(sums);
  }
  __device__ void conclude(std::int64_t column, ChannelSums sums) const {
    output[column] = static_cast<float>(sums.terms);
  }
};

}  // namespace gradwell::detail::cuda
