// An LSTM's or a GRU's loop over time. The recurrent weight is packed once for all the steps.
//
// Samples do not depend on each other, so where it pays each thread takes some of them through all the steps, and never
// waits for another.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/ops/matmul/cpu/matmul.hpp"
#include "gradwell/ops/recurrent/definitions.hpp"

namespace gradwell::detail::cpu {

/// One sample's rows at one step.
template <class T>
struct RecurrentStep {
  std::int64_t hidden;
  T* gates;
  const T* recurrent;  ///< the state's product with the weight
  T* state;
  T* cell;
  T* output;
  T* saved_cell;
  T* previous;
};

template <class T>
struct RecurrentStepBackward {
  std::int64_t hidden;
  const T* gates;
  const T* cell;
  const T* before;  ///< the step before's cell state for an LSTM, and hidden state for a GRU
  const T* grad_output;
  T* grad_state;
  T* grad_cell;
  T* grad_gates;
  T* grad_recurrent;
  T* state;  ///< takes an LSTM's hidden state, which the forward pass did not save
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/recurrent/cpu/recurrent_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Null stays null.
template <class T>
T* row_in(T* rows, std::int64_t row, std::int64_t width) {
  return rows != nullptr ? rows + row * width : nullptr;
}

/// Calls `run(samples, product, tasks)` to take some samples through all the steps, with so many threads at each.
/// `product` has the weight and the sizes for the whole batch.
template <class T, class Run>
void share_samples(const RecurrenceParameters& how, GemmProblem<T> product, const Run& run) {
  std::optional<Scratch<T>> panels;
  const std::int64_t weights = product.depth * product.columns;
  const bool stays_in_cache = weights * std::int64_t{sizeof(T)} <= level2_cache_bytes();
  if (how.steps >= 4 && (stays_in_cache || how.batch >= strip_rows)) {
    const GemmLoops<T>& loops = *GRADWELL_DISPATCH(gemm_loops<T>);
    const std::int64_t width = loops.tile_width();
    T* const packed = panels.emplace(host_backend().pool(), product.depth * round_up(product.columns, width)).get();
    const auto pack = [&](Range part) {
      loops.pack(packed + part.begin * product.depth, product.b.from(0, part.begin), product.depth, part.size());
    };
    parallel_for(product.columns, elementwise_grain / product.depth, pack, width);
    product.b = {packed, width, product.depth};
    product.is_packed = true;
  }
  const int tasks = task_count((how.batch + 4) * weights, matmul_grain);
  if (how.batch < tasks * (stays_in_cache ? 2 : 4 * strip_rows)) return run(Range{0, how.batch}, product, tasks);
  parallel_tasks(tasks, [&](int task) { run(share_of(how.batch, task, tasks), product, 1); });
}

template <class Body>
void for_each_sample(Range samples, int tasks, const Body& body) {
  tasks = static_cast<int>(std::min<std::int64_t>(tasks, samples.size()));
  parallel_tasks(tasks, [&](int task) {
    for (Range own = share_of(samples.size(), task, tasks); own.size() > 0; ++own.begin)
      body(samples.begin + own.begin);
  });
}

/// Copies some rows of a state, or zeros if it is absent.
template <class T>
void start_state(T* state, const T* given, Range samples, std::int64_t hidden) {
  if (state == nullptr) return;
  if (given == nullptr) return void(std::fill_n(state + samples.begin * hidden, samples.size() * hidden, T{0}));
  std::copy_n(given + samples.begin * hidden, samples.size() * hidden, state + samples.begin * hidden);
}

template <class T>
void recurrence_kernel(const Launch& launch) {
  using Op = ops::Recurrence;
  const auto how = launch.parameters.as<RecurrenceParameters>();
  const std::int64_t n = how.hidden;
  const std::int64_t width = how.gate_width();
  T* const output = launch.data<T>(Op::output);
  T* const gates = launch.data<T>(Op::gates);
  T* const cells = launch.data<T>(Op::cells);
  T* const previous = launch.data<T>(Op::previous);
  T* const state = launch.data<T>(Op::last_hidden);
  T* const cell = launch.data<T>(Op::last_cell);
  const Scratch<T> recurrent(host_backend().pool(), how.batch * width);
  const auto step = how.is_lstm ? GRADWELL_DISPATCH(lstm_step<T>) : GRADWELL_DISPATCH(gru_step<T>);
  const GemmProblem<T> whole{{state, n, 1},
                             matrix_of<T>(launch.view(Op::weight), true),
                             recurrent.get(),
                             width,
                             launch.data<T>(Op::bias),
                             how.batch,
                             width,
                             n,
                             false,
                             false};
  share_samples(how, whole, [&](Range samples, const GemmProblem<T>& product, int tasks) {
    start_state(state, launch.data<T>(Op::first_hidden), samples, n);
    start_state(cell, launch.data<T>(Op::first_cell), samples, n);
    for (std::int64_t turn = 0; turn < how.steps; ++turn) {
      multiply_in_parallel(product.some_rows(samples.begin, samples.size()), tasks);
      for_each_sample(samples, tasks, [&](std::int64_t sample) {
        const std::int64_t row = how.row(turn, sample);
        step({n, gates + row * width, recurrent.get() + sample * width, state + sample * n, row_in(cell, sample, n),
              output + row * n, row_in(cells, row, n), row_in(previous, row, n)});
      });
    }
  });
}

template <class T>
void recurrence_backward_kernel(const Launch& launch) {
  using Op = ops::RecurrenceBackward;
  const auto how = launch.parameters.as<RecurrenceParameters>();
  const std::int64_t n = how.hidden;
  const std::int64_t width = how.gate_width();
  T* const grad_gates = launch.data<T>(Op::grad_gates);
  T* const grad_recurrent = how.is_lstm ? grad_gates : launch.data<T>(Op::grad_recurrent);
  T* const previous = launch.data<T>(Op::previous);
  T* const grad_state = launch.data<T>(Op::grad_first_hidden);
  T* const grad_cell = launch.data<T>(Op::grad_first_cell);
  const T* const gates = launch.data<T>(Op::gates);
  const T* const cells = launch.data<T>(Op::cells);
  const T* const first_cell = launch.data<T>(Op::first_cell);
  const T* const grad_output = launch.data<T>(Op::grad_output);
  const auto step = how.is_lstm ? GRADWELL_DISPATCH(lstm_step_backward<T>) : GRADWELL_DISPATCH(gru_step_backward<T>);
  const GemmProblem<T> whole{{nullptr, (how.row(0, 1) - how.row(0, 0)) * width, 1},
                             matrix_of<T>(launch.view(Op::weight), false),
                             grad_state,
                             n,
                             nullptr,
                             how.batch,
                             n,
                             width,
                             !how.is_lstm,
                             false};
  share_samples(how, whole, [&](Range samples, GemmProblem<T> product, int tasks) {
    start_state(grad_state, launch.data<T>(Op::grad_last_hidden), samples, n);
    start_state(grad_cell, launch.data<T>(Op::grad_last_cell), samples, n);
    for (std::int64_t turn = how.steps - 1; turn >= 0; --turn) {
      for_each_sample(samples, tasks, [&](std::int64_t sample) {
        const std::int64_t row = how.row(turn, sample);
        const T* const before = !how.is_lstm ? previous + row * n
                                : turn > 0   ? cells + how.row(turn - 1, sample) * n
                                             : first_cell + sample * n;
        T* const state = how.is_lstm && turn + 1 < how.steps ? previous + how.row(turn + 1, sample) * n : nullptr;
        step({n, gates + row * width, cells + row * n, before, row_in(grad_output, row, n), grad_state + sample * n,
              row_in(grad_cell, sample, n), grad_gates + row * width, grad_recurrent + row * width, state});
      });
      product.a.data = grad_recurrent + how.row(turn, 0) * width;
      multiply_in_parallel(product.some_rows(samples.begin, samples.size()), tasks);
    }
    for (std::int64_t sample = samples.begin; how.is_lstm && sample < samples.end; ++sample)
      std::copy_n(launch.data<T>(Op::first_hidden) + sample * n, n, previous + how.row(0, sample) * n);
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::Recurrence, T> = &recurrence_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::RecurrenceBackward, T> = &recurrence_backward_kernel<T>;

}  // namespace gradwell::detail::cpu
