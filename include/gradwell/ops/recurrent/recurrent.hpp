// One layer of an RNN, an LSTM or a GRU, in one direction. One matrix product projects the inputs of all the time
// steps, so each step multiplies only the state.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "gradwell/autograd/backward.hpp"
#include "gradwell/ops/matmul/matmul.hpp"
#include "gradwell/ops/reduction/reductions.hpp"
#include "gradwell/ops/shape/joining.hpp"

namespace gradwell::detail {

/// The tensors of a recurrence, in float or double. A GRU has no `cell`, and the biases may be undefined.
struct RecurrenceInputs {
  enum Index : std::size_t { sequence, weight_ih, bias_ih, weight_hh, bias_hh, hidden, cell, count };
  using Tensors = std::array<AnyTensor, count>;
};

/// The output sequence, and the last hidden and cell states.
using RecurrenceOutputs = std::array<AnyTensor, 3>;

enum class CellKind : std::uint8_t { tanh, relu, gru, lstm };

/// The cell of an `RNN`, by the name of its nonlinearity.
inline CellKind elman_cell(const char* op, std::string_view nonlinearity) {
  if (nonlinearity != "tanh" && nonlinearity != "relu")
    fail({op, ": nonlinearity must be tanh or relu, but is \"", nonlinearity, "\""});
  return nonlinearity == "tanh" ? CellKind::tanh : CellKind::relu;
}

/// Updates the states for one time step, given the projections of the input and of the hidden state.
template <class K>
void advance_cell(CellKind kind, const Tensor<K>& projected, const Tensor<K>& recurrent, Tensor<K>& hidden,
                  Tensor<K>& cell) {
  if (kind == CellKind::lstm) {
    const auto gate = chunk(projected + recurrent, 4, -1);  // input, forget, candidate, output
    cell = sigmoid(gate[1]) * cell + sigmoid(gate[0]) * tanh(gate[2]);
    hidden = sigmoid(gate[3]) * tanh(cell);
  } else if (kind == CellKind::gru) {
    const auto now = chunk(projected, 3, -1);  // reset, update, candidate
    const auto past = chunk(recurrent, 3, -1);
    const Tensor<K> candidate = tanh(now[2] + sigmoid(now[0] + past[0]) * past[2]);
    hidden = candidate + sigmoid(now[1] + past[1]) * (hidden - candidate);
  } else {
    hidden = kind == CellKind::tanh ? tanh(projected + recurrent) : relu(projected + recurrent);
  }
}

/// In plain ops, which serve any cell, any device, any order of derivative, and a projection of the hidden state.
template <class K>
RecurrenceOutputs recur_cells(CellKind kind, const RecurrenceInputs::Tensors& given, const AnyTensor& projection,
                              const RecurrenceParameters& how) {
  using In = RecurrenceInputs;
  const auto own = [&](In::Index index) { return typed<K>(given[index]); };
  const std::int64_t time = how.batch_first ? 1 : 0;
  Tensor<K> hidden = own(In::hidden);
  Tensor<K> cell = own(In::cell);
  std::vector<Tensor<K>> steps = unbind(linear(own(In::sequence), own(In::weight_ih), own(In::bias_ih)), time);
  for (std::size_t turn = 0; turn < steps.size(); ++turn) {
    Tensor<K>& step = steps[how.reverse ? steps.size() - 1 - turn : turn];
    advance_cell(kind, step, linear(hidden, own(In::weight_hh), own(In::bias_hh)), hidden, cell);
    if (projection.defined()) hidden = linear(hidden, typed<K>(projection));
    step = hidden;
  }
  return {stack(steps, time), hidden, cell};
}

/// The LSTM or GRU that `how` describes, in plain ops.
template <class K>
RecurrenceOutputs recur_in_ops(const RecurrenceInputs::Tensors& given, const AnyTensor& projection,
                               const RecurrenceParameters& how) {
  return recur_cells<K>(how.is_lstm ? CellKind::lstm : CellKind::gru, given, projection, how);
}

/// The derivative when a graph is being built: that of the same layer in plain ops.
template <class K>
void recurrence_backward_in_ops(Backward& pass, const RecurrenceParameters& how) {
  // Copies, or the gradient of a weight would include its part in the first state, which earlier nodes add.
  RecurrenceInputs::Tensors inputs;
  std::vector<AnyTensor> wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = pass.needs(i) ? wanted.emplace_back(clone_of(pass.saved(i))) : pass.saved(i);
  }
  const RecurrenceOutputs all = recur_in_ops<K>(inputs, {}, how);
  std::vector<AnyTensor> outputs;
  std::vector<AnyTensor> seeds;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!pass.grad(i).defined()) continue;
    outputs.push_back(all[i]);
    seeds.push_back(pass.grad(i));
  }
  const auto gradients = grad(TensorList(outputs), TensorList(wanted), {.grad_outputs = seeds, .create_graph = true});
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (pass.needs(i)) pass.set(i, gradients[next++]);
  }
}

/// After the inputs, the node saves the gates, the cells and a GRU's previous states.
template <class K>
void recurrence_backward(Backward& pass, const RecurrenceParameters& how, const HalfProduct& half) {
  using In = RecurrenceInputs;
  const AnyTensor gates = pass.saved(In::count);
  const AnyTensor cells = pass.saved(In::count + 1);
  const auto like = [](const AnyTensor& model) { return allocate_beside<AnyType>("recurrence", model, model.shape()); };
  const auto arrived = [&](std::size_t i) {
    return pass.grad(i).defined() ? contiguous_of(pass.grad(i)) : AnyTensor{};
  };
  const AnyTensor grad_gates = like(gates);
  const AnyTensor grad_recurrent = how.is_lstm ? grad_gates : like(gates);
  const AnyTensor previous = how.is_lstm ? like(cells) : pass.saved(In::count + 2);
  const AnyTensor grad_hidden = like(pass.saved(In::hidden));
  const AnyTensor grad_cell = how.is_lstm ? like(grad_hidden) : AnyTensor{};
  launch<ops::RecurrenceBackward, K>(gates.dtype(),
                                     {.grad_gates = writes(grad_gates),
                                      .grad_recurrent = how.is_lstm ? Operand{} : writes(grad_recurrent),
                                      .previous = how.is_lstm ? writes(previous) : reads(previous),
                                      .grad_first_hidden = writes(grad_hidden),
                                      .grad_first_cell = writes_if_defined(grad_cell),
                                      .gates = reads(gates),
                                      .cells = reads(cells),
                                      .first_hidden = reads(pass.saved(In::hidden)),
                                      .first_cell = reads_if_defined(pass.saved(In::cell)),
                                      .weight = reads(pass.saved(In::weight_hh)),
                                      .grad_output = reads_if_defined(arrived(0)),
                                      .grad_last_hidden = reads_if_defined(arrived(1)),
                                      .grad_last_cell = reads_if_defined(arrived(2))},
                                     how);
  pass.set(In::hidden, grad_hidden);
  pass.set(In::cell, grad_cell);
  const auto multiply = [&](const AnyTensor& left, const AnyTensor& right, bool transpose_left) {
    return product<K>(left, right, {transpose_left}, {}, half);
  };
  if (pass.needs(In::weight_hh)) pass.set(In::weight_hh, multiply(grad_recurrent, previous, true));
  if (pass.needs(In::weight_ih)) pass.set(In::weight_ih, multiply(grad_gates, as_rows(pass.saved(In::sequence)), true));
  if (pass.needs(In::bias_ih) || pass.needs(In::bias_hh)) {
    const AnyTensor total = sum(typed<K>(grad_gates), 0);
    pass.set(In::bias_ih, total);
    pass.set(In::bias_hh, how.is_lstm ? total : sum(typed<K>(grad_recurrent), 0));
  }
  if (pass.needs(In::sequence))
    pass.set(In::sequence, reshaped("recurrence", multiply(grad_gates, pass.saved(In::weight_ih), false),
                                    pass.input_shape(In::sequence)));
}

/// Whether the kernel can take the tensors. If one has the wrong shape or device, the plain ops say so.
inline bool fits_recurrence_kernel(const RecurrenceInputs::Tensors& given, const RecurrenceParameters& how) {
  using In = RecurrenceInputs;
  const View& x = view_of(given[In::sequence]);
  const auto is = [&](In::Index index, const Shape& shape) {
    return given[index].defined() && sizes_of(given[index]) == shape;
  };
  const std::int64_t width = how.gate_width();
  return x.numel > 0 && x.backend().supports(ops::Recurrence::def, x.type().dtype) &&
         is(In::weight_ih, {width, x.sizes.back()}) && is(In::weight_hh, {width, how.hidden}) &&
         (!given[In::bias_ih].defined() || is(In::bias_ih, {width})) &&
         (!given[In::bias_hh].defined() || is(In::bias_hh, {width}));
}

/// The sequence and the states have the sizes in `how`, or no batch dimension where the batch is 1.
template <class K>
RecurrenceOutputs recur_impl(RecurrenceInputs::Tensors given, const AnyTensor& projection,
                             const RecurrenceParameters& how) {
  using In = RecurrenceInputs;
  if (projection.defined() || !fits_recurrence_kernel(given, how)) return recur_in_ops<K>(given, projection, how);
  std::array<MaybeTensor, In::count + 3> saved;
  bool records = false;
  for (std::size_t i = 0; i < In::count; ++i) {
    if (given[i].defined()) given[i] = contiguous_of(given[i]);
    saved[i] = given[i];
    records = records || needs_grad(given[i]);
  }
  const AnyTensor& x = given[In::sequence];
  const HalfProduct half = product_for<K>(x.dtype());
  const AnyTensor gates = [&] {
    const NoGrad no_grad;
    return product<K>(as_rows(x), given[In::weight_ih], {.transpose_right = true}, given[In::bias_ih], half);
  }();
  const auto make = [&](bool is_needed, const Shape& shape) {
    return is_needed ? allocate_beside<AnyType>("recurrence", x, shape) : AnyTensor{};
  };
  Shape shape = x.shape();
  shape[-1] = how.hidden;
  const AnyTensor cells = make(records, {gates.size(0), how.hidden});
  const AnyTensor previous = make(records && !how.is_lstm, {gates.size(0), how.hidden});
  const Shape state = given[In::hidden].shape();
  RecurrenceOutputs outputs{make(true, shape), make(true, state), make(how.is_lstm, state)};
  launch<ops::Recurrence, K>(x.dtype(),
                             {.output = writes(outputs[0]),
                              .gates = updates(gates),
                              .cells = writes_if_defined(cells),
                              .previous = writes_if_defined(previous),
                              .last_hidden = writes(outputs[1]),
                              .last_cell = writes_if_defined(outputs[2]),
                              .first_hidden = reads(given[In::hidden]),
                              .first_cell = reads_if_defined(given[In::cell]),
                              .weight = reads(given[In::weight_hh]),
                              .bias = reads_if_defined(given[In::bias_hh])},
                             how);
  if (!records) return outputs;
  saved[In::count] = gates;
  saved[In::count + 1] = cells;
  saved[In::count + 2] = previous;
  const auto derivative = [how, half](Backward& pass) {
    is_grad_enabled() ? recurrence_backward_in_ops<K>(pass, how) : recurrence_backward<K>(pass, how, half);
  };
  const std::array<MaybeTensor, 3> results{outputs[0], outputs[1], outputs[2]};
  link_node(new DerivativeNode(how.is_lstm ? "LSTM" : "GRU", derivative), results, std::span(saved).first(In::count),
            saved);
  return outputs;
}
GRADWELL_COMPILE_ONCE(recur_impl<AnyType>);

}  // namespace gradwell::detail
