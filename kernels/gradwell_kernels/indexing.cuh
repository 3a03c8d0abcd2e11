// Kernels whose values come from positions: sequences, and rows picked by index.
#pragma once

#include <cstdint>

#include "gradwell/ops/creation/definitions.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/fault.cuh"
#include "gradwell_kernels/formulas.cuh"
#include "gradwell_kernels/grid.cuh"

namespace gradwell::detail::cuda {

template <class T>
__global__ void __launch_bounds__(block_threads) sequence_kernel(T* output, std::int64_t count, Sequence sequence) {
  for_each_index(count, [&](std::int64_t i) {
    const bool from_last = sequence.has_last && i > 0 && i >= count / 2;
    // Round the product before adding, as the CPU does. nvcc would otherwise contract the two into an FMA.
    const double distance = __dmul_rn(sequence.step, static_cast<double>(from_last ? count - 1 - i : i));
    output[i] = static_cast<T>(from_last ? sequence.last - distance : sequence.first + distance);
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    integer_sequence_kernel(T* output, std::int64_t count, IntegerSequence sequence) {
  for_each_index(count, [&](std::int64_t i) {
    output[i] = static_cast<T>(wrapping(sequence.first) + wrapping(i) * wrapping(sequence.step));
  });
}

/// Lengths and strides are in `Unit`s: any type whose size divides a row's size in bytes.
template <class Unit>
__global__ void __launch_bounds__(block_threads)
    take_rows_kernel(Unit* output, std::int64_t count, FastDivmod row_length, const Unit* source,
                     std::int64_t source_rows, std::int64_t source_stride, const std::int64_t* indices,
                     FaultSink faults) {
  for_each_index(count, [&](std::int64_t i) {
    const Division place = row_length.divide(i);
    const std::int64_t row = indices[place.quotient];
    if (row < 0 || row >= source_rows) {
      faults.report(FaultKind::row, {row, source_rows});
      output[i] = Unit{};
      return;
    }
    output[i] = source[row * source_stride + place.remainder];
  });
}

}  // namespace gradwell::detail::cuda
