// One time step of an RNN, an LSTM or a GRU.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/recurrent/recurrent.hpp"

namespace gradwell {
namespace nn {

/// Options of `LSTMCell` and `GRUCell`.
struct RecurrentCellOptions {
  bool bias = true;    ///< gives the gates biases
  Device device = {};  ///< where the parameters are created
};

/// Options of `RNNCell`.
struct RNNCellOptions {
  bool bias = true;                   ///< adds learned biases
  std::string nonlinearity = "tanh";  ///< "tanh" or "relu"
  Device device = {};                 ///< where the parameters are created
};

}  // namespace nn

namespace detail {

/// The base of the cells. `State` is what a call takes and returns.
template <class T, class State>
class RecurrentCell : public LayerWithOptions<State, State, Tensor<T>> {
 public:
  using value_type = T;  ///< the element type

  /// Draws every parameter uniformly from ±1 / sqrt(hidden_size), as in PyTorch.
  void reset_parameters() {
    const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
    for (const Tensor<T>* parameter : {&weight_ih, &weight_hh, &bias_ih, &bias_hh}) {
      if (parameter->defined()) nn::init::uniform_(*parameter, -bound, bound);
    }
  }

  void members(nn::Members& list) override {
    list.parameter("weight_ih", weight_ih);
    list.parameter("weight_hh", weight_hh);
    list.parameter("bias_ih", bias_ih);
    list.parameter("bias_hh", bias_hh);
  }

  [[nodiscard]] std::string extra_repr() const override {
    return join({input_size, ", ", hidden_size, bias_ih.defined() ? "" : ", bias=false"});
  }

  std::int64_t input_size;   ///< the features of the input
  std::int64_t hidden_size;  ///< the features of the state
  Tensor<T> weight_ih;       ///< [gates * hidden_size, input_size], in PyTorch's gate order
  Tensor<T> weight_hh;       ///< [gates * hidden_size, hidden_size]
  Tensor<T> bias_ih;         ///< [gates * hidden_size]; undefined without biases
  Tensor<T> bias_hh;         ///< [gates * hidden_size]; undefined without biases

 protected:
  RecurrentCell(const char* op, int gates, std::int64_t inputs, std::int64_t hidden, bool bias, Device device)
      : input_size(inputs), hidden_size(hidden) {
    if (inputs < 1 || hidden < 1)
      fail({op, ": input_size and hidden_size must be 1 or more, but are ", inputs, " and ", hidden});
    const auto parameter = [&](const Shape& shape) { return allocate_on<T>(op, shape, device).requires_grad_(); };
    weight_ih = parameter({gates * hidden, inputs});
    weight_hh = parameter({gates * hidden, hidden});
    if (bias) bias_ih = parameter({gates * hidden});
    if (bias) bias_hh = parameter({gates * hidden});
    reset_parameters();
  }

  /// The next hidden state, and an LSTM's next cell state. Half types are computed in float.
  [[nodiscard]] std::pair<Tensor<T>, Tensor<T>> step(CellKind kind, const Tensor<T>& input, const Tensor<T>& hidden,
                                                     const Tensor<T>& cell = {}) const {
    using K = Kernels<Widened<T>>;
    if ((input.ndim() != 1 && input.ndim() != 2) || input.size(-1) != input_size) {
      fail({this->name(), ": the input must be [batch, ", input_size, "] or [", input_size, "], but has shape ",
            input.shape()});
    }
    Shape shape = input.shape();
    shape[-1] = hidden_size;
    const auto wide = [](const Tensor<T>& tensor) { return typed<K>(widened(tensor)); };
    const auto first = [&](const Tensor<T>& state) {
      if (!state.defined()) return typed<K>(zeros<Widened<T>>(shape, input.device()));
      if (state.shape() != shape) {
        fail({this->name(), ": the state ", state.shape(), " does not fit the input ", input.shape(), ": expected ",
              shape});
      }
      return wide(state);
    };
    Tensor<K> next_hidden = first(hidden);
    Tensor<K> next_cell = kind == CellKind::lstm ? first(cell) : Tensor<K>{};
    advance_cell(kind, linear(wide(input), wide(weight_ih), wide(bias_ih)),
                 linear(next_hidden, wide(weight_hh), wide(bias_hh)), next_hidden, next_cell);
    return {cast<T>(typed<Widened<T>>(next_hidden)),
            next_cell.defined() ? cast<T>(typed<Widened<T>>(next_cell)) : Tensor<T>{}};
  }
};

}  // namespace detail

namespace nn {

/// One step of an Elman network: `h = cell(input, h);`. The input is [batch, input_size] or [input_size], and a state
/// that is left out is zeros.
template <class T = float>
class RNNCell : public detail::RecurrentCell<T, Tensor<T>> {
 public:
  /// Creates the cell for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1, or the nonlinearity is unknown.
  RNNCell(std::int64_t inputs, std::int64_t hidden, const RNNCellOptions& options = {})
      : RNNCell::RecurrentCell("RNNCell", 1, inputs, hidden, options.bias, options.device),
        nonlinearity(options.nonlinearity) {
    (void)detail::elman_cell("RNNCell", nonlinearity);
  }

  /// A cell with the same settings, for `nn::clone` to fill.
  [[nodiscard]] RNNCell clone_structure() const {
    return {this->input_size, this->hidden_size, {.nonlinearity = nonlinearity}};
  }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input, const Tensor<T>& state) const override {
    return this->step(detail::elman_cell("RNNCell", nonlinearity), input, state).first;
  }

  std::string nonlinearity;  ///< "tanh" or "relu"
};

/// One step of an LSTM: `auto [h, c] = cell(input, {h0, c0});`. The input is [batch, input_size] or [input_size], and a
/// state that is left out is zeros.
template <class T = float>
class LSTMCell : public detail::RecurrentCell<T, std::pair<Tensor<T>, Tensor<T>>> {
 public:
  using State = std::pair<Tensor<T>, Tensor<T>>;  ///< {h, c}: the hidden and cell states, each [batch, hidden_size]

  /// Creates the cell for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1.
  LSTMCell(std::int64_t inputs, std::int64_t hidden, const RecurrentCellOptions& options = {})
      : LSTMCell::RecurrentCell("LSTMCell", 4, inputs, hidden, options.bias, options.device) {}

  /// A cell with the same settings, for `nn::clone` to fill.
  [[nodiscard]] LSTMCell clone_structure() const { return {this->input_size, this->hidden_size}; }

  [[nodiscard]] State base_forward(const Tensor<T>& input, const State& state) const override {
    return this->step(detail::CellKind::lstm, input, state.first, state.second);
  }
};

/// One step of a GRU: `h = cell(input, h);`. The input is [batch, input_size] or [input_size], and a state that is left
/// out is zeros.
template <class T = float>
class GRUCell : public detail::RecurrentCell<T, Tensor<T>> {
 public:
  /// Creates the cell for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1.
  GRUCell(std::int64_t inputs, std::int64_t hidden, const RecurrentCellOptions& options = {})
      : GRUCell::RecurrentCell("GRUCell", 3, inputs, hidden, options.bias, options.device) {}

  /// A cell with the same settings, for `nn::clone` to fill.
  [[nodiscard]] GRUCell clone_structure() const { return {this->input_size, this->hidden_size}; }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input, const Tensor<T>& state) const override {
    return this->step(detail::CellKind::gru, input, state).first;
  }
};

}  // namespace nn
}  // namespace gradwell
