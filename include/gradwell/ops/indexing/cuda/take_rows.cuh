// Launches the copying of whole rows, picked by index.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/indexing/definitions.hpp"
#include "gradwell_kernels/indexing.cuh"
#include "gradwell_kernels/pack.cuh"

namespace gradwell::detail::cuda {

/// Copies rows in `Unit`s. Returns false, having done nothing, unless the rows consist of whole, aligned `Unit`s.
template <class Unit>
bool take_rows_by(Context& gpu, const Launch& launch) {
  constexpr std::int64_t unit = sizeof(Unit);
  const View& output = launch.output();
  const View& source = launch.view(ops::TakeRows::source);
  const std::int64_t row_bytes = output.numel / output.sizes[0] * output.type().bytes;
  const std::int64_t stride_bytes = source.strides[0] * source.type().bytes;
  if (row_bytes % unit != 0 || stride_bytes % unit != 0 || !is_aligned(output.address(), unit) ||
      !is_aligned(source.address(), unit)) {
    return false;
  }
  const std::int64_t count = output.sizes[0] * (row_bytes / unit);
  gpu.launch(&take_rows_kernel<Unit>, gpu.blocks_for(count), output.data<Unit>(), count,
             FastDivmod::by(row_bytes / unit), source.data<Unit>(), source.sizes[0], stride_bytes / unit,
             launch.data<std::int64_t>(ops::TakeRows::rows), gpu.faults().sink());
  return true;
}

inline void run_take_rows(Context& gpu, const Launch& launch) {
  if (launch.output().numel == 0) return;
  if (take_rows_by<Pack<std::uint32_t>>(gpu, launch) || take_rows_by<std::uint32_t>(gpu, launch)) return;
  take_rows_by<std::uint8_t>(gpu, launch);
}

template <>
inline constexpr Launcher launcher<ops::TakeRows> = &run_take_rows;

}  // namespace gradwell::detail::cuda
