// Layer and RMS norm.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

template <class T>
struct NormRows : RowNormParameters {
  NormRows(const Launch& launch, T* written, const T* its_gradient)
      : RowNormParameters(launch.parameters.as<RowNormParameters>()),
        output(written),
        gradient(its_gradient),
        mean(launch.data<T>(ops::Norm::mean)),
        inverse_deviation(launch.data<T>(ops::Norm::inverse_deviation)),
        input(launch.data<T>(ops::Norm::input)),
        weight(launch.data<T>(ops::Norm::weight)),
        bias(launch.data<T>(ops::Norm::bias)) {}

  T* output;  ///< in the backward pass, the input's gradient
  const T* gradient;
  T* mean;
  T* inverse_deviation;
  const T* input;
  const T* weight;
  const T* bias;
};

struct RowSums {
  double terms;
  double products;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/normalization/cpu/row_norm_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T>
void row_norm_kernel(const Launch& launch) {
  const NormRows<T> norm(launch, launch.data<T>(ops::Norm::output), nullptr);
  const auto loop = GRADWELL_DISPATCH(normalize_rows<T>);
  parallel_for(norm.rows, elementwise_grain / 2 / (norm.length + 32), [&](Range rows) { loop(norm, rows); });
}

template <class T>
void row_norm_backward_kernel(const Launch& launch) {
  using Op = ops::NormBackward;
  constexpr std::int64_t block = 128;  // rows that are summed in T, and then in double
  const NormRows<T> norm(launch, launch.data<T>(Op::grad_input), launch.data<T>(Op::grad_output));
  const auto loop = GRADWELL_DISPATCH(normalize_rows_backward<T>);
  const std::int64_t padded = round_up(norm.length, 16);
  const auto tasks =
      static_cast<int>(std::min<std::int64_t>(task_count(norm.rows * norm.length, elementwise_grain / 2), norm.rows));
  const Scratch<double> totals(host_backend().pool(), 2 * padded * tasks);
  parallel_tasks(tasks, [&](int task) {
    double* const own = totals.get() + 2 * padded * task;
    T* const sums = thread_scratch<T>(static_cast<std::size_t>(2 * padded));
    std::fill_n(own, 2 * padded, 0.0);
    const Range rows = share_of(norm.rows, task, tasks);
    for (std::int64_t row = rows.begin; row < rows.end; row += block) {
      std::fill_n(sums, 2 * padded, T{0});
      loop(norm, {row, std::min(row + block, rows.end)}, sums, sums + padded);
      for (std::int64_t i = 0; i < 2 * padded; ++i) own[i] += sums[i];
    }
  });
  for (const std::int64_t first : {std::int64_t{0}, padded}) {
    T* const result = launch.data<T>(first == 0 ? Op::grad_weight : Op::grad_bias);
    for (std::int64_t i = 0; i < norm.length; ++i) {
      double total = 0;
      for (int task = 0; task < tasks; ++task) total += totals.get()[2 * padded * task + first + i];
      result[i] = static_cast<T>(total);
    }
  }
}

template <class T>
inline constexpr CpuKernel kernel<ops::RowNorm, T> = &row_norm_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::RowNormBackward, T> = &row_norm_backward_kernel<T>;

}  // namespace gradwell::detail::cpu
