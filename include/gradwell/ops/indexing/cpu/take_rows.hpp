// Copies or sums whole rows, picked by index.
#pragma once

#include <cstdint>
#include <cstring>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/indexing/definitions.hpp"
#include "gradwell/runtime/kernel_errors.hpp"

#define GRADWELL_LOOPS "gradwell/ops/indexing/cpu/take_rows_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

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
void sum_rows_kernel(const Launch& launch) {
  const std::int64_t bags = launch.output().sizes[0];
  const Shape& table = launch.view(ops::SumRows::weight).sizes;
  const std::int64_t count = launch.view(ops::SumRows::rows).numel;
  const auto* const rows = launch.data<std::int64_t>(ops::SumRows::rows);
  const auto* const offsets = launch.data<std::int64_t>(ops::SumRows::offsets);
  const T* const scales = launch.data<T>(ops::SumRows::scales);
  const auto sum = GRADWELL_DISPATCH(sum_rows<T>);
  if (offsets[0] != 0 || offsets[bags] > count || !std::is_sorted(offsets, offsets + bags + 1))
    fail({bad_index_message(IndexingOp::bad_offsets, 0, 0, 0)});
  parallel_for(bags, divide_up(bags, task_count(count * table[1], elementwise_grain)), [&](Range own) {
    for (std::int64_t bag = own.begin; bag < own.end; ++bag) {
      for (std::int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        if (rows[i] < 0 || rows[i] >= table[0])
          fail({bad_index_message(IndexingOp::embedding_bag, rows[i], 0, table[0])});
      }
      sum(launch.data<T>(ops::SumRows::output) + bag * table[1], launch.data<T>(ops::SumRows::weight), table[1],
          rows + offsets[bag], scales != nullptr ? scales + offsets[bag] : nullptr, offsets[bag + 1] - offsets[bag]);
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::SumRows, T> = &sum_rows_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::TakeRows, T> = &take_rows_kernel<>;

}  // namespace gradwell::detail::cpu
