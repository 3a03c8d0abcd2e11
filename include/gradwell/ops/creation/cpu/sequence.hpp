// Evenly spaced values.
#pragma once

#include <concepts>
#include <cstdint>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/ops/creation/definitions.hpp"

namespace gradwell::detail::cpu {

template <class T>
void sequence_kernel(const Launch& launch) {
  T* output = launch.data<T>(ops::FillSequence::output);
  const std::int64_t count = launch.output().numel;
  parallel_for(count, elementwise_grain, [&](Range range) {
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      if constexpr (std::integral<T>) {
        const auto [first, step] = launch.parameters.as<ops::FillSequence::Parameters>().of_integers;
        output[i] = static_cast<T>(first + static_cast<__int128_t>(i) * step);
      } else {
        const auto sequence = launch.parameters.as<ops::FillSequence::Parameters>().of_floats;
        const bool from_last = sequence.has_last && i > 0 && i >= count / 2;
        output[i] = static_cast<T>(from_last ? sequence.last - sequence.step * static_cast<double>(count - 1 - i)
                                             : sequence.first + sequence.step * static_cast<double>(i));
      }
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::FillSequence, T> = &sequence_kernel<T>;

}  // namespace gradwell::detail::cpu
