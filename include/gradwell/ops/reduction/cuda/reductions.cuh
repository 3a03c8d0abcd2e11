// Launches reductions and softmax.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gradwell/backends/cuda/channels.cuh"
#include "gradwell/ops/reduction/definitions.hpp"
#include "gradwell_kernels/softmax.cuh"

namespace gradwell::detail::cuda {

template <class Fold, class Source>
void reduce_axis(Context& gpu, typename Fold::Value* output, const Source& source, const Axis& axis) {
  using T = typename Fold::Value;
  Teams teams = teams_for(axis);
  if (teams.lines == 0) return;
  const std::int64_t pieces = std::max<std::int64_t>(ceil_div(axis.length, teams.size * longest_run), 1);
  teams.lines *= pieces;
  const auto reduce_into = [&](T* target) {
    gpu.launch(&reduce_kernel<Fold, Source>, blocks_for(gpu, teams), target, source, teams, axis.length,
               FastDivmod::by(pieces), FastDivmod::by(axis.inner));
  };
  if (pieces == 1) return reduce_into(output);
  const Scratch<T> of_piece(gpu.backend().pool(), teams.lines);
  reduce_into(of_piece.get());
  reduce_axis<Fold>(gpu, output, Elements<T>{of_piece.get()}, {axis.outer, pieces, axis.inner});
}

template <Reduce reduce>
void run_reduce(Context& gpu, const Launch& launch) {
  visit(launch.dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (reduce == Reduce::sum ? std::is_same_v<T, Summed<T>> && !Half<T> : !Half<T>) {
      reduce_axis<Reducer<reduce, T>>(gpu, launch.data<T>(ops::Sum::output),
                                      Elements<T>{launch.data<T>(ops::Sum::input)}, launch.parameters.as<Axis>());
    } else {
      fail_type(launch, dtype_of<T>);
    }
  });
}

inline void sum_reals(Context& gpu, float* output, Reals<float> input, const Axis& axis) {
  constexpr std::int64_t many_rows = 64;
  const ChannelLayout columns{{axis.length, axis.inner, 1}, are_aligned(input)};
  if (axis.outer == 1 && axis.length >= many_rows && axis.inner > 0 && columns.can_be_wide())
    return sum_channels<float>(gpu, columns, ColumnTotals{input, output});
  if (input.dtype == DType::float32)
    return reduce_axis<Sum<float>>(gpu, output, Elements<float>{static_cast<const float*>(input.data)}, axis);
  reduce_axis<Sum<float>>(gpu, output, Elements<float, Reals<float>>{input}, axis);
}

inline void run_sum(Context& gpu, const Launch& launch) {
  if (launch.dtype != DType::float32) return run_reduce<Reduce::sum>(gpu, launch);
  sum_reals(gpu, launch.data<float>(ops::Sum::output), reals_of<float>(launch, ops::Sum::input),
            launch.parameters.as<Axis>());
}

inline void run_find_first(Context& gpu, const Launch& launch) {
  visit(launch.view(ops::FindFirst::input).type().dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (Half<T>) {
      fail_type(launch, dtype_of<T>);
    } else {
      reduce_axis<Reducer<Reduce::amin, std::int64_t>>(
          gpu, launch.data<std::int64_t>(ops::FindFirst::indices),
          Matches<T>{launch.data<T>(ops::FindFirst::input), launch.data<T>(ops::FindFirst::values)},
          launch.parameters.as<Axis>());
    }
  });
}

template <bool log>
void run_softmax(Context& gpu, const Launch& launch) {
  if (launch.output().numel == 0) return;
  const auto axis = launch.parameters.as<Axis>();
  const Teams teams = teams_for(axis);
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&softmax_kernel<T, log>, blocks_for(gpu, teams), launch.data<T>(ops::Softmax::output),
               launch.data<T>(ops::Softmax::input), teams, axis.length, FastDivmod::by(axis.inner));
  });
}

template <>
inline constexpr Launcher launcher<ops::Sum> = &run_sum;
template <>
inline constexpr Launcher launcher<ops::Amax> = &run_reduce<Reduce::amax>;
template <>
inline constexpr Launcher launcher<ops::Amin> = &run_reduce<Reduce::amin>;
template <>
inline constexpr Launcher launcher<ops::FindFirst> = &run_find_first;
template <>
inline constexpr Launcher launcher<ops::Softmax> = &run_softmax<false>;
template <>
inline constexpr Launcher launcher<ops::LogSoftmax> = &run_softmax<true>;

}  // namespace gradwell::detail::cuda
