// Launches gathers and scatters.
#pragma once

#include <cstdint>

#include "gradwell/ops/indexing/definitions.hpp"
#include "gradwell/ops/ordering/cuda/running_sums.cuh"
#include "gradwell/ops/ordering/cuda/sorting.cuh"
#include "gradwell_kernels/gather.cuh"

namespace gradwell::detail::cuda {

inline Places places_of(const Lines<const std::int64_t>& index) {
  return Places::of({index.outer, index.length, index.inner});
}

inline void run_gather(Context& gpu, const Launch& launch) {
  const auto index = Lines<const std::int64_t>::of(launch.view(ops::Gather::index));
  const Indices indices{index, launch.view(ops::Gather::source).sizes[1], launch.parameters.as<IndexingParameters>(),
                        gpu.faults().sink()};
  const Places places = places_of(index);
  visit_words(launch.output().type(), [&]<class Word>(std::type_identity<Word>) {
    gpu.launch(&gather_kernel<Word>, gpu.blocks_for(places.count), launch.data<Word>(ops::Gather::output), places,
               Lines<const Word>::of(launch.view(ops::Gather::source)), indices);
  });
}

inline void run_scatter(Context& gpu, const Launch& launch) {
  const auto how = launch.parameters.as<IndexingParameters>();
  const auto index = Lines<const std::int64_t>::of(launch.view(ops::Scatter::index));
  const auto distinct = index.distinct();
  const Places listed = places_of(distinct);
  const Scratch<Ranked> items(gpu.backend().pool(), 2 * listed.count);
  const Scratch<unsigned> is_spoiled(gpu.backend().pool(), 1);
  check(cudaMemsetAsync(is_spoiled.get(), 0, sizeof(unsigned), gpu.queue()), "cudaMemsetAsync");
  gpu.launch(&list_writes_kernel, gpu.blocks_for(listed.count), items.get(), is_spoiled.get(), listed,
             Indices{distinct, launch.view(ops::Scatter::target).sizes[1], how, gpu.faults().sink()});
  const Lines<const Ranked> writes{sort_lines(gpu, items.get(), listed.count, index.length),
                                   index.outer,
                                   index.length,
                                   index.inner,
                                   distinct.outer == 1 ? 0 : distinct.inner * index.length,
                                   1,
                                   distinct.inner == 1 ? 0 : index.length};
  const Places places = places_of(index);
  if (launch.op == &ops::ScatterReduce::def) {
    const auto reduce = [&]<class T>(std::type_identity<T>) {
      gpu.launch(&scatter_reduce_kernel<T>, gpu.blocks_for(places.count),
                 Lines<T>::of(launch.view(ops::Scatter::target)), places,
                 Lines<const T>::of(launch.view(ops::Scatter::source)), writes, is_spoiled.get(), how.reduction);
    };
    return launch.dtype == DType::int64 ? reduce(std::type_identity<std::int64_t>{}) : visit_floats(launch, reduce);
  }
  visit_words(launch.view(ops::Scatter::target).type(), [&]<class Word>(std::type_identity<Word>) {
    gpu.launch(&scatter_kernel<Word>, gpu.blocks_for(places.count), Lines<Word>::of(launch.view(ops::Scatter::target)),
               places, Lines<const Word>::of(launch.view(ops::Scatter::source)), writes, is_spoiled.get(), how.adds);
  });
}

inline void run_nonzero(Context& gpu, const Launch& launch) {
  const View& mask = launch.view(ops::Nonzero::mask);
  const Axis pieces{1, ceil_div(mask.numel, scanned_piece), 1};
  const Scan<std::uint8_t> scan{mask.data<std::uint8_t>(), Places::of(pieces), mask.numel, false};
  const unsigned blocks = gpu.blocks_for(scan.pieces.count);
  const Scratch<std::uint64_t> sums(gpu.backend().pool(), scan.pieces.count);
  gpu.launch(&sum_pieces_kernel<std::uint64_t, std::uint8_t>, blocks, sums.get(), scan);
  scan_axis<std::uint64_t, std::uint64_t, std::uint64_t>(gpu, sums.get(), sums.get(), pieces, false);
  Sizes sizes{mask.ndim(), {}};
  for (int dim = 0; dim < mask.ndim(); ++dim) sizes.of[dim] = FastDivmod::by(mask.sizes[dim]);
  gpu.launch(&nonzero_kernel, blocks, launch.data<std::int64_t>(ops::Nonzero::indices),
             launch.view(ops::Nonzero::indices).sizes[0], sums.get(), scan, sizes);
}

template <>
inline constexpr Launcher launcher<ops::Gather> = &run_gather;
template <>
inline constexpr Launcher launcher<ops::Scatter> = &run_scatter;
template <>
inline constexpr Launcher launcher<ops::ScatterReduce> = &run_scatter;
template <>
inline constexpr Launcher launcher<ops::Nonzero> = &run_nonzero;

}  // namespace gradwell::detail::cuda
