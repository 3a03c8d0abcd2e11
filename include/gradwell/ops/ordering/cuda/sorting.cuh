// Launches sorts, selections and searches.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell_kernels/likeliest.cuh"
#include "gradwell_kernels/sorting.cuh"

namespace gradwell::detail::cuda {

/// Sorts each line of `length` items. `items` holds `count` items, followed by as much spare room. Returns the half of
/// the buffer that holds the result.
inline const Ranked* sort_lines(Context& gpu, Ranked* items, std::int64_t count, std::int64_t length) {
  Ranked* spare = items + count;
  for (std::int64_t run = counted_run; run == counted_run || run / 2 < length; run *= 2) {
    gpu.launch(&sort_runs_kernel, gpu.blocks_for(count), spare, items, count, FastDivmod::by(length), run);
    std::swap(items, spare);
  }
  return items;
}

/// The first `kept` items of each line, in order, without sorting the rest. The buffer is as for `sort_lines`.
inline const Ranked* select_in_lines(Context& gpu, Ranked* items, std::int64_t lines, std::int64_t length, int kept) {
  Ranked* spare = items + lines * length;
  for (std::int64_t runs = 0; runs != 1; length = runs * kept) {
    const auto run =
        static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(length, selected_run))));
    runs = ceil_div(length, run);
    gpu.launch(&select_in_runs_kernel, static_cast<unsigned>(lines * runs), spare, items, length, FastDivmod::by(runs),
               run, kept);
    std::swap(items, spare);
  }
  return items;
}

inline void run_argsort(Context& gpu, const Launch& launch) {
  const auto how = launch.parameters.as<OrderParameters>();
  const Places all = Places::of(how.axis);
  const Scratch<Ranked> items(gpu.backend().pool(), 2 * all.count);
  visit(launch.view(ops::Argsort::input).type().dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (Half<T>) {
      fail_type(launch, dtype_of<T>);
    } else {
      gpu.launch(&make_keys_kernel<T>, gpu.blocks_for(all.count), items.get(), launch.data<T>(ops::Argsort::input), all,
                 how.descending);
    }
  });
  const std::int64_t lines = how.axis.outer * how.axis.inner;
  const std::int64_t count = launch.view(ops::Argsort::indices).numel / lines;
  const bool selects =
      how.axis.length > block_threads && 4 * count <= std::min<std::int64_t>(how.axis.length, selected_run);
  const Ranked* sorted = selects ? select_in_lines(gpu, items.get(), lines, how.axis.length, static_cast<int>(count))
                                 : sort_lines(gpu, items.get(), all.count, how.axis.length);
  const Places kept = Places::of({how.axis.outer, count, how.axis.inner});
  gpu.launch(&read_order_kernel, gpu.blocks_for(kept.count), launch.data<std::int64_t>(ops::Argsort::indices), kept,
             sorted, selects ? count : how.axis.length);
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    search_sorted_kernel(std::int64_t* places, std::int64_t count, FastDivmod per_row, const T* sorted,
                         std::int64_t length, const T* values, bool is_right) {
  for_each_index(count, [&](std::int64_t i) {
    places[i] = ops::SearchSorted::place_of(sorted + per_row.divide(i).quotient * length, length, values[i], is_right);
  });
}

inline void run_search_sorted(Context& gpu, const Launch& launch) {
  using Op = ops::SearchSorted;
  const View& values = launch.view(Op::values);
  const auto search = [&]<class T>(std::type_identity<T>) {
    gpu.launch(&search_sorted_kernel<T>, gpu.blocks_for(values.numel), launch.data<std::int64_t>(Op::places),
               values.numel, FastDivmod::by(values.sizes[1]), launch.data<T>(Op::sorted),
               launch.view(Op::sorted).sizes[1], values.data<T>(), launch.parameters.as<Op::Parameters>().is_right);
  };
  if (launch.dtype == DType::int64) return search(std::type_identity<std::int64_t>{});
  launch.dtype == DType::float32 ? search(std::type_identity<float>{}) : search(std::type_identity<double>{});
}

inline void run_keep_likeliest(Context& gpu, const Launch& launch) {
  using Op = ops::KeepLikeliest;
  const Shape& sizes = launch.output().sizes;
  gpu.launch(&keep_likeliest_kernel, gpu.blocks_for(sizes[0] * block_threads), launch.data<float>(Op::output),
             launch.data<float>(Op::chances), sizes[1], launch.parameters.as<Op::Parameters>(),
             Teams{sizes[0], block_threads, 1});
}

template <>
inline constexpr Launcher launcher<ops::KeepLikeliest> = &run_keep_likeliest;
template <>
inline constexpr Launcher launcher<ops::SearchSorted> = &run_search_sorted;
template <>
inline constexpr Launcher launcher<ops::Argsort> = &run_argsort;

}  // namespace gradwell::detail::cuda
