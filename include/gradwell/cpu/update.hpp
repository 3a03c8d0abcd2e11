// One launch updates all of a group's parameters.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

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

template <UpdateRule rule, class T>
void update_kernel(const Launch& launch) {
  constexpr std::int64_t grain = elementwise_grain / 8;
  const std::size_t last = launch.operands.size() - 1;
  UpdateSettings settings;
  std::memcpy(static_cast<void*>(&settings), launch.view(last).address(), sizeof(settings));
  const auto apply = GRADWELL_DISPATCH(update_range<rule, T>);

  List<Update<T>> all;
  all.reserve(last / UpdateOperand::count);
  std::int64_t elements = 0;
  for (std::size_t first = 0; first < last; first += UpdateOperand::count) {
    elements += all.emplace_back(begin_update<rule, T>(launch, first, settings)).count;
  }

  // A thread takes the same rows of each weight that it took in the matmuls. Small tensors go round in turn.
  const int tasks = task_count(elements, 2 * grain);
  parallel_tasks(tasks, [&](int task) {
    int turn = 0;
    for (const Update<T>& update : all) {
      const int parts = static_cast<int>(std::clamp<std::int64_t>(update.count / grain, 1, tasks));
      const int part = parts == tasks ? task : (task + tasks - turn) % tasks;
      if (part < parts) apply(update, share_of(update.count, part, parts, 16));
      turn = (turn + parts) % tasks;
    }
  });
}

}  // namespace gradwell::detail::cpu
