// Copies whole rows, picked by index.
#pragma once

#include <cstdint>
#include <cstring>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/ops/indexing/definitions.hpp"
#include "gradwell/runtime/kernel_errors.hpp"

namespace gradwell::detail::cpu {

GRADWELL_LAZY void take_rows_kernel(const Launch& launch) {
  const View& output = launch.output();
  const View& source = launch.view(ops::TakeRows::source);
  if (output.numel == 0) return;
  const auto* indices = launch.data<std::int64_t>(ops::TakeRows::rows);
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

template <class T>
inline constexpr CpuKernel kernel<ops::TakeRows, T> = &take_rows_kernel<>;

}  // namespace gradwell::detail::cpu
