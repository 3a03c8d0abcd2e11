// RNN, GRU and LSTM. The layers that PyTorch has take the fused kernel, and the others run step by step.
#pragma once

#include "gradwell/onnx/operators/elementwise.hpp"
#include "gradwell/onnx/operators/indexing.hpp"

namespace gradwell::detail::onnx {

/// Where a node's inputs hold PyTorch's own weights instead: those of the input and of the state, for each direction.
inline constexpr std::size_t first_pytorch_weight = 8;

class RecurrentLayer {
 public:
  /// `gates` is 1 for an RNN, 3 for a GRU and 4 for an LSTM.
  RecurrentLayer(Call& call, std::int64_t gates)
      : call_(call), gates_(gates), is_batch_first_(call.flag("layout")), x_(time_first(wide(call[0]))) {
    const std::string_view direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
    directions_ = direction == "bidirectional" ? 2 : 1;
    is_reversed_ = direction == "reverse";
    hidden_ = call[call.has(2) ? 2 : first_pytorch_weight + 1].size(-1);
    if (x_.ndim() != 3 || x_.size(0) == 0) fail({"the input ", call[0].shape(), " must have 3 dimensions, and a step"});
    read_activations();
  }

  void run() {
    std::array<std::vector<AnyTensor>, 3> parts;
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      const RecurrenceOutputs outputs = run_direction(direction);
      for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(outputs[i]);
    }
    const DType dtype = call_[0].dtype();
    // Exporters go on to join the directions' features, which is free in this order.
    const auto sequence = [&] { return stack(parts[0], 2); };
    if (call_.wants(0))
      call_.give(in(dtype, is_batch_first_ ? transpose(sequence(), 0, 1) : transpose(sequence(), 1, 2)));
    for (std::size_t i = 1; i < (gates_ == 4 ? 3 : 2); ++i) {
      if (call_.wants(i)) call_.set(i, in(dtype, time_first(stack(parts[i]))));
    }
  }

 private:
  struct Activation {
    std::string_view name;
    double alpha = 0, beta = 0;
  };
  using In = RecurrenceInputs;

  [[nodiscard]] AnyTensor time_first(const AnyTensor& x) const { return is_batch_first_ ? transpose(x, 0, 1) : x; }
  [[nodiscard]] std::size_t activations_each() const { return gates_ == 4 ? 3 : gates_ == 3 ? 2 : 1; }

  /// Each activation that has an alpha or a beta takes the next one from their lists.
  void read_activations() {
    struct Kind {
      std::optional<double> alpha = {}, beta = {};
    };
    static const std::map<std::string_view, Kind> kinds{{"Relu", {}},
                                                        {"Tanh", {}},
                                                        {"Sigmoid", {}},
                                                        {"Softsign", {}},
                                                        {"Softplus", {}},
                                                        {"Affine", {1, 0}},
                                                        {"LeakyRelu", {0.01}},
                                                        {"ThresholdedRelu", {1}},
                                                        {"ScaledTanh", {1, 1}},
                                                        {"HardSigmoid", {0.2, 0.5}},
                                                        {"Elu", {1}}};
    std::array<std::size_t, 2> taken{};
    const auto next = [&](const char* list, std::size_t& at, std::optional<double> usual) {
      const bool is_listed = usual && call_.has(list) && at < call_.required(list).numbers.size();
      return is_listed ? call_.required(list).numbers[at++] : usual.value_or(0);
    };
    for (std::size_t i = 0; i < static_cast<std::size_t>(directions_) * activations_each(); ++i) {
      const std::string_view usual = gates_ > 1 && i % activations_each() == 0 ? "Sigmoid" : "Tanh";
      const std::string_view name = call_.has("activations") ? call_.required("activations").texts.at(i) : usual;
      if (!kinds.contains(name)) fail({"unknown activation ", excerpt(name)});
      is_usual_ = is_usual_ && name == usual;
      activations_.push_back({name, next("activation_alpha", taken[0], kinds.at(name).alpha),
                              next("activation_beta", taken[1], kinds.at(name).beta)});
    }
  }

  [[nodiscard]] AnyTensor activated(std::int64_t direction, std::size_t which, AnyTensor x) const {
    const auto [name, alpha, beta] = activations_[static_cast<std::size_t>(direction) * activations_each() + which];
    if (call_.has("clip") && which < 2) x = clamp(x, -call_.number("clip", 0), call_.number("clip", 0));
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    if (name == "Relu") return relu(x);
    if (name == "Softsign") return x / (abs(x) + 1);
    if (name == "Softplus") return softplus(x);
    if (name == "Affine") return x * alpha + beta;
    if (name == "LeakyRelu") return leaky_relu(x, alpha);
    if (name == "ThresholdedRelu") return where(x >= alpha, x, 0);
    if (name == "ScaledTanh") return tanh(x * beta) * alpha;
    return name == "Elu" ? elu(x, {alpha}) : hard_sigmoid(x, alpha, beta);
  }

  /// From ONNX's order of the gates to PyTorch's.
  [[nodiscard]] AnyTensor reordered(const AnyTensor& stacked) const {
    if (gates_ == 1) return stacked;
    const std::vector<AnyTensor> gate = split(stacked, Ints(static_cast<std::size_t>(gates_), hidden_));
    return gates_ == 4 ? cat({gate[0], gate[2], gate[3], gate[1]}) : cat({gate[1], gate[0], gate[2]});
  }

  RecurrenceOutputs run_direction(std::int64_t direction) {
    const auto own = [&](std::size_t index) { return select(wide(call_[index]), 0, direction); };
    const Shape state{x_.size(1), hidden_};
    const auto first = [&](std::size_t index) {
      AnyTensor given = call_.has(index) ? select(time_first(wide(call_[index])), 0, direction) : x_.new_zeros(state);
      if (given.shape() != state)
        fail({"the first state must be ", state, " in each direction, but is ", given.shape()});
      return given;
    };
    const auto bias = [&](std::int64_t half) {
      return call_.has(3) ? reordered(select(reshape(own(3), {2, gates_ * hidden_}), 0, half)) : AnyTensor();
    };
    const auto weight = [&](std::size_t which) {
      return call_.has(2) ? reordered(own(1 + which))
                          : wide(call_[first_pytorch_weight + 2 * static_cast<std::size_t>(direction) + which]);
    };
    const In::Tensors given{x_, weight(0), bias(0), weight(1), bias(1), first(5), gates_ == 4 ? first(6) : AnyTensor()};
    check_floating("recurrence", x_);
    for (const AnyTensor& each : given) check_same_type("recurrence", x_, each);
    const RecurrenceParameters how{x_.size(0), state[0], hidden_, gates_ == 4, false, is_reversed_ || direction == 1};
    const bool is_pytorchs = is_usual_ && gates_ > 1 && !call_.has("clip") && !call_.flag("input_forget") &&
                             !call_.has(7) && (gates_ == 4 || call_.flag("linear_before_reset"));
    const bool is_whole = !call_.has(4) || (call_.is_constant(4) && call_.ints(4) == Ints(state[0], how.steps));
    return is_pytorchs && is_whole ? recur_impl<AnyType>(given, {}, how) : step_by_step(direction, given, how);
  }

  [[nodiscard]] RecurrenceOutputs step_by_step(std::int64_t direction, const In::Tensors& given,
                                               const RecurrenceParameters& how) const {
    std::vector<AnyTensor> steps = unbind(linear(x_, given[In::weight_ih], given[In::bias_ih]));
    std::array<AnyTensor, 2> state{given[In::hidden], given[In::cell]};
    for (std::int64_t turn = 0; turn < how.steps; ++turn) {
      const std::int64_t time = how.reverse ? how.steps - 1 - turn : turn;
      AnyTensor& step = steps[static_cast<std::size_t>(time)];
      const std::array<AnyTensor, 2> next = advanced(direction, given, step, state);
      if (!call_.has(4)) {
        state = next;
        step = next[0];
        continue;
      }
      const AnyTensor is_live = unsqueeze(as_indices(call_[4]) > time, 1);
      for (std::size_t i = 0; i < (gates_ == 4 ? 2 : 1); ++i) state[i] = where(is_live, next[i], state[i]);
      step = where(is_live, next[0], 0);
    }
    return {stack(steps), state[0], state[1]};
  }

  [[nodiscard]] std::array<AnyTensor, 2> advanced(std::int64_t direction, const In::Tensors& given,
                                                  const AnyTensor& projected,
                                                  const std::array<AnyTensor, 2>& state) const {
    const auto f = [&](std::size_t which, const AnyTensor& x) { return activated(direction, which, x); };
    const auto recurrent = [&](const AnyTensor& hidden) {
      return linear(hidden, given[In::weight_hh], given[In::bias_hh]);
    };
    const auto gates = [&](const AnyTensor& all) { return unbind(unflatten(all, 1, {gates_, hidden_}), 1); };
    if (gates_ == 1) return {f(0, projected + recurrent(state[0])), {}};
    if (gates_ == 3) {
      const std::vector<AnyTensor> now = gates(projected);
      const std::vector<AnyTensor> past = gates(recurrent(state[0]));
      const AnyTensor reset = f(0, now[0] + past[0]);
      const AnyTensor candidate =
          f(1, now[2] + (call_.flag("linear_before_reset") ? reset * past[2] : gates(recurrent(reset * state[0]))[2]));
      return {candidate + f(0, now[1] + past[1]) * (state[0] - candidate), {}};
    }
    const std::vector<AnyTensor> gate = gates(projected + recurrent(state[0]));
    const auto peeping = [&](const AnyTensor& sum, std::int64_t hole, const AnyTensor& cell) {
      return f(0, call_.has(7) ? sum + narrow(select(wide(call_[7]), 0, direction), 0, hole * hidden_, hidden_) * cell
                               : sum);
    };
    const AnyTensor input = peeping(gate[0], 0, state[1]);
    const AnyTensor cell =
        (call_.flag("input_forget") ? 1 - input : peeping(gate[1], 2, state[1])) * state[1] + input * f(1, gate[2]);
    return {peeping(gate[3], 1, cell) * f(2, cell), cell};
  }

  Call& call_;
  std::int64_t gates_;
  bool is_batch_first_;
  AnyTensor x_;
  std::int64_t directions_ = 1, hidden_ = 0;
  bool is_reversed_ = false;
  bool is_usual_ = true;
  std::vector<Activation> activations_;
};

inline Operators recurrent_operators() {
  constexpr std::string_view attributes =
      "activation_alpha activation_beta activations clip direction hidden_size input_forget layout linear_before_reset";
  return {{"GRU", {[](Call& call) { RecurrentLayer(call, 3).run(); }, attributes}},
          {"LSTM", {[](Call& call) { RecurrentLayer(call, 4).run(); }, attributes}},
          {"RNN", {[](Call& call) { RecurrentLayer(call, 1).run(); }, attributes}}};
}

}  // namespace gradwell::detail::onnx
