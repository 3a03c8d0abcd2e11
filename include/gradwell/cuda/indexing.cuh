// Launches sequences, and the picking of rows.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradwell/cuda/context.cuh"
#include "gradwell_kernels/indexing.cuh"
#include "gradwell_kernels/pack.cuh"

namespace gradwell::detail::cuda {

inline void run_sequence(Context& gpu, const Launch& launch) {
  const std::int64_t count = launch.view(0).numel;
  if (count == 0) return;
  visit(launch.view(0).type().dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_floating_point_v<T>) {
      gpu.launch(&sequence_kernel<T>, gpu.blocks_for(count), launch.data<T>(0), count,
                 launch.parameters.as<Sequence>());
    } else if constexpr (Integer<T>) {
      gpu.launch(&integer_sequence_kernel<T>, gpu.blocks_for(count), launch.data<T>(0), count,
                 launch.parameters.as<IntegerSequence>());
    } else {
      fail_type(launch, dtype_of<T>);
    }
  });
}

/// False, with nothing done, if the rows are not made of whole, aligned `Unit`s.
template <class Unit>
bool take_rows_by(Context& gpu, const Launch& launch) {
  constexpr std::int64_t unit = sizeof(Unit);
  const View& output = launch.view(0);
  const View& source = launch.view(1);
  const std::int64_t row_bytes = output.numel / output.sizes[0] * output.type().bytes;
  const std::int64_t stride_bytes = source.strides[0] * source.type().bytes;
  if (row_bytes % unit != 0 || stride_bytes % unit != 0 || !is_aligned(output.address(), unit) ||
      !is_aligned(source.address(), unit)) {
    return false;
  }
  const std::int64_t count = output.sizes[0] * (row_bytes / unit);
  gpu.launch(&take_rows_kernel<Unit>, gpu.blocks_for(count), output.data<Unit>(), count, Divider::by(row_bytes / unit),
             source.data<Unit>(), source.sizes[0], stride_bytes / unit, launch.data<std::int64_t>(2),
             gpu.faults().sink());
  return true;
}

inline void run_take_rows(Context& gpu, const Launch& launch) {
  if (launch.view(0).numel == 0) return;
  if (take_rows_by<Pack<std::uint32_t>>(gpu, launch) || take_rows_by<std::uint32_t>(gpu, launch)) return;
  take_rows_by<std::uint8_t>(gpu, launch);
}

}  // namespace gradwell::detail::cuda
