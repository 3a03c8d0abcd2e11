// One launch updates all of a group's parameters.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "gradwell/core/bounded_list.hpp"
#include "gradwell/cpu/reduce.hpp"

namespace gradwell::detail::cpu {

/// One parameter's arrays, and the factors for its present step.
template <class T>
struct Update {
  std::int64_t count;
  T* parameter;
  const T* gradient;
  std::array<T*, 3> states;  ///< momentum; mean square; AMSGrad's maximum or RMSprop's mean
  T sign, weight_decay, shrink, momentum, momentum_gain, square_decay, square_gain, root_scale, eps, step_size;
  bool nesterov;
};

/// Counts a step for the parameter whose operands start at `first`.
template <UpdateRule rule, class T>
Update<T> begin_update(const Launch& launch, std::size_t first, const UpdateSettings& settings) {
  const auto array = [&](std::size_t role) { return launch.data<T>(first + role); };
  auto* steps = launch.data<std::int64_t>(first + UpdateOperand::step);
  const auto step = static_cast<double>(steps != nullptr ? ++*steps : 1);
  const bool decoupled = settings.decoupled_decay;
  const bool adam = rule == UpdateRule::adam;
  const double sgd_gain = step == 1 ? 1 : 1 - settings.dampening;
  return {.count = launch.view(first).numel,
          .parameter = array(UpdateOperand::parameter),
          .gradient = array(UpdateOperand::gradient),
          .states = {array(UpdateOperand::state0), array(UpdateOperand::state1), array(UpdateOperand::state2)},
          .sign = T(settings.maximize ? -1 : 1),
          .weight_decay = T(decoupled ? 0 : settings.weight_decay),
          .shrink = T(decoupled ? 1 - settings.lr * settings.weight_decay : 1),
          .momentum = T(settings.momentum),
          .momentum_gain = T(adam ? 1 - settings.momentum : sgd_gain),
          .square_decay = T(settings.square_decay),
          .square_gain = T(1 - settings.square_decay),
          .root_scale = T(adam ? 1 / std::sqrt(1 - std::pow(settings.square_decay, step)) : 1),
          .eps = T(settings.eps),
          .step_size = T(adam ? settings.lr / (1 - std::pow(settings.momentum, step)) : settings.lr),
          .nesterov = settings.nesterov};
}

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/cpu/loops/update.inl"
#include "gradwell/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// The last elements, if they do not fill a cache line, go through padded copies.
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
  const std::array originals{update.states[0], update.states[1], update.states[2], update.parameter};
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
  constexpr std::int64_t grain = elementwise_grain / 8;
  const std::size_t last = launch.operands.size() - 1;
  UpdateSettings settings;
  std::memcpy(static_cast<void*>(&settings), launch.view(last).address(), sizeof(settings));
  const auto lines = GRADWELL_DISPATCH(update_lines<rule, T>);

  BoundedList<Update<T>, 8> all(last / UpdateOperand::count);
  std::int64_t elements = 0;
  for (std::size_t first = 0; first < last; first += UpdateOperand::count) {
    elements += all.push_back(begin_update<rule, T>(launch, first, settings)).count;
  }

  // A thread takes the same rows of each weight that it took in the matmuls. Small tensors go round in turn.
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

}  // namespace gradwell::detail::cpu
