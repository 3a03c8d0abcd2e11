// One layer of an LSTM or a GRU, in one direction, over all the time steps.
#pragma once

#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

/// A sequence is contiguous, with a row for each step and sample.
struct RecurrenceParameters {
  std::int64_t steps, batch, hidden;
  bool is_lstm;
  bool batch_first;
  bool reverse;
  Unused<5> unused = {};

  [[nodiscard]] std::int64_t gate_width() const { return (is_lstm ? 4 : 3) * hidden; }
  /// The row of a sample, after `turn` steps in the layer's direction.
  [[nodiscard]] std::int64_t row(std::int64_t turn, std::int64_t sample) const {
    const std::int64_t time = reverse ? steps - 1 - turn : turn;
    return batch_first ? sample * steps + time : time * batch + sample;
  }

  static double flops(const Launch& launch) {
    const auto how = launch.parameters.as<RecurrenceParameters>();
    return 2 * static_cast<double>(how.steps * how.batch) * static_cast<double>(how.gate_width() * how.hidden);
  }
};

namespace ops {

/// `gates` comes in as the projected inputs, and leaves as the gates' values. The backward pass also needs the sequence
/// `cells`, which has an LSTM's cell state or a GRU's recurrent term of the candidate, and a GRU's `previous` hidden
/// states; both may be absent. The first and last states are [batch, hidden], and a GRU has no cell state.
struct Recurrence {
  GRADWELL_OPERANDS(output, gates, cells, previous, last_hidden, last_cell, first_hidden, first_cell, weight, bias);
  using Parameters = RecurrenceParameters;
  GRADWELL_OP(.name = "recurrence", .types = float_types, .flops = &Parameters::flops, .is_optional = true);
};

/// Gives the gradients of the projected inputs and of the first states. For a GRU, it reads `previous`, and also gives
/// the gradient of the recurrent product. For an LSTM, those two gradients are one, and it writes `previous`. Any of
/// the three gradients that it reads may be absent.
struct RecurrenceBackward {
  GRADWELL_OPERANDS(grad_gates, grad_recurrent, previous, grad_first_hidden, grad_first_cell, gates, cells,
                    first_hidden, first_cell, weight, grad_output, grad_last_hidden, grad_last_cell);
  using Parameters = RecurrenceParameters;
  GRADWELL_OP(.name = "recurrence_backward", .types = float_types, .flops = &Parameters::flops,
              .overwrites = {{{grad_gates, gates}, {previous, cells}}}, .is_optional = true);
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_RECURRENT_OPS(X) X(ops::Recurrence) X(ops::RecurrenceBackward)
