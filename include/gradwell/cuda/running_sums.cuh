// Launches running sums, and the kernels that find places from them.
#pragma once

#include <cstdint>

#include "gradwell/cuda/context.cuh"
#include "gradwell_kernels/running_sums.cuh"

namespace gradwell::detail::cuda {

template <class Total, class Output, class Input>
void scan_axis(Context& gpu, Output* output, const Input* input, const Axis& axis, bool from_end) {
  const Axis pieces{axis.outer, pieces_of(axis.length, scanned_piece), axis.inner};
  const Scan<Input> scan{input, Places::of(pieces), axis.length, from_end};
  const unsigned blocks = gpu.blocks_for(scan.pieces.count);
  if (pieces.length == 1) return gpu.launch(&scan_pieces_kernel<Output, Total, Input>, blocks, output, nullptr, scan);
  const Scratch<Total> sums(gpu.backend().pool(), scan.pieces.count);
  gpu.launch(&sum_pieces_kernel<Total, Input>, blocks, sums.get(), scan);
  scan_axis<Total, Total, Total>(gpu, sums.get(), sums.get(), pieces, false);
  gpu.launch(&scan_pieces_kernel<Output, Total, Input>, blocks, output, sums.get(), scan);
}

inline void run_cumsum(Context& gpu, const Launch& launch) {
  const auto how = launch.parameters.as<OrderParameters>();
  if (launch.view(0).type().dtype == DType::int64) {
    return scan_axis<std::uint64_t>(gpu, launch.data<std::uint64_t>(0), launch.data<std::uint64_t>(1), how.axis,
                                    how.descending);
  }
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    scan_axis<double>(gpu, launch.data<T>(0), launch.data<T>(1), how.axis, how.descending);
  });
}

inline void run_nonzero(Context& gpu, const Launch& launch) {
  const View& mask = launch.view(1);
  const Axis pieces{1, pieces_of(mask.numel, scanned_piece), 1};
  const Scan<std::uint8_t> scan{mask.data<std::uint8_t>(), Places::of(pieces), mask.numel, false};
  const unsigned blocks = gpu.blocks_for(scan.pieces.count);
  const Scratch<std::uint64_t> sums(gpu.backend().pool(), scan.pieces.count);
  gpu.launch(&sum_pieces_kernel<std::uint64_t, std::uint8_t>, blocks, sums.get(), scan);
  scan_axis<std::uint64_t, std::uint64_t, std::uint64_t>(gpu, sums.get(), sums.get(), pieces, false);
  Sizes sizes{mask.ndim(), {}};
  for (int dim = 0; dim < mask.ndim(); ++dim) sizes.of[dim] = Divider::by(mask.sizes[dim]);
  gpu.launch(&nonzero_kernel, blocks, launch.data<std::int64_t>(0), launch.view(0).sizes[0], sums.get(), scan, sizes);
}

inline void run_pick_classes(Context& gpu, const Launch& launch) {
  const View& output = launch.view(0);
  gpu.launch(&pick_classes_kernel, gpu.blocks_for(output.numel), output.data<std::int64_t>(), output.numel,
             Divider::by(output.sizes[1]), launch.data<double>(1), launch.data<double>(2), launch.data<double>(3),
             launch.view(1).sizes[1]);
}

}  // namespace gradwell::detail::cuda
