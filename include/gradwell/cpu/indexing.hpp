// Kernels whose values come from positions: sequences, and rows picked by index.
#pragma once

#include <cstdint>
#include <cstring>

#include "gradwell/core/kernel_errors.hpp"
#include "gradwell/core/kernel_parameters.hpp"
#include "gradwell/cpu/strided.hpp"

namespace gradwell::detail::cpu {

template <class T>
void sequence_kernel(const Launch& launch) {
  T* output = launch.data<T>(0);
  const std::int64_t count = launch.view(0).numel;
  parallel_for(count, elementwise_grain, [&](Range range) {
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      if constexpr (std::integral<T>) {
        const auto [first, step] = launch.parameters.as<IntegerSequence>();
        output[i] = static_cast<T>(first + static_cast<__int128_t>(i) * step);
      } else {
        const auto sequence = launch.parameters.as<Sequence>();
        const bool from_last = sequence.has_last && i > 0 && i >= count / 2;
        output[i] = static_cast<T>(from_last ? sequence.last - sequence.step * static_cast<double>(count - 1 - i)
                                             : sequence.first + sequence.step * static_cast<double>(i));
      }
    }
  });
}

template <class>
void take_rows_kernel(const Launch& launch) {
  const View& output = launch.view(0);
  const View& source = launch.view(1);
  if (output.numel == 0) return;
  const auto* indices = launch.data<std::int64_t>(2);
  const std::int64_t row_elements = output.numel / output.sizes[0];
  const std::int64_t row_bytes = row_elements * output.type().bytes;
  const std::int64_t row_stride = source.strides[0] * source.type().bytes;
  parallel_for(output.sizes[0], elementwise_grain / row_elements, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      if (indices[row] < 0 || indices[row] >= source.sizes[0]) {
        fail({bad_row_message(indices[row], source.sizes[0])});
      }
      std::memcpy(output.address() + row * row_bytes, source.address() + indices[row] * row_stride,
                  static_cast<std::size_t>(row_bytes));
    }
  });
}

}  // namespace gradwell::detail::cpu
