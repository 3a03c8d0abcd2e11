// Launches prefix sums, and the sampling of classes from cumulative weights.
#pragma once

#include <cstdint>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell_kernels/running_sums.cuh"

namespace gradwell::detail::cuda {

template <class Total, class Output, class Input>
void scan_axis(Context& gpu, Output* output, const Input* input, const Axis& axis, bool from_end) {
  const Axis pieces{axis.outer, ceil_div(axis.length, scanned_piece), axis.inner};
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
  if (launch.output().type().dtype == DType::int64) {
    return scan_axis<std::uint64_t>(gpu, launch.data<std::uint64_t>(ops::Cumsum::output),
                                    launch.data<std::uint64_t>(ops::Cumsum::input), how.axis, how.descending);
  }
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    scan_axis<double>(gpu, launch.data<T>(ops::Cumsum::output), launch.data<T>(ops::Cumsum::input), how.axis,
                      how.descending);
  });
}

inline void run_pick_classes(Context& gpu, const Launch& launch) {
  const View& output = launch.view(ops::PickClasses::classes);
  gpu.launch(&pick_classes_kernel, gpu.blocks_for(output.numel), output.data<std::int64_t>(), output.numel,
             FastDivmod::by(output.sizes[1]), launch.data<double>(ops::PickClasses::running_sums),
             launch.data<double>(ops::PickClasses::points), launch.data<double>(ops::PickClasses::weights),
             launch.view(ops::PickClasses::running_sums).sizes[1]);
}

template <>
inline constexpr Launcher launcher<ops::Cumsum> = &run_cumsum;
template <>
inline constexpr Launcher launcher<ops::PickClasses> = &run_pick_classes;

}  // namespace gradwell::detail::cuda
