// Launches evenly spaced values.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/creation/definitions.hpp"
#include "gradwell_kernels/indexing.cuh"

namespace gradwell::detail::cuda {

inline void run_sequence(Context& gpu, const Launch& launch) {
  const std::int64_t count = launch.output().numel;
  if (count == 0) return;
  visit(launch.output().type().dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_floating_point_v<T>) {
      gpu.launch(&sequence_kernel<T>, gpu.blocks_for(count), launch.data<T>(ops::FillSequence::output), count,
                 launch.parameters.as<ops::FillSequence::Parameters>().of_floats);
    } else if constexpr (Integer<T>) {
      gpu.launch(&integer_sequence_kernel<T>, gpu.blocks_for(count), launch.data<T>(ops::FillSequence::output), count,
                 launch.parameters.as<ops::FillSequence::Parameters>().of_integers);
    } else {
      fail_type(launch, dtype_of<T>);
    }
  });
}

template <>
inline constexpr Launcher launcher<ops::FillSequence> = &run_sequence;

}  // namespace gradwell::detail::cuda
