// The factors of one optimizer step, worked out in double, the same on every back end.
#pragma once

#include <cmath>
#include <cstdint>

#include "gradwell/base/config.hpp"
#include "gradwell/ops/update/definitions.hpp"

namespace gradwell::detail {

template <class T>
struct UpdateFactors {
  T sign, weight_decay, shrink, momentum, momentum_gain, square_decay, square_gain, root_scale, eps, step_size;
  T initial_square;  ///< added to Adagrad's sum, whose tensor starts at zero
  bool nesterov;
};

/// The first step is number 1.
template <UpdateRule rule, class T>
GRADWELL_HOST_DEVICE UpdateFactors<T> update_factors(const UpdateSettings& settings, std::int64_t step_number) {
  const auto step = static_cast<double>(step_number);
  const bool decoupled = settings.decoupled_decay;
  const bool adam = rule == UpdateRule::adam;
  const bool adagrad = rule == UpdateRule::adagrad;
  const double lr = adagrad ? settings.lr / (1 + (step - 1) * settings.lr_decay) : settings.lr;
  const double sgd_gain = step == 1 ? 1 : 1 - settings.dampening;
  return {.sign = T(settings.maximize ? -1 : 1),
          .weight_decay = T(decoupled ? 0 : settings.weight_decay),
          .shrink = T(decoupled ? 1 - settings.lr * settings.weight_decay : 1),
          .momentum = T(settings.momentum),
          .momentum_gain = T(adam ? 1 - settings.momentum : sgd_gain),
          .square_decay = T(settings.square_decay),
          .square_gain = T(1 - settings.square_decay),
          .root_scale = T(adam ? 1 / std::sqrt(1 - std::pow(settings.square_decay, step)) : 1),
          .eps = T(settings.eps),
          .step_size = T(adam ? lr / (1 - std::pow(settings.momentum, step)) : lr),
          .initial_square = T(adagrad && step == 1 ? settings.initial_square : 0),
          .nesterov = settings.nesterov};
}

}  // namespace gradwell::detail
