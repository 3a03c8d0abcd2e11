// The optimizers' steps.
#pragma once

#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

enum class UpdateRule : std::uint8_t { sgd, adam, rmsprop, adagrad };

/// These change from step to step, so they live in a tensor.
struct UpdateSettings {
  double lr = 0;
  double weight_decay = 0;
  double momentum = 0;      ///< Adam's first beta
  double square_decay = 0;  ///< Adam's second beta, RMSprop's alpha
  double eps = 0;
  double dampening = 0;
  double lr_decay = 0;
  double initial_square = 0;  ///< where Adagrad's sum starts
  bool decoupled_decay = false;
  bool nesterov = false;
  bool maximize = false;
};

namespace ops {

/// The operands repeat for each parameter. A parameter's arrays are dense and have equal strides, `step` is one int64,
/// and `settings` holds the bytes of UpdateSettings. The states and the step count may be absent. So may `skip`, a
/// single bool that, if true, makes the whole launch change nothing.
struct Update {
  GRADWELL_OPERANDS(parameter, gradient, step, state0, state1, state2, settings, skip);
};

struct Sgd : Update {
  GRADWELL_OP(.name = "sgd", .types = float_types, .kind = OpKind::update);
};

struct Adam : Update {
  GRADWELL_OP(.name = "adam", .types = float_types, .kind = OpKind::update);
};

struct Rmsprop : Update {
  GRADWELL_OP(.name = "rmsprop", .types = float_types, .kind = OpKind::update);
};

struct Adagrad : Update {
  GRADWELL_OP(.name = "adagrad", .types = float_types, .kind = OpKind::update);
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_UPDATE_OPS(X) X(ops::Sgd) X(ops::Adam) X(ops::Rmsprop) X(ops::Adagrad)
