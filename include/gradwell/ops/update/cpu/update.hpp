// One launch updates all of an optimizer's parameters.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/base/bounded_list.hpp"
#include "gradwell/ops/reduction/cpu/reduce.hpp"
#include "gradwell/ops/update/definitions.hpp"
#include "gradwell/ops/update/update_factors.hpp"

namespace gradwell::detail::cpu {

/// One parameter's arrays, and the factors for its present step.
template <class T>
struct Update : UpdateFactors<T> {
  std::int64_t count;
  T* parameter;
  const T* gradient;
  std::array<T*, 3> states;  ///< momentum; mean square; AMSGrad's maximum or RMSprop's mean
};

/// Increments the step count of the parameter whose operands start at `first`, and gathers its arrays and factors.
template <UpdateRule rule, class T>
Update<T> begin_update(const Launch& launch, std::size_t first) {
  const auto array = [&](std::size_t role) { return launch.data<T>(first + role); };
  auto* steps = launch.data<std::int64_t>(first + ops::Update::step);
  UpdateSettings settings;
  std::memcpy(static_cast<void*>(&settings), launch.view(first + ops::Update::settings).address(), sizeof(settings));
  return {update_factors<rule, T>(settings, steps != nullptr ? ++*steps : 1),
          launch.view(first).numel,
          array(ops::Update::parameter),
          array(ops::Update::gradient),
          {array(ops::Update::state0), array(ops::Update::state1), array(ops::Update::state2)}};
}

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/update/cpu/update_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Updates `range`. A tail shorter than a cache line is updated in zero-padded copies.
template <class T>
void update_range(void (*update_lines)(const Update<T>&, Range), const Update<T>& update, Range range) {
  constexpr std::int64_t line = 64 / sizeof(T);
  const std::int64_t tail = range.end - range.size() % line;
  update_lines(update, {range.begin, tail});
  if (tail == range.end) return;

  const auto bytes = static_cast<std::size_t>(range.end - tail) * sizeof(T);
  std::array<std::array<T, line>, 5> copies{};
  Update<T> padded = update;
  padded.gradient = static_cast<T*>(std::memcpy(copies[4].data(), update.gradient + tail, bytes));
  const std::array<T*, 4> originals{update.states[0], update.states[1], update.states[2], update.parameter};
  for (std::size_t i = 0; i < originals.size(); ++i) {
    if (originals[i] == nullptr) continue;
    (i < 3 ? padded.states[i] : padded.parameter) =
        static_cast<T*>(std::memcpy(copies[i].data(), originals[i] + tail, bytes));
  }
  update_lines(padded, {0, line});
  for (std::size_t i = 0; i < originals.size(); ++i) {
    if (originals[i] != nullptr) std::memcpy(originals[i] + tail, copies[i].data(), bytes);
  }
}

template <UpdateRule rule, class T>
void update_kernel(const Launch& launch) {
  if (launch.has(ops::Update::skip) && *launch.data<bool>(ops::Update::skip)) return;
  constexpr std::int64_t grain = elementwise_grain / 8;
  const auto lines = GRADWELL_DISPATCH(update_lines<rule, T>);

  BoundedList<Update<T>, 8> all(launch.operands.size() / ops::Update::operand_count);
  std::int64_t elements = 0;
  for (std::size_t first = 0; first < launch.operands.size(); first += ops::Update::operand_count) {
    elements += all.push_back(begin_update<rule, T>(launch, first)).count;
  }

  // For cache locality, each thread takes the same rows of a weight as in the matmuls. Small tensors go round-robin.
  const int tasks = task_count(elements, 2 * grain);
  parallel_tasks(tasks, [&](int task) {
    int turn = 0;
    for (const Update<T>& update : all) {
      const int parts = static_cast<int>(std::clamp<std::int64_t>(update.count / grain, 1, tasks));
      const int part = parts == tasks ? task : (task + tasks - turn) % tasks;
      if (part < parts) update_range(lines, update, share_of(update.count, part, parts, 16));
      turn = (turn + parts) % tasks;
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::Sgd, T> = &update_kernel<UpdateRule::sgd, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Adam, T> = &update_kernel<UpdateRule::adam, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Rmsprop, T> = &update_kernel<UpdateRule::rmsprop, T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Adagrad, T> = &update_kernel<UpdateRule::adagrad, T>;

}  // namespace gradwell::detail::cpu
